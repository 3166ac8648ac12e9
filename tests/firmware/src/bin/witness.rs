//! Keeps its own list of every set, submit and start, and saves it beside the trace.
//!
//! Each entry is made in the same masked section as its kernel call, so both have one order.
#![no_std]
#![no_main]

use core::cell::{Cell, RefCell};
use core::panic::Location;

use cortex_m::interrupt::{Mutex, free};
use emb::WorkState;
use emb::prelude::*;
use emb::time::stamp;
use emb_firmware::semihosting::fs::File;
use emb_firmware::semihosting::io::Write;
use emb_firmware::{HZ, exit, interrupt, println, spin};

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

const ROUNDS: u32 = 120;
const MOST_ENTRIES: usize = 4000;

struct Driver {
    rx: Work,
    tx: Work,
}

static LOW: Thread = Thread::new(Priority::new(1));
static HIGH: Thread = Thread::new(Priority::new(5));
static SLOW: WorkQueue = WorkQueue::new(Priority::new(2));
static FAST: WorkQueue = WorkQueue::new(Priority::new(4));
static STACKS: [Stack<2048>; 4] = [const { Stack::new() }; _];
static FRAMES: Semaphore = Semaphore::new(0);
static TICK: Timer = Timer::in_interrupt(|| act("witness::TICK"));
static DRIVER: Driver = Driver {
    rx: Work::new(|cx| handle("witness::DRIVER.rx", cx)),
    tx: Work::new(|cx| handle("witness::DRIVER.tx", cx)),
};
emb::bits! { FRAME_READY = 3 }

#[derive(Clone, Copy)]
struct Entry {
    /// What was done, by whom, and to what.
    words: [&'static str; 3],
    bits: u32,
    line: u32,
    stamps: [u64; 2],
}

static LIST: Mutex<RefCell<[Option<Entry>; MOST_ENTRIES]>> = Mutex::new(RefCell::new([None; _]));
static LENGTH: Mutex<Cell<usize>> = Mutex::new(Cell::new(0));
static RANDOM: Mutex<Cell<u32>> = Mutex::new(Cell::new(1));

fn roll(sides: u32) -> u32 {
    free(|cs| {
        let random = RANDOM.borrow(cs);
        random.update(|state| state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        (random.get() >> 16) % sides
    })
}

/// Runs `call`, and lists it if it returns true. Write the kernel call on the same line.
#[track_caller]
fn list(words: [&'static str; 3], bits: u32, call: impl FnOnce() -> bool) {
    let line = Location::caller().line();
    free(|cs| {
        let before = stamp();
        if call() {
            let stamps = [before, stamp()];
            let index = LENGTH.borrow(cs).replace(LENGTH.borrow(cs).get() + 1);
            LIST.borrow(cs).borrow_mut()[index] = Some(Entry {
                words,
                bits,
                line,
                stamps,
            });
        }
    });
}

fn submit(who: &'static str, item: &'static Work, name: &'static str) {
    let queue = [&SLOW, &FAST][roll(2) as usize];
    list(["submit", who, name], 0, || {
        let is_new = matches!(item.state(), WorkState::Idle | WorkState::Running);
        queue.submit(item).is_ok() && is_new
    });
}

fn act(who: &'static str) {
    let mask = 1 + roll(7);
    let bits = Bits::from_mask(mask);
    let (low, high) = (["set", who, "witness::LOW"], ["set", who, "witness::HIGH"]);
    let (signal, ready) = (["signal", who, "witness::HIGH"], FRAME_READY.mask());
    let is_first = |given: emb::Result| given.is_ok() && FRAMES.count() == 1;
    match roll(8) {
        0 => list(low, mask, || LOW.notify(bits).is_ok()),
        1 | 2 => list(high, mask, || HIGH.notify(bits).is_ok()),
        3 => list(signal, ready, || is_first(FRAMES.give())),
        4 | 5 => submit(who, &DRIVER.rx, "witness::DRIVER.rx"),
        _ => submit(who, &DRIVER.tx, "witness::DRIVER.tx"),
    }
}

fn handle(item: &'static str, cx: &Context) {
    let queue = match core::ptr::addr_eq(cx.thread(), &SLOW) {
        true => "witness::SLOW",
        false => "witness::FAST",
    };
    list(["start", queue, item], 0, || true);
    spin(Duration::from_micros(roll(120).into()));
    act(item);
}

#[emb::interrupt]
fn UART0() {
    act("UART0");
    interrupt::SPI0.pend();
    act("UART0");
}

/// As a vendor's HAL would write it.
#[cortex_m_rt::interrupt]
fn SPI0() {
    if roll(2) == 0 {
        interrupt::ADC.pend();
    }
    act("SPI0");
}

#[emb::interrupt]
fn ADC() {
    act("ADC");
}

fn high(cx: &Context) {
    loop {
        cx.wait_any(Bits::from_mask(3) | FRAME_READY, Forever)
            .unwrap();
        while FRAMES.try_take().is_ok() {}
        if roll(4) == 0 {
            act("witness::HIGH");
        }
    }
}

fn low(cx: &Context) {
    TICK.start_periodic(1.millis(), 1700.micros()).unwrap();
    for _ in 0..ROUNDS {
        interrupt::UART0.pend();
        act("witness::LOW");
        let _ = cx.wait_any(Bits::from_mask(6), 300.micros());
    }
    TICK.stop();
    // Long enough for the queues to empty and the trace to be sealed.
    cx.sleep(150.millis()).unwrap();
    free(|_| save())
}

fn save() -> ! {
    emb_firmware::save_trace();

    let mut file = File::create(c"list").unwrap();
    free(|cs| {
        for entry in LIST.borrow(cs).borrow().iter().flatten() {
            let ([what, who, subject], Entry { bits, line, .. }) = (entry.words, entry);
            let [from, to] = entry
                .stamps
                .map(|ticks| ticks * u64::from(1_000_000_000 / HZ));
            writeln!(file, "{what} {who} {subject} {bits} {line} {from} {to}").unwrap();
        }
    });
    let [slow, fast] = [&SLOW, &FAST].map(|queue| queue.statistics().max_latency_ns);
    println!("worst latency {}", slow.max(fast));
    exit(0)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: 131072);
    interrupt::UART0.enable_at(0);
    interrupt::SPI0.enable_at(1);
    interrupt::ADC.enable_at(2);
    FRAMES.bind(&HIGH, FRAME_READY).unwrap();
    LOW.start(&STACKS[0], low).unwrap();
    HIGH.start(&STACKS[1], high).unwrap();
    SLOW.start(&STACKS[2]).unwrap();
    FAST.start(&STACKS[3]).unwrap();
    emb::run_without_sleep()
}
