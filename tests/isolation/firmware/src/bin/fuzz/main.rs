//! Two partitions make system calls with arbitrary arguments, on their own objects, each other's and
//! the kernel's, while the supervisor restarts them at arbitrary moments and checks the kernel.
//!
//! The semihosting arguments are the seed, and the least numbers of raw calls and of restarts.
#![no_std]
#![no_main]

mod cast;
mod raw;
mod typed;

use core::sync::atomic::Ordering::Relaxed;

use emb::partition::testing::check_invariants;
use emb::partition::{self, Partition};
use emb::prelude::*;
use emb::{Lifecycle, LockError, WorkState};
use emb_firmware::{Interrupt, exit, println, semihosting};

use cast::Cast;
use tally::below;

emb::system!();
emb::hard_fault_handler!(stopped);
emb_firmware::clock!();
emb::bits! { RAISED = 0 }

static SUPERVISOR: Thread = Thread::new(SUPERVISORS_PRIORITY);
static SUPERVISOR_STACK: Stack<4096> = Stack::new();
const SUPERVISORS_PRIORITY: Priority = Priority::new(9);

cast::partition!(left, right);
cast::partition!(right, left);

mod common {
    use emb::Mutex;

    pub static LOCKS: [Mutex<u32>; 2] = [Mutex::new(0), Mutex::new(0).robust()];
}

/// In kernel memory.
mod outside {
    use core::sync::atomic::AtomicU32;

    use emb::prelude::*;
    use emb::watchdog::Watch;

    pub const UNTOUCHED: u32 = 0x600d_cafe;

    pub static UNITS: Semaphore = Semaphore::with_limit(1, 3);
    pub static MESSAGES: MessageQueue<u32, 2> = MessageQueue::new();
    pub static BYTES: emb::Pipe<8, 3> = emb::Pipe::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
    pub static QUEUE_STACK: Stack<1024> = Stack::new();
    pub static ITEM: Work = Work::new(|cx| _ = cx.sleep(50.micros()));
    pub static WATCH: Watch = Watch::new(&crate::SUPERVISOR, Duration::from_secs(3600));
    pub static SHARE: emb::Share = emb::Share::new(50);
    pub static PRIVATE: Semaphore = Semaphore::new(5);
    pub static CANARY: [AtomicU32; 16] = [const { AtomicU32::new(UNTOUCHED) }; _];
}

/// What outlasts restarts. No call is given its address.
mod tally {
    use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

    pub static SEED: AtomicU32 = AtomicU32::new(0);
    pub static RAW_CALLS: AtomicU32 = AtomicU32::new(0);
    pub static TYPED_CALLS: AtomicU32 = AtomicU32::new(0);
    /// Partitions that start wait before they make calls.
    pub static IS_PAUSED: AtomicBool = AtomicBool::new(false);
    pub static LESSONS: [crate::raw::Lesson; 512] = [const { crate::raw::Lesson::new() }; _];

    pub fn random() -> u32 {
        let word = SEED.fetch_add(0x9e37_79b9, Relaxed);
        let word = (word ^ word >> 16).wrapping_mul(0x85eb_ca6b);
        let word = (word ^ word >> 13).wrapping_mul(0xc2b2_ae35);
        word ^ word >> 16
    }

    pub fn below(limit: u32) -> u32 {
        random() % limit
    }

    pub fn one_in(chances: u32) -> bool {
        below(chances) == 0
    }

    pub fn any<T: Copy>(choices: &[T]) -> T {
        choices[below(choices.len() as u32) as usize]
    }
}

/// Privileged code uses the partitions' objects too, from an interrupt at arbitrary moments.
static MEDDLER: Timer = Timer::in_interrupt(|| {
    SUPERVISOR.set_priority(SUPERVISORS_PRIORITY).unwrap();
    let cast = tally::any(&[&left::CAST, &right::CAST]);
    match below(8) {
        0 => _ = cast.units[0].give(),
        1 => _ = cast.threads[0].notify(RAISED),
        2 => _ = cast.queues[0].submit(cast.items[0]),
        3 => _ = cast.bytes[0].try_write(b"abc"),
        4 => _ = outside::MESSAGES.try_receive(),
        5 => Interrupt::UART0.pend(),
        _ => check_invariants(),
    }
    MEDDLER.start((below(2000) + 200).micros()).unwrap();
});

fn restart(cx: &Context, partition: &'static Partition) {
    // Some restarts are slow, with the other partition running in between their steps.
    if tally::one_in(4) {
        SUPERVISOR.set_priority(Priority::new(3)).unwrap();
    }
    partition.restart(cx).unwrap();
    SUPERVISOR.set_priority(SUPERVISORS_PRIORITY).unwrap();
}

fn supervise(cx: &Context, [seed, calls, restarts]: [u32; 3]) {
    tally::SEED.store(seed, Relaxed);
    let (mut chosen, mut faults) = (0, 0);
    let mut next = Instant::now();
    MEDDLER.start(1.millis()).unwrap();
    while tally::RAW_CALLS.load(Relaxed) < calls || chosen < restarts {
        if cx.wait_any(Bits::K_FAULT, next).is_err() {
            restart(cx, tally::any(partition::all()));
            chosen += 1;
            // Early on, the trace has a deadline of its own, to seal what fitted in its ring.
            if chosen % 10 == 0 && Instant::BOOT.elapsed() > 300.millis() {
                assert_nothing_leaked(cx);
            }
            next = Instant::now() + below(20_000).micros();
        }
        for partition in partition::all().iter().filter(|it| !it.is_running()) {
            assert!(partition.take_fault().is_some());
            check_invariants();
            assert_owns_nothing(partition);
            restart(cx, partition);
            faults += 1;
        }
    }
    assert_nothing_leaked(cx);
    cortex_m::interrupt::disable();
    let (functions, reached) = raw::coverage();
    println!("raw calls: {}", tally::RAW_CALLS.load(Relaxed));
    println!("typed calls: {}", tally::TYPED_CALLS.load(Relaxed));
    println!("restarts at arbitrary moments: {chosen}");
    println!("restarts after faults: {faults}");
    println!("functions in the table: {functions}");
    println!("functions that took raw arguments: {reached}");
    exit(0);
}

fn cast_of(partition: &Partition) -> &'static Cast {
    if core::ptr::eq(partition, &system::LEFT) {
        &left::CAST
    } else {
        &right::CAST
    }
}

/// It is stopped, so none of its threads lives or holds a lock, and none of its work is due.
fn assert_owns_nothing(partition: &'static Partition) {
    let cast = cast_of(partition);
    for &thread in cast.threads {
        assert_ne!(thread.lifecycle(), Lifecycle::Started);
        let mut owners = common::LOCKS.iter().filter_map(|lock| lock.owner());
        assert!(!owners.any(|owner| core::ptr::eq(owner, thread)));
    }
    assert!(cast.items.iter().all(|it| it.state() == WorkState::Idle));
    assert!(cast.timers.iter().all(|it| !it.is_armed()) && !cast.delayed.is_scheduled());
    assert!(cast.queues.iter().all(|it| it.length() == 0));
}

/// With both stopped, the kernel's objects have no waiter, owner or binding, and time has no
/// deadline. Restarted, the partitions have all their memory again.
fn assert_nothing_leaked(cx: &Context) {
    MEDDLER.stop();
    tally::IS_PAUSED.store(true, Relaxed);
    for partition in partition::all() {
        partition.stop(cx);
        assert_owns_nothing(partition);
    }
    outside::QUEUE.flush(cx, 1.secs()).unwrap();
    check_invariants();
    for lock in &common::LOCKS {
        assert!(!matches!(lock.lock(cx, NoWait), Err(LockError::Failed(_))));
    }
    let (units, messages, bytes) = (&outside::UNITS, &outside::MESSAGES, &outside::BYTES);
    let bound = [
        units.bind(&SUPERVISOR, RAISED),
        messages.bind(&SUPERVISOR, RAISED),
        bytes.bind(&SUPERVISOR, RAISED),
    ];
    let unbound = [units.unbind(), messages.unbind(), bytes.unbind()];
    assert_eq!([bound, unbound], [[Ok(()); 3]; 2]);
    // A waiter that was left behind would be handed these.
    while units.try_take().is_ok() || messages.try_receive().is_ok() {}
    _ = bytes.try_read(&mut [0; 8]);
    _ = (units.give(), messages.try_send(0), bytes.try_write(b"abc"));
    assert_eq!(
        (units.count(), messages.length(), bytes.length()),
        (1, 1, 3)
    );
    assert!(emb::time::next_deadline() > Instant::now() + 60.secs());
    assert_eq!(outside::PRIVATE.count(), 5);
    assert!(
        outside::CANARY
            .iter()
            .all(|it| it.load(Relaxed) == outside::UNTOUCHED)
    );

    for partition in partition::all() {
        partition.restart(cx).unwrap();
        cx.sleep(1.millis()).unwrap();
        let cast = cast_of(partition);
        assert_eq!((cast.pool.available(), cast.arena.available()), (3, 64));
        assert_eq!((cast.messages[0].length(), cast.bytes[0].length()), (0, 0));
        assert!(cast.locks.iter().all(|it| it.owner().is_none()));
        assert!(partition.is_running());
    }
    check_invariants();
    tally::IS_PAUSED.store(false, Relaxed);
    MEDDLER.start(1.millis()).unwrap();
}

fn stopped() -> ! {
    emb::crash::last(|record| println!("{:x?}\n{:x?}", record.summary(), record.registers()));
    println!("after {} raw calls", tally::RAW_CALLS.load(Relaxed));
    exit(101)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    emb::fault::record_panic(info);
    println!("{info}");
    stopped()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    let words = semihosting::experimental::env::args::<64>().unwrap();
    let numbers = [(); 3].map(|()| (&words).next().unwrap().unwrap().parse().unwrap());
    outside::QUEUE.start(&outside::QUEUE_STACK).unwrap();
    (SUPERVISOR.spawn(&SUPERVISOR_STACK, move |cx| supervise(cx, numbers))).unwrap();
    emb::run_without_sleep()
}
