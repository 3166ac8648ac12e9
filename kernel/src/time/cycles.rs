//! The core's cycle counter.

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
    pub fn start() -> Option<Self> {
        enable().then(|| Self(read()))
    }

    /// The cycles since the start. The count wraps at 32 bits.
    #[inline(always)]
    pub fn elapsed(self) -> u32 {
        read().wrapping_sub(self.0)
    }
}

cfg_select! {
    not(target_os = "none") => {
        fn enable() -> bool {
            true
        }

        fn read() -> u32 {
            super::stamp() as u32
        }
    }
    emb_baseline => {
        fn enable() -> bool {
            false
        }

        fn read() -> u32 {
            0
        }
    }
    _ => {
        use cortex_m::peripheral::DWT;

        #[allow(unsafe_code)]
        fn enable() -> bool {
            // SAFETY: this only sets enable bits, under the lock, and nothing relies on their being clear.
            let mut core = unsafe { cortex_m::Peripherals::steal() };
            crate::lock::masked(|_| {
                core.DCB.enable_trace();
                DWT::unlock();
                core.DWT.enable_cycle_counter();
            });
            DWT::has_cycle_counter() && DWT::cycle_counter_enabled()
        }

        #[inline(always)]
        fn read() -> u32 {
            DWT::cycle_count()
        }
    }
}
