//! Capture files: the trace channel's bytes, with notes between them.
//!
//! A note carries what the stream does not: names, log text, snapshots and what the link saw.
//! Anything that is not a sound note counts as trace bytes, which have checksums of their own. So
//! raw bytes are a capture without notes, damage stays local, and a file is valid wherever it ends.

mod names;
mod note;
mod reader;
mod splitter;
mod writer;

use std::path::PathBuf;

use crate::elf::ElfError;
use crate::stream::Refusal;
pub use reader::Reader;
pub use splitter::Piece;
pub use writer::Writer;

/// The version of the capture file that this crate writes and reads.
pub const VERSION: u32 = 1;

/// Why a capture cannot be read or written. Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum CaptureError {
    #[error(
        "cannot read {name}: {cause}; pass a file from `embtop --record`, or - for standard input"
    )]
    Read { name: String, cause: std::io::Error },
    #[error("{name} {refusal}")]
    Refused { name: String, refusal: Refusal },
    #[error(transparent)]
    Elf(#[from] ElfError),
    #[error("{} is build {elf:08x}, but {name} is of build {capture:08x}; pass the ELF that was flashed, or none", path.display())]
    OtherBuild {
        name: String,
        path: PathBuf,
        elf: u32,
        capture: u32,
    },
    #[error("{} already exists; choose another name, or pass --force to replace it", path.display())]
    Exists { path: PathBuf },
    #[error("cannot create {}: {cause}; check that its directory exists and is writable", path.display())]
    Create {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("cannot write {name}: {cause}; it is valid up to here, so make room and record again")]
    Write { name: String, cause: std::io::Error },
}
