//! The context switch.
//!
//! A switched-out thread has this at its stack pointer: r4 to r11, EXC_RETURN, s16 to s31 if it has
//! used floating point, and then the frame that the core pushed.

use core::arch::global_asm;

use emb_trace_format::descriptor::STACK_FILL;

use crate::fault::{self, FaultKind};
use crate::kernel::kernel;
use crate::lock::{Locked, masked_in_handler};
use crate::stack::Region;
use crate::trace::{self, Site};
use crate::{Thread, scheduler};

/// The descriptor's number for that layout.
pub(crate) const SAVED_REGISTERS: u16 = 2;

macro_rules! pend_sv {
    (save: [$($save:literal),+], load: [$($load:literal),+]) => {
        global_asm!(
            ".section .text.PendSV, \"ax\", %progbits",
            ".global PendSV",
            ".type PendSV, %function",
            ".thumb_func",
            "PendSV:",
            "mrs r0, psp",
            $($save,)+
            "bl {switch}",
            $($load,)+
            "msr psp, r0",
            "bx lr",
            ".size PendSV, . - PendSV",
            switch = sym switch,
        );
    };
}

#[cfg(emb_baseline)]
pend_sv! {
    save: ["subs r0, #36", "mov r1, r0", "stmia r1!, {{r4-r7}}", "mov r3, r8", "mov r4, r9",
        "mov r5, r10", "mov r6, r11", "mov r7, lr", "stmia r1!, {{r3-r7}}"],
    load: ["mov r1, r0", "adds r0, #16", "ldmia r0!, {{r3-r7}}", "mov r8, r3", "mov r9, r4",
        "mov r10, r5", "mov r11, r6", "mov lr, r7", "ldmia r1!, {{r4-r7}}"]
}

#[cfg(not(any(emb_baseline, emb_mainline_extras)))]
pend_sv! {
    save: [".arch armv7-m", "stmdb r0!, {{r4-r11, lr}}"],
    load: ["ldmia r0!, {{r4-r11, lr}}"]
}

// Touching the high registers also makes the core finish its lazy save of the low ones.
#[cfg(emb_mainline_extras)]
pend_sv! {
    save: [".arch armv7e-m", ".fpu fpv4-sp-d16", "tst lr, #16", "it eq", "vstmdbeq r0!, {{s16-s31}}",
        "stmdb r0!, {{r4-r11, lr}}"],
    load: ["ldmia r0!, {{r4-r11, lr}}", "tst lr, #16", "it eq", "vldmiaeq r0!, {{s16-s31}}"]
}

/// Takes the stack pointer of the thread that ran, and returns that of the thread to run.
extern "C" fn switch(saved: usize) -> usize {
    #[cold]
    #[inline(never)]
    fn serve_first(saved: usize) -> usize {
        trace::serve();
        masked_in_handler(|lock| exchange(lock, saved))
    }

    masked_in_handler(|lock| (!trace::wants_service(lock)).then(|| exchange(lock, saved)))
        .unwrap_or_else(|| serve_first(saved))
}

#[inline(always)]
fn exchange(lock: Locked<'_>, saved: usize) -> usize {
    let leaving = kernel(lock).current.get().state(lock);
    leaving.saved.set(saved);
    let bottom = leaving.stack.get().bottom;
    // SAFETY: a thread that has run has a stack, and this is its first word.
    if saved <= bottom.addr() || unsafe { bottom.read_volatile() } != STACK_FILL {
        overflowed(lock);
    }
    let next = scheduler::switch(lock).state(lock);
    limit_stack(next.stack.get());
    next.saved.get()
}

#[cold]
#[inline(never)]
fn overflowed(lock: Locked<'_>) -> ! {
    let leaving = kernel(lock).current.get();
    fault::blame(FaultKind::StackOverflow, Some(leaving), Site::NONE)
}

/// Lets an Armv8-M core fault before a thread writes below `stack`. It leaves room for what PendSV
/// saves, which the core does not check.
#[inline(always)]
pub(super) fn limit_stack(_stack: Region) {
    #[cfg(emb_v8m)]
    // SAFETY: handlers do not use the process stack, and the next thread to do so runs on this one.
    unsafe {
        core::arch::asm!("msr psplim, {}", in(reg) _stack.bottom.addr() + 40, options(nomem, nostack, preserves_flags));
    }
}

/// Returns to thread mode on the process stack, with no floating-point frame, in the security state
/// that the kernel runs in.
fn first_exception_return() -> u32 {
    #[cfg(emb_v8m)]
    {
        const SECURE: u32 = 1 << 22;
        // Only secure code is ever told that an address is secure.
        if cortex_m::asm::tt(switch as *const () as *mut u32) & SECURE == 0 {
            return 0xffff_ffbc;
        }
    }
    0xffff_fffd
}

/// Makes `stack` look as if `thread` had been switched out at the start of its life.
pub(crate) fn prepare_thread(thread: &'static Thread, stack: Region) -> usize {
    const WORDS: usize = 17;
    const THUMB: u32 = 1 << 24;
    let main: extern "C-unwind" fn(&'static Thread) -> ! = Thread::main;
    let frame = stack.bottom.wrapping_add(stack.bytes / 4 - WORDS);
    // SAFETY: a stack has at least 64 words, and this one was claimed for a thread that is not running.
    let put = |word, value| unsafe { frame.add(word).write_volatile(value) };
    put(8, first_exception_return());
    put(9, core::ptr::from_ref(thread) as u32);
    // No caller, which ends a backtrace.
    put(14, u32::MAX);
    put(15, main as usize as u32 & !1);
    put(16, THUMB);
    frame.addr()
}
