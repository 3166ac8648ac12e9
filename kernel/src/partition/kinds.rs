//! The types that a capability can be for, and the rights that each has.
#![allow(unsafe_code)]

use bytemuck::Pod;
use emb_trace_format::Rights;

use crate::buffer::Header;
use crate::object::Object;
use crate::watchdog::Watch;
use crate::{
    Arena, Barrier, Condvar, DelayedWork, EventFlags, MessageQueue, Mutex, Pipe, Pool,
    RecursiveMutex, Semaphore, SleepQueue, Thread, Timer, Work, WorkQueue,
};

/// An object's type, without its parameters.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Kind {
    Thread,
    WorkQueue,
    Work,
    DelayedWork,
    Timer,
    Watch,
    Semaphore,
    Mutex,
    Condvar,
    EventFlags,
    Barrier,
    SleepQueue,
    MessageQueue,
    Pipe,
    Pool,
    Arena,
}

/// A set of kinds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Kinds(u16);

impl Kinds {
    pub(crate) const ALL: Self = Self(u16::MAX);
    /// Those that are an [`Object`] and nothing more to the calls that they share.
    pub(crate) const WAITABLE: Self = Self(u16::MAX << Kind::Semaphore as u16);
    pub(crate) const THREADS: Self = Self::of(&[Kind::Thread, Kind::WorkQueue]);
    pub(crate) const TIMERS: Self = Self::of(&[Kind::Timer, Kind::DelayedWork]);
    pub(crate) const ITEMS: Self = Self::of(&[Kind::Work, Kind::Timer, Kind::DelayedWork]);

    pub(crate) const fn of(mut kinds: &[Kind]) -> Self {
        let mut set = 0;
        while let [kind, rest @ ..] = kinds {
            (set, kinds) = (set | 1 << *kind as u16, rest);
        }
        Self(set)
    }

    #[inline(always)]
    pub(crate) const fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u16 & 1 != 0
    }

    pub(crate) const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Kind {
    pub(super) const fn has_thread(self) -> bool {
        Kinds::THREADS.has(self)
    }

    /// Every right that means something for it. Its owner has these.
    pub(super) const fn rights(self) -> Rights {
        use Rights as R;
        let waitable = R::RECEIVE.with(R::DESTROY);
        R::INSPECT.with(match self {
            Self::Thread => R::NOTIFY.with(R::CONTROL),
            Self::WorkQueue => R::NOTIFY.with(R::CONTROL).with(R::SUBMIT).with(R::DESTROY),
            Self::Work | Self::DelayedWork | Self::Timer => R::SUBMIT.with(R::CONTROL),
            Self::Watch => R::SEND,
            Self::Mutex => R::LOCK.with(R::DESTROY),
            Self::Barrier => waitable,
            Self::Condvar | Self::SleepQueue => waitable.with(R::SEND),
            Self::Semaphore | Self::EventFlags | Self::MessageQueue | Self::Pipe => {
                waitable.with(R::SEND).with(R::BIND)
            }
            Self::Pool => waitable.with(R::BIND),
            Self::Arena => R::RECEIVE,
        })
    }

    /// The right that hands its holder values which a partition may have written.
    pub(super) const fn reveals_values(self, right: Rights) -> bool {
        match self {
            Self::Mutex => right.contains(Rights::LOCK),
            Self::MessageQueue | Self::Pool | Self::Arena => right.contains(Rights::RECEIVE),
            _ => false,
        }
    }
}

/// Where an object's own memory is. See [`Buffer`](crate::buffer::Buffer).
#[derive(Clone, Copy)]
pub struct Shape {
    pub(crate) offset: usize,
    pub(crate) slots: usize,
    pub(crate) unit: usize,
}

/// A type that the system description can declare.
///
/// # Safety
///
/// Only the kernel implements it. A value starts with `KERNEL_BYTES` of the type that `KIND` names.
pub unsafe trait KernelObject: Sync + 'static {
    #[doc(hidden)]
    const KIND: Kind;
    #[doc(hidden)]
    const KERNEL_BYTES: usize;
    #[doc(hidden)]
    const SHAPE: Shape = Shape {
        offset: 0,
        slots: 0,
        unit: 0,
    };
}

/// A type that may cross a boundary: nothing that one side stores in it can harm the other.
///
/// # Safety
///
/// Any bytes are valid for the values that it holds, and those have no padding.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be granted",
    note = "what crosses a partition's boundary must be `bytemuck::Pod`, and an arena never crosses"
)]
pub unsafe trait Grantable: KernelObject {}

macro_rules! whole {
    ($($object:ident),+) => {$(
        // SAFETY: all of it is the kernel's.
        unsafe impl KernelObject for $object {
            const KIND: Kind = Kind::$object;
            const KERNEL_BYTES: usize = size_of::<Self>();
        }
        // SAFETY: it holds no values.
        unsafe impl Grantable for $object {}
    )+};
}

whole!(Thread, WorkQueue, Work, DelayedWork, Timer, Watch);
whole!(Semaphore, Condvar, EventFlags, Barrier, SleepQueue);

macro_rules! with_data {
    ($([$($parameters:tt)+] $object:ty: $kind:ident, $part:ty $(, $shape:expr)?;)+) => {$(
        // SAFETY: it is `repr(C)`, and that part comes first.
        unsafe impl<$($parameters)+> KernelObject for $object {
            const KIND: Kind = Kind::$kind;
            const KERNEL_BYTES: usize = size_of::<$part>();
            $(const SHAPE: Shape = {
                let (offset, slots, unit) = $shape;
                Shape { offset, slots, unit }
            };)?
        }
    )+};
}

with_data! {
    [T: Send + 'static] Mutex<T>: Mutex, Object;
    [T: Send + 'static] RecursiveMutex<T>: Mutex, Object;
    [T: Send + 'static, const N: usize] MessageQueue<T, N>: MessageQueue, Header, (Self::SLOTS_AT, N, size_of::<T>());
    [const N: usize, const TRIGGER: usize] Pipe<N, TRIGGER>: Pipe, Header, (Self::SLOTS_AT, N, TRIGGER);
    [T: Send + 'static, const N: usize] Pool<T, N>: Pool, Header, (Self::SLOTS_AT, N, Self::SLOT_BYTES);
    [const BYTES: usize] Arena<BYTES>: Arena, Header, (Self::SLOTS_AT, BYTES, 1);
}

// SAFETY: that is what `Pod` promises.
unsafe impl<T: Pod + Send> Grantable for Mutex<T> {}
// SAFETY: likewise.
unsafe impl<T: Pod + Send> Grantable for RecursiveMutex<T> {}
// SAFETY: likewise.
unsafe impl<T: Pod + Send, const N: usize> Grantable for MessageQueue<T, N> {}
// SAFETY: likewise. `Grant::new` refuses it all the same, so only privileged code can borrow from it.
unsafe impl<T: Pod + Send, const N: usize> Grantable for Pool<T, N> {}
// SAFETY: it holds bytes.
unsafe impl<const N: usize, const TRIGGER: usize> Grantable for Pipe<N, TRIGGER> {}
