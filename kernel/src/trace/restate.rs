//! A round of state records. Each record has a masked section of its own.

use core::ptr;

use emb_trace_format::descriptor::WorkState;
use emb_trace_format::state::MAX_RESTATED_ITEMS;
use emb_trace_format::{BitMask, Classes, Lifecycle, Nanos, State, Ticks, WaitMode};

use super::{Traced, counter, tracer};
use crate::kernel::kernel;
use crate::lock::{Locked, masked};
use crate::object::Object;
#[cfg(emb_isolated)]
use crate::partition::Partition;
use crate::time::clock;
use crate::time::deadline::Deadline;
use crate::{Bits, Thread, WorkQueue, config, port};

/// How much of a stack one step reads, with interrupts unmasked.
const SCAN_WORDS: u32 = 64;
/// Room for the longest record, or for a queue and its first few items.
const STEP_BYTES: u32 = 96;
const INTERRUPT_WORDS: u32 = config::MOST_INTERRUPTS.div_ceil(32) as u32;

/// What a round states next.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Begin,
    #[cfg(emb_isolated)]
    Partition(&'static Partition),
    /// A thread, whose stack is untouched below this word.
    Thread(&'static Thread, u32),
    /// A thread's budget, deadline and share, from this record up.
    #[cfg(emb_budgets)]
    Limits(&'static Thread, u32),
    /// The setters of a thread, from this bit up.
    Setters(&'static Thread, u32),
    Queue(&'static Thread),
    Object(&'static Object),
    Timer(&'static Deadline),
    /// The untraced ones among these 32 interrupts.
    Interrupts(u32),
    End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    NoRound,
    Made,
    NoRoom,
    Finished,
}

/// Takes the next step of the round.
pub(super) fn step() -> Progress {
    let mut stack_used = 0;
    let step = masked(|lock| tracer(lock).service.step.get());
    if let Some(Step::Thread(thread, word)) = step {
        let stack = masked(|lock| thread.state(lock).stack.get());
        let Some(used) = stack.used(word as usize..(word + SCAN_WORDS) as usize) else {
            masked(|lock| go_on(lock, Step::Thread(thread, word + SCAN_WORDS)));
            return Progress::Made;
        };
        stack_used = used as u32;
    }
    let (progress, count) = masked(|lock| {
        let progress = state_one(lock, stack_used);
        (progress, tracer(lock).recorder.count() as u32)
    });
    if let (Some(Step::Queue(thread)), Progress::Made) = (step, progress) {
        list_pending(thread, count);
    }
    progress
}

fn go_on(lock: Locked<'_>, step: Step) {
    tracer(lock).service.step.set(Some(step));
}

#[inline(always)]
fn send(lock: Locked<'_>, state: State) -> bool {
    tracer(lock).recorder.restate(lock, counter(lock), state)
}

fn state_one(lock: Locked<'_>, stack_used: u32) -> Progress {
    let (kernel, recorder) = (kernel(lock), &tracer(lock).recorder);
    // Read again, because a timer that expired meanwhile has moved the round on.
    let Some(step) = tracer(lock).service.step.get() else {
        return Progress::NoRound;
    };
    if !recorder.has_room_to_restate(lock, counter(lock), STEP_BYTES) {
        return Progress::NoRoom;
    }
    let next = match step {
        Step::Begin => {
            let scheduler_locked = kernel.ready.locks.get() != 0;
            send(lock, State::Begin { scheduler_locked });
            cfg_select! {
                emb_isolated => partitions_from(lock, kernel.partitions.get()),
                _ => threads_from(lock, kernel.threads.get()),
            }
        }
        #[cfg(emb_isolated)]
        Step::Partition(partition) => {
            send(lock, partition_state(lock, partition));
            partitions_from(lock, partition.state(lock).next.get())
        }
        Step::Thread(thread, _) => {
            #[cfg(emb_isolated)]
            let stack_used = state_home(lock, thread, stack_used);
            send(lock, thread_state(lock, thread, stack_used));
            cfg_select! {
                emb_budgets => Step::Limits(thread, 0),
                _ => Step::Setters(thread, 0),
            }
        }
        #[cfg(emb_budgets)]
        Step::Limits(thread, from) => limits(lock, thread, from),
        Step::Setters(thread, from) => setters(lock, thread, from),
        Step::Queue(thread) => {
            if let Some(queue) = live_queue(lock, thread) {
                (queue.state(lock).restate)(lock, queue);
            }
            threads_from(lock, thread.state(lock).next_started.get())
        }
        Step::Object(object) => {
            let state = object.state(lock);
            let record = State::Object {
                object: object.id(lock),
                level: object.level(lock),
                owner: state.owner.get().id(lock),
                thread: state.bound.get().id(lock),
                bit: state.bound_bit.get().into(),
            };
            send(lock, record);
            objects_from(lock, state.next_listed.get())
        }
        Step::Timer(deadline) => timer(lock, deadline),
        Step::Interrupts(from) => interrupts(lock, from),
        Step::End => {
            send(lock, State::End {});
            tracer(lock).service.step.set(None);
            return Progress::Finished;
        }
    };
    go_on(lock, next);
    Progress::Made
}

#[cfg(emb_isolated)]
fn partitions_from(lock: Locked<'_>, partition: Option<&'static Partition>) -> Step {
    partition.map_or_else(
        || threads_from(lock, kernel(lock).threads.get()),
        Step::Partition,
    )
}

#[cfg(emb_isolated)]
fn partition_state(lock: Locked<'_>, partition: &'static Partition) -> State {
    let state = partition.state(lock);
    let fault = state.last_fault.get();
    State::Partition {
        partition: partition.id(lock),
        state: state.run.get(),
        generation: state.generation.get(),
        faults: state.faults.get(),
        denials: state.denials.get(),
        thread: fault.thread.id(lock),
        kind: fault.kind,
        pc: fault.pc,
        address: fault.address,
        consumed: Nanos(fault.consumed_ns),
        site: fault.site_id,
    }
}

/// States the partition of `thread`. Returns `stack_used`, unless a restart may have wiped that stack.
#[cfg(emb_isolated)]
fn state_home(lock: Locked<'_>, thread: &'static Thread, stack_used: u32) -> u32 {
    let Some(home) = thread.state(lock).home.partition.get() else {
        return stack_used;
    };
    let (thread, partition) = (thread.id(lock), home.id(lock));
    send(lock, State::ThreadPartition { thread, partition });
    if home.runs(lock) { stack_used } else { 0 }
}

fn threads_from(lock: Locked<'_>, thread: Option<&'static Thread>) -> Step {
    match thread {
        Some(thread) => Step::Thread(thread, 0),
        None => objects_from(lock, kernel(lock).objects.get()),
    }
}

fn objects_from(lock: Locked<'_>, object: Option<&'static Object>) -> Step {
    object.map_or_else(|| timers_from(kernel(lock).deadlines.first()), Step::Object)
}

fn timers_from(deadline: Option<&'static Deadline>) -> Step {
    deadline.map_or(Step::Interrupts(0), Step::Timer)
}

#[allow(clippy::useless_conversion, reason = "the word's width is configured")]
#[inline(always)]
fn thread_state(lock: Locked<'_>, thread: &'static Thread, stack_used: u32) -> State {
    let state = thread.state(lock);
    let (object, bits) = (state.waits_on.get(), &state.notifications);
    State::Thread {
        thread: thread.id(lock),
        role: state.role,
        lifecycle: state.lifecycle.get(),
        suspended: state.suspended.get(),
        base: state.base_priority.get().into(),
        effective: state.priority.get().max(0) as u32,
        reason: thread.wait_reason(lock),
        object: object.id(lock),
        holder: object.and_then(|it| it.state(lock).owner.get()).id(lock),
        pending: BitMask(bits.pending.get().into()),
        awaited: BitMask(bits.mode.get().map_or(0, |_| bits.awaited.get().into())),
        mode: bits.mode.get().unwrap_or(WaitMode::AnyClear),
        stack_size: state.stack.get().bytes as u32,
        stack_used,
    }
}

#[allow(clippy::useless_conversion, reason = "the word's width is configured")]
fn setters(lock: Locked<'_>, thread: &'static Thread, from: u32) -> Step {
    let state = thread.state(lock);
    let pending = u32::from(state.notifications.pending.get());
    let Some(bit) = (from..Bits::APPLICATION_COUNT).find(|bit| pending >> bit & 1 != 0) else {
        return match live_queue(lock, thread) {
            Some(_) => Step::Queue(thread),
            None => threads_from(lock, state.next_started.get()),
        };
    };
    if let Some(record) = state.notifications.setters.state(thread.id(lock), bit) {
        send(lock, record);
    }
    Step::Setters(thread, bit + 1)
}

#[cfg(emb_budgets)]
fn limits(lock: Locked<'_>, thread: &'static Thread, from: u32) -> Step {
    use crate::temporal::restate::{RECORDS, record};
    let next = (from..RECORDS).find_map(|index| Some((index, record(lock, thread, index)?)));
    let Some((index, record)) = next else {
        return setters(lock, thread, 0);
    };
    send(lock, record);
    Step::Limits(thread, index + 1)
}

fn live_queue(lock: Locked<'_>, thread: &'static Thread) -> Option<&'static WorkQueue> {
    let state = thread.state(lock);
    let started = state.lifecycle.get() == Lifecycle::Started;
    state.queue.get().filter(|_| started)
}

/// States a queue. It is reached through the queue, so firmware with none links none of it.
pub(crate) fn restate_queue(lock: Locked<'_>, queue: &'static WorkQueue) {
    let (state, now) = (queue.state(lock), clock::stamp(lock));
    let running = queue.thread.state(lock).running_item.get();
    let again = running.filter(|work| work.item(lock).state.get() == WorkState::Resubmitted);
    let since = |then: Option<u64>| Ticks(then.map_or(0, |then| now.ticks.wrapping_sub(then)));
    let record = State::Queue {
        queue: queue.id(lock),
        length: state.length.get(),
        running: running.id(lock),
        running_for: since(running.map(|_| state.started_at.get())),
        resubmitted: again.is_some(),
        resubmitted_for: since(again.map(|work| work.item(lock).submitted_at.get())),
        max_length: state.max_length.get(),
        max_latency: Ticks(state.max_latency.get()),
        max_duration: Ticks(state.max_duration.get()),
        longest_item: state.longest_item.get().id(lock),
    };
    tracer(lock).recorder.restate(lock, now.counter, record);
}

/// Names the items of the queue just restated, for as long as the event count shows it unchanged.
fn list_pending(thread: &'static Thread, count: u32) {
    let mut listed = None;
    for _ in 0..MAX_RESTATED_ITEMS {
        listed = masked(|lock| {
            let recorder = &tracer(lock).recorder;
            let items = &live_queue(lock, thread)?.state(lock).items;
            let work = listed.map_or(items.first(), |last| items.after(lock, last))?;
            let unchanged = recorder.count() as u32 == count
                && recorder.classes::<Locked<'_>>().contains(Classes::WORK);
            if !unchanged || !recorder.has_room_to_restate(lock, counter(lock), 0) {
                return None;
            }
            let now = clock::stamp(lock);
            let record = State::PendingItem {
                item: work.id(lock),
                age: Ticks(now.ticks.wrapping_sub(work.item(lock).submitted_at.get())),
            };
            recorder.restate(lock, now.counter, record).then_some(work)
        });
        if listed.is_none() {
            return;
        }
    }
}

fn timer(lock: Locked<'_>, deadline: &'static Deadline) -> Step {
    if let Some(owner) = deadline.0.get(lock).owner.get() {
        owner.restate(lock);
    }
    timers_from(kernel(lock).deadlines.after(lock, deadline))
}

/// States an armed timer. It is reached through the timer, so firmware with none links none of it.
pub(crate) fn restate_timer(lock: Locked<'_>, timer: &'static crate::Timer) {
    let record = State::Timer {
        item: timer.id(lock),
        queue: timer.state(lock).queue.get().id(lock),
        due_in: Nanos((timer.deadline.at(lock) - clock::now(lock)).as_nanos()),
        period: Nanos(timer.state(lock).period.get().as_nanos()),
    };
    send(lock, record);
}

/// Keeps the round's place in the list. The timer is stated first, as it may come back behind that place.
#[inline(always)]
pub(crate) fn deadline_leaves(lock: Locked<'_>, deadline: &'static Deadline) {
    if matches!(tracer(lock).service.step.get(), Some(Step::Timer(next)) if ptr::eq(next, deadline))
    {
        core::hint::cold_path();
        go_on(lock, timer(lock, deadline));
    }
}

/// Outside a round too: even a trace that nobody was reading must show whose time it cannot see.
#[inline(never)]
pub(crate) fn list_untraced(lock: Locked<'_>) {
    let mut step = Step::Interrupts(0);
    while let Step::Interrupts(from) = step {
        step = interrupts(lock, from);
    }
}

fn interrupts(lock: Locked<'_>, from: u32) -> Step {
    let untraced = (from..INTERRUPT_WORDS).map(|word| (word, port::untraced_interrupts(word)));
    let Some((word, mask)) = { untraced }.find(|&(_, mask)| mask != 0) else {
        return Step::End;
    };
    let first = 16 + 32 * word;
    send(lock, State::UntracedInterrupts { first, mask });
    Step::Interrupts(word + 1)
}
