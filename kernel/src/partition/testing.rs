//! For the kernel's own tests.

use core::cell::Cell;

pub use crate::invariants::assert_invariants as check_invariants;

/// Makes a system call of any eight words, and leaves the answer in them.
pub fn trap(words: &mut [u32; 8]) {
    crate::port::trap(Cell::from_mut(words).as_array_of_cells());
}
