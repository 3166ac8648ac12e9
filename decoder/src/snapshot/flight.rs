//! The flight recorder: the last events, gathered from the trace ring and the spill ring.

use emb_trace_format::descriptor::{Entry, Pointer};
use emb_trace_format::reader::{NoRecord, Record, Word};
use emb_trace_format::stretch::{CHECKSUM_SEED, MAX_STRETCH_WORDS};
use emb_trace_format::{Seal, Sync, checksum, crash};

use super::{Layout, RecorderState, SnapshotError};
use crate::memory::Memory;

/// This boot's last events as a trace stream, oldest first.
///
/// `ring` is the trace ring's content, unrolled so that it ends at the write offset. Stretches that
/// a host has already read count too: they stay in the ring until they are overwritten.
pub fn flight_recorder(
    memory: &mut dyn Memory,
    layout: &Layout,
    state: &RecorderState,
    ring: &[u8],
) -> Result<Vec<u8>, SnapshotError> {
    const WRITE_OFFSET_BYTES: u64 = 4;
    let mut spill = vec![0; 4 * layout.number(Entry::SpillWords) as usize];
    let address = layout.pointer(Pointer::Spill);
    if address != 0 {
        memory.read(address.wrapping_add(WRITE_OFFSET_BYTES), &mut spill)?;
    }
    let this_boot = |sync: &Sync| (sync.build_id, sync.boot) == (state.build_id, state.boot);
    Ok(order_stretches(
        &[ring, &spill],
        state.open_checksum,
        this_boot,
    ))
}

/// The last events before a crash as a trace stream, oldest first.
pub fn events_before(record: &crash::Record<'_>) -> Vec<u8> {
    let summary = record.summary();
    let that_boot =
        |sync: &Sync| (sync.build_id, sync.boot.into()) == (summary.build_id, summary.boot);
    let mut stream = order_stretches(&record.trace().collect::<Vec<_>>(), None, that_boot);
    stream.extend(record.open_stretch().unwrap_or_default());
    stream
}

/// Joins the intact stretches found in some pieces of RAM, in the order in which they were written.
///
/// The newest has no seal yet. It is given one if its words add up to `open_sum`, the recorder's
/// running checksum, which proves them as well as a seal would.
fn order_stretches(
    pieces: &[&[u8]],
    open_sum: Option<u32>,
    wanted: impl Fn(&Sync) -> bool,
) -> Vec<u8> {
    let mut stretches = Vec::new();
    for piece in pieces {
        let mut words: &[Word] = piece.as_chunks().0;
        while !words.is_empty() {
            let mut length = 1;
            if let Some((sync, whole, seal)) = stretch(words, open_sum) {
                length = whole.len();
                if wanted(&sync) {
                    stretches.push(((sync.count, sync.time), whole, seal));
                }
            }
            words = &words[length..];
        }
    }
    stretches.sort_by_key(|(order, ..)| *order);
    let mut stream = Vec::new();
    for (_, words, seal) in stretches {
        stream.extend(words.as_flattened());
        stream.extend(seal.iter().flatten().flat_map(|word| word.to_le_bytes()));
    }
    stream
}

type MissingSeal = Option<[u32; Seal::WORDS]>;

/// The intact stretch at the front of `words`, if there is one.
fn stretch(words: &[Word], open_sum: Option<u32>) -> Option<(Sync, &[Word], MissingSeal)> {
    let words = &words[..words.len().min(MAX_STRETCH_WORDS)];
    let sync = Sync::decode(&words.first_chunk()?.map(u32::from_le_bytes)).ok()?;
    let add =
        |sum, words: &[Word]| (words.iter().copied().map(u32::from_le_bytes)).fold(sum, checksum);
    let mut length = Sync::WORDS;
    let mut sum = add(CHECKSUM_SEED, &words[..length]);
    loop {
        let mut rest = &words[length..];
        let next = Record::take(&mut rest);
        if let (Err(NoRecord::Seal(_)), [first, stated, ..]) = (&next, rest)
            && add(sum, &[*first]).to_le_bytes() == *stated
        {
            return Some((sync, &words[..length + Seal::WORDS], None));
        }
        if open_sum == Some(sum) {
            let first = Seal {
                overflowed: false,
                quiet: 0,
            }
            .encode();
            return Some((sync, &words[..length], Some([first, checksum(sum, first)])));
        }
        next.ok()?;
        let end = words.len() - rest.len();
        sum = add(sum, &words[length..end]);
        length = end;
    }
}
