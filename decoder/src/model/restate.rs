//! Forgetting the state at a gap, and learning it again from state records.

use emb_trace_format::{Classes, Lifecycle, ObjectId, SiteId, State, ThreadRole, WaitReason};

use super::{
    Boot, Context, Maxima, Model, Notice, Observer, Queue, Running, Setter, Submission, TIMERS,
    ThreadIx, ThreadState, Wait, bit_numbers,
};
use crate::symbols::is_kernels;

/// A round of restatement in progress.
#[derive(Clone, Debug, Default)]
pub(super) struct Round {
    /// Its beginning was seen, and nothing has been missed since.
    unbroken: bool,
    /// The queue just restated, the position of its next item, and the event count then.
    listing: Option<(ThreadIx, usize, u64)>,
    /// Setters whose id may be a thread's or an item's. The round's end tells which.
    setters: Vec<(ThreadIx, u32, ObjectId, Setter)>,
}

impl Model {
    /// Starts a boot. If `from_start`, the trace has its first event.
    pub(crate) fn begin_boot(&mut self, boot: Boot, from_start: bool) {
        self.forget();
        let from_start = from_start && boot.classes.contains(Classes::THREAD);
        for partition in self.partitions.iter_mut() {
            partition.begin_boot(from_start);
        }
        for thread in self.threads.iter_mut() {
            thread.protection.begin_boot(from_start);
            thread.queue.maxima = None;
            thread.stack_used = None;
        }
        if boot.build_id != self.boot.build_id {
            self.threads.retire();
            self.items.retire();
            self.objects.retire();
            self.irqs.retire();
            self.partitions.retire();
            self.shares.retire();
        }
        (self.boot, self.count, self.fault) = (boot, 0, None);
        self.health.boots += 1;
        if (self.given.build_id()).is_some_and(|given| given != boot.build_id) {
            self.health.foreign_boots += 1;
            self.health.foreign_build = boot.build_id;
        }
        if from_start {
            for thread in self.threads.iter_mut() {
                thread.power_up(boot.classes);
            }
            self.scheduler_locked = Some(false);
            self.since_boot = true;
            self.all_named();
        }
    }

    /// Events have been missed, so anything that they could have changed is unknown.
    pub(crate) fn forget(&mut self) {
        for thread in self.threads.iter_mut() {
            thread.state = ThreadState::Unknown;
            (thread.suspended, thread.base_priority, thread.priority) = (None, None, None);
            (thread.bits.pending, thread.bits.known) = (0, 0);
            thread.bits.with_setter = 0;
            thread.queue.forget();
            thread.protection.forget();
        }
        for item in self.items.iter_mut() {
            item.timer = None;
        }
        for object in self.objects.iter_mut() {
            (object.level, object.owner, object.binding) = (None, None, None);
        }
        for partition in self.partitions.iter_mut() {
            partition.forget();
        }
        for share in self.shares.iter_mut() {
            share.throttled = None;
        }
        self.restrained.clear();
        self.events_at_gap = self.health.events;
        self.exceptions.clear();
        (self.context, self.thread, self.callback) = (Context::Unknown, None, None);
        (self.scheduler_locked, self.last_use, self.last_expiry) = (None, None, None);
        (self.since_boot, self.complete) = (false, false);
        self.round = Round::default();
    }

    /// Whatever has not been named as armed or bound is not.
    fn all_named(&mut self) {
        self.complete = true;
        for thread in self.threads.iter_mut() {
            thread.protection.all_named();
        }
        for share in self.shares.iter_mut() {
            share.throttled.get_or_insert(false);
        }
        let timer = self.absent_if_complete(TIMERS);
        for item in self.items.iter_mut() {
            item.timer = item.timer.or(timer);
        }
        let binding = self.absent_if_complete(Classes::NOTIFY);
        for object in self.objects.iter_mut() {
            object.binding = object.binding.or(binding);
        }
    }

    /// Applies a record that was true at `ticks`.
    pub(crate) fn restate(&mut self, state: &State, ticks: u64, observer: &mut impl Observer) {
        if self.learn_state(state, ticks) {
            observer.notice(self, &Notice::Restated);
        } else if let State::Queue { queue, .. } = *state
            && let Some(queue) = self.threads.find(queue)
        {
            observer.queue_restated(self, queue);
        } else if self.records(state.class()) {
            self.restate_budget(state, observer);
        }
    }

    /// Tells whether the record completed a round.
    #[inline(never)]
    fn learn_state(&mut self, state: &State, ticks: u64) -> bool {
        match *state {
            State::Queue { .. } => self.restate_queue(state, ticks),
            _ if !self.records(state.class()) => {}
            State::Begin { scheduler_locked } => {
                self.scheduler_locked = Some(scheduler_locked);
                self.round.unbroken = true;
                self.round.setters.clear();
            }
            State::End {} => return self.end_round(),
            State::Thread { .. } => self.restate_thread(state),
            State::BitSetter {
                thread,
                bit,
                context,
                via,
                site,
            } => self.restate_setter(thread, bit, context, via, site),
            State::PendingItem { item, age } => {
                if let Some((queue, position, count)) = self.round.listing
                    && count == self.count
                {
                    let item = self.item_ix(item);
                    self.items[item].queue = Some(queue);
                    let submission = Submission::restated(item, self.before(ticks, age.0));
                    let listed = self.threads[queue].queue.restate_item(position, submission);
                    self.round.listing = listed.is_ok().then_some((queue, position + 1, count));
                    self.agreed(listed);
                }
            }
            State::Object {
                object,
                level,
                owner,
                thread,
                bit,
            } => {
                let object = self.bind(object, thread, bit, level);
                if self.records(Classes::SYNC) {
                    self.objects[object].owner = Some(owner.some().map(|id| self.thread_ix(id)));
                }
            }
            State::Timer {
                item,
                queue,
                due_in,
                period,
            } => {
                let due = self.boot.clock.ns(ticks).saturating_add(due_in.0);
                self.arm(item, queue, due, period.0);
            }
            State::Partition { .. } => self.restate_partition(state),
            State::ThreadPartition { thread, partition } => _ = self.enrol(thread, partition),
            // Observers follow these, so the caller applies them.
            State::Budget { .. } | State::Usage { .. } | State::Share { .. } => {}
            State::UntracedInterrupts { first, mask } => {
                for bit in bit_numbers(mask) {
                    let irq = self.irq_ix(ObjectId(first.saturating_add(bit)));
                    self.irqs[irq].untraced |= !self.irqs[irq].entered;
                }
            }
        }
        false
    }

    fn end_round(&mut self) -> bool {
        let round = std::mem::take(&mut self.round);
        if !round.unbroken {
            return false;
        }
        for (thread, bit, id, mut setter) in round.setters {
            setter.context = match self.threads.find(id) {
                Some(thread) => Context::Thread(thread),
                None => Context::Item(self.item_ix(id)),
            };
            self.adopt_setter(thread, bit, setter);
        }
        if !self.complete {
            self.all_named();
        }
        true
    }

    fn restate_setter(
        &mut self,
        thread: ObjectId,
        bit: u32,
        context: ObjectId,
        via: ObjectId,
        site: SiteId,
    ) {
        let thread = self.thread_ix(thread);
        if bit >= u32::BITS || self[thread].bits.setter(bit).is_some() {
            return;
        }
        let mut setter = Setter {
            context: Context::Main,
            via: via.some().map(|id| self.object_ix(id)),
            site: self.site(site),
            time: None,
        };
        if is_kernels(context.0) {
            setter.context = Context::Kernel;
        } else if context.exception().is_some() {
            setter.context = Context::Interrupt(self.irq_ix(context));
        } else if context != ObjectId::NONE {
            if self.round.unbroken {
                self.round.setters.push((thread, bit, context, setter));
            }
            return;
        }
        self.adopt_setter(thread, bit, setter);
    }

    /// A set that the trace has shown since is the later one.
    fn adopt_setter(&mut self, thread: ThreadIx, bit: u32, setter: Setter) {
        let bits = &mut self.threads[thread].bits;
        if bits.setter(bit).is_none() {
            let history = bits.remember(bit);
            (history.setter, history.raised) = (setter, None);
        }
    }

    fn restate_thread(&mut self, state: &State) {
        let State::Thread {
            thread,
            role,
            lifecycle,
            suspended,
            base,
            effective,
            reason,
            object,
            holder,
            pending,
            awaited,
            mode,
            stack_size,
            stack_used,
        } = *state
        else {
            return;
        };
        let index = self.thread_ix(thread);
        if self.round.unbroken {
            self.belongs_to_kernel(index);
        }
        let object = object.some().map(|id| self.object_ix(id));
        if let (Some(object), Some(holder), true) =
            (object, holder.some(), self.records(Classes::SYNC))
        {
            self.objects[object].owner = Some(Some(self.thread_ix(holder)));
        }
        let restated = match (lifecycle, reason) {
            (Lifecycle::Unstarted, _) => ThreadState::Unstarted,
            (Lifecycle::Terminated, _) => ThreadState::Terminated,
            (Lifecycle::Started, WaitReason::None) => ThreadState::Ready { woken: None },
            (Lifecycle::Started, _) => self.blocked_in(Wait {
                object,
                mask: if reason == WaitReason::Notify {
                    awaited.0
                } else {
                    0
                },
                mode,
                since: None,
                ..self.wait_from_now(reason, SiteId::NONE)
            }),
        };
        let notify = self.records(Classes::NOTIFY);
        let thread = &mut self.threads[index];
        // What the events have shown is richer: it has times and call sites.
        let agrees = match (thread.state, restated) {
            (ThreadState::Ready { .. }, ThreadState::Ready { .. }) => true,
            (ThreadState::Blocked(a), ThreadState::Blocked(b)) => {
                (a.reason, a.mask) == (b.reason, b.mask)
            }
            (known, _) => known == restated,
        };
        if !agrees {
            let both_known = ![thread.state, restated].contains(&ThreadState::Unknown);
            self.health.contradictions += u64::from(both_known);
            thread.state = restated;
        }
        if notify {
            let differs = (thread.bits.pending ^ pending.0) & thread.bits.known != 0;
            self.health.contradictions += u64::from(differs);
            thread.bits.learn(u32::MAX, pending.0);
        }
        thread.role = Some(role);
        thread.suspended = Some(suspended);
        (thread.base_priority, thread.priority) = (Some(base), Some(effective));
        thread.stack_size = Some(stack_size).filter(|&size| size != 0);
        thread.stack_used = Some(stack_used).filter(|&used| used != 0);
    }

    fn restate_queue(&mut self, state: &State, ticks: u64) {
        let State::Queue {
            queue,
            length,
            running,
            running_for,
            resubmitted,
            resubmitted_for,
            max_length,
            max_latency,
            max_duration,
            longest_item,
        } = *state
        else {
            return;
        };
        let index = self.thread_ix(queue);
        let maxima = Maxima {
            length: max_length,
            latency: self.boot.clock.ns(max_latency.0),
            duration: self.boot.clock.ns(max_duration.0),
            longest: longest_item.some().map(|id| self.item_ix(id)),
        };
        self.threads[index].role = Some(ThreadRole::Queue);
        self.threads[index].queue.maxima = Some(maxima);
        if !self.records(Classes::WORK) {
            return;
        }
        let running = running.some().map(|id| {
            let item = self.item_ix(id);
            self.items[item].queue = Some(index);
            let again = Submission::restated(item, self.before(ticks, resubmitted_for.0));
            Running {
                item,
                since: self.before(ticks, running_for.0),
                resubmitted: resubmitted.then_some(again),
            }
        });
        let queue: &mut Queue = &mut self.threads[index].queue;
        let seen = queue.running.flatten();
        queue.running = Some(running.map(|running| match seen {
            Some(seen) if seen.item == running.item => Running {
                since: seen.since.or(running.since),
                resubmitted: (running.resubmitted).map(|again| seen.resubmitted.unwrap_or(again)),
                ..running
            },
            _ => running,
        }));
        let restated = queue.restate_length(length);
        self.agreed(restated);
        self.round.listing = Some((index, 0, self.count));
        self.update_context();
    }
}
