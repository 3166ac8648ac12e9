//! The analyses that explain a breach. They cost more than measuring does, so only those run that
//! some budget needs.

use super::{Budget, is_duration};
use crate::figure::{Kind, Metric};
use crate::model::Observer;
use crate::why::{LongInterrupts, Selection, Why};

pub(super) struct Causes {
    pub latencies: Option<Why>,
    pub durations: Option<Why>,
    pub interrupts: Option<LongInterrupts>,
    has_every_item: bool,
}

impl Causes {
    pub fn new(budgets: &[Budget]) -> Self {
        let longest = || Selection {
            count: 1,
            ..Selection::default()
        };
        let why = |durations| {
            let own = || (budgets.iter()).filter(|it| is_duration(it.metric) == Some(durations));
            own().next()?;
            let items = || own().filter(|it| it.limits_item_times());
            let names: Option<_> = items().map(|it| it.name.clone()).collect();
            Some(Why::new(Selection {
                durations,
                per_item: items().next().is_some().into(),
                per_item_of: names.unwrap_or_default(),
                ..longest()
            }))
        };
        let any = |is_it: fn(&Budget) -> bool| budgets.iter().any(is_it);
        Self {
            latencies: why(false),
            durations: why(true),
            interrupts: any(|it| it.may_limit(Kind::Interrupt) && it.metric != Metric::Cpu)
                .then(|| LongInterrupts::new(longest())),

            has_every_item: budgets
                .iter()
                .any(|it| it.limits_item_times() && it.name.is_none()),
        }
    }

    pub fn observer(&mut self) -> impl Observer {
        let delays = (&mut self.latencies, &mut self.durations);
        (delays, &mut self.interrupts)
    }

    /// Whether they add as much time as reading the trace again takes.
    pub fn is_laborious(&self) -> bool {
        let running = [
            self.latencies.is_some(),
            self.durations.is_some(),
            self.has_every_item,
        ];
        running.into_iter().filter(|&runs| runs).count() > 1
    }
}
