//! A small application with round numbers, which gives every view something to show.
//!
//! RX fires one tick after 3 ms and every 10 ms after, and takes 5 us. Each time PARSE runs for
//! 100 us and wakes APP. Every 25th time, from the tenth, ERASE goes first and takes 4 ms.
//! LOW keeps BUS, for which HIGH waits.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::Mutex;
use emb::prelude::*;
use emb::sim::{Interrupt, Level, Options, Sim, busy, log};
use emb_demo::Demo;

use super::Screen;

pub static IO_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
pub static PARSE: Work = Work::new(parse);
pub static ERASE: Work = Work::new(|_| busy(4.millis()));
static FLUSH: DelayedWork = DelayedWork::new(|_| busy(300.micros()));
static RX: Interrupt = Interrupt::new(0, 1, receive);
static WIRE: Timer = Timer::in_interrupt(|| RX.pend());
static FRAMES: Semaphore = Semaphore::new(0);
static BUS: Mutex<()> = Mutex::new(());
pub static APP: Thread = Thread::new(Priority::new(3));
static LOW: Thread = Thread::new(Priority::new(1));
static HIGH: Thread = Thread::new(Priority::new(5));
static STACKS: [Stack<1024>; 4] = [const { Stack::new() }; 4];
static RECEIVED: AtomicU32 = AtomicU32::new(0);
emb::bits! { READY = 0, STOP = 1, ALERT = 5 }

pub fn boot(options: Options) -> Sim {
    let sim = Sim::with(options);
    emb::names!(sim, IO_QUEUE, PARSE, ERASE, FLUSH, RX, WIRE, FRAMES, BUS);
    emb::names!(sim, APP, LOW, HIGH, READY, STOP, ALERT);
    RECEIVED.store(0, Relaxed);
    FRAMES.bind(&APP, READY).unwrap();
    IO_QUEUE.start(&STACKS[0]).unwrap();
    APP.start(&STACKS[1], app).unwrap();
    LOW.start(&STACKS[2], low).unwrap();
    HIGH.start(&STACKS[3], high).unwrap();
    WIRE.start_periodic(3.millis(), 10.millis()).unwrap();
    sim
}

/// It after 1,095 ms, when ERASE has run for 1.994 ms of its fifth run and PARSE waits behind it.
pub fn screen() -> Screen {
    let mut screen = Screen::new(Demo::new(boot(Options::default())), "plant");
    screen.run(1095);
    screen
}

fn receive() {
    busy(5.micros());
    if RECEIVED.fetch_add(1, Relaxed) % 25 == 9 {
        IO_QUEUE.submit(&ERASE).unwrap();
    }
    IO_QUEUE.submit(&PARSE).unwrap();
}

fn parse(_: &Context) {
    busy(100.micros());
    FRAMES.give().unwrap();
    if RECEIVED.load(Relaxed) == 50 {
        APP.notify(ALERT).unwrap();
    }
}

fn app(cx: &Context) {
    while cx.wait_any(READY | STOP, Forever) == Ok(READY) {
        while FRAMES.try_take().is_ok() {
            busy(200.micros());
        }
        if let frame @ (54 | 109) = RECEIVED.load(Relaxed) {
            log(Level::Warn, format_args!("frame {frame} is short"));
            FLUSH.schedule(&IO_QUEUE, 55.millis()).unwrap();
        }
    }
}

fn low(cx: &Context) {
    let _bus = BUS.lock(cx, Forever);
    let _ = cx.sleep(3600.secs());
}

fn high(cx: &Context) {
    let _ = cx.sleep(1.millis());
    let _bus = BUS.lock(cx, Forever);
}
