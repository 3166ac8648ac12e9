//! Barriers.

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::lock::Locked;
use crate::object::{Change, Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::wait::{self, Wait};
use crate::{Context, Result, Thread};

/// Holds threads back until a set number have arrived, and is then ready for the next round.
///
/// ```
/// use emb::{Barrier, prelude::*};
///
/// static BOTH_UP: Barrier = Barrier::new(2);
/// static RADIO_INIT: Work = Work::new(|cx| _ = BOTH_UP.wait(cx, Forever));
///
/// emb::sim::test(|cx| {
///     SYSTEM_QUEUE.submit(&RADIO_INIT).unwrap();
///     let came_last = BOTH_UP.wait(cx, 1.secs()).unwrap();
///     assert!(came_last);
/// });
/// ```
#[repr(C)]
pub struct Barrier {
    object: Object,
}

impl Barrier {
    /// A barrier for `parties` threads, which is at least one.
    pub const fn new(parties: u32) -> Self {
        assert!(parties > 0, "a barrier is for at least one thread");
        Self {
            object: Object::new(ObjectType::Barrier, 0, parties).reacting(count_out),
        }
    }

    /// Waits for the others. Returns true to the one thread that came last.
    /// A thread whose wait fails no longer counts as having arrived.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn wait(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<bool> {
        wait::wait(cx, Arrive(&self.object), timeout.into(), Site::caller())
    }

    /// [`Self::wait`] with an absolute deadline.
    #[track_caller]
    pub fn wait_until(&'static self, cx: &Context, deadline: Instant) -> Result<bool> {
        self.wait(cx, deadline)
    }

    waitable!(object);
}

fn count_out(lock: Locked<'_>, barrier: &'static Object, _: Change) {
    barrier.get(lock, barrier.state(lock).level.get() - 1, Site::NONE);
}

struct Arrive(&'static Object);

impl Wait for Arrive {
    type Output = bool;

    fn attempt(
        &mut self,
        lock: Locked<'_>,
        _: &'static Thread,
        site: Site,
    ) -> Option<Result<bool>> {
        let state = self.0.state(lock);
        if let Err(error) = self.0.admit(lock) {
            return Some(Err(error));
        }
        (state.level.get() + 1 == state.capacity.get()).then(|| {
            self.0.wake_waiters(lock, u32::MAX, site);
            self.0.get(lock, 0, site);
            Ok(true)
        })
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.0.miss(lock, site);
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        self.0.put(lock, self.0.state(lock).level.get() + 1, site);
        thread.block_on(lock, self.0, WaitReason::Signal, 0, site);
    }

    fn handed(&mut self, _: usize) -> bool {
        false
    }
}
