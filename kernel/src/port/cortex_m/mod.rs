//! The Cortex-M port.
//!
//! Threads run privileged on the process stack. Handlers keep the main stack, so a thread's stack
//! holds at most one exception frame. The lock is PRIMASK, or BASEPRI under `EMB_CEILING`.
//!
//! Every switch happens in PendSV, which has the lowest priority: it runs once no other handler does
//! and the lock is released. The kernel only chooses a thread and pends it. No other exception is
//! the kernel's, and `main` becomes the idle thread, so starting needs none either.
//!
//! The isolated profile has a switch of its own, and also takes SVC and the start of HardFault.

#[cfg(emb_isolated)]
pub(crate) mod containment;
pub(crate) mod cpu;
pub(crate) mod image;
#[cfg_attr(emb_ceiling, path = "ceiling.rs")]
#[cfg_attr(not(emb_ceiling), path = "primask.rs")]
pub(crate) mod mask;
#[cfg(emb_isolated)]
mod mpu;
#[cfg_attr(emb_isolated, path = "isolated.rs")]
pub(crate) mod switch;
pub(crate) mod systick;
#[cfg(feature = "trace")]
pub(crate) mod vectors;

use core::arch::asm;

use cortex_m::asm::{nop, wfi};

use crate::scheduler::{self, IDLE_STACK};
use crate::time::{self, Instant};

/// SHPR3, which Armv6-M can only write as a word. PendSV's priority is its third byte.
const SYSTEM_PRIORITIES: *mut u32 = 0xe000_ed20_usize as _;

/// An Armv8-M core checks the stack's limit, but not for what PendSV itself saves.
const LIMIT_MARGIN: usize = 40;

/// Starts the threads, and unmasks interrupts. The core sleeps whenever no thread is ready.
pub fn run() -> ! {
    become_idle(wfi)
}

/// Like [`run`], but the core never sleeps. That suits an emulator, or a chip whose debug port stops in sleep.
pub fn run_without_sleep() -> ! {
    become_idle(nop)
}

/// Like [`run`], but `sleep` chooses how to sleep, given when the clock must next interrupt.
///
/// It runs on the idle stack with interrupts masked, so the deadline cannot change under it. It
/// should end in `wfi`, which a masked interrupt still ends, and must leave the clock counting.
pub fn run_with_idle(mut sleep: impl FnMut(Instant)) -> ! {
    // Not the lock: an interrupt that a BASEPRI ceiling masks would not end the sleep.
    become_idle(|| cortex_m::interrupt::free(|_| sleep(time::next_deadline())))
}

#[inline(always)]
fn become_idle<Idle: FnMut()>(mut idle: Idle) -> ! {
    extern "C" fn idle_thread<Idle: FnMut()>(idle: &mut Idle) -> ! {
        scheduler::start();
        cpu::unmask_in_handler();
        loop {
            idle();
        }
    }

    if cpu::exception() != 0 {
        crate::fault::raise(
            crate::fault::FaultKind::ApiContext,
            crate::trace::Site::NONE,
        );
    }
    // PendSV must not come before there is a process stack.
    cpu::mask_in_handler();
    // No sooner, since a HAL that starts a second core from `main` gives it the table in use.
    #[cfg(feature = "trace")]
    vectors::trace_interrupts();
    scheduler::prepare();
    // SAFETY: the register exists on every Cortex-M, and interrupts are masked.
    unsafe { SYSTEM_PRIORITIES.write_volatile(SYSTEM_PRIORITIES.read_volatile() | 0xff << 16) };
    let stack = IDLE_STACK.region();
    limit_stack(stack);
    // SAFETY: `prepare` lets only one call get here, so the idle stack is unused. The main stack keeps
    // what is on it, `idle` included. Writing CONTROL drops `main`'s floating-point state, which is dead.
    unsafe {
        asm!(
            "msr psp, {top}",
            "msr control, {process_stack}",
            "isb",
            "mov lr, r1",
            "bx r2",
            top = in(reg) stack.bottom.addr() + stack.bytes,
            process_stack = in(reg) 2,
            in("r0") &raw mut idle,
            // No caller, which ends a backtrace.
            in("r1") u32::MAX,
            // Named, or the compiler could choose the link register.
            in("r2") idle_thread::<Idle> as extern "C" fn(&mut Idle) -> !,
            options(noreturn),
        )
    }
}

/// Lets an Armv8-M core fault before the first thread writes below `stack`. PendSV sets the later limits.
#[inline(always)]
fn limit_stack(_stack: crate::stack::Region) {
    #[cfg(emb_v8m)]
    // SAFETY: handlers do not use the process stack, and the next thread to do so runs on this one.
    unsafe {
        asm!("msr psplim, {}", in(reg) _stack.bottom.addr() + LIMIT_MARGIN, options(nomem, nostack, preserves_flags));
    }
}

/// Returns to thread mode on the process stack, with no floating-point frame, in the security state
/// that the kernel runs in.
fn first_exception_return() -> u32 {
    #[cfg(emb_v8m)]
    {
        const SECURE: u32 = 1 << 22;
        // Only secure code is ever told that an address is secure.
        if cortex_m::asm::tt(first_exception_return as *const () as *mut u32) & SECURE == 0 {
            return 0xffff_ffbc;
        }
    }
    0xffff_fffd
}

#[doc(hidden)]
#[macro_export]
macro_rules! __interrupt {
    ($(#[$meta:meta])* $visibility:vis fn $name:ident() $body:block) => {
        const _: () = {
            $(#[$meta])*
            #[allow(non_snake_case)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                // A name that the device lacks would link, and never be called.
                let _ = interrupt::$name;
                $crate::trace::interrupt(|| $body)
            }
        };
    };
}
