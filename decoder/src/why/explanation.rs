//! One delay, in the words that users see.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use emb_trace_format::Classes;
use serde::Serialize;

use super::Delay;
use super::cause::{Cause, PartKind, Shares};
use super::chain::Hop;
use crate::model::{Context, Model, Moment, Site, Thread, ThreadIx};
use crate::units::Ns;

/// The text form lists this many parts, and adds up the rest.
const LISTED_PARTS: usize = 12;

/// Why one handler started late, or one thread ran late. It displays as several lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    /// The queue, for a start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The item, for a start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// The thread, for a wake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The interrupt, for a run of its handler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<String>,
    /// The time is the processor's, used over this much of the trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_over_ns: Option<u64>,
    /// Which boot of the trace it was in, from 1.
    pub boot: u64,
    /// When the handler started or the thread ran.
    pub time_ns: u64,
    /// How long that was after the submit or wake.
    pub latency_ns: u64,
    /// The time is how long the handler took, up to its return.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_duration: bool,
    /// False if it was still waiting at that time.
    pub ended: bool,
    /// The times are the sim port's.
    pub simulated: bool,
    /// Largest first. They add up to the latency exactly.
    pub parts: Vec<Part>,
    /// From the origin, through this delay, to the thread that it woke if it woke one.
    pub chain: Vec<Hop>,
    /// From the first hop to the last.
    pub end_to_end_ns: Option<u64>,
}

/// A share of a delay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Part {
    /// What went on.
    pub kind: PartKind,
    /// Which item, interrupt or thread; otherwise `dispatch` or `unattributed`.
    pub name: String,
    /// For how long.
    pub ns: u64,
    /// What a handler was blocked on, which handler another queue ran, or what may lie behind
    /// unattributed time.
    pub detail: Option<String>,
    /// Where a handler blocked, or a lock was taken.
    pub site: Option<String>,
    /// Who had the mutex that a handler waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

/// The owner of a mutex. It displays as a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Owner {
    /// The thread.
    pub name: String,
    /// Where it locked the mutex.
    pub locked_at: Option<String>,
    /// What it was blocked on itself, if it was.
    pub detail: Option<String>,
    /// Where it blocked.
    pub site: Option<String>,
}

impl Explanation {
    /// A time that has ended, with nothing named and no chain.
    pub(super) fn of_parts(end: Moment, simulated: bool, ns: u64, mut parts: Vec<Part>) -> Self {
        parts.retain(|part| part.ns > 0);
        parts.sort_by_key(|part| Reverse(part.ns));
        Self {
            queue: None,
            item: None,
            thread: None,
            interrupt: None,
            cpu_over_ns: None,
            boot: end.boot,
            time_ns: end.time_ns,
            latency_ns: ns,
            is_duration: false,
            ended: true,
            simulated,
            parts,
            chain: Vec::new(),
            end_to_end_ns: None,
        }
    }

    pub(super) fn new(model: &Model, delay: &Delay, shares: &Shares, chain: Vec<Hop>) -> Self {
        let explained: u64 = shares.iter().map(|&(_, ns)| ns).sum();
        let rest = (Cause::UNKNOWN, delay.ns.saturating_sub(explained));
        let unseen = unseen_interrupts(model, delay.waiter.build_id);
        let mut sums = BTreeMap::new();
        for &(cause, ns) in shares.iter().chain([&rest]).filter(|&&(_, ns)| ns > 0) {
            let part = Part::new(model, cause, delay.waiter.thread, unseen.as_deref());
            let key = (
                part.kind,
                part.name.clone(),
                part.detail.clone(),
                part.site.clone(),
                part.owner.clone(),
            );
            sums.entry(key).or_insert(part).ns += ns;
        }
        let parts = sums.into_values().collect();
        let end = Moment {
            boot: delay.boot,
            time_ns: delay.end,
        };
        let thread = &model[delay.waiter.thread].name;
        let ends = chain.first().zip(chain.last()).filter(|_| chain.len() > 1);
        Self {
            queue: delay.item.map(|_| thread.clone()),
            item: delay.item.map(|item| model[item].name.clone()),
            thread: delay.item.is_none().then(|| thread.clone()),
            is_duration: delay.is_duration,
            ended: delay.ended,
            end_to_end_ns: ends.map(|(first, last)| last.time_ns.saturating_sub(first.time_ns)),
            chain,
            ..Self::of_parts(end, delay.simulated, delay.ns, parts)
        }
    }

    /// The first line of its text.
    pub fn headline(&self) -> String {
        let (latency, when) = (
            Ns(self.latency_ns),
            Moment {
                boot: self.boot,
                time_ns: self.time_ns,
            },
        );
        let simulated = if self.simulated { " (simulated)" } else { "" };
        let thread = self
            .queue
            .as_ref()
            .or(self.thread.as_ref())
            .or(self.interrupt.as_ref())
            .map_or("", String::as_str);
        if let Some(over) = self.cpu_over_ns {
            let who = self
                .item
                .as_deref()
                .or(Some(thread).filter(|it| !it.is_empty()));
            let (who, over) = (who.unwrap_or("the firmware"), Ns(over));
            return format!("{who} ran for {latency} in {over}{simulated}");
        }
        let what = match (&self.item, self.ended) {
            (Some(item), true) if self.is_duration => format!("{item} took {latency} on {thread}"),
            (Some(item), false) if self.is_duration => {
                format!("{item} had not returned after {latency} on {thread}")
            }
            (Some(item), true) => format!("{item} started {latency} after its submit to {thread}"),
            (Some(item), false) => {
                format!("{item} was still waiting {latency} after its submit to {thread}")
            }
            (None, _) if self.is_duration => format!("interrupt {thread} took {latency}"),
            (None, true) => format!("{thread} ran {latency} after its wake"),
            (None, false) => format!("{thread} was still waiting {latency} after its wake"),
        };
        format!("{what}, at {when}{simulated}")
    }
}

/// The interrupts that may have run without showing in the trace, if there are any.
pub(crate) fn unseen_interrupts(model: &Model, build_id: u32) -> Option<String> {
    if model.health().not_recorded.contains(Classes::INTERRUPT) {
        return Some("an interrupt (the interrupt class was off)".into());
    }
    let names: Vec<&str> = (model.irqs().of_all_builds())
        .filter(|(_, irq)| irq.untraced && irq.build_id == build_id)
        .map(|(_, irq)| irq.name.as_str())
        .collect();
    (!names.is_empty()).then(|| format!("an untraced interrupt ({})", names.join(", ")))
}

impl Part {
    pub(super) fn of(kind: PartKind, name: &str, ns: u64) -> Self {
        Self {
            kind,
            name: name.into(),
            ns,
            detail: None,
            site: None,
            owner: None,
        }
    }

    fn new(model: &Model, cause: Cause, waiter: ThreadIx, unseen: Option<&str>) -> Self {
        let Thread {
            build_id,
            ref protection,
            ..
        } = model[waiter];
        let who = model.name(cause.context).map(str::to_owned);
        let (kind, name, detail) = match (cause.kind, cause.context, unseen) {
            (PartKind::Blocked, ..) => {
                let wait = crate::names::wait(model, cause.reason, cause.object);
                (cause.kind, who, Some(wait))
            }
            (PartKind::NotStarted | PartKind::CriticalSection, ..) => (cause.kind, who, None),
            (PartKind::PartitionStopped, ..) => {
                let name = model.partition_name(cause.context);
                (cause.kind, name.map(str::to_owned), None)
            }
            (PartKind::BudgetSuspension, ..) => {
                let detail = protection.budget.map(|budget| match budget.period {
                    Some(period) => {
                        format!("it had used its {} in {}", Ns(budget.capacity), Ns(period))
                    }
                    None => format!("it had used its {}", Ns(budget.capacity)),
                });
                (cause.kind, who, detail)
            }
            (PartKind::BudgetDemotion | PartKind::ShareThrottle, ..) => {
                let name = match (cause.kind, protection.share) {
                    (PartKind::ShareThrottle, Some(share)) => &model[share].name,
                    _ => &model[waiter].name,
                };
                let or_unseen = unseen.map(|unseen| format!(" or {unseen}"));
                let ran = |who| format!("{who}{} ran instead", or_unseen.unwrap_or_default());
                (cause.kind, Some(name.clone()), who.map(ran))
            }
            (PartKind::Unattributed, Context::Unknown, _) => (cause.kind, None, None),
            // An interrupt that the trace does not show looks like time spent beneath it.
            (_, _, Some(unseen)) => {
                let seen = who.unwrap_or_else(|| cause.kind.name().into());
                let detail = format!("{seen} or {unseen}");
                (PartKind::Unattributed, None, Some(detail))
            }
            (PartKind::Unattributed, ..) => {
                let detail = who.map(|who| format!("the trace last showed {who} running"));
                (cause.kind, None, detail)
            }
            (PartKind::Thread, Context::Item(item), _) => match model[item].queue {
                Some(queue) => {
                    let detail = who.map(|who| format!("running {who}"));
                    (cause.kind, Some(model[queue].name.clone()), detail)
                }
                None => (cause.kind, who, None),
            },
            _ => (cause.kind, who, None),
        };
        let line = |id| model.site_label(Site { build_id, id });
        let owner = cause.owner.map(|owner| Owner {
            name: model[owner.thread].name.clone(),
            locked_at: line(owner.locked_at),
            detail: (owner.wait).map(|(reason, on, _)| crate::names::wait(model, reason, on)),
            site: owner.wait.and_then(|(.., site)| line(site)),
        });
        Self {
            kind,
            name: name.unwrap_or_else(|| kind.name().into()),
            ns: 0,
            detail,
            site: line(cause.site),
            owner,
        }
    }
}

fn write_subject(
    f: &mut fmt::Formatter<'_>,
    kind: &str,
    name: &str,
    notes: [&Option<String>; 2],
) -> fmt::Result {
    f.write_str(kind)?;
    if name != kind {
        write!(f, " {name}")?;
    }
    match notes {
        [Some(detail), Some(site)] => write!(f, ": {detail} at {site}"),
        [Some(detail), None] => write!(f, ": {detail}"),
        [None, Some(site)] => write!(f, " at {site}"),
        [None, None] => Ok(()),
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_subject(f, self.kind.name(), &self.name, [&self.detail, &self.site])
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |site: &Option<String>| {
            site.as_ref()
                .map_or(String::new(), |site| format!(" at {site}"))
        };
        write!(f, "{} had locked it{}", self.name, at(&self.locked_at))?;
        let was = |detail| write!(f, ", and was {detail}{}", at(&self.site));
        self.detail.iter().try_for_each(was)
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_subject(f, self.kind.name(), &self.name, [&self.detail, &self.site])
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        let mut share = |ns: u64, what: &dyn fmt::Display| {
            let percent = 100.0 * ns as f64 / self.latency_ns as f64;
            writeln!(f, "  {:>10} {percent:>5.1}%  {what}", Ns(ns).to_string())
        };
        let (listed, rest) = self.parts.split_at(self.parts.len().min(LISTED_PARTS));
        let (unattributed, rest): (Vec<_>, Vec<_>) =
            (rest.iter()).partition(|part| part.kind == PartKind::Unattributed);
        for part in listed {
            match &part.owner {
                Some(owner) => share(part.ns, &format_args!("{part}\n{:23}{owner}", ""))?,
                None => share(part.ns, part)?,
            }
        }
        for (parts, kind) in [(rest, "smaller"), (unattributed, "unattributed")] {
            if !parts.is_empty() {
                let ns = parts.iter().map(|part| part.ns).sum();
                share(ns, &format_args!("{} more {kind} parts", parts.len()))?;
            }
        }
        if let (Some(total), Some(first)) = (self.end_to_end_ns, self.chain.first()) {
            let of = if self.is_duration {
                " that started it"
            } else {
                ""
            };
            writeln!(f, "  chain{of}, {} end to end:", Ns(total))?;
            for hop in &self.chain {
                let offset = format!("+{}", Ns(hop.time_ns.saturating_sub(first.time_ns)));
                writeln!(f, "  {offset:>10}  {hop}")?;
            }
        }
        Ok(())
    }
}
