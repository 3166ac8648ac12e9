//! Sleep queues.

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Context, Result};

/// Threads that wait for an event which is not remembered: a wake with no sleeper is lost.
///
/// ```
/// use emb::{SleepQueue, prelude::*};
///
/// static VSYNC: SleepQueue = SleepQueue::new();
/// static FRAME: Timer = Timer::in_interrupt(|| _ = VSYNC.wake_all());
///
/// emb::sim::test(|cx| {
///     assert_eq!(VSYNC.wake_one(), Ok(false));
///     FRAME.start(16.millis()).unwrap();
///     VSYNC.sleep(cx, 20.millis()).unwrap();
/// });
/// ```
#[repr(C)]
pub struct SleepQueue {
    object: Object,
}

impl SleepQueue {
    /// An empty queue.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::new(ObjectType::SleepQueue, 0, 0),
        }
    }

    /// Waits for the next wake.
    #[gate(self = RECEIVE)]
    #[track_caller]
    pub fn sleep(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result {
        let request = (WaitReason::Signal, 0);
        self.object
            .wait(cx, request, timeout.into(), Site::caller(), &mut |_| None)
            .map(drop)
    }

    /// [`Self::sleep`] with an absolute deadline.
    #[track_caller]
    pub fn sleep_until(&'static self, cx: &Context, deadline: Instant) -> Result {
        self.sleep(cx, deadline)
    }

    /// Wakes the first sleeper, and returns whether there was one. Any context may call this.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn wake_one(&'static self) -> Result<bool> {
        self.object.wake(1, Site::caller()).map(|woken| woken != 0)
    }

    /// Wakes every sleeper, and returns how many there were. Any context may call this.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn wake_all(&'static self) -> Result<u32> {
        self.object.wake(u32::MAX, Site::caller())
    }

    waitable!(object);
}
