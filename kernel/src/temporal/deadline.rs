//! Telling when a job ends late. It changes nothing about who runs.

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::{Event, Nanos, ObjectId};

use super::{Recipient, limits};
use crate::config::BUDGETS;
use crate::lock::{Locked, locked};
use crate::time::{Duration, Instant, clock};
use crate::trace::{self, Site, Traced};
use crate::{Context, Result, Thread, Work, WorkQueue, fault};

/// How soon after its release each job of a thread, or each item of a queue, must end.
///
/// ```
/// use emb::{Deadline, prelude::*};
///
/// const CYCLE: Deadline = Deadline::after(Duration::from_millis(2)).every(Duration::from_millis(10));
/// static CONTROL: Thread = Thread::new(Priority::new(5)).with_deadline(CYCLE);
/// static STACK: Stack<1024> = Stack::new();
///
/// fn control(cx: &Context) {
///     for cost in [1, 3, 1] {
///         emb::sim::busy(cost.millis());
///         cx.next_period().unwrap();
///     }
/// }
///
/// emb::sim::test(|cx| {
///     CONTROL.start(&STACK, control).unwrap();
///     CONTROL.join(cx, Forever).unwrap();
///     let usage = CONTROL.usage().unwrap();
///     assert_eq!((usage.deadline_misses, usage.worst_lateness_ns), (1, 1_000_000));
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    relative: Duration,
    /// Zero unless the jobs are periodic.
    period: Duration,
    recipient: Option<Recipient>,
}

impl Deadline {
    /// A job that ends more than `relative` after its release is counted, and is an event in the trace.
    ///
    /// # Panics
    /// If that is above [`Duration::MAX`]. In a static, that fails the build.
    pub const fn after(relative: Duration) -> Self {
        assert!(
            relative.ticks() <= Duration::MAX.ticks(),
            "a deadline is at most Duration::MAX"
        );
        Self {
            relative,
            period: Duration::ZERO,
            recipient: None,
        }
    }

    /// A job is released at the thread's start, and then each `period`. See [`Context::next_period`].
    ///
    /// # Panics
    /// If that is zero or above [`Duration::MAX`]. In a static, that fails the build.
    pub const fn every(self, period: Duration) -> Self {
        assert!(
            period.ticks() != 0 && period.ticks() <= Duration::MAX.ticks(),
            "a period is more than zero, and at most Duration::MAX"
        );
        Self { period, ..self }
    }

    /// A miss also sets [`Bits::K_BUDGET`](crate::Bits::K_BUDGET) on `recipient`.
    pub const fn notifying(self, recipient: Recipient) -> Self {
        Self {
            recipient: Some(recipient),
            ..self
        }
    }
}

impl Thread {
    /// Watches the jobs that it ends with [`Context::next_period`] or [`Context::end_job`].
    /// It needs `EMB_BUDGETS`.
    pub const fn with_deadline(mut self, deadline: Deadline) -> Self {
        self.account.initial().jobs = Jobs::new(Some(deadline));
        self
    }
}

impl WorkQueue {
    /// Watches each item, from its accepted submit to the return of its handler. It needs `EMB_BUDGETS`.
    ///
    /// # Panics
    /// If `deadline` has a period. In a static, that fails the build.
    pub const fn with_deadline(mut self, deadline: Deadline) -> Self {
        assert!(
            deadline.period.ticks() == 0,
            "a queue's jobs are released by their submits; leave out `every`"
        );
        self.thread = self.thread.with_deadline(deadline);
        self
    }
}

pub(crate) struct Jobs {
    pub(super) deadline: Option<Deadline>,
    /// When the present job of a periodic thread was released.
    released: Cell<Instant>,
    /// The deadline in stamps, and the stamp at which the running item was submitted.
    relative: Cell<u64>,
    submitted_at: Cell<u64>,
    pub(crate) misses: Cell<u32>,
    pub(super) worst_lateness_ns: Cell<u64>,
}

impl Jobs {
    pub(super) const fn new(deadline: Option<Deadline>) -> Self {
        Self {
            deadline,
            released: Cell::new(Instant::BOOT),
            relative: Cell::new(0),
            submitted_at: Cell::new(0),
            misses: Cell::new(0),
            worst_lateness_ns: Cell::new(0),
        }
    }

    pub(super) fn begin(&self, lock: Locked<'_>) {
        if let Some(deadline) = self.deadline {
            self.released.set(clock::now(lock));
            self.relative.set(clock::as_stamps(deadline.relative));
        }
    }
}

impl Context {
    /// Ends the present job of a periodic thread, and sleeps until the next is released.
    /// Releases do not drift, and none is skipped: a thread that is behind goes straight on.
    ///
    /// # Errors
    /// As [`Self::sleep_until`]. It is misuse unless the thread has a [`Deadline`] with a period.
    #[track_caller]
    pub fn next_period(&self) -> Result {
        self.sleep_until(self.end_period()?)
    }

    /// Like [`Self::next_period`], but returns the next release, for a wait of the caller's own.
    #[gate]
    #[track_caller]
    pub fn end_period(&self) -> Result<Instant> {
        let (thread, site) = (self.thread(), Site::caller());
        locked(|lock| {
            let deadline = required_deadline(lock, thread, site)?;
            if deadline.period == Duration::ZERO {
                return Err(fault::bad_argument(site));
            }
            let released = &limits(lock, thread).jobs.released;
            end_job(lock, thread, released.get() + deadline.relative);
            released.update(|last| last + deadline.period);
            Ok(released.get())
        })
    }

    /// Ends a job that an event `released`, and returns how late it is: zero if it is in time.
    ///
    /// # Errors
    /// It is misuse unless the thread has a [`Deadline`].
    #[gate]
    #[track_caller]
    pub fn end_job(&self, released: Instant) -> Result<Duration> {
        let (thread, site) = (self.thread(), Site::caller());
        locked(|lock| {
            let deadline = required_deadline(lock, thread, site)?;
            Ok(end_job(lock, thread, released + deadline.relative))
        })
    }
}

#[inline(always)]
fn deadline_of(lock: Locked<'_>, thread: &'static Thread) -> Option<Deadline> {
    BUDGETS.then(|| limits(lock, thread).jobs.deadline)?
}

fn required_deadline(lock: Locked<'_>, thread: &'static Thread, site: Site) -> Result<Deadline> {
    deadline_of(lock, thread).ok_or_else(|| fault::bad_argument(site))
}

fn end_job(lock: Locked<'_>, thread: &'static Thread, due: Instant) -> Duration {
    let late = clock::now(lock) - due;
    if late != Duration::ZERO {
        miss(lock, thread, ObjectId::NONE, late.as_nanos());
    }
    late
}

/// A queue's thread is about to call the handler of `work`, whose stamp a resubmit would replace.
#[inline(always)]
pub(crate) fn item_begins(lock: Locked<'_>, thread: &'static Thread, work: &'static Work) {
    if BUDGETS {
        let submitted_at = work.item(lock).submitted_at.get();
        limits(lock, thread).jobs.submitted_at.set(submitted_at);
    }
}

/// That handler has returned.
#[inline(always)]
pub(crate) fn item_ends(lock: Locked<'_>, thread: &'static Thread, work: &'static Work) {
    if deadline_of(lock, thread).is_some() {
        let jobs = &limits(lock, thread).jobs;
        let took = (clock::stamp(lock).ticks).wrapping_sub(jobs.submitted_at.get());
        if took > jobs.relative.get() {
            let late_ns = clock::stamps_as_nanos(took - jobs.relative.get());
            miss(lock, thread, work.id(lock), late_ns);
        }
    }
}

#[cold]
fn miss(lock: Locked<'_>, thread: &'static Thread, item: ObjectId, late_ns: u64) {
    let jobs = &limits(lock, thread).jobs;
    jobs.misses.update(|count| count.wrapping_add(1));
    jobs.worst_lateness_ns.update(|worst| worst.max(late_ns));
    trace::record(lock, || Event::DeadlineMiss {
        thread: thread.id(lock),
        item,
        late: Nanos(late_ns),
    });
    if let Some(recipient) = jobs.deadline.and_then(|deadline| deadline.recipient) {
        recipient.notify(lock, thread);
    }
}
