//! Tells what the emb kernel is doing, at a breakpoint, in a dump or after a crash.
//!
//! Every [`listing`] works on any [`debuggee`], and only ever reads it. GDB and LLDB reach the
//! listings through the [`shim`], and a GDB without Python through the [`server`].
#![forbid(unsafe_code)]

pub mod debuggee;
pub mod dump;
mod identity;
mod inspection;
pub mod interrupt;
pub mod listing;
pub mod server;
pub mod shim;
mod source;
mod table;

pub use identity::check as check_build;
pub use source::Source;
