//! Partitions, budgets and shares.

use emb_trace_format::descriptor::{Entry, Pointer};
use emb_trace_format::{
    FaultKind, Nanos, ObjectId, OverrunPolicy, PartitionRun, SiteId, State, Ticks,
};

use super::walk::{BadNode, Walk, list};
use crate::memory::MemoryError;

/// Threads that run unprivileged, in memory of their own. Its counts are since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are as in the descriptor")]
pub struct Partition {
    pub id: ObjectId,
    pub run: PartitionRun,
    pub generation: u32,
    pub faults: u32,
    pub denials: u32,
    pub last_fault: Option<PartitionFault>,
}

/// How a partition faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are as in the descriptor")]
pub struct PartitionFault {
    pub kind: FaultKind,
    pub thread: Option<ObjectId>,
    pub pc: u32,
    pub address: u32,
    /// In nanoseconds.
    pub consumed: u64,
    pub site: SiteId,
}

/// What a kernel with temporal protection keeps for each thread, as of the last time that it
/// charged the thread. Times are in ticks of the trace clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are as in the descriptor")]
pub struct Account {
    pub cpu: u64,
    pub budget: Option<Budget>,
    pub overruns: u32,
    pub misses: u32,
    pub share: Option<Share>,
    pub throttled: bool,
}

/// The time that a thread may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in the descriptor")]
pub struct Budget {
    pub policy: OverrunPolicy,
    pub capacity: u64,
    pub period: u64,
    pub left: u64,
    /// The ticks until its refill, while it is used up.
    pub refill_in: Option<u64>,
}

/// A part of the processor's time that some threads have together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are as in the descriptor")]
pub struct Share {
    pub id: ObjectId,
    pub percent: u32,
    pub window: u64,
    pub used: u64,
    pub throttled: bool,
}

impl Walk<'_> {
    pub(super) fn partitions(&mut self) -> Result<Vec<Partition>, MemoryError> {
        let rows = list(
            "partitions",
            Entry::KernelPartitions,
            Entry::PartitionNext,
            false,
        );
        self.list(&rows, self.layout.pointer(Pointer::Kernel), Self::partition)
    }

    fn partition(&mut self, address: u64) -> Result<Partition, BadNode> {
        let faults = self.get(address, Entry::PartitionFaults)? as u32;
        Ok(Partition {
            id: self.id(address)?,
            run: self.choice(address, Entry::PartitionRun, PartitionRun::from_code)?,
            generation: self.get(address, Entry::PartitionGeneration)? as u32,
            faults,
            denials: self.get(address, Entry::PartitionDenials)? as u32,
            last_fault: (faults > 0).then(|| self.fault(address)).transpose()?,
        })
    }

    fn fault(&mut self, partition: u64) -> Result<PartitionFault, BadNode> {
        Ok(PartitionFault {
            kind: self.choice(partition, Entry::PartitionFaultKind, FaultKind::from_code)?,
            thread: self.link(partition, Entry::PartitionFaultThread)?,
            pc: self.get(partition, Entry::PartitionFaultPc)? as u32,
            address: self.get(partition, Entry::PartitionFaultAddress)? as u32,
            consumed: self.get(partition, Entry::PartitionFaultConsumed)?,
            site: SiteId(self.get(partition, Entry::PartitionFaultSite)? as u32),
        })
    }

    pub(super) fn account(&mut self, thread: u64) -> Result<Option<Account>, BadNode> {
        let Some(cpu) = self.optional(thread, Entry::ThreadCpuTime)? else {
            return Ok(None);
        };
        let share = self.get(thread, Entry::ThreadShare)?;
        Ok(Some(Account {
            cpu,
            budget: self.budget(thread)?,
            overruns: self.get(thread, Entry::ThreadOverruns)? as u32,
            misses: self.get(thread, Entry::ThreadMisses)? as u32,
            share: (share != 0).then(|| self.share(share)).transpose()?,
            throttled: self.get(thread, Entry::ThreadThrottled)? != 0,
        }))
    }

    fn budget(&mut self, thread: u64) -> Result<Option<Budget>, BadNode> {
        let capacity @ 1.. = self.get(thread, Entry::ThreadBudgetCapacity)? else {
            return Ok(None);
        };
        let exhausted = self.get(thread, Entry::ThreadBudgetExhausted)? != 0;
        let refill_in = (self.get(thread, Entry::ThreadBudgetRefillAt)?).saturating_sub(self.now);
        Ok(Some(Budget {
            policy: self.choice(thread, Entry::ThreadBudgetPolicy, OverrunPolicy::from_code)?,
            capacity,
            period: self.get(thread, Entry::ThreadBudgetPeriod)?,
            left: self.get(thread, Entry::ThreadBudgetLeft)?,
            refill_in: exhausted.then_some(refill_in),
        }))
    }

    fn share(&mut self, address: u64) -> Result<Share, BadNode> {
        Ok(Share {
            id: self.id(address)?,
            percent: self.get(address, Entry::SharePercent)? as u32,
            window: self.get(address, Entry::ShareWindow)?,
            used: self.get(address, Entry::ShareUsed)?,
            throttled: self.get(address, Entry::ShareThrottled)? != 0,
        })
    }
}

impl Partition {
    pub(super) fn state(&self) -> State {
        let fault = self.last_fault;
        State::Partition {
            partition: self.id,
            state: self.run,
            generation: self.generation,
            faults: self.faults,
            denials: self.denials,
            thread: fault.and_then(|it| it.thread).unwrap_or_default(),
            kind: fault.map_or(FaultKind::Panic, |it| it.kind),
            pc: fault.map_or(0, |it| it.pc),
            address: fault.map_or(0, |it| it.address),
            consumed: Nanos(fault.map_or(0, |it| it.consumed)),
            site: fault.map_or(SiteId::NONE, |it| it.site),
        }
    }
}

impl Account {
    /// Whether it has a budget or a share, or has missed a deadline.
    pub fn is_watched(&self) -> bool {
        self.budget.is_some() || self.share.is_some() || self.misses > 0
    }

    /// Whether its budget keeps the thread from running.
    pub fn is_held(&self) -> bool {
        self.budget.is_some_and(|budget| {
            let holds = matches!(budget.policy, OverrunPolicy::Suspend | OverrunPolicy::Fault);
            holds && budget.refill_in.is_some()
        })
    }

    pub(super) fn states(self, thread: ObjectId) -> impl Iterator<Item = State> {
        let budget = self.budget.map(|budget| State::Budget {
            thread,
            policy: budget.policy,
            exhausted: budget.refill_in.is_some(),
            overruns: self.overruns,
            capacity: Ticks(budget.capacity),
            period: Ticks(budget.period),
            left: Ticks(budget.left),
            refill_in: Ticks(budget.refill_in.unwrap_or(0)),
        });
        let usage = self.is_watched().then_some(State::Usage {
            thread,
            share: self.share.map_or(ObjectId::NONE, |share| share.id),
            throttled: self.throttled,
            misses: self.misses,
            cpu: Ticks(self.cpu),
        });
        let share = self.share.map(|share| State::Share {
            share: share.id,
            percent: share.percent,
            throttled: share.throttled,
            window: Ticks(share.window),
            used: Ticks(share.used),
        });
        [budget, usage, share].into_iter().flatten()
    }
}
