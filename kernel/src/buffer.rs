//! Objects that have memory of their own: queues, pipes, pools and arenas.
//!
//! Their logic sees the memory as bytes, so that a system call can reach it without knowing its type.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::slice;

use crate::lock::Shared;
use crate::object::Object;

/// The kernel's part of such an object, and its first field.
#[repr(C)]
pub(crate) struct Header {
    pub(crate) object: Object,
    /// The oldest message or byte, the last block returned, or the number of an arena's boxes.
    pub(crate) cursor: Shared<Cell<usize>>,
}

impl Header {
    /// All zeros, like [`Object::blank`].
    pub(crate) const fn blank<const SLOTS: usize>() -> Self {
        Self {
            object: Object::blank::<SLOTS>(),
            cursor: Shared::new(Cell::new(0)),
        }
    }
}

/// A reference to such an object. Where its type is known, the sizes are constants.
pub(crate) trait Buffer: Copy {
    fn header(self) -> &'static Header;
    /// The first of its slots, which are static and inside cells.
    fn start(self) -> *mut u8;
    fn slots(self) -> usize;
    /// The size of a slot. For a pipe, whose slots are bytes, its trigger level.
    fn unit(self) -> usize;

    /// Copies one slot's worth. Where the type is known, so is the alignment.
    ///
    /// # Safety
    ///
    /// As for [`copy`]. Both are aligned for a slot, if this knows their type.
    #[inline(always)]
    unsafe fn copy_slot(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { copy(from, to, self.unit()) }
    }
}

/// The bytes of `value`, padding included.
#[inline(always)]
pub(crate) fn bytes_of<T>(value: &MaybeUninit<T>) -> &[MaybeUninit<u8>] {
    // SAFETY: any byte may be seen as uninitialised, for as long as the value is borrowed.
    unsafe { slice::from_raw_parts(value.as_ptr().cast(), size_of::<T>()) }
}

/// Copies between an object's memory and a caller's.
///
/// # Safety
///
/// Both ranges are valid. They are apart, unless a partition has passed the object's own memory.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if !cfg!(emb_isolated) {
            from.copy_to_nonoverlapping(to, bytes);
        } else if (from.addr() | to.addr() | bytes).is_multiple_of(4) {
            copy_volatile::<u32>(from, to, bytes);
        } else {
            copy_volatile::<u8>(from, to, bytes);
        }
    }
}

/// A partition's memory may change at any time, so the compiler must assume nothing of it.
///
/// # Safety
///
/// Both ranges are valid, and are whole `Unit`s.
#[inline(always)]
unsafe fn copy_volatile<Unit>(from: *const u8, to: *mut u8, bytes: usize) {
    let (from, to) = (
        from.cast::<MaybeUninit<Unit>>(),
        to.cast::<MaybeUninit<Unit>>(),
    );
    for index in 0..bytes / size_of::<Unit>() {
        // SAFETY: the caller's promise.
        unsafe {
            to.add(index)
                .write_volatile(from.add(index).read_volatile())
        };
    }
}
