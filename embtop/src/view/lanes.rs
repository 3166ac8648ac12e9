//! Who did what in each column of a timeline.

use std::collections::BTreeMap;
use std::ops::Range;

use emb_decoder::model::{Context, ItemIx, Model, Moment, Step};
use emb_trace_format::Event;

use crate::state::{Entry, Excerpt};

/// What an item is doing while it is off the CPU.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Idle,
    Pending,
    Started,
}

#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// Its time on the CPU. Even no time at all counts, where the clock is too coarse to show it.
    pub ns: Option<u64>,
    pub phase: Phase,
}

/// The columns of one boot from `start`, each `step` long.
pub struct Lanes {
    start: Moment,
    step: u64,
    columns: usize,
    /// That of [`Context::Unknown`] holds the gaps.
    pub slots: BTreeMap<Context, Vec<Slot>>,
}

impl Lanes {
    pub fn new(model: &Model, excerpt: &Excerpt, start: Moment, step: u64, columns: usize) -> Self {
        let mut lanes = Self {
            start,
            step,
            columns,
            slots: BTreeMap::new(),
        };
        let blocks = excerpt.blocks.iter();
        let rows = (blocks.filter(|block| block.ordinal == start.boot)).flat_map(|b| &b.rows);
        let mut before = None;
        for row in rows {
            if let Some((since, context)) = before.replace((row.time, row.running)) {
                lanes.run(model, context, since..row.time);
            }
            if let Entry::Event(step) = &row.entry {
                lanes.note(step, row.time);
            }
        }
        if excerpt.end.boot == start.boot {
            if let Some((since, context)) = before {
                lanes.run(model, context, since..excerpt.end.time_ns);
            }
            for work in &excerpt.unfinished {
                let phase = if work.started {
                    Phase::Started
                } else {
                    Phase::Pending
                };
                lanes.mark(work.item, phase, work.since..excerpt.end.time_ns);
            }
        }
        lanes
    }

    /// The columns that `times` touches.
    pub fn columns(&self, times: &Range<u64>) -> Range<usize> {
        let last = times.end.saturating_sub(1).max(times.start);
        let Some(last) = last.checked_sub(self.start.time_ns) else {
            return 0..0;
        };
        let first = times.start.saturating_sub(self.start.time_ns);
        let column = |offset: u64| (offset / self.step).min(self.columns as u64) as usize;
        column(first)..self.columns.min(column(last) + 1)
    }

    fn note(&mut self, step: &Step, time: u64) {
        if step.untraced {
            self.fill(step.context, time..time);
        }
        if let Some(work) = step.work
            && let (Some(item), Some(ns)) = (work.item, work.ns)
        {
            let phase = match step.event {
                Event::WorkStart { .. } | Event::WorkStartPrompt { .. } => Phase::Pending,
                _ => Phase::Started,
            };
            self.mark(item, phase, time.saturating_sub(ns)..time);
        }
    }

    fn run(&mut self, model: &Model, context: Context, times: Range<u64>) {
        if times.end < self.start.time_ns || context == Context::Unknown && times.is_empty() {
            return;
        }
        if let Context::Item(item) = context
            && let Some(queue) = model[item].queue
        {
            self.fill(Context::Thread(queue), times.clone());
        }
        self.fill(context, times);
    }

    fn fill(&mut self, context: Context, times: Range<u64>) {
        let (start, step) = (self.start.time_ns, self.step);
        for (column, slot) in self.slots_of(context, &times) {
            let from = start + column as u64 * step;
            let ns = times
                .end
                .min(from + step)
                .saturating_sub(times.start.max(from));
            *slot.ns.get_or_insert(0) += ns;
        }
    }

    fn mark(&mut self, item: ItemIx, phase: Phase, times: Range<u64>) {
        for (_, slot) in self.slots_of(Context::Item(item), &times) {
            slot.phase = slot.phase.max(phase);
        }
    }

    fn slots_of(
        &mut self,
        context: Context,
        times: &Range<u64>,
    ) -> impl Iterator<Item = (usize, &mut Slot)> + use<'_> {
        let (columns, width) = (self.columns(times), self.columns);
        let slots = match columns.is_empty() {
            true => &mut [][..],
            false => {
                let lane = self.slots.entry(context);
                &mut lane.or_insert_with(|| vec![Slot::default(); width])[columns.clone()]
            }
        };
        columns.zip(slots)
    }
}
