//! The flight recorder's part of a record.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb_trace_format::crash::{Summary, Tag, Writer};
use emb_trace_format::recorder::{Output, Spill};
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
    // A ring that has not wrapped yet starts with zeros.
    let mut words = older
        .iter()
        .chain(newer)
        .skip_while(|word| word.load(Relaxed) == 0);
    add(record, Tag::Trace, room(record), &mut words);
    if !is_spilling {
        spilled(record);
    }
}

/// Makes a record of what the boot before left in the spill ring, if anything.
pub(super) fn record_last_boot(lock: Locked<'_>) -> Option<()> {
    let end = trace::spill_end_at_reset(lock)?;
    let boot = trace::boot_number(lock).wrapping_sub(1);
    let (sync, newer) = halves(end, boot).next()?;
    let now = summary(lock, FaultKind::Reset);
    let summary = Summary {
        build_id: sync.build_id,
        boot: boot.into(),
        hz: sync.hz,
        uptime: Ticks(sync.time),
        firmware_version: if sync.build_id == now.build_id {
            now.firmware_version
        } else {
            0
        },
        ..now
    };
    memory::rewrite(lock, &mut |record| {
        add_summary(record, &summary);
        add(record, Tag::OpenStretch, usize::MAX, &mut newer.iter());
        for (_, older) in halves(end, boot).skip(1) {
            add(record, Tag::Trace, usize::MAX, &mut older.iter());
        }
    });
    Some(())
}

/// The stretches of `boot` in the spill ring, whose writing stopped at `end`. The newer is first.
fn halves(end: u32, boot: u16) -> impl Iterator<Item = (Sync, &'static [AtomicU32])> {
    let spill: &'static Spill = &SPILL;
    spill.halves(end).into_iter().map_while(move |half| {
        let words = half.first_chunk::<{ Sync::WORDS }>()?.each_ref();
        let sync = Sync::decode(&words.map(|word| word.load(Relaxed))).ok()?;
        (sync.boot == boot).then_some((sync, half))
    })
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
