//! A sensor hub. It filters an accelerometer and a barometer, stores a record ten times a second,
//! and has a console. It names no hardware, so its tests run on the host.
#![cfg_attr(target_os = "none", no_std)]

pub mod console;
pub mod motion;
pub mod pressure;
mod storage;
#[cfg(test)]
mod tests;

use emb::prelude::*;

/// The latest result from each sensor.
#[derive(Clone, Copy)]
struct Readings {
    /// In thousandths of g.
    tilt: i32,
    /// The tilt that counts as level.
    level: i32,
    pascals: u32,
    /// The number that the accelerometer's next sample should have.
    next_sample: u32,
    missed_samples: u32,
}

static READINGS: Mutex<Readings> = Mutex::new(Readings {
    tilt: 0,
    level: 0,
    pascals: 0,
    next_sample: 1,
    missed_samples: 0,
});

static FAST_QUEUE: WorkQueue = WorkQueue::new(Priority::new(6));
static FAST_STACK: Stack<1024> = Stack::new();
static SLOW_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static SLOW_STACK: Stack<1024> = Stack::new();
static CONSOLE: Thread = Thread::new(Priority::new(2));
static CONSOLE_STACK: Stack<1024> = Stack::new();

/// Starts the hub. `transmit` hands a byte to the console's UART.
pub fn start(transmit: fn(u8)) -> emb::Result {
    FAST_QUEUE.start(&FAST_STACK)?;
    SLOW_QUEUE.start(&SLOW_STACK)?;
    CONSOLE.spawn(&CONSOLE_STACK, move |cx: &Context| {
        console::serve(cx, transmit)
    })?;
    storage::start()
}
