//! `partition-fault`, `denied-call`, `deadline-miss` and `budget-overrun`: what the kernel contained.

use emb_trace_format::{DenialReason, OverrunPolicy, PartitionRun};

use super::finding::{Ledger, Report};
use super::{Detector, Lint, Subject};
use crate::incident::{DenialReport, FaultReport};
use crate::model::{
    Context, Count, Denial, Incident, ItemIx, Model, Observer, PartitionFault, PartitionIx, Site,
    ThreadIx,
};
use crate::units::{Ns, counted};

/// An occurrence that the trace shows tells more than one that the kernel has only counted.
const COUNTED: u64 = 0;
const SEEN: u64 = 1;

#[derive(Clone, Default)]
pub(super) struct Incidents {
    ledger: Ledger,
}

fn of_thread(thread: ThreadIx) -> Subject {
    Subject::Code(Context::Thread(thread))
}

fn tell_fault(
    report: &mut Report<'_>,
    model: &Model,
    partition: PartitionIx,
    fault: &PartitionFault,
) -> String {
    let told = FaultReport::new(model, fault);
    let who = told.thread.as_deref().unwrap_or("it");
    let text = match (&told.function, told.pc) {
        (Some(function), Some(pc)) => format!("{who} faulted at {pc:#010x}, in {function}"),
        (None, Some(pc)) => format!("{who} faulted at {pc:#010x}"),
        _ => format!("{who} faulted"),
    };
    report.fact(fault.time, fault.site, text);
    if fault.time.is_some() {
        (model.threads_of(partition)).for_each(|thread| report.pending(thread));
    }
    format!("{} faulted: {told}", model[partition].name)
}

impl Incidents {
    fn denied(&mut self, model: &Model, partition: Option<PartitionIx>, denial: &Denial) {
        let subject = partition.map_or(Subject::Code(model.context()), Subject::Partition);
        // A stale handle is only how a partition learns of another's restart.
        let gravity = SEEN + u64::from(denial.reason != DenialReason::Stale);
        self.ledger
            .count(model, (Lint::DeniedCall, subject), gravity, |report| {
                let who = super::finding::name_of(model, model.context());
                report.now(denial.site, format!("{who} made the call"));
                let name = partition.map_or(who, |partition| &model[partition].name);
                format!(
                    "{name} was denied a call: {}",
                    DenialReport::new(model, denial)
                )
            });
    }

    fn overran(&mut self, model: &Model, thread: ThreadIx, consumed: u64) {
        let protection = &model[thread].protection;
        let (Some(budget), Some(Some(overrun))) = (protection.budget, protection.overrun) else {
            return;
        };
        let key = (Lint::BudgetOverrun, of_thread(thread));
        self.ledger.count(model, key, SEEN, |report| {
            let (name, nowhere) = (&model[thread].name, Site::default());
            let text = match model[thread].queue.running_item() {
                Some(item) => format!(
                    "it had used {}, and was in {}",
                    Ns(consumed),
                    model[item].name
                ),
                None => format!("it had used {}", Ns(consumed)),
            };
            report.now(nowhere, text);
            let refill = Ns(overrun.until.unwrap_or(0).saturating_sub(model.now()));
            let outcome = match overrun.policy.unwrap_or(budget.policy) {
                OverrunPolicy::Notify => "ran on".into(),
                OverrunPolicy::Demote => format!("was demoted for {refill}"),
                OverrunPolicy::Suspend => format!("was suspended for {refill}"),
                OverrunPolicy::Fault => "faulted".into(),
            };
            format!(
                "{name} used up its budget of {}, and {outcome}",
                Ns(budget.capacity)
            )
        });
    }

    fn missed(&mut self, model: &Model, thread: ThreadIx, item: Option<ItemIx>, late: u64) {
        let key = (Lint::DeadlineMiss, of_thread(thread));
        self.ledger
            .count(model, key, late.saturating_add(SEEN), |report| {
                let (name, nowhere) = (&model[thread].name, Site::default());
                let job = item.map_or("its job", |item| &model[item].name);
                report.fact(
                    model.now().checked_sub(late),
                    nowhere,
                    "the deadline passed",
                );
                report.now(nowhere, format!("{job} ended"));
                format!("{name} missed its deadline by {}", Ns(late))
            });
    }

    /// The kernel's count takes in what came before attach, or in a gap.
    fn recount(
        &mut self,
        model: &Model,
        key: (Lint, Subject),
        count: Count,
        tell: impl FnOnce(&mut Report<'_>) -> String,
    ) {
        if count.total() > 0 {
            self.ledger.state(model, key, COUNTED, tell).count = count.total();
        }
    }
}

fn only_counted(report: &mut Report<'_>, name: &str, count: Count, what: &str) -> String {
    let text = "the kernel had counted that, where the trace does not reach";
    report.now(Site::default(), text);
    format!("{name} has had {}", counted(count.total(), what))
}

impl Observer for Incidents {
    #[inline(never)]
    fn incident(&mut self, model: &Model, incident: &Incident) {
        match *incident {
            Incident::Faulted(partition, fault) => {
                let key = (Lint::PartitionFault, Subject::Partition(partition));
                (self.ledger).count(model, key, SEEN, |report| {
                    tell_fault(report, model, partition, &fault)
                });
            }
            Incident::Denied(partition, denial) => self.denied(model, partition, &denial),
            Incident::Overran(thread, consumed) => self.overran(model, thread, consumed),
            Incident::Missed(thread, item, late) => self.missed(model, thread, item, late),
            Incident::Stopped(..) | Incident::Restarted(..) | Incident::Throttled(_) => {}
        }
    }
}

impl Detector for Incidents {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        for (index, partition) in model.partitions().iter() {
            let (name, subject) = (&partition.name, Subject::Partition(index));
            self.recount(
                model,
                (Lint::PartitionFault, subject),
                partition.faults,
                |report| {
                    if partition.run == Some(PartitionRun::Stopped) {
                        report.now(Site::default(), format!("{name} was stopped"));
                    }
                    match partition.last_fault.flatten() {
                        Some(fault) => tell_fault(report, model, index, &fault),
                        None => only_counted(report, name, partition.faults, "fault"),
                    }
                },
            );
            self.recount(
                model,
                (Lint::DeniedCall, subject),
                partition.denials,
                |report| only_counted(report, name, partition.denials, "denied call"),
            );
        }
        for (index, thread) in model.threads().iter() {
            let counts = [
                (
                    Lint::BudgetOverrun,
                    thread.protection.overruns,
                    "budget overrun",
                ),
                (
                    Lint::DeadlineMiss,
                    thread.protection.misses,
                    "missed deadline",
                ),
            ];
            for (lint, count, what) in counts {
                self.recount(model, (lint, of_thread(index)), count, |report| {
                    only_counted(report, &thread.name, count, what)
                });
            }
        }
    }
}
