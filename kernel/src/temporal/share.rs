//! Shares of the processor for groups of threads.
//!
//! The ready threads are in two bands of priorities, and throttling moves a thread to the lower one.
//! So it still gets whatever time is spare, and yielding, slicing and preemption work there as ever.

use core::cell::Cell;
use core::iter;

use emb_trace_format::{Event, Lifecycle, Ticks};

use super::window::{SLOTS, Window};
use super::{limits, narrow, overrun_fault};
use crate::config::{BUDGETS, PRIORITIES};
use crate::kernel::kernel;
use crate::list::{Links, List, Node, is};
use crate::lock::{Locked, Shared};
use crate::ready::{self, Rank};
use crate::time::{Duration, clock};
use crate::trace::{self, Traced};
use crate::{Thread, WorkQueue, priority};

/// A part of the processor for some threads together. It limits them only under overload.
///
/// The processor is overloaded when it has not been idle for a whole window. Threads whose share
/// is used up then run only when no other thread is ready.
///
/// ```
/// use emb::{Share, prelude::*};
///
/// static NETWORK: Share = Share::new(30);
/// static FLOODED: Thread = Thread::new(Priority::new(5)).with_share(&NETWORK);
/// static STACK: Stack<1024> = Stack::new();
///
/// emb::sim::test(|_| {
///     FLOODED.start(&STACK, |_| loop { emb::sim::busy(1.secs()) }).unwrap();
///     let start = Instant::now();
///     emb::sim::busy(650.millis()); // It gets 70 ms of each 100.
///     assert_eq!(start.elapsed(), 920.millis());
/// });
/// ```
#[repr(C, align(8))]
pub struct Share {
    pub(crate) state: Shared<ShareState>,
}

pub(crate) struct ShareState {
    pub(crate) throttled: Cell<bool>,
    /// It is throttled, and its critical threads are not.
    spares_critical: Cell<bool>,
    pub(crate) percent: u8,
    allowed: Cell<u32>,
    critical_allowed: Cell<u32>,
    pub(crate) window: Window,
    links: Links<Share>,
    declared_window: Duration,
    declared_critical: Duration,
}

static THROTTLED: Shared<List<Share>> = Shared::new(List::new());

impl Share {
    /// `percent` of each window of 100 ms.
    ///
    /// # Panics
    /// If that is above 100. In a static, that fails the build.
    pub const fn new(percent: u8) -> Self {
        assert!(percent <= 100, "a share is at most 100 percent");
        Self {
            state: Shared::new(ShareState {
                throttled: Cell::new(false),
                spares_critical: Cell::new(false),
                percent,
                allowed: Cell::new(0),
                critical_allowed: Cell::new(0),
                window: Window::new(),
                links: Links::new(),
                declared_window: Duration::from_millis(100),
                declared_critical: Duration::ZERO,
            }),
        }
    }

    /// Measures over `window` instead. It slides a tenth at a time.
    ///
    /// # Panics
    /// Unless that is from 1 ms to 4 s. In a static, that fails the build.
    pub const fn with_window(mut self, window: Duration) -> Self {
        assert!(
            window.as_micros() >= 1000 && window.as_micros() <= 4_000_000,
            "a share's window is from 1 ms to 4 s"
        );
        self.state.initial().declared_window = window;
        self
    }

    /// Lets its [critical](Thread::critical) threads run for `capacity` in each window while the
    /// others are throttled. To use all of that is a fault.
    pub const fn with_critical_capacity(mut self, capacity: Duration) -> Self {
        self.state.initial().declared_critical = capacity;
        self
    }

    #[inline(always)]
    pub(super) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l ShareState {
        self.state.get(lock)
    }

    /// One of its threads starts.
    pub(super) fn open(&'static self, lock: Locked<'_>, now: u64) {
        // A partition could rewrite its links.
        #[cfg(emb_isolated)]
        if crate::partition::is_exposed(self) {
            crate::fault::raise(crate::fault::FaultKind::ApiArgument, trace::Site::NONE);
        }
        let state = self.state(lock);
        if state.window.length.get() == 0 {
            let slot = clock::as_stamps(state.declared_window) / SLOTS as u64;
            state.window.open(slot.max(1) as u32, now);
            let allowed = state.window.length.get() * u64::from(state.percent) / 100;
            state.allowed.set(narrow(allowed));
            let critical = clock::as_stamps(state.declared_critical);
            state.critical_allowed.set(narrow(critical));
        }
    }

    /// For how long from `now` its threads may run unchecked. Zero if it must be throttled.
    #[inline(always)]
    pub(super) fn room(&'static self, lock: Locked<'_>, now: u64, busy_since: &Cell<u64>) -> u32 {
        let state = self.state(lock);
        match (state.allowed.get()).saturating_sub(state.window.used.total.get()) {
            0 => narrow((busy_since.get() + state.window.length.get()).saturating_sub(now)),
            unused => unused,
        }
    }

    pub(super) fn throttle(&'static self, lock: Locked<'_>) {
        let state = self.state(lock);
        state.throttled.set(true);
        THROTTLED.get(lock).push_back(lock, self);
        trace::record(lock, || Event::ShareThrottle {
            share: self.id(lock),
            used: Ticks(state.window.used.total.get().into()),
            allowed: Ticks(state.allowed.get().into()),
        });
        self.regroup(lock);
    }

    /// Releases it if it has room again, or if the processor has become `idle`.
    pub(super) fn review(&'static self, lock: Locked<'_>, now: u64, idle: bool) {
        let state = self.state(lock);
        state.window.slide(now);
        if idle || state.window.used.total.get() < state.allowed.get() {
            state.throttled.set(false);
            THROTTLED.get(lock).remove(lock, self);
            trace::record(lock, || Event::ShareRelease {
                share: self.id(lock),
                used: Ticks(state.window.used.total.get().into()),
            });
            self.regroup(lock);
        } else if state.spares_critical.get() != (state.critical_left() != 0) {
            self.regroup(lock);
        }
    }

    /// `thread`, which the switch exception is leaving, has used the last of the critical capacity.
    pub(super) fn overrun(&'static self, lock: Locked<'_>, thread: &'static Thread) {
        let consumed = self.state(lock).window.critical.total.get().into();
        self.regroup(lock);
        if thread.state(lock).lifecycle.get() == Lifecycle::Started {
            limits(lock, thread).last_overrun.set(consumed);
            trace::record(lock, || Event::CriticalOverrun {
                thread: thread.id(lock),
                share: self.id(lock),
                consumed: Ticks(consumed),
            });
            overrun_fault(lock, thread, clock::stamps_as_nanos(consumed));
        }
    }

    /// Moves each of its threads to its band. Those that are ready keep their order.
    fn regroup(&'static self, lock: Locked<'_>) {
        let state = self.state(lock);
        let spares_critical = state.throttled.get() && state.critical_left() != 0;
        state.spares_critical.set(spares_critical);
        let is_misplaced = |&thread: &&'static Thread| {
            let own = limits(lock, thread);
            is(own.share.get(), self) && own.throttled.get() != should_be_throttled(lock, thread)
        };
        for thread in iter::successors(kernel(lock).threads.get(), |&thread| {
            thread.state(lock).next_started.get()
        }) {
            while is_misplaced(&thread) {
                let first = ready::peers(lock, thread).find(is_misplaced);
                priority::update(lock, first.unwrap_or(thread));
            }
        }
    }
}

impl ShareState {
    #[inline(always)]
    pub(super) fn critical_left(&self) -> u32 {
        (self.critical_allowed.get()).saturating_sub(self.window.critical.total.get())
    }

    /// Whether a thread, which may be `critical`, runs on the critical capacity.
    #[inline(always)]
    pub(super) fn spares(&self, critical: bool) -> bool {
        critical && self.spares_critical.get()
    }
}

impl Node for Share {
    fn links<'l>(&'static self, lock: Locked<'l>) -> &'l Links<Self> {
        &self.state(lock).links
    }
}

impl Traced for Share {}

impl Thread {
    /// Counts the thread's time toward `share`. It needs `EMB_BUDGETS`.
    /// A partition's thread has the share of its partition instead.
    pub const fn with_share(mut self, share: &'static Share) -> Self {
        self.account.initial().share = Cell::new(Some(share));
        self
    }

    /// Lets the thread run on its share's [critical capacity](Share::with_critical_capacity).
    pub const fn critical(mut self) -> Self {
        self.account.initial().critical = true;
        self
    }
}

impl WorkQueue {
    /// See [`Thread::with_share`].
    pub const fn with_share(mut self, share: &'static Share) -> Self {
        self.thread = self.thread.with_share(share);
        self
    }

    /// See [`Thread::critical`].
    pub const fn critical(mut self) -> Self {
        self.thread = self.thread.critical();
        self
    }
}

/// Counts the time of `thread`, which is not running, toward `share` instead of any that it names.
#[cfg(emb_isolated)]
pub(crate) fn attach(lock: Locked<'_>, thread: &'static Thread, share: Option<&'static Share>) {
    if BUDGETS {
        limits(lock, thread).share.set(share);
    }
}

/// The one just yielded may be released.
pub(super) fn throttled(lock: Locked<'_>) -> impl Iterator<Item = &'static Share> {
    THROTTLED.get(lock).iter(lock)
}

/// A thread is not throttled while one that is not waits for its mutex.
pub(super) fn should_be_throttled(lock: Locked<'_>, thread: &'static Thread) -> bool {
    let (own, state) = (limits(lock, thread), thread.state(lock));
    let Some(share) = own.share.get().map(|share| share.state(lock)) else {
        return false;
    };
    share.throttled.get()
        && !share.spares(own.critical)
        && state.lifecycle.get() == Lifecycle::Started
        && priority::owned(lock, thread).all(|mutex| {
            let mut waiters = mutex.state(lock).waiters.iter(lock);
            waiters.all(|waiter| limits(lock, waiter).throttled.get())
        })
}

/// Moves `thread` to its band, and returns whether that is another.
#[inline(always)]
pub(crate) fn update_standing(lock: Locked<'_>, thread: &'static Thread) -> bool {
    if !BUDGETS || limits(lock, thread).throttled.get() == should_be_throttled(lock, thread) {
        return false;
    }
    change_band(lock, thread);
    true
}

#[cold]
fn change_band(lock: Locked<'_>, thread: &'static Thread) {
    let own = limits(lock, thread);
    let throttled = !own.throttled.get();
    own.throttled.set(throttled);
    let change = || own.band.set(if throttled { 0 } else { PRIORITIES as Rank });
    if thread.is_ready(lock) {
        ready::requeue(lock, thread, change);
    } else {
        change();
    }
    trace::record(lock, || Event::ThreadThrottle {
        thread: thread.id(lock),
        share: own.share.get().id(lock),
        throttled,
    });
}
