//! Work that a timer submits.

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::{DeadlineKind, WorkState};

use super::{Canceled, Work, WorkQueue};
use crate::callback::Callback;
use crate::lock::locked;
use crate::time::{Duration, Instant, Timeout};
use crate::trace::Site;
use crate::{Context, Error, Result, Timer};

/// A work item that is submitted after a delay. Any context may schedule or cancel it.
///
/// ```
/// use emb::prelude::*;
///
/// static PRESSES: Semaphore = Semaphore::new(0);
/// static DEBOUNCE: DelayedWork = DelayedWork::new(|_| PRESSES.give().unwrap());
///
/// emb::sim::test(|cx| {
///     for _bounce in 0..5 {
///         DEBOUNCE.reschedule(&SYSTEM_QUEUE, 20.millis()).unwrap();
///         cx.sleep(2.millis()).unwrap();
///     }
///     cx.sleep(1.secs()).unwrap();
///     assert_eq!(PRESSES.count(), 1);
/// });
/// ```
#[repr(transparent)]
pub struct DelayedWork(Timer);

impl DelayedWork {
    /// An item that runs `handler`.
    pub const fn new(handler: fn(&Context)) -> Self {
        Self(Timer::calling(
            Callback::in_thread(handler),
            None,
            DeadlineKind::DelayedWork,
        ))
    }

    /// An item that runs `handler` on `state`.
    pub const fn with<T: Sync>(state: &'static T, handler: fn(&'static T, &Context)) -> Self {
        Self(Timer::calling(
            Callback::in_thread_with(state, handler),
            None,
            DeadlineKind::DelayedWork,
        ))
    }

    /// Submits the item to `queue` once `delay` has passed.
    ///
    /// # Errors
    /// [`Error::Exists`] if it is scheduled or pending already; nothing changes.
    /// [`Error::Busy`] if it is running on another queue, where its submit might be refused.
    #[track_caller]
    pub fn schedule(&'static self, queue: &'static WorkQueue, delay: Duration) -> Result {
        self.arm(queue, delay.into(), false, Site::caller())
    }

    /// [`Self::schedule`] with an absolute deadline.
    #[track_caller]
    pub fn schedule_at(&'static self, queue: &'static WorkQueue, deadline: Instant) -> Result {
        self.arm(queue, deadline.into(), false, Site::caller())
    }

    /// Like [`Self::schedule`], but replaces a delay that has not passed yet.
    ///
    /// # Errors
    /// [`Error::Exists`] if the item is pending in its queue, where it stays.
    #[track_caller]
    pub fn reschedule(&'static self, queue: &'static WorkQueue, delay: Duration) -> Result {
        self.arm(queue, delay.into(), true, Site::caller())
    }

    #[gate(self = SUBMIT, queue = SUBMIT)]
    fn arm(
        &'static self,
        queue: &'static WorkQueue,
        when: Timeout,
        replace: bool,
        site: Site,
    ) -> Result {
        locked(|lock| {
            let item = self.0.work.item(lock);
            let queue = queue.for_item(lock, &self.0.work, site)?;
            match item.state.get() {
                _ if queue.is_destroyed(lock) => Err(Error::Destroyed),
                _ if self.0.deadline.is_armed(lock) && !replace => Err(Error::Exists),
                WorkState::Pending | WorkState::Resubmitted => Err(Error::Exists),
                WorkState::Running if !crate::list::is(item.queue.get(), queue) => Err(Error::Busy),
                WorkState::Idle | WorkState::Running => {
                    self.0.state(lock).queue.set(Some(queue));
                    self.0.arm(lock, when, Duration::ZERO, site)
                }
            }
        })
    }

    /// Stops the delay, or cancels the item if the delay has passed. Both count as pending.
    #[track_caller]
    pub fn cancel(&'static self) -> Canceled {
        self.0.stop()
    }

    /// Cancels, and waits until a handler that was running has returned. See [`Work::cancel_sync`].
    #[track_caller]
    pub fn cancel_sync(
        &'static self,
        cx: &Context,
        timeout: impl Into<Timeout>,
    ) -> Result<Canceled> {
        self.0.stop_sync(cx, timeout)
    }

    /// Whether its delay is still running.
    pub fn is_scheduled(&'static self) -> bool {
        self.0.is_armed()
    }

    /// The item itself, to ask for its state or to submit it with no delay.
    pub const fn work(&self) -> &Work {
        &self.0.work
    }
}
