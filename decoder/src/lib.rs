//! Turns what an emb target emits into answers.
#![forbid(unsafe_code)]

pub mod elf;
pub mod input;
pub mod memory;
pub mod model;
pub mod session;
pub mod snapshot;
pub mod stream;
pub mod symbols;
