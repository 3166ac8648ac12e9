//! Times every interrupt without an edit to its handler.
//!
//! A second vector table, in flash, sends each interrupt to one trampoline. That records the entry,
//! calls the handler in the firmware's own table, and records the exit.

use core::ptr;

use emb_trace_format::Classes;

use super::mask::is_above_ceiling;
use super::{cpu, image};
use crate::config::{INTERRUPTS, MOST_INTERRUPTS, VectorAlignment};
use crate::lock::masked_in_handler;
use crate::{temporal, trace};

type Handler = unsafe extern "C" fn();

const VTOR: *mut usize = 0xe000_ed08_usize as _;
/// ICTR: how many groups of 32 interrupts the core has, less one. Armv6-M has one group and no register.
const INTERRUPT_GROUPS: *const u32 = 0xe000_e004_usize as _;
const ENABLED: *const u32 = 0xe000_e100_usize as _;
const WANTED: bool = INTERRUPTS > 0 && trace::COMPILED.contains(Classes::INTERRUPT);

// cortex-m-rt's linker script defines each of these, as the firmware's handler or as the default.
unsafe extern "C" {
    static __vector_table: [Handler; 0];
    fn _stack_start();
    fn Reset();
    fn NonMaskableInt();
    fn HardFault();
    fn MemoryManagement();
    fn BusFault();
    fn UsageFault();
    fn SecureFault();
    fn SVCall();
    fn DebugMonitor();
    fn PendSV();
    fn SysTick();
    fn DefaultHandler();
}

#[repr(C)]
struct Table {
    alignment: [VectorAlignment; 0],
    /// These look at the exception frame, or cannot be masked, so they are not traced.
    system: [Handler; 16],
    interrupts: [Handler; INTERRUPTS],
}

#[rustfmt::skip]
static TRACED: Table = Table {
    alignment: [],
    system: [
        _stack_start, Reset, NonMaskableInt, HardFault, MemoryManagement, BusFault, UsageFault, SecureFault,
        DefaultHandler, DefaultHandler, DefaultHandler, SVCall, DebugMonitor, DefaultHandler, PendSV, system_tick,
    ],
    interrupts: [if cfg!(emb_ceiling) { by_priority } else { trampoline }; _],
};

unsafe extern "C" fn trampoline() {
    let entered = masked_in_handler(|lock| {
        temporal::interrupt_begins(lock);
        trace::enter(lock)
    });
    let table = (&raw const __vector_table).cast::<Handler>();
    // SAFETY: this is the entry that the core would have read and called without our table.
    unsafe {
        table
            .wrapping_add(cpu::exception() as usize)
            .read_volatile()()
    };
    let held_off = cpu::priority_mask();
    masked_in_handler(|lock| {
        entered.exit_and_switch(lock, held_off);
        temporal::interrupt_ends(lock);
    });
}

/// The recorder cannot be used from above a ceiling, so such a handler is only called.
unsafe extern "C" fn by_priority() {
    let exception = cpu::exception();
    let own = (&raw const __vector_table)
        .cast::<Handler>()
        .wrapping_add(exception as usize);
    // SAFETY: as in `trampoline`.
    unsafe {
        if is_above_ceiling(exception) {
            own.read_volatile()()
        } else {
            trampoline()
        }
    }
}

unsafe extern "C" fn system_tick() {
    let handler: Handler = if image::clock().is_systick {
        SysTick
    } else if cfg!(emb_ceiling) {
        by_priority
    } else {
        trampoline
    };
    // SAFETY: the core has taken this exception.
    unsafe { handler() }
}

fn table_in_use() -> usize {
    // SAFETY: a core that cannot move its table reads zero here.
    unsafe { VTOR.read_volatile() }
}

/// An STM32 leaves VTOR at zero, and shows the start of its flash there.
fn uses_own_table() -> bool {
    const RESET_AT_ZERO: *const usize = 4 as _;
    match table_in_use() {
        // SAFETY: the core reads its vectors there.
        0 => (unsafe { RESET_AT_ZERO.read_volatile() }) == Reset as *const () as usize,
        table => table == (&raw const __vector_table).addr(),
    }
}

/// Moves to the traced table. A table that the firmware or a bootloader put elsewhere is left in use.
pub(super) fn trace_interrupts() {
    let groups = if MOST_INTERRUPTS > 32 {
        // SAFETY: every core that can have more than 32 interrupts has this register.
        (unsafe { INTERRUPT_GROUPS.read_volatile() } & 15) + 1
    } else {
        1
    };
    let covers_all = INTERRUPTS >= MOST_INTERRUPTS.min(groups as usize * 32);
    if WANTED && covers_all && uses_own_table() {
        // SAFETY: the table is aligned, has an entry for every exception, and leads to the same handlers.
        unsafe { VTOR.write_volatile(ptr::from_ref(&TRACED).addr()) };
        cpu::await_switch();
    }
}

/// Which interrupts of this group of 32 are enabled, and are not timed by the trampoline.
pub(crate) fn untraced_interrupts(group: u32) -> u32 {
    let mut untraced = u32::MAX;
    if WANTED && table_in_use() == ptr::from_ref(&TRACED).addr() {
        let above = (0..32).filter(|bit| is_above_ceiling(16 + group * 32 + bit));
        untraced = above.fold(0, |all, bit| all | 1 << bit);
        if untraced == 0 {
            return 0;
        }
    }
    // SAFETY: the caller stays below the architecture's limit; groups that the core lacks read zero.
    untraced & unsafe { ENABLED.add(group as usize).read_volatile() }
}
