//! What is true of the kernel's state whenever its lock is free.

use core::{iter, ptr};

use emb_trace_format::{Lifecycle, ObjectType, ThreadRole, WaitMode, WaitReason};

use crate::kernel::kernel;
use crate::list::is;
use crate::lock::{Locked, masked};
use crate::object::Object;
use crate::priority::owned;
use crate::time::deadline::are_in_order;
use crate::{EventFlags, Thread, WorkQueue, WorkState, ready, temporal};

/// Checks the kernel's state against its own rules. Pass it to [`Sim::on_unmask`](crate::sim::Sim::on_unmask)
/// to do so after every step.
///
/// # Panics
/// If one is broken, which is a bug in the kernel.
pub fn assert_invariants() {
    masked(|lock| {
        ready::invariants::check(lock);
        for thread in iter::successors(kernel(lock).threads.get(), |&thread| {
            thread.state(lock).next_started.get()
        }) {
            let places = ready::invariants::threads(lock)
                .filter(|&other| ptr::eq(other, thread))
                .count();
            assert!(
                places == usize::from(thread.is_ready(lock)),
                "a thread's state and the ready threads disagree"
            );
            check_wait(lock, thread);
            check_priority(lock, thread);
            temporal::invariants::check(lock, thread);
            check_object(lock, &thread.object);
            if let Some(queue) = thread.state(lock).queue.get() {
                check_queue(lock, queue);
            }
        }
        for object in iter::successors(kernel(lock).objects.get(), |&object| {
            object.state(lock).next_listed.get()
        }) {
            check_object(lock, object);
        }
        assert!(
            kernel(lock)
                .deadlines
                .iter(lock)
                .is_sorted_by(|first, second| are_in_order(lock, first.at(lock), second.at(lock))),
            "the deadlines are out of order"
        );
    });
}

fn check_wait(lock: Locked<'_>, thread: &'static Thread) {
    let state = thread.state(lock);
    let (bits, reason) = (&state.notifications, thread.wait_reason(lock));
    match (reason, state.waits_on.get()) {
        (WaitReason::Notify, None) => {
            let got = bits
                .mode
                .get()
                .map(|mode| mode.satisfied(bits.pending.get() as _, bits.awaited.get() as _));
            assert!(
                bits.awaited.get() != 0 && got == Some(0),
                "a thread waits for bits that it has"
            );
        }
        (WaitReason::Sleep, None) => assert!(
            thread.deadline.is_armed(lock),
            "a thread sleeps with no deadline"
        ),
        (WaitReason::None | WaitReason::Work, None) => {}
        (WaitReason::None, Some(_)) | (_, None) => {
            panic!("a thread's reason to wait and its object disagree")
        }
        (_, Some(object)) => assert!(
            object
                .state(lock)
                .waiters
                .iter(lock)
                .any(|other| ptr::eq(other, thread)),
            "a waiter is not in its object's list"
        ),
    }
    if state.lifecycle.get() == Lifecycle::Terminated {
        assert!(
            !thread.deadline.is_armed(lock) && state.owned.get().is_none(),
            "a terminated thread has a deadline or a mutex"
        );
    } else {
        assert!(
            reason == WaitReason::Notify || bits.awaited.get() == 0,
            "bits could end a wait that is not for them"
        );
    }
}

fn check_priority(lock: Locked<'_>, thread: &'static Thread) {
    let state = thread.state(lock);
    let mut due = temporal::own_rank(lock, thread);
    for mutex in owned(lock, thread).map(|mutex| mutex.state(lock)) {
        assert!(
            is(mutex.owner.get(), thread),
            "a thread lists another's mutex"
        );
        due = due.max(mutex.options.ceiling.get().into());
        mutex
            .waiters
            .iter(lock)
            .for_each(|waiter| due = due.max(waiter.state(lock).priority.get()));
    }
    assert!(
        state.role == ThreadRole::Idle || state.priority.get() == due,
        "a thread's priority is not that of its mutexes' waiters"
    );
}

fn check_object(lock: Locked<'_>, object: &'static Object) {
    let state = object.state(lock);
    let (of, level, capacity) = (state.of.get(), state.level.get(), state.capacity.get());
    let waiters = || state.waiters.iter(lock);
    assert!(level <= capacity, "an object is over its capacity");
    assert!(
        state.options.fifo
            || waiters().is_sorted_by_key(|waiter| -waiter.state(lock).priority.get()),
        "the waiters are out of order"
    );
    if of == ObjectType::Mutex {
        let listed = state
            .owner
            .get()
            .is_some_and(|owner| owned(lock, owner).any(|mutex| ptr::eq(mutex, object)));
        assert!(
            listed == (level != 0),
            "a mutex's depth and its owner disagree"
        );
    } else {
        assert!(
            !state.destroyed.get() || waiters().count() == 0,
            "a thread waits on a destroyed object"
        );
    }
    assert!(
        of != ObjectType::Barrier || level as usize == waiters().count(),
        "a barrier has miscounted"
    );
    for waiter in waiters() {
        assert!(
            is(waiter.state(lock).waits_on.get(), object),
            "an object lists a thread that does not wait on it"
        );
        let must_wait = match (of, waiter.wait_reason(lock)) {
            (ObjectType::Mutex, _) => level != 0,
            (_, WaitReason::Room) => level == capacity,
            (ObjectType::Pipe, _) => level < capacity,
            (ObjectType::EventFlags, _) => {
                let request = waiter.wait_data(lock) as u32;
                let mode = WaitMode::from_code(request >> EventFlags::ALL.count_ones());
                mode.is_some_and(|mode| mode.satisfied(level, request & EventFlags::ALL) == 0)
            }
            (_, WaitReason::Take) => level == 0,
            _ => true,
        };
        assert!(must_wait, "a thread waits for what its object has");
    }
}

fn check_queue(lock: Locked<'_>, queue: &'static WorkQueue) {
    let (state, running) = (
        queue.state(lock),
        queue.thread.state(lock).running_item.get(),
    );
    assert!(
        state.items.iter(lock).count() == state.length.get() as usize,
        "a queue's length is wrong"
    );
    for item in state.items.iter(lock).map(|work| work.item(lock)) {
        assert!(
            item.state.get() == WorkState::Pending && is(item.queue.get(), queue),
            "a queue lists an item that is not pending on it"
        );
    }
    let runs = |state| matches!(state, WorkState::Running | WorkState::Resubmitted);
    assert!(
        running.is_none_or(|work| runs(work.item(lock).state.get())),
        "a running item does not say so"
    );
    if running.or(state.items.first()).is_some() {
        assert!(
            !queue.thread.waits_for(lock, WaitReason::Work),
            "a queue sleeps while it has work"
        );
    } else {
        assert!(
            queue.thread.object.state(lock).waiters.first().is_none(),
            "a flush or cancel waits on an idle queue"
        );
    }
}
