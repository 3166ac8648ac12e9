//! The clocks that every Cortex-M has.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::cpu::ICSR;
use crate::lock::masked;
use crate::time::{self, Choice, Clock};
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
/// The trace counts core cycles, but timeouts end only at an interrupt. Time is lost if a handler
/// or a critical section holds the tick off for a whole period, and in sleep modes that stop the core clock.
pub struct SysTick<const HZ: u32, const RATE: u32>;
pub struct Ticked<const HZ: u32, const RATE: u32>;

impl<const HZ: u32, const RATE: u32> Choice for SysTick<HZ, RATE> {
    type Clock = Ticked<HZ, RATE>;
}

impl<const HZ: u32, const RATE: u32> Ticked<HZ, RATE> {
    const PERIOD: u32 = {
        let period = HZ / RATE;
        assert!(
            period >= 1000 && period <= 1 << 24,
            "SysTick's period must be 1,000 to 16 million cycles; change the rate"
        );
        period
    };
}

impl<const HZ: u32, const RATE: u32> SysTick<HZ, RATE> {
    /// The body of the SysTick handler. A tick in which nothing is due leaves no event.
    pub fn tick() {
        let due = masked(|_| {
            Ticked::<HZ, RATE>::counter().wrapping_sub(ALARM_SET_AT.load(Relaxed))
                >= ALARM_COUNTS.load(Relaxed)
        });
        if due {
            trace::interrupt(time::alarm);
        }
    }
}

// SAFETY: it touches only the core's registers and its own statics.
unsafe impl<const HZ: u32, const RATE: u32> Clock for Ticked<HZ, RATE> {
    const HZ: u32 = HZ;
    const IS_SYSTICK: bool = true;

    fn start() {
        start(Self::PERIOD);
    }

    #[inline]
    fn counter() -> u32 {
        // Reading the flag clears it, so each period is counted once.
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
            pend_tick();
        }
    }
}

/// SysTick on a core clock of `HZ`, interrupting only for a deadline. See [`systick!`](crate::systick!).
///
/// SysTick remembers one wrap, so a periodic tick loses time under any handler that outlasts it.
/// Here every period after an alarm's has the full 2^24 cycles. In return, an alarm that restarts
/// the counter can put the clock out by a cycle or two.
pub struct TicklessSysTick<const HZ: u32>;
pub struct Tickless<const HZ: u32>;

impl<const HZ: u32> Choice for TicklessSysTick<HZ> {
    type Clock = Tickless<HZ>;
}

const FULL_PERIOD: u32 = 1 << 24;
/// Longer than `aim` takes, so that no period ends inside it.
const SHORTEST_PERIOD: u32 = 256;
/// The cycles from reading the counter to restarting it.
const RESTART_CYCLES: u32 = 2;

static PERIOD_END: AtomicU32 = AtomicU32::new(0);
static DUE: AtomicU32 = AtomicU32::new(0);

fn read(register: *mut u32) -> u32 {
    // SAFETY: choosing either clock gives the kernel SysTick's registers.
    unsafe { register.read_volatile() }
}

fn start(period: u32) {
    super::mask::bring_under_ceiling(EXCEPTION);
    // SAFETY: as in `read`.
    unsafe {
        RELOAD.write_volatile(period - 1);
        VALUE.write_volatile(0);
        CONTROL.write_volatile(RUN_ON_CORE_CLOCK_AND_INTERRUPT);
    }
}

/// The running counter's value, once the one cycle that it spends at zero is over.
fn reloaded() -> u32 {
    loop {
        if let value @ 1.. = read(VALUE) {
            return value;
        }
    }
}

impl<const HZ: u32> TicklessSysTick<HZ> {
    /// The body of the SysTick handler. A wrap in which nothing is due leaves no event.
    pub fn tick() {
        if masked(|_| Tickless::<HZ>::aim()) {
            trace::interrupt(time::alarm);
        }
    }
}

impl<const HZ: u32> Tickless<HZ> {
    /// Makes sure of an interrupt by the time of the alarm, or returns true if that has come.
    #[inline(never)]
    fn aim() -> bool {
        reloaded();
        let now = Self::counter();
        let left = DUE.load(Relaxed).wrapping_sub(now);
        if left.wrapping_sub(1).cast_signed() < 0 {
            return true;
        }
        let (period, end) = (left.max(SHORTEST_PERIOD), PERIOD_END.load(Relaxed));
        if period < end.wrapping_sub(now) {
            // SAFETY: as in `read`.
            let unused = unsafe {
                RELOAD.write_volatile(period - 1);
                let unused = read(VALUE);
                VALUE.write_volatile(0);
                reloaded();
                RELOAD.write_volatile(FULL_PERIOD - 1);
                unused
            };
            let restart = end.wrapping_sub(unused).wrapping_add(RESTART_CYCLES);
            PERIOD_END.store(restart.wrapping_add(period), Relaxed);
        }
        false
    }
}

// SAFETY: it touches only the core's registers and its own statics.
unsafe impl<const HZ: u32> Clock for Tickless<HZ> {
    const HZ: u32 = HZ;
    const IS_SYSTICK: bool = true;

    fn start() {
        start(FULL_PERIOD);
        reloaded();
    }

    #[cfg_attr(emb_baseline, inline(never))]
    #[cfg_attr(not(emb_baseline), inline)]
    fn counter() -> u32 {
        let (mut end, mut value) = (PERIOD_END.load(Relaxed), read(VALUE));
        // Zero is the last count of a period. Reading the flag clears it, so each is counted once.
        if value != 0 && read(CONTROL) & REACHED_ZERO != 0 {
            core::hint::cold_path();
            (end, value) = (end.wrapping_add(FULL_PERIOD), reloaded());
            PERIOD_END.store(end, Relaxed);
        }
        end.wrapping_sub(value)
    }

    fn set_alarm(counts: u32) {
        DUE.store(Self::counter().wrapping_add(counts), Relaxed);
        if Self::aim() {
            pend_tick();
        }
    }
}

fn pend_tick() {
    // SAFETY: zeros in the register's other bits do nothing.
    unsafe { ICSR.write_volatile(PEND_TICK) };
}

/// The clock of `systick!(HZ)`.
#[doc(hidden)]
#[cfg(not(emb_ceiling))]
pub type DefaultSysTick<const HZ: u32> = TicklessSysTick<HZ>;
/// A handler above the ceiling could come between reading the counter and restarting it.
#[doc(hidden)]
#[cfg(emb_ceiling)]
pub type DefaultSysTick<const HZ: u32> = SysTick<HZ, 1000>;

/// Makes SysTick the kernel's clock, given the core's frequency in Hz.
///
/// It is a [`TicklessSysTick`](crate::time::TicklessSysTick). With a second argument it is a
/// [`SysTick`](crate::time::SysTick) that interrupts that
/// many times a second, as it also is, at 1,000, under `EMB_CEILING`.
#[macro_export]
macro_rules! systick {
    (@ $clock:ty) => {
        $crate::clock!($clock);
        const _: () = {
            #[allow(non_snake_case)]
            #[unsafe(no_mangle)]
            extern "C" fn SysTick() {
                <$clock>::tick();
            }
        };
    };
    ($hz:expr) => {
        $crate::systick!(@ $crate::time::DefaultSysTick<{ $hz }>);
    };
    ($hz:expr, $rate:expr) => {
        $crate::systick!(@ $crate::time::SysTick<{ $hz }, { $rate }>);
    };
}
