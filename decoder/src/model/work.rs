//! Work queues and timers.

use emb_trace_format::{
    CancelFound, ObjectId, SiteId, SubmitResult, ThreadRole, WaitReason, WakeResult,
};

use super::queue::Contradiction;
use super::{
    Armed, Clock, Context, Ended, ItemIx, Model, Observer, Running, Started, Submission, Submitted,
    ThreadIx, Work,
};

impl Model {
    #[inline(always)]
    pub(super) fn agreed<T: Default>(&mut self, result: Result<T, Contradiction>) -> T {
        result.unwrap_or_else(|Contradiction| {
            self.health.contradictions += 1;
            T::default()
        })
    }

    #[inline(always)]
    pub(super) fn submit(
        &mut self,
        item: ObjectId,
        queue: ObjectId,
        result: SubmitResult,
        context: Context,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let (item, queue, site) = (self.item_ix(item), self.thread_ix(queue), self.site(site));
        let submission = Submission {
            item,
            time: Some(self.now),
            context,
            site,
        };
        let thread = &mut self.threads[queue];
        thread.role = Some(ThreadRole::Queue);
        let mut wakes = false;
        match result {
            SubmitResult::Queued => {
                thread.queue.push(submission);
                wakes = thread.wait().is_some_and(|w| w.reason == WaitReason::Work);
                self.items[item].queue = Some(queue);
            }
            SubmitResult::Resubmitted => {
                let running = thread.queue.running.flatten().filter(|r| r.item == item);
                thread.queue.running = Some(Some(Running {
                    item,
                    since: running.and_then(|running| running.since),
                    resubmitted: Some(submission),
                }));
                self.items[item].queue = Some(queue);
                self.update_context();
            }
            SubmitResult::AlreadyQueued | SubmitResult::Busy => {}
        }
        let submitted = Submitted {
            queue,
            item,
            result,
            context,
            site,
            by_timer: self.last_expiry == Some((item, self.count - 1)),
        };
        observer.submitted(self, &submitted);
        if wakes {
            self.wake(queue, None, WakeResult::Satisfied, context, site, observer);
        }
    }

    /// `latency` is in ticks, where the kernel has sent it.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        queue: ThreadIx,
        item: ObjectId,
        latency: Option<u64>,
        observer: &mut impl Observer,
    ) -> Work {
        let item = self.item_ix(item);
        self.items[item].queue = Some(queue);
        let thread = &mut self.threads[queue];
        thread.role = Some(ThreadRole::Queue);
        thread.queue.running = Some(Some(Running {
            item,
            since: Some(self.now),
            resubmitted: None,
        }));
        let popped = thread.queue.pop(item);
        let submission = self.agreed(popped);
        let submitted = match latency {
            Some(ticks) => self.before(self.ticks, ticks),
            None => submission.and_then(|submission| submission.time),
        };
        let latency = submitted.and_then(|time| self.since(time));
        self.update_context();
        let started = Started {
            queue,
            item,
            latency,
            submission,
        };
        observer.started(self, &started);
        Work {
            queue,
            item: Some(item),
            ns: latency,
        }
    }

    /// The time `age` ticks before `ticks`.
    #[inline(always)]
    pub(super) fn before(&self, ticks: u64, age: u64) -> Option<u64> {
        Some(self.boot.clock.ns(ticks.checked_sub(age)?))
    }

    /// `item` is none where the record leaves it out.
    #[inline(always)]
    pub(super) fn end(
        &mut self,
        item: ObjectId,
        requeued: bool,
        observer: &mut impl Observer,
    ) -> Option<Work> {
        let queue = self.thread?;
        let named = item.some().map(|id| self.item_ix(id));
        let thread = &mut self.threads[queue];
        thread.role = Some(ThreadRole::Queue);
        let running = (thread.queue.running.replace(None).flatten())
            .filter(|running| named.is_none_or(|item| item == running.item));
        let item = named.or(running.map(|running| running.item));
        if let (true, Some(item)) = (requeued, item) {
            let resubmitted = running.and_then(|running| running.resubmitted);
            (thread.queue).push(resubmitted.unwrap_or(Submission::restated(item, None)));
            self.items[item].queue = Some(queue);
        }
        let duration = running.and_then(|running| self.since(running.since?));
        self.update_context();
        let ended = Ended {
            queue,
            item,
            duration,
            requeued,
        };
        observer.ended(self, &ended);
        Some(Work {
            queue,
            item,
            ns: duration,
        })
    }

    #[inline(always)]
    pub(super) fn idle_queue(&mut self, next: ObjectId, observer: &mut impl Observer) {
        if let Some(queue) = self.thread {
            self.threads[queue].role = Some(ThreadRole::Queue);
            if self.records(emb_trace_format::Classes::WORK) {
                let emptied = self.threads[queue].queue.idle();
                self.agreed(emptied);
            }
        }
        self.block(self.wait_from_now(WaitReason::Work, SiteId::NONE), observer);
        self.switch(next, observer);
    }

    pub(super) fn cancel(
        &mut self,
        item: ObjectId,
        found: CancelFound,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let item = self.item_ix(item);
        let queue = self.items[item].queue.map(|q| &mut self.threads[q].queue);
        match found {
            CancelFound::Idle => {}
            CancelFound::Pending => self.unqueue(Some(item)),
            CancelFound::Running => {
                if let Some(Some(Some(running))) = queue.map(|queue| &mut queue.running)
                    && running.item == item
                {
                    running.resubmitted = None;
                }
            }
            CancelFound::Delayed => {
                if self.records(emb_trace_format::Classes::TIMER) {
                    self.items[item].timer = Some(None);
                }
            }
        }
        observer.cancelled(self, item, found, self.site(site));
    }

    /// An item, which the trace may never have named, is in no queue any more.
    pub(super) fn unqueue(&mut self, item: Option<ItemIx>) {
        let place = item.and_then(|item| Some((item, self[item].queue?)));
        if !place.is_some_and(|(item, queue)| self.threads[queue].queue.remove(item)) {
            for thread in self.threads.iter_mut() {
                thread.queue.doubt_unlisted();
            }
        }
    }

    pub(super) fn arm(&mut self, item: ObjectId, queue: ObjectId, due: u64, period: u64) -> ItemIx {
        let item = self.item_ix(item);
        let queue = queue.some().map(|id| self.thread_ix(id));
        // Cancels are of the work class: without it a timer may have been stopped unseen.
        self.items[item].timer = self.records(super::TIMERS).then_some(Some(Armed {
            due: due.min(Clock::MAX_NS),
            period: period.min(Clock::MAX_NS),
            queue,
        }));
        item
    }

    /// `caller` is who runs the callback, if the timer has one.
    pub(super) fn expire(
        &mut self,
        timer: ObjectId,
        late: u64,
        caller: Option<Context>,
        observer: &mut impl Observer,
    ) {
        let timer = self.item_ix(timer);
        let deadline = self.now.saturating_sub(late);
        let armed = &mut self.items[timer].timer;
        *armed = armed.flatten().map(|armed| {
            (armed.period != 0).then(|| Armed {
                due: deadline + armed.period * (late.min(self.now) / armed.period + 1),
                ..armed
            })
        });
        self.last_expiry = Some((timer, self.count));
        if let Some(caller) = caller {
            self.callback = Some((timer, caller));
            self.update_context();
        }
        observer.expired(self, timer, self.since(deadline));
    }
}
