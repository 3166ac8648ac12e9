//! What the firmware can read of the accounts.

use emb_kernel_macros::gate;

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
    #[track_caller]
    pub fn usage(&'static self) -> Result<Usage> {
        needs(ACCOUNTING)?;
        let (cpu_time, left, overruns, exhausted, throttled) = self.read_account()?;
        let (last_overrun, worst_lateness_ns, deadline_misses) = self.read_incidents()?;
        Ok(Usage {
            cpu_time_ns: stamps_as_nanos(cpu_time),
            budget_left_ns: stamps_as_nanos(left.into()),
            exhausted,
            throttled,
            overruns,
            last_overrun_ns: stamps_as_nanos(last_overrun),
            deadline_misses,
            worst_lateness_ns,
        })
    }

    /// In two parts, because a system call answers in at most eight words.
    #[gate(self = ACCOUNT)]
    fn read_account(&'static self) -> Result<(u64, u32, u32, bool, bool)> {
        masked(|lock| {
            let now = enforce::settle(lock).ticks;
            let cpu_time = meter::cpu_time(lock, self);
            if !BUDGETS {
                return Ok((cpu_time, 0, 0, false, false));
            }
            let own = limits(lock, self);
            let (budget, throttled) = (&own.budget, own.throttled.get());
            if budget.is_in_force() {
                budget.server.collect(now);
            }
            let (left, overruns) = (budget.server.left.get(), budget.overruns.get());
            Ok((cpu_time, left, overruns, budget.exhausted.get(), throttled))
        })
    }

    #[gate(self = ACCOUNT)]
    fn read_incidents(&'static self) -> Result<(u64, u64, u32)> {
        if !BUDGETS {
            return Ok((0, 0, 0));
        }
        masked(|lock| {
            let own = limits(lock, self);
            let (worst, misses) = (own.jobs.worst_lateness_ns.get(), own.jobs.misses.get());
            Ok((own.last_overrun.get(), worst, misses))
        })
    }
}

impl WorkQueue {
    /// What its thread has used. See [`Thread::usage`].
    #[track_caller]
    pub fn usage(&'static self) -> Result<Usage> {
        self.thread.usage()
    }
}

impl Share {
    /// Where it stands. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Denied`] in a build without `EMB_BUDGETS`, and in a partition.
    pub fn usage(&'static self) -> Result<ShareUsage> {
        needs(BUDGETS)?;
        #[cfg(emb_isolated)]
        needs(!crate::partition::is_handle(self))?;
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
            used_ns: stamps_as_nanos(used.into()),
            critical_used_ns: stamps_as_nanos(critical.into()),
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
    let (idle, interrupts) = read_processor();
    Ok(ProcessorUsage {
        idle_ns: stamps_as_nanos(idle),
        interrupts_ns: stamps_as_nanos(interrupts),
    })
}

#[gate]
fn read_processor() -> (u64, u64) {
    masked(|lock| {
        let now = enforce::settle(lock);
        (meter::cpu_time(lock, &IDLE), meter::in_handlers(lock, now))
    })
}
