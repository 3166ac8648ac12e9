//! The flight recorder's part of a record.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb_trace_format::crash::{Summary, Tag, Writer};
use emb_trace_format::recorder::{Output, Spill};
use emb_trace_format::stretch::MAX_STRETCH_WORDS;
use emb_trace_format::{FaultKind, Sync, Ticks};

use super::gather::{add_summary, summary};
use super::memory::{self, TRACE_BYTES};
use crate::kernel::kernel;
use crate::lock::Locked;
use crate::trace::{self, SPILL, tracer};

/// Adds the newest events, from whichever ring has them, and then older ones as far as they fit.
pub(super) fn add_last(lock: Locked<'_>, record: &mut Writer<'_>) {
    if !kernel(lock).booted.get() {
        return;
    }
    trace::seal(lock);
    let recorder = &tracer(lock).recorder;
    let kept_free = record.room().saturating_sub(TRACE_BYTES);
    let room = |record: &Writer<'_>| record.room().saturating_sub(kept_free + 4);
    let spilled = |record: &mut Writer<'_>| {
        for (_, half) in halves(SPILL.write.load(Relaxed), trace::boot_number(lock)) {
            add(record, Tag::Trace, room(record), &mut half.iter());
        }
    };
    let is_spilling = recorder.output() == Output::SpillSealed;
    if is_spilling {
        spilled(record);
    }
    let [older, newer] = recorder.ring_history(room(record) / 4);
    add_history(record, room(record), &mut older.iter().chain(newer));
    if !is_spilling {
        spilled(record);
    }
}

/// Makes a record of what the boot before left in the two rings, if anything.
pub(super) fn record_last_boot(lock: Locked<'_>) -> Option<()> {
    let boot = trace::boot_number(lock).wrapping_sub(1);
    let mut spilled = halves(trace::spill_end_at_reset(lock), boot);
    let [older, newer] = crate::rtt::ring_at_reset();
    let ring = || older.iter().chain(newer);
    let length = older.len() + newer.len();
    let in_ring = (length.saturating_sub(MAX_STRETCH_WORDS)..length)
        .rev()
        .find_map(|start| Some((sync_of(boot, &mut ring().skip(start))?, start)));

    let (newest_half, other_half) = (spilled.next(), spilled.next());
    let is_newest = |sync: &Sync| newest_half.is_none_or(|(other, _)| sync.time > other.time);
    let in_ring = in_ring.filter(|(sync, _)| is_newest(sync));
    let sync = in_ring
        .map(|(sync, _)| sync)
        .or(newest_half.map(|(sync, _)| sync))?;
    let now = summary(lock, FaultKind::Reset);
    let is_this_build = sync.build_id == now.build_id;
    let summary = Summary {
        build_id: sync.build_id,
        boot: boot.into(),
        hz: sync.hz,
        uptime: Ticks(sync.time),
        firmware_version: if is_this_build {
            now.firmware_version
        } else {
            0
        },
        ..now
    };
    memory::rewrite(lock, &mut |record| {
        add_summary(record, &summary);
        let mut sealed_end = length;
        if let Some((_, start)) = in_ring {
            add(
                record,
                Tag::OpenStretch,
                usize::MAX,
                &mut ring().skip(start),
            );
            sealed_end = start;
        } else {
            for (tag, half) in [(Tag::OpenStretch, newest_half), (Tag::Trace, other_half)] {
                add(
                    record,
                    tag,
                    usize::MAX,
                    &mut half.iter().flat_map(|(_, words)| *words),
                );
            }
        }
        let from = sealed_end.saturating_sub(record.room() / 4);
        add_history(record, usize::MAX, &mut ring().take(sealed_end).skip(from));
    });
    Some(())
}

/// The stretches of `boot` in the spill ring, whose writing stopped at `end`. The newer is first.
fn halves(end: u32, boot: u16) -> impl Iterator<Item = (Sync, &'static [AtomicU32])> {
    let spill: &'static Spill = &SPILL;
    let halves = spill.halves(end).into_iter();
    halves.map_while(move |half| Some((sync_of(boot, &mut half.iter())?, half)))
}

/// The sync that `words` start with, if it is of `boot`.
#[inline(never)]
fn sync_of(boot: u16, words: &mut dyn Iterator<Item = &AtomicU32>) -> Option<Sync> {
    let mut sync = [0; Sync::WORDS];
    for word in &mut sync {
        *word = words.next()?.load(Relaxed);
    }
    Sync::decode(&sync).ok().filter(|sync| sync.boot == boot)
}

/// Adds a part of the trace ring, which starts with zeros until it has wrapped.
fn add_history(record: &mut Writer<'_>, limit: usize, words: &mut dyn Iterator<Item = &AtomicU32>) {
    let mut written = words.skip_while(|word| word.load(Relaxed) == 0);
    add(record, Tag::Trace, limit, &mut written);
}

#[inline(never)]
fn add(
    record: &mut Writer<'_>,
    tag: Tag,
    limit: usize,
    words: &mut dyn Iterator<Item = &AtomicU32>,
) {
    record.section(tag, limit, &mut |section| {
        for word in &mut *words {
            section.word(word.load(Relaxed));
        }
    });
}
