//! Writes the stream. It never blocks, and it trusts nothing that the host writes.
//!
//! `thumb2` and `portable` are the fast path: one test sends everything unusual to `slow`, and what
//! is left is a few stores. The caller provides mutual exclusion, and reads the counter under it.

mod head;
mod packed;
#[cfg(not(thumb2))]
mod portable;
mod ring;
mod slow;
mod stretches;
#[cfg(thumb2)]
mod thumb2;

use core::cell::Cell;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU32, Ordering};

use crate::descriptor::{Entry, Place};
use crate::wire::MAX_FIELDS;
use crate::{Classes, Event, ObjectId};
use head::{HIGH_HALF, Head};
pub use ring::{Ring, Spill};
pub use stretches::{Identity, Output};

/// What a recorder needs to know about the system that it records.
pub trait Source: Copy {
    /// The classes that are compiled in.
    const CLASSES: Classes = Classes::ALL;
    /// Whether a reader sees this core's stores in program order, so that no barrier is needed.
    const STORES_IN_ORDER: bool = false;

    /// The 32-bit counter that stamps events.
    fn counter(self) -> u32;
    /// The register that [`Self::counter`] reads, if it does nothing more. That saves instructions.
    fn counter_register(self) -> Option<&'static AtomicU32> {
        None
    }
    /// The ticks since boot when the counter read `counter`, which was a moment ago.
    fn time(self, counter: u32) -> u64;
    /// The number of the active exception, or zero in a thread. On Thumb-2 it must be IPSR.
    fn exception(self) -> u32;
    /// The thread that is running according to the events so far.
    fn thread(self) -> ObjectId;
    /// A stretch was opened in the ring. A reader cannot trust it until it is sealed, so call
    /// [`Recorder::seal`] soon. This must not record.
    fn opened(self);
}

/// In [`CLASS_OF`]: the event's first field is the thread that runs next.
const IMPLIES_SWITCH: u8 = 0x80;

/// Kinds from this one up are of optional features. They test their own class, so that firmware
/// without them has no longer a table.
const FIRST_OPTIONAL_KIND: u32 = 75;

/// The class of each kind of event.
static CLASS_OF: [u8; FIRST_OPTIONAL_KIND as usize] = {
    let mut table = [0; _];
    let mut kind = 0;
    while kind < table.len() {
        if let Some(event) = Event::blank(kind as u32) {
            table[kind] = event.class().bits() as u8;
            if event.implied_switch().is_some() {
                table[kind] |= IMPLIES_SWITCH;
            }
        }
        kind += 1;
    }
    table
};

/// The writer of one stream.
///
/// A delta cannot show that the counter wrapped, so call [`Self::seal_if_idle`] at least twice a wrap.
#[repr(C)]
pub struct Recorder<'r> {
    head: Head<'r>,
    /// The classes that the firmware or the host wants muted. The slow path adopts them.
    mute_request: AtomicU32,
    adopted_request: Cell<u32>,
    stretch: stretches::Stretch<'r>,
}

impl<'r> Recorder<'r> {
    /// A recorder that drops everything until [`Self::start`].
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            head: Head::new(),
            mute_request: AtomicU32::new(0),
            adopted_request: Cell::new(0),
            stretch: stretches::Stretch::new(),
        }
    }

    /// Where a debugger finds `entry` in a recorder, if it is one of the recorder's.
    pub const fn place(entry: Entry) -> Place {
        match entry {
            Entry::RecorderCount => Place::new(offset_of!(Self, head.budget), 2),
            Entry::RecorderLastCounter => Place::new(offset_of!(Self, head.last), 4),
            Entry::RecorderChecksum => Place::new(offset_of!(Self, head.sum), 4),
            Entry::RecorderException => Place::new(offset_of!(Self, head.gate), 2),
            Entry::RecorderMuted => Place::new(offset_of!(Self, head.gate) + 2, 1),
            Entry::RecorderMuteRequest => Place::new(offset_of!(Self, mute_request), 4),
            _ => stretches::Stretch::place(entry).within(offset_of!(Self, stretch)),
        }
    }

    /// Records `event` at counter reading `now`. If its class is off, only a switch that it implies is.
    #[inline(always)]
    pub fn record<S: Source>(&self, source: S, now: u32, event: Event) {
        self.record_any(source, Some(now), event);
    }

    /// Records `event` at the present reading of the counter.
    #[inline(always)]
    pub fn record_now<S: Source>(&self, source: S, event: Event) {
        self.record_any(source, None, event);
    }

    #[inline(always)]
    fn record_any<S: Source>(&self, source: S, now: Option<u32>, event: Event) {
        let event = match event.implied_switch() {
            _ if S::CLASSES.contains(event.class()) => event,
            Some(thread) if S::CLASSES.contains(Classes::THREAD) => Event::Switch { thread },
            _ => return,
        };
        if event.first_kind() >= FIRST_OPTIONAL_KIND && !self.classes::<S>().contains(event.class())
        {
            return;
        }
        let (mut fields, mut length) = ([0; MAX_FIELDS], 0);
        let kind = event.encode(&mut |word| {
            fields[length] = word;
            length += 1;
        });
        let [a, b, c, d, ..] = fields;
        if length <= 4 {
            self.record_few(source, now, &event, kind, [a, b, c, d]);
        } else {
            let now = now.unwrap_or_else(|| source.counter());
            self.record_fields(source, now, kind, &fields[..length]);
        }
    }

    /// The innermost exception whose entry was recorded, or none.
    #[inline(always)]
    pub fn traced_exception(&self) -> ObjectId {
        ObjectId(self.head.gate.get() % ObjectId::FIRST_OBJECT)
    }

    /// Asks for `classes` to be recorded, from the next event on.
    pub fn set_classes(&self, classes: Classes) {
        self.mute_request
            .store(Classes::ALL.without(classes).bits(), Ordering::Relaxed);
        self.head.close();
    }

    /// The classes being recorded.
    pub fn classes<S: Source>(&self) -> Classes {
        S::CLASSES.without(Classes::from_bits(self.head.gate.get() >> HIGH_HALF))
    }
}
