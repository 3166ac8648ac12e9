//! Work items.

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::WorkState;
use emb_trace_format::{CancelFound, Event, WaitReason};

use super::WorkQueue;
use super::queue::Ticket;
use crate::callback::Callback;
use crate::list::{Link, Links, Node, is};
use crate::lock::{Locked, Shared, locked, masked};
use crate::time::{Instant, Timeout};
use crate::trace::{self, Site, Traced};
use crate::{Context, Result, fault, wait};

/// A handler that a [`WorkQueue`] runs once for each accepted submit.
///
/// An item can be a field of the driver that it works for:
///
/// ```
/// use emb::prelude::*;
///
/// struct Uart { frames: Semaphore, rx_work: Work }
/// static UART: Uart = Uart { frames: Semaphore::new(0), rx_work: Work::with(&UART, parse) };
///
/// fn parse(uart: &'static Uart, _: &Context) {
///     uart.frames.give().unwrap();
/// }
///
/// let mut sim = emb::sim::Sim::new();
/// SYSTEM_QUEUE.submit(&UART.rx_work).unwrap();
/// sim.run_for(1.millis()).unwrap();
/// assert_eq!(UART.frames.count(), 1);
/// ```
#[repr(C, align(8))]
pub struct Work {
    pub(crate) callback: Callback,
    pub(crate) item: Shared<Item>,
}

pub(crate) struct Item {
    pub(crate) state: Cell<WorkState>,
    pub(crate) links: Links<Work>,
    /// Meaningful unless the item is idle.
    pub(crate) queue: Link<WorkQueue>,
    pub(crate) ticket: Cell<Ticket>,
    pub(crate) submitted_at: Cell<u64>,
    #[cfg(emb_isolated)]
    pub(crate) home: crate::partition::Home,
}

/// What a cancel found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Canceled {
    /// There was nothing to cancel.
    Idle,
    /// It was waiting to run, and now will not.
    Pending,
    /// Its handler was running. That run completes, and no other follows.
    Running,
}

impl Work {
    /// An item that runs `handler`.
    pub const fn new(handler: fn(&Context)) -> Self {
        Self::calling(Callback::in_thread(handler))
    }

    /// An item that runs `handler` on `state`.
    pub const fn with<T: Sync>(state: &'static T, handler: fn(&'static T, &Context)) -> Self {
        Self::calling(Callback::in_thread_with(state, handler))
    }

    pub(crate) const fn calling(callback: Callback) -> Self {
        let item = Item {
            state: Cell::new(WorkState::Idle),
            links: Links::new(),
            queue: Cell::new(None),
            ticket: Cell::new(0),
            submitted_at: Cell::new(0),
            #[cfg(emb_isolated)]
            home: crate::partition::Home::new(),
        };
        Self {
            callback,
            item: Shared::new(item),
        }
    }

    /// Whether it is idle, pending or running.
    #[gate(self = INSPECT)]
    pub fn state(&'static self) -> WorkState {
        masked(|lock| self.item(lock).state.get())
    }

    /// Makes sure that the handler does not start again. Any context may call this.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn cancel(&'static self) -> Canceled {
        let site = Site::caller();
        locked(|lock| self.withdraw(lock, site))
    }

    /// Cancels, and waits until a handler that was running has returned.
    ///
    /// # Errors
    /// After [`Error::Timeout`](crate::Error::Timeout) the item is cancelled, but still running.
    /// A call from the item's own queue is misuse, and changes nothing.
    #[gate(self = CONTROL)]
    #[track_caller]
    pub fn cancel_sync(
        &'static self,
        cx: &Context,
        timeout: impl Into<Timeout>,
    ) -> Result<Canceled> {
        self.cancel_and_wait(cx, timeout.into(), Site::caller(), &|lock, site| {
            self.withdraw(lock, site)
        })
    }

    /// [`Self::cancel_sync`] with an absolute deadline.
    #[track_caller]
    pub fn cancel_sync_until(&'static self, cx: &Context, deadline: Instant) -> Result<Canceled> {
        self.cancel_sync(cx, deadline)
    }

    pub(crate) fn cancel_and_wait(
        &'static self,
        cx: &Context,
        timeout: Timeout,
        site: Site,
        cancel: &dyn Fn(Locked<'_>, Site) -> Canceled,
    ) -> Result<Canceled> {
        let (found, run) = locked(|lock| {
            let item = self.item(lock);
            let queue = item
                .queue
                .get()
                .filter(|_| item.state.get() != WorkState::Idle);
            if is(queue.map(|queue| &queue.thread), cx.thread()) {
                return Err(fault::bad_context(site));
            }
            if timeout != Timeout::NoWait {
                wait::check_may_block(lock, cx.thread(), site)?;
            }
            let found = cancel(lock, site);
            let running = queue.filter(|_| item.state.get() == WorkState::Running);
            Ok((
                found,
                running.map(|queue| {
                    queue.completion(item.ticket.get().wrapping_add(1), WaitReason::Cancel)
                }),
            ))
        })?;
        run.map_or(Ok(()), |run| wait::wait(cx, run, timeout, site))?;
        Ok(found)
    }

    pub(crate) fn withdraw(&'static self, lock: Locked<'_>, site: Site) -> Canceled {
        let item = self.item(lock);
        let (found, state, left) = match item.state.get() {
            WorkState::Idle => (Canceled::Idle, CancelFound::Idle, WorkState::Idle),
            WorkState::Pending => (Canceled::Pending, CancelFound::Pending, WorkState::Idle),
            WorkState::Running | WorkState::Resubmitted => {
                (Canceled::Running, CancelFound::Running, WorkState::Running)
            }
        };
        item.state.set(left);
        trace::record(lock, || Event::WorkCancel {
            item: self.id(lock),
            site: site.id(lock),
            state,
        });
        if let (Canceled::Pending, Some(queue)) = (found, item.queue.get()) {
            queue.unlink(lock, self);
            queue.wake_completed(lock, site);
        }
        found
    }

    #[inline(always)]
    pub(crate) fn item<'l>(&'static self, lock: Locked<'l>) -> &'l Item {
        self.item.get(lock)
    }
}

impl Node for Work {
    #[inline(always)]
    fn links<'l>(&'static self, lock: Locked<'l>) -> &'l Links<Self> {
        &self.item(lock).links
    }
}
