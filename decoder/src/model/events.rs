//! The loop that applies records to the model. Everything here runs once for each event.

use emb_trace_format::reader::{Record, Word};
use emb_trace_format::{Event, ObjectId, WakeResult};

use super::{Context, Fault, Model, Observer, Operation, Step};

/// A place in a stretch.
pub(crate) struct Cursor<'a> {
    /// The records that are left.
    pub words: &'a [Word],
    /// The time of the record before them.
    pub ticks: u64,
}

/// Where [`Model::play`] must stop: before any record that follows event number `count`, or that
/// is later than `ticks`.
#[derive(Clone, Copy)]
pub(crate) struct Pause {
    pub count: u64,
    pub ticks: u64,
}

impl Model {
    /// Applies records until `pause`, and then returns the time of the next. It returns `None` at
    /// the end of the records, or at one that is malformed.
    pub(crate) fn play(
        &mut self,
        cursor: &mut Cursor<'_>,
        pause: Pause,
        observer: &mut impl Observer,
    ) -> Option<u64> {
        let (mut words, mut ticks) = (cursor.words, cursor.ticks);
        let paused = loop {
            let mut rest = words;
            let Ok(record) = Record::take(&mut rest) else {
                break None;
            };
            let next = ticks.saturating_add(record.delta);
            if self.count >= pause.count || next > pause.ticks {
                break Some(next);
            }
            let start = std::mem::replace(&mut words, rest);
            ticks = next;
            self.advance(ticks, observer);
            if !record.is_counted() {
                self.apply_state(start, ticks, observer);
                continue;
            }
            self.count += 1;
            self.health.events += 1;
            self.apply(record, start, observer);
        };
        *cursor = Cursor { words, ticks };
        paused
    }

    /// Nothing happened until `ticks`.
    #[inline(always)]
    pub(crate) fn advance(&mut self, ticks: u64, observer: &mut impl Observer) {
        self.ticks = self.ticks.max(ticks);
        let now = self.boot.clock.ns(self.ticks);
        let passed = now - self.now;
        self.now = now;
        observer.advance(self, passed);
    }

    /// It is `ticks` now, and the trace does not account for the time before.
    pub(crate) fn jump(&mut self, ticks: u64, observer: &mut impl Observer) {
        self.ticks = ticks;
        self.now = self.boot.clock.ns(ticks);
        self.unbroken_since = self.now;
        observer.cut(self);
    }

    #[inline(always)]
    fn apply(&mut self, record: Record<'_>, start: &[Word], observer: &mut impl Observer) {
        let (context, untraced) = match record.exception {
            None => (self.context, false),
            Some(exception) => self.raiser(ObjectId(exception), record.kind),
        };
        let Some(event) = record.event() else {
            return self.health.unknown_events += 1;
        };
        let mut work = None;
        match event {
            Event::Switch { thread } => self.switch(thread, observer),
            Event::IsrEnter { exception } => self.enter_interrupt(exception, observer),
            Event::IsrExit { resumed } if resumed.0 >= ObjectId::FIRST_OBJECT => {
                self.leave_interrupt(ObjectId::NONE, observer);
                self.switch(resumed, observer);
            }
            Event::IsrExit { resumed } => self.leave_interrupt(resumed, observer),
            Event::SchedulerLock { .. } => self.scheduler_locked = Some(true),
            Event::SchedulerUnlock {} => self.scheduler_locked = Some(false),
            Event::Block {
                object,
                reason,
                site,
            } => self.block_on(object, reason, site, observer),
            Event::Wake {
                thread,
                object,
                site,
                result,
            } => self.wake_from(thread, object, result, context, site, observer),

            Event::WorkSubmit {
                item,
                queue,
                site,
                result,
            } => self.submit(item, queue, result, context, site, observer),
            Event::WorkStartPrompt { item } => {
                work = (self.thread).map(|queue| self.start(queue, item, None, observer));
            }
            Event::WorkStart {
                item,
                queue,
                latency,
            } => {
                let queue = self.thread_ix(queue);
                work = Some(self.start(queue, item, Some(latency.0), observer));
            }
            Event::WorkEnd { item, requeued } => work = self.end(item, requeued, observer),
            Event::WorkEndIdle { next } => {
                work = self.end(ObjectId::NONE, false, observer);
                self.idle_queue(next, observer);
            }
            Event::QueueIdle { next } => self.idle_queue(next, observer),
            Event::WorkCancel { item, site, state } => self.cancel(item, state, site, observer),
            Event::DworkSchedule {
                item,
                queue,
                due_in,
                period,
                site,
                replaced,
            } => {
                let item = self.arm(item, queue, self.now.saturating_add(due_in.0), period.0);
                observer.scheduled(self, item, replaced, self.site(site));
            }
            Event::TimerExpire { timer, late, calls } => {
                self.expire(timer, late.0, calls.then_some(context), observer);
            }
            Event::TimerReturn { .. } => {
                self.callback = None;
                self.update_context();
            }

            Event::NotifySet {
                target,
                bits,
                site,
                outcome,
            } => self.set_directly(target, bits.0, outcome, context, site, observer),
            Event::BindSignal {
                object,
                thread,
                bit,
                outcome,
            } => self.signal(object, thread, bit, outcome, context, observer),
            Event::NotifyBlock {
                next,
                mask,
                site,
                mode,
            } => {
                self.block_for_bits(mask.0, mode, site, observer);
                self.switch(next, observer);
            }
            Event::NotifyWait {
                got,
                mask,
                site,
                mode,
            } => self.take_bits(got.0, mask.0, mode, site, observer),
            Event::NotifyClear { bits, site } => self.clear_bits(bits.0, site, observer),

            Event::Put {
                object,
                level,
                site,
            } => self.use_object(object, Operation::Put, level, context, site, observer),
            Event::Get {
                object,
                level,
                site,
            } => self.use_object(object, Operation::Get, level, context, site, observer),
            Event::Miss {
                object,
                level,
                site,
            } => self.use_object(object, Operation::Miss, level, context, site, observer),

            Event::SpanBegin { .. }
            | Event::SpanEnd { .. }
            | Event::Value { .. }
            | Event::CriticalBegin { .. }
            | Event::CriticalEnd {} => {}
            _ => self.apply_rare(start, context, observer),
        }
        let step = Step {
            event,
            context,
            untraced,
            work,
        };
        observer.event(self, &step);
    }

    #[cold]
    #[inline(never)]
    fn apply_state(&mut self, mut start: &[Word], ticks: u64, observer: &mut impl Observer) {
        if let Some(state) = Record::take(&mut start)
            .ok()
            .and_then(|record| record.state())
        {
            self.restate(&state, ticks, observer);
        }
    }

    /// The cold paths read their record again, so that the loop can keep it in registers.
    #[cold]
    #[inline(never)]
    fn apply_rare(&mut self, mut start: &[Word], context: Context, observer: &mut impl Observer) {
        let Some(event) = Record::take(&mut start)
            .ok()
            .and_then(|record| record.event())
        else {
            return;
        };
        match event {
            Event::Bind {
                object,
                thread,
                bit,
                level,
                ready,
                site,
            } => {
                let object = self.bind(object, thread, bit, level);
                observer.bound(self, object, ready, self.site(site));
            }
            Event::Unbind { object, .. } => {
                let object = self.object_ix(object);
                self.objects[object].binding = Some(None);
            }
            Event::Destroy { object, .. } => {
                let object = self.object_ix(object);
                let object = &mut self.objects[object];
                (object.level, object.owner) = (None, None);
                object.binding = Some(None);
            }
            Event::Fault {
                kind,
                address,
                site,
            } => {
                self.health.faults += 1;
                self.fault = Some(Fault {
                    kind,
                    address,
                    site: self.site(site),
                    context,
                    time: self.now,
                });
            }
            Event::WakeStale {
                thread,
                object,
                site,
            } => self.wake_from(thread, object, WakeResult::Stale, context, site, observer),
            Event::ThreadExit { thread } => {
                let thread = self.exit(thread);
                observer.exited(self, thread);
            }
            Event::PartitionThread { .. }
            | Event::PartitionFault { .. }
            | Event::PartitionStop { .. }
            | Event::PartitionRestart { .. }
            | Event::ObjectReset { .. }
            | Event::Denial { .. } => self.apply_partition(event, observer),
            Event::BudgetOverrun { .. }
            | Event::BudgetReplenish { .. }
            | Event::DeadlineMiss { .. }
            | Event::ShareThrottle { .. }
            | Event::ShareRelease { .. }
            | Event::ThreadThrottle { .. }
            | Event::CriticalOverrun { .. } => self.apply_budget(event, observer),
            _ => self.apply_lifecycle(event),
        }
    }
}
