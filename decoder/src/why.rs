//! Why a handler started late, or a woken thread ran late.
//!
//! Following the trace only notes what ran (`tape`) and what led to what (`chain`). A delay that
//! is among the worst is kept as a span of time, and split into parts when the tape is full or
//! when someone asks, so the delays that are overtaken before then cost nothing.

mod cause;
mod chain;
mod explanation;
mod interrupts;
mod tape;
mod usage;

use std::cmp::Reverse;

use emb_trace_format::{Event, SubmitResult, WaitReason};

pub use cause::PartKind;
pub use chain::{Hop, HopKind};
pub(crate) use explanation::unseen_interrupts;
pub use explanation::{Explanation, Owner, Part};
pub use interrupts::LongInterrupts;
pub(crate) use usage::cpu_usage;

use crate::model::{
    BitsSet, BitsTaken, Ended, Incident, IrqIx, ItemIx, Known, Model, Notice, Observer, Per,
    Started, Step, Submitted, Switched, ThreadIx, Wait, Woke,
};
use crate::names::is_named;
use crate::who::Window;
use cause::Shares;
use chain::{Chains, Trail};
use tape::{Tape, Waiter};

/// Which delays [`Why`] keeps.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Takes how long each handler ran in place of how late it started, and no wakes.
    pub durations: bool,
    /// How many for each queue and each thread.
    pub count: usize,
    /// How many for each item.
    pub per_item: usize,
    /// That holds only for the items of these names, if there are any.
    pub per_item_of: Vec<String>,
    /// Only the starts of items that have this name.
    pub item: Option<String>,
    /// Only delays that end in this part of the trace.
    pub window: Option<Window>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            durations: false,
            count: 10,
            per_item: 1,
            per_item_of: Vec::new(),
            item: None,
            window: None,
        }
    }
}

/// The worst submit-to-start latencies and wake-to-run times, with their parts and causes.
#[derive(Clone, Default)]
pub struct Why {
    selection: Selection,
    tape: Tape,
    chains: Chains,
    queues: Per<ThreadIx, Worst>,
    items: Per<ItemIx, Worst>,
    threads: Per<ThreadIx, Worst>,
}

/// The longest delays of one queue, item or thread, longest first.
#[derive(Clone, Default)]
struct Worst {
    /// A delay must be at least this long to be kept.
    bar: u64,
    /// It is an item of another name than was asked for.
    unwanted: bool,
    delays: Vec<Delay>,
}

#[derive(Clone)]
struct Delay {
    waiter: Waiter,
    item: Option<ItemIx>,
    boot: u64,
    simulated: bool,
    end: u64,
    ns: u64,
    is_duration: bool,
    ended: bool,
    /// Absent while the tape still covers it.
    shares: Option<Shares>,
    trail: Trail,
}

impl Worst {
    fn keep(&mut self, delay: Delay, count: usize) {
        if delay.ns < self.bar {
            return;
        }
        let place = self.delays.partition_point(|kept| kept.ns >= delay.ns);
        self.delays.insert(place, delay);
        self.delays.truncate(count);
        if self.delays.len() == count {
            self.bar = self.delays.last().map_or(u64::MAX, |last| last.ns + 1);
        }
    }
}

impl Why {
    /// An analysis that keeps what `selection` says.
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            ..Self::default()
        }
    }

    /// The worst starts, or for durations the longest runs, on the queues that `chosen` accepts.
    pub fn worst_starts(
        &self,
        model: &Model,
        chosen: impl Fn(ThreadIx) -> bool,
    ) -> Vec<Explanation> {
        self.worst_among(model, &self.queues, chosen)
    }

    /// The worst wake-to-run times of the threads that `chosen` accepts, worst first.
    pub fn worst_wakes(
        &self,
        model: &Model,
        chosen: impl Fn(ThreadIx) -> bool,
    ) -> Vec<Explanation> {
        self.worst_among(model, &self.threads, chosen)
    }

    /// The worst start of `item`.
    pub fn worst_start_of(&self, model: &Model, item: ItemIx) -> Option<Explanation> {
        Some(self.explain(model, self.items.get(item)?.delays.first()?))
    }

    /// The worst starts of `item`, worst first.
    pub fn worst_starts_of(&self, model: &Model, item: ItemIx) -> Vec<Explanation> {
        let delays = self.items.get(item).into_iter().flat_map(|own| &own.delays);
        delays.map(|delay| self.explain(model, delay)).collect()
    }

    /// The pending items and woken threads that `chosen` accepts and that have waited longest.
    /// For durations, the handlers that have not returned.
    pub fn still_waiting(
        &self,
        model: &Model,
        chosen: impl Fn(ThreadIx, Option<ItemIx>) -> bool,
    ) -> Vec<Explanation> {
        let waits = model.threads().iter().flat_map(|(thread, _)| {
            let spans: Vec<_> = match self.selection.durations {
                true => tape::open_run(model, thread).into_iter().collect(),
                false => tape::open_waits(model, thread).collect(),
            };
            spans
                .into_iter()
                .map(move |(item, since)| (thread, item, since))
        });
        let mut delays: Vec<Delay> = (waits.filter(|&(thread, item, _)| chosen(thread, item)))
            .filter_map(|(thread, item, since)| {
                let delay = self.delay(model, thread, item, model.since(since)?)?;
                let trail = item
                    .filter(|_| !delay.is_duration)
                    .map_or(delay.trail, |item| self.chains.trail_of_submit(item));
                Some(Delay {
                    ended: false,
                    trail,
                    ..delay
                })
            })
            .collect();
        delays.sort_by_key(|delay| Reverse(delay.ns));
        let longest = delays.iter().take(self.selection.count);
        longest.map(|delay| self.explain(model, delay)).collect()
    }

    fn worst_among(
        &self,
        model: &Model,
        lists: &Per<ThreadIx, Worst>,
        chosen: impl Fn(ThreadIx) -> bool,
    ) -> Vec<Explanation> {
        let lists = lists.iter().filter(|&(thread, _)| chosen(thread));
        let mut delays: Vec<&Delay> = lists.flat_map(|(_, worst)| &worst.delays).collect();
        delays.sort_by_key(|delay| (Reverse(delay.ns), delay.boot, delay.end));
        delays.truncate(self.selection.count);
        let explain = |delay| self.explain(model, delay);
        delays.into_iter().map(explain).collect()
    }

    fn explain(&self, model: &Model, delay: &Delay) -> Explanation {
        let shares = (delay.shares.clone()).unwrap_or_else(|| delay.split(&self.tape));
        Explanation::new(model, delay, &shares, self.chains.hops(model, delay.trail))
    }

    fn delay(
        &self,
        model: &Model,
        thread: ThreadIx,
        item: Option<ItemIx>,
        ns: u64,
    ) -> Option<Delay> {
        let named = |name: &String| item.is_some_and(|item| is_named(&model[item].name, name));
        let within = |window: &Window| window.contains(model.moment());
        let Selection {
            item: name, window, ..
        } = &self.selection;
        (name.as_ref().is_none_or(named) && window.as_ref().is_none_or(within)).then(|| Delay {
            waiter: Waiter::new(model, thread),
            item,
            boot: model.health().boots,
            simulated: model.boot().simulated,
            end: model.now(),
            ns,
            is_duration: self.selection.durations,
            ended: true,
            shares: None,
            trail: self.chains.trail(thread),
        })
    }

    #[inline(always)]
    fn offer(&mut self, model: &Model, queue: ThreadIx, item: ItemIx, ns: u64) {
        let own = self.items.at(item);
        if !own.unwanted && (ns >= own.bar || ns >= self.queues.at(queue).bar) {
            self.keep_of_item(model, queue, item, ns);
        }
    }

    #[cold]
    fn keep_of_item(&mut self, model: &Model, queue: ThreadIx, item: ItemIx, ns: u64) {
        let Selection {
            count, per_item, ..
        } = self.selection;
        if let Some(delay) = self.delay(model, queue, Some(item), ns) {
            let names = &self.selection.per_item_of;
            let is_wanted =
                names.is_empty() || names.iter().any(|it| is_named(&model[item].name, it));
            self.items
                .at(item)
                .keep(delay.clone(), per_item * usize::from(is_wanted));
            self.queues.at(queue).keep(delay, count);
        } else if let Some(name) = &self.selection.item {
            self.items.at(item).unwanted = !is_named(&model[item].name, name);
        }
    }

    #[cold]
    fn keep_wake(&mut self, model: &Model, thread: ThreadIx, ns: u64) {
        if let Some(delay) = self.delay(model, thread, None, ns) {
            self.threads.at(thread).keep(delay, self.selection.count);
        }
    }

    /// Takes from the tape and the chains all that the kept delays need, so that both can be reused.
    #[cold]
    fn settle(&mut self) {
        let lists = (self.queues.iter_mut().map(|(_, worst)| worst))
            .chain(self.threads.iter_mut().map(|(_, worst)| worst))
            .chain(self.items.iter_mut().map(|(_, worst)| worst));
        let mut trails = Vec::new();
        for delay in lists.flat_map(|worst| &mut worst.delays) {
            if delay.shares.is_none() {
                delay.shares = Some(delay.split(&self.tape));
            }
            trails.push(&mut delay.trail);
        }
        if self.chains.is_full() {
            self.chains.collect(trails);
        }
    }
}

impl Delay {
    fn split(&self, tape: &Tape) -> Shares {
        tape.split(self.waiter, self.end - self.ns, self.end)
    }
}

impl Observer for Why {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if self.tape.is_full() || self.chains.is_full() {
            self.settle();
            self.tape.fold(model);
        }
        self.tape.record(model, ns);
    }

    fn cut(&mut self, model: &Model) {
        self.settle();
        self.tape.restart(model);
        self.chains.cut();
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        if let Notice::Restated = notice {
            self.tape.reassess_all(model);
        }
    }

    #[inline(always)]
    fn event(&mut self, model: &Model, step: &Step) {
        match step.event {
            Event::SchedulerLock { site } => self.tape.lock_site = site,
            Event::SchedulerUnlock {} => self.tape.lock_site = Default::default(),
            Event::CriticalBegin { site } => self.tape.masked_site = Some(site),
            Event::CriticalEnd {} => self.tape.masked_site = None,
            Event::ThreadStart { thread, .. } => {
                if let Some(thread) = model.threads().find(thread) {
                    self.tape.reassess(model, thread);
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn switched(&mut self, model: &Model, switch: &Switched) {
        self.tape.release(model, switch.to);
        if let (Some(ns), false) = (switch.waited, model[switch.to].is_queue()) {
            self.chains.ran(model, switch.to);
            if ns >= self.threads.at(switch.to).bar && !self.selection.durations {
                self.keep_wake(model, switch.to, ns);
            }
        }
    }

    #[inline(always)]
    fn blocked(&mut self, model: &Model, thread: ThreadIx, wait: &Wait) {
        if wait.reason != WaitReason::Work && model[thread].is_queue() {
            self.tape.reassess(model, thread);
        }
        self.tape.follow_owners(model);
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        self.tape.release(model, woke.thread);
        self.tape.follow_owners(model);
        if !model[woke.thread].is_queue() {
            self.chains.woke(model, woke);
        }
    }

    fn exited(&mut self, model: &Model, thread: ThreadIx) {
        self.tape.reassess(model, thread);
        self.chains.moved_on(thread);
    }

    /// A queue that was never started has no exit or start to go with its partition's.
    fn incident(&mut self, model: &Model, incident: &Incident) {
        if let Incident::Faulted(..) | Incident::Stopped(..) | Incident::Restarted(..) = incident {
            self.tape.reassess_all(model);
        }
    }

    fn restrained(&mut self, model: &Model, thread: ThreadIx, since: u64) {
        self.tape.restrained(model, thread, since);
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, model: &Model, irq: IrqIx) {
        self.chains.entered(model, irq);
    }

    #[inline(always)]
    fn bits_set(&mut self, _: &Model, set: &BitsSet) {
        self.chains.set(set);
    }

    #[inline(always)]
    fn bits_taken(&mut self, _: &Model, taken: &BitsTaken) {
        if !taken.blocked && taken.mode.is_some() && taken.bits != 0 {
            self.chains.moved_on(taken.thread);
        }
    }

    #[inline(always)]
    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        if let SubmitResult::Queued | SubmitResult::Resubmitted = submitted.result {
            self.tape.submitted(model, submitted.queue);
            self.chains.submitted(model, submitted);
        }
    }

    #[inline(always)]
    fn started(&mut self, model: &Model, started: &Started) {
        self.chains.started(model, started);
        if let (Some(ns), false) = (started.latency, self.selection.durations) {
            self.offer(model, started.queue, started.item, ns);
        }
    }

    #[inline(always)]
    fn ended(&mut self, model: &Model, ended: &Ended) {
        if let (true, Some(item), Some(ns)) = (self.selection.durations, ended.item, ended.duration)
        {
            self.offer(model, ended.queue, item, ns);
        }
    }

    #[inline(always)]
    fn expired(&mut self, model: &Model, item: ItemIx, late: Known<u64>) {
        self.chains.expired(model, item, late);
    }
}
