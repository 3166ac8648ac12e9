//! Test equipment: builds firmware, runs it on QEMU, and attaches a virtual debug probe to it.
//!
//! ```no_run
//! use emb_board::{Firmware, Machine, PATIENCE, Qemu};
//!
//! // To its semihosting exit.
//! let image = Firmware::new("conformance").machine(Machine::Microbit).build()?;
//! let outcome = Qemu::new(&image).run(PATIENCE)?;
//! assert_eq!(outcome.code, 0, "{}", outcome.output);
//!
//! // Or live, for probe-rs or GDB to attach to.
//! let board = Qemu::new(&Firmware::new("uart").build()?).start()?;
//! let probe = board.probe()?;
//! println!("--chip {} --probe {}", board.chip(), probe.selector());
//! # anyhow::Ok(())
//! ```
//!
//! Tests may do all of this in parallel. QEMU ends with its [`Board`], or with this process
//! however that ends.
#![forbid(unsafe_code)]

mod board;
mod bus;
mod firmware;
mod machine;
mod probe;
mod puppet;
mod qemu;
mod stub;

use std::time::{Duration, Instant};

pub use board::{Board, Outcome};
pub use firmware::{Firmware, Image, Profile, repository};
pub use machine::Machine;
pub use probe::{Activity, Fault, Log, VirtualProbe};
pub use puppet::{Order, Puppet};
pub use qemu::{Qemu, Timing};

/// How long to wait for something that should take a moment, on a machine that may be overloaded.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Calls `check` until it yields a value. Fails after [`PATIENCE`], naming `what` was awaited.
pub fn wait_for<T>(
    what: &str,
    mut check: impl FnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = check()? {
            return Ok(value);
        }
        anyhow::ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
