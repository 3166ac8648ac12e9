//! Notices a target clock that stands still or runs at another rate than it declares.

use std::time::Duration;

use crate::model::ClockFault;
use crate::stream::Stretch;

/// No core raises events faster than this, so more in one tick mean that the clock has stopped.
const MAX_EVENTS_PER_SECOND: u64 = 20_000_000;
/// One kernel call stamps all its events alike, and may wake many threads.
const MAX_EVENTS_PER_STAMP: u64 = 48;
/// How far a stretch can lag: the target seals within 100 ms, and the link and host add theirs.
const LAG: f64 = 0.5;
/// Internal RC oscillators are a few percent off.
const TOLERANCE: f64 = 0.05;
const MIN_BASELINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default)]
pub(super) struct ClockWatch {
    /// The clock's last reading, and the event count when it first read that.
    standing: Option<(u64, u64)>,
    /// The first and the latest pair of host time and ticks.
    first: Option<(Duration, u64)>,
    last_ticks: Option<u64>,
}

impl ClockWatch {
    /// The event count from which the clock stands still up to the end of `stretch`, if it does.
    pub fn stopped_from(&mut self, stretch: &Stretch<'_>) -> Option<u64> {
        let sync = &stretch.sync;
        let carried = self.standing.take();
        if sync.simulated || stretch.seal.is_some_and(|(seal, _)| seal.quiet != 0) {
            return None;
        }
        let (mut ticks, mut from) = carried
            .filter(|&(ticks, _)| ticks == sync.time)
            .unwrap_or((sync.time, sync.count));
        let mut count = sync.count;
        for record in stretch.iter() {
            if record.delta != 0 {
                (ticks, from) = (ticks.saturating_add(record.delta), count);
            }
            count += u64::from(record.is_counted());
        }
        self.standing = Some((ticks, from));
        let possible = MAX_EVENTS_PER_STAMP.max(MAX_EVENTS_PER_SECOND / u64::from(sync.hz));
        (count.saturating_sub(from) > possible).then_some(from)
    }

    /// Target and host time have parted for a reason.
    pub fn restart(&mut self) {
        (self.first, self.last_ticks) = (None, None);
    }

    /// Compares the clocks. Only a reading that is new since the last call is recent enough.
    pub fn compare(&mut self, host: Duration, ticks: u64, hz: u32) -> Option<ClockFault> {
        if self.last_ticks.replace(ticks)? == ticks {
            return None;
        }
        let (first_host, first_ticks) = *self.first.get_or_insert((host, ticks));
        let elapsed = host
            .checked_sub(first_host)
            .filter(|&e| e >= MIN_BASELINE)?;
        let (seconds, ticks) = (
            elapsed.as_secs_f64(),
            ticks.checked_sub(first_ticks)? as f64,
        );
        let claimed = ticks / f64::from(hz);
        ((claimed - seconds).abs() > LAG + TOLERANCE * seconds).then(|| ClockFault::Rate {
            measured_hz: (ticks / seconds) as u64,
            declared_hz: hz,
        })
    }
}
