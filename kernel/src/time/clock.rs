//! The board's counter, extended to kernel time and to 64-bit stamps.

use core::cell::Cell;

use emb_trace_format::descriptor::ClockInfo;

use super::{Duration, Instant};
use crate::config::{TICK_NS, Tick};
use crate::kernel::{self, kernel};
use crate::lock::Locked;
use crate::port::clock as driver;
use crate::{temporal, trace};

/// A free-running counter and an alarm, which a board supplies with [`clock!`](crate::clock!).
///
/// The alarm's interrupt handler calls [`alarm`](super::alarm). The kernel calls these functions
/// with interrupts masked. The counter must keep counting while the core sleeps.
///
/// # Safety
///
/// The functions run in the middle of the kernel's updates, so they must not call the kernel.
/// [`Self::COUNTER_ADDRESS`], if given, is an aligned word that can be read at any time.
#[allow(unsafe_code)]
pub unsafe trait Clock {
    /// Counts in a second.
    const HZ: u32;
    /// The counter's width, from 16 to 32.
    const BITS: u32 = 32;
    /// The counts from reading the counter to an alarm's handler running. Alarms are set that much early.
    const ARMING_LATENCY: u32 = 0;
    /// A finer counter for the trace, if there is one: its rate, and how to read its 32 bits.
    /// Budgets and shares are timed on it too, so with those it must also count in sleep.
    const TRACE_COUNTER: Option<(u32, fn() -> u32)> = None;
    /// The register that holds all 32 bits of the counter that the trace uses, if one does.
    /// With it, a debugger can tell ages exactly.
    const COUNTER_ADDRESS: Option<u32> = None;

    /// The clock is SysTick, whose handler records only the interrupts in which something is due.
    #[doc(hidden)]
    const IS_SYSTICK: bool = false;

    /// Starts the counter, and enables the alarm's interrupt.
    fn start();
    /// The counter, which counts up. An event that is raised before [`Self::start`] reads it too.
    fn counter() -> u32;
    /// Raises the interrupt after `counts`, which may be zero, instead of at any time set before.
    /// Early does no harm, so a clock that interrupts periodically can do nothing here.
    fn set_alarm(counts: u32);
}

/// What [`clock!`](crate::clock!) takes. A clock that has state keeps its [`Clock`] behind this, since
/// a call that does not hold the lock would put the time out.
#[doc(hidden)]
pub trait Choice {
    type Clock: Clock;
}

impl<C: Clock> Choice for C {
    type Clock = C;
}

/// A [`Clock`] as data. With link-time optimisation, every use of it folds to a constant.
#[doc(hidden)]
#[repr(C)]
pub struct Driver {
    pub(crate) info: ClockInfo,
    pub(crate) is_systick: bool,
    mask: u32,
    /// Kernel ticks in a count, as a fraction in its lowest terms.
    ticks: u32,
    counts: u32,
    /// The longest that an alarm may be: half a wrap of either counter, or of kernel time.
    longest_alarm: Duration,
    latency: u32,
    start: fn(),
    counter: fn() -> u32,
    set_alarm: fn(u32),
    trace_counter: Option<fn() -> u32>,
}

impl Driver {
    #[doc(hidden)]
    pub const fn of<C: Clock>() -> Self {
        const fn least(a: u64, b: u64) -> u64 {
            if a < b { a } else { b }
        }
        assert!(
            C::HZ > 0 && C::BITS >= 16 && C::BITS <= 32,
            "a clock has a rate, and 16 to 32 bits"
        );
        assert!(
            C::COUNTER_ADDRESS.is_none() || C::BITS == 32 || C::TRACE_COUNTER.is_some(),
            "COUNTER_ADDRESS is for a counter of 32 bits; leave it out"
        );
        let (second, counts) = (1_000_000_000, C::HZ as u64 * TICK_NS as u64);
        let (ticks, counts) = lowest_terms(second, counts);
        assert!(
            counts < 1 << 30,
            "the clock's rate does not suit EMB_TICK_NS; choose a shorter tick"
        );
        let (hz, trace_counter) = match C::TRACE_COUNTER {
            Some((hz, counter)) => (hz, Some(counter)),
            None => (C::HZ, None),
        };
        let half_wrap_ns = least(
            (second << (C::BITS - 1)) / C::HZ as u64,
            (second << 31) / hz as u64,
        );
        let longest_alarm = Duration::from_ticks(least(half_wrap_ns / TICK_NS as u64, 1 << 30));
        assert!(
            longest_alarm.0 > 0,
            "the clock wraps within two ticks; choose a shorter EMB_TICK_NS"
        );
        let counter_address = if let Some(address) = C::COUNTER_ADDRESS {
            address
        } else {
            0
        };
        Self {
            info: ClockInfo {
                hz,
                tick_ns: TICK_NS,
                counter_address,
            },
            is_systick: C::IS_SYSTICK,
            mask: u32::MAX >> (32 - C::BITS),
            ticks: ticks as u32,
            counts: counts as u32,
            longest_alarm,
            latency: C::ARMING_LATENCY,
            start: C::start,
            counter: C::counter,
            set_alarm: C::set_alarm,
            trace_counter,
        }
    }
}

pub(super) const fn lowest_terms(above: u64, below: u64) -> (u64, u64) {
    let (mut divisor, mut rest) = (above, below);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (above / divisor, below / divisor)
}

/// The most by which kernel time is behind the true time: the rest of a tick, and the rest of a count.
#[inline(always)]
pub(super) fn lag() -> Duration {
    let Driver { ticks, counts, .. } = *driver();
    Duration((ticks + counts - 1).div_ceil(counts) as Tick)
}

/// Chooses the [`Clock`] that the kernel runs on. A firmware has exactly one.
#[macro_export]
macro_rules! clock {
    ($clock:ty) => {
        #[cfg(target_os = "none")]
        const _: () = {
            #[unsafe(export_name = "emb_needs_a_clock__add_emb_systick_or_emb_clock_to_your_firmware")]
            static CLOCK: $crate::time::Driver = $crate::time::Driver::of::<<$clock as $crate::time::Choice>::Clock>();
        };
    };
}

/// Both counters as of the last alarm, and what they stood for.
pub(crate) struct Timebase {
    pub(crate) stamp: Cell<u64>,
    pub(crate) stamp_counter: Cell<u32>,
    /// Only for debuggers that cannot read the counter.
    pub(crate) last_counter: Cell<u32>,
    /// Only for debuggers: the kernel time at `stamp`.
    pub(crate) stamp_ticks: Cell<Instant>,
    pub(crate) ticks: Cell<Instant>,
    counter: Cell<u32>,
    /// The part of a tick that had passed too, in `Driver::counts`ths. It keeps time from drifting.
    remainder: Cell<u32>,
}

/// A reading of the trace clock.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub(crate) counter: u32,
    pub(crate) ticks: u64,
}

impl Timebase {
    pub(crate) const fn new() -> Self {
        Self {
            stamp: Cell::new(0),
            stamp_counter: Cell::new(0),
            last_counter: Cell::new(0),
            stamp_ticks: Cell::new(Instant::BOOT),
            ticks: Cell::new(Instant::BOOT),
            counter: Cell::new(0),
            remainder: Cell::new(0),
        }
    }

    pub(crate) fn start(&self) {
        (driver().start)();
        self.counter.set((driver().counter)());
        self.stamp_counter.set(self.trace_counter());
        self.last_counter.set(self.stamp_counter.get());
    }

    /// The trace counter, widened to 32 bits if it is narrower.
    #[inline(always)]
    pub(crate) fn trace_counter(&self) -> u32 {
        match driver().trace_counter {
            Some(counter) => counter(),
            None if driver().mask == u32::MAX => (driver().counter)(),
            None => {
                let base = self.stamp_counter.get();
                base.wrapping_add((driver().counter)().wrapping_sub(base) & driver().mask)
            }
        }
    }

    #[inline(always)]
    pub(crate) fn stamp_at(&self, counter: u32) -> u64 {
        self.stamp.get() + u64::from(counter.wrapping_sub(self.stamp_counter.get()))
    }

    /// Brings kernel time up to the counter.
    fn advance(&self) -> Instant {
        let (driver, counter) = (driver(), (driver().counter)());
        let elapsed = counter.wrapping_sub(self.counter.replace(counter)) & driver.mask;
        // A 64-bit division is a long library call, and most clocks need none.
        let (ticks, remainder) = if driver.ticks == 1 {
            let parts = elapsed.saturating_add(self.remainder.get());
            ((parts / driver.counts) as Tick, parts % driver.counts)
        } else {
            let parts =
                u64::from(elapsed) * u64::from(driver.ticks) + u64::from(self.remainder.get());
            (
                (parts / u64::from(driver.counts)) as Tick,
                (parts % u64::from(driver.counts)) as u32,
            )
        };
        self.remainder.set(remainder);
        self.ticks.update(|now| now + Duration(ticks));
        self.ticks.get()
    }
}

pub(crate) fn now(lock: Locked<'_>) -> Instant {
    kernel::boot(lock);
    kernel(lock).time.advance()
}

/// Reads the trace clock. The kernel has booted.
#[inline(always)]
pub(crate) fn stamp(lock: Locked<'_>) -> Stamp {
    let time = &kernel(lock).time;
    let counter = time.trace_counter();
    time.last_counter.set(counter);
    Stamp {
        counter,
        ticks: time.stamp_at(counter),
    }
}

/// Keeps stamps right across the counter's wrap. Every alarm calls it.
pub(crate) fn rebase_stamps(lock: Locked<'_>) {
    let time = &kernel(lock).time;
    time.stamp.set(stamp(lock).ticks);
    time.stamp_counter.set(time.last_counter.get());
}

/// Ticks of the trace clock in a second.
pub fn stamp_hz() -> u32 {
    driver().info.hz
}

pub(crate) fn stamps_as_nanos(stamps: u64) -> u64 {
    let hz = u64::from(stamp_hz());
    stamps / hz * 1_000_000_000 + stamps % hz * 1_000_000_000 / hz
}

/// The whole ticks of the trace clock in `duration`.
pub(crate) fn as_stamps(duration: Duration) -> u64 {
    let (nanos, hz) = (duration.as_nanos(), u64::from(stamp_hz()));
    let whole_seconds = (nanos / 1_000_000_000).saturating_mul(hz);
    whole_seconds.saturating_add(nanos % 1_000_000_000 * hz / 1_000_000_000)
}

/// The counts of the alarm's counter in `stamps`, rounded up. Those past a wrap are left out.
#[inline(always)]
fn stamps_as_counts(stamps: u64) -> u32 {
    let (driver, stamps) = (driver(), stamps.min(u32::MAX.into()));
    if driver.trace_counter.is_none() {
        return stamps as u32;
    }
    let hz = 1_000_000_000 * u64::from(driver.counts);
    let hz = hz / (u64::from(driver.ticks) * u64::from(TICK_NS));
    let counts = (stamps * hz).div_ceil(driver.info.hz.into());
    counts.min(u32::MAX.into()) as u32
}

/// The next moment at which the kernel needs its alarm, given the time now.
pub(crate) fn next_alarm(lock: Locked<'_>, now: Instant) -> Duration {
    let first = kernel(lock)
        .deadlines
        .first()
        .map(|deadline| deadline.at(lock));
    let due = [first, trace::service_due(lock), crate::slice::due(lock)]
        .into_iter()
        .flatten();
    due.fold(driver().longest_alarm, |soonest, at| soonest.min(at - now))
}

/// Sets the alarm for the first deadline, or else in time to see the counter wrap.
pub(crate) fn set_alarm(lock: Locked<'_>) {
    let (driver, time) = (driver(), &kernel(lock).time);
    // Each call may put the alarm off by half a wrap again, so each must note where the counter is.
    rebase_stamps(lock);
    trace::clock_checked(lock);
    time.stamp_ticks.set(time.advance());
    let ticks = next_alarm(lock, time.ticks.get()).ticks() as u32;
    let mut counts = if driver.ticks == 1 {
        (ticks * driver.counts).saturating_sub(time.remainder.get())
    } else {
        let parts = (u64::from(ticks) * u64::from(driver.counts))
            .saturating_sub(time.remainder.get().into());
        parts.div_ceil(driver.ticks.into()) as u32
    };
    if let Some(due) = temporal::due(lock) {
        counts = counts.min(stamps_as_counts(due.saturating_sub(time.stamp.get())));
    }
    temporal::note_alarm(lock);
    (driver.set_alarm)(counts.saturating_sub(driver.latency));
}
