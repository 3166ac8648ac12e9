//! Memory that can be written too.

use emb_decoder::memory::{Memory, MemoryError};

/// The address space of a live target. Accesses do not halt it.
pub trait Target: Memory {
    /// Writes `bytes` at `address`. Aligned words are written as words, so registers work.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError>;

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
