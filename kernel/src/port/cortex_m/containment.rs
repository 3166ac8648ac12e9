//! Turns a fault of the core in a partition's code into that partition's fault.
//!
//! MemManage, BusFault and UsageFault are enabled, because debuggers halt at a HardFault, but they
//! share its handler: a breakpoint instruction still arrives there. They are as urgent as any
//! interrupt and win a tie, so nothing runs before them. The handler only notes the cause and returns
//! into the kernel, as SVC does. The partition is stopped from there, under the usual lock.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::Cell;
use core::ptr;

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use emb_trace_format::FaultKind;

use super::mpu;
use super::switch::{Registers, UNPRIVILEGED, push_frame};
use crate::kernel::kernel;
use crate::lock::{in_fault, locked};
use crate::partition::tables::Line;
use crate::partition::{self, Report};
use crate::trace::Site;

const FAULT_PRIORITIES: *mut u32 = 0xe000_ed18_usize as _;
const HANDLER_STATE: *mut u32 = 0xe000_ed24_usize as _;
const FAULT_STATUS: *mut u32 = 0xe000_ed28_usize as _;
const HARD_FAULT_STATUS: *mut u32 = 0xe000_ed2c_usize as _;
const MEMORY_ADDRESS: *const u32 = 0xe000_ed34_usize as _;
const BUS_ADDRESS: *const u32 = 0xe000_ed38_usize as _;
const FLOAT_CONTROL: *mut u32 = 0xe000_ef34_usize as _;

/// In SHCSR.
const FAULTS_AND_SVC_PENDING: u32 = 0b1111 << 12 | 0b11 << 20;
const SEPARATE_HANDLERS: u32 = 0b111 << 16;
const SECURE_FAULT_HANDLER: u32 = 1 << 19;
/// In FPCCR.
const LAZY_STACKING: u32 = 1 << 30;
const CLEAR_ON_RETURN: u32 = 1 << 28;
/// In CFSR.
const MEMORY_FAULT: u32 = 0xff;
const BUS_FAULT: u32 = 0xff << 8;
const DATA_VIOLATION: u32 = 1 << 1;
const MEMORY_ADDRESS_VALID: u32 = 1 << 7;
const BUS_ADDRESS_VALID: u32 = 1 << 15;
const STACK_LIMIT_HIT: u32 = 1 << 20;
const NO_FRAME: u32 = 0b11 << 3 | 0b11 << 11 | STACK_LIMIT_HIT;
/// In EXC_RETURN.
const THREAD_MODE: u32 = 1 << 3;

unsafe extern "C" {
    /// The fault handler macros define it, with the HardFault handler that comes here.
    static emb_needs_fault_handlers__add_emb_fault_handlers_to_your_firmware: u8;
}

global_asm!(
    ".section .text.MemoryManagement, \"ax\", %progbits",
    ".irp fault, MemoryManagement, BusFault, UsageFault",
    ".global \\fault",
    ".type \\fault, %function",
    ".thumb_func",
    "\\fault:",
    ".endr",
    "ldr r0, =HardFault",
    "bx r0",
    ".ltorg",
);

/// Turns protection on, for partitions that have at most `windows` each.
pub(crate) fn start_protection(windows: usize) {
    core::hint::black_box(
        &raw const emb_needs_fault_handlers__add_emb_fault_handlers_to_your_firmware,
    );
    // SAFETY: interrupts are masked. A lazy save could fault in the kernel, on a partition's stack.
    unsafe {
        FAULT_PRIORITIES.write_volatile(0);
        HANDLER_STATE.write_volatile(
            HANDLER_STATE.read_volatile() & !SECURE_FAULT_HANDLER | SEPARATE_HANDLERS,
        );
        FLOAT_CONTROL
            .write_volatile(FLOAT_CONTROL.read_volatile() & !LAZY_STACKING | CLEAR_ON_RETURN);
    }
    mpu::start(windows);
}

// SAFETY: the description has it from the device's own enumeration.
unsafe impl InterruptNumber for &Line {
    fn number(self) -> u16 {
        self.number
    }
}

/// Lets an interrupt come that is delivered to a partition.
pub(crate) fn unmask_line(line: &Line) {
    super::mask::bring_under_ceiling(16 + u32::from(line.number));
    // SAFETY: its handler is the kernel's `deliver`, which no critical section relies on holding off.
    unsafe { NVIC::unmask(line) };
}

/// Whether a fault with this CFSR came with an address.
pub(crate) fn has_fault_address(status: u32) -> bool {
    status & (MEMORY_ADDRESS_VALID | BUS_ADDRESS_VALID) != 0
}

/// The start of the HardFault handler. A fault that is the kernel's goes on to `enter_hard_fault`.
///
/// # Safety
///
/// As for that function, whose argument is in r0.
#[unsafe(naked)]
pub unsafe extern "C" fn contain_hard_fault() -> ! {
    naked_asm!(
        "mrs r1, control",
        "and r1, r1, lr, lsr #3",
        "tst r1, #{unprivileged}",
        "beq 2f",
        "bl {contain}",
        "bx r0",
        // The main stack may be spent, so it is used only for what the MPU has stopped.
        "2:",
        "ldr r1, ={status}",
        "ldr r1, [r1]",
        "cmp r1, #{denied}",
        "bne 3f",
        "push {{r0, lr}}",
        "bl {lift}",
        "mov r1, r0",
        "pop {{r0, lr}}",
        "cbz r1, 3f",
        "bx lr",
        "3:",
        "b {fatal}",
        ".ltorg",
        unprivileged = const {
            assert!(THREAD_MODE >> 3 == UNPRIVILEGED);
            UNPRIVILEGED
        },
        status = const 0xe000_ed28_u32,
        denied = const DATA_VIOLATION | MEMORY_ADDRESS_VALID,
        contain = sym contain,
        lift = sym lift,
        fatal = sym crate::fault::enter_hard_fault,
    )
}

/// Reads the status, and clears it for the next fault.
fn take_status() -> u32 {
    // SAFETY: the registers exist, and writing their bits back clears them.
    unsafe {
        HARD_FAULT_STATUS.write_volatile(HARD_FAULT_STATUS.read_volatile());
        let status = FAULT_STATUS.read_volatile();
        FAULT_STATUS.write_volatile(status);
        status
    }
}

/// Whether privileged code only wrote to a read-only window, and can try again.
extern "C" fn lift() -> bool {
    // SAFETY: the status says that the register is valid, and the fault was not a partition's.
    let lifted = unsafe { mpu::lift_window(MEMORY_ADDRESS.read_volatile() as usize) };
    if lifted {
        take_status();
    }
    lifted
}

/// What the handler leaves at the top of the kernel stack.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
struct Cause {
    status: u32,
    pc: u32,
    address: u32,
}

/// Makes the faulting thread go on in [`faulted`], and returns the EXC_RETURN for that.
extern "C" fn contain() -> u32 {
    // SAFETY: the registers exist. If a frame could not be pushed, what caused that is still pending.
    let (memory_address, bus_address) = unsafe {
        HANDLER_STATE.write_volatile(HANDLER_STATE.read_volatile() & !FAULTS_AND_SVC_PENDING);
        (MEMORY_ADDRESS.read_volatile(), BUS_ADDRESS.read_volatile())
    };
    let (status, frame) = (take_status(), cortex_m::register::psp::read());
    let address = match status {
        _ if status & MEMORY_ADDRESS_VALID != 0 => memory_address,
        _ if status & BUS_ADDRESS_VALID != 0 => bus_address,
        _ => 0,
    };
    let enter = |lock: crate::lock::Locked<'_>| {
        let state = kernel(lock).current.get().state(lock);
        let Registers {
            user_psp,
            kernel_top,
            kernel_limit,
            ..
        } = &state.registers;
        let is_own = |it: &partition::Partition| it.description.memory.holds(frame as usize, 32);
        let has_frame = status & NO_FRAME == 0 && state.home.partition.get().is_some_and(is_own);
        user_psp.set(if has_frame { frame } else { 0 });
        let place = kernel_top.get() as usize - size_of::<Cause>();
        // SAFETY: the frame was checked above. The thread was in no call, so its kernel stack is free
        // from there down, and it runs privileged only once it is on that stack.
        unsafe {
            let pc = if has_frame {
                (frame as *const u32).add(6).read_volatile()
            } else {
                0
            };
            ptr::with_exposed_provenance_mut::<Cause>(place).write(Cause {
                status,
                pc,
                address,
            });
            let entry: extern "C" fn(&Cause) -> ! = faulted;
            asm!(
                "msr psplim, {limit}", "msr psp, {frame}", "msr control, {privileged}",
                limit = in(reg) Cell::get(kernel_limit),
                frame = in(reg) push_frame(place, 32, entry as usize, place),
                privileged = in(reg) 0,
                options(nostack, preserves_flags),
            );
        }
    };
    // SAFETY: the fault interrupted unprivileged code.
    unsafe { in_fault(enter) };
    super::first_exception_return()
}

extern "C" fn faulted(
    &Cause {
        status,
        pc,
        address,
    }: &Cause,
) -> ! {
    locked(|lock| {
        let thread = kernel(lock).current.get();
        let guard = thread
            .state(lock)
            .stack
            .get()
            .bottom
            .addr()
            .next_multiple_of(mpu::GRANULE);
        let hit_guard = (guard..guard + mpu::GRANULE).contains(&(address as usize));
        let kind = match status {
            _ if status & STACK_LIMIT_HIT != 0 || hit_guard => FaultKind::StackOverflow,
            _ if status & MEMORY_FAULT != 0 => FaultKind::MemoryAccess,
            _ if status & BUS_FAULT != 0 => FaultKind::BusError,
            _ => FaultKind::BadInstruction,
        };
        partition::fault_thread(
            lock,
            thread,
            Report {
                pc,
                address,
                status,
                ..Report::of(kind)
            },
        );
    });
    crate::fault::blame(FaultKind::KernelInvariant, None, Site::NONE)
}
