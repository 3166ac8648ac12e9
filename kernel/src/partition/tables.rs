//! The system description as the kernel reads it. `emb-system` generates the values.
//!
//! An object that a partition can write cannot hold the kernel's links. So the kernel works on its
//! *twin*, a copy of its kernel part in kernel memory, and its own address is only a handle.
#![allow(unsafe_code, missing_docs)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr;

pub use emb_trace_format::Rights;

pub use super::capability::Slot;
pub use super::interrupts::deliver;
pub use super::kinds::{Grantable, KernelObject};
use super::kinds::{Kind, Kinds, Shape};
use super::{Partition, Policy};
use crate::stack::Unclaimed;
use crate::{Bits, Context, Priority, Share, Stack, Thread, WorkQueue};

/// A range of addresses. Those that the MPU is given are multiples of 32.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *const u8,
    pub end: *const u8,
}

// SAFETY: the addresses are constants.
unsafe impl Sync for Span {}
// SAFETY: likewise.
unsafe impl Send for Span {}

impl Span {
    #[inline(always)]
    pub(crate) fn holds(self, address: usize, bytes: usize) -> bool {
        (self.start.addr()..self.end.addr()).contains(&address)
            && bytes <= self.end.addr() - address
    }
}

/// Gives `memory` its first values: `image`, and then zeros.
///
/// # Safety
///
/// Both are the linker's, and nothing is using the memory.
pub unsafe fn load(memory: Span, image: Span) {
    let (start, copied) = (
        memory.start.cast_mut(),
        image.end.addr() - image.start.addr(),
    );
    // SAFETY: the caller's promise.
    unsafe {
        start.copy_from_nonoverlapping(image.start, copied);
        (start.add(copied)).write_bytes(0, memory.end.addr() - start.addr() - copied);
    }
}

/// A queue as one of a mutex's users.
pub const fn thread_of(queue: &'static WorkQueue) -> &'static Thread {
    &queue.thread
}

/// A shared region or a device that a partition is granted.
pub struct Window {
    pub span: Span,
    pub writable: bool,
    pub memory: MemoryType,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryType {
    Cached,
    /// Normal memory that is not cached, so that a transfer needs no cache maintenance.
    Dma,
    Device,
}

/// The whole system. The generated code exports it as
/// `emb_needs_a_system__add_emb_system_to_your_firmware`.
pub struct System {
    pub partitions: &'static [&'static Partition],
    /// Every declared object: the partitions' and the kernel's.
    pub objects: &'static [&'static Declared],
    /// [`slots_for`] that many, through which privileged code finds twins.
    pub slots: &'static [Slot],
    /// All RAM that any partition can write.
    pub exposed: &'static [Span],
    /// What every partition may read and execute: the code and the constants.
    pub code: Span,
    pub supervisor: &'static Thread,
}

/// One partition.
pub struct Description {
    pub name: &'static str,
    /// Its statics. Those that `image` does not cover, from its start on, begin as zeros.
    pub memory: Span,
    pub image: Span,
    pub windows: &'static [Window],
    /// Its own objects, on which it has every right.
    pub objects: &'static [&'static Declared],
    pub grants: &'static [Grant],
    /// [`slots_for`] its objects, its grants, and one more.
    pub slots: &'static [Slot],
    pub entries: &'static [Entry],
    pub interrupts: &'static [Line],
    /// The one of its queues that `SYSTEM_QUEUE` means to it.
    pub system_queue: Option<&'static Declared>,
    /// By default, that of its most urgent thread.
    pub highest_priority: Option<Priority>,
    /// Its threads' share of the processor. It is in kernel memory.
    pub share: Option<&'static Share>,
    pub locks_scheduler: bool,
    pub on_fault: Policy,
    /// Runs privileged.
    pub quiesce: Option<fn()>,
}

/// A kernel object that the description names.
pub struct Declared {
    pub(super) handle: *const u8,
    /// Where a twin goes. An object in kernel memory has none, and is its own.
    pub(super) store: Span,
    pub(super) twin: *const u8,
    pub(super) twin_bytes: usize,
    pub(super) kind: Kind,
    pub(super) shape: Shape,
    pub(super) owner: Option<&'static Partition>,
    /// Whatever bytes a partition puts in it are values of its type.
    pub(super) is_plain: bool,
    pub(super) ceiling_users: &'static [&'static Thread],
}

// SAFETY: it holds addresses of statics that are `Sync`, and never changes.
unsafe impl Sync for Declared {}

/// Kernel memory for one object: its twin, and for a thread its log buffer and kernel stack.
#[repr(C, align(8))]
pub struct Store<const BYTES: usize>(UnsafeCell<MaybeUninit<[u8; BYTES]>>);

// SAFETY: only the kernel reaches it, as the object that it is declared for.
unsafe impl<const BYTES: usize> Sync for Store<BYTES> {}

impl<const BYTES: usize> Store<BYTES> {
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }
}

/// The default size of a kernel stack: about half as much again as the deepest use that was measured.
pub const KERNEL_STACK: usize = if cfg!(emb_small) { 3072 } else { 1536 };

/// The size of the [`Store`] for `object`. `kernel_stack` is a multiple of 8.
pub const fn store_bytes<T: KernelObject>(_object: &T, kernel_stack: usize) -> usize {
    let thread = super::log::BUFFER_BYTES + kernel_stack;
    T::KERNEL_BYTES.next_multiple_of(8) + if T::KIND.has_thread() { thread } else { 0 }
}

/// The length of a table for this many capabilities. It is hashed, and never full.
pub const fn slots_for(capabilities: usize) -> usize {
    (capabilities + capabilities / 3 + 1).next_power_of_two()
}

impl Declared {
    /// An object that is in kernel memory.
    pub const fn in_kernel<T: KernelObject>(object: &'static T) -> Self {
        let handle = ptr::from_ref(object).cast();
        Self {
            handle,
            store: Span {
                start: handle,
                end: handle,
            },
            twin: handle,
            twin_bytes: 0,
            kind: T::KIND,
            shape: T::SHAPE,
            owner: None,
            is_plain: false,
            ceiling_users: &[],
        }
    }

    /// An object in the memory of `owner`, or with none, in a shared region.
    ///
    /// # Safety
    ///
    /// `store` has [`store_bytes`] for `object`, and is used for nothing else.
    pub const unsafe fn exposed<T: KernelObject, const BYTES: usize>(
        object: &'static T,
        store: &'static Store<BYTES>,
        owner: Option<&'static Partition>,
    ) -> Self {
        assert!(
            !matches!(T::KIND, Kind::Watch) && (owner.is_some() || Kinds::WAITABLE.has(T::KIND)),
            "a watch must be in kernel memory, and a thread, queue, item or timer there or in a partition's"
        );
        let start = ptr::from_ref(store).cast::<u8>();
        let end = start.wrapping_add(BYTES);
        Self {
            store: Span { start, end },
            twin: start,
            twin_bytes: T::KERNEL_BYTES,
            owner,
            ..Self::in_kernel(object)
        }
    }

    /// Marks `object`, which this declares, as one that crosses a boundary.
    pub const fn granted<T: Grantable>(self, _object: &'static T) -> Self {
        assert!(
            !matches!(T::KIND, Kind::Mutex) || self.owner.is_none(),
            "a partition's own mutex cannot be granted; put it in a shared region"
        );
        Self {
            is_plain: true,
            ..self
        }
    }

    /// Gives a mutex the ceiling of the most urgent of `users`, which are declared too.
    pub const fn used_by(self, users: &'static [&'static Thread]) -> Self {
        assert!(
            matches!(self.kind, Kind::Mutex),
            "only a mutex has users, from which its ceiling follows"
        );
        Self {
            ceiling_users: users,
            ..self
        }
    }

    /// Its record in the section `.emb_twins`, by which the tools name the twin.
    pub const fn twin_record(&self) -> TwinRecord {
        TwinRecord(self.handle, self.twin, self.twin_bytes)
    }
}

#[repr(C)]
pub struct TwinRecord(*const u8, *const u8, usize);

// SAFETY: nothing on the target reads it.
unsafe impl Sync for TwinRecord {}

/// A capability for another's object.
pub struct Grant {
    pub(super) object: &'static Declared,
    pub(super) rights: Rights,
}

impl Grant {
    /// `rights` on `object`, which `declared` declares. Every grant includes the right to inspect.
    pub const fn new<T: Grantable>(
        _object: &'static T,
        declared: &'static Declared,
        rights: Rights,
    ) -> Self {
        assert!(
            !matches!(T::KIND, Kind::Pool),
            "a pool can be granted only to the kernel: a restart would lose its blocks"
        );
        assert!(
            T::KIND.rights().contains(rights),
            "this grant has a right that the object's type does not"
        );
        Self {
            object: declared,
            rights: rights.with(Rights::INSPECT),
        }
    }
}

/// A thread or a queue that the kernel starts at boot and at each restart.
pub struct Entry {
    pub(super) thread: &'static Thread,
    pub(super) stack: Unclaimed,
    /// None for a queue.
    pub(super) function: Option<fn(&Context)>,
}

// SAFETY: it holds references to statics that are `Sync`, and never changes.
unsafe impl Sync for Entry {}

impl Entry {
    pub const fn thread<const BYTES: usize>(
        thread: &'static Thread,
        stack: &'static Stack<BYTES>,
        function: fn(&Context),
    ) -> Self {
        Self {
            thread,
            stack: stack.unclaimed(),
            function: Some(function),
        }
    }

    pub const fn queue<const BYTES: usize>(
        queue: &'static WorkQueue,
        stack: &'static Stack<BYTES>,
    ) -> Self {
        Self {
            thread: &queue.thread,
            stack: stack.unclaimed(),
            function: None,
        }
    }
}

/// An interrupt that is delivered to one of a partition's threads. Its handler calls [`deliver`].
pub struct Line {
    pub number: u16,
    pub thread: &'static Thread,
    pub bits: Bits,
}
