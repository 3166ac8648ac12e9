//! The memory that a recorder writes to.

use core::sync::atomic::{AtomicU32, Ordering};

use crate::Sync;

/// A ring as RTT defines it: offsets count bytes, and it is empty when they are equal.
#[derive(Clone, Copy)]
pub struct Ring<'r> {
    pub(super) words: &'r [AtomicU32],
    pub(super) write: &'r AtomicU32,
    pub(super) read: &'r AtomicU32,
}

impl<'r> Ring<'r> {
    /// The smallest ring, in words: half of it holds a sync, the longest record and a seal.
    pub const MIN_WORDS: usize = 72;

    /// A ring over `words`, or `None` if it is too small or too large. The host writes `read`.
    pub const fn new(
        words: &'r [AtomicU32],
        write: &'r AtomicU32,
        read: &'r AtomicU32,
    ) -> Option<Self> {
        if words.len() < Self::MIN_WORDS || words.len() > Sync::MAX_RING_BYTES as usize / 4 {
            return None;
        }
        Some(Self { words, write, read })
    }

    pub(super) fn read_offset(&self) -> u32 {
        self.read.load(Ordering::Acquire)
    }

    /// The bytes that may be written from `write` on. A wild read offset leaves none.
    pub(super) fn free(&self, read: u32, write: u32) -> u32 {
        let size = self.bytes();
        if read >= size {
            0
        } else if read > write {
            (read - write - 1) & !3
        } else {
            (size - (write - read) - 1) & !3
        }
    }

    pub(super) fn bytes(&self) -> u32 {
        self.words.len() as u32 * 4
    }
}

/// The flight recorder's ring, which takes what the [`Ring`] cannot. Each half holds one stretch,
/// from its first word; `write` is the byte offset of the end of the newer one.
#[repr(C)]
pub struct Spill<Words: ?Sized = [AtomicU32]> {
    /// Where the next word goes.
    pub write: AtomicU32,
    /// The two halves.
    pub words: Words,
}

impl<const WORDS: usize> Spill<[AtomicU32; WORDS]> {
    /// An empty ring of `WORDS` words.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        const { assert!(WORDS >= Ring::MIN_WORDS, "the spill ring is too small") };
        Self {
            write: AtomicU32::new(0),
            words: [const { AtomicU32::new(0) }; WORDS],
        }
    }
}

impl Spill {
    /// The newer stretch if writing stopped at byte `end`, and the half that may hold the older.
    pub fn halves(&self, end: u32) -> [&[AtomicU32]; 2] {
        let (half, end) = (self.words.len() / 2, end as usize / 4);
        let (newer, older) = if end > half {
            (half..end, 0..half)
        } else {
            (0..end, half..half * 2)
        };
        [newer, older].map(|range| self.words.get(range).unwrap_or_default())
    }
}
