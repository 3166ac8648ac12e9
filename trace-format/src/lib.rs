//! What an emb target tells the host: the event stream and the debug descriptor.
//!
//! Target and host compile this same crate, so each fact about the format is stated once.
//!
//! - [`event`] and [`state`] list the records; [`field`] has the types inside them.
//! - [`wire`] lays records out in words, and [`stretch`] frames them with a sync and a checksum.
//! - [`recorder`] writes the stream. It knows no kernel: it takes a clock and a ring.
//! - [`reader`] parses it again.
//! - [`descriptor`] tells a debugger where the kernel keeps its state.
//! - [`crash`] is the record that a fault leaves in retained RAM.
#![no_std]
#![deny(unsafe_code)]

#[macro_use]
mod table;

pub mod class;
pub mod crash;
pub mod descriptor;
pub mod event;
pub mod field;
mod partition;
pub mod reader;
pub mod recorder;
mod set;
pub mod state;
pub mod stretch;
pub mod wire;

pub use class::Classes;
pub use event::Event;
pub use field::*;
pub use partition::{DenialReason, PartitionRun, Rights};
pub use state::State;
pub use stretch::{Seal, Sync, checksum};

/// The name of the RTT up channel that carries the stream.
pub const CHANNEL_NAME: &core::ffi::CStr = c"emb-trace";
