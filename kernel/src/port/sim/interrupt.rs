//! Simulated interrupts.

use super::cpu::CPU;
use crate::time::{self, Duration};
use crate::trace;

const FIRST_INTERRUPT: u32 = 16;

pub(super) static CLOCK: Interrupt = Interrupt {
    exception: 15,
    urgency: 0,
    traced: true,
    handler: time::alarm,
};

/// An interrupt line and its handler. It is always enabled.
pub struct Interrupt {
    exception: u32,
    urgency: u8,
    traced: bool,
    handler: fn(),
}

impl Interrupt {
    /// Interrupt `number`, below 240. It preempts handlers of a lower `urgency`; the clock's is 0.
    pub const fn new(number: u8, urgency: u8, handler: fn()) -> Self {
        assert!(number < 240, "an interrupt's number is below 240");
        Self {
            exception: FIRST_INTERRUPT + number as u32,
            urgency,
            traced: true,
            handler,
        }
    }

    /// Leaves its entry and exit out of the trace, as on a core that cannot move its vector table.
    pub const fn untraced(self) -> Self {
        Self {
            traced: false,
            ..self
        }
    }

    /// Raises it. Its handler runs before this returns, unless the caller is at least as urgent.
    pub fn pend(&'static self) {
        self.pend_after(Duration::ZERO);
    }

    /// Raises it once `delay` has passed.
    pub fn pend_after(&'static self, delay: Duration) {
        crate::lock::masked(|_| {
            if !self.traced {
                super::names::note_untraced(self.exception - FIRST_INTERRUPT);
            }
            CPU.with(|cpu| cpu.raise(self, super::counts(delay), false));
        });
    }

    /// Its number in the trace.
    pub const fn exception(&self) -> u32 {
        self.exception
    }

    pub(super) fn level(&self) -> i16 {
        self.urgency.into()
    }

    pub(super) fn run(&self) {
        if self.traced {
            trace::interrupt(self.handler)
        } else {
            (self.handler)()
        }
    }
}
