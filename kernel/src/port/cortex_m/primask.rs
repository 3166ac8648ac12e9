//! The lock as PRIMASK, which masks every interrupt. This is the default.

use core::arch::asm;

/// What the mask was.
pub(crate) struct Mask(u32);

#[inline(always)]
pub(crate) fn mask() -> Mask {
    let before;
    // SAFETY: masking breaks nothing. With no `nomem`, accesses cannot move across it.
    unsafe {
        asm!("mrs {}, primask", "cpsid i", out(reg) before, options(nostack, preserves_flags))
    };
    Mask(before)
}

#[inline(always)]
pub(crate) fn restore(before: Mask) {
    // SAFETY: it ends the section that `mask` began.
    unsafe { asm!("msr primask, {}", in(reg) before.0, options(nostack, preserves_flags)) };
}

/// Masks every interrupt, because the system is stopping.
#[inline(always)]
pub(crate) fn mask_for_good() {
    super::cpu::mask_in_handler();
}

#[inline(always)]
pub(crate) fn is_above_ceiling(_exception: u32) -> bool {
    false
}

pub(crate) fn bring_under_ceiling(_exception: u32) {}
