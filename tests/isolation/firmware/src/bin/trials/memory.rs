//! What a partition can reach, and what it cannot.

use core::hint::black_box;
use core::sync::atomic::AtomicU32;

use emb_firmware::interrupt;

use crate::harness::*;
use crate::{bulletin, history, samples};

trials![
    stray_read,
    stray_write,
    the_edges_of_its_memory,
    statics_inside_functions_are_its_own,
    code_is_not_writable_nor_data_executable,
    the_images_of_data_are_not_readable,
    the_mpu_is_out_of_reach,
    stack_overflow,
    guard_hit,
    a_read_only_window,
    a_region_needs_a_window,
    dma_placement,
    retained_placement,
    retained_memory_outlasts_a_reset,
    a_device_is_a_grant,
    an_interrupt_is_a_grant,
];

pub const BACKUP: core::ops::Range<u32> = 0x3821_0000..0x3821_2000;
const STOPWATCH: u32 = 0x5000_0000;
const STOPWATCH_VALUE: u32 = STOPWATCH + 4;
const STOPWATCH_RELOAD: u32 = STOPWATCH + 8;
const STOPWATCH_CLEAR: u32 = STOPWATCH + 12;
const KERNELS_TIMER: u32 = 0x5000_1000;

/// The board has a gate of its own between unprivileged code and each device. Both timers' are
/// opened, so that only the MPU tells them apart.
pub fn open_the_stopwatch() {
    const UNPRIVILEGED_ACCESS: u32 = 0x5008_00b0;
    // SAFETY: it is that gate's register, APBSPPPC0.
    unsafe { poke(UNPRIVILEGED_ACCESS, 0b11) };
}

/// Makes the stopwatch interrupt every 2 ms, and hold its line until that is cleared.
pub fn start_the_stopwatch() {
    const COUNTS: u32 = emb_firmware::HZ / 500;
    const RUN_AND_INTERRUPT: u32 = 9;
    for (register, value) in [
        (STOPWATCH_RELOAD, COUNTS),
        (STOPWATCH_VALUE, COUNTS),
        (STOPWATCH, RUN_AND_INTERRUPT),
    ] {
        // SAFETY: it is the device's.
        unsafe { poke(register, value) };
    }
}

/// Returns whether it was running.
pub fn silence_the_stopwatch() -> bool {
    let was_running = peek(STOPWATCH) != 0;
    // SAFETY: they are the device's.
    unsafe { (poke(STOPWATCH, 0), poke(STOPWATCH_CLEAR, 1)) };
    was_running
}

/// Asserts that `actor` faults, in its first thread, by reading or writing at the address.
macro_rules! refused {
    ($actor:ident, $cx:ident, read $address:expr) => {
        refused!($actor, $cx, $address, |_| _ = peek($address))
    };
    ($actor:ident, $cx:ident, write $address:expr) => {
        // SAFETY: the MPU refuses.
        refused!($actor, $cx, $address, |_| unsafe { poke($address, 0) })
    };
    ($actor:ident, $cx:ident, $address:expr, $deed:expr) => {{
        let fault = $actor.faults($cx, FaultKind::MemoryAccess, $deed);
        assert_eq!(fault.address, Some($address));
        fault
    }};
}

/// The address that the linker gave a symbol.
macro_rules! symbol {
    ($name:ident) => {{
        unsafe extern "C" {
            static $name: u8;
        }
        (&raw const $name).addr() as u32
    }};
}

fn stray_read(cx: &Context) {
    let fault = refused!(ROGUE, cx, read address_of(&peer::WORD));
    assert!(core::ptr::eq(fault.thread, &rogue::MAIN));
    assert!((symbol!(__stext)..symbol!(__etext)).contains(&fault.pc.unwrap()));
    refused!(ROGUE, cx, read address_of(&outside::WORD));
    refused!(ROGUE, cx, read address_of(&crate::SUPERVISOR));
    refused!(ROGUE, cx, read 0);
}

fn stray_write(cx: &Context) {
    refused!(ROGUE, cx, write address_of(&peer::WORD));
    refused!(ROGUE, cx, write address_of(&crate::steady::JOBS));
    refused!(ROGUE, cx, write address_of(&outside::WORD));
    refused!(ROGUE, cx, write symbol!(_stack_start) - 4);
    refused!(PEER, cx, write address_of(&rogue::SEVEN));
}

fn the_edges_of_its_memory(cx: &Context) {
    PEER.does(cx, |_| {
        peek(symbol!(__emb_start__peer));
        peek(symbol!(__emb_end__peer) - 4);
    });
    refused!(PEER, cx, read symbol!(__emb_start__peer) - 4);
    refused!(PEER, cx, read symbol!(__emb_end__peer));
}

fn statics_inside_functions_are_its_own(cx: &Context) {
    ROGUE.does(cx, |_| {
        for word in rogue::nested_statics() {
            word.fetch_add(1, Relaxed);
        }
    });
    // Its path names the rogue's type, but it is not in the rogue's module.
    refused!(ROGUE, cx, write address_of(rogue::Driver.as_ref()));
}

impl AsRef<AtomicU32> for rogue::Driver {
    fn as_ref(&self) -> &AtomicU32 {
        static OUTSIDE: AtomicU32 = AtomicU32::new(0);
        &OUTSIDE
    }
}

fn code_is_not_writable_nor_data_executable(cx: &Context) {
    refused!(ROGUE, cx, write symbol!(__stext));
    refused!(ROGUE, cx, write symbol!(__srodata));
    fn run_at(word: &AtomicU32) {
        const RETURN_TWICE: u32 = 0x4770_4770;
        word.store(RETURN_TWICE, Relaxed);
        // SAFETY: if it ran, it would only return.
        unsafe { core::mem::transmute::<u32, extern "C" fn()>(address_of(word) | 1)() };
    }
    let fault = ROGUE.faults(cx, FaultKind::MemoryAccess, |_| run_at(&rogue::SEVEN));
    assert_eq!(fault.pc, Some(address_of(&rogue::SEVEN)));
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| run_at(&samples::FIRST));
}

fn the_images_of_data_are_not_readable(cx: &Context) {
    refused!(ROGUE, cx, read symbol!(__emb_image__rogue));
    refused!(ROGUE, cx, read symbol!(__emb_image__peer));
    refused!(ROGUE, cx, read symbol!(__sidata));
}

fn the_mpu_is_out_of_reach(cx: &Context) {
    const MPU_CONTROL: u32 = 0xe000_ed94;
    // SAFETY: the core refuses.
    ROGUE.faults(cx, FaultKind::BusError, |_| unsafe { poke(MPU_CONTROL, 0) });
    assert_eq!(peek(MPU_CONTROL) & 1, 1);
}

fn descend(depth: u32) -> u32 {
    let frame = black_box([depth; 8]);
    if black_box(true) {
        descend(depth + 1) ^ black_box(frame)[0]
    } else {
        0
    }
}

fn stack_overflow(cx: &Context) {
    let fault = ROGUE.faults(cx, FaultKind::StackOverflow, |_| _ = descend(0));
    assert!(core::ptr::eq(fault.thread, &rogue::MAIN));
    let fault = ROGUE.faults(cx, FaultKind::StackOverflow, |cx| {
        (rogue::HELPER.start(&rogue::HELPER_STACK, |_| _ = descend(0))).unwrap();
        rest(cx, 50);
    });
    assert!(core::ptr::eq(fault.thread, &rogue::HELPER));
    // One frame that is larger than the stack steps over any guard.
    ROGUE.faults(cx, FaultKind::StackOverflow, |_| {
        black_box(&mut core::mem::MaybeUninit::<[u8; 8192]>::uninit());
    });
}

/// A pointer that runs down the stack, while the stack pointer stays where it is.
fn guard_hit(cx: &Context) {
    let fault = ROGUE.faults(cx, FaultKind::StackOverflow, |_| {
        let here = address_of(&black_box(0_u32)) - 256;
        // SAFETY: the thread is not using that part of its stack, and the MPU refuses the rest.
        (0..here)
            .step_by(4)
            .for_each(|down| unsafe { poke(here - down, 0) });
    });
    let bottom = address_of(&rogue::STACK);
    assert!((bottom..bottom + 64).contains(&fault.address.unwrap()));
}

fn a_read_only_window(cx: &Context) {
    ROGUE.does(cx, |_| assert_eq!(bulletin::NEWS.load(Relaxed), 11));
    PEER.does(cx, |_| bulletin::NEWS.store(12, Relaxed));
    refused!(ROGUE, cx, write address_of(&bulletin::NEWS));
    ROGUE.does(cx, |_| assert_eq!(bulletin::NEWS.load(Relaxed), 12));
}

fn a_region_needs_a_window(cx: &Context) {
    ROGUE.does(cx, |_| samples::FIRST.store(1, Relaxed));
    refused!(PEER, cx, read address_of(&samples::FIRST));
    refused!(VITAL, cx, read address_of(&bulletin::NEWS));
}

/// The attributes that the MPU now gives `address`, as a byte of MAIR.
fn attributes_of(address: u32) -> Option<u8> {
    const NUMBER: u32 = 0xe000_ed98;
    const BASE: u32 = NUMBER + 4;
    const LIMIT: u32 = NUMBER + 8;
    const ATTRIBUTES: u32 = 0xe000_edc0;
    (0..8).find_map(|region| {
        // SAFETY: it selects a region to read. The kernel selects again before it writes one.
        unsafe { poke(NUMBER, region) };
        let (base, limit) = (peek(BASE), peek(LIMIT));
        let index = limit >> 1 & 7;
        let attributes = peek(ATTRIBUTES + (index & 4)) >> (index % 4 * 8);
        (limit & 1 == 1 && (base & !31..=limit | 31).contains(&address)).then_some(attributes as u8)
    })
}

/// An interrupt of the rogue's thread finds the MPU as that thread has it.
#[emb::interrupt]
fn GPIO() {
    const NORMAL_AND_UNCACHED: u8 = 0x44;
    assert_eq!(
        attributes_of(address_of(&samples::FIRST)),
        Some(NORMAL_AND_UNCACHED)
    );
    assert!(attributes_of(STOPWATCH).is_some_and(|device| device >> 4 == 0));
    let own = attributes_of(address_of(&rogue::SEVEN)).unwrap();
    assert!(own >> 4 != 0 && own != NORMAL_AND_UNCACHED);
    outside::OPEN.give().unwrap();
}

fn dma_placement(cx: &Context) {
    let transfer = 0x3820_0000..0x3821_0000;
    assert!(transfer.contains(&address_of(&samples::FIRST)));
    assert!(transfer.contains(&address_of(&samples::REST)));
    // One block for the word that has a value, and three for the 80 bytes of zeros.
    assert_eq!(
        symbol!(__emb_end__samples) - symbol!(__emb_start__samples),
        128
    );
    emb_isolation_firmware::let_partitions_raise_interrupts();
    interrupt::GPIO.enable();
    ROGUE.does(cx, |_| {
        assert_eq!(samples::FIRST.swap(1, Relaxed), 22);
        assert!(samples::REST.iter().all(|word| word.swap(1, Relaxed) == 0));
        emb_isolation_firmware::raise(interrupt::GPIO);
        outside::OPEN.try_take().unwrap();
    });
}

fn retained_placement(cx: &Context) {
    assert!(BACKUP.contains(&address_of(&history::MARK)));
    ROGUE.does(cx, |_| assert_eq!(history::MARK.swap(44, Relaxed), 0));
    ROGUE.restarts(cx);
    assert_eq!(history::MARK.load(Relaxed), 44);
}

fn retained_memory_outlasts_a_reset(cx: &Context) {
    ROGUE.does(cx, |_| assert_eq!(history::MARK.load(Relaxed), 44));
    // The trial before last wrote to these.
    assert_eq!(samples::FIRST.load(Relaxed), 22);
    assert!(samples::REST.iter().all(|word| word.load(Relaxed) == 0));
}

fn a_device_is_a_grant(cx: &Context) {
    // SAFETY: it is the device's.
    ROGUE.does(cx, |_| unsafe { poke(STOPWATCH_RELOAD, 1234) });
    assert_eq!(peek(STOPWATCH_RELOAD), 1234);
    refused!(PEER, cx, write STOPWATCH_RELOAD);
    assert_eq!(peek(STOPWATCH_RELOAD), 1234);
    refused!(ROGUE, cx, read STOPWATCH + 32);
    refused!(ROGUE, cx, write KERNELS_TIMER);
}

fn an_interrupt_is_a_grant(cx: &Context) {
    use outside::RUNG;
    ROGUE.does(cx, |cx| {
        start_the_stopwatch();
        for _ in 0..3 {
            partition::unmask_interrupt(interrupt::STOPWATCH).unwrap();
            assert_eq!(cx.wait_any(RUNG, 3.millis()), Ok(RUNG));
            // The line is held meanwhile, and must not storm.
            assert_eq!(cx.wait_any(RUNG, 4.millis()), Err(Error::Timeout));
            // SAFETY: it is the device's.
            unsafe { poke(STOPWATCH_CLEAR, 1) };
        }
        assert_eq!(
            partition::unmask_interrupt(interrupt::GPIO),
            Err(Error::Denied)
        );
    });
    PEER.does(cx, |_| {
        assert_eq!(
            partition::unmask_interrupt(interrupt::STOPWATCH),
            Err(Error::Denied)
        );
    });
    assert!(!cortex_m::peripheral::NVIC::is_enabled(
        interrupt::STOPWATCH
    ));
}
