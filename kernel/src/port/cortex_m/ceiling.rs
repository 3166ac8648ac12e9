//! The lock as a BASEPRI ceiling, in a build with `EMB_CEILING`.
//!
//! A handler above the ceiling may have interrupted the lock's holder, so taking the lock there
//! faults in every build.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cpu;
use crate::config::CEILING;
use crate::fault::{self, FaultKind};
use crate::trace::Site;

const FIRST_CONFIGURABLE: u32 = 4;
const FIRST_INTERRUPT: u32 = 16;
/// A byte for each exception from the first configurable one, and for each interrupt.
const SYSTEM_PRIORITIES: *mut u8 = 0xe000_ed18_usize as _;
const INTERRUPT_PRIORITIES: *mut u8 = 0xe000_e400_usize as _;

/// The code that was interrupted will never go on, so fault handlers may take the lock.
static STOPPING: AtomicBool = AtomicBool::new(false);

fn priority_register(exception: u32) -> *mut u8 {
    match exception.checked_sub(FIRST_INTERRUPT) {
        Some(interrupt) => INTERRUPT_PRIORITIES.wrapping_add(interrupt as usize),
        None => SYSTEM_PRIORITIES.wrapping_add((exception - FIRST_CONFIGURABLE) as usize),
    }
}

/// Whether the lock lets `exception` through. Zero is a thread.
#[inline(always)]
pub(crate) fn is_above_ceiling(exception: u32) -> bool {
    match exception {
        0 => false,
        1..FIRST_CONFIGURABLE => true,
        // SAFETY: the register can be read for every exception number.
        _ => (unsafe { priority_register(exception).read_volatile() }) < CEILING,
    }
}

/// Lowers an exception that is the kernel's to the ceiling, if it is above it.
pub(crate) fn bring_under_ceiling(exception: u32) {
    if is_above_ceiling(exception) {
        // SAFETY: the caller owns the exception.
        unsafe { priority_register(exception).write_volatile(CEILING) };
    }
}

/// What BASEPRI was.
pub(crate) struct Mask(u32);

#[inline(always)]
pub(crate) fn mask() -> Mask {
    if is_above_ceiling(cpu::exception()) && !STOPPING.load(Relaxed) {
        fault::raise(FaultKind::ApiContext, Site::NONE);
    }
    let before;
    // SAFETY: masking breaks nothing. A Cortex-M7 r0p1 can take one more interrupt after a write
    // that raises BASEPRI, unless PRIMASK is set around it.
    unsafe {
        asm!(
            "mrs {before}, basepri", "mrs {all}, primask", "cpsid i", "msr basepri_max, {ceiling}", "msr primask, {all}",
            before = out(reg) before, all = out(reg) _, ceiling = in(reg) u32::from(CEILING),
            options(nostack, preserves_flags),
        );
    }
    Mask(before)
}

#[inline(always)]
pub(crate) fn restore(before: Mask) {
    // SAFETY: it ends the section that `mask` began.
    unsafe { asm!("msr basepri, {}", in(reg) before.0, options(nostack, preserves_flags)) };
}

/// Masks every interrupt, because the system is stopping.
pub(crate) fn mask_for_good() {
    cpu::mask_in_handler();
    STOPPING.store(true, Relaxed);
}
