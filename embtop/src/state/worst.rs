//! The stretch of trace around each queue's worst latency, kept after the history has moved on.

use std::collections::BTreeMap;
use std::sync::Arc;

use emb_decoder::input::Input;
use emb_decoder::model::{ItemIx, Model, Moment, Observer, Per, Started, ThreadIx};

use super::{Excerpt, History, Shift, Tape};

/// All queues share these, so that memory does not grow with their number.
const ROWS: usize = 128 << 10;
const BYTES: usize = 16 << 20;
const MAX_MARGIN_NS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub item: ItemIx,
    pub at: Moment,
    pub latency: u64,
}

impl Start {
    /// From before the submit until after the start.
    fn span(&self) -> std::ops::RangeInclusive<Moment> {
        let margin = (self.latency / 2).min(MAX_MARGIN_NS) as i64;
        self.at.plus(-(self.latency as i64) - margin)..=self.at.plus(margin)
    }
}

#[derive(Clone, Default)]
pub struct Worst {
    starts: Per<ThreadIx, Option<Start>>,
    /// The queues whose worst start is so recent that what follows it has yet to come.
    waiting: Vec<ThreadIx>,
    kept: BTreeMap<ThreadIx, (Excerpt, Vec<Arc<Input>>)>,
}

impl Worst {
    pub fn of(&self, queue: ThreadIx) -> Option<Start> {
        *self.starts.get(queue)?
    }

    pub fn excerpts(&self) -> impl Iterator<Item = &Excerpt> {
        self.kept.values().map(|(excerpt, _)| excerpt)
    }

    pub fn inputs(&self, queue: ThreadIx, tape: &Tape) -> Option<Vec<Arc<Input>>> {
        Some(match self.kept.get(&queue) {
            Some((_, inputs)) => inputs.clone(),
            None => tape.excerpt(&self.of(queue)?.span(), BYTES),
        })
    }

    /// Keeps the stretches that are whole by now.
    pub fn keep(&mut self, model: &Model, history: &History, tape: &Tape) {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.retain(|&queue| {
            let Some(span) = self.of(queue).map(|start| start.span()) else {
                return false;
            };
            if model.moment() < *span.end() {
                return true;
            }
            let queues = model.queues().count().max(4);
            let excerpt = history.excerpt(model).around(&span, ROWS / queues);
            self.kept
                .insert(queue, (excerpt, tape.excerpt(&span, BYTES / queues)));
            false
        });
        self.waiting = waiting;
    }

    #[cold]
    fn replace(&mut self, queue: ThreadIx, start: Start) {
        *self.starts.at(queue) = Some(start);
        self.kept.remove(&queue);
        if !self.waiting.contains(&queue) {
            self.waiting.push(queue);
        }
    }
}

impl Observer for Worst {
    #[inline]
    fn started(&mut self, model: &Model, started: &Started) {
        if let Some(latency) = started.latency
            && self
                .of(started.queue)
                .is_none_or(|worst| latency > worst.latency)
        {
            let (item, at) = (started.item, model.moment());
            self.replace(started.queue, Start { item, at, latency });
        }
    }
}
