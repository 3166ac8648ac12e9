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
    /// A partition cannot reach one.
    pub fn start() -> Option<Self> {
        #[cfg(emb_isolated)]
        if crate::port::is_unprivileged() {
            return None;
        }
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
        use cortex_m::peripheral::{DCB, DWT};

        #[allow(unsafe_code)]
        fn enable() -> bool {
            const TRACE_ENABLED: u32 = 1 << 24;
            const COUNTS_CYCLES: u32 = 1;
            // Stealing the peripherals would make the firmware's own `Peripherals::take` fail.
            // SAFETY: this only sets enable bits, under the lock, and nothing relies on their being clear.
            crate::lock::masked(|_| unsafe {
                (*DCB::PTR).demcr.modify(|bits| bits | TRACE_ENABLED);
                DWT::unlock();
                (*DWT::PTR).ctrl.modify(|bits| bits | COUNTS_CYCLES);
            });
            DWT::has_cycle_counter() && DWT::cycle_counter_enabled()
        }

        #[inline(always)]
        fn read() -> u32 {
            DWT::cycle_count()
        }
    }
}
