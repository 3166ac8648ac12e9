//! The one protocol by which threads block and are woken.
//!
//! A wait with no deadline tries and blocks in one short section. With a deadline it has three,
//! so that the search of the deadline list is never masked together with the rest:
//!
//! 1. try;
//! 2. arm the deadline: the thread now intends to block;
//! 3. try again, and block unless the deadline has passed meanwhile.
//!
//! Whoever finds the thread blocked, under the lock, wins: it hands over the result and makes the
//! thread ready. Everyone later finds it not blocked and leaves it alone. The thread disarms its
//! own deadline before it can wait again, so an old deadline never ends a new wait.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU8, AtomicUsize, compiler_fence};

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::WAIT_ENDED;
use emb_trace_format::{Event, ObjectId, WaitReason, WakeResult};

use crate::fault::{self, FaultKind};
use crate::kernel::kernel;
use crate::lock::{Locked, locked};
use crate::object::{Change, Object};
use crate::time::deadline::Expire;
use crate::time::{Duration, Instant, Timeout};
use crate::trace::{self, Site, Traced};
use crate::{Context, Error, Result, Thread, port, ready};

/// The reasons why a thread may not simply block. They share a byte, so that one test covers both.
pub(crate) const HOLDS_SCHEDULER: u8 = 1;
pub(crate) const CANCEL_REQUESTED: u8 = 2;

/// What a waker leaves for a thread, which reads it without the lock.
#[repr(C)]
pub(crate) struct Outcome {
    /// Zero after a satisfied wait, a [`WaitReason`] while blocked, or `WAIT_ENDED` and a [`WakeResult`].
    pub(crate) status: AtomicU8,
    /// What the thread asks for while it is blocked, and what it was handed afterwards.
    pub(crate) data: AtomicUsize,
}

impl Outcome {
    pub(crate) const fn new() -> Self {
        Self {
            status: AtomicU8::new(0),
            data: AtomicUsize::new(0),
        }
    }
}

/// One kind of blocking call.
pub(crate) trait Wait {
    type Output;

    /// The call's result, if it can have one without blocking.
    fn attempt(
        &mut self,
        lock: Locked<'_>,
        thread: &'static Thread,
        site: Site,
    ) -> Option<Result<Self::Output>>;
    /// The call gives up without blocking.
    fn miss(&mut self, _lock: Locked<'_>, _site: Site) {}
    /// Blocks the thread with [`Thread::block_on`] or [`Thread::block`].
    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site);
    /// The call's result after a waker satisfied it, and left `data`.
    fn handed(&mut self, data: usize) -> Self::Output;
}

/// Makes a blocking call.
#[inline(always)]
pub(crate) fn wait<W: Wait>(
    cx: &Context,
    mut call: W,
    timeout: Timeout,
    site: Site,
) -> Result<W::Output> {
    match timeout {
        Timeout::Forever => try_then_block(cx.thread(), &mut call, site, false),
        Timeout::NoWait => locked(|lock| {
            call.attempt(lock, cx.thread(), site).unwrap_or_else(|| {
                call.miss(lock, site);
                Err(Error::Timeout)
            })
        }),
        _ => wait_timed(cx.thread(), call, timeout, site),
    }
}

fn wait_timed<W: Wait>(
    thread: &'static Thread,
    mut call: W,
    timeout: Timeout,
    site: Site,
) -> Result<W::Output> {
    let first_try = locked(|lock| match check_may_block(lock, thread, site) {
        Ok(()) => call.attempt(lock, thread, site),
        Err(error) => Some(Err(error)),
    });
    if let Some(result) = first_try {
        return result;
    }
    thread.arm_timeout(timeout, site)?;
    let result = try_then_block(thread, &mut call, site, true);
    locked(|lock| thread.deadline.disarm(lock));
    result
}

#[cfg_attr(emb_small, inline(never))]
#[cfg_attr(not(emb_small), inline(always))]
fn try_then_block<W: Wait>(
    thread: &'static Thread,
    call: &mut W,
    site: Site,
    timed: bool,
) -> Result<W::Output> {
    let at_once = locked(
        #[inline(always)]
        |lock| {
            if let Err(error) = check_may_block(lock, thread, site) {
                return Some(Err(error));
            }
            if let Some(result) = call.attempt(lock, thread, site) {
                return Some(result);
            }
            if timed && !thread.deadline.is_armed(lock) {
                call.miss(lock, site);
                return Some(Err(Error::Timeout));
            }
            call.block(lock, thread, site);
            None
        },
    );
    match at_once {
        Some(result) => result,
        None => thread.await_wake(site).map(|data| call.handed(data)),
    }
}

#[inline(always)]
pub(crate) fn check_may_block(lock: Locked<'_>, thread: &'static Thread, site: Site) -> Result {
    if thread.state(lock).hindrances.get() == 0 {
        return Ok(());
    }
    core::hint::cold_path();
    check_unlocked(lock, site)?;
    thread.state(lock).hindrances.set(0);
    Err(Error::Canceled)
}

#[inline(always)]
pub(crate) fn check_unlocked(lock: Locked<'_>, site: Site) -> Result {
    if kernel(lock).ready.locks.get() == 0 {
        Ok(())
    } else {
        Err(fault::bad_context(site))
    }
}

impl Thread {
    fn arm_timeout(&'static self, timeout: Timeout, site: Site) -> Result {
        locked(|lock| {
            let now = crate::time::clock::now(lock);
            let at = timeout
                .deadline(now)
                .ok_or_else(|| fault::bad_argument(site))?;
            if at > now {
                self.deadline.arm(lock, at, self);
            }
            Ok(())
        })
    }

    /// Blocks the running thread, and returns the one that runs next. The caller traces it.
    #[inline(always)]
    pub(crate) fn block(&'static self, lock: Locked<'_>, reason: WaitReason) -> &'static Thread {
        self.outcome.atomics().status.store(reason as u8, Relaxed);
        ready::remove(lock, self)
    }

    /// Blocks the running thread among the waiters of `object`. Wakers can read `data`.
    #[inline(always)]
    pub(crate) fn block_on(
        &'static self,
        lock: Locked<'_>,
        object: &'static Object,
        reason: WaitReason,
        data: usize,
        site: Site,
    ) {
        self.outcome.atomics().data.store(data, Relaxed);
        self.block(lock, reason);
        self.state(lock).waits_on.set(Some(object));
        object.add_waiter(lock, self);
        trace::record(lock, || Event::Block {
            object: object.id(lock),
            reason,
            site: site.id(lock),
        });
    }

    /// Called by a thread that has just blocked and released the lock. Returns what it was handed.
    #[inline(always)]
    pub(crate) fn await_wake(&'static self, site: Site) -> Result<usize> {
        /// The core may run a few more instructions before it takes the switch, so this looks again.
        #[cfg_attr(emb_small, inline(always))]
        #[cfg_attr(not(emb_small), cold)]
        fn not_satisfied(outcome: &Outcome, site: Site) -> Result {
            port::await_switch();
            const TIMEOUT: u8 = WAIT_ENDED | WakeResult::Timeout as u8;
            const CANCELED: u8 = WAIT_ENDED | WakeResult::Canceled as u8;
            const DESTROYED: u8 = WAIT_ENDED | WakeResult::Destroyed as u8;
            const STALE: u8 = WAIT_ENDED | WakeResult::Stale as u8;
            match outcome.status.load(Relaxed) {
                0 => Ok(()),
                TIMEOUT => Err(Error::Timeout),
                CANCELED => Err(Error::Canceled),
                DESTROYED => Err(Error::Destroyed),
                STALE if cfg!(emb_isolated) => Err(Error::Stale),
                // Still blocked, so the switch was masked. There is no way back, even in release.
                _ => fault::raise(FaultKind::ApiContext, site),
            }
        }
        let outcome = self.outcome.atomics();
        if outcome.status.load(Relaxed) != 0 {
            not_satisfied(outcome, site)?;
        }
        compiler_fence(Acquire);
        Ok(outcome.data.load(Relaxed))
    }

    /// Why the thread is blocked.
    #[inline(always)]
    pub(crate) fn wait_reason(&'static self, _: Locked<'_>) -> WaitReason {
        WaitReason::from_code(self.outcome.atomics().status.load(Relaxed).into())
            .unwrap_or(WaitReason::None)
    }

    #[inline(always)]
    pub(crate) fn waits_for(&'static self, _: Locked<'_>, reason: WaitReason) -> bool {
        self.outcome.atomics().status.load(Relaxed) == reason as u8
    }

    /// Leaves a thread that waits for work neither blocked nor ready. Returns whether it was waiting.
    pub(crate) fn forget_wait(&'static self, lock: Locked<'_>) -> bool {
        let waiting = self.waits_for(lock, WaitReason::Work);
        self.outcome.atomics().status.store(0, Relaxed);
        waiting
    }

    /// What the blocked thread passed to [`Self::block_on`].
    #[inline(always)]
    pub(crate) fn wait_data(&'static self, _: Locked<'_>) -> usize {
        self.outcome.atomics().data.load(Relaxed)
    }

    /// Satisfies a wait that is on no object. The caller traces it.
    #[inline(always)]
    pub(crate) fn unblock(&'static self, lock: Locked<'_>, data: usize) {
        self.outcome.atomics().data.store(data, Relaxed);
        self.release(lock);
    }

    /// Like [`Self::unblock`], with nothing to hand over.
    #[inline(always)]
    pub(crate) fn release(&'static self, lock: Locked<'_>) {
        self.outcome.atomics().status.store(0, Relaxed);
        ready::add(lock, self);
    }

    /// Satisfies a wait on `object`, and hands over `data`.
    #[inline(always)]
    pub(crate) fn hand_off(
        &'static self,
        lock: Locked<'_>,
        object: &'static Object,
        data: usize,
        site: Site,
    ) {
        self.state(lock).waits_on.set(None);
        object.state(lock).waiters.remove(lock, self);
        self.unblock(lock, data);
        self.trace_wake(lock, Some(object), WakeResult::Satisfied, site);
    }

    /// Ends any wait without satisfying it. Returns false if the thread was not blocked.
    pub(crate) fn abort_wait(
        &'static self,
        lock: Locked<'_>,
        result: WakeResult,
        site: Site,
    ) -> bool {
        if self.wait_reason(lock) == WaitReason::None {
            return false;
        }
        let object = self.state(lock).waits_on.take();
        match object {
            Some(object) => object.state(lock).waiters.remove(lock, self),
            None => self.state(lock).notifications.stop_waiting(),
        }
        self.outcome
            .atomics()
            .status
            .store(WAIT_ENDED | result as u8, Relaxed);
        ready::add(lock, self);
        self.trace_wake(lock, object, result, site);
        if let Some(object) = object {
            object.react(lock, Change::WaiterLeft);
        }
        true
    }

    #[inline(always)]
    fn trace_wake(
        &'static self,
        lock: Locked<'_>,
        object: Option<&'static Object>,
        result: WakeResult,
        site: Site,
    ) {
        #[cfg(emb_isolated)]
        if result == WakeResult::Stale {
            return trace::record(lock, || Event::WakeStale {
                thread: self.id(lock),
                object: object.id(lock),
                site: site.id(lock),
            });
        }
        trace::record(lock, || Event::Wake {
            thread: self.id(lock),
            object: object.id(lock),
            site: site.id(lock),
            result,
        });
    }
}

impl Expire for Thread {
    fn expire(&'static self, lock: Locked<'_>) -> Option<&'static crate::Timer> {
        self.abort_wait(lock, WakeResult::Timeout, Site::NONE);
        None
    }
}

struct Sleep;

impl Wait for Sleep {
    type Output = ();

    fn attempt(&mut self, _: Locked<'_>, _: &'static Thread, _: Site) -> Option<Result> {
        None
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        let reason = WaitReason::Sleep;
        thread.block(lock, reason);
        trace::record(lock, || Event::Block {
            object: ObjectId::NONE,
            reason,
            site: site.id(lock),
        });
    }

    fn handed(&mut self, _: usize) {}
}

impl Context {
    /// Blocks for at least `duration`.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> Result {
        self.sleep_for(duration.into(), Site::caller())
    }

    /// Blocks until `deadline`. A loop that adds a period to its deadline does not drift.
    #[track_caller]
    pub fn sleep_until(&self, deadline: Instant) -> Result {
        self.sleep_for(deadline.into(), Site::caller())
    }

    #[gate]
    fn sleep_for(&self, timeout: Timeout, site: Site) -> Result {
        match wait_timed(self.thread(), Sleep, timeout, site) {
            Err(Error::Timeout) => Ok(()),
            other => other,
        }
    }
}
