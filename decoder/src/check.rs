//! Holds a trace against budgets. A budget passes only on evidence that is whole.

mod arguments;
mod budget;
mod causes;
mod samples;
mod tripwire;
mod unfinished;

use std::fmt;

use emb_trace_format::Classes;
use serde::Serialize;

pub use arguments::BudgetArgs;
pub use budget::{Budget, BudgetError};
use causes::Causes;
use samples::Samples;
pub use tripwire::Tripwire;
use unfinished::Unfinished;

use crate::figure::{Figure, Kind, Metric, Rank, figures};
use crate::model::{Known, Model, Observer, class_names};
use crate::stats::Report;
use crate::units::{Ns, counted};
use crate::why::{Explanation, cpu_usage, unseen_interrupts};

/// A clock whose tick is within this share of a limit is taken at its word.
const TICKS_IN_A_LIMIT: u64 = 10;
/// A percentile is within this share of the true one.
const PERCENTILE_ERROR: u64 = 100;

/// What the trace shows about a budget, the worst last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It was kept.
    Pass,
    /// The evidence is missing or too weak.
    Inconclusive,
    /// It was exceeded.
    Breach,
}

/// The judgement on all budgets. It displays as the text of `embtrace check`.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    /// The worst of the results.
    pub status: Status,
    /// The times are the sim port's, and say nothing about a board.
    pub simulated: bool,
    /// One for each budget and each thing that it limits.
    pub results: Vec<Outcome>,
}

/// The judgement on one budget of one thing.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// What the trace shows.
    pub status: Status,
    /// The kind of thing.
    pub kind: Option<Kind>,
    /// Its name, unless the budget found nothing to limit.
    pub name: Option<String>,
    /// What is limited.
    pub metric: Metric,
    /// Of the limit and the value.
    pub unit: &'static str,
    /// The greatest value that passes.
    pub limit: u64,
    /// What was measured.
    pub value: Known<u64>,
    /// All of this in a sentence, with the reason if it is inconclusive.
    pub message: String,
    /// For a breach, the worst case.
    pub why: Option<Explanation>,
}

/// What a [`Check`] takes from one reading of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The figures, which decide the verdict.
    Measure,
    /// The worst cases, which explain a breach.
    Explain,
    /// Both.
    Whole,
}

/// Some budgets, and the analyses that it takes to judge them.
pub struct Check {
    budgets: Vec<Budget>,
    samples: Samples,
    unfinished: Unfinished,
    causes: Causes,
}

impl Check {
    /// Follows only what `budgets` need.
    pub fn new(budgets: Vec<Budget>) -> Self {
        Self {
            samples: Samples::new(&budgets),
            unfinished: Unfinished::default(),
            causes: Causes::new(&budgets),
            budgets,
        }
    }

    /// What must follow the trace, in one pass or in two.
    pub fn observer(&mut self, pass: Pass) -> impl Observer {
        let measures = (&mut self.samples, &mut self.unfinished);
        let explains = self.causes.observer();
        (
            (pass != Pass::Explain).then_some(measures),
            (pass != Pass::Measure).then_some(explains),
        )
    }

    /// Whether explaining is work enough that it should wait until there is a breach.
    pub fn is_laborious(&self) -> bool {
        self.causes.is_laborious()
    }

    /// Prepares a [`Pass::Explain`] of only the budgets that `verdict` found breached.
    pub fn narrow(&mut self, verdict: &Verdict) {
        let is_breached = |budget: &&Budget| {
            (verdict.results.iter()).any(|it| {
                (it.status, it.metric, it.limit) == (Status::Breach, budget.metric, budget.limit)
            })
        };
        let breached: Vec<_> = self.budgets.iter().filter(is_breached).cloned().collect();
        self.causes = Causes::new(&breached);
    }

    /// Judges the trace so far. With no budgets, nothing is shown to hold.
    pub fn verdict(&self, model: &Model) -> Verdict {
        Evidence { model, check: self }.verdict()
    }
}

/// Whether a breach is explained by the longest run or by the worst wait, if by either.
fn is_duration(metric: Metric) -> Option<bool> {
    (!Kind::System.has(metric)).then_some(matches!(metric, Metric::Duration(_)))
}

struct Evidence<'a> {
    model: &'a Model,
    check: &'a Check,
}

impl Evidence<'_> {
    fn verdict(&self) -> Verdict {
        let report = self.check.samples.stats.report(self.model);
        let (figures, ages) = (figures(&report), self.check.unfinished.ages(self.model));
        let mut results = Vec::new();
        for budget in &self.check.budgets {
            let limited =
                |f: &&Figure<'_>| f.metric == budget.metric && budget.applies_to(f.kind, f.name);
            let before = results.len();
            for figure in figures.iter().filter(limited) {
                let age = ages
                    .get(&(figure.kind, figure.name, figure.metric))
                    .copied();
                let overdue = age.filter(|&age| age > budget.limit && Some(age) > figure.value);
                // Among all of a kind, one that is never used is no lack of evidence.
                if figure.value.or(overdue).is_some() || budget.name.is_some() {
                    results.push(self.judge(budget, figure, overdue, &report));
                }
            }
            if results.len() == before {
                results.push(self.unmatched(budget, &figures));
            }
        }
        Verdict {
            status: (results.iter().map(|result| result.status).max())
                .unwrap_or(Status::Inconclusive),
            simulated: report.simulated,
            results,
        }
    }

    fn unmatched(&self, budget: &Budget, figures: &[Figure<'_>]) -> Outcome {
        const SUGGESTIONS: usize = 12;
        let of_kind = |f: &&Figure<'_>| f.metric == budget.metric && budget.may_limit(f.kind);
        let mut names: Vec<&str> = figures
            .iter()
            .filter(of_kind)
            .map(|figure| figure.name)
            .collect();
        if names.len() > SUGGESTIONS {
            names.splice(SUGGESTIONS.., ["..."]);
        }
        let reason = match (
            self.missing_classes(budget.kind, budget.metric),
            &budget.name,
        ) {
            (Some(missing), _) => missing,
            (None, Some(_)) if !names.is_empty() => {
                format!(
                    "the capture has nothing of that name; it has {}",
                    names.join(", ")
                )
            }
            (None, _) => "the capture has no samples".into(),
        };
        Outcome {
            status: Status::Inconclusive,
            kind: budget.kind,
            name: budget.name.clone(),
            metric: budget.metric,
            unit: budget.metric.unit(),
            limit: budget.limit,
            value: None,
            message: format!("{budget}: {reason}"),
            why: None,
        }
    }

    fn judge(
        &self,
        budget: &Budget,
        figure: &Figure<'_>,
        overdue: Option<u64>,
        report: &Report,
    ) -> Outcome {
        let Figure {
            kind, name, metric, ..
        } = *figure;
        let (value, limit) = (overdue.or(figure.value), budget.limit);
        let over = value > Some(limit);
        let doubt = match value {
            None => Some(
                self.missing_classes(Some(kind), metric)
                    .unwrap_or("the capture has no samples".into()),
            ),
            Some(value) => (self.imprecision(figure, value, limit, report)).or_else(|| {
                // Nothing that is missing can lower a maximum.
                let proven = over
                    && matches!(metric.rank(), Some(Rank::Max) | None)
                    && metric != Metric::Cpu;
                if proven {
                    None
                } else {
                    self.gaps(kind, metric)
                }
            }),
        };
        let status = match (&doubt, over) {
            (Some(_), _) => Status::Inconclusive,
            (None, true) => Status::Breach,
            (None, false) => Status::Pass,
        };
        let mut message = match kind {
            Kind::System => format!("{metric} of the firmware"),
            _ => format!("{metric} of {} {name}", kind.name()),
        };
        if let Some(value) = value {
            let relation = if over { "over" } else { "within" };
            let (mut shown, mut allowed) = (metric.show(value), metric.show(limit));
            if over && shown == allowed {
                (shown, allowed) = (
                    format!("{value} {}", metric.unit()),
                    format!("{limit} {}", metric.unit()),
                );
            }
            let at_least = if overdue.is_some() { "at least " } else { "" };
            message += &format!(" is {at_least}{shown}, {relation} {allowed}");
        }
        if overdue.is_some() {
            message += ", and had not ended";
        }
        message.extend(doubt.map(|doubt| format!(": {doubt}")));
        let worst = (status == Status::Breach).then(|| self.worst_case(figure, report));
        // After loss, the figure may be the kernel's own, of a case that the trace lacks.
        let shows_it =
            |case: &Explanation| metric.rank() != Some(Rank::Max) || case.latency_ns > limit;
        Outcome {
            status,
            kind: Some(kind),
            name: Some(name.into()),
            metric,
            unit: metric.unit(),
            limit,
            value,
            message,
            why: worst.flatten().filter(shows_it),
        }
    }

    /// Why `value` cannot be told from `limit`, if so.
    fn imprecision(
        &self,
        figure: &Figure<'_>,
        value: u64,
        limit: u64,
        report: &Report,
    ) -> Option<String> {
        let (model, boot) = (self.model, self.model.boot());
        if let Some(fault) = model
            .health()
            .clock_fault
            .filter(|_| !matches!(figure.metric, Metric::Length | Metric::Count(_)))
        {
            return Some(fault.to_string());
        }
        let Some(rank) = figure.metric.rank() else {
            // Such time is counted for whatever it interrupts, the idle thread included.
            let misleads =
                figure.metric == Metric::Cpu && (value > limit) != (figure.kind == Kind::System);
            let unseen = unseen_interrupts(model, boot.build_id).filter(|_| misleads);
            return unseen.map(|unseen| format!("the time of {unseen} is not told apart"));
        };
        let tick = boot.clock.resolution_ns();
        if !report.simulated && tick > limit / TICKS_IN_A_LIMIT && value.abs_diff(limit) < tick {
            return Some(format!(
                "the trace clock ticks only every {}; trace with a finer counter",
                Ns(tick)
            ));
        }
        let close = rank != Rank::Max && value.abs_diff(limit) < value / PERCENTILE_ERROR;
        close.then(|| "a percentile is only known to within 1%".into())
    }

    fn missing_classes(&self, kind: Option<Kind>, metric: Metric) -> Option<String> {
        let needed = match (kind?, metric) {
            (_, Metric::Count(_)) | (Kind::Partition, _) => Classes::THREAD,
            (Kind::System, _) => Classes::THREAD | Classes::INTERRUPT,
            (Kind::Interrupt, _) => Classes::INTERRUPT,
            // Sets and submits wake threads without an event of the thread class.
            (Kind::Thread, Metric::Latency(_)) => Classes::THREAD | Classes::NOTIFY,
            (Kind::Thread, _) | (Kind::Queue, Metric::Cpu) => Classes::THREAD,
            (Kind::Queue | Kind::Item, _) => Classes::WORK,
        };
        let recorded = Classes::ALL.without(self.model.health().not_recorded);
        let missing = class_names(needed.without(recorded));
        (!missing.is_empty()).then(|| {
            format!(
                "the {} class was not recorded throughout",
                missing.join(" and ")
            )
        })
    }

    /// Why the trace may not hold every sample, if so.
    fn gaps(&self, kind: Kind, metric: Metric) -> Option<String> {
        let health = self.model.health();
        let counts = [
            (health.lost, "lost event"),
            (health.damaged_bytes, "damaged byte"),
            (health.contradictions, "contradiction"),
            (health.unknown_events, "unknown event"),
        ];
        if let Some((count, what)) = counts.into_iter().find(|&(count, _)| count > 0) {
            return Some(format!("the capture has {}", counted(count, what)));
        }
        let fault = (health.faults > 0).then(|| "the firmware faulted; run `embtrace lint`".into());
        self.missing_classes(Some(kind), metric).or(fault)
    }

    fn worst_case(&self, figure: &Figure<'_>, report: &Report) -> Option<Explanation> {
        let Figure {
            kind, name, metric, ..
        } = *figure;
        if metric == Metric::Cpu {
            return (report.covered_ns > 0).then(|| cpu_usage(self.model, report, kind, name));
        }
        let Causes {
            latencies,
            durations,
            ..
        } = &self.check.causes;
        let (model, why) = (
            self.model,
            if is_duration(metric)? {
                durations
            } else {
                latencies
            }
            .as_ref()?,
        );
        let named = |thread| model.threads()[thread].name == name;
        let (ended, open) = match kind {
            Kind::Queue => (
                why.worst_starts(model, named),
                why.still_waiting(model, |queue, _| named(queue)),
            ),
            Kind::Thread => (
                why.worst_wakes(model, named),
                why.still_waiting(model, |thread, _| named(thread)),
            ),
            Kind::System | Kind::Partition => return None,
            Kind::Interrupt => {
                let is_it = |irq| model.irqs()[irq].name == name;
                (
                    self.check.causes.interrupts.as_ref()?.longest(model, is_it),
                    Vec::new(),
                )
            }
            Kind::Item => {
                let items = model
                    .items()
                    .of_all_builds()
                    .filter(|(_, item)| item.name == name);
                let is_it =
                    |_, item: Option<_>| item.is_some_and(|item| model.items()[item].name == name);
                let starts = items.filter_map(|(item, _)| why.worst_start_of(model, item));
                (starts.collect(), why.still_waiting(model, is_it))
            }
        };
        (ended.into_iter().chain(open)).min_by_key(|case| std::cmp::Reverse(case.latency_ns))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Breach => "breach",
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for result in &self.results {
            let style = match result.status {
                Status::Pass => anstyle::AnsiColor::Green,
                Status::Inconclusive => anstyle::AnsiColor::Yellow,
                Status::Breach => anstyle::AnsiColor::Red,
            };
            let style = style.on_default().bold();
            writeln!(f, "{style}{}:{style:#} {}", result.status, result.message)?;
            for line in result.why.iter().flat_map(|why| {
                why.to_string()
                    .lines()
                    .map(str::to_owned)
                    .collect::<Vec<_>>()
            }) {
                writeln!(f, "  {line}")?;
            }
        }
        let count = |status| {
            self.results
                .iter()
                .filter(|result| result.status == status)
                .count()
        };
        let [passed, open, breached] =
            [Status::Pass, Status::Inconclusive, Status::Breach].map(count);
        write!(
            f,
            "{passed} passed, {breached} breached, {open} inconclusive"
        )?;
        if self.simulated {
            write!(f, ", on simulated timing, which says nothing about a board")?;
        }
        writeln!(f)
    }
}
