//! Takes the core's registers at a fault, and finds which memory is safe to read as its stack.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ops::Range;

use cortex_m::register::psp;
use emb_trace_format::crash::Registers;

use crate::port;
use crate::stack::Region;

/// The main stack that writing a record needs.
const HEADROOM: usize = 1280;
/// The innermost bytes of the main stack, which starting it afresh must not overwrite.
const KEPT: usize = 256;
const THUMB: u32 = 1 << 24;
const EXCEPTION_NUMBER: u32 = 0x1ff;
/// In EXC_RETURN.
const ON_PROCESS_STACK: u32 = 1 << 2;
const BASIC_FRAME: u32 = 1 << 4;
/// In CFSR: the core could not push its frame, or the stack limit forbade it.
const STACK_LIMIT_HIT: u32 = 1 << 20;
const NO_FRAME: u32 = 1 << 4 | 1 << 12 | STACK_LIMIT_HIT;

// cortex-m-rt's linker script defines these, and flip-link moves them.
unsafe extern "C" {
    /// Declared as the vector table has it.
    fn _stack_start();
    static _stack_end: u32;
    static _ram_start: u32;
    static _ram_end: u32;
}

/// What the core does not save itself, in the order in which the context switch has it too.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pushed {
    r4_to_r11: [u32; 8],
    lr: u32,
}

/// Pushes a word of padding and a [`Pushed`], with instructions that Armv6-M has. It spoils r2 and r3.
macro_rules! push_registers {
    () => {
        ".cfi_sections .debug_frame
        .cfi_startproc
        sub sp, #4
        mov r2, r10
        mov r3, r11
        push {{r2, r3, lr}}
        mov r2, r8
        mov r3, r9
        push {{r2, r3}}
        push {{r4-r7}}
        .cfi_def_cfa_offset 40
        .cfi_offset lr, -8
        .cfi_offset r7, -28"
    };
}

/// The body of the HardFault handler. If the main stack is spent, it starts that afresh.
///
/// # Safety
///
/// It is jumped to from the exception's vector, with only r0 to r3 changed.
#[unsafe(naked)]
pub unsafe extern "C" fn enter_hard_fault(action: extern "C" fn() -> !) -> ! {
    extern "C" fn handle(action: extern "C" fn() -> !, main_stack: u32, pushed: &Pushed) -> ! {
        let on_process_stack = pushed.lr & ON_PROCESS_STACK != 0;
        let frame = if on_process_stack {
            psp::read()
        } else {
            main_stack
        };
        super::handlers::hard_fault(frame, Some(pushed));
        action()
    }
    naked_asm!(
        "mov r1, sp",
        "ldr r2, =_stack_end + {headroom}",
        "cmp r1, r2",
        "bhs 2f",
        "ldr r2, =_stack_start - {headroom} - {kept}",
        "cmp r1, r2",
        "bhs 2f",
        "ldr r2, =_stack_start",
        "mov sp, r2",
        "2:",
        push_registers!(),
        "mov r2, sp",
        "bl {handle}",
        ".cfi_endproc",
        ".ltorg",
        headroom = const HEADROOM,
        kept = const KEPT,
        handle = sym handle,
    )
}

/// Calls `action` with the caller's registers. It runs on the main stack, so a thread needs no room for it.
#[inline(always)]
pub(crate) fn with_registers<F: FnMut(Registers)>(_: crate::lock::Locked<'_>, mut action: F) {
    extern "C" fn call<F: FnMut(Registers)>(action: *mut (), pushed: &Pushed) {
        const PUSHED_BYTES: u32 = size_of::<Pushed>() as u32 + 4;
        let mut registers = with_pushed(Some(pushed));
        let stack = core::ptr::from_ref(pushed) as u32 + PUSHED_BYTES;
        set(&mut registers, Registers::SP, stack);
        // Inside the call, since the instruction after it may belong to another line.
        set(&mut registers, Registers::PC, (pushed.lr & !1) - 2);
        registers.xpsr = THUMB | port::exception();
        // SAFETY: it is the `action` below, which lives until this returns.
        unsafe { (*action.cast::<F>())(registers) };
    }

    #[unsafe(naked)]
    unsafe extern "C" fn on_main_stack(action: *mut (), call: extern "C" fn(*mut (), &Pushed)) {
        naked_asm!(
            push_registers!(),
            "mov r2, r1",
            "mov r1, sp",
            "movs r5, #2",
            "mrs r4, control",
            "ands r5, r4",
            "bics r4, r5",
            "msr control, r4",
            "isb",
            "blx r2",
            "mrs r4, control",
            "orrs r4, r5",
            "msr control, r4",
            "isb",
            "pop {{r4-r7}}",
            "ldr r0, [sp, #16]",
            "add sp, #24",
            "bx r0",
            ".cfi_endproc",
        )
    }

    // SAFETY: the lock keeps the context switch out while this thread is off its own stack.
    unsafe { on_main_stack((&raw mut action).cast(), call::<F>) }
}

fn set(registers: &mut Registers, number: usize, value: u32) {
    if let Some(register) = registers.core.get_mut(number) {
        *register = value;
        registers.known |= 1 << number;
    }
}

fn with_pushed(pushed: Option<&Pushed>) -> Registers {
    let mut registers = Registers {
        known: 0,
        core: [0; 16],
        xpsr: 0,
        psp: psp::read(),
        cfsr: 0,
        hfsr: 0,
        mmfar: 0,
        bfar: 0,
    };
    for (number, &value) in (4..).zip(pushed.iter().flat_map(|pushed| &pushed.r4_to_r11)) {
        set(&mut registers, number, value);
    }
    registers
}

/// Adds what the core pushed at `frame`, if that can be read.
fn unstack(registers: &mut Registers, frame: u32, is_basic: bool, thread: Region) {
    const PADDED: u32 = 1 << 9;
    let mut words = stack_words(frame, thread);
    if words.len() < 8 {
        return;
    }
    for (number, value) in [0, 1, 2, 3, 12, Registers::LR, Registers::PC]
        .into_iter()
        .zip(&mut words)
    {
        set(registers, number, value);
    }
    let xpsr = words.next().unwrap_or(0);
    let bytes = if is_basic { 32 } else { 104 } + if xpsr & PADDED == 0 { 0 } else { 4 };
    set(registers, Registers::SP, frame + bytes);
    registers.xpsr = xpsr & !PADDED;
}

/// The registers of the code that a fault interrupted, and whether it had overrun its stack.
pub(crate) fn interrupted(
    frame: u32,
    pushed: Option<&Pushed>,
    thread: Region,
) -> (Registers, bool) {
    let mut registers = with_pushed(pushed);
    if cfg!(not(emb_baseline)) {
        // SAFETY: these registers exist outside the baseline profile, and reading them changes nothing.
        let read = |address: u32| unsafe { (address as *const u32).read_volatile() };
        (registers.cfsr, registers.hfsr) = (read(0xe000_ed28), read(0xe000_ed2c));
        (registers.mmfar, registers.bfar) = (read(0xe000_ed34), read(0xe000_ed38));
    }
    let is_basic = pushed.map_or_else(
        || !has_floating_point(frame),
        |pushed| pushed.lr & BASIC_FRAME != 0,
    );
    if registers.cfsr & NO_FRAME == 0 {
        unstack(&mut registers, frame, is_basic, thread);
    } else {
        set(&mut registers, Registers::SP, frame);
    }
    let is_thread = frame == registers.psp && !thread.bottom.is_null();
    let bottom = if is_thread {
        thread.bottom as u32
    } else {
        main_stack().start
    };
    (
        registers,
        registers.cfsr & STACK_LIMIT_HIT != 0 || frame < bottom,
    )
}

/// Without EXC_RETURN: whether the core set room aside in `frame` for floating-point state.
fn has_floating_point(frame: u32) -> bool {
    const FPCAR: *const u32 = 0xe000_ef38_u32 as _;
    // SAFETY: the register reads as zero on a core of this kind that has no FPU.
    cfg!(emb_mainline_extras) && unsafe { FPCAR.read_volatile() } == frame.wrapping_add(32)
}

/// The registers of a thread that the port switched out, and left at `saved`.
pub(crate) fn switched_out(saved: u32, thread: Region) -> Registers {
    let mut words = stack_words(saved, thread);
    // That is its stack pointer, or else a record that starts with that, its limit and CONTROL.
    #[cfg(emb_isolated)]
    let [frame, _, _] = core::array::from_fn(|_| words.next().unwrap_or(0));
    let pushed = (words.len() >= 9).then(|| Pushed {
        r4_to_r11: core::array::from_fn(|_| words.next().unwrap_or(0)),
        lr: words.next().unwrap_or(0),
    });
    let mut registers = with_pushed(pushed.as_ref());
    if let Some(Pushed { lr, .. }) = pushed {
        let is_basic = lr & BASIC_FRAME != 0;
        #[cfg(not(emb_isolated))]
        let frame = saved + size_of::<Pushed>() as u32 + if is_basic { 0 } else { 64 };
        unstack(&mut registers, frame, is_basic, thread);
    }
    registers
}

/// The exception whose handler these registers belong to, or zero.
pub(crate) fn exception_of(registers: &Registers) -> u32 {
    registers.xpsr & EXCEPTION_NUMBER
}

fn main_stack() -> Range<u32> {
    (&raw const _stack_end) as u32.._stack_start as *const () as u32
}

/// The words from `from` to the top of the stack that it is in or has overrun. None if it is wild.
pub(crate) fn stack_words(from: u32, thread: Region) -> impl ExactSizeIterator<Item = u32> {
    let own = thread.bottom as u32..(thread.bottom as u32).wrapping_add(thread.bytes as u32);
    let ram = (&raw const _ram_start) as u32..(&raw const _ram_end) as u32;
    let end = if main_stack().contains(&from) {
        main_stack().end
    } else if own.contains(&from) || ram.contains(&from) && from < own.end && own.end <= ram.end {
        own.end
    } else if ram.contains(&from) {
        ram.end
    } else {
        from
    };
    // SAFETY: the word is aligned, and lies in a stack or in RAM.
    (from / 4..end / 4).map(|word| unsafe { ((word * 4) as *const u32).read_volatile() })
}
