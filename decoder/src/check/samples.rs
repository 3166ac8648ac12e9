//! Only the statistics that some budgets need. With 1,000 items, the rest would double the time.

use super::Budget;
use crate::figure::{Kind, Metric};
use crate::model::{
    Ended, IrqIx, ItemIx, Known, Model, Observer, Per, Started, Submitted, Switched, ThreadIx,
};
use crate::stats::Stats;

pub(super) struct Samples {
    pub stats: Stats,
    cpu: bool,
    /// The budgets on the times of items, and whether any applies to each item.
    of_items: Vec<Budget>,
    items: Per<ItemIx, Option<bool>>,
    threads: bool,
    interrupts: bool,
    latencies: bool,
    durations: bool,
    lengths: bool,
}

impl Samples {
    pub fn new(budgets: &[Budget]) -> Self {
        let of_metric = |is_it: fn(Metric) -> bool| budgets.iter().any(|it| is_it(it.metric));
        let cpu = of_metric(|metric| metric == Metric::Cpu);
        // A share of the CPU is explained by how often everything ran.
        let of_kind = |kind| cpu || budgets.iter().any(|budget| budget.may_limit(kind));
        Self {
            stats: Stats::default(),
            cpu,
            of_items: budgets
                .iter()
                .filter(|it| it.limits_item_times())
                .cloned()
                .collect(),
            items: Per::default(),
            threads: of_kind(Kind::Thread),
            interrupts: of_kind(Kind::Interrupt),
            latencies: of_metric(|metric| matches!(metric, Metric::Latency(_))),
            durations: of_metric(|metric| matches!(metric, Metric::Duration(_))),
            lengths: of_metric(|metric| metric == Metric::Length),
        }
    }

    #[inline(always)]
    fn is_limited(&mut self, model: &Model, item: ItemIx) -> bool {
        !self.of_items.is_empty()
            && *self.items.at(item).get_or_insert_with(|| {
                // Every item is in the report, which is where a mistyped name is looked up.
                self.stats.items.at(item);
                (self.of_items.iter())
                    .any(|budget| budget.applies_to(Kind::Item, &model[item].name))
            })
    }
}

impl Observer for Samples {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if self.cpu {
            self.stats.advance(model, ns);
        }
    }

    #[inline(always)]
    fn switched(&mut self, model: &Model, switch: &Switched) {
        if self.threads {
            self.stats.switched(model, switch);
        }
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, model: &Model, irq: IrqIx) {
        if self.interrupts {
            self.stats.interrupt_entered(model, irq);
        }
    }

    #[inline(always)]
    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        if self.interrupts {
            self.stats.interrupt_left(model, irq, duration);
        }
    }

    #[inline(always)]
    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        if self.is_limited(model, submitted.item) || self.lengths {
            self.stats.submitted(model, submitted);
        }
    }

    #[inline(always)]
    fn started(&mut self, model: &Model, started: &Started) {
        if self.is_limited(model, started.item) {
            return self.stats.started(model, started);
        }
        if self.cpu {
            self.stats.items.at(started.item).work.starts += 1;
        }
        if let (true, Some(latency)) = (self.latencies, started.latency) {
            (self.stats.queues.at(started.queue).work.latency).record(latency, model);
        }
    }

    #[inline(always)]
    fn ended(&mut self, model: &Model, ended: &Ended) {
        if ended.item.is_some_and(|item| self.is_limited(model, item))
            || self.lengths && ended.requeued
        {
            self.stats.ended(model, ended);
        } else if let (true, Some(duration)) = (self.durations, ended.duration) {
            (self.stats.queues.at(ended.queue).work.duration).record(duration, model);
        }
    }

    fn queue_restated(&mut self, model: &Model, queue: ThreadIx) {
        self.stats.queue_restated(model, queue);
    }
}
