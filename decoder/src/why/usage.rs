//! Who used the processor, and whether by running often or for long.

use super::{Explanation, Part, PartKind};
use crate::figure::Kind;
use crate::model::{Known, Model};
use crate::stats::{Cpu, Report};
use crate::units::{Ns, counted};

/// Splits the processor time of the thing of that kind and name, over the whole trace.
pub(crate) fn cpu_usage(model: &Model, report: &Report, kind: Kind, name: &str) -> Explanation {
    let ns = |cpu: Cpu| cpu.cpu_ns.unwrap_or(0);
    let is_wanted =
        |own: Kind, own_name: &str| kind == Kind::System || (own, own_name) == (kind, name);
    let part = |kind, name: &str, cpu, runs: Known<u64>| Part {
        detail: (runs.filter(|&runs| runs > 0)).map(|runs| {
            format!(
                "{} of {} on average",
                counted(runs, "run"),
                Ns(ns(cpu) / runs)
            )
        }),
        ..Part::of(kind, name, ns(cpu))
    };
    let mut parts = Vec::new();
    for item in &report.items {
        let queue = item.queue.as_deref().unwrap_or_default();
        if is_wanted(Kind::Item, &item.name) || is_wanted(Kind::Queue, queue) {
            parts.push(part(
                PartKind::Handler,
                &item.name,
                item.cpu,
                item.work.starts,
            ));
        }
    }
    let handlers: u64 = parts.iter().map(|part| part.ns).sum();
    let queues = (report.queues.iter()).filter(|queue| is_wanted(Kind::Queue, &queue.name));
    let between = queues
        .map(|queue| ns(queue.cpu))
        .sum::<u64>()
        .saturating_sub(handlers);
    parts.push(Part::of(
        PartKind::Dispatch,
        PartKind::Dispatch.name(),
        between,
    ));
    for thread in &report.threads {
        if !matches!(thread.role, Some("idle" | "queue")) && is_wanted(Kind::Thread, &thread.name) {
            parts.push(part(
                PartKind::Thread,
                &thread.name,
                thread.cpu,
                thread.runs,
            ));
        }
    }
    for irq in (report.interrupts.iter()).filter(|irq| is_wanted(Kind::Interrupt, &irq.name)) {
        parts.push(part(PartKind::Interrupt, &irq.name, irq.cpu, irq.count));
    }
    let total = parts.iter().map(|part| part.ns).sum();
    let named = |own| (kind == own).then(|| name.to_owned());
    Explanation {
        queue: named(Kind::Queue),
        item: named(Kind::Item),
        thread: named(Kind::Thread),
        interrupt: named(Kind::Interrupt),
        cpu_over_ns: Some(report.covered_ns),
        ..Explanation::of_parts(model.moment(), report.simulated, total, parts)
    }
}
