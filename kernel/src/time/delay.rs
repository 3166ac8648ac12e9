//! embedded-hal's delay, for drivers that wait.

use embedded_hal::delay::DelayNs;

use super::{Duration, Instant, Timeout};
use crate::Context;

/// A [`DelayNs`] that lets other threads run. It never returns early: where the thread cannot
/// sleep, as once it is asked to cancel, it spins.
#[derive(Clone, Copy)]
pub struct Delay<'cx>(&'cx Context);

impl Context {
    /// A delay to give to a driver that this thread runs.
    pub const fn delay(&self) -> Delay<'_> {
        Delay(self)
    }
}

impl Delay<'_> {
    #[track_caller]
    fn wait(self, count: u32, unit_ns: u64) {
        // Pieces that 32-bit time can express at any tick length.
        const PIECE_NS: u64 = 1_000_000_000;
        let mut left = u64::from(count) * unit_ns;
        while left > 0 {
            let piece = Timeout::After(Duration::from_nanos(left.min(PIECE_NS)));
            if let Some(end) = piece.deadline(Instant::now())
                && self.0.sleep_until(end).is_err()
            {
                while Instant::now() < end {
                    #[cfg(not(target_os = "none"))]
                    crate::sim::busy(end - Instant::now());
                }
            }
            left = left.saturating_sub(PIECE_NS);
        }
    }
}

impl DelayNs for Delay<'_> {
    #[track_caller]
    fn delay_ns(&mut self, nanos: u32) {
        self.wait(nanos, 1);
    }

    #[track_caller]
    fn delay_us(&mut self, micros: u32) {
        self.wait(micros, 1_000);
    }

    #[track_caller]
    fn delay_ms(&mut self, millis: u32) {
        self.wait(millis, 1_000_000);
    }
}
