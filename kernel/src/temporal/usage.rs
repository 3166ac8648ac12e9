//! What the firmware can read of the accounts.

use super::{Share, enforce, limits, meter};
use crate::config::{ACCOUNTING, BUDGETS};
use crate::lock::masked;
use crate::thread::IDLE;
use crate::time::clock::stamps_as_nanos;
use crate::{Error, Result, Thread, WorkQueue};

/// What a thread has used since boot, over all its runs. The counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The time for which it has run, without interrupts.
    pub cpu_time_ns: u64,
    /// What is left of its budget. Zero if it has none.
    pub budget_left_ns: u64,
    /// Its budget's policy applies now.
    pub exhausted: bool,
    /// Its share keeps it below the other threads now.
    pub throttled: bool,
    /// How often it has used up its budget.
    pub overruns: u32,
    /// What it had consumed at its last overrun, of its budget or of a critical capacity.
    pub last_overrun_ns: u64,
    /// How many of its jobs ended late.
    pub deadline_misses: u32,
    /// The most by which one did.
    pub worst_lateness_ns: u64,
}

/// The time since the scheduler started that was no thread's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessorUsage {
    /// With nothing to run.
    pub idle_ns: u64,
    /// In interrupt handlers, and in the trace's own upkeep.
    pub interrupts_ns: u64,
}

/// Where a share stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShareUsage {
    /// What its threads have used in the present window.
    pub used_ns: u64,
    /// The part of that which was taken from the critical capacity.
    pub critical_used_ns: u64,
    /// It is throttled now.
    pub throttled: bool,
}

fn needs(option: bool) -> Result {
    option.then_some(()).ok_or(Error::Denied)
}

impl Thread {
    /// What it has used. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Denied`] in a build without `EMB_ACCOUNTING`.
    pub fn usage(&'static self) -> Result<Usage> {
        needs(ACCOUNTING)?;
        let mut usage = Usage::default();
        let (cpu_time, left, last_overrun) = masked(|lock| {
            let now = enforce::settle(lock).ticks;
            let cpu_time = meter::cpu_time(lock, self);
            if !BUDGETS {
                return (cpu_time, 0, 0);
            }
            let own = limits(lock, self);
            if own.budget.is_in_force() {
                own.budget.server.collect(now);
            }
            usage.exhausted = own.budget.exhausted.get();
            usage.throttled = own.throttled.get();
            usage.overruns = own.budget.overruns.get();
            usage.deadline_misses = own.jobs.misses.get();
            usage.worst_lateness_ns = own.jobs.worst_lateness_ns.get();
            let left = own.budget.server.left.get();
            (cpu_time, left, own.last_overrun.get())
        });
        // The divisions are long, so interrupts are unmasked for them.
        Ok(Usage {
            cpu_time_ns: stamps_as_nanos(cpu_time),
            budget_left_ns: stamps_as_nanos(left),
            last_overrun_ns: stamps_as_nanos(last_overrun),
            ..usage
        })
    }
}

impl WorkQueue {
    /// What its thread has used. See [`Thread::usage`].
    pub fn usage(&'static self) -> Result<Usage> {
        self.thread.usage()
    }
}

impl Share {
    /// Where it stands. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Denied`] in a build without `EMB_BUDGETS`.
    pub fn usage(&'static self) -> Result<ShareUsage> {
        needs(BUDGETS)?;
        let (used, critical, throttled) = masked(|lock| {
            let (now, state) = (enforce::settle(lock).ticks, self.state(lock));
            state.window.slide(now);
            let (used, critical) = (&state.window.used, &state.window.critical);
            (
                used.total.get(),
                critical.total.get(),
                state.throttled.get(),
            )
        });
        Ok(ShareUsage {
            used_ns: stamps_as_nanos(used),
            critical_used_ns: stamps_as_nanos(critical),
            throttled,
        })
    }
}

/// The time that was no thread's. Any context may call this.
///
/// # Errors
/// [`Error::Denied`] in a build without `EMB_ACCOUNTING`.
pub fn processor_usage() -> Result<ProcessorUsage> {
    needs(ACCOUNTING)?;
    let (idle, interrupts) = masked(|lock| {
        let now = enforce::settle(lock);
        (meter::cpu_time(lock, &IDLE), meter::in_handlers(lock, now))
    });
    Ok(ProcessorUsage {
        idle_ns: stamps_as_nanos(idle),
        interrupts_ns: stamps_as_nanos(interrupts),
    })
}
