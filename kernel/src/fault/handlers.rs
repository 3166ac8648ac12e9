//! The panic and HardFault handlers, the hooks for firmware that has its own, and the actions.
//!
//! One failure can pass through several of them: a kernel fault panics, and panic-probe ends a panic
//! in a HardFault. The first to be reached writes the record, with what those before it learned.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::panic::{Location, PanicInfo};

use cortex_m::peripheral::SCB;
use cortex_m::register::primask;
use cortex_m_rt::ExceptionFrame;
use emb_trace_format::crash::Registers;
use emb_trace_format::{FaultKind, SiteId};

use super::{Fault, Pushed, overheard};
use crate::crash::{self, Cause, Message};
use crate::kernel::kernel;
use crate::lock::{Locked, Shared, masked};
use crate::trace::{self, Site};
use crate::{Thread, port};

/// How far the failure has got. A stack that overflowed may have written over it, so each stage
/// is a number that is unlikely to be there by accident.
static STAGE: Shared<Cell<u32>> = Shared::new(Cell::new(0));
const RAISED: u32 = 0x7a15_ed01;
const RECORDED: u32 = 0x7ec0_7d02;
const ACTING: u32 = 0xac71_0903;

/// Valid at the stage `RAISED`.
static KERNEL_FAULT: Shared<Cell<Option<Blamed>>> = Shared::new(Cell::new(None));
type Blamed = (Fault, Option<&'static Thread>);

/// Hands a kernel fault to the panic handler.
#[inline(always)]
pub(crate) fn stop(fault: Fault, switched_out: Option<&'static Thread>) -> ! {
    masked(|lock| {
        if !is_recorded(lock) {
            KERNEL_FAULT.get(lock).set(Some((fault, switched_out)));
            STAGE.get(lock).set(RAISED);
        }
    });
    panic!("{fault}")
}

fn is_recorded(lock: Locked<'_>) -> bool {
    matches!(STAGE.get(lock).get(), RECORDED | ACTING)
}

/// Writes the record for `cause`, or for the kernel fault behind it, unless that has been done.
fn record(lock: Locked<'_>, mut cause: Cause<'_>, mut registers: Registers, site: SiteId) {
    if is_recorded(lock) {
        return;
    }
    let was_raised = STAGE.get(lock).replace(RECORDED) == RAISED;
    let raised = was_raised.then(|| KERNEL_FAULT.get(lock).get()).flatten();
    if let Some((Fault { kind, location }, switched_out)) = raised {
        cause = Cause::at(kind, location, Message::None);
        cause.thread = switched_out;
        if let Some(state) = switched_out.map(|thread| thread.state(lock)) {
            registers = super::switched_out(state.saved.get() as u32, state.stack.get());
        }
    }
    crash::write(lock, &cause, &registers, &|| {
        if raised.is_none() {
            let is_panic = cause.kind == FaultKind::Panic;
            let address = registers.get(Registers::PC).filter(|_| !is_panic);
            trace::fault(lock, cause.kind, address.unwrap_or(0), site);
        }
    });
}

/// Masks interrupts for good and writes the crash record. Call it from your own panic handler.
#[inline(never)]
pub fn record_panic(info: &PanicInfo<'_>) {
    #[cfg(emb_isolated)]
    crate::partition::panic_caller(info, site_of(info));
    port::mask_for_good();
    masked(|lock| {
        super::with_registers(lock, |registers| {
            let cause = Cause::at(FaultKind::Panic, info.location(), Message::Panic(info));
            record(lock, cause, registers, site_of(info).id(lock));
        });
    });
}

#[inline(always)]
fn site_of(info: &PanicInfo<'_>) -> Site {
    // SAFETY: the compiler makes every location a constant in the image.
    let constant = |at| unsafe { &*core::ptr::from_ref::<Location<'_>>(at).cast() };
    info.location().map(constant).map_or(Site::NONE, Site::at)
}

/// Writes the crash record. Call it from your own HardFault handler, with the frame that
/// cortex-m-rt gave it.
///
/// r4 to r11 are lost by then, so the backtrace may end after the faulting function.
pub fn record_hard_fault(frame: &ExceptionFrame) {
    hard_fault(core::ptr::from_ref(frame) as u32, None);
}

pub(super) fn hard_fault(frame: u32, pushed: Option<&Pushed>) {
    let was_masked = primask::read().is_inactive();
    port::mask_for_good();
    masked(|lock| {
        if is_recorded(lock) {
            return;
        }
        let stack = kernel(lock).current.get().state(lock).stack.get();
        let (mut registers, overflowed) = super::interrupted(frame, pushed, stack);
        let mut text = [0; overheard::BYTES];
        let cause = match overheard::panic(&mut text).filter(|_| was_masked) {
            Some(panic) => {
                // The status is that of the instruction with which the panic handler ended.
                (registers.cfsr, registers.hfsr) = (0, 0);
                panic
            }
            None => {
                // With the lock held, the recorder may have been half-way through an event. That
                // spoils one stretch, and must not spoil the one that tells of the fault.
                let may_hold_lock = was_masked || cfg!(emb_ceiling);
                if may_hold_lock && kernel(lock).booted.get() && STAGE.get(lock).get() != RAISED {
                    trace::seal(lock);
                }
                let kind = if overflowed {
                    FaultKind::StackOverflow
                } else {
                    FaultKind::HardFault
                };
                Cause::at(kind, None, Message::None)
            }
        };
        record(lock, cause, registers, SiteId::NONE);
    });
}

/// Runs the firmware's action. If that fails too, a reboot is all that is left.
pub fn act(action: fn() -> !) -> ! {
    if masked(|lock| STAGE.get(lock).replace(ACTING)) == ACTING {
        SCB::sys_reset();
    }
    action()
}

/// Stops with interrupts masked, and all state left for a debugger.
/// A reader that attaches later is still told of the fault.
pub fn halt() -> ! {
    port::mask_for_good();
    loop {
        trace::repeat_fault();
        cortex_m::asm::nop();
    }
}

/// Resets the chip. A reader that is listening first gets up to 250 ms to take the last events.
pub fn reboot() -> ! {
    port::mask_for_good();
    trace::await_reader();
    SCB::sys_reset()
}

/// Defines the panic handler and the HardFault handler. Both write the crash record, and then act.
///
/// ```text
/// emb::fault_handlers!();                     // halt, for a debugger
/// emb::fault_handlers!(emb::fault::reboot);
/// emb::fault_handlers!(safe_state);           // any `fn() -> !`; it runs with interrupts masked
/// ```
#[macro_export]
macro_rules! fault_handlers {
    () => {
        $crate::fault_handlers!($crate::fault::halt);
    };
    ($action:expr) => {
        $crate::hard_fault_handler!($action);
        const _: () = {
            #[panic_handler]
            fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
                $crate::fault::record_panic(info);
                $crate::fault::act($action)
            }
        };
    };
}

/// The HardFault half of [`fault_handlers!`], for firmware that has a panic handler already.
///
/// With panic-probe and the logger of `emb::rtt`, a panic is still recorded as one, with its
/// message and line.
#[macro_export]
macro_rules! hard_fault_handler {
    () => {
        $crate::hard_fault_handler!($crate::fault::halt);
    };
    ($action:expr) => {
        const _: () = {
            extern "C" fn emb_fault_action() -> ! {
                $crate::fault::act($action)
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn HardFault() -> ! {
                ::core::arch::naked_asm!(
                    ".global emb_needs_fault_handlers__add_emb_fault_handlers_to_your_firmware",
                    ".set emb_needs_fault_handlers__add_emb_fault_handlers_to_your_firmware, 0",
                    "ldr r0, ={action}",
                    "ldr r1, ={enter}",
                    "bx r1",
                    ".ltorg",
                    action = sym emb_fault_action,
                    enter = sym $crate::fault::hard_fault_entry,
                )
            }
        };
    };
}
