//! The context switch and the system call of the isolated profile.
//!
//! A partition's thread has two stacks. Its own code runs unprivileged on the one that the
//! application gave it; the kernel runs privileged on one in kernel memory, still in thread mode, so
//! a call can block and be preempted. SVC moves between them, in whichever direction applies.
//!
//! Another thread of the partition can write the first stack at any time. So the core never runs
//! privileged on it, and the switch keeps a thread's registers in its record instead.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::Cell;
use core::mem::offset_of;
use core::ops::Range;
use core::ptr;

use super::{cpu, mpu};
use crate::kernel::{KERNEL, Kernel};
use crate::lock::masked;
use crate::partition::gate;
use crate::stack::Region;
use crate::thread::ThreadState;
use crate::{Thread, scheduler};

/// The descriptor's number for the layout of [`Registers`].
pub(crate) const SAVED_REGISTERS: u16 = 3;

pub(super) const UNPRIVILEGED: u32 = 1;
/// In EXC_RETURN.
pub(super) const BASIC_FRAME: u32 = 1 << 4;
const THUMB: u32 = 1 << 24;
const FRAME_BYTES: usize = 32;
const FLOAT_FRAME_BYTES: usize = 104;
/// The word of such a frame that holds FPSCR.
const FLOAT_STATUS: usize = 24;

/// What the port keeps of a thread. The assembly relies on the order.
#[repr(C)]
pub(crate) struct Registers {
    psp: Cell<u32>,
    psplim: Cell<u32>,
    control: Cell<u32>,
    r4_to_r11: [Cell<u32>; 8],
    exception_return: Cell<u32>,
    /// The frame of the unprivileged code that made the latest call, or zero if none is running.
    pub(super) user_psp: Cell<u32>,
    user_exception_return: Cell<u32>,
    s16_to_s31: [Cell<u32>; 16],
    user_limit: Cell<u32>,
    /// Where the kernel stack starts for a call, which is below the frames that led to [`run_unprivileged`].
    pub(super) kernel_top: Cell<u32>,
    pub(super) kernel_limit: Cell<u32>,
    kernel_end: Cell<u32>,
    regions: Cell<[[u32; 2]; 2]>,
}

impl Registers {
    pub(crate) const fn new() -> Self {
        Self {
            psp: Cell::new(0),
            psplim: Cell::new(0),
            control: Cell::new(0),
            r4_to_r11: [const { Cell::new(0) }; _],
            exception_return: Cell::new(0),
            user_psp: Cell::new(0),
            user_exception_return: Cell::new(u32::MAX),
            s16_to_s31: [const { Cell::new(0) }; _],
            user_limit: Cell::new(0),
            kernel_top: Cell::new(0),
            kernel_limit: Cell::new(0),
            kernel_end: Cell::new(0),
            regions: Cell::new([[0; 2]; 2]),
        }
    }

    pub(crate) fn set_kernel_stack(&self, stack: Range<usize>) {
        self.kernel_limit.set(stack.start as u32);
        self.kernel_end.set(stack.end as u32);
    }
}

pub(super) const REGISTERS: usize = offset_of!(Thread, state) + offset_of!(ThreadState, registers);
static ZEROS: [u32; 32] = [0; _];

// A thread in a call has its floating-point state pending in `user_exception_return`. The
// registers are cleared once they are saved, so that the next thread learns nothing from them.
global_asm!(
    ".section .text.PendSV, \"ax\", %progbits",
    ".arch armv8-m.main",
    ".fpu fpv5-sp-d16",
    ".global PendSV",
    ".type PendSV, %function",
    ".thumb_func",
    "PendSV:",
    "ldr r0, ={kernel} + {current}",
    "ldr r0, [r0]",
    "addw r0, r0, #{registers}",
    "mrs r1, psp",
    "mrs r2, psplim",
    "mrs r3, control",
    "stmia r0!, {{r1-r11, lr}}",
    "ldr r1, [r0, #4]",
    "and r1, lr",
    "tst r1, #{basic}",
    "bne 2f",
    "adds r0, #8",
    "vstmia r0, {{s16-s31}}",
    "ldr r0, ={zeros}",
    "vldmia r0, {{s0-s31}}",
    "2:",
    "bl {choose}",
    "ldmia r0!, {{r1-r11, lr}}",
    "msr psplim, r2",
    "msr psp, r1",
    "msr control, r3",
    "ldr r1, [r0, #4]",
    "and r1, lr",
    "tst r1, #{basic}",
    "beq 3f",
    "bx lr",
    "3:",
    "adds r0, #8",
    "vldmia r0, {{s16-s31}}",
    "bx lr",
    ".ltorg",
    ".size PendSV, . - PendSV",

    ".global SVCall",
    ".type SVCall, %function",
    ".thumb_func",
    "SVCall:",
    ".cfi_sections .debug_frame",
    ".cfi_startproc",
    "ldr r0, ={kernel} + {current}",
    "ldr r0, [r0]",
    "mrs r1, control",
    "lsls r2, r1, #31",
    "beq 2f",
    // Into the kernel: return to `serve` through a new frame on the kernel stack.
    "mrs r2, psp",
    "strd r2, lr, [r0, #{user_psp}]",
    "ldrd r0, r3, [r0, #{kernel_top}]",
    "ldr r2, =4f",
    "mov r12, #{thumb}",
    "strd r2, r12, [r0, #-8]",
    "subs r0, #{frame}",
    "subs r1, #1",
    "orr lr, #{basic}",
    "msr psplim, r3",
    "msr psp, r0",
    "msr control, r1",
    "bx lr",
    // Out of it: return through the frame that the caller left.
    "2:",
    "ldrd r2, lr, [r0, #{user_psp}]",
    "cbz r2, 3f",
    "ldr r3, [r0, #{user_limit}]",
    "adds r1, #1",
    "msr psplim, r3",
    "msr psp, r2",
    "msr control, r1",
    "bx lr",
    // Privileged code has made an SVC of its own.
    "3:",
    "udf #0",
    ".ltorg",
    ".cfi_endproc",
    ".size SVCall, . - SVCall",

    // Only a partition's thread is ever unprivileged, so the thread has one.
    ".type emb_serve, %function",
    ".thumb_func",
    "emb_serve:",
    "4:",
    "push {{r4-r11}}",
    "mov r0, sp",
    "ldr r1, ={kernel} + {current}",
    "ldr r1, [r1]",
    "ldr r2, [r1, #{partition}]",
    // r4 must be an entry of the table of calls.
    "ldrd r3, r12, 7f",
    "cmp r4, r3",
    "it hs",
    "cmphs r12, r4",
    "bls 6f",
    "lsls r3, r4, #30",
    "bne 6f",
    "ldr r3, [r4]",
    "5:",
    "blx r3",
    "pop {{r4-r11}}",
    "svc #0",
    "6:",
    "ldr r3, ={no_such_call}",
    "b 5b",
    ".balign 4",
    "7: .word __emb_calls_start, __emb_calls_end",
    ".ltorg",
    ".size emb_serve, . - emb_serve",
    kernel = sym KERNEL,
    current = const offset_of!(Kernel, current),
    registers = const REGISTERS,
    user_psp = const REGISTERS + offset_of!(Registers, user_psp),
    user_limit = const REGISTERS + offset_of!(Registers, user_limit),
    kernel_top = const REGISTERS + offset_of!(Registers, kernel_top),
    basic = const BASIC_FRAME,
    thumb = const THUMB,
    frame = const FRAME_BYTES,
    zeros = sym ZEROS,
    choose = sym choose,
    no_such_call = sym gate::no_such_call,
    partition = const offset_of!(Thread, state) + offset_of!(ThreadState, home.partition),
);

extern "C" fn choose() -> *const Registers {
    let next = scheduler::switch();
    crate::lock::masked_in_handler(|lock| {
        let state = next.state(lock);
        if let Some(partition) = state.home.partition.get() {
            mpu::load(lock, partition, state.registers.regions.get());
        }
        ptr::from_ref(&state.registers)
    })
}

/// Whether the caller is a partition's own code.
#[inline(always)]
pub(crate) fn is_unprivileged() -> bool {
    let control: u32;
    // SAFETY: it only reads a register.
    unsafe { asm!("mrs {}, control", out(reg) control, options(nomem, nostack, preserves_flags)) };
    control & UNPRIVILEGED != 0 && cpu::exception() == 0
}

/// Makes the system call that `registers` holds, and leaves the answer there.
#[inline(always)]
pub(crate) fn trap(registers: &gate::Registers) {
    #[unsafe(naked)]
    #[unsafe(no_mangle)]
    extern "C" fn emb_trap(registers: &gate::Registers) {
        naked_asm!(
            ".cfi_sections .debug_frame",
            ".cfi_startproc",
            "push {{r4-r11}}",
            ".cfi_def_cfa_offset 32",
            ".irp number, 4, 5, 6, 7, 8, 9, 10, 11",
            ".cfi_offset \\number, 4 * (\\number - 12)",
            ".endr",
            "ldm r0, {{r4-r11}}",
            "svc #0",
            "stm r0, {{r4-r11}}",
            "pop {{r4-r11}}",
            ".cfi_def_cfa_offset 0",
            "bx lr",
            ".cfi_endproc",
        )
    }
    emb_trap(registers);
}

/// Puts the function `$served` in the table of calls, and gives the address of its entry.
/// The linker keeps an entry only if code refers to it, so firmware has no call that it does not make.
macro_rules! call_entry {
    ($section:literal, $served:path) => {{
        let entry: usize;
        let _: $crate::partition::gate::Served = $served;
        #[allow(unsafe_code)]
        // SAFETY: it only forms an address.
        unsafe {
            core::arch::asm!(
                concat!(".pushsection ", $section, ", \"a\", %progbits"),
                ".balign 4",
                "2: .word {served}",
                ".popsection",
                "movw {entry}, :lower16:2b",
                "movt {entry}, :upper16:2b",
                served = sym $served,
                entry = out(reg) entry,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        entry
    }};
}
pub(crate) use call_entry;

/// Writes a frame below `top` from which the core starts `function` with `argument`, and returns it.
///
/// # Safety
///
/// The `bytes` below `top` are the caller's to write, and aligned to 8.
#[inline(always)]
pub(super) unsafe fn push_frame(top: usize, bytes: usize, function: usize, argument: usize) -> u32 {
    let frame = ptr::with_exposed_provenance_mut::<u32>(top - bytes);
    // SAFETY: the caller's promise. The other registers get what that memory held.
    let put = |word, value| unsafe { frame.add(word).write_volatile(value) };
    put(0, argument as u32);
    // No caller, which ends a backtrace.
    put(5, u32::MAX);
    put(6, function as u32 & !1);
    put(7, THUMB);
    if bytes == FLOAT_FRAME_BYTES {
        put(FLOAT_STATUS, 0);
    }
    frame.addr() as u32
}

/// Makes `thread` look as if it had been switched out at the start of its life, which is privileged.
pub(crate) fn prepare_thread(thread: &'static Thread, stack: Region) -> usize {
    let main: extern "C-unwind" fn(&'static Thread) -> ! = Thread::main;
    let exception_return = super::first_exception_return();
    masked(|lock| {
        let (state, mut first) = (thread.state(lock), stack.bottom.addr()..stack.top().addr());
        let registers = &state.registers;
        if let Some(partition) = state.home.partition.get() {
            let guard = first.start.next_multiple_of(mpu::GRANULE);
            registers
                .regions
                .set(mpu::around(partition.description.memory, guard));
            registers.user_limit.set((guard + mpu::GRANULE) as u32);
            first = registers.kernel_limit.get() as usize..registers.kernel_end.get() as usize;
        }
        let argument = ptr::from_ref(thread).expose_provenance();
        // SAFETY: that stack is the thread's, and the thread is not running.
        (registers.psp).set(unsafe { push_frame(first.end, FRAME_BYTES, main as usize, argument) });
        registers.psplim.set(first.start as u32);
        registers.control.set(0);
        registers.exception_return.set(exception_return);
        registers.user_psp.set(0);
        registers.user_exception_return.set(exception_return);
        ptr::from_ref(registers).addr()
    })
}

/// Runs `main` unprivileged on the application's stack of `thread`, which is the caller and a
/// partition's, with a copy of `start`. It returns at [`end_unprivileged`].
pub(crate) fn run_unprivileged<T: Copy>(
    thread: &'static Thread,
    start: T,
    main: extern "C" fn(&T) -> !,
) {
    /// The kernel keeps nothing in floating-point registers, so only the others are saved.
    #[unsafe(naked)]
    unsafe extern "C" fn descend(kernel_top: *mut u32) {
        naked_asm!(
            "push {{r3-r11, lr}}",
            "str sp, [r0]",
            "ldr r0, ={zeros}",
            "ldm r0, {{r4-r11}}",
            "svc #0",
            ".ltorg",
            zeros = sym ZEROS,
        )
    }

    let kernel_top = masked(|lock| {
        let (registers, stack) = (
            &thread.state(lock).registers,
            thread.state(lock).stack.get(),
        );
        let place = stack
            .top()
            .wrapping_byte_sub(size_of::<T>().next_multiple_of(8));
        // A thread that has used floating point keeps a frame for it, so its registers stay its own.
        let bytes = match registers.user_exception_return.get() & BASIC_FRAME {
            0 => FLOAT_FRAME_BYTES,
            _ => FRAME_BYTES,
        };
        // SAFETY: the stack is in the partition's memory, and has room above its guard.
        registers.user_psp.set(unsafe {
            place.cast::<T>().write(start);
            push_frame(
                place.addr(),
                bytes,
                main as usize,
                place.expose_provenance(),
            )
        });
        registers.kernel_top.as_ptr()
    });
    // SAFETY: the frame to return through is in place, and the cell is this thread's.
    unsafe { descend(kernel_top) };
    masked(|lock| thread.state(lock).registers.user_psp.set(0));
}

/// Makes the [`run_unprivileged`] of `thread` return.
///
/// # Safety
///
/// `thread` is the caller, in a system call whose frames need no cleaning up.
pub(crate) unsafe fn end_unprivileged(thread: &'static Thread) -> ! {
    let top = masked(|lock| thread.state(lock).registers.kernel_top.get());
    // SAFETY: `descend` pushed these there, and calls have only used the stack below.
    unsafe { asm!("mov sp, r0", "pop {{r3-r11, pc}}", in("r0") top, options(noreturn)) }
}

/// Leaves a thread that has been ended inside the lock. The switch is due, and never comes back.
pub(crate) fn abandon() -> ! {
    // SAFETY: no code after this relies on the section.
    unsafe { asm!("msr basepri, {}", "cpsie i", in(reg) 0, options(nostack)) };
    loop {
        cpu::await_switch();
    }
}
