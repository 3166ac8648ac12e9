//! Waits and handlers that have not ended. A stuck queue has no late start to show, only these.

use std::collections::BTreeMap;

use emb_trace_format::CancelFound;

use crate::figure::{Kind, Metric, Rank};
use crate::model::{Context, ItemIx, Model, Observer, Site, ThreadState};

/// How often, in target time, they are noted, so that a reset or a gap cannot hide them.
const SWEEP_NS: u64 = 100_000_000;
const LATENCY: Metric = Metric::Latency(Rank::Max);
const DURATION: Metric = Metric::Duration(Rank::Max);

/// The greatest age that something has been seen to reach before it ended.
#[derive(Clone, Default)]
pub(super) struct Unfinished {
    ages: BTreeMap<(Context, Metric), u64>,
    next_sweep: u64,
}

impl Unfinished {
    #[cold]
    fn sweep(&mut self, model: &Model) {
        self.next_sweep = model.now() + SWEEP_NS;
        let mut note = |who, metric, since: Option<u64>| {
            if let Some(age) = since.and_then(|since| model.since(since)) {
                let greatest = self.ages.entry((who, metric)).or_default();
                *greatest = age.max(*greatest);
            }
        };
        for (index, thread) in model.threads().iter() {
            if thread.is_queue() {
                for pending in thread.queue.pending() {
                    note(Context::Item(pending.item), LATENCY, pending.time);
                }
                if let Some(Some(running)) = thread.queue.running {
                    note(Context::Item(running.item), DURATION, running.since);
                }
            } else if let (ThreadState::Ready { woken }, Some(false)) =
                (thread.state, thread.suspended)
            {
                note(Context::Thread(index), LATENCY, woken);
            }
        }
    }

    /// The ages up to now, for each item, its queue, and each thread.
    pub(super) fn ages<'m>(&self, model: &'m Model) -> BTreeMap<(Kind, &'m str, Metric), u64> {
        let mut swept = self.clone();
        swept.sweep(model);
        let mut ages = BTreeMap::new();
        for ((who, metric), age) in swept.ages {
            let owners = match who {
                Context::Item(item) => [
                    Some((Kind::Item, &model[item].name)),
                    model[item]
                        .queue
                        .map(|queue| (Kind::Queue, &model[queue].name)),
                ],
                Context::Thread(thread) => [Some((Kind::Thread, &model[thread].name)), None],
                _ => continue,
            };
            for (kind, name) in owners.into_iter().flatten() {
                let greatest = ages.entry((kind, name.as_str(), metric)).or_default();
                *greatest = age.max(*greatest);
            }
        }
        ages
    }
}

impl Observer for Unfinished {
    #[inline(always)]
    fn advance(&mut self, model: &Model, _: u64) {
        if model.now() >= self.next_sweep {
            self.sweep(model);
        }
    }

    fn cut(&mut self, model: &Model) {
        self.next_sweep = self.next_sweep.min(model.now() + SWEEP_NS);
    }

    /// An item that is cancelled was never going to start.
    fn cancelled(&mut self, _: &Model, item: ItemIx, found: CancelFound, _: Site) {
        if found == CancelFound::Pending {
            self.ages.remove(&(Context::Item(item), LATENCY));
        }
    }
}
