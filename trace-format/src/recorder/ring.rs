//! The memory that a recorder writes to. All of the recorder's `unsafe` is here.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence, fence};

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

    /// The bytes that may be written from `write` on. A wild read offset leaves none.
    pub(super) fn free(&self, write: u32) -> u32 {
        let (read, size) = (self.read.load(Ordering::Acquire), self.bytes());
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

/// The place in a ring where the next word goes.
///
/// Either `limit` is zero, or `offset` is a multiple of four and `limit + 8` is below `size`.
#[repr(C)]
pub(super) struct Cursor<'r> {
    pub(super) offset: Cell<u32>,
    limit: Cell<u32>,
    base: Cell<*const AtomicU32>,
    published: Cell<*const AtomicU32>,
    size: Cell<u32>,
    ring: PhantomData<Cell<&'r AtomicU32>>,
}

// SAFETY: the pointers stand for shared references to atomics, which any thread may hold.
unsafe impl Send for Cursor<'_> {}

/// Proof that two more words fit before the cursor's limit.
pub(super) struct Room(u32);

impl<'r> Cursor<'r> {
    pub(super) const fn new() -> Self {
        Self {
            offset: Cell::new(0),
            limit: Cell::new(0),
            base: Cell::new(ptr::null()),
            published: Cell::new(ptr::null()),
            size: Cell::new(0),
            ring: PhantomData,
        }
    }

    /// Moves to byte `offset` of `words`, with the fast path closed.
    pub(super) fn aim(&self, words: &'r [AtomicU32], published: &'r AtomicU32, offset: u32) {
        self.close();
        self.base.set(words.as_ptr());
        self.published.set(published);
        self.size.set(words.len() as u32 * 4);
        self.offset.set(offset & !3);
    }

    /// Lets the fast path write up to `bytes` more, but never wrap.
    pub(super) fn open(&self, bytes: u32) {
        let end = self
            .offset
            .get()
            .saturating_add(bytes)
            .min(self.size.get().saturating_sub(4));
        self.limit.set(end.saturating_sub(7));
    }

    pub(super) fn close(&self) {
        self.limit.set(0);
    }

    #[inline(always)]
    pub(super) fn room(&self) -> Option<Room> {
        let offset = self.offset.get();
        (offset < self.limit.get()).then_some(Room(offset))
    }

    /// Writes one or two words and shows them to the reader. `room` is from this cursor, just now.
    #[inline(always)]
    pub(super) fn write<const WORDS: usize>(
        &self,
        room: Room,
        words: [u32; WORDS],
        in_order: bool,
    ) {
        const { assert!(WORDS <= 2) };
        let (base, published) = (self.base.get(), self.published.get());
        let end = room.0 + 4 * WORDS as u32;
        self.offset.set(end);
        for (index, word) in words.into_iter().enumerate() {
            // SAFETY: `room` found the offset below the limit, which `open` keeps two words inside
            // the ring that `aim` was given for `'r`. `aim` and every step keep it aligned.
            unsafe { &*base.byte_add(room.0 as usize).add(index) }.store(word, Ordering::Relaxed);
        }
        // SAFETY: there is only room after `aim` has stored a reference that lives for `'r`.
        publish(unsafe { &*published }, end, in_order);
    }

    /// Writes `words`, wrapping at the ring's end, shows them to the reader, and adds them to `sum`.
    pub(super) fn write_wrapping(&self, words: &[u32], mut sum: u32) -> u32 {
        let (base, size, mut offset) = (self.base.get(), self.size.get(), self.offset.get());
        if offset >= size {
            return sum;
        }
        for &word in words {
            // SAFETY: the offset is aligned and below the size of the ring that `aim` was given.
            unsafe { &*base.byte_add(offset as usize) }.store(word, Ordering::Relaxed);
            sum = crate::checksum(sum, word);
            offset = if offset + 4 == size { 0 } else { offset + 4 };
        }
        self.offset.set(offset);
        // SAFETY: the size is only above zero after `aim` has stored a reference that lives for `'r`.
        publish(unsafe { &*self.published.get() }, offset, false);
        sum
    }
}

#[inline(always)]
fn publish(published: &AtomicU32, offset: u32, in_order: bool) {
    if in_order {
        compiler_fence(Ordering::Release);
    } else {
        fence(Ordering::Release);
    }
    published.store(offset, Ordering::Relaxed);
}
