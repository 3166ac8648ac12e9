//! What is known about the trace as a whole: its clock, its firmware, and how much of it is sound.

use emb_trace_format::Classes;

/// Converts ticks of the trace clock to nanoseconds, without dividing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    hz: u32,
    whole: u64,
    fraction: u64,
    max_ticks: u64,
}

impl Clock {
    /// Times stop here, after 36 years, so that sums of them cannot overflow.
    pub const MAX_NS: u64 = 1 << 60;
    const SECOND: u64 = 1_000_000_000;

    /// A clock with `hz` ticks in a second.
    pub fn new(hz: u32) -> Self {
        let rate = u64::from(hz.max(1));
        Self {
            hz,
            whole: Self::SECOND / rate,
            fraction: (u128::from(Self::SECOND % rate) << 64).div_ceil(rate.into()) as u64,
            max_ticks: Self::MAX_NS / Self::SECOND * rate,
        }
    }

    /// Its declared rate; zero until the trace has said.
    pub fn hz(&self) -> u32 {
        self.hz
    }

    /// One tick, rounded up to whole nanoseconds.
    pub fn resolution_ns(&self) -> u64 {
        self.whole + u64::from(self.fraction != 0)
    }

    /// `ticks` in nanoseconds, rounded down.
    #[inline(always)]
    pub fn ns(&self, ticks: u64) -> u64 {
        let ticks = ticks.min(self.max_ticks);
        let part = ((u128::from(ticks) * u128::from(self.fraction)) >> 64) as u64;
        ticks * self.whole + part
    }
}

/// A point in a capture. It displays as seconds, with the boot if that is not the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Moment {
    /// Which of the capture's boots, counted from 1.
    pub boot: u64,
    /// The time since that boot.
    pub time_ns: u64,
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = crate::units::Time(self.time_ns);
        match self.boot {
            ..=1 => f.pad(&format!("{time} s")),
            boot => f.pad(&format!("{time} s of boot {boot}")),
        }
    }
}

/// How a target's clock has misbehaved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClockFault {
    /// Events went on while it stood still.
    #[error(
        "the trace clock stopped, so times there are unknown; check that its counter is enabled and runs in sleep"
    )]
    Stopped,
    /// It read less than before.
    #[error("the trace clock ran backwards; check that nothing else writes its counter")]
    Backwards,
    /// It disagrees with the host's.
    #[error(
        "the trace clock runs at about {measured_hz} Hz, not the declared {declared_hz} Hz, so every time is off by that ratio; correct the rate in the board's clock"
    )]
    Rate {
        /// By the host's clock.
        measured_hz: u64,
        /// By the sync record.
        declared_hz: u32,
    },
}

/// The boot that the trace is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Boot {
    /// The checksum of the firmware image.
    pub build_id: u32,
    /// The kernel's number for this boot.
    pub number: u16,
    /// The trace clock.
    pub clock: Clock,
    /// The clock is the sim port's.
    pub simulated: bool,
    /// The size of the trace ring, or zero if unknown.
    pub ring_bytes: u32,
    /// The classes that are being recorded now.
    pub classes: Classes,
    /// The core has been seen halted during this boot, so the kernel's maxima may include a halt.
    pub was_halted: bool,
}

/// Totals over all boots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Verified events.
    pub events: u64,
    /// Events that are missing between verified ones.
    pub lost: u64,
    /// The places where they are missing.
    pub gaps: u64,
    /// Those of the gaps that a full ring caused.
    pub overflows: u64,
    /// Events that were dropped before anyone read the ring.
    pub before_attach: u64,
    /// Events at the end of a boot or of the input that no checksum covers.
    pub unverified: u64,
    /// Verified events of kinds that this release does not know.
    pub unknown_events: u64,
    /// The bytes of verified stretches.
    pub bytes: u64,
    /// Bytes that failed their checksum or were repeated.
    pub damaged_bytes: u64,
    /// Log messages that could not be decoded.
    pub damaged_logs: u64,
    /// Boots seen.
    pub boots: u64,
    /// Those of them that ran another build than the given ELF.
    pub foreign_boots: u64,
    /// The latest such build.
    pub foreign_build: u32,
    /// Times that the kernel stopped.
    pub faults: u64,
    /// Halts seen.
    pub halts: u64,
    /// The link reports halts. Otherwise a stop at a breakpoint looks like slow firmware.
    pub sees_halts: bool,
    /// The classes that were off for some of the trace.
    pub not_recorded: Classes,
    /// The classes that were on for some of it.
    pub recorded: Classes,
    /// The latest way in which the clock misbehaved.
    pub clock_fault: Option<ClockFault>,
    /// Times that verified records disagreed with each other, which takes a kernel bug or corrupt memory.
    pub contradictions: u64,
}
