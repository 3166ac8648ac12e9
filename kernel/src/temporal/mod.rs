//! Temporal protection: who has used the processor, and limits on how much they may.
//!
//! `EMB_ACCOUNTING` measures each thread's time. `EMB_BUDGETS` adds [`Budget`]s, [`Deadline`]s and
//! [`Share`]s. Without them every hook here is empty, and a thread has no field for them.
//!
//! Limits take effect in one place, the switch exception, where no thread is in the middle of a
//! kernel call. The alarm only asks for a switch. Times are stamps, which need no division.

mod budget;
mod deadline;
mod enforce;
#[cfg(any(not(target_os = "none"), emb_isolated))]
pub(crate) mod invariants;
mod meter;
#[cfg(all(emb_budgets, feature = "trace"))]
pub(crate) mod restate;
mod server;
mod share;
mod usage;
mod window;

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::ThreadRole;

pub(crate) use budget::{Allowance, own_rank};
pub use budget::{Budget, Overrun};
pub use deadline::Deadline;
pub(crate) use deadline::{Jobs, item_begins, item_ends};
pub(crate) use enforce::{alarm, begin, due, forget, note_alarm, switch, unlocked};
pub(crate) use meter::{interrupt, start};
#[cfg(all(target_os = "none", feature = "trace"))]
pub(crate) use meter::{interrupt_begins, interrupt_ends};
pub(crate) use server::Refill;
use server::Server;
pub use share::Share;
#[cfg(emb_isolated)]
pub(crate) use share::attach;
pub(crate) use share::{ShareState, update_standing};
pub use usage::{ProcessorUsage, ShareUsage, Usage, processor_usage};

use crate::config::{ACCOUNTING, BUDGETS, PRIORITIES};
use crate::fault::{self, FaultKind};
use crate::list::Link;
use crate::lock::{Locked, Shared, masked};
use crate::ready::Rank;
use crate::trace::Site;
use crate::{Bits, Result, Thread};

/// Who is told of an overrun or a missed deadline, by [`Bits::K_BUDGET`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    /// The thread that it happened to.
    Itself,
    /// The thread given to [`set_supervisor`]. Until there is one, the thread that it happened to.
    Supervisor,
}

pub(crate) static SUPERVISOR: Shared<Link<Thread>> = Shared::new(Cell::new(None));

/// Makes `thread` the [`Recipient::Supervisor`]. It finds out who overran from [`Thread::usage`].
///
/// # Errors
/// [`Error::Denied`](crate::Error::Denied) for a partition's thread, or from one: the kernel's bits
/// cross no partition's boundary.
#[gate(thread = PRIVILEGED)]
pub fn set_supervisor(thread: &'static Thread) -> Result {
    masked(|lock| {
        #[cfg(emb_isolated)]
        if thread.state(lock).home.partition.get().is_some() {
            return Err(crate::Error::Denied);
        }
        SUPERVISOR.get(lock).set(Some(thread));
        Ok(())
    })
}

impl Recipient {
    fn notify(self, lock: Locked<'_>, about: &'static Thread) {
        let supervisor = SUPERVISOR.get(lock).get();
        let target = supervisor.filter(|_| self == Self::Supervisor);
        let bit = Bits::K_BUDGET.mask();
        target.unwrap_or(about).set_traced(lock, bit, Site::NONE);
    }
}

/// A thread's time and its limits. It outlives each run of the thread, so a restart gains nothing.
#[repr(C)]
pub(crate) struct Account {
    pub(crate) cpu_time: [Shared<Cell<u64>>; ACCOUNTING as usize],
    pub(crate) limits: [Shared<Limits>; BUDGETS as usize],
}

#[repr(C)]
pub(crate) struct Limits {
    /// What is added to its priority among the ready threads: nothing while it is throttled.
    band: Cell<Rank>,
    /// Its budget keeps it from running.
    held: Cell<bool>,
    /// It has a budget or a share.
    governed: Cell<bool>,
    pub(crate) throttled: Cell<bool>,
    critical: bool,
    pub(crate) share: Link<Share>,
    pub(crate) budget: Allowance,
    pub(crate) jobs: Jobs,
    /// What it had consumed at its last overrun, of its budget or of a critical capacity.
    pub(crate) last_overrun: Cell<u64>,
}

impl Account {
    pub(crate) const fn new(role: ThreadRole) -> Self {
        let mut account = Self {
            cpu_time: [const { Shared::new(Cell::new(0)) }; _],
            limits: [const {
                Shared::new(Limits {
                    band: Cell::new(PRIORITIES as Rank),
                    held: Cell::new(false),
                    governed: Cell::new(false),
                    throttled: Cell::new(false),
                    critical: false,
                    share: Cell::new(None),
                    budget: Allowance::NONE,
                    jobs: Jobs::new(None),
                    last_overrun: Cell::new(0),
                })
            }; _],
        };
        if BUDGETS && matches!(role, ThreadRole::Idle) {
            account.initial().band = Cell::new(0);
        }
        account
    }

    const fn initial(&mut self) -> &mut Limits {
        match self.limits.first_mut() {
            Some(limits) => limits.initial(),
            None => panic!("budgets, deadlines and shares are left out; set EMB_BUDGETS to 1"),
        }
    }
}

/// Amounts of time have 32 bits, which hold 4 s of any counter up to 1 GHz, and keep a switch short.
#[inline(always)]
fn narrow(stamps: u64) -> u32 {
    stamps.try_into().unwrap_or(u32::MAX)
}

/// Only for builds with budgets.
#[inline(always)]
pub(crate) fn limits<'l>(lock: Locked<'l>, thread: &'static Thread) -> &'l Limits {
    match thread.account.limits.first() {
        Some(limits) => limits.get(lock),
        None => unreachable!(),
    }
}

/// Whether its budget keeps `thread` from running.
#[inline(always)]
pub(crate) fn is_held(lock: Locked<'_>, thread: &'static Thread) -> bool {
    BUDGETS && limits(lock, thread).held.get()
}

/// What is added to the priority of `thread` among the ready threads.
#[inline(always)]
pub(crate) fn band(lock: Locked<'_>, thread: &'static Thread) -> Rank {
    if BUDGETS {
        limits(lock, thread).band.get()
    } else {
        0
    }
}

/// `thread`, which the switch exception is leaving, has overrun a limit that it must keep.
/// If this returns, the thread has terminated.
fn overrun_fault(_lock: Locked<'_>, thread: &'static Thread, _consumed_ns: u64) {
    #[cfg(emb_isolated)]
    {
        use crate::partition::{Report, fault_thread};
        let report = Report {
            consumed_ns: _consumed_ns,
            ..Report::of(FaultKind::Overrun)
        };
        if fault_thread(_lock, thread, report) {
            return;
        }
    }
    fault::blame(FaultKind::Overrun, Some(thread), Site::NONE);
}
