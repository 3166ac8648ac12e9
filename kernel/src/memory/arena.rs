//! A bump allocator.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use emb_kernel_macros::gate;
use emb_trace_format::ObjectType;

use crate::buffer::{Buffer, Header};
use crate::lock::{ThisRun, locked, masked};
use crate::object::Object;
use crate::trace::Site;
use crate::{Error, Result};

/// `BYTES` bytes that are handed out in order, and taken back all at once. Any context may use it.
///
/// ```
/// use emb::{Arena, Error};
///
/// static SCRATCH: Arena<64> = Arena::new();
///
/// emb::sim::test(|_| {
///     let table = SCRATCH.allocate([7u32; 12]).unwrap();
///     assert_eq!((table[11], SCRATCH.available()), (7, 16));
///     assert_eq!(SCRATCH.reset(), Err(Error::Busy));
///     drop(table);
///     assert_eq!(SCRATCH.reset(), Ok(()));
/// });
/// ```
#[repr(C)]
pub struct Arena<const BYTES: usize> {
    /// Its cursor is the number of boxes.
    header: Header,
    memory: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
}

impl<const BYTES: usize> Buffer for &'static Arena<BYTES> {
    fn header(self) -> &'static Header {
        &self.header
    }

    fn start(self) -> *mut u8 {
        self.memory.get().cast()
    }

    fn slots(self) -> usize {
        BYTES
    }

    fn unit(self) -> usize {
        1
    }
}

// SAFETY: each part of the memory is reached only through the one box that it was given to.
unsafe impl<const BYTES: usize> Sync for Arena<BYTES> {}

/// A value in an [`Arena`]. Dropping it drops the value; its bytes come back at the next reset.
pub struct ArenaBox<T> {
    value: NonNull<T>,
    owns: PhantomData<T>,
    arena: &'static Header,
    run: ThisRun,
}

// SAFETY: it owns the value, as a `Box` does.
unsafe impl<T: Send> Send for ArenaBox<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for ArenaBox<T> {}

impl<const BYTES: usize> Arena<BYTES> {
    #[cfg(emb_isolated)]
    pub(crate) const SLOTS_AT: usize = core::mem::offset_of!(Self, memory);

    /// An arena with all its bytes free.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            header: Header::blank::<BYTES>(),
            memory: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// Moves `value` into the arena.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if it does not fit.
    #[track_caller]
    pub fn allocate<T>(&'static self, value: T) -> Result<ArenaBox<T>> {
        let start = reserve(self, Layout::new::<T>(), Site::caller())?;
        let memory = NonNull::from_ref(&self.memory).cast::<u8>();
        // SAFETY: the place is inside the memory, aligned, and no other box's until a reset, which
        // the count of boxes now prevents.
        let place = unsafe { memory.add(start).cast() };
        // SAFETY: as above.
        unsafe { place.write(value) };
        Ok(ArenaBox {
            value: place,
            owns: PhantomData,
            arena: &self.header,
            run: ThisRun::new(),
        })
    }

    /// Makes all its bytes free again.
    ///
    /// # Errors
    /// [`Error::Busy`] while one of its boxes has not been dropped.
    #[track_caller]
    pub fn reset(&'static self) -> Result {
        reset(self, Site::caller())
    }

    /// The number of bytes that are free now.
    pub fn available(&'static self) -> usize {
        object(self).fill_now()
    }
}

fn object(arena: impl Buffer) -> &'static Object {
    (arena.header().object).shaped(ObjectType::Arena, arena.slots(), arena.slots())
}

/// Counts a box, and returns where in the memory it starts.
#[gate(arena = RECEIVE.on(ARENA))]
#[inline(always)]
fn reserve(arena: impl Buffer, layout: Layout, site: Site) -> Result<usize> {
    let object = object(arena);
    locked(|lock| {
        object.admit(lock)?;
        let (used, boxes) = (
            arena.slots() - object.fill(lock),
            arena.header().cursor.get(lock),
        );
        let start = used + (arena.start().addr() + used).wrapping_neg() % layout.align();
        let one_more = boxes.get().checked_add(1).ok_or(Error::Overflow)?;
        let Some(free) = arena.slots().checked_sub(start + layout.size()) else {
            object.miss(lock, site);
            return Err(Error::OutOfMemory);
        };
        boxes.set(one_more);
        object.get(lock, free as u32, site);
        Ok(start)
    })
}

#[gate(arena = RECEIVE.on(ARENA))]
#[inline(always)]
fn reset(arena: impl Buffer, site: Site) -> Result {
    let object = object(arena);
    locked(|lock| {
        if arena.header().cursor.get(lock).get() != 0 {
            return Err(Error::Busy);
        }
        object.put(lock, arena.slots() as u32, site);
        Ok(())
    })
}

/// A partition may claim to drop more boxes than it has.
#[gate(arena = HELD.on(ARENA))]
#[inline(always)]
fn count_out(arena: &'static Header) {
    masked(|lock| {
        arena
            .cursor
            .get(lock)
            .update(|boxes| boxes.saturating_sub(1))
    });
}

impl<T> Deref for ArenaBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.run.check();
        // SAFETY: the box owns the value.
        unsafe { self.value.as_ref() }
    }
}

impl<T> DerefMut for ArenaBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.run.check();
        // SAFETY: the box owns the value.
        unsafe { self.value.as_mut() }
    }
}

impl<T> Drop for ArenaBox<T> {
    fn drop(&mut self) {
        if self.run.goes_on() {
            // SAFETY: the box owns the value, and this is its last use.
            unsafe { self.value.drop_in_place() };
            count_out(self.arena);
        }
    }
}
