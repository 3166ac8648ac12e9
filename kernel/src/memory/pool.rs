//! Pools of equal blocks.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::buffer::{Buffer, Header};
use crate::lock::{Locked, Shared, ThisRun, locked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Error, Result, Thread};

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
    /// Its cursor is the address of the slot that came back last, or zero.
    header: Header,
    slots: [Slot<T>; N],
}

#[repr(C)]
struct Slot<T: 'static> {
    link: SlotLink,
    value: UnsafeCell<T>,
}

/// The start of a slot: the address of the one that came back before it, or zero. A partition can
/// write the links of its own pools, so there they are checked before they are followed.
#[repr(transparent)]
pub(crate) struct SlotLink(Shared<Cell<usize>>);

impl<T, const N: usize> Buffer for &'static Pool<T, N> {
    fn header(self) -> &'static Header {
        &self.header
    }

    fn start(self) -> *mut u8 {
        self.slots.as_ptr().cast_mut().cast()
    }

    fn slots(self) -> usize {
        N
    }

    fn unit(self) -> usize {
        size_of::<Slot<T>>()
    }
}

// SAFETY: the value is reached only through the slot's one `Block`.
unsafe impl<T: Send> Sync for Slot<T> {}

/// A buffer from a [`Pool`], which goes back when this is dropped, in any context.
pub struct Block<T: Send + 'static> {
    slot: &'static Slot<T>,
    pool: &'static Header,
    run: ThisRun,
    owns: PhantomData<T>,
}

impl<T: Send + 'static, const N: usize> Pool<T, N> {
    #[cfg(emb_isolated)]
    pub(crate) const SLOTS_AT: usize = core::mem::offset_of!(Self, slots);
    #[cfg(emb_isolated)]
    pub(crate) const SLOT_BYTES: usize = size_of::<Slot<T>>();

    /// A pool whose buffers all start as `initial`. If that is all zeros, they take no flash.
    pub const fn new(initial: T) -> Self
    where
        T: Copy,
    {
        let mut slots = [const { core::mem::MaybeUninit::<Slot<T>>::uninit() }; N];
        let mut index = 0;
        while index < N {
            slots[index].write(Slot {
                link: SlotLink(Shared::new(Cell::new(0))),
                value: UnsafeCell::new(initial),
            });
            index += 1;
        }
        // SAFETY: the loop wrote every slot, and `MaybeUninit` has the layout of what it holds.
        let slots = unsafe { ptr::from_ref(&slots).cast::<[Slot<T>; N]>().read() };
        Self {
            header: Header::blank::<N>(),
            slots,
        }
    }

    /// Takes a block, waiting for one as long as `timeout` allows. It holds what its last user left.
    #[track_caller]
    pub fn allocate(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<Block<T>> {
        self.block(lend(self, cx, timeout.into(), Site::caller())?)
    }

    /// [`Self::allocate`] with an absolute deadline.
    #[track_caller]
    pub fn allocate_until(&'static self, cx: &Context, deadline: Instant) -> Result<Block<T>> {
        self.allocate(cx, deadline)
    }

    /// [`Self::allocate`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_allocate(&'static self) -> Result<Block<T>> {
        self.block(try_lend(self, Site::caller())?)
    }

    /// The number of blocks that are free now.
    pub fn available(&'static self) -> usize {
        object(self).fill_now()
    }

    /// Sets `bit` of `thread` each time that a block comes back to an empty pool.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        object(self).bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound, header.object);

    fn block(&'static self, slot: usize) -> Result<Block<T>> {
        if !is_slot(self, slot) {
            return Err(Error::Invalid);
        }
        Ok(Block {
            // SAFETY: it is the address of one of this pool's slots, from `take` or a block's drop.
            slot: unsafe { &*self.start().with_addr(slot).cast() },
            pool: &self.header,
            run: ThisRun::new(),
            owns: PhantomData,
        })
    }
}

fn object(pool: impl Buffer) -> &'static Object {
    (pool.header().object).shaped(ObjectType::Pool, pool.slots(), pool.slots())
}

#[inline(always)]
fn is_slot(pool: impl Buffer, address: usize) -> bool {
    let offset = address.wrapping_sub(pool.start().addr());
    !cfg!(emb_isolated) || offset < pool.slots() * pool.unit() && offset.is_multiple_of(pool.unit())
}

#[gate(pool = RECEIVE.on(POOL))]
#[inline(always)]
fn lend(pool: impl Buffer, cx: &Context, timeout: Timeout, site: Site) -> Result<usize> {
    let request = (WaitReason::Take, 0);
    object(pool).wait(cx, request, timeout, site, &mut |lock| {
        take(pool, lock, site)
    })
}

#[gate(pool = RECEIVE.on(POOL))]
#[inline(always)]
fn try_lend(pool: impl Buffer, site: Site) -> Result<usize> {
    object(pool).try_now(site, |lock| take(pool, lock, site))
}

/// The address of a free slot. With none returned, the free ones are the first, never lent.
fn take(pool: impl Buffer, lock: Locked<'_>, site: Site) -> Option<usize> {
    let Header { object, cursor } = pool.header();
    let (left, returned) = (object.fill(lock).checked_sub(1)?, cursor.get(lock));
    let slot = match returned.get() {
        slot if slot != 0 && is_slot(pool, slot) => pool.start().with_addr(slot),
        _ => pool.start().wrapping_add(left * pool.unit()),
    };
    // SAFETY: it is one of the pool's slots, since the level is never above their number.
    let link: &'static SlotLink = unsafe { &*slot.cast() };
    returned.set(link.0.get(lock).take());
    object.get(lock, left as u32, site);
    Some(slot.addr())
}

#[gate(pool = HELD.on(POOL))]
#[inline(always)]
fn give_back(pool: &'static Header, slot: &'static SlotLink, site: Site) {
    let (Header { object, cursor }, address) = (pool, ptr::from_ref(slot).addr());
    locked(|lock| {
        let state = object.state(lock);
        if let Some(waiter) = state.waiters.first() {
            waiter.hand_off(lock, object, address, site);
        } else if state.level.get() < state.capacity.get() {
            // So the pool is not destroyed, and a partition has not returned more than it took.
            let free = state.level.get();
            slot.0.get(lock).set(cursor.get(lock).replace(address));
            object.put(lock, free + 1, site);
            if free == 0 {
                object.signal_binding(lock, site);
            }
        }
    });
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
        if self.run.goes_on() {
            give_back(self.pool, &self.slot.link, Site::NONE);
        }
    }
}
