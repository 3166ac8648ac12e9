//! Mutexes that own their data.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::fmt;
use core::ops::{Deref, DerefMut};

use emb_trace_format::Level;

use super::ownership;
use crate::context::Caller;
use crate::lock::Shared;
use crate::object::{Object, OwnerDeath, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Context, Error, Priority, Thread};

/// Data that one thread at a time may use. Its owner inherits the priority of the threads that
/// wait for it, through any chain of mutexes.
///
/// ```
/// use emb::prelude::*;
///
/// static TOTAL: Mutex<u32> = Mutex::new(0);
///
/// emb::sim::test(|cx| {
///     *TOTAL.lock(cx, Forever).unwrap() += 2;
///     assert_eq!(*TOTAL.lock(cx, 5.millis()).unwrap(), 2);
/// });
/// ```
#[repr(C)]
pub struct Mutex<T> {
    object: Object,
    data: Shared<UnsafeCell<T>>,
}

/// A mutex that its owner may lock again. Several guards can then exist, so each gives only `&T`.
///
/// ```
/// use core::cell::Cell;
/// use emb::{RecursiveMutex, prelude::*};
///
/// static DEPTH: RecursiveMutex<Cell<u32>> = RecursiveMutex::new(Cell::new(0));
///
/// emb::sim::test(|cx| {
///     let outer = DEPTH.lock(cx, Forever).unwrap();
///     DEPTH.lock(cx, Forever).unwrap().set(2);
///     assert_eq!(outer.get(), 2);
/// });
/// ```
#[repr(C)]
pub struct RecursiveMutex<T> {
    object: Object,
    data: Shared<UnsafeCell<T>>,
}

/// The use of a [`Mutex`]'s data. Dropping it unlocks; guards may be dropped in any order.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct MutexGuard<'cx, T> {
    pub(super) mutex: &'static Object,
    pub(super) cx: &'cx Context,
    data: *mut T,
    /// A drop has no call site of its own, so the unlock is traced at the lock's.
    site: Site,
}

/// The shared use of a [`RecursiveMutex`]'s data. Dropping it releases one level.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct RecursiveGuard<'cx, T>(MutexGuard<'cx, T>);

/// The result of locking a mutex.
pub type LockResult<Guard> = Result<Guard, LockError<Guard>>;

/// Why a lock did not simply succeed. `?` turns it into an [`Error`].
pub enum LockError<Guard> {
    /// The caller has the mutex, but the owner before it terminated without unlocking, and may have
    /// left the data half changed. Only a `robust` mutex reports this, once for each death.
    OwnerDied(Guard),
    /// The caller does not have the mutex.
    Failed(Error),
}

macro_rules! mutex {
    ($mutex:ident, $guard:ident, $depth:expr, $wrap:expr) => {
        impl<T: 'static> $mutex<T> {
            /// An unlocked mutex that holds `value`.
            pub const fn new(value: T) -> Self {
                Self {
                    object: ownership::mutex($depth),
                    data: Shared::new(UnsafeCell::new(value)),
                }
            }

            /// Its owner runs at `ceiling` or above, whether or not a thread waits. A lock by a
            /// thread whose own priority is higher is misuse.
            pub const fn with_ceiling(mut self, ceiling: Priority) -> Self {
                self.object.options().ceiling = Cell::new(ceiling.level());
                self
            }

            /// If its owner terminates, the next one gets [`LockError::OwnerDied`]. Without this,
            /// that is a fault in every build.
            pub const fn robust(mut self) -> Self {
                self.object.options().owner_death = Cell::new(OwnerDeath::Releases);
                self
            }

            /// Locks it, waiting as long as `timeout` allows.
            ///
            /// # Errors
            /// A wait that would close a cycle of owners is misuse: [`Error::Deadlock`].
            #[track_caller]
            pub fn lock<'cx>(
                &'static self,
                cx: &'cx Context,
                timeout: impl Into<Timeout>,
            ) -> LockResult<$guard<'cx, T>> {
                let (mutex, site) = (&self.object, Site::caller());
                let abandoned = ownership::acquire(mutex, cx, timeout.into(), site)
                    .map_err(LockError::Failed)?;
                let guard = $wrap(MutexGuard {
                    mutex,
                    cx,
                    data: self.data.contents(),
                    site,
                });
                if abandoned {
                    Err(LockError::OwnerDied(guard))
                } else {
                    Ok(guard)
                }
            }

            /// [`Self::lock`] with an absolute deadline.
            #[track_caller]
            pub fn lock_until<'cx>(
                &'static self,
                cx: &'cx Context,
                deadline: Instant,
            ) -> LockResult<$guard<'cx, T>> {
                self.lock(cx, deadline)
            }

            /// The thread that has it now.
            pub fn owner(&'static self) -> Option<&'static Thread> {
                ownership::owner(&self.object)
            }

            waitable!(object);
        }
    };
}

mutex!(Mutex, MutexGuard, 1, core::convert::identity);
mutex!(RecursiveMutex, RecursiveGuard, Level::MAX, RecursiveGuard);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: a guard stays in the thread that owns the mutex. If that has other guards of
        // this mutex, all are inside `RecursiveGuard`s, which never give `&mut T`.
        unsafe { &*self.data }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: users get a bare guard only from a `Mutex`, whose depth is at most one.
        unsafe { &mut *self.data }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        ownership::unlock(self.mutex, Caller(self.cx.thread()), self.site);
    }
}

impl<T> Deref for RecursiveGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<Guard> LockError<Guard> {
    /// The same cause without the guard.
    pub fn error(&self) -> Error {
        match self {
            Self::OwnerDied(_) => Error::OwnerDied,
            Self::Failed(error) => *error,
        }
    }
}

impl<Guard> From<LockError<Guard>> for Error {
    fn from(error: LockError<Guard>) -> Self {
        error.error()
    }
}

impl<Guard> fmt::Debug for LockError<Guard> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error().fmt(f)
    }
}
