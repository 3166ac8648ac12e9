//! All that the fast path reads and writes, and the only Rust that stores into a ring.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence, fence};

use crate::checksum;

/// Where the muted classes start in the gate, and the spent words in the budget.
pub(super) const HIGH_HALF: u32 = 16;
const CLOSED: u32 = 0xffff << HIGH_HALF;

pub(super) static ZERO: AtomicU32 = AtomicU32::new(0);

/// What one record of `words` words adds to the budget.
pub(super) const fn cost(words: usize) -> u32 {
    (words as u32) << HIGH_HALF | 1
}

/// The assembly loads these fields with one instruction, so their order is fixed.
///
/// The budget never allows a write to reach the end of the ring that `base` and `size` describe.
#[repr(C)]
pub(super) struct Head<'r> {
    /// The counter at the last record.
    pub(super) last: Cell<u32>,
    pub(super) sum: Cell<u32>,
    /// The low half counts events. The high half counts words up to the overflow that ends the fast
    /// path, so one addition does both jobs. A carry between the halves only wastes a word.
    pub(super) budget: Cell<u32>,
    next: Cell<*const AtomicU32>,
    base: Cell<*const AtomicU32>,
    published: Cell<*const AtomicU32>,
    /// The innermost traced exception, and above it the muted classes.
    pub(super) gate: Cell<u32>,
    #[cfg(thumb2)]
    pub(super) operands: super::thumb2::Operands<'r>,
    /// A word and its value. After a pause in which it has changed, an event takes the slow path.
    pub(super) watched: Cell<&'r AtomicU32>,
    watched_value: Cell<u32>,
    size: Cell<u32>,
}

// SAFETY: the pointers stand for shared references to atomics, which any thread may hold.
unsafe impl Send for Head<'_> {}

impl<'r> Head<'r> {
    pub(super) const fn new() -> Self {
        Self {
            last: Cell::new(0),
            sum: Cell::new(0),
            budget: Cell::new(CLOSED),
            next: Cell::new(ptr::null()),
            base: Cell::new(ptr::null()),
            published: Cell::new(ptr::null()),
            gate: Cell::new(0),
            #[cfg(thumb2)]
            operands: super::thumb2::Operands::new(),
            watched: Cell::new(&ZERO),
            watched_value: Cell::new(0),
            size: Cell::new(0),
        }
    }

    /// The byte of the ring where the next word goes.
    #[inline(always)]
    pub(super) fn offset(&self) -> u32 {
        (self.next.get().addr() - self.base.get().addr()) as u32
    }

    /// The low 16 bits of the event count.
    #[inline(always)]
    pub(super) fn count(&self) -> u16 {
        self.budget.get() as u16
    }

    /// How many bytes the budget allows.
    #[inline(always)]
    pub(super) fn room(&self) -> u32 {
        (!self.budget.get() >> HIGH_HALF) * 4
    }

    /// Moves to byte `offset` of `words`, or to their start if there is none, with the fast path closed.
    #[inline(always)]
    pub(super) fn aim(&self, words: &'r [AtomicU32], published: &'r AtomicU32, offset: u32) {
        self.close();
        let word = Some(offset as usize / 4).filter(|&word| word < words.len());
        self.base.set(words.as_ptr());
        // From the slice: a pointer made from a reference to one word may not reach the others.
        self.next
            .set(words.as_ptr().wrapping_add(word.unwrap_or(0)));
        self.published.set(published);
        self.size.set(words.len() as u32 * 4);
    }

    /// Counts `events` more, and lets the fast path write up to `bytes`, but never wrap.
    /// Returns how many it may write.
    #[inline(always)]
    pub(super) fn open(&self, events: u16, bytes: u32) -> u32 {
        let before_end = (self.size.get() - self.offset()).saturating_sub(4);
        let words = u32::from(bytes.min(before_end) as u16 / 4);
        let count = u32::from(self.count().wrapping_add(events));
        self.budget.set(CLOSED - (words << HIGH_HALF) + count);
        words * 4
    }

    #[inline(always)]
    pub(super) fn close(&self) {
        self.budget.update(|budget| budget | CLOSED);
    }

    /// While events spill, `read` is the ring's read offset, so that they go back soon after a reader comes.
    #[inline(always)]
    pub(super) fn watch(&self, read: Option<(&'r AtomicU32, u32)>) {
        let (word, value) = read.unwrap_or((&ZERO, 0));
        self.watched.set(word);
        self.watched_value.set(value);
    }

    /// Writes and counts a short event, if the budget allows it.
    #[cfg(not(thumb2))]
    #[inline(always)]
    pub(super) fn write_event(
        &self,
        prefix: Option<u32>,
        first: u32,
        second: Option<u32>,
        in_order: bool,
    ) -> bool {
        if self.budget.get().checked_add(cost(3)).is_none()
            || prefix.is_some()
                && self.watched.get().load(Ordering::Relaxed) != self.watched_value.get()
        {
            return false;
        }
        let before = self.next.get();
        let words = prefix.into_iter().chain([first]).chain(second);
        // SAFETY: the budget has room for three words.
        unsafe { self.write_straight(words, in_order) };
        let words = (self.next.get().addr() - before.addr()) / 4;
        self.budget.update(|budget| budget + cost(words));
        true
    }

    /// Like [`Self::write`], but quicker where the words do not wrap.
    #[inline(always)]
    pub(super) fn write_array<const WORDS: usize>(&self, words: [u32; WORDS], in_order: bool) {
        if cfg!(thumb2) && self.offset() + 4 * (WORDS as u32) < self.size.get() {
            self.close();
            // SAFETY: they end before the ring does.
            unsafe { self.write_straight(words, in_order) };
        } else {
            self.write(&{ words }, in_order);
        }
    }

    /// # Safety
    /// The ring has more words left than these.
    #[inline(always)]
    unsafe fn write_straight(&self, words: impl IntoIterator<Item = u32>, in_order: bool) {
        let (mut next, mut sum) = (self.next.get(), self.sum.get());
        words.into_iter().for_each(|word| {
            // SAFETY: the caller has seen that it is inside the ring, which lives for `'r`.
            unsafe { &*next }.store(word, Ordering::Relaxed);
            (next, sum) = (next.wrapping_add(1), checksum(sum, word));
        });
        self.finish(next, sum, in_order);
    }

    /// Writes `words`, wrapping at the ring's end. It closes the fast path, whose budget it ignores.
    #[inline(never)]
    pub(super) fn write(&self, words: &[u32], in_order: bool) {
        let (base, mut next, mut sum) = (self.base.get(), self.next.get(), self.sum.get());
        let end = base.wrapping_byte_add(self.size.get() as usize);
        if next == end {
            return;
        }
        self.close();
        for &word in words {
            // SAFETY: `aim` and every step leave it on a word of a ring that lives for `'r`.
            unsafe { &*next }.store(word, Ordering::Relaxed);
            (next, sum) = (next.wrapping_add(1), checksum(sum, word));
            if next == end {
                next = base;
            }
        }
        self.finish(next, sum, in_order);
    }

    /// Shows the reader what was written.
    #[inline(always)]
    fn finish(&self, next: *const AtomicU32, sum: u32, in_order: bool) {
        self.next.set(next);
        self.sum.set(sum);
        if in_order {
            compiler_fence(Ordering::Release);
        } else {
            fence(Ordering::Release);
        }
        // SAFETY: nothing is written before `aim` has stored a reference that lives for `'r`.
        unsafe { &*self.published.get() }.store(self.offset(), Ordering::Relaxed);
    }
}
