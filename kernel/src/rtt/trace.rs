//! Gives the trace ring to the recorder, and lets firmware empty it in place of a probe.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use emb_trace_format::recorder::Ring;

use super::Offsets;
use crate::lock::{Shared, masked};

type Attached = (&'static [AtomicU32], Offsets<'static>);
static RING: Shared<Cell<Option<Attached>>> = Shared::new(Cell::new(None));

/// The addresses of the ring, of its end and of its write offset, for the next boot.
#[unsafe(link_section = ".uninit.emb.ring")]
static RETAINED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];

/// The ring of the boot before, up to its write offset: the older part, and the newer.
/// It may hold anything, and is gone once RTT has been set up again.
pub(crate) fn ring_at_reset() -> [&'static [AtomicU32]; 2] {
    // SAFETY: they are valid words whatever they hold. The reads are volatile, as an earlier boot wrote them.
    let [start, end, write] = RETAINED
        .each_ref()
        .map(|word| unsafe { word.as_ptr().read_volatile() });
    let (ring, write) = (
        uninitialised(start..end),
        uninitialised(write..write.wrapping_add(4)),
    );
    let end = write
        .first()
        .map_or(0, |write| write.load(Ordering::Relaxed));
    let parts = ring.split_at_checked(end as usize / 4).filter(|_| end != 0);
    parts.map_or([&[], &[]], |(newer, older)| [older, newer])
}

/// The words at these addresses, if start-up leaves all of them alone.
fn uninitialised(addresses: Range<usize>) -> &'static [AtomicU32] {
    unsafe extern "C" {
        static __suninit: AtomicU32;
        static __euninit: AtomicU32;
    }
    let (start, end) = (&raw const __suninit, &raw const __euninit);
    if addresses.start < start.addr()
        || addresses.end > end.addr()
        || !addresses.start.is_multiple_of(4)
    {
        return &[];
    }
    // SAFETY: the words are aligned and in RAM. The caller only reads them, under the lock.
    unsafe { core::slice::from_raw_parts(addresses.start as *const _, addresses.len() / 4) }
}

#[inline(always)]
pub(super) fn attach(words: &'static [AtomicU32], offsets: Offsets<'static>) {
    let (ring, write) = (words.as_ptr_range(), core::ptr::from_ref(offsets.write));
    for (word, address) in RETAINED.iter().zip([ring.start, ring.end, write]) {
        word.store(address as usize, Ordering::Relaxed);
    }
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
