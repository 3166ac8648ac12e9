//! What the partitioned firmwares share.
#![no_std]

use core::fmt::{self, Write};

use emb_firmware::semihosting::sys::arm_compat::sys_writec;

/// QEMU's console. It has no state, so a partition can use it where QEMU lets unprivileged code.
pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(sys_writec);
        Ok(())
    }
}

/// Prints a line, with or without privilege.
#[macro_export]
macro_rules! say {
    ($($format:tt)+) => {{
        use ::core::fmt::Write as _;
        _ = writeln!($crate::Console, $($format)+);
    }};
}

/// Whether the caller runs with privilege, as the core itself tells.
pub fn is_privileged() -> bool {
    let (control, exception): (u32, u32);
    // SAFETY: any code may read these two.
    unsafe {
        core::arch::asm!("mrs {}, CONTROL", "mrs {}, IPSR", out(reg) control, out(reg) exception);
    }
    control & 1 == 0 || exception != 0
}

/// Where `value` is.
pub fn address_of<T>(value: &T) -> u32 {
    core::ptr::from_ref(value).addr() as u32
}

/// Reads a word, or faults.
pub fn peek(address: u32) -> u32 {
    let value;
    // SAFETY: a load changes nothing. It is in assembly, because the address may be no object's.
    unsafe { core::arch::asm!("ldr {}, [{}]", out(reg) value, in(reg) address) };
    value
}

/// Writes a word, or faults.
///
/// # Safety
///
/// The word is a device's or the caller's own, or the MPU refuses.
pub unsafe fn poke(address: u32, value: u32) {
    // SAFETY: the caller's promise.
    unsafe { core::arch::asm!("str {}, [{}]", in(reg) value, in(reg) address) };
}

/// Lets unprivileged code call [`raise`].
pub fn let_partitions_raise_interrupts() {
    const CONFIGURATION: u32 = 0xe000_ed14;
    const USER_SETS_PENDING: u32 = 1 << 1;
    // SAFETY: it only opens the register that `raise` writes.
    unsafe { poke(CONFIGURATION, peek(CONFIGURATION) | USER_SETS_PENDING) };
}

/// Makes `line` pending, as a device would.
pub fn raise(line: emb_firmware::Interrupt) {
    const SOFTWARE_TRIGGER: u32 = 0xe000_ef00;
    // SAFETY: it is the NVIC's, and an interrupt may come at any time.
    unsafe { poke(SOFTWARE_TRIGGER, line as u32) };
    cortex_m::asm::isb();
}

/// The addresses of the system calls' entries, which are 4 bytes each.
pub fn call_table() -> core::ops::Range<u32> {
    unsafe extern "C" {
        static __emb_calls_start: u8;
        static __emb_calls_end: u8;
    }
    (&raw const __emb_calls_start).addr() as u32..(&raw const __emb_calls_end).addr() as u32
}

/// Puts `seed` and the 31 numbers after it in the floating-point registers, calls `during`, and
/// returns what they hold then.
pub fn with_floats(seed: u32, during: fn()) -> [u32; 32] {
    let before: [u32; 32] = core::array::from_fn(|index| seed + index as u32);
    let mut after = [0; 32];
    // SAFETY: both arrays hold 32 words, and every register that changes is declared.
    unsafe {
        core::arch::asm!(
            "vldmia r0, {{s0-s31}}", "blx r1", "vstmia r4, {{s0-s31}}",
            in("r0") &before, in("r1") during as usize, in("r4") &mut after,
            out("d8") _, out("d9") _, out("d10") _, out("d11") _,
            out("d12") _, out("d13") _, out("d14") _, out("d15") _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            lateout("r0") _, lateout("r1") _, out("r2") _, out("r3") _, out("r12") _, out("lr") _,
        );
    }
    after
}

/// Whether the registers from number `from` on hold what [`with_floats`] put there.
pub fn are_kept(seed: u32, from: usize, registers: [u32; 32]) -> bool {
    (from..32).all(|index| registers[index] == seed + index as u32)
}
