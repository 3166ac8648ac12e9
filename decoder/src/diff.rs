//! Compares the statistics of two captures, which may be of different builds, by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::figure::{Kind, Metric, Rank, WHOLE_CPU, figures};
use crate::model::Clock;
use crate::stats::Report;
use crate::table::TextTable;
use crate::units::counted;

/// A share of the processor that moves by less than this has not changed.
const CPU_NOISE: u64 = WHOLE_CPU / 1000;
/// Each of two percentiles is within 1% of the truth.
const PERCENTILE_NOISE: u64 = 50;
/// The text lists this many changes on each side of the threshold that are no regression.
const LISTED: usize = 15;

/// How two captures differ. It displays as the text of `embtrace diff`.
#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    /// A figure that grew by more than this many percent is a regression.
    pub threshold_percent: f64,
    /// How many did.
    pub regressions: usize,
    /// How many figures both captures have.
    pub compared: usize,
    /// Those that differ by more than their precision, the largest regression first.
    pub changes: Vec<Change>,
    /// What only the second capture has.
    pub added: Vec<Named>,
    /// What only the first has.
    pub removed: Vec<Named>,
    /// Why the two may not be comparable.
    pub warnings: Vec<String>,
}

/// A queue, item, thread or interrupt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[allow(missing_docs)]
pub struct Named {
    pub kind: Kind,
    pub name: String,
}

/// One figure in both captures.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Change {
    #[serde(flatten)]
    pub of: Named,
    pub metric: Metric,
    pub unit: &'static str,
    pub before: u64,
    pub after: u64,
    /// Absent if it grew from zero.
    pub percent: Option<f64>,
    pub regression: bool,
}

type Figures<'a> = BTreeMap<(Kind, &'a str, Metric), Option<u64>>;

/// Things that share a name count as one, by the worst of them.
fn by_name(report: &Report) -> Figures<'_> {
    let mut values = Figures::new();
    for figure in figures(report) {
        let value = values
            .entry((figure.kind, figure.name, figure.metric))
            .or_default();
        *value = figure.value.max(*value);
    }
    values
}

fn only_in(one: &Figures<'_>, other: &Figures<'_>) -> Vec<Named> {
    let names = (one.keys().filter(|key| !other.contains_key(key))).map(|&(kind, name, _)| Named {
        kind,
        name: name.into(),
    });
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

impl Diff {
    /// Compares `after` with `before`.
    pub fn new(before: &Report, after: &Report, threshold_percent: f64) -> Self {
        let tick =
            |report: &Report| Clock::new(report.clock_hz.unwrap_or(u32::MAX)).resolution_ns();
        let tick = tick(before).max(tick(after));
        let (old, new) = (by_name(before), by_name(after));
        let (mut changes, mut compared) = (Vec::new(), 0);
        for (key @ &(kind, name, metric), &before) in &old {
            let (Some(before), Some(&Some(after))) = (before, new.get(key)) else {
                continue;
            };
            compared += 1;
            let noise = match (metric, metric.rank()) {
                (Metric::Cpu, _) => CPU_NOISE,
                (_, None) => 0,
                (_, Some(Rank::Max)) => tick,
                (_, Some(_)) => tick.max(before / PERCENTILE_NOISE),
            };
            if before.abs_diff(after) > noise {
                let percent = (before > 0).then(|| (after as f64 / before as f64 - 1.0) * 100.0);
                changes.push(Change {
                    of: Named {
                        kind,
                        name: name.into(),
                    },
                    metric,
                    unit: metric.unit(),
                    before,
                    after,
                    percent,
                    regression: percent.is_none_or(|percent| percent > threshold_percent),
                });
            }
        }
        let growth = |change: &Change| change.percent.unwrap_or(f64::INFINITY);
        changes.sort_by(|a, b| growth(b).total_cmp(&growth(a)).then(b.after.cmp(&a.after)));
        Self {
            threshold_percent,
            regressions: changes.iter().filter(|change| change.regression).count(),
            compared,
            changes,
            added: only_in(&new, &old),
            removed: only_in(&old, &new),
            warnings: warnings(before, after),
        }
    }
}

fn warnings(before: &Report, after: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    if before.simulated != after.simulated {
        warnings.push(
            "one capture is simulated and the other is not, so their times do not compare".into(),
        );
    }
    let lengths = [before.covered_ns, after.covered_ns];
    if lengths[0].max(lengths[1]) / 2 > lengths[0].min(lengths[1]) {
        warnings.push("one capture is over twice as long as the other, and has more chances of a high maximum".into());
    }
    warnings
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = TextTable::new(&["", "Name", "figure", ">before", ">after", ">change"]);
        let left_out = self.regressions + LISTED..self.changes.len().saturating_sub(LISTED);
        for (_, change) in self
            .changes
            .iter()
            .enumerate()
            .filter(|(row, _)| !left_out.contains(row))
        {
            table.row([
                if change.regression { "regression" } else { "" }.into(),
                format!("{} {}", change.of.kind.name(), change.of.name),
                change.metric.to_string(),
                change.metric.show(change.before),
                change.metric.show(change.after),
                (change.percent).map_or("from 0".into(), |percent| format!("{percent:+.1}%")),
            ]);
        }
        write!(f, "{table}")?;
        if !left_out.is_empty() {
            writeln!(
                f,
                "{} left out; --json lists all",
                counted(left_out.len() as u64, "smaller change")
            )?;
        }
        for (side, names) in [("before", &self.removed), ("after", &self.added)] {
            for Named { kind, name } in names {
                writeln!(f, "only {side}: {} {name}", kind.name())?;
            }
        }
        let regressions = counted(self.regressions as u64, "regression");
        let figures = counted(self.compared as u64, "figure");
        writeln!(
            f,
            "{regressions} of more than {}% among {figures}",
            self.threshold_percent
        )
    }
}
