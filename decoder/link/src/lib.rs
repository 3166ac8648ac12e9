//! Ways to reach a running target.
//!
//! - [`Live`] delivers a trace from a probe, QEMU, an RTT server or a serial port, on its own thread.
//! - [`ProbeArgs::attach`] gives plain access to memory, and [`cortex_m`] halting debug on top of it.
//! - [`gdb`] reads memory and registers through a GDB server.
//! - [`rtt`] reads the rings, through any [`Target`].
//!
//! Unless the user asks for it, nothing here halts, resets or reflashes a target.
#![forbid(unsafe_code)]

mod arguments;
pub mod cortex_m;
mod doctor;
mod error;
pub mod gdb;
mod live;
mod probe;
mod qemu;
pub mod rtt;
mod target;
mod tcp;

pub use arguments::LinkArgs;
pub use doctor::{Check, Verdict, doctor};
pub use error::LinkError;
pub use live::{Condition, Live, Remote, Source, Status, Watcher};
pub use probe::{FlashProgress, ProbeArgs, ProbeInfo, ProbeLink, Startup, list_probes};
pub use target::{Flash, Target};
