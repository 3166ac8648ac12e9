//! What follows a fault on a board: telling a live reader, and keeping events for the next boot.

use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use emb_trace_format::recorder::Output;
use emb_trace_format::wire::MAX_RECORD_WORDS;
use emb_trace_format::{FaultKind, SiteId};

use super::{SPILL, counter, has_reader, tracer};
use crate::kernel::kernel;
use crate::lock::{Locked, Shared, masked};
use crate::time::{Duration, clock};

#[derive(Clone, Copy)]
struct Told {
    kind: FaultKind,
    address: u32,
    site: SiteId,
    stamp: u64,
}

static FAULT: Shared<Cell<Option<Told>>> = Shared::new(Cell::new(None));
static SPILL_END_AT_RESET: Shared<Cell<u32>> = Shared::new(Cell::new(0));

#[inline(always)]
pub(super) fn note_fault(lock: Locked<'_>, kind: FaultKind, address: u32, site: SiteId) {
    let stamp = clock::stamp(lock).ticks;
    FAULT.get(lock).set(Some(Told {
        kind,
        address,
        site,
        stamp,
    }));
}

/// Notes where the boot before stopped writing the spill ring, which the recorder is about to forget.
#[inline(always)]
pub(super) fn note_spill_end(lock: Locked<'_>) {
    SPILL_END_AT_RESET.get(lock).set(SPILL.write.load(Relaxed));
}

/// That end, or zero if this boot has begun to overwrite the ring.
pub(crate) fn spill_end_at_reset(lock: Locked<'_>) -> u32 {
    let is_intact = SPILL.write.load(Relaxed) == 0;
    if is_intact {
        SPILL_END_AT_RESET.get(lock).get()
    } else {
        0
    }
}

/// The build id, if the recorder has computed it. Doing so reads all of the image.
pub(crate) fn known_build_id(lock: Locked<'_>) -> Option<u32> {
    let build_id = tracer(lock).recorder.identity().build_id;
    kernel(lock).booted.get().then_some(build_id)
}

pub(crate) fn boot_number(lock: Locked<'_>) -> u16 {
    tracer(lock).recorder.identity().boot
}

/// Repeats a fault that found the ring full, once a reader has made room.
pub(crate) fn repeat_fault() {
    masked(|lock| {
        let recorder = &tracer(lock).recorder;
        let (Output::SpillSealed, Some(fault)) = (recorder.output(), FAULT.get(lock).get()) else {
            return;
        };
        // Stamps stand still, so that the event has the fault's time however late the reader is.
        let now = counter(lock);
        kernel(lock).time.stamp.set(fault.stamp);
        kernel(lock).time.stamp_counter.set(now);
        if recorder.has_room_to_restate(lock, now, MAX_RECORD_WORDS as u32 * 4) {
            super::fault(lock, fault.kind, fault.address, fault.site);
        }
    });
}

/// Gives a reader that is listening a moment to take the last events, which a reset would wipe.
pub(crate) fn await_reader() {
    const PATIENCE: Duration = Duration::from_millis(250);
    /// The clock may be what has failed.
    const MOST_TRIES: u32 = 1 << 20;
    masked(|lock| {
        if !kernel(lock).booted.get() || !has_reader(lock) {
            return;
        }
        let end = clock::now(lock) + PATIENCE;
        for _ in 0..MOST_TRIES {
            repeat_fault();
            if tracer(lock).recorder.is_all_read() || clock::now(lock) > end {
                return;
            }
        }
    });
}
