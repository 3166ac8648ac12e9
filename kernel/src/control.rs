//! What can be done to a thread after its start: suspend, join, detach and cancel. Also its slots.

use core::cell::Cell;
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{Event, Lifecycle, ThreadRole, WaitReason, WakeResult};

use crate::fault::{self, FaultKind};
use crate::kernel::kernel;
use crate::lock::{Locked, locked, masked};
use crate::object::{Change, Object};
use crate::time::{Instant, Timeout};
use crate::trace::{self, Site, Traced};
use crate::wait::{self, CANCEL_REQUESTED};
use crate::{Context, Error, Result, Thread, port, ready};

/// Whether anything is still to learn of a thread's end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Joining {
    Joinable,
    Joined,
    Detached,
}

impl Thread {
    /// Keeps the thread from running until [`Self::resume`]. A thread may suspend itself.
    ///
    /// A wait of its own goes on meanwhile, with its place and its deadline, and the thread sees
    /// the result when it is resumed. One that has not started will start suspended.
    ///
    /// # Errors
    /// [`Error::Exists`] if it is suspended already: suspensions do not nest.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn suspend(&'static self, cx: &Context) -> Result {
        let (itself, site) = (ptr::eq(self, cx.thread()), Site::caller());
        locked(|lock| {
            if itself {
                wait::check_unlocked(lock, site)?;
            }
            if self.is_ready(lock) {
                ready::remove(lock, self);
            }
            if self.state(lock).suspended.replace(true) {
                return Err(Error::Exists);
            }
            trace::record(lock, || Event::ThreadSuspend {
                thread: self.id(lock),
                site: site.id(lock),
            });
            Ok(())
        })?;
        if itself {
            port::await_switch();
            // The switch was masked. As after a wait, there is no way back.
            if self.is_suspended() {
                fault::raise(FaultKind::ApiContext, site);
            }
        }
        Ok(())
    }

    /// Lets a suspended thread run again. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Exists`] if it is not suspended. That resume is not remembered.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn resume(&'static self) -> Result {
        let site = Site::caller();
        locked(|lock| {
            if !self.state(lock).suspended.replace(false) {
                return Err(Error::Exists);
            }
            if self.is_ready(lock) {
                ready::add(lock, self);
            }
            trace::record(lock, || Event::ThreadResume {
                thread: self.id(lock),
                site: site.id(lock),
            });
            Ok(())
        })
    }

    /// Whether it is suspended.
    #[gate(self = INSPECT)]
    pub fn is_suspended(&'static self) -> bool {
        masked(|lock| self.state(lock).suspended.get())
    }

    /// Waits until the thread has terminated. Another thread may then start on its stack.
    ///
    /// ```
    /// use emb::prelude::*;
    ///
    /// static WORKER: Thread = Thread::new(Priority::new(2));
    /// static STACK: Stack<1024> = Stack::new();
    ///
    /// emb::sim::test(|cx| {
    ///     WORKER.start(&STACK, |cx| while cx.sleep(10.millis()).is_ok() {}).unwrap();
    ///     WORKER.cancel().unwrap();
    ///     WORKER.join(cx, Forever).unwrap();
    /// });
    /// ```
    ///
    /// # Errors
    /// Joining oneself ([`Error::Deadlock`]), a detached thread or a queue's thread is misuse.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn join(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result {
        let site = Site::caller();
        if ptr::eq(self, cx.thread()) {
            return Err(fault::misuse(FaultKind::Deadlock, Error::Deadlock, site));
        }
        let mut refused = Ok(());
        let result = self.object.wait(
            cx,
            (WaitReason::Join, 0),
            timeout.into(),
            site,
            &mut |lock| {
                let state = self.state(lock);
                refused = self.check_attached(lock, site);
                if refused.is_ok()
                    && (state.lifecycle.get() != Lifecycle::Terminated || state.starting.get())
                {
                    self.object.state(lock).react.set(Some(wake_joiners));
                    return None;
                }
                if refused.is_ok() {
                    state.joining.set(Joining::Joined);
                }
                Some(0)
            },
        );
        result.and(refused)
    }

    /// [`Self::join`] with an absolute deadline.
    #[track_caller]
    pub fn join_until(&'static self, cx: &Context, deadline: Instant) -> Result {
        self.join(cx, deadline)
    }

    /// Declares that nothing will join this run of the thread, so that another may start on its
    /// stack as soon as it has terminated.
    ///
    /// # Errors
    /// [`Error::Busy`] if a thread is waiting to join it. Detaching twice is misuse.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn detach(&'static self) -> Result {
        let site = Site::caller();
        locked(|lock| {
            self.check_attached(lock, site)?;
            if self.object.state(lock).waiters.first().is_some() {
                return Err(Error::Busy);
            }
            self.state(lock).joining.set(Joining::Detached);
            Ok(())
        })
    }

    /// Asks the thread to stop. Its present wait, or else its next call that may block, fails with
    /// [`Error::Canceled`]. That uses the request up, so the thread can wait again as it cleans up.
    /// Any context may call this. A request to a thread that has terminated is dropped.
    ///
    /// # Errors
    /// Cancelling a queue's thread is misuse.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn cancel(&'static self) -> Result {
        let site = Site::caller();
        locked(|lock| {
            self.check_application(lock, site)?;
            let state = self.state(lock);
            let alive = state.lifecycle.get() != Lifecycle::Terminated;
            if alive && !self.abort_wait(lock, WakeResult::Canceled, site) {
                state.hindrances.update(|all| all | CANCEL_REQUESTED);
            }
            Ok(())
        })
    }

    fn check_application(&'static self, lock: Locked<'_>, site: Site) -> Result {
        match self.state(lock).role {
            ThreadRole::Application => Ok(()),
            _ => Err(fault::bad_argument(site)),
        }
    }

    fn check_attached(&'static self, lock: Locked<'_>, site: Site) -> Result {
        self.check_application(lock, site)?;
        match self.state(lock).joining.get() {
            Joining::Detached => {
                let misuse = (FaultKind::ApiLifecycle, Error::Invalid);
                Err(fault::misuse_by(lock, [self], misuse, site))
            }
            _ => Ok(()),
        }
    }

    /// Whether it is among the ready threads.
    pub(crate) fn is_ready(&'static self, lock: Locked<'_>) -> bool {
        let state = self.state(lock);
        state.lifecycle.get() == Lifecycle::Started
            && !self.is_stopped(lock)
            && self.wait_reason(lock) == WaitReason::None
    }

    /// Whether a suspension or its budget keeps it from the ready threads, even if it does not wait.
    #[inline(always)]
    pub(crate) fn is_stopped(&'static self, lock: Locked<'_>) -> bool {
        self.state(lock).suspended.get() || crate::temporal::is_held(lock, self)
    }

    /// Whether it has ended, and no longer needs its stack even for a debugger to look at.
    pub(crate) fn is_reaped(&'static self, lock: Locked<'_>) -> bool {
        let state = self.state(lock);
        let ended = state.lifecycle.get() == Lifecycle::Terminated && !state.starting.get();
        ended
            && state.joining.get() != Joining::Joinable
            && !ptr::eq(kernel(lock).current.get(), self)
    }
}

/// Only the current thread terminates with joiners, because a queue's thread has none.
fn wake_joiners(lock: Locked<'_>, thread: &'static Object, change: Change) {
    if change == Change::Terminated && thread.wake_waiters(lock, u32::MAX, Site::NONE) != 0 {
        kernel(lock)
            .current
            .get()
            .state(lock)
            .joining
            .set(Joining::Joined);
    }
}

impl Context {
    /// A cancellation point for a thread that computes without blocking.
    ///
    /// # Errors
    /// [`Error::Canceled`], which uses up a request from [`Thread::cancel`].
    #[gate]
    pub fn check_canceled(&self) -> Result {
        masked(|lock| {
            let hindrances = &self.thread().state(lock).hindrances;
            match hindrances.replace(hindrances.get() & !CANCEL_REQUESTED) & CANCEL_REQUESTED {
                0 => Ok(()),
                _ => Err(Error::Canceled),
            }
        })
    }

    /// Puts back a request that a call took, but cannot report.
    pub(crate) fn keep_cancel_request(&self) {
        masked(|lock| {
            self.thread()
                .state(lock)
                .hindrances
                .update(|all| all | CANCEL_REQUESTED)
        });
    }

    /// The word in this thread's slot `index`. Each thread starts with `EMB_THREAD_SLOTS` zeros.
    ///
    /// # Errors
    /// An index past the last slot is misuse.
    #[gate]
    #[track_caller]
    pub fn local(&self, index: usize) -> Result<usize> {
        self.with_slot(index, Site::caller(), Cell::get)
    }

    /// Stores `value` in this thread's slot `index`. See [`Self::local`].
    #[gate]
    #[track_caller]
    pub fn set_local(&self, index: usize, value: usize) -> Result {
        self.with_slot(index, Site::caller(), |slot| slot.set(value))
    }

    fn with_slot<R>(
        &self,
        index: usize,
        site: Site,
        access: impl FnOnce(&Cell<usize>) -> R,
    ) -> Result<R> {
        masked(|lock| self.thread().state(lock).slots.get(index).map(access))
            .ok_or_else(|| fault::bad_argument(site))
    }
}
