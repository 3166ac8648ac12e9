//! Budgets, deadlines and shares.

use emb_trace_format::{Event, ObjectId, OverrunPolicy, State, Ticks};

use super::{Budget, Incident, Model, Observer, Overrun, Protection, Share, ShareIx, ThreadIx};

impl Protection {
    pub(super) fn begin_boot(&mut self, from_start: bool) {
        self.overruns.begin_boot(from_start);
        self.misses.begin_boot(from_start);
    }

    pub(super) fn forget(&mut self) {
        (self.overrun, self.throttled) = (None, None);
        (self.overruns.is_exact, self.misses.is_exact) = (false, false);
    }

    pub(super) fn release(&mut self) {
        (self.overrun, self.throttled) = (Some(None), Some(false));
    }

    /// A whole round has passed, and it tells of every thread that can be restrained.
    pub(super) fn all_named(&mut self) {
        self.overrun.get_or_insert(None);
        self.throttled.get_or_insert(false);
        (self.overruns.is_exact, self.misses.is_exact) = (true, true);
    }
}

impl Model {
    /// The threads that are known to have a [`super::Restraint`].
    #[inline(always)]
    pub fn restrained(&self) -> &[ThreadIx] {
        &self.restrained
    }

    /// Whether the trace has shown a thread with a budget, a deadline or a share.
    pub fn has_budgets(&self) -> bool {
        (self.threads.of_all_builds()).any(|(_, thread)| thread.protection.is_watched)
    }

    pub(super) fn new_share(&self, id: ObjectId) -> Share {
        Share {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            throttled: self.since_boot.then_some(false),
            ..Share::default()
        }
    }

    pub(super) fn apply_budget(&mut self, event: Event, observer: &mut impl Observer) {
        match event {
            Event::BudgetOverrun {
                thread,
                policy,
                consumed,
                capacity,
                refill_in,
            } => {
                let thread = self.watched(thread);
                let (capacity, overrun) = (self.ns(capacity), self.overrun(policy, refill_in));
                let protection = &mut self.threads[thread].protection;
                // A thread whose policy is to fault can also be suspended, so the first word stands.
                protection.budget.get_or_insert(Budget {
                    policy,
                    capacity,
                    period: None,
                });
                protection.overrun = Some(Some(overrun));
                protection.overruns.add_one();
                self.restrain(thread, self.now, observer);
                observer.incident(self, &Incident::Overran(thread, self.ns(consumed)));
            }
            Event::BudgetReplenish { thread, .. } => {
                let thread = self.watched(thread);
                let policy = self[thread].protection.budget.map(|budget| budget.policy);
                let until = Some(self.now);
                self.reveal_overrun(thread, Overrun { policy, until }, observer);
                self.threads[thread].protection.overrun = Some(None);
                self.restrain(thread, self.now, observer);
            }
            Event::DeadlineMiss { thread, item, late } => {
                let (thread, item) = (self.watched(thread), item.some().map(|id| self.item_ix(id)));
                self.threads[thread].protection.misses.add_one();
                observer.incident(self, &Incident::Missed(thread, item, late.0));
            }
            Event::ShareThrottle { share, .. } => {
                let share = self.throttle(share, true);
                observer.incident(self, &Incident::Throttled(share));
            }
            Event::ShareRelease { share, .. } => _ = self.throttle(share, false),
            Event::ThreadThrottle {
                thread,
                share,
                throttled,
            } => {
                let thread = self.join_share(thread, share);
                self.reveal_throttled(thread, !throttled, observer);
                self.threads[thread].protection.throttled = Some(throttled);
                self.restrain(thread, self.now, observer);
            }
            Event::CriticalOverrun { thread, share, .. } => _ = self.join_share(thread, share),
            _ => {}
        }
    }

    pub(super) fn restate_budget(&mut self, state: &State, observer: &mut impl Observer) {
        match *state {
            State::Budget {
                thread,
                policy,
                exhausted,
                overruns,
                capacity,
                period,
                refill_in,
                ..
            } => {
                let thread = self.watched(thread);
                if exhausted {
                    self.reveal_overrun(thread, self.overrun(policy, refill_in), observer);
                }
                let budget = Budget {
                    policy,
                    capacity: self.ns(capacity),
                    period: Some(self.ns(period)),
                };
                let protection = &mut self.threads[thread].protection;
                protection.budget = Some(budget);
                protection.overrun.get_or_insert(None);
                protection.overruns.restate(overruns);
            }
            State::Usage {
                thread,
                share,
                throttled,
                misses,
                ..
            } => {
                let thread = self.join_share(thread, share);
                self.reveal_throttled(thread, throttled, observer);
                self.threads[thread].protection.misses.restate(misses);
            }
            State::Share {
                share,
                percent,
                throttled,
                window,
                ..
            } => {
                let (share, window) = (self.throttle(share, throttled), self.ns(window));
                let share = &mut self.shares[share];
                (share.percent, share.window) = (Some(percent), Some(window));
            }
            _ => {}
        }
    }

    /// What restrains `thread` has changed, and has been so since `since`.
    pub(super) fn restrain(&mut self, thread: ThreadIx, since: u64, observer: &mut impl Observer) {
        self.restrained.retain(|&other| other != thread);
        if self[thread].protection.restraint().is_some() {
            self.restrained.push(thread);
        }
        observer.restrained(self, thread, since);
    }

    /// An overrun whose beginning was not seen has lasted since the gap.
    fn reveal_overrun(&mut self, thread: ThreadIx, overrun: Overrun, observer: &mut impl Observer) {
        if self[thread].protection.overrun.is_none() {
            self.threads[thread].protection.overrun = Some(Some(overrun));
            self.restrain(thread, self.unbroken_since, observer);
        }
    }

    fn reveal_throttled(&mut self, thread: ThreadIx, was: bool, observer: &mut impl Observer) {
        if self[thread].protection.throttled.is_none() {
            self.threads[thread].protection.throttled = Some(was);
            if was {
                self.restrain(thread, self.unbroken_since, observer);
            }
        }
    }

    fn ns(&self, ticks: Ticks) -> u64 {
        self.boot.clock.ns(ticks.0)
    }

    fn overrun(&self, policy: OverrunPolicy, refill_in: Ticks) -> Overrun {
        Overrun {
            policy: Some(policy),
            until: Some(self.now.saturating_add(self.ns(refill_in))),
        }
    }

    fn watched(&mut self, thread: ObjectId) -> ThreadIx {
        let thread = self.thread_ix(thread);
        self.threads[thread].protection.is_watched = true;
        thread
    }

    fn join_share(&mut self, thread: ObjectId, share: ObjectId) -> ThreadIx {
        let (thread, share) = (
            self.watched(thread),
            share.some().map(|id| self.share_ix(id)),
        );
        let protection = &mut self.threads[thread].protection;
        protection.share = share.or(protection.share);
        thread
    }

    fn throttle(&mut self, share: ObjectId, throttled: bool) -> ShareIx {
        let share = self.share_ix(share);
        self.shares[share].throttled = Some(throttled);
        share
    }
}
