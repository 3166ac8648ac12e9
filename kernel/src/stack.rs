//! Memory for a thread to run on.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::ptr;

use emb_trace_format::descriptor::STACK_FILL;

use crate::Thread;
use crate::list::{Link, is};
use crate::lock::{Locked, Shared};

pub(crate) const LEAST_BYTES: usize = 256;

/// A stack of `BYTES` bytes. It belongs to the thread that starts on it, until that has terminated
/// and is joined, detached or started on another.
///
/// Interrupt handlers have a stack of their own, so this holds only the thread's calls and one set
/// of saved registers: 68 bytes, or 204 for a thread that uses floating point.
#[repr(C, align(8))]
pub struct Stack<const BYTES: usize> {
    memory: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    /// Above the memory, where an overflow does not reach.
    owner: Shared<Link<Thread>>,
}

// SAFETY: the memory is reached only through a `Region`, which only its one owner is given.
unsafe impl<const BYTES: usize> Sync for Stack<BYTES> {}

impl<const BYTES: usize> Stack<BYTES> {
    /// A stack that no thread has yet. `BYTES` is a multiple of 8, and at least 256.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        const {
            assert!(
                BYTES >= LEAST_BYTES && BYTES.is_multiple_of(8),
                "a stack is a multiple of 8 bytes, and at least 256"
            )
        };
        Self {
            memory: UnsafeCell::new(MaybeUninit::uninit()),
            owner: Shared::new(Cell::new(None)),
        }
    }

    pub(crate) const fn unclaimed(&'static self) -> Unclaimed {
        Unclaimed {
            region: self.region(),
            owner: &self.owner,
        }
    }

    /// The memory without a claim, for a stack that users cannot name.
    pub(crate) const fn region(&'static self) -> Region {
        Region {
            bottom: self.memory.get().cast(),
            bytes: BYTES,
        }
    }
}

/// A stack of any size.
#[derive(Clone, Copy)]
pub(crate) struct Unclaimed {
    pub(crate) region: Region,
    pub(crate) owner: &'static Shared<Link<Thread>>,
}

impl Unclaimed {
    /// Gives the memory to `thread`, which is not running, unless another thread has it.
    pub(crate) fn claim(self, lock: Locked<'_>, thread: &'static Thread) -> Option<Region> {
        // A partition can write the link to the owner, so its threads are asked instead.
        #[cfg(emb_isolated)]
        if let Some(partition) = thread.state(lock).home.partition.get() {
            return partition.claim_stack(lock, thread, self.region);
        }
        let owner = self.owner.get(lock);
        let still_has_it = |owner: &&'static Thread| {
            let state = owner.state(lock);
            let is_here = state.starting.get() || state.stack.get().bottom == self.region.bottom;
            is_here && !owner.is_reaped(lock)
        };
        owner.update(|owner| owner.filter(still_has_it).or(Some(thread)));
        is(owner.get(), thread).then_some(self.region)
    }
}

/// The memory of one thread's stack, which is static and aligned to 8.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) bottom: *mut u32,
    pub(crate) bytes: usize,
}

// SAFETY: it points to a static.
unsafe impl Send for Region {}

impl Region {
    pub(crate) const EMPTY: Self = Self {
        bottom: ptr::null_mut(),
        bytes: 0,
    };

    #[inline(always)]
    pub(crate) fn top(self) -> *mut u32 {
        self.bottom.wrapping_byte_add(self.bytes)
    }

    /// Writes the pattern that shows how far the stack has been used. No thread runs on it yet.
    #[inline(never)]
    pub(crate) fn fill(self) {
        if cfg!(target_os = "none") {
            for word in 0..self.bytes / 4 {
                // SAFETY: the word is inside the region, which its owner is not using.
                unsafe { self.bottom.add(word).write_volatile(STACK_FILL) };
            }
        }
    }

    /// The bytes in use, if the deepest of them is among the words `within`.
    /// Threads on the sim port run on host stacks, so there it is always zero.
    pub(crate) fn used(self, within: core::ops::Range<usize>) -> Option<usize> {
        if cfg!(not(target_os = "none")) || within.start >= self.bytes / 4 {
            return Some(0);
        }
        // SAFETY: the word is inside the region. Its thread is not running while we are, or is the caller.
        let touched =
            |&word: &usize| unsafe { self.bottom.add(word).read_volatile() } != STACK_FILL;
        (within.start..within.end.min(self.bytes / 4))
            .find(touched)
            .map(|word| self.bytes - word * 4)
    }
}
