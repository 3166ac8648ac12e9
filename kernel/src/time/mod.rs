//! Time: instants, durations, timeouts, and the clock that a board supplies.
#![allow(
    clippy::unnecessary_cast,
    reason = "the width of a tick count is configured"
)]

pub(crate) mod clock;
mod cycles;
pub(crate) mod deadline;
mod delay;
#[cfg(feature = "embassy-time")]
mod embassy;

use core::cmp::Ordering;
use core::ops::{Add, AddAssign, Mul, Sub};

use emb_kernel_macros::gate;

pub use clock::{Choice, Clock, Driver, stamp_hz};
pub use cycles::CycleCounter;
pub use deadline::{alarm, next_deadline};
pub use delay::Delay;

#[cfg(target_os = "none")]
pub use crate::port::cortex_m::systick::{DefaultSysTick, SysTick, TicklessSysTick};

use crate::config::{TICK_NS, Tick};
use crate::kernel;
use crate::lock::masked;

/// Whether kernel time wraps. 64 bits outlast any device, even with the longest timeout on top.
const WRAPS: bool = Tick::BITS < 64;

/// The time since boot on the trace clock, in its own ticks. For measuring; see [`stamp_hz`].
#[gate]
pub fn stamp() -> u64 {
    masked(|lock| {
        kernel::boot(lock);
        clock::stamp(lock).ticks
    })
}

/// A length of time, in kernel ticks of `EMB_TICK_NS`. Conversions round up, and saturate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default)]
#[repr(transparent)]
pub struct Duration(Tick);

impl Duration {
    /// No time.
    pub const ZERO: Self = Self(0);
    /// The longest that a timeout or a delay may be. A longer one is misuse.
    pub const MAX: Self = Self(Tick::MAX / 2 - 1);

    /// This many kernel ticks.
    pub const fn from_ticks(ticks: u64) -> Self {
        Self(if ticks > Tick::MAX as u64 {
            Tick::MAX
        } else {
            ticks as Tick
        })
    }

    #[inline(always)]
    const fn from_units(count: u64, unit_ns: u64) -> Self {
        Self::from_ticks(if unit_ns.is_multiple_of(TICK_NS as u64) {
            count.saturating_mul(unit_ns / TICK_NS as u64)
        } else {
            count.saturating_mul(unit_ns).div_ceil(TICK_NS as u64)
        })
    }

    /// At least this many nanoseconds.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self::from_units(nanos, 1)
    }

    /// At least this many microseconds.
    pub const fn from_micros(micros: u64) -> Self {
        Self::from_units(micros, 1_000)
    }

    /// At least this many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self::from_units(millis, 1_000_000)
    }

    /// At least this many seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self::from_units(secs, 1_000_000_000)
    }

    /// Its length in kernel ticks.
    pub const fn ticks(self) -> u64 {
        self.0 as u64
    }

    /// Its length in nanoseconds.
    pub const fn as_nanos(self) -> u64 {
        self.ticks().saturating_mul(TICK_NS as u64)
    }

    /// Its length in whole microseconds.
    pub const fn as_micros(self) -> u64 {
        self.as_nanos() / 1_000
    }

    /// Its length in whole milliseconds.
    pub const fn as_millis(self) -> u64 {
        self.as_nanos() / 1_000_000
    }
}

impl Add for Duration {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Duration {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u32> for Duration {
    type Output = Self;

    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times as Tick))
    }
}

/// Lets a duration be written as `100.millis()`.
pub trait TimeUnits {
    /// This many microseconds.
    fn micros(self) -> Duration;
    /// This many milliseconds.
    fn millis(self) -> Duration;
    /// This many seconds.
    fn secs(self) -> Duration;
}

impl TimeUnits for u32 {
    #[inline]
    fn micros(self) -> Duration {
        Duration::from_micros(self.into())
    }

    #[inline]
    fn millis(self) -> Duration {
        Duration::from_millis(self.into())
    }

    #[inline]
    fn secs(self) -> Duration {
        Duration::from_secs(self.into())
    }
}

/// A moment of kernel time. With 32-bit time it wraps, and two instants compare rightly as long as
/// they are within [`Duration::MAX`] of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Instant(pub(crate) Tick);

impl Instant {
    /// The moment of boot.
    pub const BOOT: Self = Self(0);

    /// The present. Any context may ask.
    #[gate]
    pub fn now() -> Instant {
        masked(clock::now)
    }

    /// The time since this instant.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// Kernel ticks since boot.
    pub const fn ticks(self) -> u64 {
        self.0 as u64
    }
}

impl PartialOrd for Instant {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(if WRAPS {
            self.0.wrapping_sub(other.0).cast_signed().cmp(&0)
        } else {
            self.0.cmp(&other.0)
        })
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.wrapping_add(duration.0))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// The time from `earlier` to this instant; zero if it is not earlier.
    fn sub(self, earlier: Self) -> Duration {
        Duration(if WRAPS {
            (self.0.wrapping_sub(earlier.0).cast_signed().max(0)).cast_unsigned()
        } else {
            self.0.saturating_sub(earlier.0)
        })
    }
}

/// How long a call may block. A [`Duration`] and an [`Instant`] both convert to it.
///
/// ```
/// use emb::prelude::*;
///
/// static REPLY: Semaphore = Semaphore::new(0);
///
/// emb::sim::test(|cx| {
///     let deadline = Instant::now() + 5.millis();
///     assert!(REPLY.take(cx, NoWait).is_err());
///     assert!(REPLY.take(cx, 1.millis()).is_err());
///     assert!(REPLY.take(cx, deadline).is_err());
///     assert_eq!(Instant::now(), deadline);
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// Not at all.
    NoWait,
    /// Without limit.
    Forever,
    /// For at least this long.
    After(Duration),
    /// Until this moment.
    Until(Instant),
}

impl Timeout {
    /// When it ends, or `None` if no deadline can express that.
    pub(crate) fn deadline(self, now: Instant) -> Option<Instant> {
        match self {
            Self::NoWait | Self::After(Duration::ZERO) => Some(now),
            Self::After(duration) if duration <= Duration::MAX => {
                let never_early = duration + clock::lag();
                Some(now + never_early.min(Duration(Tick::MAX / 2)))
            }
            Self::Until(deadline) => Some(deadline),
            Self::After(_) | Self::Forever => None,
        }
    }
}

impl From<Duration> for Timeout {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

impl From<Instant> for Timeout {
    fn from(deadline: Instant) -> Self {
        Self::Until(deadline)
    }
}
