//! How records are laid out in little-endian 32-bit words.
//!
//! ```text
//!  31             16 15       6 5     0
//! |        a        |  delta   | kind  |   kinds 1 to 15 end here
//! |        c        |        b         |   kinds 16 to 59 have this second word
//! ```
//!
//! `delta` counts ticks since the record before. A kind of 64 or more, or a field of more than 16
//! bits, takes the long form. Fields that are missing at the end of a record are zero.

/// The bits of a record's first word that hold its kind.
pub(crate) const KIND_MASK: u32 = 63;
/// Where the time since the record before starts.
pub(crate) const DELTA_SHIFT: u32 = 6;
/// How many bits that time has.
pub const DELTA_BITS: u32 = 10;
/// How many bits a field of a short record has.
pub(crate) const FIELD_BITS: u32 = 16;

pub(crate) const SWITCH: u32 = 1;
pub(crate) const ISR_ENTER: u32 = 2;
pub(crate) const ISR_EXIT: u32 = 3;
/// Kinds up to this one say who is running, so they never have an exception prefix.
pub const LAST_CONTEXT_KIND: u32 = ISR_EXIT;
/// The first kind with two words.
pub(crate) const FIRST_TWO_WORD_KIND: u32 = 16;
/// A prefix: its upper 26 bits are the high part of the next record's delta.
pub(crate) const TIME: u32 = 60;
/// A prefix: its upper 26 bits are the exception that raised the next event, or zero for the thread.
/// It is present when that is not the innermost traced handler.
pub(crate) const EXCEPTION: u32 = 61;
/// The long form: byte 2 is the kind, and byte 3 the number of words that follow.
/// They hold each field as unsigned LEB128, and are padded with zeros.
pub(crate) const LONG: u32 = 62;
/// Kinds from this one on are [`crate::State`] records. Those below are counted as events.
pub(crate) const FIRST_STATE_KIND: u32 = 128;

/// The most stored words that the fields of one record have.
pub(crate) const MAX_FIELDS: usize = 14;
/// The most words that one record takes, with its prefixes.
pub const MAX_RECORD_WORDS: usize = 3 + (MAX_FIELDS * 5).div_ceil(4);

/// The first word of a record, but for its delta. `a` must fit.
#[inline(always)]
pub(crate) const fn header(kind: u32, a: u32) -> u32 {
    kind | a << FIELD_BITS
}

/// `header` with the low bits of `delta`.
#[inline(always)]
pub(crate) const fn timed(header: u32, delta: u32) -> u32 {
    header | (delta % (1 << DELTA_BITS)) << DELTA_SHIFT
}

/// The prefix that has the other bits.
#[inline(always)]
pub(crate) const fn time_prefix(delta: u32) -> u32 {
    TIME | delta >> DELTA_BITS << DELTA_SHIFT
}

/// Takes one LEB128 field from the front of `bytes`; zero if there is none.
#[inline]
pub(crate) fn unpack(bytes: &mut &[u8]) -> u32 {
    let (mut field, mut shift) = (0, 0);
    while let Some(&byte) = bytes.split_off_first() {
        field |= u32::from(byte & 0x7f).unbounded_shl(shift);
        shift += 7;
        if byte < 0x80 {
            break;
        }
    }
    field
}
