//! Delays one item by a known time in each way, and saves the trace for `embtrace why`.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb_firmware::{exit, interrupt, save_trace, spin};

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

static STACKS: [Stack<2048>; 3] = [const { Stack::new() }; 3];
static QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static LOW: Thread = Thread::new(Priority::new(1));
static HIGH: Thread = Thread::new(Priority::new(6));
static REPLY: Semaphore = Semaphore::new(0);
emb::bits! { GO = 0 }

static SLOW: Work = Work::new(|_| {
    interrupt::SPI0.pend();
    HIGH.notify(GO).unwrap();
    spin(3000.micros());
});
static WAITS: Work = Work::new(|cx| REPLY.take(cx, Forever).unwrap());
static LATE: Work = Work::new(|_| {});

/// A handler as a vendor's HAL has them: it knows nothing of the kernel.
#[cortex_m_rt::interrupt]
fn SPI0() {
    spin(2000.micros());
}

fn high(cx: &Context) {
    while cx.wait_any(GO, Forever).is_ok() {
        spin(800.micros());
    }
}

fn low(cx: &Context) {
    let lock = cx.lock_scheduler().unwrap();
    for work in [&SLOW, &WAITS, &LATE] {
        QUEUE.submit(work).unwrap();
    }
    spin(400.micros());
    drop(lock);
    spin(1500.micros());
    REPLY.give().unwrap();
    // Long enough for the trace to be sealed.
    cx.sleep(150.millis()).unwrap();
    save_trace();
    exit(0)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    interrupt::SPI0.enable();
    QUEUE.start(&STACKS[0]).unwrap();
    HIGH.start(&STACKS[1], high).unwrap();
    LOW.start(&STACKS[2], low).unwrap();
    emb::run_without_sleep()
}
