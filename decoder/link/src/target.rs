//! Memory that can be written too.

use std::ops::Range;

use emb_decoder::memory::{Memory, MemoryError};

use crate::LinkError;

/// The address space of a live target. Accesses do not halt it.
pub trait Target: Memory {
    /// Writes `bytes` at `address`. Aligned words are written as words, so registers work.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError>;

    /// Its flash, if that can be programmed through this link.
    fn flash(&mut self) -> Option<&mut dyn Flash> {
        None
    }

    /// Reads one little-endian word.
    fn load(&mut self, address: u64) -> Result<u32, MemoryError> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    /// Writes one little-endian word.
    fn store(&mut self, address: u64, value: u32) -> Result<(), MemoryError> {
        self.write(address, &value.to_le_bytes())
    }
}

/// Memory that takes a chip's own algorithm to write.
pub trait Flash {
    /// Where it lies.
    fn regions(&self) -> Vec<Range<u64>>;

    /// Writes and verifies each piece at its address, and keeps all else. The core is then reset and halted.
    fn program(&mut self, pieces: &[(u64, Vec<u8>)]) -> Result<(), LinkError>;
}
