//! The Armv8-M MPU.
//!
//! Privileged code keeps the default map behind the regions, so they are changed only for a
//! partition's thread. Its memory is two regions, and the gap between them is its stack's guard.

use core::cell::Cell;

use crate::list::{Link, is};
use crate::lock::{Locked, Shared, in_fault};
use crate::partition::tables::{MemoryType, Span, Window};
use crate::partition::{Partition, system};

const TYPE: *const u32 = 0xe000_ed90_usize as _;
const CONTROL: *mut u32 = 0xe000_ed94_usize as _;
const NUMBER: *mut u32 = 0xe000_ed98_usize as _;
/// RBAR and RLAR of the chosen region, and then of the next.
const BOUNDS: *mut u32 = 0xe000_ed9c_usize as _;
const ATTRIBUTES: *mut u32 = 0xe000_edc0_usize as _;

const ON_WITH_DEFAULT_MAP: u32 = 0b101;
const NO_EXECUTE: u32 = 1;
const READ_WRITE: u32 = 0b01 << 1;
const READ_ONLY: u32 = 0b11 << 1;
const ENABLED: u32 = 1;
/// By [`MemoryType`]: write-back, not cached, and a device whose errors come with their access.
const MEMORY_TYPES: u32 = u32::from_le_bytes([0xff, 0x44, 0x00, 0]);

const CODE_REGION: u32 = 2;
const FIRST_WINDOW: u32 = 3;
pub(super) const GRANULE: usize = 32;

/// The partition whose windows are in the MPU, and how many regions those may have taken.
static LOADED: Shared<(Link<Partition>, Cell<u32>)> = Shared::new((Cell::new(None), Cell::new(0)));

/// A region's two registers. An empty range matches nothing.
fn region(start: usize, end: usize, access: u32, memory: MemoryType) -> [u32; 2] {
    [
        start as u32 | access,
        (end.wrapping_sub(GRANULE) as u32) | (memory as u32) << 1 | ENABLED,
    ]
}

/// The two regions of `memory`, less the granule at `guard`.
pub(super) fn around(memory: Span, guard: usize) -> [[u32; 2]; 2] {
    [
        (memory.start.addr(), guard),
        (guard + GRANULE, memory.end.addr()),
    ]
    .map(|(start, end)| region(start, end, READ_WRITE | NO_EXECUTE, MemoryType::Cached))
}

fn window(window: &Window) -> [u32; 2] {
    let access = if window.writable {
        READ_WRITE
    } else {
        READ_ONLY
    };
    region(
        window.span.start.addr(),
        window.span.end.addr(),
        access | NO_EXECUTE,
        window.memory,
    )
}

/// # Safety
///
/// No unprivileged thread runs before the regions are all its own, and none overlaps another meanwhile.
#[inline(always)]
unsafe fn set(first: u32, words: &[u32]) {
    // SAFETY: the core has these registers; the rest is the caller's promise.
    unsafe {
        NUMBER.write_volatile(first);
        for (index, &word) in words.iter().enumerate() {
            BOUNDS.add(index).write_volatile(word);
        }
    }
}

/// Takes the MPU over, for partitions that have at most `windows` each.
pub(super) fn start(windows: usize) {
    // SAFETY: the register exists on every Armv8-M core.
    let regions = unsafe { TYPE.read_volatile() } >> 8 & 0xff;
    let needed = FIRST_WINDOW + windows as u32;
    assert!(
        needed <= regions,
        "system.toml needs {needed} MPU regions, and this core has {regions}"
    );
    let code = system().code;
    // SAFETY: no partition has started, and the MPU is off.
    unsafe {
        CONTROL.write_volatile(0);
        (0..regions).for_each(|number| set(number, &[0, 0]));
        ATTRIBUTES.write_volatile(MEMORY_TYPES);
        set(
            CODE_REGION,
            &region(
                code.start.addr(),
                code.end.addr(),
                READ_ONLY,
                MemoryType::Cached,
            ),
        );
        CONTROL.write_volatile(ON_WITH_DEFAULT_MAP);
    }
}

/// Lets the next thread reach `own`, the windows of `partition`, and the code.
#[inline(always)]
pub(super) fn load(lock: Locked<'_>, partition: &'static Partition, own: [[u32; 2]; 2]) {
    let (loaded, taken) = LOADED.get(lock);
    // SAFETY: this is the switch, and the MPU is off while regions could overlap.
    unsafe {
        CONTROL.write_volatile(0);
        set(0, own.as_flattened());
        if !is(loaded.replace(Some(partition)), partition) {
            let windows = partition.description.windows;
            let count = windows.len() as u32;
            for index in 0..taken.replace(count).max(count) {
                set(
                    FIRST_WINDOW + index,
                    &windows.get(index as usize).map_or([0, 0], window),
                );
            }
        }
        CONTROL.write_volatile(ON_WITH_DEFAULT_MAP);
    }
    cortex_m::asm::dsb();
}

/// A window that is read-only is so for privileged code too. If one stopped a write to `address`,
/// this drops it until a partition's thread is next switched to, and returns true.
///
/// # Safety
///
/// The caller is the fault handler, and the write was privileged.
pub(super) unsafe fn lift_window(address: usize) -> bool {
    // SAFETY: only the switch uses the cell, and that writes to no window.
    unsafe { in_fault(|lock| lift(&LOADED.get(lock).0, address)) }
}

fn lift(loaded: &Link<Partition>, address: usize) -> bool {
    let windows = loaded.get().map_or(&[][..], |it| it.description.windows);
    if !windows
        .iter()
        .any(|it| !it.writable && it.span.holds(address, 1))
    {
        return false;
    }
    loaded.set(None);
    for (number, _) in (FIRST_WINDOW..).zip(windows) {
        // SAFETY: it only takes access away, and the switch that is asked for here gives it back.
        unsafe { set(number, &[0, 0]) };
    }
    super::cpu::request_switch();
    super::cpu::await_switch();
    true
}
