//! Event flags.

use emb_kernel_macros::gate;
use emb_trace_format::{Level, ObjectType, WaitMode, WaitReason};

use crate::lock::{Locked, locked, masked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Result, Thread, fault};

/// A waiter's request is its mask, with its mode in the bits above the flags.
const MODE_SHIFT: u32 = EventFlags::ALL.count_ones();

/// 28 flags that any context sets and any number of threads wait for.
///
/// For one waiter, its own notification bits cost less.
///
/// ```
/// use emb::{EventFlags, WaitMode, prelude::*};
///
/// static LINK: EventFlags = EventFlags::new();
/// const UP: u32 = 1;
/// const HAS_ADDRESS: u32 = 2;
///
/// emb::sim::test(|cx| {
///     LINK.set(UP).unwrap();
///     assert!(LINK.wait(cx, UP | HAS_ADDRESS, WaitMode::All, 10.millis()).is_err());
///     assert_eq!(LINK.wait(cx, UP | HAS_ADDRESS, WaitMode::Any, Forever), Ok(UP));
/// });
/// ```
#[repr(C)]
pub struct EventFlags {
    object: Object,
}

impl EventFlags {
    /// Every flag. Any other bit in an argument is misuse.
    pub const ALL: u32 = Level::MAX;

    /// Flags that are all clear.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::new(ObjectType::EventFlags, 0, Self::ALL),
        }
    }

    /// Sets `flags` and wakes every waiter that is then satisfied. What those clear is cleared
    /// afterwards, so none takes a flag from another. Any context may call this.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn set(&'static self, flags: u32) -> Result {
        let (object, site) = (&self.object, Site::caller());
        check(flags, site)?;
        locked(|lock| {
            object.admit(lock)?;
            let state = object.state(lock);
            let before = state.level.get();
            let mut after = before | flags;
            for waiter in state.waiters.iter(lock) {
                let request = waiter.wait_data(lock) as u32;
                let mode = WaitMode::from_code(request >> MODE_SHIFT).unwrap_or(WaitMode::Any);
                let got = mode.satisfied(before | flags, request & Self::ALL);
                if got != 0 {
                    waiter.hand_off(lock, object, got as usize, site);
                    after &= if mode.clears() { !got } else { u32::MAX };
                }
            }
            object.put(lock, after, site);
            if after != before && after != 0 {
                object.signal_binding(lock, site);
            }
            Ok(())
        })
    }

    /// Clears `flags`. Any context may call this.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn clear(&'static self, flags: u32) -> Result {
        let (object, site) = (&self.object, Site::caller());
        check(flags, site)?;
        locked(|lock| {
            object.admit(lock)?;
            object.get(lock, object.state(lock).level.get() & !flags, site);
            Ok(())
        })
    }

    /// The flags that are set now.
    #[gate(self = INSPECT)]
    pub fn get(&'static self) -> u32 {
        masked(|lock| self.object.state(lock).level.get())
    }

    /// Waits for the flags of `mask` as `mode` says, and returns those of them that were set.
    /// An empty mask is misuse.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn wait(
        &'static self,
        cx: &Context,
        mask: u32,
        mode: WaitMode,
        timeout: impl Into<Timeout>,
    ) -> Result<u32> {
        let site = Site::caller();
        check_mask(mask, site)?;
        let request = (
            WaitReason::Take,
            (mask | (mode as u32) << MODE_SHIFT) as usize,
        );
        let got = self
            .object
            .wait(cx, request, timeout.into(), site, &mut |lock| {
                self.consume(lock, mask, mode, site)
            });
        got.map(|got| got as u32)
    }

    /// [`Self::wait`] with an absolute deadline.
    #[track_caller]
    pub fn wait_until(
        &'static self,
        cx: &Context,
        mask: u32,
        mode: WaitMode,
        deadline: Instant,
    ) -> Result<u32> {
        self.wait(cx, mask, mode, deadline)
    }

    /// [`Self::wait`] without blocking. Any context may call this.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn try_wait(&'static self, mask: u32, mode: WaitMode) -> Result<u32> {
        let site = Site::caller();
        check_mask(mask, site)?;
        self.object
            .try_now(site, |lock| self.consume(lock, mask, mode, site))
            .map(|got| got as u32)
    }

    fn consume(
        &'static self,
        lock: Locked<'_>,
        mask: u32,
        mode: WaitMode,
        site: Site,
    ) -> Option<usize> {
        let flags = self.object.state(lock).level.get();
        let got = mode.satisfied(flags, mask);
        (got != 0).then(|| {
            self.object
                .get(lock, if mode.clears() { flags & !got } else { flags }, site);
            got as usize
        })
    }

    /// Sets `bit` of `thread` each time that a set changes the flags and leaves any of them set.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        self.object.bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound, object);
}

fn check(flags: u32, site: Site) -> Result {
    if flags <= EventFlags::ALL {
        Ok(())
    } else {
        Err(fault::bad_argument(site))
    }
}

fn check_mask(mask: u32, site: Site) -> Result {
    if mask == 0 {
        Err(fault::bad_argument(site))
    } else {
        check(mask, site)
    }
}
