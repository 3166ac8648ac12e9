//! Each queue's length over time, in a fixed number of columns that widen as the trace grows.

use crate::export::Axis;
use crate::model::{
    Ended, ItemIx, Known, Model, Notice, Observer, Per, Site, Started, Submitted, ThreadIx,
};

pub const COLUMNS: usize = 512;

#[derive(Clone, Copy, Default)]
struct Column {
    /// The greatest length that was set during it.
    peak: Known<u32>,
    /// The length at its end, if that was set during it.
    last: Option<Known<u32>>,
}

#[derive(Default)]
pub struct Lengths {
    axis: Axis,
    start: Option<u64>,
    /// A column is two to the power of this many nanoseconds wide.
    shift: u32,
    queues: Per<ThreadIx, Vec<Column>>,
    /// The columns in which events were lost.
    gaps: Vec<bool>,
}

impl Lengths {
    /// The times at the left and right edges.
    pub fn span(&self) -> (u64, u64) {
        let start = self.start.unwrap_or(0);
        (start, self.axis.covered.max(start + 1))
    }

    pub fn column_ns(&self) -> u64 {
        1 << self.shift
    }

    pub fn gaps(&self) -> &[bool] {
        &self.gaps
    }

    /// The greatest known length of `queue` in each column.
    pub fn peaks(&self, queue: ThreadIx) -> Vec<Known<u32>> {
        let (columns, mut length) = (self.queues.get(queue), None);
        let (start, end) = self.span();
        let peak = |index| {
            let column: Column = columns
                .and_then(|all| all.get(index))
                .copied()
                .unwrap_or_default();
            let peak = column.peak.max(length);
            length = column.last.unwrap_or(length);
            peak
        };
        (0..=((end - start) >> self.shift) as usize)
            .map(peak)
            .collect()
    }

    #[inline]
    fn column_at(&mut self, time: u64) -> usize {
        let elapsed = time.saturating_sub(*self.start.get_or_insert(time));
        while elapsed >> self.shift >= COLUMNS as u64 {
            self.widen();
        }
        (elapsed >> self.shift) as usize
    }

    #[cold]
    fn widen(&mut self) {
        self.shift += 1;
        for (_, columns) in self.queues.iter_mut() {
            let merge = |pair: &[Column]| Column {
                peak: pair.iter().map(|column| column.peak).max().flatten(),
                last: pair.iter().rev().find_map(|column| column.last),
            };
            *columns = columns.chunks(2).map(merge).collect();
        }
        self.gaps = self
            .gaps
            .chunks(2)
            .map(|pair| pair.contains(&true))
            .collect();
    }

    #[inline]
    fn set(&mut self, queue: ThreadIx, length: Known<u32>) {
        let index = self.column_at(self.axis.covered);
        let columns = self.queues.at(queue);
        if columns.len() <= index {
            columns.resize(index + 1, Column::default());
        }
        let column = &mut columns[index];
        (column.peak, column.last) = (column.peak.max(length), Some(length));
    }

    #[inline]
    fn sample(&mut self, model: &Model, queue: ThreadIx) {
        self.set(queue, model[queue].queue.length());
    }
}

impl Observer for Lengths {
    #[inline]
    fn advance(&mut self, model: &Model, _: u64) {
        self.axis.advance(model);
        self.column_at(self.axis.covered);
    }

    fn cut(&mut self, model: &Model) {
        if self.start.is_some() {
            model
                .queues()
                .for_each(|(queue, _)| self.sample(model, queue));
        }
        self.axis.cut(model);
        self.column_at(self.axis.covered);
    }

    fn notice(&mut self, _: &Model, notice: &Notice<'_>) {
        if let Notice::Lost { since, .. } = *notice {
            let (last, first) = (
                self.column_at(self.axis.covered),
                self.column_at(self.axis.place(since)),
            );
            self.gaps.resize(self.gaps.len().max(last + 1), false);
            self.gaps[first.min(last)..=last].fill(true);
        }
    }

    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        self.sample(model, submitted.queue);
    }

    fn started(&mut self, model: &Model, started: &Started) {
        self.sample(model, started.queue);
    }

    fn ended(&mut self, model: &Model, ended: &Ended) {
        self.sample(model, ended.queue);
    }

    fn queue_restated(&mut self, model: &Model, queue: ThreadIx) {
        self.sample(model, queue);
    }

    fn cancelled(
        &mut self,
        model: &Model,
        item: ItemIx,
        _: emb_trace_format::CancelFound,
        _: Site,
    ) {
        if let Some(queue) = model[item].queue {
            self.sample(model, queue);
        }
    }
}
