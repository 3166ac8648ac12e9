//! Condition variables.

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use super::{MutexGuard, ownership};
use crate::list::is;
use crate::lock::{Locked, masked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::wait::{self, Wait};
use crate::{Context, Error, Result, Thread, fault};

/// Lets a thread release a [`Mutex`](crate::Mutex) and wait for its data to change, in one step.
///
/// It never wakes a thread without cause. Another thread may get the mutex first all the same,
/// so test the condition in a loop.
///
/// ```
/// use emb::{Condvar, prelude::*};
///
/// static JOBS: Mutex<u32> = Mutex::new(0);
/// static CHANGED: Condvar = Condvar::new();
/// static PRODUCE: DelayedWork = DelayedWork::new(|cx| {
///     *JOBS.lock(cx, Forever).unwrap() += 1;
///     CHANGED.signal().unwrap();
/// });
///
/// emb::sim::test(|cx| {
///     PRODUCE.schedule(&SYSTEM_QUEUE, 1.millis()).unwrap();
///     let mut jobs = JOBS.lock(cx, Forever).unwrap();
///     while *jobs == 0 {
///         CHANGED.wait(&mut jobs, Forever).unwrap();
///     }
/// });
/// ```
#[repr(C)]
pub struct Condvar {
    object: Object,
}

impl Condvar {
    /// A condition variable that nothing waits on.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::new(ObjectType::Condvar, 0, 0),
        }
    }

    /// Unlocks the guard's mutex and waits for a signal. Whatever the result, it returns with the
    /// mutex locked again, which may be later than `timeout`. If locking it again would deadlock,
    /// that is a fault in every build.
    ///
    /// # Errors
    /// [`Error::OwnerDied`] if an owner of the robust mutex terminated meanwhile.
    #[track_caller]
    pub fn wait<T>(
        &'static self,
        guard: &mut MutexGuard<'_, T>,
        timeout: impl Into<Timeout>,
    ) -> Result {
        self.release_and_wait(guard.mutex, guard.cx, timeout.into(), Site::caller())
    }

    #[gate(self = RECEIVE, mutex = LOCK.on(MUTEX))]
    #[inline(always)]
    fn release_and_wait(
        &'static self,
        mutex: &'static Object,
        cx: &Context,
        timeout: Timeout,
        site: Site,
    ) -> Result {
        // A guard proves it, but a partition can make the call without one.
        if cfg!(emb_isolated) && !is(masked(|lock| mutex.state(lock).owner.get()), cx.thread()) {
            return Err(fault::bad_argument(site));
        }
        let mut released = false;
        let call = Release {
            condvar: &self.object,
            mutex,
            released: &mut released,
        };
        let result = wait::wait(cx, call, timeout, site);
        if !released || !ownership::reacquire(mutex, cx, site) {
            return result;
        }
        if result == Err(Error::Canceled) {
            cx.keep_cancel_request();
        }
        Err(Error::OwnerDied)
    }

    /// [`Self::wait`] with an absolute deadline.
    #[track_caller]
    pub fn wait_until<T>(
        &'static self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> Result {
        self.wait(guard, deadline)
    }

    /// Wakes the first waiter, and returns whether there was one.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn signal(&'static self) -> Result<bool> {
        self.object.wake(1, Site::caller()).map(|woken| woken != 0)
    }

    /// Wakes every waiter, and returns how many there were.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn broadcast(&'static self) -> Result<u32> {
        self.object.wake(u32::MAX, Site::caller())
    }

    waitable!(object);
}

struct Release<'a> {
    condvar: &'static Object,
    mutex: &'static Object,
    released: &'a mut bool,
}

impl Wait for Release<'_> {
    type Output = ();

    fn attempt(&mut self, lock: Locked<'_>, _: &'static Thread, _: Site) -> Option<Result> {
        self.condvar.admit(lock).err().map(Err)
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.condvar.miss(lock, site);
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        ownership::release(lock, self.mutex, site);
        *self.released = true;
        thread.block_on(lock, self.condvar, WaitReason::Signal, 0, site);
    }

    fn handed(&mut self, _: usize) {}
}
