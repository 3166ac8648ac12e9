//! Writes the stream. It never blocks, and it trusts nothing that the host writes.
//!
//! This file is the fast path: one test sends everything unusual to `stretches`, and what is left
//! is a few stores. The caller provides mutual exclusion, and reads the counter under it.

mod ring;
mod stretches;

use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::descriptor::{Entry, Place};
use crate::wire::{self, DELTA_BITS, FIELD_BITS, MAX_FIELDS};
use crate::{Classes, Event, ObjectId, checksum};
use ring::Cursor;
pub use ring::{Ring, Spill};
pub use stretches::{Identity, Output};

/// What a recorder needs to know about the system that it records.
pub trait Source: Copy {
    /// The classes that are compiled in.
    const CLASSES: Classes = Classes::ALL;
    /// Whether a reader sees this core's stores in program order, so that no barrier is needed.
    const STORES_IN_ORDER: bool = false;

    /// The ticks since boot when the 32-bit counter read `counter`, which was a moment ago.
    fn time(self, counter: u32) -> u64;
    /// The number of the active exception, or zero in a thread.
    fn exception(self) -> u32;
    /// The thread that is running according to the events so far.
    fn thread(self) -> ObjectId;
    /// A stretch was opened in the ring. A reader cannot trust it until it is sealed, so call
    /// [`Recorder::seal`] soon. This must not record.
    fn opened(self);
}

/// Where the muted classes start in `Recorder::gate`.
const MUTED_SHIFT: u32 = 16;

/// The writer of one stream.
///
/// A delta cannot show that the counter wrapped, so call [`Self::seal_if_idle`] at least twice a wrap.
#[repr(C)]
pub struct Recorder<'r> {
    /// The counter at the last record.
    last: Cell<u32>,
    sum: Cell<u32>,
    /// The low half of the event count.
    count: Cell<u32>,
    /// The innermost traced exception, and above it the muted classes, so one load tests both.
    gate: Cell<u32>,
    cursor: Cursor<'r>,
    /// The classes that the firmware or the host wants muted. The next stretch adopts them.
    mute_request: AtomicU32,
    stretch: stretches::Stretch<'r>,
}

impl<'r> Recorder<'r> {
    /// A recorder that drops everything until [`Self::start`].
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            last: Cell::new(0),
            sum: Cell::new(0),
            count: Cell::new(0),
            gate: Cell::new(0),
            cursor: Cursor::new(),
            mute_request: AtomicU32::new(0),
            stretch: stretches::Stretch::new(),
        }
    }

    /// Where a debugger finds `entry` in a recorder, if it is one of the recorder's.
    pub const fn place(entry: Entry) -> Place {
        match entry {
            Entry::RecorderCount => Place::new(offset_of!(Self, count), 4),
            Entry::RecorderLastCounter => Place::new(offset_of!(Self, last), 4),
            Entry::RecorderChecksum => Place::new(offset_of!(Self, sum), 4),
            Entry::RecorderException => Place::new(offset_of!(Self, gate), 2),
            Entry::RecorderMuted => Place::new(offset_of!(Self, gate) + 2, 1),
            Entry::RecorderMuteRequest => Place::new(offset_of!(Self, mute_request), 4),
            _ => stretches::Stretch::place(entry).within(offset_of!(Self, stretch)),
        }
    }

    /// Records `event` at counter reading `now`. Returns false if its class is off.
    #[inline(always)]
    pub fn record<S: Source>(&self, source: S, now: u32, event: Event) -> bool {
        let (class, first_kind) = (event.class(), event.first_kind());
        if !S::CLASSES.contains(class) {
            return false;
        }
        let (mut fields, mut length) = ([0; MAX_FIELDS], 0);
        let kind = event.encode(&mut |word| {
            fields[length] = word;
            length += 1;
        });
        let [a, b, c, d, ..] = fields;
        let tag = class.bits() << MUTED_SHIFT | kind;
        if first_kind >= wire::TIME || d != 0 {
            self.record_slowly(source, now, tag, &fields[..length])
        } else if first_kind <= wire::LAST_CONTEXT_KIND {
            let recorded = self.record_short::<S, 1, false>(source, now, tag, a, 0, 0);
            if let (true, Event::IsrEnter { .. } | Event::IsrExit { .. }) = (recorded, event) {
                self.gate.set(self.gate.get() & !0xffff | a & 0xffff);
            }
            recorded
        } else if first_kind < wire::FIRST_TWO_WORD_KIND {
            self.record_short::<S, 1, true>(source, now, tag, a, 0, 0)
        } else {
            self.record_short::<S, 2, true>(source, now, tag, a, b, c)
        }
    }

    /// `tag` is the kind, with the class where `gate` has it. Left without an inlining hint, this is
    /// inlined when optimising for speed and shared when optimising for size.
    fn record_short<S: Source, const WORDS: usize, const RAISED: bool>(
        &self,
        source: S,
        now: u32,
        tag: u32,
        a: u32,
        b: u32,
        c: u32,
    ) -> bool {
        let delta = now.wrapping_sub(self.last.get());
        let class = tag & Classes::ALL.bits() << MUTED_SHIFT;
        let gated = if RAISED {
            (self.gate.get() ^ source.exception()) & !(class ^ Classes::ALL.bits() << MUTED_SHIFT)
        } else {
            self.gate.get() & class
        };
        if gated | delta >> DELTA_BITS | (a | b | c) >> FIELD_BITS == 0
            && let Some(room) = self.cursor.room()
        {
            let both = [
                wire::header(tag & wire::KIND_MASK, delta, a),
                b | c << FIELD_BITS,
            ];
            let words: [u32; WORDS] = core::array::from_fn(|index| both[index]);
            self.last.set(now);
            self.sum
                .set(words.into_iter().fold(self.sum.get(), checksum));
            self.count.set(self.count.get().wrapping_add(1));
            self.cursor.write(room, words, S::STORES_IN_ORDER);
            return true;
        }
        self.record_unusual(source, now, tag, a, b, c)
    }

    #[cold]
    #[inline(never)]
    fn record_unusual<S: Source>(
        &self,
        source: S,
        now: u32,
        tag: u32,
        a: u32,
        b: u32,
        c: u32,
    ) -> bool {
        let length = if tag & wire::KIND_MASK < wire::FIRST_TWO_WORD_KIND {
            1
        } else {
            3
        };
        self.record_slowly(source, now, tag, &[a, b, c][..length])
    }

    /// The innermost exception whose entry was recorded, or none.
    #[inline(always)]
    pub fn traced_exception(&self) -> ObjectId {
        ObjectId(self.gate.get() & 0xffff)
    }

    /// Asks for `classes` to be recorded, from the next event on.
    pub fn set_classes(&self, classes: Classes) {
        self.mute_request
            .store(Classes::ALL.without(classes).bits(), Ordering::Relaxed);
        self.cursor.close();
    }

    /// The classes being recorded.
    pub fn classes<S: Source>(&self) -> Classes {
        S::CLASSES.without(Classes::from_bits(self.gate.get() >> MUTED_SHIFT))
    }
}
