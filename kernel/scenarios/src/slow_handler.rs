//! One rare, long handler delays all behind it.
//!
//! Samples are filtered within a fraction of a millisecond, except twice a second, when the same
//! queue erases a page of flash.

use emb::prelude::*;

use crate::board::{ADC_LINE, Counter, Interrupt, noise, work_for};

static SENSOR_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static SENSOR_STACK: Stack<1024> = Stack::new();
static FILTER: Work = Work::new(filter);
static PUBLISH: Work = Work::new(publish);
static ERASE_PAGE: Work = Work::new(erase_page);

static ADC: Interrupt = Interrupt::new(ADC_LINE, 0, on_interrupt);
static SAMPLE_CLOCK: Timer = Timer::in_interrupt(|| ADC.pend());
static SAMPLES: Counter = Counter::new();

named! { SENSOR_QUEUE, FILTER, PUBLISH, ERASE_PAGE, ADC, SAMPLE_CLOCK }

/// Starts the scenario.
pub fn start() -> emb::Result {
    SAMPLES.reset();
    SENSOR_QUEUE.start(&SENSOR_STACK)?;
    SAMPLE_CLOCK.start_periodic(5.millis(), 5.millis())
}

/// The handler of the interrupt that ends a conversion.
pub fn on_interrupt() {
    work_for(5);
    let _ = SENSOR_QUEUE.submit(&FILTER);
    let _ = SENSOR_QUEUE.submit(&PUBLISH);
    if SAMPLES.count() % 100 == 20 {
        // The fault: this belongs on a queue of lower priority.
        let _ = SENSOR_QUEUE.submit(&ERASE_PAGE);
    }
}

fn filter(_: &Context) {
    work_for(70 + noise(SAMPLES.get(), 60));
}

fn publish(_: &Context) {
    work_for(50);
}

fn erase_page(_: &Context) {
    log!(Info, "erasing a page after sample {}", SAMPLES.get());
    work_for(12_000);
}
