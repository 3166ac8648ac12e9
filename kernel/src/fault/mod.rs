//! What happens when the kernel cannot go on, or is misused.
//!
//! On a board, a kernel fault masks interrupts and panics, so the firmware's panic handler decides
//! what follows. `fault_handlers!` supplies that handler and HardFault's.
//! They write the `crash` record and then halt, reboot, or call a function of yours.
//! On the sim port, `Sim::run_for` returns the [`Fault`].

#[cfg(target_os = "none")]
mod core_state;
#[cfg(target_os = "none")]
mod handlers;
#[cfg(target_os = "none")]
pub(crate) mod overheard;

use core::fmt;
use core::panic::Location;

#[cfg(emb_isolated)]
#[doc(hidden)]
pub use crate::port::cortex_m::containment::contain_hard_fault as hard_fault_entry;
#[cfg(all(target_os = "none", not(emb_isolated)))]
#[doc(hidden)]
pub use core_state::enter_hard_fault as hard_fault_entry;
pub use emb_trace_format::FaultKind;
#[cfg(target_os = "none")]
#[doc(hidden)]
pub use handlers::act;
#[cfg(target_os = "none")]
pub use handlers::{halt, reboot, record_hard_fault, record_panic};
#[cfg(target_os = "none")]
pub(crate) use {core_state::*, handlers::stop};

use crate::lock::{Locked, masked};
#[cfg(not(target_os = "none"))]
use crate::port::stop;
use crate::trace::{self, Site};
use crate::{Error, Thread, config, port};

/// Why the kernel stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The call that went wrong, where the build keeps call sites.
    pub location: Option<&'static Location<'static>>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel fault: {}", self.kind.name())?;
        self.location.map_or(Ok(()), |at| write!(f, " at {at}"))
    }
}

/// Stops the system for what the caller did.
#[inline(always)]
pub(crate) fn raise(kind: FaultKind, site: Site) -> ! {
    #[cfg(emb_isolated)]
    crate::partition::fault_caller(kind, site);
    blame(kind, None, site)
}

/// Stops the system for what the caller did, or a thread whose registers the port has saved.
#[cold]
#[inline(never)]
pub(crate) fn blame(kind: FaultKind, switched_out: Option<&'static Thread>, site: Site) -> ! {
    // Never unmasked again, so nothing runs between the event and the stop.
    port::mask_for_good();
    stop(record(kind, site), switched_out)
}

/// Makes the fault the last event of the trace.
pub(crate) fn record(kind: FaultKind, site: Site) -> Fault {
    masked(|lock| trace::fault(lock, kind, 0, site.id(lock)));
    Fault {
        kind,
        location: site.location(),
    }
}

/// Faults in a checked build, and is `error` in a release build.
#[inline(always)]
pub(crate) fn misuse(kind: FaultKind, error: Error, site: Site) -> Error {
    core::hint::cold_path();
    if config::CHECKED {
        raise(kind, site)
    } else {
        error
    }
}

/// [`misuse`] that follows from what `threads` have done. If one is of another partition than the
/// caller, it is only the error: a partition's doing must not become someone else's fault.
#[inline(always)]
pub(crate) fn misuse_by(
    lock: Locked<'_>,
    threads: impl IntoIterator<Item = &'static Thread>,
    (kind, error): (FaultKind, Error),
    site: Site,
) -> Error {
    if cfg!(emb_isolated) && threads.into_iter().any(|it| it.is_foreign(lock)) {
        return error;
    }
    misuse(kind, error, site)
}

/// Misuse by an argument that is not allowed.
#[inline(always)]
pub(crate) fn bad_argument(site: Site) -> Error {
    misuse(FaultKind::ApiArgument, Error::Invalid, site)
}

/// Misuse by a call from the wrong context.
#[inline(always)]
pub(crate) fn bad_context(site: Site) -> Error {
    misuse(FaultKind::ApiContext, Error::Denied, site)
}
