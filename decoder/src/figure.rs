//! The statistics as a flat list of figures, which budgets limit and a diff compares.

use std::fmt;

use serde::Serialize;

use crate::histogram::Summary;
use crate::model::Known;
use crate::stats::{Cpu, Report, WorkReport};
use crate::units::{Ns, grouped};

/// A whole processor, in the unit of [`Metric::Cpu`].
pub const WHOLE_CPU: u64 = 1_000_000;

/// What a figure is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Kind {
    /// The whole firmware.
    System,
    Queue,
    Item,
    Thread,
    Interrupt,
    Partition,
}

impl Kind {
    /// The word that users type and read.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Queue => "queue",
            Self::Item => "item",
            Self::Thread => "thread",
            Self::Interrupt => "interrupt",
            Self::Partition => "partition",
        }
    }

    /// Whether things of this kind have `metric`.
    pub fn has(self, metric: Metric) -> bool {
        match metric {
            Metric::Latency(_) => matches!(self, Self::Queue | Self::Item | Self::Thread),
            Metric::Duration(_) => matches!(self, Self::Queue | Self::Item | Self::Interrupt),
            Metric::Length => self == Self::Queue,
            Metric::Cpu => true,
            Metric::Count(Counted::Overruns | Counted::Misses) => {
                matches!(self, Self::System | Self::Queue | Self::Thread)
            }
            Metric::Count(_) => matches!(self, Self::System | Self::Partition),
        }
    }
}

/// A point of a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Rank {
    Max,
    P999,
    P99,
    P50,
}

/// What the kernel counts for a thread or a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Counted {
    Overruns,
    Misses,
    Faults,
    Restarts,
    Denials,
}

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    /// From submit to start, or for a thread from wake to run, in nanoseconds.
    Latency(Rank),
    /// Of a work or interrupt handler, in nanoseconds.
    Duration(Rank),
    /// The most items that were pending at once.
    Length,
    /// The share of the covered time, in millionths.
    Cpu,
    /// How often something has happened since boot.
    Count(Counted),
}

impl Metric {
    /// Each metric with its name.
    pub const NAMED: [(&str, Self); 15] = [
        ("max_latency", Self::Latency(Rank::Max)),
        ("p999_latency", Self::Latency(Rank::P999)),
        ("p99_latency", Self::Latency(Rank::P99)),
        ("p50_latency", Self::Latency(Rank::P50)),
        ("max_duration", Self::Duration(Rank::Max)),
        ("p999_duration", Self::Duration(Rank::P999)),
        ("p99_duration", Self::Duration(Rank::P99)),
        ("p50_duration", Self::Duration(Rank::P50)),
        ("max_length", Self::Length),
        ("max_cpu", Self::Cpu),
        ("max_overruns", Self::Count(Counted::Overruns)),
        ("max_misses", Self::Count(Counted::Misses)),
        ("max_faults", Self::Count(Counted::Faults)),
        ("max_restarts", Self::Count(Counted::Restarts)),
        ("max_denials", Self::Count(Counted::Denials)),
    ];

    /// Its key in a budget file.
    pub fn name(self) -> &'static str {
        let named = Self::NAMED.iter().find(|named| named.1 == self);
        named.map_or("", |named| named.0)
    }

    /// Which point of a distribution of times it is, if it is one.
    pub fn rank(self) -> Option<Rank> {
        match self {
            Self::Latency(rank) | Self::Duration(rank) => Some(rank),
            Self::Length | Self::Cpu | Self::Count(_) => None,
        }
    }

    /// The unit of its values, as JSON names it.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency(_) | Self::Duration(_) => "ns",
            Self::Length => "items",
            Self::Cpu => "ppm",
            Self::Count(_) => "times",
        }
    }

    /// One of its values, as people read it.
    pub fn show(self, value: u64) -> String {
        match self {
            Self::Latency(_) | Self::Duration(_) => Ns(value).to_string(),
            Self::Length | Self::Count(_) => grouped(value),
            Self::Cpu => format!("{:.2}%", value as f64 * 100.0 / WHOLE_CPU as f64),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Metric {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One metric of one thing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figure<'a> {
    pub kind: Kind,
    pub name: &'a str,
    pub metric: Metric,
    /// Unknown if there were no samples.
    pub value: Known<u64>,
}

/// Every figure in `report`. A queue's thread counts as the queue.
pub(crate) fn figures<'r>(report: &'r Report) -> Vec<Figure<'r>> {
    let mut figures = Vec::new();
    let mut add =
        |kind: Kind, name: &'r str, latency: &Summary, duration: &Summary, length, cpu| {
            let metrics = Metric::NAMED.into_iter().map(|(_, metric)| metric);
            figures.extend(metrics.filter(|&metric| kind.has(metric)).map(|metric| {
                let value = match metric {
                    Metric::Latency(rank) => at(latency, rank),
                    Metric::Duration(rank) => at(duration, rank),
                    Metric::Length => length,
                    Metric::Cpu => cpu,
                    Metric::Count(counted) => count(report, kind, name, counted),
                };
                Figure {
                    kind,
                    name,
                    metric,
                    value,
                }
            }));
        };
    let none = &Summary::default();
    let share = |cpu: Cpu| {
        cpu.cpu_share
            .map(|share| (share * WHOLE_CPU as f64).round() as u64)
    };
    let used = |work: &WorkReport| work.submits.max(work.starts) > Some(0);

    let idle = report.threads.iter().filter(|t| t.role == Some("idle"));
    let idle = idle
        .map(|thread| thread.cpu.cpu_ns)
        .reduce(|a, b| Some(a? + b?));
    let known = report.covered_ns.saturating_sub(report.unattributed_ns);
    let busy = idle.flatten().filter(|_| known > 0).map(|idle| Cpu {
        cpu_ns: None,
        cpu_share: Some(known.saturating_sub(idle) as f64 / known as f64),
    });
    add(
        Kind::System,
        "firmware",
        none,
        none,
        None,
        busy.and_then(share),
    );
    for queue in &report.queues {
        let (work, cpu) = (&queue.work, share(queue.cpu));
        let length = queue.max_length.filter(|&length| length > 0 || used(work));
        add(
            Kind::Queue,
            &queue.name,
            &work.latency_ns,
            &work.duration_ns,
            length,
            cpu,
        );
    }
    for item in &report.items {
        let (work, cpu) = (&item.work, share(item.cpu));
        add(
            Kind::Item,
            &item.name,
            &work.latency_ns,
            &work.duration_ns,
            None,
            cpu,
        );
    }
    for thread in &report.threads {
        if !matches!(thread.role, Some("idle" | "queue")) {
            let cpu = share(thread.cpu);
            add(
                Kind::Thread,
                &thread.name,
                &thread.wake_to_run_ns,
                none,
                None,
                cpu,
            );
        }
    }
    for interrupt in &report.interrupts {
        let cpu = share(interrupt.cpu);
        add(
            Kind::Interrupt,
            &interrupt.name,
            none,
            &interrupt.duration_ns,
            None,
            cpu,
        );
    }
    for partition in &report.partitions {
        let cpu = share(partition.cpu);
        add(Kind::Partition, &partition.name, none, none, None, cpu);
    }
    figures
}

/// Unknown unless the trace shows something that the kernel counts this for.
fn count(report: &Report, kind: Kind, name: &str, counted: Counted) -> Known<u64> {
    let is_meant = |own: &str| kind == Kind::System || own == name;
    let threads = report.budgets.iter().filter(|it| is_meant(&it.thread));
    let partitions = report.partitions.iter().filter(|it| is_meant(&it.name));
    let counts: Vec<_> = match counted {
        Counted::Overruns => threads.map(|thread| thread.overruns).collect(),
        Counted::Misses => threads.map(|thread| thread.misses).collect(),
        Counted::Faults => partitions.map(|partition| partition.faults).collect(),
        Counted::Restarts => partitions.map(|partition| partition.restarts).collect(),
        Counted::Denials => partitions.map(|partition| partition.denials).collect(),
    };
    counts.into_iter().flatten().reduce(u64::saturating_add)
}

fn at(summary: &Summary, rank: Rank) -> Known<u64> {
    match rank {
        Rank::Max => summary.max,
        Rank::P999 => summary.p999,
        Rank::P99 => summary.p99,
        Rank::P50 => summary.p50,
    }
}

/// Reads a percentage such as `12.5%`. The sign may be left out.
pub fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end();
    (number.parse().ok())
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or_else(|| format!("{text:?} is not a percentage; write one such as 25% or 2.5%"))
}
