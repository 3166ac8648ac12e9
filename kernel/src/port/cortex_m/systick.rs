//! A clock that every Cortex-M has.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::cpu::ICSR;
use crate::lock::masked;
use crate::time::{self, Clock};
use crate::trace;

const CONTROL: *mut u32 = 0xe000_e010_usize as _;
const RELOAD: *mut u32 = 0xe000_e014_usize as _;
const VALUE: *mut u32 = 0xe000_e018_usize as _;
const RUN_ON_CORE_CLOCK_AND_INTERRUPT: u32 = 7;
const REACHED_ZERO: u32 = 1 << 16;
const PEND_TICK: u32 = 1 << 26;
const EXCEPTION: u32 = 15;

// The kernel's lock guards these. They are atomics only so as to need no `unsafe`.
static PERIOD_START: AtomicU32 = AtomicU32::new(0);
static ALARM_SET_AT: AtomicU32 = AtomicU32::new(0);
static ALARM_COUNTS: AtomicU32 = AtomicU32::new(0);

/// SysTick on a core clock of `HZ`, interrupting `RATE` times a second. See [`systick!`](crate::systick!).
///
/// The trace counts core cycles, but timeouts end only at an interrupt. Time is lost if interrupts
/// stay masked for a whole period, and in sleep modes that stop the core clock.
pub struct SysTick<const HZ: u32, const RATE: u32>;

impl<const HZ: u32, const RATE: u32> SysTick<HZ, RATE> {
    const PERIOD: u32 = {
        let period = HZ / RATE;
        assert!(
            period >= 1000 && period <= 1 << 24,
            "SysTick's period must be 1,000 to 16 million cycles; change the rate"
        );
        period
    };

    /// The body of the SysTick handler. A tick in which nothing is due leaves no event.
    pub fn tick() {
        let due = masked(|_| {
            Self::counter().wrapping_sub(ALARM_SET_AT.load(Relaxed)) >= ALARM_COUNTS.load(Relaxed)
        });
        if due {
            trace::interrupt(time::alarm);
        }
    }
}

// SAFETY: it touches only the core's registers and its own statics.
unsafe impl<const HZ: u32, const RATE: u32> Clock for SysTick<HZ, RATE> {
    const HZ: u32 = HZ;
    const IS_SYSTICK: bool = true;

    fn start() {
        super::mask::bring_under_ceiling(EXCEPTION);
        // SAFETY: choosing this clock gives the kernel SysTick's registers.
        unsafe {
            RELOAD.write_volatile(Self::PERIOD - 1);
            VALUE.write_volatile(0);
            CONTROL.write_volatile(RUN_ON_CORE_CLOCK_AND_INTERRUPT);
        }
    }

    #[inline]
    fn counter() -> u32 {
        // SAFETY: as in `start`. Reading the flag clears it, so each period is counted once.
        let read = |register: *mut u32| unsafe { register.read_volatile() };
        let (mut start, mut value) = (PERIOD_START.load(Relaxed), read(VALUE));
        if read(CONTROL) & REACHED_ZERO != 0 {
            core::hint::cold_path();
            (start, value) = (start.wrapping_add(Self::PERIOD), read(VALUE));
            PERIOD_START.store(start, Relaxed);
        }
        // It counts down, and zero is the first count of a period.
        start.wrapping_add(if value == 0 { 0 } else { Self::PERIOD - value })
    }

    fn set_alarm(counts: u32) {
        ALARM_SET_AT.store(Self::counter(), Relaxed);
        ALARM_COUNTS.store(counts, Relaxed);
        if counts == 0 {
            // SAFETY: zeros in the register's other bits do nothing.
            unsafe { ICSR.write_volatile(PEND_TICK) };
        }
    }
}

/// Makes SysTick the kernel's clock, given the core's frequency in Hz. It interrupts 1,000 times a
/// second, or as often as a second argument says.
#[macro_export]
macro_rules! systick {
    ($hz:expr) => {
        $crate::systick!($hz, 1000);
    };
    ($hz:expr, $rate:expr) => {
        $crate::clock!($crate::time::SysTick<{ $hz }, { $rate }>);
        const _: () = {
            #[allow(non_snake_case)]
            #[unsafe(no_mangle)]
            extern "C" fn SysTick() {
                $crate::time::SysTick::<{ $hz }, { $rate }>::tick();
            }
        };
    };
}
