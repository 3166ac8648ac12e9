//! The suite on the sim port.

use emb::sim::{self, Interrupt, Sim};

use crate::fixture::*;
use crate::{Case, Port, Verdict};

static LINES: [Interrupt; 3] = [
    Interrupt::new(0, 1, on_interrupt),
    Interrupt::new(1, 2, on_interrupt),
    Interrupt::new(2, 3, on_interrupt),
];
static FINISHED: Counter = Counter::new();

pub(crate) static PORT: Port = Port {
    raise: |line| LINES[line].pend(),
    burn: sim::busy,
    masked: |section| sim::with_interrupts_masked(section),
    with_float_registers: |_, during| during(),
    // Where 32-bit time wraps. The counter does so for the 25th time there.
    wrap_micros: 1 << 32,
    unhurried_alarm_micros: || None,
    preempts_the_kernel: || false,
    finish: || FINISHED.set(1),
};

/// Runs every round of `case`, and calls `inspect` on each run that ends without a fault.
///
/// # Errors
/// The kernel faulted when it should not have, or an assertion failed.
pub fn run(case: &Case, mut inspect: impl FnMut(&mut Sim)) -> Result<(), emb::fault::Fault> {
    for round in 0.. {
        let mut sim = Sim::new();
        sim.on_unmask(emb::sim::assert_invariants);
        FINISHED.set(0);
        crate::begin(case, round);
        let mut step = 1.millis();
        let fault = loop {
            match sim.run_for(step) {
                Ok(()) if FINISHED.get() == 0 => step = (step + step).min(1000.secs()),
                result => break result.err(),
            }
        };
        match fault.map(|fault| (fault, crate::judge(fault.kind))) {
            None => inspect(&mut sim),
            Some((_, Verdict::NextRound)) => continue,
            Some((_, Verdict::Passed)) => {}
            Some((fault, Verdict::Failed)) => return Err(fault),
        }
        break;
    }
    Ok(())
}
