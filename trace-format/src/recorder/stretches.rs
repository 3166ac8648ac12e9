//! Opening and sealing stretches, and overflow.
//!
//! Room for the seal is kept from the moment that a stretch opens. When the ring is full, stretches
//! go to the spill ring until the reader has emptied half of it; the event count shows the gap.

use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering};

use super::head::HIGH_HALF;
use super::{Recorder, Ring, Source, Spill};
use crate::descriptor::{Entry, Place};
use crate::stretch::{CHECKSUM_SEED, MAX_STRETCH_WORDS};
use crate::{Classes, Seal, Sync, checksum};

const SEAL_BYTES: u32 = Seal::WORDS as u32 * 4;
const FRAME_BYTES: u32 = Sync::WORDS as u32 * 4 + SEAL_BYTES;

/// What stays the same from one boot's first sync to its last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    /// The checksum of the firmware image.
    pub build_id: u32,
    /// Ticks of the counter in a second.
    pub hz: u32,
    /// A number that differs from the last boot's.
    pub boot: u16,
    /// The counter is simulated.
    pub simulated: bool,
}

choices! {
    /// Where a recorder's events go.
    Output {
        /// To the ring, once a stretch is opened.
        Sealed = 0 "sealed",
        /// To the open stretch in the ring.
        Ring = 1 "ring",
        /// To the spill ring, once a stretch is opened.
        SpillSealed = 2 "spill_sealed",
        /// To the open stretch in the spill ring.
        Spill = 3 "spill",
    }
}

pub(super) struct Stretch<'r> {
    output: Cell<Output>,
    frozen: Cell<bool>,
    /// The ring has missed something since [`Recorder::take_gap`].
    gap: Cell<bool>,
    /// The offset by which the open stretch must have its seal, as if the ring did not wrap.
    end: Cell<u32>,
    /// The event count when the slow path last ran, which extends the fast path's 16 bits.
    synced_count: Cell<u64>,
    /// Our own copy of the ring's write offset, as of the last seal.
    ring_write: Cell<u32>,
    identity: Cell<Identity>,
    ring: Cell<Option<Ring<'r>>>,
    spill: Cell<Option<&'r Spill>>,
}

impl Stretch<'_> {
    pub(super) const fn new() -> Self {
        Self {
            output: Cell::new(Output::Sealed),
            frozen: Cell::new(false),
            gap: Cell::new(false),
            end: Cell::new(0),
            synced_count: Cell::new(0),
            ring_write: Cell::new(0),
            identity: Cell::new(Identity {
                build_id: 0,
                hz: 0,
                boot: 0,
                simulated: false,
            }),
            ring: Cell::new(None),
            spill: Cell::new(None),
        }
    }

    pub(super) const fn place(entry: Entry) -> Place {
        let identity = offset_of!(Self, identity);
        match entry {
            Entry::RecorderOutput => Place::new(offset_of!(Self, output), 1),
            Entry::RecorderSyncedCount => Place::new(offset_of!(Self, synced_count), 8),
            Entry::RecorderBuildId => Place::new(identity + offset_of!(Identity, build_id), 4),
            Entry::RecorderBoot => Place::new(identity + offset_of!(Identity, boot), 2),
            _ => Place::ABSENT,
        }
    }
}

impl<'r> Recorder<'r> {
    /// Starts recording. Until there is a ring, events go to `spill`, which is overwritten.
    pub fn start(&self, _source: impl Source, identity: Identity, spill: &'r Spill) {
        #[cfg(thumb2)]
        if let Some(register) = _source.counter_register() {
            self.head.operands.counter.set(register);
        }
        self.stretch.identity.set(identity);
        self.stretch.spill.set(Some(spill));
        spill.write.store(0, Ordering::Relaxed);
    }

    /// Sends the stream through `ring`, which is empty with both offsets at zero.
    pub fn attach(&self, now: u32, ring: Ring<'r>) {
        self.seal(now);
        self.stretch.ring.set(Some(ring));
        self.stretch.ring_write.set(0);
    }

    /// The ring's read offset, which moves while a reader is alive.
    pub fn read_offset(&self) -> Option<u32> {
        self.stretch
            .ring
            .get()
            .map(|ring| ring.read.load(Ordering::Relaxed))
    }

    /// Whether the reader has taken every event so far.
    pub fn is_all_read(&self) -> bool {
        self.output() == Output::Sealed && self.read_offset() == Some(self.stretch.ring_write.get())
    }

    /// The last `words` words before the ring's latest seal, read or not: the older part, and the newer.
    pub fn ring_history(&self, words: usize) -> [&'r [AtomicU32]; 2] {
        let ring = self.stretch.ring.get().map_or(&[][..], |ring| ring.words);
        let end = self.stretch.ring_write.get() as usize / 4;
        let (newer, older) = ring.split_at_checked(end).unwrap_or_default();
        let last = |part: &'r [AtomicU32], words| {
            part.get(part.len().saturating_sub(words)..)
                .unwrap_or_default()
        };
        [
            last(older, words.saturating_sub(newer.len())),
            last(newer, words),
        ]
    }

    /// Where events go now.
    pub fn output(&self) -> Output {
        self.stretch.output.get()
    }

    /// Whether the ring has missed a record, or the classes have changed, since [`Self::take_gap`].
    pub fn has_gap(&self) -> bool {
        self.stretch.gap.get()
    }

    /// Returns [`Self::has_gap`], and starts to watch afresh.
    pub fn take_gap(&self) -> bool {
        self.stretch.gap.replace(self.output() == Output::Spill)
    }

    /// What [`Self::start`] was given.
    pub fn identity(&self) -> Identity {
        self.stretch.identity.get()
    }

    /// The number of events raised so far, sent or not.
    pub fn count(&self) -> u64 {
        let synced = self.stretch.synced_count.get();
        synced + u64::from(self.head.count().wrapping_sub(synced as u16))
    }

    /// While frozen, the spill ring keeps what it has, and events that the ring cannot take are only counted.
    pub fn freeze(&self, now: u32, frozen: bool) {
        self.seal(now);
        self.stretch.frozen.set(frozen);
    }

    /// Ends the open stretch, if there is one.
    #[inline(never)]
    pub fn seal(&self, now: u32) {
        self.end_stretch(Some(now), false, false);
    }

    /// Ends the open stretch if it has had no record for a quarter of the counter's range.
    pub fn seal_if_idle(&self, now: u32) {
        if now.wrapping_sub(self.head.last.get()) >= 1 << 30 {
            self.seal(now);
        }
    }

    /// Whether `bytes` of [`crate::State`] records fit, leaving a quarter of the ring for events.
    /// Ends an overflow if the reader has made room.
    pub fn has_room_to_restate<S: Source>(&self, source: S, now: u32, bytes: u32) -> bool {
        let Some(ring) = self.stretch.ring.get() else {
            return false;
        };
        let wanted = (bytes + FRAME_BYTES + ring.bytes() / 4).min(ring.bytes() / 2);
        let write = if self.output() == Output::Ring {
            self.head.offset()
        } else {
            self.stretch.ring_write.get()
        };
        ring.free(ring.read_offset(), write) >= wanted
            && self.make_room(source, now, 0, false).is_some()
    }

    /// A stretch records one set of classes, so a change seals it.
    #[cold]
    pub(super) fn adopt_classes<S: Source>(&self, source: S, now: u32, request: u32) {
        self.adopted_request.set(request);
        let wanted = S::CLASSES.without(Classes::from_bits(request)).completed();
        if wanted != self.classes::<S>() {
            self.seal(now);
            self.stretch.gap.set(true);
            // Exits are about to go unrecorded, or entries have, so no handler counts as traced.
            let exception = if wanted.contains(Classes::INTERRUPT) {
                self.traced_exception().0
            } else {
                0
            };
            self.head
                .gate
                .set(S::CLASSES.without(wanted).bits() << HIGH_HALF | exception);
            // An empty stretch tells the reader, even if no event ever follows.
            self.make_room(source, now, 0, false);
        }
    }

    /// Leaves a stretch open with at least `bytes` free before its seal, and returns how many are.
    pub(super) fn make_room<S: Source>(
        &self,
        source: S,
        now: u32,
        bytes: u32,
        may_spill: bool,
    ) -> Option<u32> {
        let stretch = &self.stretch;
        stretch.synced_count.set(self.count());
        let spill = stretch.spill.get()?;
        let (output, offset, ring) = (self.output(), self.head.offset(), stretch.ring.get());
        let in_ring = output == Output::Ring;
        let write = if in_ring {
            offset
        } else {
            stretch.ring_write.get()
        };
        let read = ring.map_or(0, |ring| ring.read_offset());
        let (mut free, size) = ring.map_or((0, 0), |ring| (ring.free(read, write), ring.bytes()));
        // Until someone reads it, the ring is part of the flight recorder. It freezes with it, and
        // its stretches are as short, so that a crash record's tail holds a whole one and more.
        let is_unread = read == 0;
        if stretch.frozen.get() && is_unread && stretch.ring_write.get() != 0 {
            free = 0;
        }
        let mut left = stretch.end.get().wrapping_sub(offset);
        if in_ring {
            free = free.saturating_sub(SEAL_BYTES);
            // A stretch is at most half the ring, so this much is left only if it has wrapped.
            left = left.checked_sub(size).unwrap_or(left);
            if left.min(free) >= bytes {
                return Some(left.min(free));
            }
        }
        let needed = match output {
            Output::Ring | Output::Sealed => FRAME_BYTES + bytes,
            Output::Spill | Output::SpillSealed => size / 2,
        };
        self.head
            .watch(ring.filter(|_| free < needed).map(|ring| (ring.read, read)));
        let ring = ring.filter(|_| free >= needed);
        if ring.is_none() {
            stretch.gap.set(true);
            if !may_spill {
                return None;
            }
            if output == Output::Spill && left >= bytes {
                return Some(left);
            }
        }

        // Unless there is a gap, the next sync tells how long it was quiet.
        let overflowed = in_ring && ring.is_none();
        self.end_stretch(overflowed.then_some(now), overflowed, S::STORES_IN_ORDER);
        let half = spill.words.len() as u32 / 2 * 4;
        let (output, longest) = if let Some(ring) = ring {
            self.head
                .aim(ring.words, ring.write, stretch.ring_write.get());
            (
                Output::Ring,
                (size / 8 * 4).min(if is_unread { half } else { size }),
            )
        } else {
            stretch.output.set(Output::SpillSealed);
            // A stretch that filled the second half would wrap the offset to zero, which means empty.
            free = half.saturating_sub(4);
            if stretch.frozen.get() || free < FRAME_BYTES + bytes {
                return None;
            }
            let in_first_half = (1..=half).contains(&spill.write.load(Ordering::Relaxed));
            self.head.aim(
                &spill.words,
                &spill.write,
                if in_first_half { half } else { 0 },
            );
            (Output::Spill, free)
        };
        let capacity = longest.min(MAX_STRETCH_WORDS as u32 * 4);
        stretch.end.set(self.head.offset() + capacity - SEAL_BYTES);
        self.open(source, now, output, size);
        if output == Output::Ring {
            source.opened();
        }
        Some(capacity.min(free) - FRAME_BYTES)
    }

    #[inline(always)]
    fn open<S: Source>(&self, source: S, now: u32, output: Output, ring_bytes: u32) {
        let stretch = &self.stretch;
        stretch.output.set(output);
        self.head.last.set(now);
        self.head.sum.set(CHECKSUM_SEED);
        let Identity {
            build_id,
            hz,
            boot,
            simulated,
        } = stretch.identity.get();
        let sync = Sync {
            build_id,
            boot,
            classes: self.classes::<S>(),
            hz,
            time: source.time(now),
            count: stretch.synced_count.get(),
            exception: self.traced_exception().0,
            thread: source.thread(),
            ring_bytes,
            simulated,
            spilled: output == Output::Spill,
        };
        self.head.write_array(sync.encode(), S::STORES_IN_ORDER);
    }

    #[cfg_attr(thumb2, inline(always))]
    fn end_stretch(&self, now: Option<u32>, overflowed: bool, in_order: bool) {
        let sealed = match self.output() {
            Output::Ring => Output::Sealed,
            Output::Spill => Output::SpillSealed,
            Output::Sealed | Output::SpillSealed => return,
        };
        let first = Seal {
            overflowed,
            quiet: now.map_or(0, |now| now.wrapping_sub(self.head.last.get())),
        }
        .encode();
        self.head
            .write_array([first, checksum(self.head.sum.get(), first)], in_order);
        if sealed == Output::Sealed {
            self.stretch.ring_write.set(self.head.offset());
        }
        self.stretch.output.set(sealed);
    }
}
