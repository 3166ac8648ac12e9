//! What the model knows about partitions, budgets and shares.

use emb_trace_format::{DenialReason, FaultKind, ObjectId, OverrunPolicy, PartitionRun, Rights};

use super::{ItemIx, Known, PartitionIx, ShareIx, Site, ThreadIx};

/// Something that the kernel counts from boot, so that a restatement makes up for what a gap hid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    earlier_boots: u64,
    this_boot: u64,
    /// False while the kernel may have counted more.
    pub is_exact: bool,
}

impl Count {
    /// The least that it can be, over all boots of the trace.
    pub fn total(self) -> u64 {
        self.earlier_boots.saturating_add(self.this_boot)
    }

    /// The least that it can be in this boot.
    pub fn this_boot(self) -> u64 {
        self.this_boot
    }

    pub(super) fn add_one(&mut self) {
        self.this_boot += 1;
    }

    /// The kernel's counter may be narrower than ours.
    pub(super) fn restate(&mut self, count: u32) {
        (self.this_boot, self.is_exact) = (self.this_boot.max(count.into()), true);
    }

    pub(super) fn begin_boot(&mut self, from_start: bool) {
        *self = Self {
            earlier_boots: self.total(),
            this_boot: 0,
            is_exact: from_start,
        };
    }
}

/// Threads that run unprivileged, in memory of their own.
#[derive(Clone, Debug, Default)]
pub struct Partition {
    /// Its id in the trace.
    pub id: ObjectId,
    /// The build that the id belongs to.
    pub build_id: u32,
    /// Its name, or else its number.
    pub name: String,
    /// Whether its threads may run.
    pub run: Known<PartitionRun>,
    /// When that last changed.
    pub since: Known<u64>,
    /// How often it has faulted.
    pub faults: Count,
    /// How often it has been restarted.
    pub restarts: Count,
    /// How many of its calls were refused.
    pub denials: Count,
    /// Its last fault in this boot.
    pub last_fault: Known<Option<PartitionFault>>,
}

/// How a partition faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionFault {
    /// Why.
    pub kind: FaultKind,
    /// The thread at fault.
    pub thread: Option<ThreadIx>,
    /// The handler that it was in, if the trace shows one.
    pub item: Option<ItemIx>,
    /// The faulting instruction, or zero.
    pub pc: u32,
    /// The address that it touched, or zero.
    pub address: u32,
    /// The time that it had used, after an overrun.
    pub consumed: u64,
    /// The line of the call or panic.
    pub site: Site,
    /// When.
    pub time: Known<u64>,
}

/// A system call that the kernel refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    /// Why.
    pub reason: DenialReason,
    /// The address that the partition passed, or zero.
    pub handle: u32,
    /// What the call needs.
    pub right: Rights,
    /// Where the partition says that it made the call.
    pub site: Site,
}

/// A part of the processor's time that some threads have together.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// Its id in the trace.
    pub id: ObjectId,
    /// The build that the id belongs to.
    pub build_id: u32,
    /// Its name, or else its number.
    pub name: String,
    /// Its part of the window.
    pub percent: Known<u32>,
    /// The length of that window.
    pub window: Known<u64>,
    /// Whether its threads give way to all others.
    pub throttled: Known<bool>,
}

/// A thread's partition, budget and share.
#[derive(Clone, Debug, Default)]
pub struct Protection {
    /// Absent if it is the kernel's. The build decides it, so a gap does not change it.
    pub partition: Known<Option<PartitionIx>>,
    /// Its budget, once the trace has shown that it has one.
    pub budget: Option<Budget>,
    /// Its share, once the trace has shown that it has one.
    pub share: Option<ShareIx>,
    /// The trace has shown that it has a budget, a deadline or a share.
    pub is_watched: bool,
    /// The overrun that is in force.
    pub overrun: Known<Option<Overrun>>,
    /// Whether every thread that is not throttled outranks it.
    pub throttled: Known<bool>,
    /// How often it has used up its budget.
    pub overruns: Count,
    /// How many deadlines it has missed.
    pub misses: Count,
}

/// The time that a thread may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// What becomes of it when it has used all.
    pub policy: OverrunPolicy,
    /// How much that is.
    pub capacity: u64,
    /// In how long.
    pub period: Known<u64>,
}

/// A thread has used up its budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overrun {
    /// What applies meanwhile.
    pub policy: Known<OverrunPolicy>,
    /// When the budget is to be replenished.
    pub until: Known<u64>,
}

/// What keeps a ready thread from running as its priority says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    /// Its budget is used up, and it does not run.
    Suspended,
    /// Its budget is used up, and it runs at a background priority.
    Demoted,
    /// Its share is used up, and it runs after all other threads.
    Throttled,
}

impl Protection {
    /// The strongest restraint that is known to be in force.
    pub fn restraint(&self) -> Option<Restraint> {
        match (
            self.overrun.flatten().and_then(|it| it.policy),
            self.throttled,
        ) {
            (Some(OverrunPolicy::Suspend | OverrunPolicy::Fault), _) => Some(Restraint::Suspended),
            (_, Some(true)) => Some(Restraint::Throttled),
            (Some(OverrunPolicy::Demote), _) => Some(Restraint::Demoted),
            _ => None,
        }
    }
}

/// Something that the kernel did to protect the rest of the firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    /// The partition faulted, and is stopped.
    Faulted(PartitionIx, PartitionFault),
    /// It was stopped at this line, without a fault.
    Stopped(PartitionIx, Site),
    /// It was restarted at this line.
    Restarted(PartitionIx, Site),
    /// A call was refused, to this partition or to privileged code.
    Denied(Option<PartitionIx>, Denial),
    /// The thread has used up its budget, having run for this long.
    Overran(ThreadIx, u64),
    /// A job of the thread, which may be an item, ended this long after its deadline.
    Missed(ThreadIx, Option<ItemIx>, u64),
    /// The share was throttled.
    Throttled(ShareIx),
}
