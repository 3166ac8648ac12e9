//! Stopping a partition: ending its threads wherever they are, and undoing all that ties it to the rest.
//!
//! A thread may be stopped in a system call, but never inside the lock, where the kernel's state is
//! in order. What its call had yet to do concerns only itself and its partition's objects.

use core::{iter, ptr};

use emb_trace_format::{Event, Lifecycle, PartitionRun, WakeResult};

use super::tables::Declared;
use super::{Partition, interrupts};
use crate::kernel::kernel;
use crate::lock::{Locked, locked};
use crate::object::OwnerDeath;
use crate::trace::{self, Site, Traced};
use crate::wait::HOLDS_SCHEDULER;
use crate::{Context, Thread, WorkState, ready, scheduler};

impl Partition {
    /// Ends its threads, unless a fault has done so, and calls its `quiesce` hook.
    ///
    /// Threads outside that wait on its objects get [`Error::Stale`](crate::Error::Stale), and the
    /// next owner of each mutex that it held is told that the owner died. Its memory is left as it is.
    #[track_caller]
    pub fn stop(&'static self, _: &Context) {
        let site = Site::caller();
        locked(|lock| {
            if self.runs(lock) {
                trace::record(lock, || Event::PartitionStop {
                    partition: self.id(lock),
                    site: site.id(lock),
                });
                self.halt(lock);
            }
        });
        if let Some(quiesce) = self.description.quiesce {
            quiesce();
            // Until then, a device could raise its line again.
            (self.description.interrupts.iter()).for_each(interrupts::withdraw);
        }
    }

    /// Stops a partition that is running.
    pub(super) fn halt(&'static self, lock: Locked<'_>) {
        self.state(lock).run.set(PartitionRun::Stopped);
        self.description
            .interrupts
            .iter()
            .for_each(interrupts::withdraw);
        // All leave their waits first, so that none is handed a mutex by another's end.
        self.threads().for_each(|thread| take_out(lock, thread));
        self.threads().for_each(|thread| end(lock, thread));
        self.description
            .objects
            .iter()
            .for_each(|it| it.detach(lock));
        let objects = iter::successors(kernel(lock).objects.get(), |it| {
            it.state(lock).next_listed.get()
        });
        for object in objects {
            let bound = object.state(lock).bound.get();
            if crate::list::is(
                bound.and_then(|it| it.state(lock).home.partition.get()),
                self,
            ) {
                object.unbind_locked(lock, Site::NONE);
            }
        }
    }
}

/// Leaves `thread` suspended, and waiting for nothing.
fn take_out(lock: Locked<'_>, thread: &'static Thread) {
    let state = thread.state(lock);
    if state.hindrances.get() & HOLDS_SCHEDULER != 0 {
        debug_assert!(ptr::eq(thread, kernel(lock).current.get()));
        scheduler::unlock_wholly(lock);
    }
    if thread.is_ready(lock) {
        ready::remove(lock, thread);
    }
    state.suspended.set(true);
    thread.deadline.disarm(lock);
    thread.abort_wait(lock, WakeResult::Canceled, Site::NONE);
}

fn end(lock: Locked<'_>, thread: &'static Thread) {
    let state = thread.state(lock);
    // A joiner must not take this for the end that it waits for.
    while let Some(waiter) = thread.object.state(lock).waiters.first() {
        waiter.abort_wait(lock, WakeResult::Stale, Site::NONE);
    }
    if let Some(work) = state.running_item.take() {
        work.item(lock).state.set(WorkState::Idle);
    }
    // Robust or not: the alternative is that one partition's fault becomes the kernel's.
    let mut owns_any = false;
    for mutex in iter::successors(state.owned.get(), |it| it.state(lock).next_owned.get()) {
        mutex
            .state(lock)
            .options
            .owner_death
            .set(OwnerDeath::Releases);
        owns_any = true;
    }
    // One that has terminated still owns a mutex if that is what it faulted for.
    if state.lifecycle.get() == Lifecycle::Started || owns_any {
        thread.mark_terminated(lock);
    }
    state.suspended.set(false);
}

impl Declared {
    /// Takes the twin out of every wait, queue, binding and deadline. Its partition's threads have ended.
    pub(super) fn detach(&self, lock: Locked<'_>) {
        if let Some(object) = self.object() {
            while let Some(waiter) = object.state(lock).waiters.first() {
                waiter.abort_wait(lock, WakeResult::Stale, Site::NONE);
            }
            object.unbind_locked(lock, Site::NONE);
        }
        if let Some(timer) = self.timer().filter(|it| it.deadline.is_armed(lock)) {
            timer.withdraw(lock, Site::NONE);
        }
        if let Some(work) = self
            .item()
            .filter(|it| it.item(lock).state.get() != WorkState::Idle)
        {
            work.withdraw(lock, Site::NONE);
        }
        while let Some(work) = self.queue().and_then(|it| it.state(lock).items.first()) {
            work.withdraw(lock, Site::NONE);
        }
    }
}
