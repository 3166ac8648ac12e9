//! Compares everything that the model claims to know with the truth at that time.

use emb::WorkState;
use emb_decoder::listing::{self, Field};
use emb_decoder::model::*;
use emb_decoder::snapshot::{self, Snapshot};
use emb_trace_format::{Classes, Event, Lifecycle, ObjectId};

use super::workload::{QUEUES, SEMAPHORES, Sample, Who, Witness, id, items, timers};

/// Deadlines are kept in whole microseconds, and both sides round.
const DEADLINE_SLACK_NS: u64 = 2000;
const RESTATED_WITHIN_NS: u64 = 250_000_000;

pub struct Checker<'a> {
    witness: &'a Witness,
    /// Each with its time.
    snapshots: &'a [(u64, Snapshot)],
    /// Nothing was lost or filtered, so nothing may be unknown.
    whole: bool,
    /// The number, time and content of each event.
    pub events: Vec<(u64, u64, Event)>,
    pub sets: usize,
    pub starts: usize,
    pub ends: usize,
    /// From this time on the link has had room, and the target has been active.
    room_since: u64,
    /// The latest time at which the state was known in full.
    pub last_known: u64,
}

/// The entries from `from` up to, but not at, `to`.
fn between<T>(entries: &[(u64, T)], from: u64, to: u64) -> &[(u64, T)] {
    &entries[entries.partition_point(|e| e.0 < from)..entries.partition_point(|e| e.0 < to)]
}

fn is_all_known(model: &Model) -> bool {
    let thread_is_known = |(_, thread): (_, &Thread)| {
        let queue = &thread.queue;
        let queue_is_known = queue.running.is_some() && queue.unlisted().0 == Some(0);
        thread.state != ThreadState::Unknown
            && thread.bits.word().is_some()
            && (queue_is_known || !thread.is_queue())
    };
    model.is_complete()
        && model.records(Classes::ALL)
        && model.is_exact(model.context())
        && model.threads().iter().all(thread_is_known)
        && model.items().iter().all(|(_, item)| item.timer.is_some())
        && (model.objects().iter()).all(|(_, object)| object.binding.is_some())
}

macro_rules! right_or_unknown {
    ($model:expr, $known:expr, $truth:expr) => {
        if let Some(known) = $known {
            let (what, count) = (stringify!($known), $model.event_count());
            assert_eq!(
                known,
                $truth,
                "{what} after event {count}, before {} ns",
                $model.now()
            );
        }
    };
}

impl<'a> Checker<'a> {
    pub fn new(
        witness: &'a Witness,
        snapshots: &'a [(u64, Snapshot)],
        whole: bool,
        calm_since: u64,
    ) -> Self {
        Self {
            witness,
            snapshots,
            whole,
            events: Vec::new(),
            sets: 0,
            starts: 0,
            ends: 0,
            room_since: calm_since,
            last_known: 0,
        }
    }

    fn is(&self, model: &Model, context: Context, who: Who) -> bool {
        match listing::context(model, context) {
            Field::Name(id) => id == who.exactly || id == who.within && !self.whole,
            _ => !self.whole,
        }
    }

    fn check_time(&self, model: &Model, truths: &[(u64, (ObjectId, u64))], work: Work) {
        let is_it = |(_, (item, ns)): &(u64, (ObjectId, u64))| {
            work.item
                .map_or(!self.whole, |index| model[index].id == *item)
                && work.ns.map_or(!self.whole, |known| known == *ns)
        };
        let truths = between(truths, model.now(), model.now() + 1);
        assert!(
            truths.iter().any(is_it),
            "{work:?} at {} is none of {truths:?}",
            model.now()
        );
    }
}

impl Observer for Checker<'_> {
    fn advance(&mut self, model: &Model, ns: u64) {
        if ns == 0 {
            return;
        }
        let (from, samples) = (model.now() - ns, &self.witness.samples);
        let in_force = &samples[samples.partition_point(|sample| sample.0 <= from) - 1];
        let later = between(samples, from + 1, model.now());
        for (_, sample) in [in_force].into_iter().chain(later) {
            check_sample(model, sample);
        }
        for (time, snapshot) in between(self.snapshots, from, model.now()) {
            check_snapshot(model, snapshot, *time);
        }
        if is_all_known(model) {
            self.last_known = model.now();
        } else {
            let in_time = model.now() <= self.room_since + RESTATED_WITHIN_NS;
            assert!(in_time && !self.whole, "unknown until {} ns", model.now());
        }
    }

    fn cut(&mut self, model: &Model) {
        self.room_since = self.room_since.max(model.now());
    }

    fn event(&mut self, model: &Model, step: &Step) {
        self.events
            .push((model.event_count(), model.now(), step.event));
        match (step.event, step.work) {
            (Event::NotifySet { target, bits, .. }, _) => {
                let is_it = |(_, set): &(u64, (Who, _, _))| {
                    (set.1, set.2) == (target, bits.0) && self.is(model, step.context, set.0)
                };
                let sets = between(&self.witness.sets, model.now(), model.now() + 1);
                assert!(
                    sets.iter().any(is_it),
                    "{step:?} at {} is none of {sets:?}",
                    model.now()
                );
                self.sets += 1;
            }
            (Event::WorkStart { .. } | Event::WorkStartPrompt { .. }, Some(work)) => {
                self.check_time(model, &self.witness.starts, work);
                self.starts += 1;
            }
            (_, Some(work)) => {
                self.check_time(model, &self.witness.ends, work);
                self.ends += 1;
            }
            _ => {}
        }
    }
}

fn check_sample(model: &Model, sample: &Sample) {
    for (queue, length) in QUEUES.iter().zip(sample.lengths) {
        let queue = model
            .threads()
            .find(id(queue))
            .map(|index| &model[index].queue);
        right_or_unknown!(model, queue.and_then(Queue::length), length);
    }
    for (semaphore, count) in SEMAPHORES.iter().zip(sample.counts) {
        let semaphore = model.objects().find(id(semaphore));
        right_or_unknown!(model, semaphore.and_then(|index| model[index].level), count);
    }
    for (timer, armed) in timers().into_iter().zip(sample.armed) {
        let timer = model
            .items()
            .find(timer)
            .and_then(|index| model[index].timer);
        right_or_unknown!(model, timer.map(|timer| timer.is_some()), armed);
    }
    for (item, state) in items().into_iter().zip(sample.items) {
        let place = model
            .items()
            .find(id(item))
            .and_then(|index| model.place(index));
        let known = place.map(|place| match place {
            Place::Idle => WorkState::Idle,
            Place::Pending(_) => WorkState::Pending,
            Place::Running(_) if state == WorkState::Resubmitted => state,
            Place::Running(_) => WorkState::Running,
        });
        right_or_unknown!(model, known, state);
    }
}

fn check_snapshot(model: &Model, truth: &Snapshot, time: u64) {
    assert!(truth.is_sound(), "{truth:?}");
    if truth.current == truth.next {
        right_or_unknown!(
            model,
            model.running_thread().map(|t| model[t].id),
            truth.current
        );
    }
    right_or_unknown!(model, model.scheduler_locked(), truth.scheduler_locked);
    for (_, thread) in model.threads().iter() {
        check_thread(model, thread, truth.thread(thread.id).unwrap());
        if let Some(queue) = truth.queues.iter().find(|queue| queue.id == thread.id) {
            check_queue(model, &thread.queue, queue, |age| {
                time - truth.nanos(age.unwrap())
            });
        }
    }
    for (_, object) in model.objects().iter() {
        let truth = truth.objects.iter().find(|truth| truth.id == object.id);
        let binding = object
            .binding
            .map(|b| b.map(|b| (model[b.thread].id, b.bit)));
        right_or_unknown!(model, binding, truth.and_then(|truth| truth.binding));
        let owner = object.owner.map(|owner| owner.map(|owner| model[owner].id));
        right_or_unknown!(model, owner, truth.and_then(|truth| truth.owner));
    }
    for timer in &truth.timers {
        let item = model.items().find(timer.item.id);
        if let Some(armed) = item.and_then(|item| model[item].timer.flatten()) {
            // One that is overdue expires as soon as it can.
            let due = time + timer.due_in.max(0) as u64;
            assert!(
                armed.due.max(time).abs_diff(due) <= DEADLINE_SLACK_NS,
                "{armed:?} is due at {due}"
            );
            assert_eq!(armed.period, timer.period.unwrap_or(0));
        }
    }
}

fn check_thread(model: &Model, thread: &Thread, truth: &snapshot::Thread) {
    right_or_unknown!(
        model,
        Some(thread.bits.pending),
        truth.pending & thread.bits.known
    );
    right_or_unknown!(model, thread.suspended, truth.suspended);
    right_or_unknown!(model, thread.base_priority, truth.base_priority);
    right_or_unknown!(model, thread.priority, truth.priority);
    let state = match thread.state {
        ThreadState::Unknown => None,
        ThreadState::Unstarted => Some((Lifecycle::Unstarted, None)),
        ThreadState::Terminated => Some((Lifecycle::Terminated, None)),
        ThreadState::Ready { .. } => Some((Lifecycle::Started, None)),
        ThreadState::Blocked(wait) => {
            let object = wait.object.map(|object| model[object].id);
            let bits = (wait.mask != 0).then_some((wait.mask, wait.mode));
            Some((Lifecycle::Started, Some((wait.reason, object, bits))))
        }
    };
    let wait = truth.wait.map(|wait| (wait.reason, wait.object, wait.bits));
    right_or_unknown!(model, state, (truth.lifecycle, wait));
    for truth in &truth.setters {
        let Some(setter) = thread.bits.setter(truth.bit) else {
            continue;
        };
        right_or_unknown!(model, Some(setter.via.map(|via| model[via].id)), truth.via);
        right_or_unknown!(
            model,
            Some(setter.site.id).filter(|site| site.0 != 0),
            truth.site
        );
        // The kernel keeps a timer callback's interrupt, and the trace may not show a queue's item.
        let context = match setter.context {
            Context::Interrupt(irq) => Some(model[irq].id),
            Context::Item(item) => Some(model[item].id),
            Context::Thread(index) if model[index].role.is_some() && !model[index].is_queue() => {
                Some(model[index].id)
            }
            _ => None,
        };
        right_or_unknown!(model, context, truth.context);
    }
}

fn check_queue(
    model: &Model,
    queue: &Queue,
    truth: &snapshot::Queue,
    time_of: impl Fn(Option<u64>) -> u64,
) {
    let running = queue
        .running
        .map(|running| running.map(|running| model[running.item].id));
    right_or_unknown!(model, running, truth.running.map(|(item, _)| item.id));
    if let (Some(Some(running)), Some((item, age))) = (queue.running, truth.running) {
        right_or_unknown!(model, running.since, time_of(age));
        right_or_unknown!(
            model,
            running.resubmitted.and_then(|s| s.time),
            time_of(item.age)
        );
    }
    let (front, listed) = (queue.unlisted().1, queue.pending().len());
    let unlisted = truth
        .pending
        .len()
        .checked_sub(listed)
        .expect("a ghost is listed");
    let truths = truth.pending[..front]
        .iter()
        .chain(&truth.pending[front + unlisted..]);
    for (pending, truth) in queue.pending().zip(truths) {
        right_or_unknown!(model, Some(model[pending.item].id), truth.id);
        right_or_unknown!(model, pending.time, time_of(truth.age));
    }
}
