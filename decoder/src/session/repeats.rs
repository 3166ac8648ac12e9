//! Tells a stretch that a link has delivered out of turn from the first one after a cold reset.
//!
//! Both go back in time, and both can have the running boot's number.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use emb_trace_format::Sync;

use crate::stream::Stretch;

const REMEMBERED_STRETCHES: usize = 4096;
/// A stretch that fills a gap is a latecomer only this soon after it. A new boot may fill it by chance.
const LATE_BYTES: u64 = 8192;

#[derive(Clone, Default)]
pub(super) struct Repeats {
    checksums: VecDeque<u32>,
    gaps: VecDeque<Gap>,
}

#[derive(Clone)]
struct Gap {
    counts: RangeInclusive<u64>,
    ticks: RangeInclusive<u64>,
    /// That of the stretch after it, once that has been played.
    offset: Option<u64>,
}

impl Repeats {
    /// For a boot that is first seen at `sync`.
    pub fn joining(sync: &Sync) -> Self {
        let mut repeats = Self::default();
        // An event takes a word at least. A count of zero is a boot's start, however soon it comes.
        repeats.missed(sync.count.saturating_sub(LATE_BYTES / 4).max(1), 0, sync);
        repeats
    }

    /// Nothing came from `count` and `ticks` up to `sync`.
    pub fn missed(&mut self, count: u64, ticks: u64, sync: &Sync) {
        // Snapshots in a row, with no stretch between them, leave one gap.
        let first = self.gaps.pop_back_if(|gap| gap.offset.is_none());
        let (count, ticks) = first.map_or((count, ticks), |gap| {
            (*gap.counts.start(), *gap.ticks.start())
        });
        self.gaps.push_back(Gap {
            counts: count..=sync.count,
            ticks: ticks..=sync.time,
            offset: None,
        });
    }

    pub fn played(&mut self, stretch: &Stretch<'_>) {
        let Stretch { sync, offset, .. } = *stretch;
        match stretch.seal {
            Some((_, checksum)) => self.checksums.push_back(checksum),
            // A snapshot has verified its start, and its end may yet be damaged.
            None => self.missed(sync.count, sync.time, &sync),
        }
        if self.checksums.len() > REMEMBERED_STRETCHES {
            self.checksums.pop_front();
        }
        if let Some(gap) = self.gaps.back_mut() {
            gap.offset.get_or_insert(offset);
            self.gaps.retain(|gap| gap.is_near(offset));
        }
    }

    /// Whether `stretch` has been played, or belongs in a gap just before.
    pub fn has(&self, stretch: &Stretch<'_>) -> bool {
        let Sync { count, time, .. } = stretch.sync;
        let fills = |gap: &Gap| {
            gap.is_near(stretch.offset) && gap.counts.contains(&count) && gap.ticks.contains(&time)
        };
        (stretch.seal).is_some_and(|(_, checksum)| self.checksums.contains(&checksum))
            || self.gaps.iter().any(fills)
    }
}

impl Gap {
    fn is_near(&self, offset: u64) -> bool {
        self.offset
            .is_some_and(|after| offset <= after + LATE_BYTES)
    }
}
