//! The context switch.
//!
//! A switched-out thread has this at its stack pointer: r4 to r11, EXC_RETURN, s16 to s31 if it has
//! used floating point, and then the frame that the core pushed.
//!
//! Unless there is something to trace or time to account for, the switch takes no lock: an
//! interrupt that chooses another thread meanwhile also asks for another switch.

use core::arch::global_asm;
use core::mem::offset_of;

use emb_trace_format::descriptor::STACK_FILL;

use super::{LIMIT_MARGIN, first_exception_return};
use crate::fault::{self, FaultKind};
use crate::kernel::{KERNEL, Kernel, kernel};
use crate::lock::masked;
use crate::stack::Region;
use crate::thread::ThreadState;
use crate::trace::Site;
use crate::{Thread, config, scheduler};

/// The descriptor's number for that layout.
pub(crate) const SAVED_REGISTERS: u16 = 2;

const TRACED: bool = cfg!(feature = "trace");
const _: () = assert!(
    offset_of!(Kernel, ready.top) - offset_of!(Kernel, current) == if TRACED { 12 } else { 4 },
    "PendSV loads these fields with one instruction"
);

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
            // r1: the thread that ran. r6: the one to run. r4: the one that the trace has named.
            // r5: whether the tracer wants a turn.
            ".if {baseline}",
            "ldr r7, ={kernel} + {current}",
            ".endif",
            "ldr r3, ={kernel} + {current}",
            ".if {baseline} && {traced}",
            "ldm r7!, {{r1, r4, r5, r6}}",
            ".elseif {baseline}",
            "ldm r7!, {{r1, r6}}",
            ".elseif {traced}",
            "ldm r3, {{r1, r4, r5, r6}}",
            ".else",
            "ldm r3, {{r1, r6}}",
            ".endif",
            "str r0, [r1, #{saved}]",
            "ldr r1, [r1, #{bottom}]",
            "cmp r0, r1",
            "bls 4f",
            "ldr r1, [r1]",
            ".if {baseline}",
            "ldr r2, ={fill}",
            "cmp r1, r2",
            ".else",
            "cmp r1, #{fill}",
            ".endif",
            "bne 4f",
            ".if {sliced}",
            "b 3f",
            ".elseif {traced}",
            "subs r4, r6",
            "orrs r4, r5",
            "bne 3f",
            ".endif",
            "str r6, [r3]",
            "2:",
            ".if {limited}",
            "ldr r0, [r6, #{bottom}]",
            "adds r0, #{margin}",
            ".inst.w 0xf380880b", // msr psplim, r0
            ".endif",
            "ldr r0, [r6, #{saved}]",
            $($load,)+
            "msr psp, r0",
            "bx lr",
            ".if {sliced} || {traced}",
            "3:",
            "bl {choose}",
            "mov r6, r0",
            "b 2b",
            ".endif",
            "4:",
            "bl {overflowed}",
            ".ltorg",
            ".size PendSV, . - PendSV",
            baseline = const cfg!(emb_baseline) as u8,
            limited = const cfg!(emb_v8m) as u8,
            traced = const TRACED as u8,
            sliced = const (config::TIMESLICE_US != 0 || config::ACCOUNTING) as u8,
            kernel = sym KERNEL,
            current = const offset_of!(Kernel, current),
            saved = const offset_of!(Thread, state) + offset_of!(ThreadState, saved),
            bottom = const offset_of!(Thread, state) + offset_of!(ThreadState, stack) + offset_of!(Region, bottom),
            fill = const STACK_FILL,
            margin = const LIMIT_MARGIN,
            choose = sym choose,
            overflowed = sym overflowed,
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
// With branches, a core that has no FPU or has it off never meets those instructions.
#[cfg(emb_mainline_extras)]
pend_sv! {
    save: [".arch armv7e-m", ".fpu fpv4-sp-d16", "tst lr, #16", "bne 5f", "vstmdb r0!, {{s16-s31}}", "5:",
        "stmdb r0!, {{r4-r11, lr}}"],
    load: ["ldmia r0!, {{r4-r11, lr}}", "tst lr, #16", "bne 6f", "vldmia r0!, {{s16-s31}}", "6:"]
}

extern "C" fn choose() -> &'static Thread {
    scheduler::switch()
}

extern "C" fn overflowed() -> ! {
    let leaving = masked(|lock| kernel(lock).current.get());
    fault::blame(FaultKind::StackOverflow, Some(leaving), Site::NONE)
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
