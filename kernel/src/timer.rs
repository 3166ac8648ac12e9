//! Software timers.

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::{DeadlineKind, WorkState};
use emb_trace_format::{CancelFound, Event, Nanos};

use crate::callback::Callback;
use crate::list::Link;
use crate::lock::{Locked, Shared, locked, masked};
use crate::time::deadline::{Deadline, Expire};
use crate::time::{Duration, Timeout, clock};
use crate::trace::{self, Site, Traced};
use crate::{Canceled, Context, Result, Work, WorkQueue, fault};

/// Calls a function once or periodically. Any context may start or stop it.
///
/// ```
/// use emb::prelude::*;
///
/// static BEATS: Semaphore = Semaphore::new(0);
/// static HEARTBEAT: Timer = Timer::new(|_| BEATS.give().unwrap());
///
/// emb::sim::test(|cx| {
///     HEARTBEAT.start_periodic(10.millis(), 10.millis()).unwrap();
///     cx.sleep(35.millis()).unwrap();
///     assert_eq!((BEATS.count(), HEARTBEAT.overruns()), (3, 0));
/// });
/// ```
#[repr(C)]
pub struct Timer {
    pub(crate) work: Work,
    pub(crate) deadline: Deadline,
    pub(crate) state: Shared<TimerState>,
}

pub(crate) struct TimerState {
    /// None for a callback in interrupt context.
    pub(crate) queue: Link<WorkQueue>,
    pub(crate) period: Cell<Duration>,
    pub(crate) overruns: Cell<u32>,
}

impl Timer {
    /// A timer whose callback runs on the system queue.
    #[cfg(emb_system_queue)]
    pub const fn new(callback: fn(&Context)) -> Self {
        Self::on(&crate::SYSTEM_QUEUE, callback)
    }

    /// A timer whose callback runs on `queue`.
    pub const fn on(queue: &'static WorkQueue, callback: fn(&Context)) -> Self {
        Self::calling(
            Callback::in_thread(callback),
            Some(queue),
            DeadlineKind::Timer,
        )
    }

    /// A timer whose callback runs on `queue`, and works on `state`.
    pub const fn on_with<T: Sync>(
        queue: &'static WorkQueue,
        state: &'static T,
        callback: fn(&'static T, &Context),
    ) -> Self {
        Self::calling(
            Callback::in_thread_with(state, callback),
            Some(queue),
            DeadlineKind::Timer,
        )
    }

    /// A timer whose callback runs in the clock's interrupt, and so must be short.
    /// A partition's runs on that partition's system queue instead.
    pub const fn in_interrupt(callback: fn()) -> Self {
        Self::calling(Callback::anywhere(callback), None, DeadlineKind::Timer)
    }

    /// A timer whose callback runs in the clock's interrupt, and works on `state`.
    pub const fn in_interrupt_with<T: Sync>(state: &'static T, callback: fn(&'static T)) -> Self {
        Self::calling(
            Callback::anywhere_with(state, callback),
            None,
            DeadlineKind::Timer,
        )
    }

    pub(crate) const fn calling(
        callback: Callback,
        queue: Option<&'static WorkQueue>,
        kind: DeadlineKind,
    ) -> Self {
        let state = TimerState {
            queue: Cell::new(queue),
            period: Cell::new(Duration::ZERO),
            overruns: Cell::new(0),
        };
        Self {
            work: Work::calling(callback),
            deadline: Deadline::new(kind),
            state: Shared::new(state),
        }
    }

    /// Expires once, after a [`Duration`] or at an [`Instant`](crate::time::Instant).
    /// This replaces an earlier start.
    #[gate(self = SUBMIT.on(TIMER))]
    #[track_caller]
    pub fn start(&'static self, when: impl Into<Timeout>) -> Result {
        let (when, site) = (when.into(), Site::caller());
        locked(|lock| self.arm(lock, when, Duration::ZERO, site))
    }

    /// Expires at `first`, and then every `period` after it, however late each callback runs.
    #[gate(self = SUBMIT.on(TIMER))]
    #[track_caller]
    pub fn start_periodic(&'static self, first: impl Into<Timeout>, period: Duration) -> Result {
        let (first, site) = (first.into(), Site::caller());
        if period == Duration::ZERO || period > Duration::MAX {
            return Err(fault::bad_argument(site));
        }
        locked(|lock| self.arm(lock, first, period, site))
    }

    pub(crate) fn arm(
        &'static self,
        lock: Locked<'_>,
        when: Timeout,
        period: Duration,
        site: Site,
    ) -> Result {
        #[cfg(emb_isolated)]
        crate::partition::check_timer(lock, self, period, site)?;
        let now = clock::now(lock);
        let at = when
            .deadline(now)
            .ok_or_else(|| fault::bad_argument(site))?;
        let replaced = self.deadline.disarm(lock);
        self.state(lock).period.set(period);
        self.deadline.arm(lock, at, self);
        trace::record(lock, || Event::DworkSchedule {
            item: self.id(lock),
            queue: self.state(lock).queue.get().id(lock),
            due_in: Nanos((at - now).as_nanos()),
            period: Nanos(period.as_nanos()),
            site: site.id(lock),
            replaced,
        });
        Ok(())
    }

    /// Stops the timer, and cancels a callback that is pending in its queue.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn stop(&'static self) -> Canceled {
        let site = Site::caller();
        locked(|lock| self.withdraw(lock, site))
    }

    /// Stops, and waits until a callback that was running has returned. See [`Work::cancel_sync`].
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn stop_sync(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<Canceled> {
        self.work
            .cancel_and_wait(cx, timeout.into(), Site::caller(), &|lock, site| {
                self.withdraw(lock, site)
            })
    }

    pub(crate) fn withdraw(&'static self, lock: Locked<'_>, site: Site) -> Canceled {
        if !self.deadline.disarm(lock) {
            return self.work.withdraw(lock, site);
        }
        trace::record(lock, || Event::WorkCancel {
            item: self.id(lock),
            site: site.id(lock),
            state: CancelFound::Delayed,
        });
        if self.work.item(lock).state.get() != WorkState::Idle {
            self.work.withdraw(lock, site);
        }
        Canceled::Pending
    }

    /// Whether it is going to expire.
    #[gate(self = INSPECT)]
    pub fn is_armed(&'static self) -> bool {
        masked(|lock| self.deadline.is_armed(lock))
    }

    /// How many expiries got no callback of their own, because the one before had not started. It wraps.
    #[gate(self = INSPECT)]
    pub fn overruns(&'static self) -> u32 {
        masked(|lock| self.state(lock).overruns.get())
    }

    /// Runs a callback in interrupt context, with the lock released.
    pub(crate) fn call(&'static self) {
        self.work.callback.call(None);
        if cfg!(feature = "trace") {
            masked(|lock| {
                trace::record(lock, || Event::TimerReturn {
                    timer: self.id(lock),
                })
            });
        }
    }

    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l TimerState {
        self.state.get(lock)
    }
}

impl Expire for Timer {
    fn expire(&'static self, lock: Locked<'_>) -> Option<&'static Timer> {
        // Callbacks and interrupts may have run since the alarm, and that is lateness too.
        let now = clock::now(lock);
        let (state, at) = (self.state(lock), self.deadline.at(lock));
        let (queue, period) = (state.queue.get(), state.period.get());
        let mut missed = 0;
        if period != Duration::ZERO {
            // Whole periods that went by are skipped, so a late clock cannot start a storm of callbacks.
            if now - at >= period {
                missed = (now - at).ticks() / period.ticks();
            }
            self.deadline.arm(
                lock,
                at + Duration::from_ticks(period.ticks() * (missed + 1)),
                self,
            );
        }
        trace::record(lock, || Event::TimerExpire {
            timer: self.id(lock),
            late: Nanos((now - at).as_nanos()),
            calls: queue.is_none(),
        });
        if let Some(queue) = queue {
            let coalesced = self.work.item(lock).state.get() == WorkState::Resubmitted;
            missed += u64::from(queue.accept(lock, &self.work, Site::NONE).is_err() || coalesced);
        }
        state
            .overruns
            .update(|overruns| overruns.wrapping_add(missed as u32));
        queue.is_none().then_some(self)
    }

    #[cfg(feature = "trace")]
    fn restate(&'static self, lock: Locked<'_>) {
        trace::restate_timer(lock, self);
    }
}
