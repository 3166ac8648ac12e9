//! What happens when the kernel cannot go on, or is misused.

use core::panic::Location;

use emb_trace_format::Event;
pub use emb_trace_format::FaultKind;

use crate::lock::masked;
use crate::trace::{self, Site};
use crate::{Error, config, port};

/// Why the kernel stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The call that went wrong, where the build keeps call sites.
    pub location: Option<&'static Location<'static>>,
}

/// Stops the system.
#[cold]
pub(crate) fn raise(kind: FaultKind, site: Site) -> ! {
    // Never unmasked again, so nothing runs between the event and the stop.
    port::mask();
    port::stop(record(kind, site))
}

/// Makes the fault the last event of the trace.
pub(crate) fn record(kind: FaultKind, site: Site) -> Fault {
    masked(|lock| {
        trace::record(lock, || Event::Fault {
            kind,
            address: 0,
            site: site.id(lock),
        });
        trace::seal(lock);
    });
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
