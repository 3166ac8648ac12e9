//! The GDB remote protocol: its packets, and a client for OpenOCD, J-Link, pyOCD, QEMU and the like.

mod client;
mod packet;
mod registers;

use std::time::Duration;

pub use client::{Client, Stub};
pub use packet::{Connection, Incoming, escape, is_console_output, parse_hex, unescape};
pub use registers::{Register, RegisterMap};

/// Why talking to a GDB server failed. Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum GdbError {
    #[error("cannot reach a GDB server at {address}: {cause}; start one, and give its HOST:PORT")]
    Connect {
        address: String,
        cause: std::io::Error,
    },
    #[error(
        "the GDB server did not answer within {} s; check that the port is its GDB port, and that no other debugger is connected to it",
        .0.as_secs()
    )]
    Silent(Duration),
    #[error("the GDB connection was closed; check that the other end is still running")]
    Closed,
    #[error("the GDB connection failed: {0}; check that the other end is still running")]
    Io(#[from] std::io::Error),
    #[error("the other end does not speak the GDB remote protocol ({0}); check the port")]
    Protocol(&'static str),
    #[error("{0}")]
    Target(String),
}
