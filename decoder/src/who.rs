//! For each thread and bit: who set it, how long it waited, and which wait or clear consumed it.

mod report;
mod state;

use std::ops::RangeInclusive;

use emb_trace_format::{SetOutcome, WaitMode};
use rustc_hash::FxHashMap;

use crate::histogram::Histogram;
use crate::model::{
    BitsSet, BitsTaken, Context, Model, Moment, ObjectIx, Observer, Per, Setter, Site, ThreadIx,
    bit_numbers,
};
pub use report::{BitReport, ConsumerReport, SetterReport};
pub use state::{LastSetter, PendingBit, StateAt, ThreadBits};

const BATCH: usize = 256;

/// See the [module](self). It may start at any point of a trace.
#[derive(Clone, Debug, Default)]
pub struct Who {
    /// By bit number.
    threads: Per<ThreadIx, Vec<BitStats>>,
    window: Option<Window>,
    /// Sets yet to be counted. With many setters each count misses the cache, and in a batch
    /// those misses overlap.
    batch: Vec<(BitsSet, Moment)>,
}

/// A part of a capture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// One boot, counted from 1, or every boot.
    pub boot: Option<u64>,
    /// Times since boot.
    pub time: RangeInclusive<u64>,
}

impl Window {
    /// Whether `moment` is in it.
    #[inline(always)]
    pub fn contains(&self, moment: Moment) -> bool {
        self.time.contains(&moment.time_ns) && self.boot.is_none_or(|boot| boot == moment.boot)
    }
}

/// One bit of one thread.
#[derive(Clone, Debug, Default)]
pub struct BitStats {
    /// Who set it.
    pub setters: FxHashMap<Source, SetCounts>,
    /// Which waits it ended, and which clears removed it.
    pub consumers: FxHashMap<Consumer, ConsumeCounts>,
    /// From the set that raised it to the wait or clear that removed it.
    pub waited: Histogram,
}

/// Where sets come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Source {
    /// Who set the bit, or who made the bound object ready.
    pub context: Context,
    /// The bound object.
    pub via: Option<ObjectIx>,
    /// The line of the set, or of the give or send.
    pub site: Site,
}

/// What came of the sets from one source.
#[derive(Clone, Copy, Debug, Default)]
pub struct SetCounts {
    /// All of them.
    pub count: u64,
    /// Those that found the bit pending already.
    pub coalesced: u64,
    /// Those that ended a wait.
    pub woke: u64,
    /// Those that found the thread terminated.
    pub dropped: u64,
    /// When the latest was.
    pub last: Moment,
}

/// A wait or a clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Consumer {
    /// Its line.
    pub site: Site,
    /// The wait's mode, or none for a clear.
    pub mode: Option<WaitMode>,
}

/// How often a consumer got the bit.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConsumeCounts {
    /// In all.
    pub count: u64,
    /// After blocking for it. Otherwise it was there already.
    pub blocked: u64,
}

impl Who {
    /// Counts only what happens in `window`.
    pub fn within(window: Window) -> Self {
        Self {
            window: Some(window),
            ..Self::default()
        }
    }

    /// What has happened to bit number `bit` of `thread`, if anything has.
    pub fn bit(&self, thread: ThreadIx, bit: u32) -> Option<&BitStats> {
        let stats = self.threads.get(thread)?.get(bit as usize)?;
        (stats.setters.len() + stats.consumers.len() > 0).then_some(stats)
    }

    #[inline(always)]
    fn at(&mut self, thread: ThreadIx, bit: u32) -> &mut BitStats {
        let bits = self.threads.at(thread);
        if bit as usize >= bits.len() {
            bits.resize_with(bit as usize + 1, BitStats::default);
        }
        &mut bits[bit as usize]
    }

    #[inline(always)]
    fn watches(&self, model: &Model) -> bool {
        (self.window.as_ref()).is_none_or(|window| window.contains(model.moment()))
    }
}

impl Observer for Who {
    #[inline(always)]
    fn bits_set(&mut self, model: &Model, set: &BitsSet) {
        if self.watches(model) {
            self.batch.push((*set, model.moment()));
            if self.batch.len() == BATCH {
                self.caught_up(model);
            }
        }
    }

    #[inline(never)]
    fn caught_up(&mut self, _: &Model) {
        let mut batch = std::mem::take(&mut self.batch);
        for (set, moment) in batch.drain(..) {
            let Setter {
                context, via, site, ..
            } = set.setter;
            for bit in bit_numbers(set.bits) {
                let setters = &mut self.at(set.thread, bit).setters;
                let counts = setters.entry(Source { context, via, site }).or_default();
                counts.count += 1;
                counts.coalesced += u64::from(set.coalesced >> bit & 1);
                counts.woke += u64::from(set.outcome == SetOutcome::Woke);
                counts.dropped += u64::from(set.outcome == SetOutcome::Dropped);
                counts.last = moment;
            }
        }
        self.batch = batch;
    }

    #[inline(always)]
    fn bits_taken(&mut self, model: &Model, taken: &BitsTaken) {
        if !self.watches(model) {
            return;
        }
        let consumer = Consumer {
            site: taken.site,
            mode: taken.mode,
        };
        for bit in bit_numbers(taken.bits) {
            let stats = self.at(taken.thread, bit);
            let counts = stats.consumers.entry(consumer).or_default();
            counts.count += 1;
            counts.blocked += u64::from(taken.blocked);
            let raised = model[taken.thread].bits.raised(bit);
            if let (true, Some(waited)) = (taken.cleared(), raised.and_then(|t| model.since(t))) {
                stats.waited.record(waited, model);
            }
        }
    }
}
