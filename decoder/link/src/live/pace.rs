//! How long to wait between polls.

use std::time::{Duration, Instant};

/// The wait on a quiet target. It bounds both the host's load and the lag at the start of a burst.
const LONGEST: Duration = Duration::from_millis(10);
/// Bursts come back, so the fastest rate seen is forgotten only slowly.
const HALF_LIFE: Duration = Duration::from_secs(3);
/// The share of the ring that may fill between polls. The rest is for a host that is late.
const FILL: f64 = 1.0 / 8.0;

#[derive(Default)]
pub(super) struct Pace {
    last_poll: Option<Instant>,
    /// Rings a second.
    peak_rate: f64,
}

impl Pace {
    /// When to start the next poll, given that one started at `now` found the ring `fullness` full.
    pub(super) fn next_poll(&mut self, now: Instant, fullness: f64) -> Instant {
        let elapsed = self
            .last_poll
            .replace(now)
            .map_or(LONGEST, |last| now - last);
        self.peak_rate *= 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        self.peak_rate = self
            .peak_rate
            .max(fullness / elapsed.as_secs_f64().max(1e-4));
        if fullness > 2.0 * FILL {
            return now;
        }
        now + Duration::try_from_secs_f64(FILL / self.peak_rate)
            .map_or(LONGEST, |wait| wait.min(LONGEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls a 1 KiB ring over a link that takes 1 ms a poll, and returns the fullest that it got
    /// after the first two polls, and the number of polls.
    fn drain(
        pace: &mut Pace,
        now: &mut Instant,
        bytes_per_second: f64,
        seconds: u64,
    ) -> (f64, u32) {
        let end = *now + Duration::from_secs(seconds);
        let (mut fullness, mut fullest, mut polls) = (0.0, 0.0_f64, 0);
        while *now < end {
            let next = pace
                .next_poll(*now, fullness)
                .max(*now + Duration::from_millis(1));
            fullness = (next - *now).as_secs_f64() * bytes_per_second / 1024.0;
            fullest = if polls < 2 {
                0.0
            } else {
                fullest.max(fullness)
            };
            (*now, polls) = (next, polls + 1);
        }
        (fullest, polls)
    }

    #[test]
    fn polling_follows_the_rate_up_and_down() {
        let (mut pace, mut now) = (Pace::default(), Instant::now());
        assert!(drain(&mut pace, &mut now, 0.0, 1).1 <= 100);
        assert!(drain(&mut pace, &mut now, 141_000.0, 1).0 < 0.25);
        drain(&mut pace, &mut now, 0.0, 20);
        assert!(drain(&mut pace, &mut now, 0.0, 1).1 <= 100);
    }
}
