//! Counting and binary semaphores.

use emb_kernel_macros::gate;
use emb_trace_format::{Level, ObjectType, WaitReason};

use crate::lock::{Locked, locked, masked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::wait::{self, Wait};
use crate::{Bits, Context, Error, Result, Thread};

/// A count of units that any context gives and threads wait for.
///
/// ```
/// use emb::prelude::*;
///
/// static SAMPLE_READY: Semaphore = Semaphore::with_limit(0, 1);
/// static ADC: Timer = Timer::in_interrupt(|| _ = SAMPLE_READY.give());
///
/// emb::sim::test(|cx| {
///     ADC.start(1.millis()).unwrap();
///     assert_eq!(SAMPLE_READY.take(cx, 2.millis()), Ok(()));
///     assert_eq!(SAMPLE_READY.try_take(), Err(emb::Error::Timeout));
/// });
/// ```
#[repr(C)]
pub struct Semaphore {
    object: Object,
}

impl Semaphore {
    /// The most units that any semaphore holds.
    pub const MAX: u32 = Level::MAX;

    /// A semaphore that starts with `count` units.
    pub const fn new(count: u32) -> Self {
        Self::with_limit(count, Self::MAX)
    }

    /// A semaphore that holds at most `limit` units. A binary one has a limit of 1.
    pub const fn with_limit(count: u32, limit: u32) -> Self {
        Self {
            object: Object::new(ObjectType::Semaphore, count, limit),
        }
    }

    /// Hands a unit to the most urgent waiter, or else adds it to the count.
    ///
    /// # Errors
    /// [`Error::Overflow`] if the count is at its limit.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn give(&'static self) -> Result {
        let (object, site) = (&self.object, Site::caller());
        locked(|lock| {
            let state = object.state(lock);
            if let Some(waiter) = state.waiters.first() {
                waiter.hand_off(lock, object, 0, site);
                return Ok(());
            }
            let count = state.level.get();
            if count >= state.capacity.get() {
                core::hint::cold_path();
                object.admit(lock)?;
                object.miss(lock, site);
                return Err(Error::Overflow);
            }
            object.put(lock, count + 1, site);
            if count == 0 {
                object.signal_binding(lock, site);
            }
            Ok(())
        })
    }

    /// Takes a unit, waiting for one as long as `timeout` allows.
    #[gate(self = RECEIVE)]
    #[inline(always)]
    #[track_caller]
    pub fn take(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result {
        wait::wait(cx, Take(&self.object), timeout.into(), Site::caller())
    }

    /// [`Self::take`] with an absolute deadline.
    #[track_caller]
    pub fn take_until(&'static self, cx: &Context, deadline: Instant) -> Result {
        self.take(cx, deadline)
    }

    /// Takes a unit if there is one. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Timeout`] if there is none.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn try_take(&'static self) -> Result {
        let (mut take, site) = (Take(&self.object), Site::caller());
        locked(|lock| {
            take.unit(lock, site).unwrap_or_else(|| {
                take.miss(lock, site);
                Err(Error::Timeout)
            })
        })
    }

    /// The units that it holds now.
    #[gate(self = INSPECT)]
    pub fn count(&'static self) -> u32 {
        masked(|lock| self.object.state(lock).level.get())
    }

    /// Sets `bit` of `thread` each time that the count goes from 0 to 1.
    ///
    /// Units that are there already set nothing, and neither does a second unit. So after binding,
    /// and after each wake, call [`Self::try_take`] until it fails.
    ///
    /// # Errors
    /// [`Error::Exists`] if it is bound. Anything but one of the application's bits is misuse.
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        self.object.bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound, object);
}

struct Take(&'static Object);

impl Take {
    #[inline(always)]
    fn unit(&self, lock: Locked<'_>, site: Site) -> Option<Result> {
        let Some(left) = self.0.state(lock).level.get().checked_sub(1) else {
            return self.0.admit(lock).err().map(Err);
        };
        self.0.get(lock, left, site);
        Some(Ok(()))
    }
}

impl Wait for Take {
    type Output = ();

    #[inline(always)]
    fn attempt(&mut self, lock: Locked<'_>, _: &'static Thread, site: Site) -> Option<Result> {
        self.unit(lock, site)
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.0.miss(lock, site);
    }

    #[inline(always)]
    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        thread.block_on(lock, self.0, WaitReason::Take, 0, site);
    }

    fn handed(&mut self, _: usize) {}
}
