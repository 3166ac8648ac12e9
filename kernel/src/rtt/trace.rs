//! Gives the trace ring to the recorder, and lets firmware empty it in place of a probe.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering};

use emb_trace_format::recorder::Ring;

use super::Offsets;
use crate::lock::{Shared, masked};

static RING: Shared<Cell<Option<(&[AtomicU32], Offsets<'static>)>>> = Shared::new(Cell::new(None));

#[inline(always)]
pub(super) fn attach(words: &'static [AtomicU32], offsets: Offsets<'static>) {
    masked(|lock| RING.get(lock).set(Some((words, offsets))));
    if let Some(ring) = Ring::new(words, offsets.write, offsets.read) {
        crate::trace::attach(ring);
    }
}

/// Offers the waiting bytes of the trace to `send`, in order, until it refuses one by returning
/// false. Returns whether all were taken.
///
/// This takes the place of a probe: `embtop --serial` reads what `send` puts on a UART. Call it
/// from one place only, best [`run_with_idle`](crate::run_with_idle), where it raises no events of
/// its own. Interrupts are masked there, so `send` must not wait for the UART.
pub fn drain(mut send: impl FnMut(u8) -> bool) -> bool {
    let Some((words, offsets)) = masked(|lock| RING.get(lock).get()) else {
        return true;
    };
    let size = size_of_val(words) as u32;
    let write = offsets.write.load(Ordering::Acquire);
    let mut read = offsets.read.load(Ordering::Relaxed);
    if read.max(write) >= size {
        offsets.read.store(write, Ordering::Release);
        return true;
    }
    while read != write {
        let word = words[read as usize / 4].load(Ordering::Relaxed);
        if !send(word.to_le_bytes()[read as usize % 4]) {
            return false;
        }
        read = if read + 1 == size { 0 } else { read + 1 };
        offsets.read.store(read, Ordering::Release);
    }
    true
}
