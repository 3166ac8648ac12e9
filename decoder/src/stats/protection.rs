//! The figures of partitions, budgets and shares.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use std::cmp::Reverse;

use emb_trace_format::{Classes, PartitionRun};
use serde::Serialize;

use super::{Cpu, Stats};
use crate::incident::{DenialReport, FaultReport};
use crate::model::{
    Count, Denial, Incident, Known, Model, PartitionIx, Per, Restraint, ShareIx, ThreadIx,
};

/// A partition chooses its handles and sites freely, so only this many kinds of denial are told apart.
const DENIALS_KEPT: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct ProtectionStats {
    denials: Per<PartitionIx, Vec<(Denial, u64)>>,
    threads: Per<ThreadIx, Restrained>,
    throttles: Per<ShareIx, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Restrained {
    suspended: u64,
    demoted: u64,
    throttled: u64,
    worst_miss: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PartitionReport {
    pub name: String,
    pub state: Known<&'static str>,
    pub threads: Vec<String>,
    #[serde(flatten)]
    pub cpu: Cpu,
    pub faults: Known<u64>,
    pub restarts: Known<u64>,
    pub denials: Known<u64>,
    pub exact: bool,
    pub last_fault: Option<FaultReport>,
    pub denied: Vec<DeniedReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DeniedReport {
    #[serde(flatten)]
    pub denial: DenialReport,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct BudgetReport {
    pub thread: String,
    pub policy: Option<&'static str>,
    pub capacity_ns: Option<u64>,
    pub period_ns: Option<u64>,
    pub share: Option<String>,
    pub overruns: Known<u64>,
    pub misses: Known<u64>,
    pub exact: bool,
    pub worst_miss_ns: Option<u64>,
    pub suspended_ns: u64,
    pub demoted_ns: u64,
    pub throttled_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct ShareReport {
    pub name: String,
    pub percent: Known<u32>,
    pub window_ns: Known<u64>,
    pub throttled: Known<bool>,
    pub throttles: u64,
    #[serde(flatten)]
    pub cpu: Cpu,
}

impl ProtectionStats {
    #[inline(never)]
    pub fn advance(&mut self, model: &Model, ns: u64) {
        for &thread in model.restrained() {
            let times = self.threads.at(thread);
            match model[thread].protection.restraint() {
                Some(Restraint::Suspended) => times.suspended += ns,
                Some(Restraint::Demoted) => times.demoted += ns,
                Some(Restraint::Throttled) => times.throttled += ns,
                None => {}
            }
        }
    }

    #[inline(never)]
    pub fn count(&mut self, incident: &Incident) {
        match *incident {
            Incident::Denied(Some(partition), denial) => {
                let kinds = self.denials.at(partition);
                match kinds.iter().position(|(kept, _)| *kept == denial) {
                    Some(position) => kinds[position].1 += 1,
                    None if kinds.len() < DENIALS_KEPT => kinds.push((denial, 1)),
                    None => {}
                }
            }
            Incident::Missed(thread, _, late) => {
                let worst = &mut self.threads.at(thread).worst_miss;
                *worst = Some(late).max(*worst);
            }
            Incident::Throttled(share) => *self.throttles.at(share) += 1,
            _ => {}
        }
    }
}

/// A count that is zero only for want of a record is unknown.
fn counted(model: &Model, count: Count) -> Known<u64> {
    let recorded = model.health().recorded.contains(Classes::THREAD);
    Some(count.total()).filter(|&total| recorded || total > 0)
}

impl Stats {
    /// The figures of one partition.
    pub fn partition(&self, model: &Model, index: PartitionIx) -> PartitionReport {
        let partition = &model[index];
        let kinds = self.protection.denials.get(index).into_iter().flatten();
        let mut denied: Vec<_> = kinds
            .map(|(denial, count)| DeniedReport {
                denial: DenialReport::new(model, denial),
                count: *count,
            })
            .collect();
        denied.sort_by_key(|denied| Reverse(denied.count));
        let counts = [partition.faults, partition.restarts, partition.denials];
        let [faults, restarts, denials] = counts.map(|count| counted(model, count));
        PartitionReport {
            name: partition.name.clone(),
            state: partition.run.map(PartitionRun::name),
            threads: (model.threads_of(index).map(|it| model[it].name.clone())).collect(),
            cpu: self.cpu_of(model, model.threads_of(index)),
            faults,
            restarts,
            denials,
            exact: counts.iter().all(|count| count.is_exact),
            last_fault: (partition.last_fault.flatten()).map(|it| FaultReport::new(model, &it)),
            denied,
        }
    }

    /// The figures of a thread that has a budget, a deadline or a share.
    pub fn budget(&self, model: &Model, index: ThreadIx) -> BudgetReport {
        let protection = &model[index].protection;
        let times = self.protection.threads.get(index).copied();
        let (times, budget) = (times.unwrap_or_default(), protection.budget);
        BudgetReport {
            thread: model[index].name.clone(),
            policy: budget.map(|budget| budget.policy.name()),
            capacity_ns: budget.map(|budget| budget.capacity),
            period_ns: budget.and_then(|budget| budget.period),
            share: protection.share.map(|share| model[share].name.clone()),
            overruns: budget.and(counted(model, protection.overruns)),
            misses: counted(model, protection.misses),
            exact: protection.overruns.is_exact && protection.misses.is_exact,
            worst_miss_ns: times.worst_miss,
            suspended_ns: times.suspended,
            demoted_ns: times.demoted,
            throttled_ns: times.throttled,
        }
    }

    /// The figures of one share.
    pub fn share(&self, model: &Model, index: ShareIx) -> ShareReport {
        let members = (model.threads().of_all_builds())
            .filter(|(_, thread)| thread.protection.share == Some(index));
        let share = &model[index];
        ShareReport {
            name: share.name.clone(),
            percent: share.percent,
            window_ns: share.window,
            throttled: share.throttled,
            throttles: self.protection.throttles.get(index).copied().unwrap_or(0),
            cpu: self.cpu_of(model, members.map(|(thread, _)| thread)),
        }
    }
}
