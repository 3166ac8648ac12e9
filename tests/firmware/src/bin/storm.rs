//! Two interrupts fire at seeded random moments, preempt each other, and signal every kind of object.
//!
//! The least urgent thread signals too, and then audits. Whenever it runs, every other thread is
//! blocked, so every signal must have been consumed: a later one cannot cover up a loss.
//! With the argument `long` it makes ten million operations.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::interrupt::free;
use cortex_m::peripheral::syst::SystClkSource;
use emb::prelude::*;
use emb::{EventFlags, WaitMode, WorkState};
use emb_firmware::{exit, println};

emb_firmware::clock!();
emb_firmware::exit_on_panic!();
emb::bits! { POKED = 0, UNITS = 1 }

/// What was signalled on one path, and what was got of it.
struct Account {
    owed: AtomicU32,
    paid: AtomicU32,
}

impl Account {
    const fn new() -> Self {
        Self {
            owed: AtomicU32::new(0),
            paid: AtomicU32::new(0),
        }
    }

    fn owe(&self, count: bool) -> u32 {
        self.owed.fetch_add(count.into(), Relaxed)
    }

    fn pay(&self, count: bool) -> u32 {
        self.paid.fetch_add(count.into(), Relaxed)
    }

    /// Bits and flags coalesce, so one wake pays for all the sets before it.
    fn pay_all(&self) {
        self.paid.store(self.owed.load(Relaxed), Relaxed);
    }

    fn outstanding(&self) -> u32 {
        self.owed.load(Relaxed) - self.paid.load(Relaxed)
    }
}

static ACCOUNTS: [Account; 8] = [const { Account::new() }; _];
static NOTIFIED: &Account = &ACCOUNTS[0];
static GIVEN: &Account = &ACCOUNTS[1];
static GIVEN_BOUND: &Account = &ACCOUNTS[2];
static FLAGGED: &Account = &ACCOUNTS[3];
static SENT: &Account = &ACCOUNTS[4];
static SUBMITTED: [&Account; 2] = [&ACCOUNTS[5], &ACCOUNTS[6]];
static SCHEDULED: &Account = &ACCOUNTS[7];

static OPERATIONS: AtomicU32 = AtomicU32::new(0);
static TIMEOUTS: AtomicU32 = AtomicU32::new(0);
static NESTED: AtomicU32 = AtomicU32::new(0);
static IN_TIMER: AtomicU32 = AtomicU32::new(0);
static SEED: AtomicU32 = AtomicU32::new(0x5eed_0001);

static DIRECT: Semaphore = Semaphore::new(0);
static BOUND: Semaphore = Semaphore::new(0);
static FLAGS: EventFlags = EventFlags::new();
static MESSAGES: MessageQueue<u32, 4> = MessageQueue::new();
static SHARED: Mutex<bool> = Mutex::new(false);
static ITEMS: [Work; 2] = [
    Work::with(SUBMITTED[0], settle),
    Work::with(SUBMITTED[1], settle),
];
static DELAYED: DelayedWork = DelayedWork::with(SCHEDULED, settle);
static QUEUE: WorkQueue = WorkQueue::new(Priority::new(3));
static THUNDER: Timer = Timer::in_interrupt(|| {
    IN_TIMER.store(1, Relaxed);
    operate();
    THUNDER.start(random(600).micros()).unwrap();
    IN_TIMER.store(0, Relaxed);
});

static THREADS: [Thread; 6] = [
    thread(1),
    thread(2),
    thread(3),
    thread(4),
    thread(4),
    thread(5),
];
static STACKS: [Stack<1024>; 7] = [const { Stack::new() }; _];

const fn thread(priority: u8) -> Thread {
    Thread::new(Priority::new(priority))
}

fn random(below: u32) -> u32 {
    let mixed = SEED.fetch_add(0x9e37_79b9, Relaxed);
    let mixed = (mixed ^ mixed >> 16).wrapping_mul(0x85eb_ca6b);
    (mixed ^ mixed >> 13) % below
}

fn will_start(item: &'static Work) -> bool {
    matches!(item.state(), WorkState::Pending | WorkState::Resubmitted)
}

/// One signal. Where the account depends on the state that the call finds, both are one step.
fn operate() {
    OPERATIONS.fetch_add(1, Relaxed);
    let which = random(2) as usize;
    let item = &ITEMS[which];
    match random(10) {
        0 => {
            NOTIFIED.owe(true);
            THREADS[2].notify(POKED).unwrap();
        }
        1 => {
            GIVEN.owe(true);
            DIRECT.give().unwrap();
        }
        2 => {
            GIVEN_BOUND.owe(true);
            BOUND.give().unwrap();
        }
        3 => {
            FLAGGED.owe(true);
            FLAGS.set(1 << which).unwrap();
        }
        4 => free(|_| _ = SENT.owe(MESSAGES.try_send(SENT.owed.load(Relaxed)).is_ok())),
        5 | 6 => free(|_| {
            SUBMITTED[which].owe(!will_start(item));
            _ = [&QUEUE, &SYSTEM_QUEUE][which].submit(item);
        }),
        7 => free(|_| {
            SUBMITTED[which].pay(will_start(item));
            item.cancel();
        }),
        8 => free(|_| {
            let replaces = DELAYED.is_scheduled();
            SCHEDULED.owe(DELAYED.reschedule(&QUEUE, random(400).micros()).is_ok() && !replaces);
        }),
        _ => free(|_| {
            SCHEDULED.pay(DELAYED.is_scheduled() || will_start(DELAYED.work()));
            DELAYED.cancel();
        }),
    }
}

fn use_the_mutex(cx: &Context) {
    let mut taken = SHARED.lock(cx, Forever).unwrap();
    assert!(!core::mem::replace(
        core::hint::black_box(&mut *taken),
        true
    ));
    emb_firmware::spin(random(8).micros());
    *taken = false;
}

fn settle(account: &'static Account, cx: &Context) {
    use_the_mutex(cx);
    account.pay(true);
}

/// Half of the waits are short enough to race with their timeout.
fn patiently<T>(mut wait: impl FnMut(emb::time::Timeout) -> emb::Result<T>) -> T {
    loop {
        match wait(if random(2) == 0 {
            Forever
        } else {
            random(300).micros().into()
        }) {
            Ok(got) => return got,
            Err(error) => assert_eq!(error, emb::Error::Timeout),
        }
        TIMEOUTS.fetch_add(1, Relaxed);
    }
}

fn take_units(cx: &Context) {
    loop {
        patiently(|timeout| DIRECT.take(cx, timeout));
        settle(GIVEN, cx);
    }
}

fn take_bits(cx: &Context) {
    loop {
        let got = patiently(|timeout| cx.wait_any(POKED | UNITS, timeout));
        if got.contains(POKED) {
            NOTIFIED.pay_all();
        }
        while got.contains(UNITS) && BOUND.try_take().is_ok() {
            settle(GIVEN_BOUND, cx);
        }
    }
}

fn take_flags(cx: &Context) {
    loop {
        patiently(|timeout| FLAGS.wait(cx, 3, WaitMode::AnyClear, timeout));
        FLAGGED.pay_all();
    }
}

fn take_messages(cx: &Context) {
    loop {
        assert_eq!(
            patiently(|timeout| MESSAGES.receive(cx, timeout)),
            SENT.pay(true)
        );
    }
}

fn audit(cx: &Context) {
    let goal = if emb_firmware::argument("long") {
        10_000_000
    } else {
        100_000
    };
    let mut audits = 0;
    while OPERATIONS.load(Relaxed) < goal {
        operate();
        use_the_mutex(cx);
        free(|_| {
            let expected = [0, 0, 0, 0, 0, 0, 0, DELAYED.is_scheduled().into()];
            assert_eq!(ACCOUNTS.each_ref().map(Account::outstanding), expected);
        });
        audits += 1;
    }
    let [operations, timeouts, nested] =
        [&OPERATIONS, &TIMEOUTS, &NESTED].map(|count| count.load(Relaxed));
    println!("operations {operations}\naudits {audits}\ntimeouts {timeouts}\nnested {nested}");
    exit(0);
}

#[cortex_m_rt::exception]
fn SysTick() {
    NESTED.fetch_add(IN_TIMER.load(Relaxed), Relaxed);
    // SAFETY: once it runs, only this handler uses SysTick.
    unsafe { cortex_m::Peripherals::steal() }
        .SYST
        .set_reload(50 + random(5000));
    operate();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    BOUND.bind(&THREADS[2], UNITS).unwrap();
    let entries = [
        audit,
        take_units,
        take_bits,
        take_units,
        take_flags,
        take_messages,
    ];
    for ((thread, stack), entry) in THREADS.iter().zip(&STACKS).zip(entries) {
        thread.start(stack, entry).unwrap();
    }
    QUEUE.start(&STACKS[6]).unwrap();
    THUNDER.start(NoWait).unwrap();
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(5000);
    systick.enable_interrupt();
    systick.enable_counter();
    emb::run_without_sleep()
}
