//! Starting the scheduler, switching threads, and holding switches off.

use core::marker::PhantomData;

use emb_kernel_macros::gate;
use emb_trace_format::Event;

use crate::fault::{self, FaultKind};
use crate::kernel::{self, kernel};

use crate::lock::{Locked, locked, masked_in_handler};
use crate::thread::IDLE;
use crate::trace::{self, Site};
use crate::wait::{self, HOLDS_SCHEDULER};
use crate::{Context, Error, Result, Stack, Thread, config, ready, slice, temporal};

pub(crate) static IDLE_STACK: Stack<{ config::IDLE_STACK }> = Stack::new();

/// Sets up the kernel's own threads. The port then becomes the idle thread and calls [`start`].
pub(crate) fn prepare() {
    if locked(|lock| kernel(lock).started.replace(true)) {
        fault::raise(FaultKind::ApiLifecycle, Site::NONE);
    }
    let region = IDLE_STACK.region();
    region.fill();
    locked(|lock| {
        kernel::boot(lock);
        temporal::start(lock);
        IDLE.begin(lock, region, Site::NONE);
        // Debuggers find a thread's record through this, and no switch sets it.
        #[cfg(emb_isolated)]
        (IDLE.state(lock).saved).set((&raw const IDLE.state(lock).registers).addr());
        trace::list_untraced(lock);
    });
    #[cfg(emb_system_queue)]
    crate::work::start_system_queue();
    #[cfg(emb_isolated)]
    crate::partition::start_all();
}

/// Lets the threads run.
pub(crate) fn start() {
    locked(ready::unlock_scheduler);
}

/// The kernel's part of a context switch. Returns the thread whose registers the port must load.
#[inline(always)]
pub(crate) fn switch() -> &'static Thread {
    #[cold]
    #[inline(never)]
    fn serve_first() -> &'static Thread {
        temporal::interrupt(trace::serve);
        masked_in_handler(change_thread)
    }

    masked_in_handler(|lock| (!trace::wants_service(lock)).then(|| change_thread(lock)))
        .unwrap_or_else(serve_first)
}

#[inline(always)]
fn change_thread(lock: Locked<'_>) -> &'static Thread {
    temporal::switch(lock);
    let next = ready::top(lock);
    slice::switch(lock, next);
    trace::switch(lock, next);
    kernel(lock).current.set(next);
    next
}

/// While one of these exists, no other thread runs. Interrupts still do.
///
/// ```
/// use emb::{WorkState, prelude::*};
///
/// static URGENT: Work = Work::new(|_| {});
///
/// emb::sim::test(|cx| {
///     let lock = cx.lock_scheduler().unwrap();
///     SYSTEM_QUEUE.submit(&URGENT).unwrap();
///     assert_eq!(URGENT.state(), WorkState::Pending);
///     drop(lock);
///     assert_eq!(URGENT.state(), WorkState::Idle);
/// });
/// ```
#[must_use = "the scheduler is unlocked when this is dropped"]
pub struct SchedulerLock<'cx>(PhantomData<&'cx Context>);

impl Context {
    /// Locks the scheduler. Locks nest, and a call that could block is misuse while one is held.
    #[track_caller]
    pub fn lock_scheduler(&self) -> Result<SchedulerLock<'_>> {
        self.hold_scheduler(Site::caller())
            .map(|()| SchedulerLock(PhantomData))
    }

    #[gate]
    #[inline(always)]
    fn hold_scheduler(&self, site: Site) -> Result {
        locked(|lock| {
            #[cfg(emb_isolated)]
            crate::partition::check_scheduler_grant(lock, self.thread(), site)?;
            match kernel(lock).ready.locks.get() {
                0 => trace::record(lock, || Event::SchedulerLock {
                    site: site.id(lock),
                }),
                u16::MAX => return Err(Error::Overflow),
                _ => {}
            }
            ready::lock_scheduler(lock);
            self.thread()
                .state(lock)
                .hindrances
                .update(|all| all | HOLDS_SCHEDULER);
            Ok(())
        })
    }

    /// Lets the other ready threads of this priority run first.
    #[gate]
    #[track_caller]
    pub fn yield_now(&self) -> Result {
        let (thread, site) = (self.thread(), Site::caller());
        locked(|lock| {
            wait::check_unlocked(lock, site)?;
            ready::rotate(lock, thread);
            slice::renew(lock);
            Ok(())
        })
    }
}

impl Drop for SchedulerLock<'_> {
    fn drop(&mut self) {
        release_scheduler();
    }
}

#[gate]
#[inline(always)]
fn release_scheduler() {
    locked(|lock| {
        // A partition can make the call without holding a lock.
        if !cfg!(emb_isolated) || kernel(lock).ready.locks.get() != 0 {
            unlock(lock);
        }
    });
}

fn unlock(lock: Locked<'_>) {
    if kernel(lock).ready.locks.get() == 1 {
        kernel(lock)
            .current
            .get()
            .state(lock)
            .hindrances
            .update(|all| all & !HOLDS_SCHEDULER);
        trace::record(lock, || Event::SchedulerUnlock {});
    }
    ready::unlock_scheduler(lock);
    slice::unlocked(lock);
    temporal::unlocked(lock);
}

/// Releases every level that the current thread holds.
#[inline(always)]
pub(crate) fn unlock_wholly(lock: Locked<'_>) {
    kernel(lock).ready.locks.set(1);
    unlock(lock);
}

/// Releases locks that were forgotten by a thread or handler that has returned. That is misuse.
#[inline(always)]
pub(crate) fn release_forgotten_locks(lock: Locked<'_>) {
    #[cold]
    fn release(lock: Locked<'_>) {
        fault::misuse(FaultKind::ApiLifecycle, Error::Denied, Site::NONE);
        unlock_wholly(lock);
    }
    if kernel(lock).ready.locks.get() != 0 {
        release(lock);
    }
}
