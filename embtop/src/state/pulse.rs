//! The last few seconds at a glance: CPU load, event rate and queue lengths, in slices of target time.

use std::collections::VecDeque;

use emb_decoder::model::{Context, Known, Model, Notice, Observer, Per, Step, Submitted, ThreadIx};

const SLICE_NS: u64 = 250_000_000;
const SLICES: usize = 64;
/// The load and the rate are those of this many slices.
const AVERAGED: usize = 4;

#[derive(Clone, Copy, Default)]
struct Slice {
    ns: u64,
    busy_ns: u64,
    events: u64,
    /// For some of it, the trace does not say who ran.
    has_gap: bool,
}

#[derive(Clone, Default)]
struct Lengths {
    past: VecDeque<Known<u32>>,
    peak: Known<u32>,
}

#[derive(Clone, Default)]
pub struct Pulse {
    elapsed: u64,
    /// The model's time when `elapsed` was last brought up to date.
    seen: u64,
    past: VecDeque<Slice>,
    current: Slice,
    lengths: Per<ThreadIx, Lengths>,
}

impl Pulse {
    /// The target time that has been watched, over all boots.
    pub fn elapsed(&self) -> u64 {
        self.elapsed
    }

    /// The share of the last second that was not idle.
    pub fn load(&self) -> Known<f64> {
        let whole = self.latest().all(|slice| !slice.has_gap);
        self.per_ns(|slice| slice.busy_ns).filter(|_| whole)
    }

    /// Events raised in a second, lost ones included.
    pub fn rate(&self) -> Known<f64> {
        Some(self.per_ns(|slice| slice.events)? * 1e9)
    }

    /// The most items that were pending in each slice, oldest first.
    pub fn lengths(&self, queue: ThreadIx) -> Vec<Known<u32>> {
        let lengths = self.lengths.get(queue).into_iter();
        lengths.flat_map(|lengths| &lengths.past).copied().collect()
    }

    fn latest(&self) -> impl Iterator<Item = &Slice> {
        self.past.iter().rev().take(AVERAGED).chain([&self.current])
    }

    fn per_ns(&self, amount: fn(&Slice) -> u64) -> Known<f64> {
        let ns: u64 = self.latest().map(|slice| slice.ns).sum();
        let total: f64 = self.latest().map(|slice| amount(slice) as f64).sum();
        (ns > 0).then(|| total / ns as f64)
    }

    /// `ns` passed, with the CPU busy, idle, or doing something unknown.
    #[inline]
    fn pass(&mut self, model: &Model, mut ns: u64, busy: Known<bool>) {
        self.seen = model.now();
        self.elapsed = self.elapsed.saturating_add(ns);
        ns = ns.min(SLICE_NS * (SLICES as u64 + 1));
        while ns > 0 {
            let part = ns.min(SLICE_NS - self.current.ns);
            self.current.ns += part;
            self.current.busy_ns += part * u64::from(busy == Some(true));
            self.current.has_gap |= busy.is_none();
            ns -= part;
            if self.current.ns == SLICE_NS {
                self.end_slice(model);
            }
        }
    }

    #[cold]
    fn end_slice(&mut self, model: &Model) {
        let slice = std::mem::take(&mut self.current);
        push_bounded(&mut self.past, slice);
        for (index, thread) in model.queues() {
            let lengths = self.lengths.at(index);
            let peak = std::mem::replace(&mut lengths.peak, thread.queue.length());
            let peak = peak.max(thread.queue.length());
            push_bounded(&mut lengths.past, peak.filter(|_| !slice.has_gap));
        }
    }
}

fn push_bounded<T>(slices: &mut VecDeque<T>, next: T) {
    if slices.len() == SLICES {
        slices.pop_front();
    }
    slices.push_back(next);
}

impl Observer for Pulse {
    #[inline]
    fn advance(&mut self, model: &Model, ns: u64) {
        let busy = match model.context() {
            Context::Unknown => None,
            Context::Thread(thread) => model[thread].role.map(|_| !model[thread].is_idle()),
            _ => Some(true),
        };
        self.pass(model, ns, busy);
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        match *notice {
            Notice::Boot | Notice::BeforeAttach(_) => {
                self.seen = model.now();
                self.past.clear();
                self.current = Slice::default();
            }
            Notice::Lost { count, .. } => {
                self.current.events = self.current.events.saturating_add(count);
                self.current.has_gap = true;
                self.pass(model, model.now().saturating_sub(self.seen), None);
            }
            _ => {}
        }
    }

    #[inline]
    fn event(&mut self, _: &Model, _: &Step) {
        self.current.events = self.current.events.saturating_add(1);
    }

    #[inline]
    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        let peak = &mut self.lengths.at(submitted.queue).peak;
        *peak = model[submitted.queue].queue.length().max(*peak);
    }
}
