//! Turns many small reads into a few large ones, since a round trip to a probe takes a millisecond.

use std::collections::HashMap;

use crate::memory::{Memory, MemoryError};

/// An access port's address counter wraps here, so a page is one transfer.
const PAGE: u64 = 1024;

/// A cache over a target that is stopped, or of which one moment is wanted.
pub struct Pages<'a> {
    memory: &'a mut dyn Memory,
    /// `None` marks a page that cannot be read whole, as at the end of a dump.
    pages: HashMap<u64, Option<Box<[u8]>>>,
}

impl<'a> Pages<'a> {
    /// An empty cache.
    pub fn new(memory: &'a mut dyn Memory) -> Self {
        Self {
            memory,
            pages: HashMap::new(),
        }
    }

    /// The target itself, for registers and anything else that must be read afresh.
    pub fn uncached(&mut self) -> &mut dyn Memory {
        self.memory
    }

    fn page(&mut self, start: u64) -> Result<Option<&[u8]>, MemoryError> {
        if !self.pages.contains_key(&start) {
            let mut page = vec![0; PAGE as usize].into_boxed_slice();
            let page = match self.memory.read(start, &mut page) {
                Ok(()) => Some(page),
                Err(MemoryError::Unreadable { .. }) => None,
                Err(broken) => return Err(broken),
            };
            self.pages.insert(start, page);
        }
        Ok(self.pages[&start].as_deref())
    }
}

impl Memory for Pages<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        if address.checked_add(length as u64).is_none() {
            return Err(MemoryError::Unreadable { address, length });
        }
        let mut done = 0;
        while done < length {
            let next = address + done as u64;
            let offset = (next % PAGE) as usize;
            let piece = &mut bytes[done..length.min(done + PAGE as usize - offset)];
            match self.page(next - offset as u64)? {
                Some(page) => piece.copy_from_slice(&page[offset..][..piece.len()]),
                None => self.memory.read(next, piece)?,
            }
            done += piece.len();
        }
        Ok(())
    }
}
