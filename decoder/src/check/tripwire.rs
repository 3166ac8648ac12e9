//! Notices a breach at the moment it happens, for a live view that should react.

use super::Budget;
use crate::figure::{Kind, Metric, Rank};
use crate::model::{
    Ended, Incident, IrqIx, ItemIx, Ix, Known, Model, Observer, Per, Started, Submitted, Switched,
    ThreadIx,
};

/// Counts the samples that exceed a budget on a maximum. Percentiles and CPU shares never trip it.
#[derive(Clone, Default)]
pub struct Tripwire {
    budgets: Vec<Budget>,
    breaches: u64,
    queues: Per<ThreadIx, Option<Limits>>,
    threads: Per<ThreadIx, Option<Limits>>,
    items: Per<ItemIx, Option<Limits>>,
    interrupts: Per<IrqIx, Option<Limits>>,
}

#[derive(Clone, Copy)]
struct Limits {
    latency: u64,
    duration: u64,
    length: u64,
}

#[inline]
fn limits<I: Ix>(
    known: &mut Per<I, Option<Limits>>,
    budgets: &[Budget],
    index: I,
    kind: Kind,
    name: &str,
) -> Limits {
    *known.at(index).get_or_insert_with(|| {
        let tightest = |metric| {
            let own = |budget: &&Budget| budget.metric == metric && budget.applies_to(kind, name);
            (budgets.iter().filter(own).map(|budget| budget.limit).min()).unwrap_or(u64::MAX)
        };
        Limits {
            latency: tightest(Metric::Latency(Rank::Max)),
            duration: tightest(Metric::Duration(Rank::Max)),
            length: tightest(Metric::Length),
        }
    })
}

impl Tripwire {
    /// Watches `budgets`.
    pub fn new(budgets: Vec<Budget>) -> Self {
        Self {
            budgets,
            ..Self::default()
        }
    }

    /// How many samples have exceeded one, or have added to a count that is limited.
    pub fn breaches(&self) -> u64 {
        self.breaches
    }

    fn queue(&mut self, model: &Model, queue: ThreadIx) -> Limits {
        limits(
            &mut self.queues,
            &self.budgets,
            queue,
            Kind::Queue,
            &model[queue].name,
        )
    }

    fn item(&mut self, model: &Model, item: ItemIx) -> Limits {
        limits(
            &mut self.items,
            &self.budgets,
            item,
            Kind::Item,
            &model[item].name,
        )
    }

    fn sample(&mut self, value: Known<u64>, limit: u64) {
        self.breaches += u64::from(value > Some(limit));
    }
}

impl Observer for Tripwire {
    /// Whether the count is over its limit is left to the judging that this sets off.
    fn incident(&mut self, _: &Model, _: &Incident) {
        let counts = |budget: &Budget| matches!(budget.metric, Metric::Count(_));
        self.breaches += u64::from(self.budgets.iter().any(counts));
    }

    fn switched(&mut self, model: &Model, &Switched { to, waited, .. }: &Switched) {
        if waited.is_some() && !model[to].is_queue() {
            let limits = limits(
                &mut self.threads,
                &self.budgets,
                to,
                Kind::Thread,
                &model[to].name,
            );
            self.sample(waited, limits.latency);
        }
    }

    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        let limits = limits(
            &mut self.interrupts,
            &self.budgets,
            irq,
            Kind::Interrupt,
            &model[irq].name,
        );
        self.sample(duration, limits.duration);
    }

    fn submitted(&mut self, model: &Model, &Submitted { queue, .. }: &Submitted) {
        let limit = self.queue(model, queue).length;
        self.sample(model[queue].queue.length().map(u64::from), limit);
    }

    fn started(&mut self, model: &Model, started: &Started) {
        let limit = self.queue(model, started.queue).latency;
        let limit = limit.min(self.item(model, started.item).latency);
        self.sample(started.latency, limit);
    }

    fn ended(&mut self, model: &Model, ended: &Ended) {
        if let Some(item) = ended.item {
            let limit = self.queue(model, ended.queue).duration;
            let limit = limit.min(self.item(model, item).duration);
            self.sample(ended.duration, limit);
        }
    }
}
