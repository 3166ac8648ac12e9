//! A semaphore used as a lock lets a middle thread starve a high one.
//!
//! The logger holds the bus when the control loop wants it, and the display, which needs no bus at
//! all, keeps the logger from finishing.

use emb::prelude::*;

use crate::board::work_for;

/// The fault: a semaphore has no owner to lend a priority to.
static BUS: Semaphore = Semaphore::with_limit(1, 1);

static CONTROL: Thread = Thread::new(Priority::new(5));
static CONTROL_STACK: Stack<1024> = Stack::new();
static DISPLAY: Thread = Thread::new(Priority::new(3));
static DISPLAY_STACK: Stack<768> = Stack::new();
static LOGGER: Thread = Thread::new(Priority::new(1));
static LOGGER_STACK: Stack<768> = Stack::new();

named! { BUS, CONTROL, DISPLAY, LOGGER }

/// Starts the scenario.
pub fn start() -> emb::Result {
    CONTROL.start(&CONTROL_STACK, control)?;
    DISPLAY.start(&DISPLAY_STACK, display)?;
    LOGGER.start(&LOGGER_STACK, logger)
}

fn every(cx: &Context, first: Duration, period: Duration, mut job: impl FnMut()) {
    let mut next = Instant::now() + first;
    while cx.sleep_until(next).is_ok() {
        job();
        next += period;
    }
}

fn logger(cx: &Context) {
    every(cx, 10.millis(), 50.millis(), || {
        let _ = BUS.take(cx, Forever);
        work_for(2_000);
        let _ = BUS.give();
    });
}

fn control(cx: &Context) {
    every(cx, 10_500.micros(), 25.millis(), || {
        let asked = Instant::now();
        let _ = BUS.take(cx, Forever);
        work_for(200);
        let _ = BUS.give();
        if asked.elapsed() > 5.millis() {
            log!(
                Warn,
                "the control step took {} us",
                asked.elapsed().as_micros()
            );
        }
    });
}

fn display(cx: &Context) {
    every(cx, 11.millis(), 200.millis(), || work_for(8_000));
}
