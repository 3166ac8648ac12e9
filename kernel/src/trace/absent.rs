//! The hooks of a build without tracing.

use emb_trace_format::{Event, FaultKind, ObjectId, SiteId};

use super::Site;
use crate::Thread;
use crate::lock::Locked;
use crate::object::Object;
use crate::time::Instant;
use crate::time::clock::Stamp;
use crate::time::deadline::Deadline;

macro_rules! nothing {
    ($($hook:ident($($parameter:ty),*);)+) => {$(
        #[inline(always)]
        pub(crate) fn $hook($(_: $parameter),*) {}
    )+};
}

nothing! {
    start(Locked<'_>);
    record(Locked<'_>, impl FnOnce() -> Event);
    record_at(Locked<'_>, Stamp, impl FnOnce() -> Event);
    record_with_switch(Locked<'_>, &Thread, impl FnOnce(ObjectId) -> Event);
    record_with_switch_at(Locked<'_>, Stamp, &Thread, impl FnOnce(ObjectId) -> Event);
    switch(Locked<'_>, &Thread);
    seal(Locked<'_>);
    list_untraced(Locked<'_>);
    remember_setter(Locked<'_>, &Thread, u32, Option<&Object>, Site);
    deadline_leaves(Locked<'_>, &Deadline);
    clock_checked(Locked<'_>);
    alarm(Locked<'_>, Instant);
    serve();
    fault(Locked<'_>, FaultKind, u32, SiteId);
    set_frozen(Locked<'_>, bool);
}

#[inline(always)]
pub(crate) fn service_due(_: Locked<'_>) -> Option<Instant> {
    None
}

#[inline(always)]
pub(crate) fn wants_service(_: Locked<'_>) -> bool {
    false
}

#[cfg(target_os = "none")]
nothing! {
    repeat_fault();
    await_reader();
}

#[cfg(target_os = "none")]
pub(crate) fn boot_number(_: Locked<'_>) -> u16 {
    0
}

#[cfg(target_os = "none")]
pub(crate) fn known_build_id(_: Locked<'_>) -> Option<u32> {
    None
}
