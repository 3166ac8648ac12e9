//! Writes a crash record. It cannot fail or panic: what does not fit is left out.

use core::fmt;
use core::sync::atomic::{Ordering, compiler_fence};

use super::{HEADER_BYTES, MAGIC, MAX_BYTES, Tag, VERSION};
use crate::checksum;
use crate::reader::Word;
use crate::stretch::CHECKSUM_SEED;

/// Builds a record in place. It is valid after every section, so a second fault while one is
/// gathered loses only that section and those after it.
pub struct Writer<'m> {
    header: &'m mut [Word; HEADER_BYTES / 4],
    free: &'m mut [Word],
    length: u32,
    sum: u32,
}

impl<'m> Writer<'m> {
    /// Begins a record at the start of `memory`, unless not even the header fits.
    pub fn new(memory: &'m mut [Word]) -> Option<Self> {
        let words = memory.len().min(MAX_BYTES / 4);
        let (header, free) = memory.get_mut(..words)?.split_first_chunk_mut()?;
        *header = [[MAGIC[0], MAGIC[1], MAGIC[2], VERSION], [0; 4], [0; 4]];
        Some(Self {
            header,
            free,
            length: HEADER_BYTES as u32,
            sum: CHECKSUM_SEED,
        })
    }

    /// The most bytes that the next section can hold.
    pub fn room(&self) -> usize {
        self.free.len().saturating_sub(1) * 4
    }

    /// Adds a section with the first `limit` bytes that `fill` gives it. An empty one is left out.
    pub fn section(&mut self, tag: Tag, limit: usize, fill: &mut dyn FnMut(&mut Section<'_>)) {
        let limit = limit.min(self.room());
        let Some((head, body)) = self.free.split_first_mut() else {
            return;
        };
        let mut section = Section {
            memory: body.as_flattened_mut(),
            length: 0,
            limit,
        };
        fill(&mut section);
        let length = section.length;
        if length == 0 {
            return;
        }
        section.limit = length.next_multiple_of(4);
        section.word(0);
        *head = (tag as u32 | (length as u32) << 16).to_le_bytes();
        for _ in 0..=length.div_ceil(4) {
            if let Some(word) = self.free.split_off_first_mut() {
                self.sum = checksum(self.sum, u32::from_le_bytes(*word));
                self.length += 4;
            }
        }
        self.header[1] = self.length.to_le_bytes();
        self.header[2] = self.sum.to_le_bytes();
        compiler_fence(Ordering::SeqCst);
    }
}

/// The section being filled.
pub struct Section<'m> {
    memory: &'m mut [u8],
    length: usize,
    limit: usize,
}

impl Section<'_> {
    /// The bytes that it can still take.
    pub fn room(&self) -> usize {
        self.limit - self.length
    }

    /// Appends as many of `bytes` as fit.
    #[inline(never)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().take(self.room()) {
            if let Some(slot) = self.memory.get_mut(self.length) {
                *slot = byte;
                self.length += 1;
            }
        }
    }

    /// Appends a word.
    #[inline(never)]
    pub fn word(&mut self, word: u32) {
        self.bytes(&word.to_le_bytes());
    }
}

impl fmt::Write for Section<'_> {
    /// Fails once the section is full, which ends the formatting of a long message early.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.bytes(text.as_bytes());
        if self.room() == 0 {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}
