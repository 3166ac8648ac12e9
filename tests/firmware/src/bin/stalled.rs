//! A system in which something of every kind is waiting, for the debugger's tests to list.
//!
//! It prints what it submits, which is what the listings are checked against. Those tests find
//! lines of this file by their text.
#![no_std]
#![no_main]

use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering};

use emb::prelude::*;
use emb_firmware::println;

emb_firmware::clock!();
emb::fault_handlers!();

mod uart {
    use super::*;

    pub struct Port {
        pub flush: Work,
    }

    pub struct Driver {
        pub frames: Semaphore,
        pub rx_work: Work,
        pub ports: [Port; 2],
    }

    pub static DRIVER: Driver = Driver {
        frames: Semaphore::with_limit(0, 4),
        rx_work: Work::with(&DRIVER, parse_frames),
        ports: [const {
            Port {
                flush: Work::new(flush_port),
            }
        }; 2],
    };

    fn parse_frames(driver: &'static Driver, _: &Context) {
        black_box(driver);
    }

    fn flush_port(_: &Context) {
        black_box("flush");
    }
}

/// A test writes 1 for a bus fault in a handler, 2 for a panic, or 3 to end the rounds.
#[unsafe(no_mangle)]
static COMMAND: AtomicU32 = AtomicU32::new(0);
#[unsafe(no_mangle)]
static ROUNDS: AtomicU32 = AtomicU32::new(0);

static FAST: WorkQueue = WorkQueue::new(Priority::new(6));
static STUCK: WorkQueue = WorkQueue::new(Priority::new(5));
static FORGOTTEN: WorkQueue = WorkQueue::new(Priority::new(4));
static WAITER: Thread = Thread::new(Priority::new(3));
static FLOATER: Thread = Thread::new(Priority::new(2));
static DIRECTOR: Thread = Thread::new(Priority::new(1));
static OWNER: Thread = Thread::new(Priority::new(2));
static RIVAL: Thread = Thread::new(Priority::new(4));
static STACKS: [Stack<768>; 7] = [const { Stack::new() }; 7];

static LOCK: emb::Mutex<()> = emb::Mutex::new(());
static GATE: Semaphore = Semaphore::new(0);
static SPARE: Semaphore = Semaphore::new(3);
static BLOCKER: Work = Work::new(block);
static OPENER: Work = Work::new(open_gate);
static ORPHAN: Work = Work::new(open_gate);
static PING: Work = Work::new(ping);
static FAULTY: Work = Work::new(obey);
static RETRY: DelayedWork = DelayedWork::new(open_gate);
static HEARTBEAT: Timer = Timer::on(&FAST, ping);
emb::bits! { FRAME_READY = 0, ARMED = 1, GO = 2 }

fn block(cx: &Context) {
    STUCK.submit(&BLOCKER).unwrap();
    GATE.take(cx, Forever).unwrap();
}

fn open_gate(_: &Context) {
    GATE.give().unwrap();
}

fn ping(_: &Context) {
    ROUNDS.store(ROUNDS.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}

fn obey(_: &Context) {
    let command = COMMAND.load(Ordering::Relaxed);
    assert!(command == 1, "command {command} \x1b[2Jis unknown");
    // SAFETY: nothing answers at this address on any of the boards, so the read faults.
    unsafe { (0xdead_bee0 as *const u32).read_volatile() };
}

fn waiter(cx: &Context) {
    uart::DRIVER.frames.bind(&WAITER, FRAME_READY).unwrap();
    cx.wait_all(ARMED | GO, Forever).unwrap();
    black_box(&SPARE);
}

fn floater(cx: &Context) {
    black_box(scale(cx, black_box(1234.5)));
}

#[inline(never)]
fn scale(cx: &Context, kept: f32) -> f32 {
    cx.sleep(1800.secs()).unwrap();
    kept * black_box(3.0)
}

fn owner(cx: &Context) {
    let _guard = LOCK.lock(cx, Forever).unwrap();
    RIVAL.start(&STACKS[6], rival).unwrap();
    RIVAL.join(cx, Forever).unwrap();
}

fn rival(cx: &Context) {
    drop(LOCK.lock(cx, Forever).unwrap());
}

fn director(cx: &Context) {
    STUCK.submit(&BLOCKER).unwrap();
    let items = [
        ("uart::DRIVER.ports[1].flush", &uart::DRIVER.ports[1].flush),
        ("uart::DRIVER.rx_work", &uart::DRIVER.rx_work),
        ("stalled::OPENER", &OPENER),
        ("uart::DRIVER.ports[0].flush", &uart::DRIVER.ports[0].flush),
    ];
    for (name, item) in items {
        cx.sleep(10.millis()).unwrap();
        STUCK.submit(item).unwrap();
        println!("submitted {}", name);
    }
    FORGOTTEN.submit(&ORPHAN).unwrap();
    RETRY.schedule(&FAST, 1500.secs()).unwrap();
    HEARTBEAT.start_periodic(1200.secs(), 2.secs()).unwrap();
    WAITER.notify(ARMED).unwrap();
    uart::DRIVER.frames.give().unwrap();
    println!("ready");
    while COMMAND.load(Ordering::Relaxed) == 0 {
        cx.sleep(20.millis()).unwrap();
        one_round();
    }
    if COMMAND.load(Ordering::Relaxed) == 3 {
        return;
    }
    let _both_at_once = cx.lock_scheduler().unwrap();
    FAST.submit(&FAULTY).unwrap();
    FAST.submit(&PING).unwrap();
}

/// A submit, a switch to its handler, and a switch back.
#[inline(never)]
#[unsafe(no_mangle)]
fn one_round() {
    FAST.submit(&PING).unwrap();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: 1024, log: off);
    FAST.start(&STACKS[0]).unwrap();
    STUCK.start(&STACKS[1]).unwrap();
    WAITER.start(&STACKS[2], waiter).unwrap();
    FLOATER.start(&STACKS[3], floater).unwrap();
    DIRECTOR.start(&STACKS[4], director).unwrap();
    OWNER.start(&STACKS[5], owner).unwrap();
    emb::run()
}
