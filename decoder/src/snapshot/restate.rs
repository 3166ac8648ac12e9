//! A snapshot as the records with which a target restates itself.

use emb_trace_format::descriptor::WorkState;
use emb_trace_format::{BitMask, Nanos, ObjectId, State, Ticks, WaitMode, WaitReason};

use super::{Consistency, Partition, Queue, Snapshot, Thread};
use crate::input::Restatement;

impl Snapshot {
    /// The snapshot as the model takes it at late attach. `None` unless it is consistent and the
    /// target traces. With a broken list the round has no end, so nothing missing is taken as absent.
    pub fn restatement(&self) -> Option<Restatement> {
        let recorder = self
            .recorder
            .filter(|_| self.consistency == Consistency::Consistent)?;
        let mut records = self.states();
        if !self.problems.is_empty() {
            records.pop();
        }
        Some(Restatement {
            build_id: recorder.build_id,
            boot: recorder.boot,
            hz: self.hz,
            classes: recorder.classes,
            count: recorder.count,
            time: self.now,
            thread: self.next,
            exception: recorder.exception,
            open_checksum: recorder.open_checksum.filter(|_| !recorder.spilling),
            records,
        })
    }

    /// One whole round of state records, with every pending item. They are true after
    /// [`RecorderState::count`](super::RecorderState::count) events, if the snapshot [is sound](Self::is_sound).
    pub fn states(&self) -> Vec<State> {
        let mut states = vec![State::Begin {
            scheduler_locked: self.scheduler_locked,
        }];
        states.extend(self.partitions.iter().map(Partition::state));
        for thread in &self.threads {
            states.extend(thread.partition.map(|partition| State::ThreadPartition {
                thread: thread.id,
                partition,
            }));
            states.push(thread_state(thread));
            states.extend(thread.account.iter().flat_map(|it| it.states(thread.id)));
            states.extend(thread.setters.iter().map(|setter| State::BitSetter {
                thread: thread.id,
                bit: setter.bit,
                context: setter.context,
                via: setter.via.unwrap_or_default(),
                site: setter.site,
            }));
        }
        for queue in &self.queues {
            states.push(queue_state(queue));
            states.extend(queue.pending.iter().map_while(|item| {
                Some(State::PendingItem {
                    item: item.id,
                    age: Ticks(item.age?),
                })
            }));
        }
        let live = self.objects.iter().filter(|object| !object.destroyed);
        states.extend(live.map(|object| {
            let (thread, bit) = object.binding.unwrap_or_default();
            State::Object {
                object: object.id,
                level: object.level,
                owner: object.owner.unwrap_or_default(),
                thread,
                bit,
            }
        }));
        states.extend(self.timers.iter().map(|timer| State::Timer {
            item: timer.item.id,
            queue: timer.queue.unwrap_or_default(),
            due_in: Nanos(timer.due_in.max(0) as u64),
            period: Nanos(timer.period.unwrap_or(0)),
        }));
        states.push(State::End {});
        states
    }
}

fn thread_state(thread: &Thread) -> State {
    let wait = thread.wait;
    let (awaited, mode) = (wait.and_then(|wait| wait.bits)).unwrap_or((0, WaitMode::AnyClear));
    State::Thread {
        thread: thread.id,
        role: thread.role,
        lifecycle: thread.lifecycle,
        suspended: thread.suspended,
        base: thread.base_priority,
        effective: thread.priority,
        reason: wait.map_or(WaitReason::None, |wait| wait.reason),
        object: wait.and_then(|wait| wait.object).unwrap_or_default(),
        holder: wait.and_then(|wait| wait.holder).unwrap_or_default(),
        pending: BitMask(thread.pending),
        awaited: BitMask(awaited),
        mode,
        stack_size: (thread.stack.end - thread.stack.start) as u32,
        stack_used: 0,
    }
}

fn queue_state(queue: &Queue) -> State {
    let running = queue.running.map(|(item, _)| item);
    let ticks = |ticks: Option<u64>| Ticks(ticks.unwrap_or(0));
    State::Queue {
        queue: queue.id,
        length: queue.length,
        running: running.map_or(ObjectId::NONE, |item| item.id),
        running_for: ticks(queue.running.and_then(|(_, ticks)| ticks)),
        resubmitted: running.is_some_and(|item| item.state == WorkState::Resubmitted),
        resubmitted_for: ticks(running.and_then(|item| item.age)),
        max_length: queue.max_length.unwrap_or(0),
        max_latency: ticks(queue.max_latency),
        max_duration: ticks(queue.max_duration),
        longest_item: queue.longest_item.unwrap_or_default(),
    }
}
