//! Which thread should run: fixed priorities, first come first served among equals.
//!
//! A thread that preempts is pushed on a stack, and popped when it blocks. That is the usual life
//! of an event-driven thread, costs a few instructions, and leaves a preempted thread ahead of its
//! peers. Threads that must wait their turn go in one queue for each priority.
//!
//! Priorities rise strictly up the stack, and no queued thread outranks its top. While the scheduler
//! is locked, the top is the lock's holder whatever its priority.
//!
//! With shares there are two bands of those priorities, and throttled threads are in the lower.

#[cfg(any(not(target_os = "none"), emb_isolated))]
pub(crate) mod invariants;

use core::cell::Cell;
use core::{iter, ptr};

use crate::config::{BUDGETS, PRIORITIES};
use crate::kernel::kernel;
use crate::list::List;
use crate::lock::{Locked, Shared};
use crate::thread::IDLE;
use crate::{Thread, port, temporal};

/// A priority, or one of the two values outside their range.
pub(crate) type Rank = i16;
pub(crate) const IDLE_RANK: Rank = -1;
const LOCKED_RANK: Rank = Rank::MAX;
const RANKS: usize = PRIORITIES << BUDGETS as usize;
const WORDS: usize = RANKS.div_ceil(32);

#[repr(C)]
pub(crate) struct Ready {
    /// The thread that should run.
    pub(crate) top: Cell<&'static Thread>,
    /// What a thread must outrank to preempt.
    threshold: Cell<Rank>,
    /// The depth of the scheduler lock. The kernel holds it until it starts.
    pub(crate) locks: Cell<u16>,
    /// One bit for each priority that has a thread queued; with more than 32, for each word of those.
    occupied: Cell<u32>,
}

struct Queues {
    words: [Cell<u32>; if WORDS > 1 { WORDS } else { 0 }],
    threads: [List<Thread>; RANKS],
}

/// Apart from the kernel's state because it starts as zeros, and so takes no flash.
static QUEUES: Shared<Queues> = Shared::new(Queues {
    words: [const { Cell::new(0) }; _],
    threads: [const { List::new() }; _],
});

impl Ready {
    pub(crate) const fn new() -> Self {
        Self {
            top: Cell::new(&IDLE),
            threshold: Cell::new(LOCKED_RANK),
            locks: Cell::new(1),
            occupied: Cell::new(0),
        }
    }
}

#[inline(always)]
fn ready(lock: Locked<'_>) -> &Ready {
    &kernel(lock).ready
}

#[inline(always)]
pub(crate) fn top(lock: Locked<'_>) -> &'static Thread {
    ready(lock).top.get()
}

/// What orders `thread` among the ready threads.
#[inline(always)]
fn rank(lock: Locked<'_>, thread: &'static Thread) -> Rank {
    thread.state(lock).priority.get() + temporal::band(lock, thread)
}

/// Makes `thread` ready, behind its peers, unless it is suspended or held.
#[cfg_attr(emb_small, inline(never))]
#[cfg_attr(not(emb_small), inline(always))]
pub(crate) fn add(lock: Locked<'_>, thread: &'static Thread) {
    if thread.is_stopped(lock) {
        core::hint::cold_path();
    } else if rank(lock, thread) > ready(lock).threshold.get() {
        push(lock, thread, top(lock));
        port::request_switch();
    } else {
        enqueue(lock, thread, List::push_back);
    }
}

/// Takes out `thread`, which is ready, and returns the thread that should run now.
#[cfg_attr(emb_small, inline(never))]
#[cfg_attr(not(emb_small), inline(always))]
pub(crate) fn remove(lock: Locked<'_>, thread: &'static Thread) -> &'static Thread {
    if !ptr::eq(top(lock), thread) {
        remove_buried(lock, thread);
        return top(lock);
    }
    let next = thread.state(lock).below.get();
    port::request_switch();
    ready(lock).top.set(next);
    ready(lock).threshold.set(rank(lock, next));
    if ready(lock).occupied.get() == 0 {
        next
    } else {
        promote(lock)
    }
}

#[cold]
fn remove_buried(lock: Locked<'_>, thread: &'static Thread) {
    rearrange(lock, &|| dequeue(lock, thread));
}

/// Gives `thread`, which is ready, another priority, and a place `ahead` of its new peers or behind.
pub(crate) fn change_priority(lock: Locked<'_>, thread: &'static Thread, new: Rank, ahead: bool) {
    let (ready, state) = (ready(lock), thread.state(lock));
    // The usual case for a mutex's owner: it is at the top, and the stack stays in order.
    if ptr::eq(top(lock), thread)
        && new + temporal::band(lock, thread) > rank(lock, state.below.get())
    {
        state.priority.set(new);
        if ready.locks.get() == 0 {
            choose_again(lock);
        }
        return;
    }
    rearrange(lock, &|| {
        dequeue(lock, thread);
        state.priority.set(new);
        enqueue(
            lock,
            thread,
            if ahead {
                List::push_front
            } else {
                List::push_back
            },
        );
    });
}

/// Puts `thread`, which is ready, behind its peers.
pub(crate) fn rotate(lock: Locked<'_>, thread: &'static Thread) {
    requeue(lock, thread, || ());
}

/// Puts `thread`, which is ready, behind the peers that it has after `change`.
#[inline(always)]
pub(crate) fn requeue(lock: Locked<'_>, thread: &'static Thread, change: impl Fn()) {
    rearrange(lock, &|| {
        dequeue(lock, thread);
        change();
        enqueue(lock, thread, List::push_back);
    });
}

/// The ready threads of the same rank as `thread`, in the order that they would run.
pub(crate) fn peers(
    lock: Locked<'_>,
    thread: &'static Thread,
) -> impl Iterator<Item = &'static Thread> {
    let wanted = rank(lock, thread);
    let preempted = stack(lock).filter(move |&other| rank(lock, other) == wanted);
    preempted.chain(queue(lock, wanted as usize).iter(lock))
}

/// The top, and the threads beneath it down to the idle thread.
fn stack(lock: Locked<'_>) -> impl Iterator<Item = &'static Thread> {
    iter::successors(Some(top(lock)), move |&thread| {
        (!ptr::eq(thread, &IDLE)).then(|| thread.state(lock).below.get())
    })
}

/// Takes one level of the scheduler lock for the current thread.
pub(crate) fn lock_scheduler(lock: Locked<'_>) {
    ready(lock).locks.update(|depth| depth + 1);
    if ptr::eq(top(lock), kernel(lock).current.get()) {
        ready(lock).threshold.set(LOCKED_RANK);
    } else {
        // A switch was asked for while interrupts were masked; it has to wait now.
        rearrange(lock, &|| ());
    }
}

/// Releases one level of it.
pub(crate) fn unlock_scheduler(lock: Locked<'_>) {
    let ready = ready(lock);
    ready.locks.update(|depth| depth - 1);
    if ready.locks.get() == 0 {
        choose_again(lock);
    }
}

/// Lets a queued thread preempt the top, whose threshold has changed.
#[inline(always)]
fn choose_again(lock: Locked<'_>) {
    let ready = ready(lock);
    ready.threshold.set(rank(lock, top(lock)));
    if ready.occupied.get() != 0 && !ptr::eq(top(lock), promote(lock)) {
        port::request_switch();
    }
}

/// Moves every ready thread to the queues, lets `change` work on them, and chooses again.
/// It takes time in proportion to the number of preempted threads.
fn rearrange(lock: Locked<'_>, change: &dyn Fn()) {
    let (ready, current) = (ready(lock), kernel(lock).current.get());
    let before = ready.top.replace(&IDLE);
    let mut thread = before;
    while !ptr::eq(thread, &IDLE) {
        enqueue(lock, thread, List::push_front);
        thread = thread.state(lock).below.get();
    }
    change();
    ready.threshold.set(IDLE_RANK);
    if ready.locks.get() != 0 {
        if !ptr::eq(current, &IDLE) {
            dequeue(lock, current);
            push(lock, current, &IDLE);
        }
        ready.threshold.set(LOCKED_RANK);
    } else if ready.occupied.get() != 0 {
        promote(lock);
    }
    // A switch that this has interrupted may be on its way to the thread that was on top.
    if !ptr::eq(top(lock), current) || !ptr::eq(top(lock), before) {
        port::request_switch();
    }
}

#[inline(always)]
fn push(lock: Locked<'_>, thread: &'static Thread, below: &'static Thread) {
    thread.state(lock).below.set(below);
    ready(lock).top.set(thread);
    ready(lock).threshold.set(rank(lock, thread));
}

/// Pushes the most urgent queued thread if it outranks the top, and returns the top. One is queued.
#[inline(never)]
fn promote(lock: Locked<'_>) -> &'static Thread {
    let mut priority = highest(ready(lock).occupied.get());
    if let Some(word) = QUEUES.get(lock).words.get(priority) {
        priority = priority * 32 + highest(word.get());
    }
    if priority as Rank > ready(lock).threshold.get()
        && let Some(thread) = queue(lock, priority).first()
    {
        dequeue(lock, thread);
        push(lock, thread, top(lock));
    }
    top(lock)
}

#[inline(always)]
fn highest(word: u32) -> usize {
    // Armv6-M has no instruction for this, and the library's routine is larger than a few turns are slow.
    if cfg!(emb_baseline) && RANKS <= 8 {
        return (1..RANKS).take_while(|bit| word >> bit != 0).count();
    }
    (word | 1).ilog2() as usize
}

fn queue(lock: Locked<'_>, priority: usize) -> &List<Thread> {
    &QUEUES.get(lock).threads[priority % RANKS]
}

/// Queues `thread` at the end that `put` chooses.
#[inline(never)]
fn enqueue(
    lock: Locked<'_>,
    thread: &'static Thread,
    put: fn(&List<Thread>, Locked<'_>, &'static Thread),
) {
    let priority = rank(lock, thread) as usize;
    put(queue(lock, priority), lock, thread);
    let mut bit = priority;
    if let Some(word) = QUEUES.get(lock).words.get(priority / 32) {
        word.update(|word| word | 1 << (priority % 32));
        bit = priority / 32;
    }
    ready(lock).occupied.update(|word| word | 1 << (bit % 32));
}

/// Takes `thread` out of its queue.
fn dequeue(lock: Locked<'_>, thread: &'static Thread) {
    let priority = rank(lock, thread) as usize;
    queue(lock, priority).remove(lock, thread);
    if queue(lock, priority).first().is_some() {
        return;
    }
    let mut bit = priority;
    if let Some(word) = QUEUES.get(lock).words.get(priority / 32) {
        word.update(|word| word & !(1 << (priority % 32)));
        if word.get() != 0 {
            return;
        }
        bit = priority / 32;
    }
    ready(lock)
        .occupied
        .update(|word| word & !(1 << (bit % 32)));
}
