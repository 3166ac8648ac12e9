//! The one lock, and the state that it guards.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::sync::atomic::{Ordering, compiler_fence};

use crate::kernel::kernel;
use crate::port;

/// Proof that nothing else can enter the kernel. It cannot leave the closure that gets it.
#[derive(Clone, Copy)]
pub(crate) struct Locked<'l>(PhantomData<*mut &'l ()>);

/// Runs `section` with the lock held and the kernel marked busy for debuggers.
/// A switch that it asks for happens when the lock is released.
#[inline(always)]
pub(crate) fn locked<R>(section: impl FnOnce(Locked<'_>) -> R) -> R {
    masked(
        #[inline(always)]
        |lock| {
            // Any value but zero will do, and this one is in a register already.
            kernel(lock)
                .busy
                .set(core::ptr::from_ref(kernel(lock)).addr());
            compiler_fence(Ordering::SeqCst);
            let result = section(lock);
            compiler_fence(Ordering::SeqCst);
            kernel(lock).busy.set(0);
            result
        },
    )
}

/// Like [`locked`], for a section that changes nothing which a debugger lists.
#[inline(always)]
pub(crate) fn masked<R>(section: impl FnOnce(Locked<'_>) -> R) -> R {
    let before = port::mask();
    let result = section(Locked(PhantomData));
    port::restore(before);
    result
}

/// Like [`masked`], at the edge of a handler, where interrupts are known to be unmasked.
#[inline(always)]
pub(crate) fn masked_in_handler<R>(section: impl FnOnce(Locked<'_>) -> R) -> R {
    if cfg!(emb_ceiling) {
        return masked(section);
    }
    port::mask_in_handler();
    let result = section(Locked(PhantomData));
    port::unmask_in_handler();
    result
}

/// Runs `section` in a fault handler, which cannot take the lock.
///
/// # Safety
///
/// The code that the fault interrupted is not changing what `section` uses.
#[cfg(emb_isolated)]
#[inline(always)]
pub(crate) unsafe fn in_fault<R>(section: impl FnOnce(Locked<'_>) -> R) -> R {
    section(Locked(PhantomData))
}

/// State that only the lock's holder can reach. Its fields are cells.
///
/// On the sim port its bytes are put back when a run ends, unless `T` has a destructor.
#[repr(C)]
pub(crate) struct Shared<T> {
    value: UnsafeCell<T>,
    #[cfg(not(target_os = "none"))]
    saved: port::sim::Saved,
}

// SAFETY: a `&T` needs a `Locked`, and one context at a time holds the lock; or `T` is `Sync`.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T: 'static> Shared<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            value: UnsafeCell::new(value),
            #[cfg(not(target_os = "none"))]
            saved: port::sim::Saved::new(),
        }
    }

    /// The value, while its owner is still being built.
    pub(crate) const fn initial(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline(always)]
    pub(crate) fn get<'l>(&'static self, _: Locked<'l>) -> &'l T {
        self.value()
    }

    /// State that is made of atomics needs no lock.
    #[inline(always)]
    pub(crate) fn atomics(&'static self) -> &'static T
    where
        T: Sync,
    {
        self.value()
    }

    #[inline(always)]
    fn value(&'static self) -> &'static T {
        #[cfg(not(target_os = "none"))]
        if !core::mem::needs_drop::<T>() {
            self.saved.save(&self.value);
        }
        // SAFETY: only the sim port writes it as a whole, when the run that could reach it has ended.
        unsafe { &*self.value.get() }
    }
}

impl<T: 'static> Shared<UnsafeCell<T>> {
    /// The address of data that something other than the lock guards.
    #[inline(always)]
    pub(crate) fn contents(&'static self) -> *mut T {
        self.value().get()
    }
}

/// Ties a loan of memory to the sim run that made it, whose end takes the memory back.
pub(crate) struct ThisRun(#[cfg(not(target_os = "none"))] u64);

impl ThisRun {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(
            #[cfg(not(target_os = "none"))]
            port::sim::image::runs_ended(),
        )
    }

    #[inline(always)]
    pub(crate) fn goes_on(&self) -> bool {
        cfg_select! {
            target_os = "none" => true,
            _ => self.0 == port::sim::image::runs_ended(),
        }
    }

    #[inline(always)]
    pub(crate) fn check(&self) {
        assert!(
            self.goes_on(),
            "this memory was allocated in a Sim that has been dropped"
        );
    }
}
