//! Bursts of more events than the link carries.
//!
//! Four times a second the ADC interrupts for every sample of a long sweep. The firmware is fine,
//! but its trace does not fit in the ring.

use emb::prelude::*;

use crate::board::{ADC_LINE, Counter, Interrupt, work_for};

const SAMPLES_IN_A_SWEEP: u32 = 3_000;

static DSP_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static DSP_STACK: Stack<1024> = Stack::new();
static ANALYSE: Work = Work::new(analyse);
static HOUSEKEEPING: Timer = Timer::on(&DSP_QUEUE, housekeeping);

static ADC: Interrupt = Interrupt::new(ADC_LINE, 0, on_interrupt);
static SWEEP: Timer = Timer::in_interrupt(|| ADC.pend());
static SAMPLES: Counter = Counter::new();

named! { DSP_QUEUE, ANALYSE, HOUSEKEEPING, ADC, SWEEP }

/// Starts the scenario.
pub fn start() -> emb::Result {
    SAMPLES.reset();
    DSP_QUEUE.start(&DSP_STACK)?;
    HOUSEKEEPING.start_periodic(10.millis(), 10.millis())?;
    SWEEP.start_periodic(205.millis(), 250.millis())
}

/// The handler of the interrupt for each sample.
pub fn on_interrupt() {
    work_for(1);
    let _ = DSP_QUEUE.submit(&ANALYSE);
    if !SAMPLES.count().is_multiple_of(SAMPLES_IN_A_SWEEP) {
        ADC.pend();
    }
}

fn analyse(_: &Context) {
    work_for(600);
    log!(
        Info,
        "sweep {} analysed",
        SAMPLES.get() / SAMPLES_IN_A_SWEEP
    );
}

fn housekeeping(_: &Context) {
    work_for(80);
}
