//! The queue: submitting, running, flushing and destroying.
//!
//! Each appended item takes the next ticket, and items finish in ticket order. A flush or a
//! synchronous cancel waits until no ticket below its own is outstanding. That does the job of a
//! marker item, with nothing to unlink when the wait times out.

use core::cell::Cell;
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::WorkState;
use emb_trace_format::wire::DELTA_BITS;
use emb_trace_format::{Event, Lifecycle, SubmitResult, ThreadRole, Ticks, WaitReason};

use super::Work;
use crate::fault::{self, FaultKind};
use crate::kernel;
use crate::list::{Link, List, is};
use crate::lock::{Locked, Shared, locked, masked};
use crate::stack::Unclaimed;
use crate::time::clock::{self, Stamp};
use crate::time::{Instant, Timeout};
use crate::trace::{self, Site, Traced};
use crate::wait::{self, Wait};
use crate::{Context, Error, Priority, Result, Stack, Thread, config, ready, scheduler, temporal};

pub(crate) type Ticket = u32;

/// A thread that runs [`Work`] items one at a time, in the order of their submits.
///
/// A handler may block, but then delays every item behind it. Give urgent work its own queue.
///
/// ```
/// use emb::prelude::*;
///
/// static STORAGE: WorkQueue = WorkQueue::new(Priority::new(0));
/// static STORAGE_STACK: Stack<2048> = Stack::new();
/// static ERASE: Work = Work::new(|cx| cx.sleep(40.millis()).unwrap());
///
/// emb::sim::test(|cx| {
///     STORAGE.start(&STORAGE_STACK).unwrap();
///     STORAGE.submit(&ERASE).unwrap();
///     assert_eq!(STORAGE.submit(&ERASE), Err(emb::Error::Exists));
///     STORAGE.flush(cx, Forever).unwrap();
///     assert!(STORAGE.statistics().max_duration_ns >= 40_000_000);
/// });
/// ```
#[repr(C)]
pub struct WorkQueue {
    pub(crate) thread: Thread,
    pub(crate) state: Shared<QueueState>,
}

/// Times are stamps, or differences between them.
pub(crate) struct QueueState {
    pub(crate) items: List<Work>,
    pub(crate) length: Cell<u32>,
    next_ticket: Cell<Ticket>,
    pub(crate) max_length: Cell<u32>,
    pub(crate) started_at: Cell<u64>,
    pub(crate) max_latency: Cell<u64>,
    latency_limit: Cell<u64>,
    pub(crate) max_duration: Cell<u64>,
    pub(crate) longest_item: Link<Work>,
    #[cfg(feature = "trace")]
    pub(crate) restate: fn(Locked<'_>, &'static WorkQueue),
}

/// The worst that a queue has seen since boot.
#[derive(Clone, Copy)]
pub struct QueueStatistics {
    /// The most items that were pending at once.
    pub max_length: u32,
    /// The longest time from an accepted submit to the start of its handler.
    pub max_latency_ns: u64,
    /// The longest time that a handler took, preemption and blocking included.
    pub max_duration_ns: u64,
    /// The item of that handler.
    pub longest_item: Option<&'static Work>,
}

impl WorkQueue {
    /// A queue whose thread has `priority`. Items wait in it until it is started.
    pub const fn new(priority: Priority) -> Self {
        Self {
            thread: Thread::with_role(priority, ThreadRole::Queue),
            state: Shared::new(QueueState {
                items: List::new(),
                length: Cell::new(0),
                next_ticket: Cell::new(0),
                max_length: Cell::new(0),
                started_at: Cell::new(0),
                max_latency: Cell::new(0),
                latency_limit: Cell::new(u64::MAX),
                max_duration: Cell::new(0),
                longest_item: Cell::new(None),
                #[cfg(feature = "trace")]
                restate: trace::restate_queue,
            }),
        }
    }

    /// Starts the queue's thread on `stack`, which its handlers run on.
    #[track_caller]
    pub fn start<const BYTES: usize>(&'static self, stack: &'static Stack<BYTES>) -> Result {
        self.start_unless_frozen(stack.unclaimed(), Site::caller())
    }

    #[gate(self = OWN)]
    #[inline(always)]
    fn start_unless_frozen(&'static self, stack: Unclaimed, site: Site) -> Result {
        masked(|lock| kernel::check_not_frozen(lock, site))?;
        self.start_on(stack, site)
    }

    pub(crate) fn start_on(&'static self, stack: Unclaimed, site: Site) -> Result {
        masked(|lock| self.thread.state(lock).queue.set(Some(self)));
        self.thread.start_on(stack, Self::serve, site)
    }

    /// Appends `work`, or makes it run once more if it is running here. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Exists`] if it is pending already, which is often no failure: it will run.
    /// [`Error::Busy`] if it is running on another queue.
    #[gate(self = SUBMIT, work = SUBMIT)]
    #[inline]
    #[track_caller]
    pub fn submit(&'static self, work: &'static Work) -> Result {
        let site = Site::caller();
        locked(|lock| self.for_item(lock, work, site)?.accept(lock, work, site))
    }

    /// The queue that may run `work` when this one is named: an item never leaves its partition.
    #[inline(always)]
    pub(crate) fn for_item(
        &'static self,
        _lock: Locked<'_>,
        _work: &'static Work,
        _site: Site,
    ) -> Result<&'static Self> {
        cfg_select! {
            emb_isolated => crate::partition::queue_for(_lock, self, _work, _site),
            _ => Ok(self),
        }
    }

    #[inline(always)]
    pub(crate) fn accept(
        &'static self,
        lock: Locked<'_>,
        work: &'static Work,
        site: Site,
    ) -> Result {
        let (state, item) = (self.state(lock), work.item(lock));
        // A queue that waits is started and empty, and has a maximum unless this is its first item.
        if !self.thread.waits_for(lock, WaitReason::Work)
            || item.state.get() != WorkState::Idle
            || state.max_length.get() == 0
        {
            return self.accept_otherwise(lock, work, site);
        }
        let now = self.take_in(lock, work);
        self.issue_ticket(lock, work);
        state.items.start_with(lock, work);
        state.length.set(1);
        self.thread.release(lock);
        self.trace_submit(lock, now, work, SubmitResult::Queued, site);
        Ok(())
    }

    #[inline(never)]
    fn accept_otherwise(
        &'static self,
        lock: Locked<'_>,
        work: &'static Work,
        site: Site,
    ) -> Result {
        if self.is_destroyed(lock) {
            return Err(Error::Destroyed);
        }
        kernel::boot(lock);
        if work.item(lock).state.get() != WorkState::Idle {
            return self.accept_again(lock, work, site);
        }
        let now = self.take_in(lock, work);
        self.append(lock, work);
        if self.thread.waits_for(lock, WaitReason::Work) {
            self.thread.release(lock);
        }
        self.trace_submit(lock, now, work, SubmitResult::Queued, site);
        Ok(())
    }

    #[inline(always)]
    fn take_in(&'static self, lock: Locked<'_>, work: &'static Work) -> Stamp {
        let now = clock::stamp(lock);
        work.item(lock).submitted_at.set(now.ticks);
        work.item(lock).queue.set(Some(self));
        now
    }

    #[inline(always)]
    fn issue_ticket(&'static self, lock: Locked<'_>, work: &'static Work) {
        let (next, item) = (&self.state(lock).next_ticket, work.item(lock));
        item.state.set(WorkState::Pending);
        item.ticket.set(next.replace(next.get().wrapping_add(1)));
    }

    fn accept_again(&'static self, lock: Locked<'_>, work: &'static Work, site: Site) -> Result {
        let (item, now) = (work.item(lock), clock::stamp(lock));
        let (traced, result) = match item.state.get() {
            WorkState::Idle | WorkState::Pending => {
                (SubmitResult::AlreadyQueued, Err(Error::Exists))
            }
            _ if !is(item.queue.get(), self) => (SubmitResult::Busy, Err(Error::Busy)),
            WorkState::Resubmitted => (SubmitResult::AlreadyQueued, Ok(())),
            WorkState::Running => {
                item.state.set(WorkState::Resubmitted);
                item.submitted_at.set(now.ticks);
                (SubmitResult::Resubmitted, Ok(()))
            }
        };
        self.trace_submit(lock, now, work, traced, site);
        result
    }

    #[inline(always)]
    fn trace_submit(
        &'static self,
        lock: Locked<'_>,
        now: Stamp,
        work: &'static Work,
        result: SubmitResult,
        site: Site,
    ) {
        trace::record_at(lock, now, || Event::WorkSubmit {
            item: work.id(lock),
            queue: self.id(lock),
            site: site.id(lock),
            result,
        });
    }

    #[inline(always)]
    fn append(&'static self, lock: Locked<'_>, work: &'static Work) {
        let state = self.state(lock);
        self.issue_ticket(lock, work);
        state.items.push_back(lock, work);
        state.length.update(|length| length + 1);
        if state.length.get() > state.max_length.get() {
            core::hint::cold_path();
            state.max_length.set(state.length.get());
        }
    }

    #[inline(always)]
    pub(crate) fn unlink(&'static self, lock: Locked<'_>, work: &'static Work) {
        self.state(lock).items.remove(lock, work);
        self.state(lock).length.update(|length| length - 1);
    }

    /// The entry function of the queue's thread.
    pub(crate) fn serve(cx: &Context) {
        let Some(queue) = masked(|lock| cx.thread().state(lock).queue.get()) else {
            return;
        };
        loop {
            let blocked = locked(|lock| queue.begin_next(lock)).is_none_or(|work| {
                cfg_select! {
                    emb_isolated => crate::partition::run(&work.callback, cx),
                    _ => work.callback.call(Some(cx)),
                }
                locked(|lock| queue.finish(lock, work))
            });
            if blocked {
                // Nothing but a submit ends this wait.
                let _ = queue.thread.await_wake(Site::NONE);
            }
        }
    }

    /// Marks the first item as running, or blocks the thread if there is none.
    #[inline(always)]
    fn begin_next(&'static self, lock: Locked<'_>) -> Option<&'static Work> {
        let state = self.state(lock);
        let Some(work) = state.items.first() else {
            self.wait_for_work(lock);
            return None;
        };
        self.unlink(lock, work);
        work.item(lock).state.set(WorkState::Running);
        self.thread.state(lock).running_item.set(Some(work));
        temporal::item_begins(lock, &self.thread, work);
        let now = clock::stamp(lock);
        let latency = now.ticks.wrapping_sub(work.item(lock).submitted_at.get());
        state.started_at.set(now.ticks);
        if latency >> DELTA_BITS == 0 {
            trace::record_at(lock, now, || Event::WorkStartPrompt {
                item: work.id(lock),
            });
        } else {
            trace::record_at(lock, now, || Event::WorkStart {
                item: work.id(lock),
                queue: self.id(lock),
                latency: Ticks(latency),
            });
        }
        if latency > state.max_latency.get() {
            core::hint::cold_path();
            state.max_latency.set(latency);
            if latency > state.latency_limit.get() {
                trace::set_frozen(lock, true);
            }
        }
        Some(work)
    }

    #[cold]
    fn wait_for_work(&'static self, lock: Locked<'_>) {
        let next = self.thread.block(lock, WaitReason::Work);
        trace::record_with_switch(lock, next, |next| Event::QueueIdle { next });
    }

    /// Ends the run of `work`. Returns true if that left the thread blocked for more.
    #[inline(always)]
    fn finish(&'static self, lock: Locked<'_>, work: &'static Work) -> bool {
        let (state, thread) = (self.state(lock), self.thread.state(lock));
        scheduler::release_forgotten_locks(lock);
        if config::CHECKED && thread.owned.get().is_some() {
            fault::raise(FaultKind::ApiLifecycle, Site::NONE);
        }
        temporal::item_ends(lock, &self.thread, work);
        let now = clock::stamp(lock);
        let duration = now.ticks.wrapping_sub(state.started_at.get());
        if duration >= state.max_duration.get() {
            state.max_duration.set(duration);
            state.longest_item.set(Some(work));
        }
        thread.running_item.set(None);
        let requeued = work.item(lock).state.replace(WorkState::Idle) == WorkState::Resubmitted;
        if requeued {
            self.append(lock, work);
        }
        let awaited = self.thread.object.state(lock).waiters.first().is_some();
        if state.items.first().is_none() && !awaited {
            let next = self.thread.block(lock, WaitReason::Work);
            trace::record_with_switch_at(lock, now, next, |next| Event::WorkEndIdle { next });
            return true;
        }
        trace::record_at(lock, now, || Event::WorkEnd {
            item: work.id(lock),
            requeued,
        });
        if awaited {
            self.wake_completed(lock, Site::NONE);
        }
        false
    }

    /// Waits until every item that is pending or running now has finished, or was cancelled.
    ///
    /// # Errors
    /// [`Error::Timeout`]. A call from one of the queue's own handlers is misuse.
    #[gate(self = SUBMIT)]
    #[track_caller]
    pub fn flush(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result {
        let site = Site::caller();
        if ptr::eq(cx.thread(), &self.thread) {
            return Err(fault::bad_context(site));
        }
        let ticket = masked(|lock| self.state(lock).next_ticket.get());
        wait::wait(
            cx,
            self.completion(ticket, WaitReason::Flush),
            timeout.into(),
            site,
        )
    }

    /// [`Self::flush`] with an absolute deadline.
    #[track_caller]
    pub fn flush_until(&'static self, cx: &Context, deadline: Instant) -> Result {
        self.flush(cx, deadline)
    }

    /// The wait for every ticket below `ticket`.
    pub(crate) fn completion(&'static self, ticket: Ticket, reason: WaitReason) -> Completion {
        Completion {
            queue: self,
            ticket,
            reason,
        }
    }

    fn has_completed(&'static self, lock: Locked<'_>, ticket: Ticket) -> bool {
        let oldest = self
            .thread
            .state(lock)
            .running_item
            .get()
            .or(self.state(lock).items.first());
        oldest.is_none_or(|work| {
            work.item(lock)
                .ticket
                .get()
                .wrapping_sub(ticket)
                .cast_signed()
                >= 0
        })
    }

    pub(crate) fn wake_completed(&'static self, lock: Locked<'_>, site: Site) {
        let object = &self.thread.object;
        for waiter in object.state(lock).waiters.iter(lock) {
            if self.has_completed(lock, waiter.wait_data(lock) as Ticket) {
                waiter.hand_off(lock, object, 0, site);
            }
        }
    }

    /// Terminates the queue's thread. Later submits fail with [`Error::Destroyed`].
    ///
    /// # Errors
    /// With an item pending or running, it is misuse: [`Error::Busy`].
    #[gate(self = DESTROY)]
    #[track_caller]
    pub fn destroy(&'static self, _: &Context) -> Result {
        let site = Site::caller();
        locked(|lock| {
            kernel::check_not_frozen(lock, site)?;
            #[cfg(emb_isolated)]
            crate::partition::check_visit(lock, &self.thread.object)?;
            let thread = self.thread.state(lock);
            if self.is_destroyed(lock) {
                return Err(Error::Destroyed);
            }
            if thread
                .running_item
                .get()
                .or(self.state(lock).items.first())
                .is_some()
                || thread.starting.get()
                // To end with a mutex is a fault, which would be the caller's.
                || self.thread.is_foreign(lock) && thread.owned.get().is_some()
            {
                let misuse = (FaultKind::ApiLifecycle, Error::Busy);
                return Err(fault::misuse_by(lock, [&self.thread], misuse, site));
            }
            self.thread.object.state(lock).destroyed.set(true);
            trace::record(lock, || Event::Destroy {
                object: self.id(lock),
                site: site.id(lock),
            });
            // Between handlers the thread has nothing on its stack, so it can simply stop.
            if thread.lifecycle.get() == Lifecycle::Started {
                if !self.thread.forget_wait(lock) && !self.thread.is_stopped(lock) {
                    ready::remove(lock, &self.thread);
                }
                self.thread.mark_terminated(lock);
            }
            Ok(())
        })
    }

    /// Freezes the flight recorder when a handler starts more than `limit` after its submit, and
    /// later than any before it. See [`trace::freeze`].
    #[gate(self = PRIVILEGED)]
    pub fn freeze_trace_above(&'static self, limit: crate::time::Duration) {
        let stamps = clock::as_stamps(limit);
        masked(|lock| self.state(lock).latency_limit.set(stamps));
    }

    /// The number of pending items.
    #[gate(self = INSPECT)]
    pub fn length(&'static self) -> u32 {
        masked(|lock| self.state(lock).length.get())
    }

    /// The worst that the queue has seen since boot. It is kept with or without tracing.
    #[gate(self = INSPECT)]
    pub fn statistics(&'static self) -> QueueStatistics {
        let (max_length, latency, duration, longest_item) = masked(|lock| {
            let state = self.state(lock);
            (
                state.max_length.get(),
                state.max_latency.get(),
                state.max_duration.get(),
                state.longest_item.get(),
            )
        });
        QueueStatistics {
            max_length,
            max_latency_ns: clock::stamps_as_nanos(latency),
            max_duration_ns: clock::stamps_as_nanos(duration),
            longest_item,
        }
    }

    #[inline(always)]
    pub(crate) fn is_destroyed(&'static self, lock: Locked<'_>) -> bool {
        self.thread.object.state(lock).destroyed.get()
    }

    #[inline(always)]
    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l QueueState {
        self.state.get(lock)
    }
}

pub(crate) struct Completion {
    queue: &'static WorkQueue,
    ticket: Ticket,
    reason: WaitReason,
}

impl Wait for Completion {
    type Output = ();

    fn attempt(&mut self, lock: Locked<'_>, _: &'static Thread, _: Site) -> Option<Result> {
        #[cfg(emb_isolated)]
        if let Err(error) = crate::partition::check_visit(lock, &self.queue.thread.object) {
            return Some(Err(error));
        }
        self.queue
            .has_completed(lock, self.ticket)
            .then_some(Ok(()))
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        thread.block_on(
            lock,
            &self.queue.thread.object,
            self.reason,
            self.ticket as usize,
            site,
        );
    }

    fn handed(&mut self, _: usize) {}
}
