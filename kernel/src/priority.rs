//! The priority that a thread runs at: its own, raised by the mutexes that it owns.
//!
//! It is always computed afresh from those, never restored from a saved value.

use core::{iter, ptr};

use emb_kernel_macros::gate;
use emb_trace_format::Event;

use crate::kernel::kernel;

use crate::lock::{Locked, locked, masked};
use crate::object::Object;
use crate::ready::{self, Rank};
use crate::trace::{self, Traced};
use crate::{Priority, Result, Thread, temporal};

impl Thread {
    /// Its own priority, without what it inherits.
    #[gate(self = INSPECT)]
    pub fn priority(&'static self) -> Priority {
        Priority::new(masked(|lock| self.state(lock).base_priority.get()))
    }

    /// The priority that it runs at, with inheritance and ceilings.
    #[gate(self = INSPECT)]
    pub fn effective_priority(&'static self) -> Priority {
        Priority::new(masked(|lock| self.state(lock).priority.get()) as u8)
    }

    /// Changes its own priority at once, also its place in a wait. Any context may call this.
    ///
    /// A ready thread that is raised goes behind its new peers, and one that is lowered ahead of them.
    #[gate(self = CONTROL)]
    pub fn set_priority(&'static self, priority: Priority) -> Result {
        locked(|lock| {
            crate::kernel::boot(lock);
            if self.state(lock).base_priority.replace(priority.level()) != priority.level()
                && !update(lock, self)
            {
                trace_priority(lock, self);
            }
        });
        Ok(())
    }
}

/// The owner of the mutex that `thread` waits for.
fn holder(lock: Locked<'_>, thread: &'static Thread) -> Option<&'static Thread> {
    thread.state(lock).waits_on.get()?.state(lock).owner.get()
}

/// The owner of `mutex`, the owner of the one that it waits for, and so on.
#[inline(always)]
pub(crate) fn owners(
    lock: Locked<'_>,
    mutex: &'static Object,
) -> impl Iterator<Item = &'static Thread> {
    iter::successors(mutex.state(lock).owner.get(), move |&owner| {
        holder(lock, owner)
    })
}

/// The mutexes that `thread` owns.
#[inline(always)]
pub(crate) fn owned(
    lock: Locked<'_>,
    thread: &'static Thread,
) -> impl Iterator<Item = &'static Object> {
    iter::successors(thread.state(lock).owned.get(), move |&mutex| {
        mutex.state(lock).next_owned.get()
    })
}

/// Brings the priority of `thread` up to date, and then those of the owners that it waits for.
/// Returns whether it changed.
pub(crate) fn update(lock: Locked<'_>, thread: &'static Thread) -> bool {
    let chain = iter::successors(Some(thread), |&thread| holder(lock, thread));
    chain.take_while(|&thread| adjust(lock, thread)).count() != 0
}

fn adjust(lock: Locked<'_>, thread: &'static Thread) -> bool {
    let state = thread.state(lock);
    let changed_band = temporal::update_standing(lock, thread);
    let (owned, base) = (owned(lock, thread), temporal::own_rank(lock, thread));
    let (old, new) = (
        state.priority.get(),
        owned
            .map(|mutex| lent_by(lock, mutex))
            .fold(base, Rank::max),
    );
    if new == old {
        return changed_band;
    }
    if thread.is_ready(lock) {
        // An heir takes the turn of the thread that it inherits from, which was running.
        let ahead = new < old || new != base || ptr::eq(thread, kernel(lock).current.get());
        ready::change_priority(lock, thread, new, ahead);
        if ptr::eq(thread, kernel(lock).current.get()) {
            crate::slice::switch(lock, thread);
        }
    } else {
        state.priority.set(new);
        if let Some(object) = state
            .waits_on
            .get()
            .filter(|object| !object.state(lock).options.fifo)
        {
            object.state(lock).waiters.remove(lock, thread);
            object.add_waiter(lock, thread);
        }
    }
    trace_priority(lock, thread);
    true
}

/// The least priority that the owner of `mutex` runs at.
fn lent_by(lock: Locked<'_>, mutex: &'static Object) -> Rank {
    let state = mutex.state(lock);
    let contenders = if state.options.fifo { usize::MAX } else { 1 };
    let waiters = state.waiters.iter(lock).take(contenders);
    waiters
        .map(|waiter| waiter.state(lock).priority.get())
        .fold(state.options.ceiling.get().into(), Rank::max)
}

fn trace_priority(lock: Locked<'_>, thread: &'static Thread) {
    let state = thread.state(lock);
    trace::record(lock, || Event::ThreadPriority {
        thread: thread.id(lock),
        base: state.base_priority.get().into(),
        effective: state.priority.get() as u32,
    });
}
