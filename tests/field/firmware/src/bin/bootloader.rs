//! Dirties all of its RAM. It starts build A at power-up, and build B after a reset, as if updated.
//! It does not link the kernel.
#![no_std]
#![no_main]

const SLOTS: [u32; 2] = [0x0001_0000, 0x0004_0000];
/// In a RAM bank that neither build uses.
const HAS_BOOTED: *mut usize = 0x2100_0000 as _;
const VTOR: *mut u32 = 0xe000_ed08_u32 as _;

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [u32; 1] = [0];

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    semihosting::process::exit(101)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // SAFETY: nothing here uses RAM again, and the slot starts with a vector table.
    unsafe {
        let slot = SLOTS[HAS_BOOTED.read_volatile()];
        HAS_BOOTED.write_volatile(1);
        VTOR.write_volatile(slot);
        core::arch::asm!(
            "2: str r2, [r0], #4",
            "cmp r0, r1",
            "blo 2b",
            "ldm r3, {{r0, r1}}",
            "msr msp, r0",
            "bx r1",
            in("r0") 0x2000_0000,
            in("r1") 0x2000_e000,
            in("r2") 0xdead_c0de_u32,
            in("r3") slot,
            options(noreturn),
        )
    }
}
