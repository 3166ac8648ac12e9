//! The few messages of Perfetto's trace schema that the export needs, encoded in place.
//!
//! A general protobuf library builds each message and then sizes it, which takes several times as long.

use crate::listing::Buffer;
use crate::model::Interner;

/// Field numbers, by message.
mod number {
    pub const TRACE_PACKET: u32 = 1;

    pub const PACKET_TIMESTAMP: u32 = 8;
    pub const PACKET_SEQUENCE_ID: u32 = 10;
    pub const PACKET_TRACK_EVENT: u32 = 11;
    pub const PACKET_INTERNED_DATA: u32 = 12;
    pub const PACKET_SEQUENCE_FLAGS: u32 = 13;
    pub const PACKET_TRACK_DESCRIPTOR: u32 = 60;

    pub const TRACK_UUID: u32 = 1;
    pub const TRACK_NAME: u32 = 2;
    pub const TRACK_PARENT: u32 = 5;
    pub const TRACK_COUNTER: u32 = 8;

    pub const EVENT_ANNOTATION: u32 = 4;
    pub const EVENT_TYPE: u32 = 9;
    pub const EVENT_NAME_IID: u32 = 10;
    pub const EVENT_TRACK: u32 = 11;
    pub const EVENT_NAME: u32 = 23;
    pub const EVENT_COUNTER_VALUE: u32 = 30;
    pub const EVENT_FLOW: u32 = 47;
    pub const EVENT_TERMINATING_FLOW: u32 = 48;

    pub const ANNOTATION_BOOL: u32 = 2;
    pub const ANNOTATION_UINT: u32 = 3;
    pub const ANNOTATION_INT: u32 = 4;
    pub const ANNOTATION_STRING: u32 = 6;
    pub const ANNOTATION_NAME: u32 = 10;
    pub const ANNOTATION_STRING_IID: u32 = 17;

    pub const INTERNED_EVENT_NAME: u32 = 2;
    pub const INTERNED_STRING_VALUE: u32 = 29;
    pub const ENTRY_IID: u32 = 1;
    pub const ENTRY_TEXT: u32 = 2;
}
use number::*;

const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;
/// Text is cut here, so that the length of any message fits in two bytes.
const MAX_TEXT: usize = 1000;
/// Only a false trace has more texts than this; then they are sent again.
const MAX_INTERNED: u64 = 100_000;

/// The values of `TrackEvent.Type`.
#[derive(Clone, Copy)]
pub enum Mark {
    Begin = 1,
    End = 2,
    Instant = 3,
    Counter = 4,
}

/// The value of an annotation.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Flag(bool),
    Unsigned(u64),
    Signed(i64),
    Text(&'a str),
    Interned(u64),
}

trait Protobuf {
    fn varint(&mut self, value: u64);
    fn number(&mut self, field: u32, value: u64);
    fn text(&mut self, field: u32, text: &str);
    /// Starts a message, and returns what [`Self::close`] needs.
    fn open(&mut self, field: u32) -> usize;
    fn close(&mut self, start: usize);
}

impl Protobuf for Buffer {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn varint(&mut self, mut value: u64) {
        while value >> 56 != 0 {
            self.put(&[value as u8 | 0x80]);
            value >>= 7;
        }
        let length = (value | 1).ilog2() as usize / 7 + 1;
        let halves = value & 0x0fff_ffff | (value & 0x00ff_ffff_f000_0000) << 4;
        let quarters = halves & 0x0000_3fff_0000_3fff | (halves & 0x0fff_c000_0fff_c000) << 2;
        let bytes = quarters & 0x007f_007f_007f_007f | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
        let continued = 0x0080_8080_8080_8080 >> (8 * (8 - length));
        self.put_first(&(bytes | continued).to_le_bytes(), length);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn number(&mut self, field: u32, value: u64) {
        self.varint(u64::from(field) << 3);
        self.varint(value);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn text(&mut self, field: u32, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_TEXT)];
        self.varint(u64::from(field) << 3 | 2);
        self.varint(text.len() as u64);
        self.put(text.as_bytes());
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn open(&mut self, field: u32) -> usize {
        self.varint(u64::from(field) << 3 | 2);
        self.put(&[0; 2]);
        self.position()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn close(&mut self, start: usize) {
        let length = self.position() - start;
        self.replace(start - 2, [length as u8 | 0x80, (length >> 7) as u8]);
    }
}

/// Writes one sequence of packets.
pub struct Packets {
    pub out: Buffer,
    /// Interned data that the open packet is the first to use.
    fresh: Buffer,
    iids: Interner,
    last_iid: u64,
    packet: usize,
    event: usize,
}

impl Packets {
    pub fn new() -> Self {
        let mut out = Buffer::default();
        let packet = out.open(TRACE_PACKET);
        out.number(PACKET_SEQUENCE_ID, 1);
        out.number(PACKET_SEQUENCE_FLAGS, STATE_CLEARED);
        out.close(packet);
        Self {
            out,
            fresh: Buffer::default(),
            iids: Interner::default(),
            last_iid: 0,
            packet: 0,
            event: 0,
        }
    }

    /// The keys of interned texts mean other things from now on.
    pub fn forget_texts(&mut self) {
        self.iids = Interner::default();
    }

    /// Not while an event is open.
    pub fn track(&mut self, uuid: u64, parent: Option<u64>, name: &str, is_counter: bool) {
        let out = &mut self.out;
        let packet = out.open(TRACE_PACKET);
        out.number(PACKET_SEQUENCE_ID, 1);
        let track = out.open(PACKET_TRACK_DESCRIPTOR);
        out.number(TRACK_UUID, uuid);
        out.text(TRACK_NAME, name);
        if let Some(parent) = parent {
            out.number(TRACK_PARENT, parent);
        }
        if is_counter {
            let counter = out.open(TRACK_COUNTER);
            out.close(counter);
        }
        out.close(track);
        out.close(packet);
    }

    /// Opens an event, up to [`Self::end`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn begin(&mut self, mark: Mark, track: u64, time: u64) -> &mut Self {
        self.packet = self.out.open(TRACE_PACKET);
        self.out.number(PACKET_TIMESTAMP, time);
        self.out.number(PACKET_SEQUENCE_ID, 1);
        self.out.number(PACKET_SEQUENCE_FLAGS, NEEDS_STATE);
        self.event = self.out.open(PACKET_TRACK_EVENT);
        self.out.number(EVENT_TYPE, mark as u64);
        self.out.number(EVENT_TRACK, track);
        self
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn end(&mut self) {
        self.out.close(self.event);
        if self.fresh.position() > 0 {
            self.send_fresh();
        }
        self.out.close(self.packet);
    }

    #[cold]
    fn send_fresh(&mut self) {
        let interned = self.out.open(PACKET_INTERNED_DATA);
        self.out.put(self.fresh.as_bytes());
        self.out.close(interned);
        self.fresh.clear();
    }

    /// Names the event with the text that `key` stands for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn name(&mut self, key: u64, text: impl FnOnce() -> String) -> &mut Self {
        let iid = self.intern(INTERNED_EVENT_NAME, key << 1, text);
        self.out.number(EVENT_NAME_IID, iid);
        self
    }

    /// Names the event with a text that is unlikely to come again.
    pub fn name_once(&mut self, text: &str) -> &mut Self {
        self.out.text(EVENT_NAME, text);
        self
    }

    /// The text that `key` stands for, as the value of an annotation.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn interned(&mut self, key: u64, text: impl FnOnce() -> String) -> Value<'static> {
        Value::Interned(self.intern(INTERNED_STRING_VALUE, key << 1 | 1, text))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn intern(&mut self, table: u32, key: u64, text: impl FnOnce() -> String) -> u64 {
        match self.iids.get(key) {
            Some(iid) => iid as u64,
            None => self.add_text(table, key, &text()),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_text(&mut self, table: u32, key: u64, text: &str) -> u64 {
        self.last_iid += 1;
        if self.last_iid.is_multiple_of(MAX_INTERNED) {
            self.forget_texts();
        }
        self.iids.insert(key, self.last_iid as usize);
        let entry = self.fresh.open(table);
        self.fresh.number(ENTRY_IID, self.last_iid);
        self.fresh.text(ENTRY_TEXT, text);
        self.fresh.close(entry);
        self.last_iid
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn annotate(&mut self, name: &str, value: Value<'_>) {
        let out = &mut self.out;
        let annotation = out.open(EVENT_ANNOTATION);
        out.text(ANNOTATION_NAME, name);
        match value {
            Value::Flag(flag) => out.number(ANNOTATION_BOOL, flag.into()),
            Value::Unsigned(number) => out.number(ANNOTATION_UINT, number),
            Value::Signed(number) => out.number(ANNOTATION_INT, number.cast_unsigned()),
            Value::Text(text) => out.text(ANNOTATION_STRING, text),
            Value::Interned(iid) => out.number(ANNOTATION_STRING_IID, iid),
        }
        out.close(annotation);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn counter_value(&mut self, value: i64) -> &mut Self {
        self.out.number(EVENT_COUNTER_VALUE, value.cast_unsigned());
        self
    }

    /// An arrow starts at this event, or if `arrives` ends here. Zero is no arrow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn flow(&mut self, id: u64, arrives: bool) -> &mut Self {
        if id != 0 {
            let field = if arrives {
                EVENT_TERMINATING_FLOW
            } else {
                EVENT_FLOW
            };
            self.out.varint(u64::from(field) << 3 | 1);
            self.out.put(&id.to_le_bytes());
        }
        self
    }
}
