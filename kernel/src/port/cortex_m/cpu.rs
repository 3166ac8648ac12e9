//! Masking interrupts, asking for a switch, and counting cycles.

use core::arch::asm;

pub(super) const ICSR: *mut u32 = 0xe000_ed04_usize as _;
const PEND_SWITCH: u32 = 1 << 28;

/// Cores without a cache or a merging store buffer show a probe their stores in program order.
#[cfg(feature = "trace")]
pub(crate) const STORES_IN_ORDER: bool = cfg!(not(any(emb_mainline_extras, emb_v8m)));

#[inline(always)]
pub(crate) fn mask_in_handler() {
    // SAFETY: masking breaks nothing.
    unsafe { asm!("cpsid i", options(nostack, preserves_flags)) };
}

#[inline(always)]
pub(crate) fn unmask_in_handler() {
    // SAFETY: the exception could not have been taken inside anyone's masked section.
    unsafe { asm!("cpsie i", options(nostack, preserves_flags)) };
}

/// Hides that an address is a constant, which the compiler would build again for each use.
#[allow(
    clippy::pointers_in_nomem_asm_block,
    unused_mut,
    reason = "nothing follows the pointer"
)]
#[inline(always)]
pub(crate) fn keep_in_register<T>(it: &T) -> &T {
    let mut address = core::ptr::from_ref(it);
    // SAFETY: no instruction runs, so it is the same reference.
    unsafe {
        #[cfg(not(emb_baseline))]
        asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
        &*address
    }
}

/// Reads the tracer's bases, into scratch registers that the compiler avoids. It would save others instead.
#[cfg(feature = "trace")]
#[inline(always)]
pub(crate) fn load_bases(tracer: &crate::trace::Tracer) -> [u32; 2] {
    #[cfg(emb_baseline)]
    return tracer.bases.get();
    #[cfg(not(emb_baseline))]
    {
        let (first, second);
        // SAFETY: it reads that field of `tracer`.
        unsafe {
            asm!("ldrd r12, lr, [{}, #{}]", in(reg) tracer,
                const core::mem::offset_of!(crate::trace::Tracer, bases), lateout("r12") first, lateout("lr") second,
                options(pure, readonly, nostack, preserves_flags));
        }
        [first, second]
    }
}

/// The number of the active exception, or zero in a thread.
#[inline(always)]
pub(crate) fn exception() -> u32 {
    let number: u32;
    // SAFETY: it only reads a register.
    unsafe {
        asm!("mrs {}, ipsr", out(reg) number, options(pure, nomem, nostack, preserves_flags))
    };
    // SAFETY: the register has nine bits.
    unsafe { core::hint::assert_unchecked(number < 512) };
    number
}

/// BASEPRI. Unless it is zero, the interrupted code is holding switches off.
#[cfg(feature = "trace")]
#[inline(always)]
pub(crate) fn priority_mask() -> u32 {
    #[cfg(emb_baseline)]
    return 0;
    #[cfg(not(emb_baseline))]
    {
        let mask;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, basepri", out(reg) mask, options(nomem, nostack, preserves_flags)) };
        mask
    }
}

#[inline(always)]
pub(crate) fn request_switch() {
    #[cfg(emb_baseline)]
    // SAFETY: the register exists on every Cortex-M, and zeros in its other bits do nothing.
    unsafe {
        ICSR.write_volatile(PEND_SWITCH)
    };
    #[cfg(not(emb_baseline))]
    // SAFETY: it is the same store. This way its address takes one instruction to build, not two.
    unsafe {
        asm!("str {}, [{}, #0xd04]", in(reg) PEND_SWITCH, in(reg) 0xe000_e000_u32, options(nostack, preserves_flags));
    }
}

/// Makes sure that a switch which was asked for, and is not masked, comes before the next instruction.
#[inline(always)]
pub(crate) fn await_switch() {
    // SAFETY: barriers change no state. Other threads run here, hence no `nomem`.
    unsafe { asm!("dsb", "isb", options(nostack, preserves_flags)) };
}

/// Turns the cycle counter on, and returns whether the core has one.
pub(crate) fn start_cycles() -> bool {
    cfg_select! {
        emb_baseline => false,
        _ => {
            use cortex_m::peripheral::{DCB, DWT};
            const TRACE_ENABLED: u32 = 1 << 24;
            const COUNTS_CYCLES: u32 = 1;
            // Stealing the peripherals would make the firmware's own `Peripherals::take` fail.
            // SAFETY: this only sets enable bits, under the lock, and nothing relies on their being clear.
            crate::lock::masked(|_| unsafe {
                (*DCB::PTR).demcr.modify(|bits| bits | TRACE_ENABLED);
                DWT::unlock();
                (*DWT::PTR).ctrl.modify(|bits| bits | COUNTS_CYCLES);
            });
            DWT::has_cycle_counter() && DWT::cycle_counter_enabled()
        }
    }
}

#[inline(always)]
pub(crate) fn cycles() -> u32 {
    cfg_select! {
        emb_baseline => 0,
        _ => cortex_m::peripheral::DWT::cycle_count(),
    }
}
