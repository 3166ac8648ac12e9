//! Pools of equal blocks.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;

use emb_trace_format::{ObjectType, WaitReason};

use crate::list::Link;
use crate::lock::{Locked, Shared, ThisRun, locked, masked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Result, Thread};

/// `N` buffers of type `T`, lent one at a time in constant time.
///
/// A [`Block`] owns its buffer, so sending it through a queue moves the data without a copy, and
/// the sender cannot touch it afterwards.
///
/// ```
/// use emb::{Block, Pool, prelude::*};
///
/// static BUFFERS: Pool<[u8; 256], 4> = Pool::new([0; 256]);
/// static PACKETS: MessageQueue<Block<[u8; 256]>, 4> = MessageQueue::new();
///
/// emb::sim::test(|cx| {
///     let mut packet = BUFFERS.allocate(cx, Forever).unwrap();
///     packet[0] = 0x45;
///     PACKETS.send(cx, packet, Forever).unwrap();
///     assert_eq!(BUFFERS.available(), 3);
///     assert_eq!(PACKETS.receive(cx, Forever).unwrap()[0], 0x45);
///     assert_eq!(BUFFERS.available(), 4);
/// });
/// ```
#[repr(C)]
pub struct Pool<T: 'static, const N: usize> {
    object: Object,
    returned: Shared<Link<Slot<T>>>,
    slots: [Slot<T>; N],
}

#[repr(C)]
struct Slot<T: 'static> {
    value: UnsafeCell<T>,
    next_returned: Shared<Link<Slot<T>>>,
}

// SAFETY: the value is reached only through the slot's one `Block`.
unsafe impl<T: Send> Sync for Slot<T> {}

/// A buffer from a [`Pool`], which goes back when this is dropped, in any context.
pub struct Block<T: Send + 'static> {
    slot: &'static Slot<T>,
    pool: &'static Object,
    returned: &'static Shared<Link<Slot<T>>>,
    run: ThisRun,
    owns: PhantomData<T>,
}

impl<T: Send + 'static, const N: usize> Pool<T, N> {
    /// A pool whose buffers all start as `initial`. If that is all zeros, they take no flash.
    pub const fn new(initial: T) -> Self
    where
        T: Copy,
    {
        let mut slots = [const { core::mem::MaybeUninit::<Slot<T>>::uninit() }; N];
        let mut index = 0;
        while index < N {
            slots[index].write(Slot {
                value: UnsafeCell::new(initial),
                next_returned: Shared::new(Cell::new(None)),
            });
            index += 1;
        }
        // SAFETY: the loop wrote every slot, and `MaybeUninit` has the layout of what it holds.
        let slots = unsafe { ptr::from_ref(&slots).cast::<[Slot<T>; N]>().read() };
        Self {
            object: Object::blank::<N>(),
            returned: Shared::new(Cell::new(None)),
            slots,
        }
    }

    fn object(&'static self) -> &'static Object {
        self.object.shaped(ObjectType::Pool, N, N)
    }

    /// Takes a block, waiting for one as long as `timeout` allows. It holds what its last user left.
    #[track_caller]
    pub fn allocate(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<Block<T>> {
        let (request, site) = ((WaitReason::Take, 0), Site::caller());
        let slot = self
            .object()
            .wait(cx, request, timeout.into(), site, &mut |lock| {
                self.take(lock, site)
            })?;
        Ok(self.block(slot))
    }

    /// [`Self::allocate`] with an absolute deadline.
    #[track_caller]
    pub fn allocate_until(&'static self, cx: &Context, deadline: Instant) -> Result<Block<T>> {
        self.allocate(cx, deadline)
    }

    /// [`Self::allocate`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_allocate(&'static self) -> Result<Block<T>> {
        let site = Site::caller();
        Ok(self.block(self.object().try_now(site, |lock| self.take(lock, site))?))
    }

    /// The number of blocks that are free now.
    pub fn available(&'static self) -> usize {
        let object = self.object();
        masked(|lock| object.fill(lock))
    }

    /// Sets `bit` of `thread` each time that a block comes back to an empty pool.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        self.object().bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound);

    /// The address of a free slot. With none returned, the free ones are the first, never lent.
    fn take(&'static self, lock: Locked<'_>, site: Site) -> Option<usize> {
        let left = self.object.fill(lock).checked_sub(1)?;
        let returned = self.returned.get(lock);
        let slot = returned.get().or(self.slots.get(left))?;
        returned.set(slot.next_returned.get(lock).take());
        self.object.get(lock, left as u32, site);
        Some(ptr::from_ref(slot).expose_provenance())
    }

    fn block(&'static self, slot: usize) -> Block<T> {
        // SAFETY: it is the address of one of this pool's slots, from `take` or a block's drop.
        let slot = unsafe { &*ptr::with_exposed_provenance(slot) };
        Block {
            slot,
            pool: &self.object,
            returned: &self.returned,
            run: ThisRun::new(),
            owns: PhantomData,
        }
    }
}

impl<T: Send> Deref for Block<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.run.check();
        // SAFETY: the slot is lent to this block alone.
        unsafe { &*self.slot.value.get() }
    }
}

impl<T: Send> DerefMut for Block<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.run.check();
        // SAFETY: the slot is lent to this block alone.
        unsafe { &mut *self.slot.value.get() }
    }
}

impl<T: Send> Drop for Block<T> {
    fn drop(&mut self) {
        let (pool, site) = (self.pool, Site::NONE);
        if !self.run.goes_on() {
            return;
        }
        locked(|lock| {
            let state = pool.state(lock);
            if let Some(waiter) = state.waiters.first() {
                waiter.hand_off(
                    lock,
                    pool,
                    ptr::from_ref(self.slot).expose_provenance(),
                    site,
                );
            } else if !state.destroyed.get() {
                let free = state.level.get();
                self.slot
                    .next_returned
                    .get(lock)
                    .set(self.returned.get(lock).replace(Some(self.slot)));
                pool.put(lock, free + 1, site);
                if free == 0 {
                    pool.signal_binding(lock, site);
                }
            }
        });
    }
}
