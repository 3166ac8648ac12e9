//! The kernel's trace: what it records, and what an application can add.
//!
//! Without the `trace` feature, everything here compiles to nothing.

mod ids;
mod marks;

#[cfg(not(feature = "trace"))]
mod absent;
#[cfg(not(feature = "trace"))]
pub(crate) use absent::*;

#[cfg(all(feature = "trace", target_os = "none"))]
mod aftermath;
#[cfg(all(feature = "trace", target_os = "none"))]
pub(crate) use aftermath::*;
#[cfg(feature = "trace")]
mod restate;
#[cfg(feature = "trace")]
mod service;
#[cfg(feature = "trace")]
mod setters;
#[cfg(feature = "trace")]
mod tracer;
#[cfg(feature = "trace")]
pub use tracer::attach;
#[cfg(feature = "trace")]
pub(crate) use {
    restate::{deadline_leaves, list_untraced, restate_queue, restate_timer},
    service::*,
    setters::*,
    tracer::*,
};

pub use emb_trace_format::Classes;
#[doc(hidden)]
pub use emb_trace_format::Label;
pub(crate) use ids::{Site, Traced};
#[doc(hidden)]
pub use marks::benchmark;
pub use marks::{Span, critical, value};

/// The classes of event that this build can record.
pub const COMPILED: Classes = if cfg!(feature = "trace") {
    Classes::ALL.without(crate::config::TRACE_CLASSES_LEFT_OUT)
} else {
    Classes::NONE
};

/// Records only `classes` from now on, and [`Classes::THREAD`] if any other is on.
/// The tools show the rest as not recorded.
pub fn set_classes(classes: Classes) {
    #[cfg(feature = "trace")]
    crate::lock::masked(|lock| tracer(lock).recorder.set_classes(classes));
    let _ = classes;
}

/// Runs the body of an interrupt handler, and records its entry and exit unless something already does.
#[inline(always)]
pub fn interrupt(handler: impl FnOnce()) {
    crate::temporal::interrupt(
        #[inline(always)]
        || traced_interrupt(handler),
    );
}

#[inline(always)]
fn traced_interrupt(handler: impl FnOnce()) {
    #[cfg(feature = "trace")]
    if crate::port::is_above_ceiling(crate::port::exception()) {
        return handler();
    }
    #[cfg(feature = "trace")]
    let entered = crate::lock::masked(enter_once);
    handler();
    #[cfg(feature = "trace")]
    if let Some(entered) = entered {
        crate::lock::masked(|lock| entered.exit(lock));
    }
}

/// Keeps the flight recorder as it is, for a debugger or a crash record to read much later.
/// A live reader still gets every event. See also [`WorkQueue::freeze_trace_above`](crate::WorkQueue::freeze_trace_above).
pub fn freeze() {
    crate::lock::masked(|lock| set_frozen(lock, true));
}

/// Lets the flight recorder overwrite its events again.
pub fn thaw() {
    crate::lock::masked(|lock| set_frozen(lock, false));
}

/// Lets a reader trust every event so far. The kernel does this by itself within 100 ms, so call
/// it only before the trace is cut off, as by a reset or the end of an emulator's run.
pub fn flush() {
    crate::lock::masked(|lock| {
        crate::kernel::boot(lock);
        seal(lock);
    });
}
