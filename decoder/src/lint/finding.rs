//! What a lint reports, and the book in which a detector keeps it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::{Lint, UnknownLint};
use crate::model::{Context, ItemIx, Known, Model, ObjectIx, PartitionIx, Site, ThreadIx};
use crate::names;

/// The guilty party.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The trace itself.
    Trace,
    /// A thread, item, timer or interrupt.
    Code(Context),
    /// A semaphore or other object.
    Object(ObjectIx),
    /// A thread's bit, by its number.
    Bit(ThreadIx, u32),
    /// A partition.
    Partition(PartitionIx),
}

impl Subject {
    pub(super) fn item(item: ItemIx) -> Self {
        Self::Code(Context::Item(item))
    }

    fn name(self, model: &Model) -> String {
        match self {
            Self::Trace => "trace".into(),
            Self::Code(context) => name_of(model, context).into(),
            Self::Object(object) => model[object].name.clone(),
            Self::Partition(partition) => model[partition].name.clone(),
            Self::Bit(thread, bit) => {
                format!("{}.{}", model[thread].name, names::bit(model, thread, bit))
            }
        }
    }
}

pub(super) fn name_of(model: &Model, context: Context) -> &str {
    model.name(context).unwrap_or("unknown code")
}

/// One mistake, told by its worst occurrence. It displays as several lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Its kind.
    pub lint: Lint,
    /// The name of the guilty party.
    pub subject: String,
    /// The party itself.
    #[serde(skip)]
    pub guilty: Subject,
    /// The thread that suffers, where the guilty party does not tell.
    #[serde(skip)]
    pub victim: Option<ThreadIx>,
    /// What is wrong, in one sentence.
    pub message: String,
    /// How often it happened.
    pub count: u64,
    /// Which boot of the trace the evidence is from, counted from 1.
    pub boot: u64,
    /// When that occurrence was seen.
    pub time_ns: u64,
    /// What the trace shows, in order of time.
    pub evidence: Vec<Evidence>,
    /// What to do.
    pub remedy: &'static str,
}

/// One fact behind a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Evidence {
    /// When.
    pub time_ns: Known<u64>,
    /// What.
    pub text: String,
    /// Where.
    pub site: Option<String>,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self
            .time_ns
            .map(|time| format!("{} s", crate::units::Time(time)));
        write!(f, "{:>15}  {}", time.unwrap_or_default(), self.text)?;
        self.site
            .iter()
            .try_for_each(|site| write!(f, " at {site}"))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.lint, self.message)?;
        if self.count > 1 {
            write!(f, " ({} times)", self.count)?;
        }
        if self.boot > 1 {
            write!(f, " (boot {})", self.boot)?;
        }
        writeln!(f)?;
        for evidence in &self.evidence {
            writeln!(f, "  {evidence}")?;
        }
        writeln!(f, "  remedy: {}", self.remedy)
    }
}

/// A finding that is intended: `LINT` for all of a kind, or `LINT=SUBJECT` for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    lint: Lint,
    subject: Option<String>,
}

impl Allowance {
    /// Whether `finding` is meant.
    pub fn covers(&self, finding: &Finding) -> bool {
        let named = |subject: &String| names::is_named(&finding.subject, subject);
        self.lint == finding.lint && self.subject.as_ref().is_none_or(named)
    }
}

impl FromStr for Allowance {
    type Err = UnknownLint;

    fn from_str(text: &str) -> Result<Self, UnknownLint> {
        let (lint, subject) = match text.split_once('=') {
            Some((lint, subject)) => (lint, Some(subject.trim().into())),
            None => (text, None),
        };
        let lint = lint.parse()?;
        Ok(Self { lint, subject })
    }
}

/// The words of a finding, which are only put together for an occurrence that is kept.
pub(super) struct Report<'a> {
    model: &'a Model,
    evidence: Vec<Evidence>,
    pub victim: Option<ThreadIx>,
}

impl Report<'_> {
    pub fn fact(&mut self, time_ns: Known<u64>, site: Site, text: impl Into<String>) {
        self.fact_at(time_ns, self.model.site_label(site), text.into());
    }

    pub fn fact_at(&mut self, time_ns: Known<u64>, site: Option<String>, text: String) {
        self.evidence.push(Evidence {
            time_ns,
            text,
            site,
        });
    }

    pub fn now(&mut self, site: Site, text: impl Into<String>) {
        self.fact(Some(self.model.now()), site, text);
    }

    /// Lists the first few of the items that are pending on `queue`.
    pub fn pending(&mut self, queue: ThreadIx) {
        const LISTED: usize = 5;
        let model = self.model;
        let (name, pending) = (&model[queue].name, model[queue].queue.pending());
        let more = pending.len().saturating_sub(LISTED);
        for submission in pending.take(LISTED) {
            let item = &model[submission.item].name;
            let text = match model.name(submission.context) {
                Some(by) => format!("{item} is left waiting on {name}, submitted by {by}"),
                None => format!("{item} is left waiting on {name}"),
            };
            self.fact(submission.time, submission.site, text);
        }
        if more > 0 {
            self.now(Site::default(), format!("{more} more items wait on {name}"));
        }
    }
}

/// A detector's findings: one for each lint and subject.
#[derive(Clone, Default)]
pub(super) struct Ledger(BTreeMap<(Lint, Subject), (u64, Finding)>);

impl Ledger {
    /// Counts an occurrence. `tell` gives its evidence and message, if it is the gravest yet.
    #[inline(never)]
    pub fn count(
        &mut self,
        model: &Model,
        key: (Lint, Subject),
        gravity: u64,
        tell: impl FnOnce(&mut Report<'_>) -> String,
    ) {
        let before = self.0.get(&key).map_or(0, |(_, finding)| finding.count);
        self.state(model, key, gravity, tell).count = before + 1;
    }

    /// Counts an occurrence that is over, and only states one that goes on.
    pub fn note(
        &mut self,
        model: &Model,
        key: (Lint, Subject),
        (gravity, is_over): (u64, bool),
        tell: impl FnOnce(&mut Report<'_>) -> String,
    ) {
        if is_over {
            self.count(model, key, gravity, tell);
        } else {
            self.state(model, key, gravity, tell);
        }
    }

    /// As [`Self::count`], for a condition that may have been seen before.
    #[inline(never)]
    pub fn state(
        &mut self,
        model: &Model,
        (lint, guilty): (Lint, Subject),
        gravity: u64,
        tell: impl FnOnce(&mut Report<'_>) -> String,
    ) -> &mut Finding {
        let describe = |count| {
            let evidence = Vec::new();
            let mut report = Report {
                model,
                evidence,
                victim: None,
            };
            let message = tell(&mut report);
            report.evidence.sort_by_key(|evidence| evidence.time_ns);
            let finding = Finding {
                lint,
                subject: guilty.name(model),
                guilty,
                victim: report.victim,
                message,
                count,
                boot: model.health().boots,
                time_ns: model.now(),
                evidence: report.evidence,
                remedy: lint.remedy(),
            };
            (gravity, finding)
        };
        let (_, finding) = match self.0.entry((lint, guilty)) {
            Entry::Vacant(entry) => entry.insert(describe(1)),
            Entry::Occupied(entry) => {
                let kept = entry.into_mut();
                if gravity > kept.0 {
                    *kept = describe(kept.1.count);
                }
                kept
            }
        };
        finding
    }

    /// What seemed endless has ended. That says nothing about an earlier boot.
    #[inline(always)]
    pub fn withdraw(&mut self, model: &Model, key: (Lint, Subject)) {
        if !self.0.is_empty()
            && let Entry::Occupied(entry) = self.0.entry(key)
            && entry.get().1.boot == model.health().boots
        {
            entry.remove();
        }
    }

    pub fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_values().map(|(_, finding)| finding)
    }
}
