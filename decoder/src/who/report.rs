//! The setters and consumers by name, as `embtrace who --json` prints them.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use emb_trace_format::WaitMode;
use serde::Serialize;

use super::{BitStats, ConsumeCounts, LastSetter, SetCounts, Who};
use crate::histogram::Summary;
use crate::model::{Context, Known, Model, Moment, ThreadIx};
use crate::table::{HEADING, TextTable};
use crate::units::{Ns, counted, grouped};

/// It displays as a paragraph of `embtrace who`, with styles for `anstream`.
#[derive(Clone, Debug, Serialize)]
pub struct BitReport {
    pub thread: String,
    pub bit: u32,
    pub name: Option<String>,
    pub pending: Known<bool>,
    pub last_setter: Known<LastSetter>,
    pub sets: u64,
    pub coalesced: u64,
    pub waited_ns: Summary,
    pub setters: Vec<SetterReport>,
    pub consumers: Vec<ConsumerReport>,
    #[serde(skip)]
    has_partitions: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct SetterReport {
    pub context: Known<String>,
    pub kind: Known<&'static str>,
    pub partition: Known<String>,
    pub site: Known<String>,
    pub via: Option<String>,
    pub count: u64,
    pub coalesced: u64,
    pub woke: u64,
    pub dropped: u64,
    pub last: Moment,
}

#[derive(Clone, Debug, Serialize)]
pub struct ConsumerReport {
    pub by: &'static str,
    pub mode: Option<&'static str>,
    pub site: Known<String>,
    pub count: u64,
    pub blocked: u64,
}

impl Who {
    /// Each bit that was set or consumed, or is pending. The most frequent setter comes first.
    pub fn report(&self, model: &Model) -> Vec<BitReport> {
        self.reports(model).collect()
    }

    /// The same, made one at a time.
    pub fn reports(&self, model: &Model) -> impl Iterator<Item = BitReport> {
        let threads = model.threads().of_all_builds();
        let bits = threads.flat_map(|(thread, _)| (0..u32::BITS).map(move |bit| (thread, bit)));
        bits.filter_map(move |(thread, bit)| {
            let untouched = BitStats::default();
            let pending = self.window.is_none() && model[thread].bits.pending >> bit & 1 != 0;
            let stats = self.bit(thread, bit).or(pending.then_some(&untouched))?;
            Some(BitReport::new(model, thread, bit, stats))
        })
    }
}

impl BitReport {
    fn new(model: &Model, thread: ThreadIx, bit: u32, stats: &BitStats) -> Self {
        let bits = &model[thread].bits;
        let setters = setters(model, stats);
        Self {
            thread: model[thread].name.clone(),
            bit,
            name: model.bit_name(thread, bit),
            pending: (bits.known >> bit & 1 != 0).then_some(bits.pending >> bit & 1 != 0),
            last_setter: bits
                .setter(bit)
                .map(|setter| LastSetter::new(model, setter)),
            sets: setters.iter().map(|setter| setter.count).sum(),
            coalesced: setters.iter().map(|setter| setter.coalesced).sum(),
            waited_ns: stats.waited.summary(),
            setters,
            consumers: consumers(model, stats),
            has_partitions: model.has_partitions(),
        }
    }
}

/// Two calls on one line have different ids, and are one setter to the reader.
fn setters(model: &Model, stats: &BitStats) -> Vec<SetterReport> {
    let mut lines = BTreeMap::new();
    for source in stats.setters.keys() {
        (lines.entry(source.site)).or_insert_with(|| model.site_label(source.site));
    }
    let mut merged = BTreeMap::<_, SetCounts>::new();
    for (source, counts) in &stats.setters {
        let key = (source.context, source.via, &lines[&source.site]);
        let sum = merged.entry(key).or_default();
        sum.count += counts.count;
        sum.coalesced += counts.coalesced;
        sum.woke += counts.woke;
        sum.dropped += counts.dropped;
        sum.last = sum.last.max(counts.last);
    }
    let mut setters: Vec<_> = (merged.into_iter())
        .map(|((context, via, site), counts)| SetterReport {
            context: model.name(context).map(String::from),
            kind: context.kind(),
            partition: model.partition_name(context).map(String::from),
            site: site.clone(),
            via: via.map(|object| model[object].name.clone()),
            count: counts.count,
            coalesced: counts.coalesced,
            woke: counts.woke,
            dropped: counts.dropped,
            last: counts.last,
        })
        .collect();
    setters.sort_by_cached_key(|setter| Reverse(setter.count));
    setters
}

fn consumers(model: &Model, stats: &BitStats) -> Vec<ConsumerReport> {
    let mut merged = BTreeMap::<_, ConsumeCounts>::new();
    for (consumer, counts) in &stats.consumers {
        let sum = (merged.entry((model.site_label(consumer.site), consumer.mode))).or_default();
        sum.count += counts.count;
        sum.blocked += counts.blocked;
    }
    let mut consumers: Vec<_> = (merged.into_iter())
        .map(|((site, mode), counts)| ConsumerReport {
            by: mode.map_or("clear", |_| "wait"),
            mode: mode.map(WaitMode::name),
            site,
            count: counts.count,
            blocked: counts.blocked,
        })
        .collect();
    consumers.sort_by_key(|consumer| Reverse(consumer.count));
    consumers
}

impl fmt::Display for BitReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_ref().map(|name| format!(" {name}"));
        let (thread, bit, name) = (&self.thread, self.bit, name.unwrap_or_default());
        write!(f, "{HEADING}{thread} bit {bit}{name}{HEADING:#}: ")?;
        let (sets, coalesced) = (counted(self.sets, "set"), grouped(self.coalesced));
        write!(f, "{sets}, {coalesced} coalesced")?;
        if let (Some(p50), Some(max)) = (self.waited_ns.p50, self.waited_ns.max) {
            write!(f, ", waited {} (p50), {} (max)", Ns(p50), Ns(max))?;
        }
        writeln!(f)?;
        if self.pending == Some(true) {
            let setter = self.last_setter.as_ref().map(LastSetter::to_string);
            let setter = setter.unwrap_or_else(|| "?".into());
            writeln!(f, "  still pending, last set by {setter}")?;
        }

        let or_unknown = |text: Known<&str>| text.unwrap_or("?").to_owned();
        let mut table = TextTable::new(&[
            "  Set by",
            "kind",
            "via",
            "at",
            ">count",
            ">coalesced",
            ">woke",
        ]);
        for setter in &self.setters {
            let kind = or_unknown(setter.kind);
            table.row([
                format!("  {}", or_unknown(setter.context.as_deref())),
                match self.has_partitions && setter.kind != Context::Kernel.kind() {
                    true => format!("{kind} in {}", or_unknown(setter.partition.as_deref())),
                    false => kind,
                },
                setter.via.clone().unwrap_or_else(|| "-".into()),
                or_unknown(setter.site.as_deref()),
                grouped(setter.count),
                grouped(setter.coalesced),
                grouped(setter.woke),
            ]);
        }
        write!(f, "{table}")?;
        let mut table = TextTable::new(&["  Consumed by", "at", ">count", ">after blocking"]);
        for consumer in &self.consumers {
            table.row([
                format!("  {} {}", consumer.by, consumer.mode.unwrap_or_default()),
                or_unknown(consumer.site.as_deref()),
                grouped(consumer.count),
                grouped(consumer.blocked),
            ]);
        }
        write!(f, "{table}")
    }
}
