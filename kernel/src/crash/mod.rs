//! The crash record, which survives a warm reset. Upload it, and `embdbg crash --record` explains it.
//!
//! ```text
//! emb::crash::describe_boot(VERSION, reset_reason);
//! if reset_reason == WATCHDOG {
//!     let _ = emb::crash::recover();
//! }
//! if emb::crash::last(|record| upload(record.bytes())) == Some(Ok(())) {
//!     emb::crash::clear()?;
//! }
//! ```
//!
//! There is room for one record. A fault always takes it; [`report`] and [`recover`] only if it is free.

#[cfg(feature = "trace")]
mod events;
mod gather;
mod memory;

use core::cell::Cell;

use emb_trace_format::FaultKind;
pub use emb_trace_format::crash::{Record, Summary};
pub(crate) use gather::{Cause, FILE_BYTES, MESSAGE_BYTES, Message, write};
pub use memory::{MAX_BYTES, clear, last};

use crate::lock::{Shared, masked};
use crate::{Result, fault};

static VERSION_AND_REASON: Shared<Cell<(u32, u32)>> = Shared::new(Cell::new((0, 0)));

/// Gives two numbers of the application's own to the records of this boot: its release, and the
/// chip's reason for the reset that began it.
pub fn describe_boot(firmware_version: u32, reset_reason: u32) {
    masked(|lock| {
        VERSION_AND_REASON
            .get(lock)
            .set((firmware_version, reset_reason));
    });
}

/// Writes a record of this moment, with `message`, and returns. Any context may call this.
/// Interrupts are masked while the whole record is written.
///
/// # Errors
/// [`Error::Exists`](crate::Error::Exists) if there is a record that has not been cleared.
#[inline(never)]
#[track_caller]
pub fn report(message: &str) -> Result {
    let location = Some(core::panic::Location::caller());
    masked(|lock| {
        memory::check_free(lock)?;
        fault::with_registers(lock, |registers| {
            let cause = Cause::at(
                FaultKind::Report,
                location,
                Message::Text(message.as_bytes()),
            );
            write(lock, &cause, &registers, &|| {});
        });
        Ok(())
    })
}

/// Makes a record of the last boot's flight recorder, after a reset that ran no handler, such as a
/// hardware watchdog's. Returns whether it had any events.
///
/// Call it before `emb::rtt::init!`, which wipes the trace ring. Like that, it starts the clock.
///
/// # Errors
/// [`Error::Exists`](crate::Error::Exists) if there is a record that has not been cleared.
pub fn recover() -> Result<bool> {
    masked(|lock| {
        memory::check_free(lock)?;
        crate::kernel::boot(lock);
        #[cfg(feature = "trace")]
        return Ok(events::record_last_boot(lock).is_some());
        #[cfg(not(feature = "trace"))]
        Ok(false)
    })
}
