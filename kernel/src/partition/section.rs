//! The implementation of `critical_section` in this profile.
//!
//! The usual one masks interrupts, which the core silently ignores in unprivileged code. A partition's
//! code runs only in its own threads, so there a section is a mutex that those share. It holds up no
//! other partition, and no interrupt.
#![allow(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use cortex_m::register::primask;
use critical_section::RawRestoreState;
use emb_kernel_macros::gate;

use super::gate::Caller;
use crate::object::Object;
use crate::sync::ownership;
use crate::time::Timeout;
use crate::trace::Site;
use crate::{Context, context, port};

/// Of privileged sections. The state that callers keep is of no use, since a feature sets its type.
static DEPTH: AtomicUsize = AtomicUsize::new(0);
static WAS_UNMASKED: AtomicBool = AtomicBool::new(false);

struct Section;
critical_section::set_impl!(Section);

// SAFETY: privileged sections mask interrupts. Those of a partition exclude its other threads, and
// nothing else can reach its statics.
unsafe impl critical_section::Impl for Section {
    unsafe fn acquire() -> RawRestoreState {
        if port::is_unprivileged() {
            enter(Caller::NONE, context::Caller::NONE, Site::NONE);
        } else {
            let was_unmasked = primask::read().is_active();
            cortex_m::interrupt::disable();
            if DEPTH.fetch_add(1, Relaxed) == 0 {
                WAS_UNMASKED.store(was_unmasked, Relaxed);
            }
        }
        RawRestoreState::default()
    }

    unsafe fn release(_: RawRestoreState) {
        if port::is_unprivileged() {
            leave(Caller::NONE, context::Caller::NONE, Site::NONE);
        } else if DEPTH.fetch_sub(1, Relaxed) == 1 && WAS_UNMASKED.load(Relaxed) {
            // SAFETY: they were enabled when the outermost section began.
            unsafe { cortex_m::interrupt::enable() };
        }
    }
}

/// Without link-time optimisation, the linker may take another implementation and say nothing.
pub(super) fn check_is_ours() {
    critical_section::with(|_| {
        assert!(
            DEPTH.load(Relaxed) != 0,
            "the kernel implements critical sections here; remove the feature critical-section-single-core"
        );
    });
}

fn mutex(partition: Caller) -> Option<&'static Object> {
    partition.0.map(|it| &it.section)
}

#[gate]
fn enter(partition: Caller, thread: context::Caller, site: Site) {
    let cx = Context::new(thread.0);
    // Trying first is what lets a thread in that holds the scheduler lock.
    if let Some(mutex) = mutex(partition)
        && ownership::acquire(mutex, &cx, Timeout::NoWait, site).is_err()
    {
        ownership::reacquire(mutex, &cx, site);
    }
}

#[gate]
fn leave(partition: Caller, thread: context::Caller, site: Site) {
    if let Some(mutex) = mutex(partition) {
        ownership::unlock(mutex, thread, site);
    }
}
