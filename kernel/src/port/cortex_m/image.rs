//! What the linker knows: where things are, and which clock the firmware chose.

use core::panic::Location;
use core::ptr;

use emb_trace_format::descriptor::Pointer;
use emb_trace_format::{Label, ObjectId, SiteId};

use crate::time::Driver;

// All but the clock come from cortex-m-rt's linker script.
unsafe extern "C" {
    static __stext: u32;
    static __etext: u32;
    static __srodata: u32;
    static __erodata: u32;
    static __sidata: u32;
    static __sdata: u32;
    static __edata: u32;
    static __eexceptions: u32;
}

/// Without cortex-m-rt's script the link fails, and its message then has this name.
#[used]
#[unsafe(export_name = "emb_needs_the_linker_flag__add_-Tlink.x")]
// SAFETY: it is never read.
static NEEDS_SCRIPT: &u32 = unsafe { &__eexceptions };

unsafe extern "Rust" {
    #[link_name = "emb_needs_a_clock__add_emb_systick_or_emb_clock_to_your_firmware"]
    safe static CLOCK: Driver;
}

#[inline(always)]
pub(crate) fn clock() -> &'static Driver {
    &CLOCK
}

/// With partitions, the initial values of their variables follow the constants, and count as such.
const CONSTANTS_END: *const u32 = if cfg!(emb_isolated) {
    &raw const __sidata
} else {
    &raw const __erodata
};

/// The rows of the descriptor's pointer table that depend on the port.
pub(crate) const fn pointer(row: Pointer) -> *const () {
    const BELOW_OBJECTS: usize = (ObjectId::FIRST_OBJECT << ObjectId::SHIFT) as usize;
    match row {
        Pointer::Clock => (&raw const CLOCK).cast(),
        // The kernel's own statics align the section to 8.
        Pointer::ObjectBase => (&raw const __sdata).wrapping_byte_sub(BELOW_OBJECTS),
        Pointer::SiteBase => (&raw const __srodata).wrapping_sub(1),
        Pointer::CodeStart => &raw const __stext,
        Pointer::CodeEnd => &raw const __etext,
        Pointer::ConstantsStart => &raw const __srodata,
        Pointer::ConstantsEnd => CONSTANTS_END,
        Pointer::DataImage => &raw const __sidata,
        Pointer::DataStart => &raw const __sdata,
        Pointer::DataEnd => &raw const __edata,
        _ => ptr::null(),
    }
    .cast()
}

#[inline(always)]
fn constant_id(address: usize, base: u32) -> u32 {
    ((address >> SiteId::SHIFT) as u32).wrapping_sub(base)
}

#[inline(always)]
pub(crate) fn site_id(location: &'static Location<'static>, base: u32) -> u32 {
    constant_id(ptr::from_ref(location).addr(), base)
}

#[inline(always)]
pub(crate) fn label_id(label: &'static Label, base: u32) -> u32 {
    constant_id(ptr::from_ref(label).addr(), base)
}

/// The checksum of the code, the constants and the initial values of variables.
pub(crate) fn build_id() -> u32 {
    #[inline(never)]
    fn add(mut sum: u32, start: *const u32, bytes: usize) -> u32 {
        for word in 0..bytes / 4 {
            // SAFETY: the linker script aligns each range to 4, and all of it is in the image.
            sum = emb_trace_format::checksum(sum, unsafe {
                start.wrapping_add(word).read_volatile()
            });
        }
        sum
    }
    let bytes = |start: *const u32, end: *const u32| end.addr() - start.addr();
    let (code, constants) = (&raw const __stext, &raw const __srodata);
    let sum = emb_trace_format::stretch::CHECKSUM_SEED;
    let sum = add(sum, code, bytes(code, &raw const __etext));
    let sum = add(sum, constants, bytes(constants, CONSTANTS_END));
    add(
        sum,
        &raw const __sidata,
        bytes(&raw const __sdata, &raw const __edata),
    )
}

/// Counts this boot, in RAM that start-up leaves alone. After power-up the count starts anywhere.
#[cfg(feature = "trace")]
pub(crate) fn next_boot() -> u16 {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    #[unsafe(link_section = ".uninit.emb.boots")]
    static BOOTS: AtomicU32 = AtomicU32::new(0);
    // SAFETY: it is a valid word whatever it holds. The read is volatile, because it is not what the source says.
    let boot = unsafe { BOOTS.as_ptr().read_volatile() }.wrapping_add(1);
    BOOTS.store(boot, Relaxed);
    // SAFETY: only this function uses it, and the lock is held.
    unsafe { outlast_reset(BOOTS.as_ptr()) };
    boot as u16
}

/// Sends what was written to `place` on to the RAM, since a reset drops whatever is still on its way.
///
/// # Safety
///
/// The caller may write to `place`, and nothing else refers to it.
#[inline(always)]
pub(crate) unsafe fn outlast_reset<T>(place: *mut T) {
    /// CCR, and its bit for the data cache.
    const CONFIGURATION: *const u32 = 0xe000_ed14_usize as _;
    const CACHES_DATA: u32 = 1 << 16;
    /// DCCMVAC.
    const CLEAN_LINE: *mut usize = 0xe000_ef68_usize as _;
    const LINE_BYTES: usize = 32;

    if cfg!(not(emb_mainline_extras)) {
        return;
    }
    let last = place.cast::<u8>().wrapping_add(size_of::<T>() - 1);
    // SAFETY: the byte is the caller's, and keeps its value. So does a line that is cleaned.
    unsafe {
        // An STM32H5 or H7 holds back a write of less than an ECC word until it gets another.
        last.write_volatile(last.read_volatile());
        cortex_m::asm::dsb();
        if CONFIGURATION.read_volatile() & CACHES_DATA != 0 {
            for line in place.addr() / LINE_BYTES..last.addr() / LINE_BYTES + 1 {
                CLEAN_LINE.write_volatile(line * LINE_BYTES);
            }
            cortex_m::asm::dsb();
        }
    }
}
