//! A thread's budget, and what happens between its overrun and its replenishment.

use core::cell::Cell;
use core::ptr;

use emb_trace_format::{Event, OverrunPolicy, Ticks};

use super::{Recipient, Server, limits, narrow, overrun_fault};
use crate::config::BUDGETS;
use crate::list::Link;
use crate::lock::{Locked, Shared};
use crate::ready::{self, Rank};
use crate::time::{Duration, clock};
use crate::trace::{self, Traced};
use crate::{Priority, Thread, WorkQueue, priority};

/// What becomes of a thread that has used up its budget, until some of that comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overrun {
    /// It runs on, and [`Bits::K_BUDGET`](crate::Bits::K_BUDGET) is set.
    Notify(Recipient),
    /// It runs at no more than this priority, but for what its mutexes lend it.
    Demote(Priority),
    /// It does not run, even if it owns a mutex.
    Suspend,
    /// It is a fault: its partition's, or else the kernel's.
    Fault,
}

/// The most processor time that a thread may use in any stretch of one period.
///
/// ```
/// use emb::{Budget, Overrun, prelude::*};
///
/// const TENTH: Budget =
///     Budget::new(Duration::from_millis(1), Duration::from_millis(10), Overrun::Suspend);
/// static PARSER: Thread = Thread::new(Priority::new(5)).with_budget(TENTH);
/// static STACK: Stack<1024> = Stack::new();
///
/// emb::sim::test(|cx| {
///     PARSER.start(&STACK, |_| loop { emb::sim::busy(1.secs()) }).unwrap();
///     cx.sleep(94.millis()).unwrap();
///     assert_eq!(PARSER.usage().unwrap().cpu_time_ns, 10_000_000);
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    capacity: Duration,
    period: Duration,
    overrun: Overrun,
}

impl Budget {
    /// Time that is used comes back one `period` after its use began.
    ///
    /// # Panics
    /// If `capacity` is zero, or more than `period` or than 4 s, or if `period` is more than a day.
    /// In a static, that fails the build.
    pub const fn new(capacity: Duration, period: Duration, overrun: Overrun) -> Self {
        assert!(
            capacity.ticks() != 0 && capacity.ticks() <= period.ticks(),
            "a budget's capacity comes first, and is more than zero and at most its period"
        );
        assert!(
            capacity.as_micros() <= 4_000_000,
            "a budget's capacity is at most 4 s; shorten its period too"
        );
        assert!(
            period.ticks() <= Duration::MAX.ticks() && period.as_millis() <= 86_400_000,
            "a budget's period is at most a day, and at most Duration::MAX"
        );
        Self {
            capacity,
            period,
            overrun,
        }
    }
}

impl Thread {
    /// Limits the thread's processor time. It needs `EMB_BUDGETS`.
    pub const fn with_budget(mut self, budget: Budget) -> Self {
        self.account.initial().budget = Allowance::new(budget);
        self
    }
}

impl WorkQueue {
    /// Limits the processor time of all its handlers together. It needs `EMB_BUDGETS`.
    pub const fn with_budget(mut self, budget: Budget) -> Self {
        self.thread = self.thread.with_budget(budget);
        self
    }
}

/// The state of a thread's budget. Its capacity is zero if there is none.
pub(crate) struct Allowance {
    pub(crate) server: Server,
    /// The policy applies.
    pub(crate) exhausted: Cell<bool>,
    pub(crate) policy: OverrunPolicy,
    pub(crate) overruns: Cell<u32>,
    next_exhausted: Link<Thread>,
    declared: Budget,
}

/// The threads whose budgets are exhausted, in no order.
static EXHAUSTED: Shared<Link<Thread>> = Shared::new(Cell::new(None));

impl Allowance {
    #[allow(clippy::declare_interior_mutable_const, reason = "an initial value")]
    pub(super) const NONE: Self = Self::new(Budget {
        capacity: Duration::ZERO,
        period: Duration::ZERO,
        overrun: Overrun::Suspend,
    });

    const fn new(declared: Budget) -> Self {
        Self {
            server: Server::new(),
            exhausted: Cell::new(false),
            policy: match declared.overrun {
                Overrun::Notify(_) => OverrunPolicy::Notify,
                Overrun::Demote(_) => OverrunPolicy::Demote,
                Overrun::Suspend => OverrunPolicy::Suspend,
                Overrun::Fault => OverrunPolicy::Fault,
            },
            overruns: Cell::new(0),
            next_exhausted: Cell::new(None),
            declared,
        }
    }

    #[inline(always)]
    pub(super) fn exists(&self) -> bool {
        self.server.capacity.get() != 0
    }

    /// Whether the thread runs on its budget. What a policy lets it use after an overrun is free.
    #[inline(always)]
    pub(super) fn is_in_force(&self) -> bool {
        self.exists() && !self.exhausted.get()
    }

    pub(super) fn keeps_from_running(&self) -> bool {
        self.exhausted.get() && matches!(self.declared.overrun, Overrun::Suspend | Overrun::Fault)
    }

    /// The policy has to wait while the thread holds the scheduler lock, which no other can take from it.
    pub(super) fn needs_the_scheduler(&self) -> bool {
        matches!(self.declared.overrun, Overrun::Demote(_) | Overrun::Suspend)
    }
}

/// The priority of `thread` without what it inherits.
#[inline(always)]
pub(crate) fn own_rank(lock: Locked<'_>, thread: &'static Thread) -> Rank {
    let base = thread.state(lock).base_priority.get();
    if BUDGETS
        && limits(lock, thread).budget.exhausted.get()
        && let Overrun::Demote(background) = limits(lock, thread).budget.declared.overrun
    {
        return base.min(background.level()).into();
    }
    base.into()
}

pub(super) fn exhausted(lock: Locked<'_>) -> impl Iterator<Item = &'static Thread> {
    core::iter::successors(EXHAUSTED.get(lock).get(), move |&thread| {
        limits(lock, thread).budget.next_exhausted.get()
    })
}

/// `thread` starts, with what its last run left. It is not yet among the ready threads.
pub(super) fn begin(lock: Locked<'_>, thread: &'static Thread, now: u64) {
    let budget = &limits(lock, thread).budget;
    let (server, declared) = (&budget.server, budget.declared);
    if declared.capacity == Duration::ZERO {
        return;
    }
    if !budget.exists() {
        let stamps = |duration| clock::as_stamps(duration).max(1);
        server.fill(narrow(stamps(declared.capacity)), stamps(declared.period));
    }
    server.collect(now);
    if server.left.get() == 0 {
        // To fault at once would only restart it again.
        let policy = budget.policy.min(OverrunPolicy::Suspend);
        exhaust(lock, thread, policy, now);
    }
}

/// `thread`, which the switch exception is leaving, has nothing left.
pub(super) fn overrun(lock: Locked<'_>, thread: &'static Thread, now: u64) {
    let limits = limits(lock, thread);
    let (budget, consumed) = (&limits.budget, limits.budget.server.consumed());
    budget.overruns.update(|count| count.wrapping_add(1));
    limits.last_overrun.set(consumed);
    exhaust(lock, thread, budget.policy, now);
    match budget.declared.overrun {
        Overrun::Notify(recipient) => {
            budget.server.forgive();
            recipient.notify(lock, thread);
        }
        Overrun::Demote(_) => {}
        Overrun::Suspend => {
            if thread.is_ready(lock) {
                ready::remove(lock, thread);
            }
            limits.held.set(true);
        }
        Overrun::Fault => overrun_fault(lock, thread, clock::stamps_as_nanos(consumed)),
    }
}

fn exhaust(lock: Locked<'_>, thread: &'static Thread, policy: OverrunPolicy, now: u64) {
    let budget = &limits(lock, thread).budget;
    let server = &budget.server;
    server.end_slice();
    budget.exhausted.set(true);
    budget
        .next_exhausted
        .set(EXHAUSTED.get(lock).replace(Some(thread)));
    trace::record(lock, || Event::BudgetOverrun {
        thread: thread.id(lock),
        policy,
        consumed: Ticks(server.consumed()),
        capacity: Ticks(server.capacity.get().into()),
        refill_in: Ticks(server.next_refill() - now),
    });
    priority::update(lock, thread);
}

/// Ends the overrun of each thread that has time again.
pub(super) fn replenish(lock: Locked<'_>, now: u64) {
    for thread in exhausted(lock) {
        let server = &limits(lock, thread).budget.server;
        server.collect(now);
        if server.left.get() != 0 {
            trace::record(lock, || Event::BudgetReplenish {
                thread: thread.id(lock),
                left: Ticks(server.left.get().into()),
            });
            end_overrun(lock, thread);
        }
    }
}

/// Undoes the policy, if it applies.
pub(super) fn end_overrun(lock: Locked<'_>, thread: &'static Thread) {
    let own = limits(lock, thread);
    if !own.budget.exhausted.replace(false) {
        return;
    }
    let mut link = EXHAUSTED.get(lock);
    while let Some(other) = link.get().filter(|&other| !ptr::eq(other, thread)) {
        link = &limits(lock, other).budget.next_exhausted;
    }
    link.set(own.budget.next_exhausted.take());
    own.budget.server.end_slice();
    priority::update(lock, thread);
    if own.held.replace(false) && thread.is_ready(lock) {
        ready::add(lock, thread);
    }
}
