//! The core's cycle counter.

use crate::port;

/// Counts processor cycles, to time short stretches of code.
///
/// It is not the kernel's clock: it stops while the core sleeps, and a debugger may switch it off.
/// [`stamp`](super::stamp) works on every core. On the sim port it counts virtual time.
///
/// ```
/// use emb::{prelude::*, time::CycleCounter};
///
/// emb::sim::test(|_| {
///     let cycles = CycleCounter::start().unwrap();
///     emb::sim::busy(4.micros());
///     assert_eq!(cycles.elapsed(), 100);
/// });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CycleCounter(u32);

impl CycleCounter {
    /// Starts counting, or returns `None` where there is no counter, as on the Cortex-M0 and QEMU.
    /// A partition cannot reach one.
    pub fn start() -> Option<Self> {
        #[cfg(emb_isolated)]
        if port::is_unprivileged() {
            return None;
        }
        port::start_cycles().then(|| Self(port::cycles()))
    }

    /// The cycles since the start. The count wraps at 32 bits.
    #[inline(always)]
    pub fn elapsed(self) -> u32 {
        port::cycles().wrapping_sub(self.0)
    }
}
