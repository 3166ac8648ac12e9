//! Who owns a mutex: acquiring, releasing, deadlock and the owner's death.
//!
//! An unlock hands the mutex to its first waiter, so it is never free while a thread waits.

use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::context::Caller;
use crate::fault::{self, FaultKind};
use crate::list::is;
use crate::lock::{Locked, locked, masked};
use crate::object::{Change, Object, OwnerDeath};
use crate::priority::owners;
use crate::time::Timeout;
use crate::trace::Site;
use crate::wait::{self, Wait};
use crate::{Context, Error, Result, Thread, config, priority};

/// Whether the owner before this one terminated without unlocking.
pub(crate) type Abandoned = bool;

/// The kernel's part of a mutex that its owner may hold `depth` times.
pub(crate) const fn mutex(depth: u32) -> Object {
    Object::new(ObjectType::Mutex, 0, depth).reacting(react)
}

#[derive(Clone, Copy, PartialEq)]
enum Patience {
    None,
    Waits,
    /// A condition variable's waiter, which cannot return without the mutex.
    Insists,
}

struct Acquire {
    mutex: &'static Object,
    patience: Patience,
}

impl Wait for Acquire {
    type Output = Abandoned;

    fn attempt(
        &mut self,
        lock: Locked<'_>,
        thread: &'static Thread,
        site: Site,
    ) -> Option<Result<Abandoned>> {
        let (mutex, state) = (self.mutex, self.mutex.state(lock));
        if self.patience != Patience::Insists {
            if let Err(error) = mutex.admit(lock) {
                return Some(Err(error));
            }
            let ceiling = state.options.ceiling.get();
            if ceiling != 0 && thread.state(lock).base_priority.get() > ceiling {
                return Some(Err(fault::bad_argument(site)));
            }
        }
        let depth = state.level.get();
        if depth == 0 {
            mutex.get(lock, 1, site);
            give_to(lock, mutex, thread);
            return Some(Ok(take_abandoned(lock, mutex)));
        }
        // Only a recursive mutex can be held more than once.
        if is(state.owner.get(), thread) && state.capacity.get() > 1 {
            if depth == state.capacity.get() {
                return Some(Err(Error::Overflow));
            }
            mutex.get(lock, depth + 1, site);
            return Some(Ok(false));
        }
        let deadlock = self.patience != Patience::None && would_deadlock(lock, mutex, thread, site);
        deadlock.then(|| {
            let (cycle, misuse) = (owners(lock, mutex), (FaultKind::Deadlock, Error::Deadlock));
            Err(fault::misuse_by(lock, cycle, misuse, site))
        })
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.mutex.miss(lock, site);
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        thread.block_on(lock, self.mutex, WaitReason::Lock, 0, site);
        update_owner(lock, self.mutex);
    }

    fn handed(&mut self, abandoned: usize) -> Abandoned {
        abandoned != 0
    }
}

#[gate(mutex = LOCK.on(MUTEX))]
pub(crate) fn acquire(
    mutex: &'static Object,
    cx: &Context,
    timeout: Timeout,
    site: Site,
) -> Result<Abandoned> {
    let patience = if timeout == Timeout::NoWait {
        Patience::None
    } else {
        Patience::Waits
    };
    wait::wait(cx, Acquire { mutex, patience }, timeout, site)
}

/// Acquires `mutex` whatever happens meanwhile. A cancel request is kept for the next wait.
pub(crate) fn reacquire(mutex: &'static Object, cx: &Context, site: Site) -> Abandoned {
    let mut canceled = false;
    let abandoned = loop {
        let patience = Patience::Insists;
        match wait::wait(cx, Acquire { mutex, patience }, Timeout::Forever, site) {
            Ok(abandoned) => break abandoned,
            Err(Error::Canceled) => canceled = true,
            Err(Error::Destroyed) => {}
            #[cfg(emb_isolated)]
            Err(Error::Deadlock) if crate::partition::break_deadlock(mutex, site) => {}
            Err(_) => fault::raise(FaultKind::Deadlock, site),
        }
    };
    if canceled {
        cx.keep_cancel_request();
    }
    abandoned
}

/// Releases one level of `mutex`.
#[gate(mutex = HELD.on(MUTEX))]
pub(crate) fn unlock(mutex: &'static Object, caller: Caller, site: Site) {
    let thread = caller.0;
    locked(|lock| match mutex.state(lock).level.get() {
        // A partition can make the call without a guard, and a panic on the sim port can unwind
        // through a condition variable's wait.
        _ if !is(mutex.state(lock).owner.get(), thread) => {}
        depth @ 2.. => mutex.put(lock, depth - 1, site),
        _ => release(lock, mutex, site),
    });
}

#[gate(mutex = INSPECT.on(MUTEX))]
#[inline(always)]
pub(super) fn owner(mutex: &'static Object) -> Option<&'static Thread> {
    masked(|lock| mutex.state(lock).owner.get())
}

/// Takes `mutex` from its owner, and hands it to the first waiter.
pub(super) fn release(lock: Locked<'_>, mutex: &'static Object, site: Site) {
    let state = mutex.state(lock);
    let Some(owner) = state.owner.take() else {
        return;
    };
    let mut link = &owner.state(lock).owned;
    while let Some(other) = link.get().filter(|&other| !ptr::eq(other, mutex)) {
        link = &other.state(lock).next_owned;
    }
    link.set(state.next_owned.take());
    match state.waiters.first() {
        Some(waiter) => {
            state.level.set(1);
            waiter.hand_off(lock, mutex, take_abandoned(lock, mutex).into(), site);
            give_to(lock, mutex, waiter);
        }
        None => mutex.put(lock, 0, site),
    }
    priority::update(lock, owner);
}

fn give_to(lock: Locked<'_>, mutex: &'static Object, thread: &'static Thread) {
    let state = mutex.state(lock);
    state.owner.set(Some(thread));
    state
        .next_owned
        .set(thread.state(lock).owned.replace(Some(mutex)));
    if state.options.ceiling.get() != 0 || state.waiters.first().is_some() {
        priority::update(lock, thread);
    }
}

fn take_abandoned(lock: Locked<'_>, mutex: &'static Object) -> Abandoned {
    let death = &mutex.state(lock).options.owner_death;
    let abandoned = death.get() == OwnerDeath::Happened;
    if abandoned {
        death.set(OwnerDeath::Releases);
    }
    abandoned
}

fn update_owner(lock: Locked<'_>, mutex: &'static Object) {
    if let Some(owner) = mutex.state(lock).owner.get() {
        priority::update(lock, owner);
    }
}

/// Whether the chain of owners that starts at `mutex` leads to `thread`. No chain has a cycle,
/// because the wait that would close one is refused.
fn would_deadlock(
    lock: Locked<'_>,
    mutex: &'static Object,
    thread: &'static Thread,
    site: Site,
) -> bool {
    // How long another partition makes the chain is not the caller's fault.
    let owners = owners(lock, mutex).filter(|owner| !owner.is_foreign(lock));
    owners.enumerate().any(|(depth, owner)| {
        if config::CHECKED && depth >= config::INHERITANCE_DEPTH {
            fault::raise(FaultKind::KernelInvariant, site);
        }
        ptr::eq(owner, thread)
    })
}

fn react(lock: Locked<'_>, mutex: &'static Object, change: Change) {
    let death = &mutex.state(lock).options.owner_death;
    match change {
        Change::WaiterLeft => update_owner(lock, mutex),
        Change::Terminated if death.get() == OwnerDeath::Faults => {
            fault::raise(FaultKind::ApiLifecycle, Site::NONE)
        }
        Change::Terminated => {
            death.set(OwnerDeath::Happened);
            release(lock, mutex, Site::NONE);
        }
    }
}
