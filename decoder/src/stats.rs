//! Counts, CPU time and distributions for each queue, item, thread, interrupt and object.
//!
//! They cover the verified events only. [`Stats::report`] adds names, and marks what was not recorded.

mod protection;
mod report;
mod text;

use emb_trace_format::{CancelFound, Classes, SubmitResult, WaitReason, WakeResult};

use crate::histogram::Histogram;
use crate::model::{
    Context, Ended, Incident, IrqIx, ItemIx, Known, Maxima, Model, Notice, ObjectIx, ObjectUsed,
    Observer, Operation, Per, Site, Started, Step, Submitted, Switched, ThreadIx, Wait, Woke,
};
use protection::ProtectionStats;
pub use protection::{BudgetReport, DeniedReport, PartitionReport, ShareReport};
pub use report::*;

/// See the [module](self). It may start at any point of a trace.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "each table is named for what it holds")]
pub struct Stats {
    pub queues: Per<ThreadIx, QueueStats>,
    pub items: Per<ItemIx, ItemStats>,
    pub threads: Per<ThreadIx, ThreadStats>,
    pub interrupts: Per<IrqIx, InterruptStats>,
    pub objects: Per<ObjectIx, ObjectStats>,
    /// The time that the trace covers: gaps and halts are left out.
    pub covered: u64,
    /// The part of it in which nothing tells who was running.
    pub unattributed: u64,
    /// The places in it where events are missing.
    pub gaps: u64,
    /// For each of [`Classes::NAMED`], the part of it in which that class was off.
    muted: [u64; Classes::NAMED.len()],
    /// The most events that one overflow of the ring dropped.
    worst_overflow: u64,
    /// How many events each context has raised, by [`slot`].
    raised: Vec<u64>,
    protection: ProtectionStats,
}

/// What queues and items have in common.
#[derive(Clone, Debug, Default)]
pub struct WorkStats {
    /// Submits that led to a run, or would have but for a cancel.
    pub accepted: u64,
    /// Submits of an item that was going to run anyway.
    pub coalesced: u64,
    /// Submits refused because the item was running on another queue.
    pub busy: u64,
    /// Handlers begun.
    pub starts: u64,
    /// From the accepted submit to the start.
    pub latency: Histogram,
    /// From the start to the end, preemption and blocking included.
    pub duration: Histogram,
}

/// A work queue. Its CPU time is that of its thread.
#[derive(Clone, Debug, Default)]
pub struct QueueStats {
    /// Of all its items.
    pub work: WorkStats,
    /// How many were pending just after each append.
    pub length: Histogram,
    /// The greatest length that a restatement showed.
    restated_length: Option<u32>,
    /// The kernel's own maxima, over all boots.
    pub kernel: Known<Maxima>,
}

/// A work item, delayed item or timer.
#[derive(Clone, Debug, Default)]
pub struct ItemStats {
    /// On whichever queue.
    pub work: WorkStats,
    /// Time spent in its handler or callback.
    pub cpu: u64,
    /// Cancels that found something to cancel.
    pub cancels: u64,
    /// Times that its timer was armed.
    pub schedules: u64,
    /// Times that it expired.
    pub expiries: u64,
    /// Expiries and periods that got no callback of their own.
    pub overruns: u64,
    /// From the deadline to the expiry.
    pub lateness: Histogram,
}

/// A thread.
#[derive(Clone, Debug, Default)]
pub struct ThreadStats {
    /// Time spent in it, its work handlers included and traced interrupts left out.
    pub cpu: u64,
    /// Switches to it.
    pub runs: u64,
    /// Times that it blocked.
    pub waits: u64,
    /// From a wake to the switch to it.
    pub wake_to_run: Histogram,
}

/// An interrupt or other exception.
#[derive(Clone, Debug, Default)]
pub struct InterruptStats {
    /// Time spent in it, its timer callbacks included and nested handlers left out.
    pub cpu: u64,
    /// Traced entries.
    pub entries: u64,
    /// From entry to exit, nested handlers included.
    pub duration: Histogram,
}

/// Something that threads wait on.
#[derive(Clone, Debug, Default)]
pub struct ObjectStats {
    /// Gives, sends, writes, frees and unlocks, but for those in `handed`.
    pub puts: u64,
    /// Takes, receives, reads, allocations and locks that did not block.
    pub gets: u64,
    /// Waits that ended with a unit, message, block or mutex in hand.
    pub handed: u64,
    /// Operations that gave up without blocking.
    pub misses: u64,
    /// Operations that blocked. For a mutex, this is contention.
    pub waits: u64,
    /// Those of them that ended by their deadline.
    pub timeouts: u64,
    /// How long they blocked.
    pub blocked: Histogram,
}

impl WorkStats {
    #[inline(always)]
    fn count_submit(&mut self, result: SubmitResult) {
        match result {
            SubmitResult::Queued | SubmitResult::Resubmitted => self.accepted += 1,
            SubmitResult::AlreadyQueued => self.coalesced += 1,
            SubmitResult::Busy => self.busy += 1,
        }
    }

    #[inline(always)]
    fn count_start(&mut self, latency: Known<u64>, model: &Model) {
        self.starts += 1;
        if let Some(latency) = latency {
            self.latency.record(latency, model);
        }
    }
}

/// A dense number for each context, which takes no branch to find.
#[inline(always)]
fn slot(context: Context) -> usize {
    let key = context.key() as usize;
    (key & 0xffff) << 3 | key >> 16
}

impl Stats {
    /// How many events `context` has raised.
    pub fn raised_by(&self, context: Context) -> u64 {
        self.raised.get(slot(context)).copied().unwrap_or(0)
    }

    /// The covered time in which `class` was recorded: what its counts are to be divided by.
    pub fn covered_by(&self, class: Classes) -> u64 {
        let position = Classes::NAMED.iter().position(|named| named.1 == class);
        self.covered - position.map_or(0, |position| self.muted[position])
    }

    #[cold]
    fn count_muted(&mut self, model: &Model, ns: u64) {
        for (muted, (_, class)) in self.muted.iter_mut().zip(Classes::NAMED) {
            if !model.records(class) {
                *muted = muted.saturating_add(ns);
            }
        }
    }

    #[inline(always)]
    fn sample_length(&mut self, model: &Model, queue: ThreadIx) {
        if let Some(length) = model[queue].queue.length() {
            self.queues.at(queue).length.record(length.into(), model);
        }
    }
}

impl Observer for Stats {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        // Only a false trace gets here, and no part can exceed the whole.
        let Some(covered) = self.covered.checked_add(ns) else {
            return;
        };
        self.covered = covered;
        if !model.records(Classes::ALL) {
            self.count_muted(model, ns);
        }
        if !model.restrained().is_empty() {
            self.protection.advance(model, ns);
        }
        if let Context::Item(item) | Context::Timer(item) = model.context() {
            self.items.at(item).cpu += ns;
        }
        match (model.running_interrupt(), model.running_thread()) {
            (Some(irq), _) => self.interrupts.at(irq).cpu += ns,
            (None, Some(thread)) => self.threads.at(thread).cpu += ns,
            (None, None) if model.context() == Context::Unknown => self.unattributed += ns,
            (None, None) => {}
        }
    }

    fn notice(&mut self, _: &Model, notice: &Notice<'_>) {
        self.gaps += u64::from(matches!(notice, Notice::Lost { .. }));
        if let Notice::Lost {
            count,
            overflowed: true,
            ..
        } = *notice
        {
            self.worst_overflow = self.worst_overflow.max(count);
        }
    }

    #[inline(always)]
    fn event(&mut self, _: &Model, step: &Step) {
        let slot = slot(step.context);
        if slot >= self.raised.len() {
            self.raised.resize(slot + 1, 0);
        }
        self.raised[slot] += 1;
    }

    #[inline(always)]
    fn switched(&mut self, model: &Model, switch: &Switched) {
        let thread = self.threads.at(switch.to);
        thread.runs += 1;
        if let Some(waited) = switch.waited {
            thread.wake_to_run.record(waited, model);
        }
    }

    #[inline(always)]
    fn blocked(&mut self, _: &Model, thread: ThreadIx, wait: &Wait) {
        self.threads.at(thread).waits += 1;
        if let Some(object) = wait.object {
            self.objects.at(object).waits += 1;
        }
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        if let Some(Wait {
            object: Some(object),
            since,
            reason,
            ..
        }) = woke.wait
        {
            let object = self.objects.at(object);
            // What goes straight to a waiter is only a wake.
            if woke.result == WakeResult::Satisfied {
                object.handed += u64::from(matches!(reason, WaitReason::Take | WaitReason::Lock));
                object.puts += u64::from(reason == WaitReason::Room);
            }
            object.timeouts += u64::from(woke.result == WakeResult::Timeout);
            if let Some(blocked) = since.and_then(|since| model.since(since)) {
                object.blocked.record(blocked, model);
            }
        }
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, _: &Model, irq: IrqIx) {
        self.interrupts.at(irq).entries += 1;
    }

    #[inline(always)]
    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        if let Some(duration) = duration {
            self.interrupts.at(irq).duration.record(duration, model);
        }
    }

    #[inline(always)]
    fn object_used(&mut self, _: &Model, used: &ObjectUsed) {
        let object = self.objects.at(used.object);
        match used.operation {
            Operation::Put => object.puts += 1,
            Operation::Get => object.gets += 1,
            Operation::Miss => object.misses += 1,
        }
    }

    #[inline(always)]
    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        let Submitted { queue, result, .. } = *submitted;
        self.queues.at(queue).work.count_submit(result);
        self.items.at(submitted.item).work.count_submit(result);
        if result == SubmitResult::Queued {
            self.sample_length(model, queue);
        } else if submitted.by_timer && result != SubmitResult::Resubmitted {
            let overruns = &mut self.items.at(submitted.item).overruns;
            *overruns = overruns.saturating_add(1);
        }
    }

    #[inline(always)]
    fn started(&mut self, model: &Model, started: &Started) {
        (self.queues.at(started.queue).work).count_start(started.latency, model);
        (self.items.at(started.item).work).count_start(started.latency, model);
    }

    #[inline(always)]
    fn ended(&mut self, model: &Model, ended: &Ended) {
        if let (Some(item), Some(duration)) = (ended.item, ended.duration) {
            (self.queues.at(ended.queue).work.duration).record(duration, model);
            self.items.at(item).work.duration.record(duration, model);
        }
        if ended.requeued {
            self.sample_length(model, ended.queue);
        }
    }

    fn queue_restated(&mut self, model: &Model, index: ThreadIx) {
        let (queue, stats) = (&model[index].queue, self.queues.at(index));
        stats.restated_length = stats.restated_length.max(queue.length());
        let Some(now) = queue.maxima else { return };
        let before = stats.kernel.unwrap_or(now);
        stats.kernel = Some(Maxima {
            length: now.length.max(before.length),
            latency: now.latency.max(before.latency),
            ..std::cmp::max_by_key(before, now, |maxima| maxima.duration)
        });
    }

    fn incident(&mut self, _: &Model, incident: &Incident) {
        self.protection.count(incident);
    }

    fn cancelled(&mut self, _: &Model, item: ItemIx, found: CancelFound, _: Site) {
        self.items.at(item).cancels += u64::from(found != CancelFound::Idle);
    }

    #[inline(always)]
    fn scheduled(&mut self, _: &Model, item: ItemIx, _: bool, _: Site) {
        self.items.at(item).schedules += 1;
    }

    #[inline(always)]
    fn expired(&mut self, model: &Model, index: ItemIx, late: Known<u64>) {
        let item = self.items.at(index);
        item.expiries += 1;
        if let Some(late) = late {
            item.lateness.record(late, model);
            let period = model[index].timer.flatten().map_or(0, |armed| armed.period);
            item.overruns = (item.overruns).saturating_add(late.checked_div(period).unwrap_or(0));
        }
    }
}
