//! Keeps a partition from harming those that deal with it, by stopping at a bad moment or by
//! what it does with its own threads.

use core::ptr;

use emb_trace_format::FaultKind;

use super::tables::Declared;
use super::threads::calling_partition;
use super::{Report, fault_thread};
use crate::kernel::kernel;
use crate::list::is;
use crate::lock::{Locked, locked};
use crate::object::Object;
use crate::trace::Site;
use crate::{Error, Result, Thread, port, priority};

/// The last object of another partition that a thread's call has named, and its generation then.
///
/// A call can be preempted between that check and its work, and the partition be stopped meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Visit(&'static Declared, u32);

/// The running thread's call has passed the check on `object`, which is not the caller's own.
#[inline(always)]
pub(super) fn note_visit(lock: Locked<'_>, object: &'static Declared) {
    if object.owner.is_some() {
        let home = &kernel(lock).current.get().state(lock).home;
        home.visit.set(Some(Visit(object, object.generation(lock))));
    }
}

/// Refuses `object` if its partition has stopped since the running call's check.
#[inline(always)]
pub(crate) fn check_visit(lock: Locked<'_>, object: &'static Object) -> Result {
    #[inline(never)]
    fn has_stopped(lock: Locked<'_>, Visit(visited, generation): Visit) -> bool {
        port::exception() == 0
            && (visited.is_stopped(lock) || visited.generation(lock) != generation)
    }
    match kernel(lock).current.get().state(lock).home.visit.get() {
        Some(visit) if ptr::addr_eq(visit.0.twin, object) && has_stopped(lock, visit) => {
            Err(Error::Stale)
        }
        _ => Ok(()),
    }
}

/// Whether `thread` is a partition's, and the caller is not of that partition.
pub(crate) fn is_foreign(lock: Locked<'_>, thread: &'static Thread) -> bool {
    let home = thread.state(lock).home.partition.get();
    home.is_some_and(|home| !is(calling_partition(lock), home))
}

/// The caller cannot go on without `mutex`, and to wait would have closed a cycle of owners. If the
/// caller is privileged, this faults the first partition in it. Returns whether the cycle is gone.
pub(crate) fn break_deadlock(mutex: &'static Object, site: Site) -> bool {
    locked(|lock| {
        let (cycle, caller) = (|| priority::owners(lock, mutex), kernel(lock).current.get());
        if calling_partition(lock).is_some() {
            return false;
        }
        if !cycle().any(|owner| ptr::eq(owner, caller)) {
            return true;
        }
        let report = Report {
            site,
            ..Report::of(FaultKind::Deadlock)
        };
        (cycle().find(|&owner| is_foreign(lock, owner)))
            .is_some_and(|culprit| fault_thread(lock, culprit, report))
    })
}
