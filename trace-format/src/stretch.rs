//! The frame around records: a stretch is a [`Sync`], records, and a [`Seal`].
//!
//! A stretch needs nothing before it to be decoded, and its seal proves it undamaged.

use crate::{Classes, ObjectId};

/// The version of the stream that this crate writes and reads.
pub const VERSION: u8 = 1;
/// The first bytes of a sync; the version follows. Saving a capture as text spoils the first byte
/// or the line feed, so a reader can tell that this is what happened.
pub const MAGIC: [u8; 3] = [0xbf, b'\n', b'e'];
/// The most words in a stretch, sync and seal included.
pub const MAX_STRETCH_WORDS: usize = 512;
/// The checksum before the first word of a sync.
pub const CHECKSUM_SEED: u32 = 1;
pub(crate) const CHECKSUM_SHIFT: u32 = 15;
pub(crate) const CHECKSUM_FACTOR: u32 = 0x9e35;

/// Adds `word` to a running checksum.
///
/// Each step is a bijection of the sum, so damage to one word always shows, and it is not linear,
/// so words that are swapped or damaged in pairs do not cancel.
#[inline(always)]
pub const fn checksum(sum: u32, word: u32) -> u32 {
    (sum ^ sum >> CHECKSUM_SHIFT)
        .wrapping_mul(CHECKSUM_FACTOR)
        .wrapping_add(word)
}

/// What a reader needs to start decoding here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub struct Sync {
    /// The checksum of the firmware image.
    pub build_id: u32,
    /// Differs from the boot before, as long as RAM was retained.
    pub boot: u16,
    /// The classes that this stretch records.
    pub classes: Classes,
    /// Ticks of the trace clock in a second.
    pub hz: u32,
    /// Ticks since boot. The first record's delta counts from here.
    pub time: u64,
    /// Events raised since boot, sent or not, before this stretch. It has 48 bits.
    pub count: u64,
    /// The innermost traced exception handler, or zero.
    pub exception: u32,
    /// The running thread, or the one that the exception interrupted.
    pub thread: ObjectId,
    /// The size of the ring that the stream leaves through.
    pub ring_bytes: u32,
    /// The clock is the sim port's.
    pub simulated: bool,
    /// The stretch was written to the flight recorder's spill ring.
    pub spilled: bool,
}

/// Why some words are not a [`Sync`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotSync {
    /// They do not start with [`MAGIC`].
    Magic,
    /// They are of this other version.
    Version(u8),
}

impl Sync {
    /// Its length.
    pub const WORDS: usize = 10;
    /// The largest ring that it can describe.
    pub const MAX_RING_BYTES: u32 = (1 << 28) - 4;

    /// The words on the wire.
    #[inline(always)]
    pub const fn encode(&self) -> [u32; Self::WORDS] {
        [
            u32::from_le_bytes([MAGIC[0], MAGIC[1], MAGIC[2], VERSION]),
            self.build_id,
            self.boot as u32 | self.classes.bits() << 16,
            self.hz,
            self.time as u32,
            (self.time >> 32) as u32,
            self.count as u32,
            (self.count >> 32) as u16 as u32 | self.exception << 16,
            self.thread.0,
            self.ring_bytes << 4 | (self.spilled as u32) << 1 | self.simulated as u32,
        ]
    }

    /// Reads the words on the wire. Only the stretch's seal can show that they are undamaged.
    pub const fn decode(words: &[u32; Self::WORDS]) -> Result<Self, NotSync> {
        let [a, b, c, version] = words[0].to_le_bytes();
        if a != MAGIC[0] || b != MAGIC[1] || c != MAGIC[2] {
            return Err(NotSync::Magic);
        }
        if version != VERSION {
            return Err(NotSync::Version(version));
        }
        Ok(Self {
            build_id: words[1],
            boot: words[2] as u16,
            classes: Classes::from_bits(words[2] >> 16),
            hz: words[3],
            time: words[4] as u64 | (words[5] as u64) << 32,
            count: words[6] as u64 | (words[7] as u16 as u64) << 32,
            exception: words[7] >> 16,
            thread: ObjectId(words[8]),
            ring_bytes: words[9] >> 4,
            spilled: words[9] & 2 != 0,
            simulated: words[9] & 1 != 0,
        })
    }
}

/// The end of a stretch. Its second word is the [`checksum`] of every word before that one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    /// The ring was full: at least one event is dropped after this stretch.
    pub overflowed: bool,
    /// Nothing happened for at least this many ticks after the last record.
    pub quiet: u32,
}

impl Seal {
    /// Its length.
    pub const WORDS: usize = 2;
    const TAG: u32 = 0xff;
    const MAX_QUIET: u32 = u32::MAX >> 9;

    /// The first of its words on the wire.
    #[inline(always)]
    pub const fn encode(&self) -> u32 {
        let quiet = if self.quiet < Self::MAX_QUIET {
            self.quiet
        } else {
            Self::MAX_QUIET
        };
        Self::TAG | (self.overflowed as u32) << 8 | quiet << 9
    }

    /// The seal that starts with `word`, if one does.
    #[inline(always)]
    pub const fn decode(word: u32) -> Option<Self> {
        if word & 0xff != Self::TAG {
            return None;
        }
        Some(Self {
            overflowed: word & 0x100 != 0,
            quiet: word >> 9,
        })
    }
}
