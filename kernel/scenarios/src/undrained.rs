//! A thread takes one unit of a bound semaphore per wake, and stalls.
//!
//! A binding signals only when the count leaves zero. Once two samples arrive together, it never
//! returns there.

use emb::prelude::*;

use crate::board::{ADC_LINE, Counter, Interrupt, work_for};

static CONSUMER: Thread = Thread::new(Priority::new(3));
static CONSUMER_STACK: Stack<1024> = Stack::new();
static SAMPLES: Semaphore = Semaphore::with_limit(0, 64);
emb::bits! { SAMPLE_READY = 0 }

static ADC: Interrupt = Interrupt::new(ADC_LINE, 0, on_interrupt);
static SAMPLE_CLOCK: Timer = Timer::in_interrupt(|| ADC.pend());
static CONVERSIONS: Counter = Counter::new();

named! { CONSUMER, SAMPLES, SAMPLE_READY, ADC, SAMPLE_CLOCK }

/// Starts the scenario.
pub fn start() -> emb::Result {
    CONVERSIONS.reset();
    SAMPLES.bind(&CONSUMER, SAMPLE_READY)?;
    CONSUMER.start(&CONSUMER_STACK, consumer)?;
    SAMPLE_CLOCK.start_periodic(25.millis(), 25.millis())
}

/// The handler of the interrupt that ends a conversion.
pub fn on_interrupt() {
    work_for(5);
    let samples = if CONVERSIONS.count() == 10 { 2 } else { 1 };
    for _ in 0..samples {
        // A full buffer drops the sample.
        let _ = SAMPLES.give();
    }
}

fn consumer(cx: &Context) {
    loop {
        if cx.wait_any(SAMPLE_READY, 500.millis()).is_err() {
            log!(Warn, "no sample for half a second");
            continue;
        }
        // The fault: this should be `while`.
        if SAMPLES.try_take().is_ok() {
            work_for(200);
        }
    }
}
