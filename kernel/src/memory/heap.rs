//! A general heap, on the `rlsf` crate's two-level segregated fit allocator.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use emb_trace_format::ObjectType;

use crate::lock::{Locked, Shared, locked, masked};
use crate::object::Object;
use crate::trace::Site;

/// Sixteen size classes for each power of two, so a request is rounded up by at most a sixteenth.
type Tlsf = rlsf::Tlsf<'static, u32, u16, 20, 16>;

/// A heap of `BYTES` bytes that allocates and frees in constant time, in any context.
/// It needs the `heap` feature, and 1.3 KiB of RAM for its tables.
///
/// ```
/// use core::alloc::{GlobalAlloc, Layout};
///
/// static HEAP: emb::Heap<4096> = emb::Heap::new();
/// #[cfg_attr(target_os = "none", global_allocator)]
/// static ALLOCATOR: &emb::Heap<4096> = &HEAP;
///
/// emb::sim::test(|_| {
///     let bytes = unsafe { ALLOCATOR.alloc(Layout::new::<[u8; 96]>()) };
///     assert!(!bytes.is_null());
///     assert_eq!(HEAP.available(), 4000);
/// });
/// ```
#[repr(C)]
pub struct Heap<const BYTES: usize> {
    object: Object,
    memory: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    has_memory: Shared<Cell<bool>>,
    tables: Shared<UnsafeCell<Tlsf>>,
}

// SAFETY: the allocator is used only under the lock, and lends each part of the memory once.
unsafe impl<const BYTES: usize> Sync for Heap<BYTES> {}

impl<const BYTES: usize> Heap<BYTES> {
    /// A heap with all its bytes free.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::blank::<BYTES>(),
            memory: UnsafeCell::new(MaybeUninit::uninit()),
            has_memory: Shared::new(Cell::new(false)),
            tables: Shared::new(UnsafeCell::new(Tlsf::new())),
        }
    }

    /// Its size less the bytes that were asked for. Headers and fragments use up some of that.
    pub fn available(&'static self) -> usize {
        let object = self.object();
        masked(|lock| object.fill(lock))
    }

    fn object(&'static self) -> &'static Object {
        // Its links are in its memory, so it can have no twin.
        #[cfg(emb_isolated)]
        if crate::partition::is_handle(self) {
            crate::fault::raise(crate::fault::FaultKind::DeniedCall, Site::NONE);
        }
        self.object.shaped(ObjectType::Heap, BYTES, BYTES)
    }

    fn with_tables<R>(&'static self, lock: Locked<'_>, change: impl FnOnce(&mut Tlsf) -> R) -> R {
        // SAFETY: the lock is held, and no caller nests this.
        let tables = unsafe { &mut *self.tables.get(lock).get() };
        if !self.has_memory.get(lock).replace(true) {
            let memory =
                NonNull::slice_from_raw_parts(NonNull::from_ref(&self.memory).cast(), BYTES);
            // SAFETY: the memory is static, and nothing else uses it.
            unsafe { tables.insert_free_block_ptr(memory) };
        }
        change(tables)
    }
}

// SAFETY: `Tlsf` keeps the contract, given one user at a time and memory that does not move.
unsafe impl<const BYTES: usize> GlobalAlloc for &'static Heap<BYTES> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let object = self.object();
        let block = object.try_now(Site::NONE, |lock| {
            let block = self.with_tables(lock, |tables| tables.allocate(layout))?;
            object.get(lock, (object.fill(lock) - layout.size()) as u32, Site::NONE);
            Some(block)
        });
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        locked(|lock| {
            // SAFETY: the caller promises that `alloc` returned `block` for this layout.
            self.with_tables(lock, |tables| unsafe {
                tables.deallocate(NonNull::new_unchecked(block), layout.align())
            });
            self.object.put(
                lock,
                (self.object.fill(lock) + layout.size()) as u32,
                Site::NONE,
            );
        });
    }
}
