//! A bump allocator.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use emb_trace_format::ObjectType;

use crate::lock::{Shared, ThisRun, locked, masked};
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
    object: Object,
    memory: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    boxes: Shared<Cell<usize>>,
}

// SAFETY: each part of the memory is reached only through the one box that it was given to.
unsafe impl<const BYTES: usize> Sync for Arena<BYTES> {}

/// A value in an [`Arena`]. Dropping it drops the value; its bytes come back at the next reset.
pub struct ArenaBox<T> {
    value: NonNull<T>,
    owns: PhantomData<T>,
    boxes: &'static Shared<Cell<usize>>,
    run: ThisRun,
}

// SAFETY: it owns the value, as a `Box` does.
unsafe impl<T: Send> Send for ArenaBox<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for ArenaBox<T> {}

impl<const BYTES: usize> Arena<BYTES> {
    /// An arena with all its bytes free.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::blank::<BYTES>(),
            memory: UnsafeCell::new(MaybeUninit::uninit()),
            boxes: Shared::new(Cell::new(0)),
        }
    }

    fn object(&'static self) -> &'static Object {
        self.object.shaped(ObjectType::Arena, BYTES, BYTES)
    }

    /// Moves `value` into the arena.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if it does not fit.
    #[track_caller]
    pub fn allocate<T>(&'static self, value: T) -> Result<ArenaBox<T>> {
        let (object, site) = (self.object(), Site::caller());
        let memory = NonNull::from_ref(&self.memory).cast::<u8>();
        let start = locked(|lock| {
            object.admit(lock)?;
            let used = BYTES - object.fill(lock);
            let start = used + (memory.addr().get() + used).wrapping_neg() % align_of::<T>();
            let boxes = self
                .boxes
                .get(lock)
                .get()
                .checked_add(1)
                .ok_or(Error::Overflow)?;
            let Some(free) = BYTES.checked_sub(start + size_of::<T>()) else {
                object.miss(lock, site);
                return Err(Error::OutOfMemory);
            };
            self.boxes.get(lock).set(boxes);
            object.get(lock, free as u32, site);
            Ok(start)
        })?;
        // SAFETY: the place is inside the memory, aligned, and no other box's until a reset, which
        // the count of boxes now prevents.
        let place = unsafe { memory.add(start).cast() };
        // SAFETY: as above.
        unsafe { place.write(value) };
        Ok(ArenaBox {
            value: place,
            owns: PhantomData,
            boxes: &self.boxes,
            run: ThisRun::new(),
        })
    }

    /// Makes all its bytes free again.
    ///
    /// # Errors
    /// [`Error::Busy`] while one of its boxes has not been dropped.
    #[track_caller]
    pub fn reset(&'static self) -> Result {
        let (object, site) = (self.object(), Site::caller());
        locked(|lock| {
            if self.boxes.get(lock).get() != 0 {
                return Err(Error::Busy);
            }
            object.put(lock, BYTES as u32, site);
            Ok(())
        })
    }

    /// The number of bytes that are free now.
    pub fn available(&'static self) -> usize {
        let object = self.object();
        masked(|lock| object.fill(lock))
    }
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
            masked(|lock| self.boxes.get(lock).update(|boxes| boxes - 1));
        }
    }
}
