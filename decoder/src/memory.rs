//! The one way in which the host reads a target: probe, GDB, RAM dump and simulator alike.

/// Why a read failed.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    /// The link works, but nothing answers at this address.
    #[error("cannot read {length} bytes at {address:#x}")]
    Unreadable {
        /// The first address of the read.
        address: u64,
        /// Its length in bytes.
        length: usize,
    },
    /// The link itself failed, so further reads are pointless.
    #[error("{0}")]
    Link(String),
}

/// A target's address space.
pub trait Memory {
    /// Fills `bytes` from `address`. A call can cost a millisecond, so read in large pieces.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError>;
}
