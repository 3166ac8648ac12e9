//! The setters and consumers by name, as `embtrace who --json` prints them.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use emb_trace_format::WaitMode;
use serde::Serialize;

use super::{BitStats, ConsumeCounts, LastSetter, Source, Who};
use crate::histogram::Summary;
use crate::model::{Context, Known, Model, Moment, ThreadIx};
use crate::table::{HEADING, TextTable};
use crate::units::{Grouped, Ns, counted, grouped};

/// It displays as a paragraph of `embtrace who`, with styles for `anstream`.
#[derive(Clone, Debug, Serialize)]
pub struct BitReport<'a> {
    pub thread: String,
    pub bit: u32,
    pub name: Option<String>,
    pub pending: Known<bool>,
    pub last_setter: Known<LastSetter>,
    pub sets: u64,
    pub coalesced: u64,
    pub waited_ns: Summary,
    pub setters: Vec<SetterReport<'a>>,
    pub consumers: Vec<ConsumerReport>,
    #[serde(skip)]
    has_partitions: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct SetterReport<'a> {
    pub context: Known<&'a str>,
    pub kind: Known<&'static str>,
    pub partition: Known<&'a str>,
    pub site: Known<String>,
    pub via: Option<&'a str>,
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
    pub fn report<'a>(&self, model: &'a Model) -> Vec<BitReport<'a>> {
        self.reports(model).collect()
    }

    /// The same, made one at a time.
    pub fn reports<'a>(&self, model: &'a Model) -> impl Iterator<Item = BitReport<'a>> {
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

impl<'a> BitReport<'a> {
    fn new(model: &'a Model, thread: ThreadIx, bit: u32, stats: &BitStats) -> Self {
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
fn setters<'a>(model: &'a Model, stats: &BitStats) -> Vec<SetterReport<'a>> {
    let mut lines = BTreeMap::new();
    for source in stats.setters.keys() {
        (lines.entry(source.site)).or_insert_with(|| model.site_label(source.site));
    }
    let key = |source: &Source| (source.context, source.via, &lines[&source.site]);
    let sources = stats.setters.iter();
    let mut merged: Vec<_> = sources.map(|(it, &counts)| (key(it), counts)).collect();
    merged.sort_unstable_by_key(|&(key, _)| key);
    merged.dedup_by(|(key, counts), (kept, sum)| {
        if key == kept {
            sum.count += counts.count;
            sum.coalesced += counts.coalesced;
            sum.woke += counts.woke;
            sum.dropped += counts.dropped;
            sum.last = sum.last.max(counts.last);
        }
        key == kept
    });
    let mut setters: Vec<_> = (merged.into_iter())
        .map(|((context, via, site), counts)| SetterReport {
            context: model.name(context),
            kind: context.kind(),
            partition: model.partition_name(context),
            site: site.clone(),
            via: via.map(|object| &*model[object].name),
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

impl fmt::Display for BitReport<'_> {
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
            let is_placed = self.has_partitions && setter.kind != Context::Kernel.kind();
            let place = [" in ", or_unknown(setter.partition)];
            let place = if is_placed { place } else { [""; 2] };
            let counts = [setter.count, setter.coalesced, setter.woke].map(Grouped);
            let cells: [&dyn fmt::Display; 7] = [
                &format_args!("  {}", or_unknown(setter.context)),
                &format_args!("{}{}{}", or_unknown(setter.kind), place[0], place[1]),
                &setter.via.unwrap_or("-"),
                &or_unknown(setter.site.as_deref()),
                &counts[0],
                &counts[1],
                &counts[2],
            ];
            table.row(cells);
        }
        write!(f, "{table}")?;
        let mut table = TextTable::new(&["  Consumed by", "at", ">count", ">after blocking"]);
        for consumer in &self.consumers {
            table.row([
                format!("  {} {}", consumer.by, consumer.mode.unwrap_or_default()),
                or_unknown(consumer.site.as_deref()).into(),
                grouped(consumer.count),
                grouped(consumer.blocked),
            ]);
        }
        write!(f, "{table}")
    }
}

fn or_unknown(text: Known<&str>) -> &str {
    text.unwrap_or("?")
}
