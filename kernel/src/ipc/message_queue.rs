//! Typed message queues.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::{fmt, ptr, slice};

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::buffer::{Buffer, Header, bytes_of};
use crate::lock::Locked;
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Error, Result, Thread, fault};

/// Up to `N` messages of type `T`, received in the order that they were sent.
///
/// A message is moved with interrupts masked. Send a [`Block`](crate::Block) in place of a large one.
///
/// ```
/// use emb::prelude::*;
///
/// #[derive(Debug, PartialEq)]
/// enum Command { Move(i32), Stop }
/// static COMMANDS: MessageQueue<Command, 4> = MessageQueue::new();
///
/// emb::sim::test(|cx| {
///     COMMANDS.send(cx, Command::Move(10), Forever).unwrap();
///     COMMANDS.try_send_to_front(Command::Stop).unwrap();
///     assert_eq!(COMMANDS.receive(cx, Forever), Ok(Command::Stop));
///     assert_eq!(COMMANDS.try_receive(), Ok(Command::Move(10)));
/// });
/// ```
#[repr(C)]
pub struct MessageQueue<T, const N: usize> {
    /// Its cursor is the slot of the oldest message. From there, as many as the level says hold one.
    header: Header,
    slots: [UnsafeCell<MaybeUninit<T>>; N],
}

// SAFETY: the slots are touched only under the lock, and messages are moved, never shared.
unsafe impl<T: Send, const N: usize> Sync for MessageQueue<T, N> {}

/// The result of sending a message.
pub type SendResult<T> = core::result::Result<(), SendError<T>>;

/// A message that could not be sent, given back. `?` turns it into an [`Error`].
pub struct SendError<T> {
    /// Why it was not sent.
    pub error: Error,
    /// The message.
    pub message: T,
}

impl<T, const N: usize> Buffer for &'static MessageQueue<T, N> {
    fn header(self) -> &'static Header {
        &self.header
    }

    fn start(self) -> *mut u8 {
        UnsafeCell::raw_get(self.slots.as_ptr()).cast()
    }

    fn slots(self) -> usize {
        N
    }

    fn unit(self) -> usize {
        size_of::<T>()
    }

    #[inline(always)]
    unsafe fn copy_slot(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<T>().copy_to_nonoverlapping(to.cast(), 1) }
    }
}

impl<T: Send + 'static, const N: usize> MessageQueue<T, N> {
    #[cfg(emb_isolated)]
    pub(crate) const SLOTS_AT: usize = core::mem::offset_of!(Self, slots);

    /// An empty queue.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            header: Header::blank::<N>(),
            slots: [const { UnsafeCell::new(MaybeUninit::uninit()) }; N],
        }
    }

    /// Appends `message`, waiting for room as long as `timeout` allows.
    #[track_caller]
    pub fn send(
        &'static self,
        cx: &Context,
        message: T,
        timeout: impl Into<Timeout>,
    ) -> SendResult<T> {
        let site = Site::caller();
        sending(message, |bytes| {
            post(self, cx, bytes, false, timeout.into(), site)
        })
    }

    /// [`Self::send`] with an absolute deadline.
    #[track_caller]
    pub fn send_until(&'static self, cx: &Context, message: T, deadline: Instant) -> SendResult<T> {
        self.send(cx, message, deadline)
    }

    /// Like [`Self::send`], but `message` goes ahead of all that are queued.
    #[track_caller]
    pub fn send_to_front(
        &'static self,
        cx: &Context,
        message: T,
        timeout: impl Into<Timeout>,
    ) -> SendResult<T> {
        let site = Site::caller();
        sending(message, |bytes| {
            post(self, cx, bytes, true, timeout.into(), site)
        })
    }

    /// [`Self::send`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_send(&'static self, message: T) -> SendResult<T> {
        let site = Site::caller();
        sending(message, |bytes| try_post(self, bytes, false, site))
    }

    /// [`Self::send_to_front`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_send_to_front(&'static self, message: T) -> SendResult<T> {
        let site = Site::caller();
        sending(message, |bytes| try_post(self, bytes, true, site))
    }

    /// Takes the first message, waiting for one as long as `timeout` allows.
    #[track_caller]
    pub fn receive(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<T> {
        let site = Site::caller();
        // SAFETY: a fetch that succeeds has moved one of this queue's messages there.
        unsafe { receiving(|room| fetch(self, cx, room, timeout.into(), site)) }
    }

    /// [`Self::receive`] with an absolute deadline.
    #[track_caller]
    pub fn receive_until(&'static self, cx: &Context, deadline: Instant) -> Result<T> {
        self.receive(cx, deadline)
    }

    /// [`Self::receive`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_receive(&'static self) -> Result<T> {
        let site = Site::caller();
        // SAFETY: as in `receive`.
        unsafe { receiving(|room| try_fetch(self, room, site)) }
    }

    /// The number of messages that it holds now.
    pub fn length(&'static self) -> usize {
        self.header.object.fill_now()
    }

    /// Sets `bit` of `thread` each time that the queue stops being empty.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        object(self).bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound, header.object);
}

/// Lends the message's bytes to `send`, and takes it back unless that succeeds.
#[inline(always)]
fn sending<T>(message: T, send: impl FnOnce(&[MaybeUninit<u8>]) -> Result) -> SendResult<T> {
    let message = MaybeUninit::new(message);
    send(bytes_of(&message)).map_err(|error| SendError {
        error,
        // SAFETY: a send that fails has copied nothing.
        message: unsafe { message.assume_init() },
    })
}

/// # Safety
///
/// If `receive` succeeds, it has filled the room with a `T`.
#[inline(always)]
unsafe fn receiving<T>(receive: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result) -> Result<T> {
    let mut message = MaybeUninit::<T>::uninit();
    // SAFETY: they are the bytes of `message`, which may hold anything.
    receive(unsafe { slice::from_raw_parts_mut(message.as_mut_ptr().cast(), size_of::<T>()) })?;
    // SAFETY: the caller's promise.
    Ok(unsafe { message.assume_init() })
}

/// A message that its sender holds, or its receiver's room for one. It has the size of a slot.
struct Parcel {
    message: *mut u8,
    to_front: bool,
}

impl Parcel {
    /// Only a partition can pass another size than the queue's.
    #[inline(always)]
    fn new(
        queue: impl Buffer,
        message: *mut [MaybeUninit<u8>],
        to_front: bool,
        site: Site,
    ) -> Result<Self> {
        if cfg!(emb_isolated) && message.len() != queue.unit() {
            return Err(fault::bad_argument(site));
        }
        let message = message.cast();
        Ok(Self { message, to_front })
    }

    fn request(&self, reason: WaitReason) -> (WaitReason, usize) {
        (reason, ptr::from_ref(self).expose_provenance())
    }
}

fn object(queue: impl Buffer) -> &'static Object {
    (queue.header().object).shaped(ObjectType::MessageQueue, 0, queue.slots())
}

#[gate(queue = SEND.on(QUEUE))]
fn post(
    queue: impl Buffer,
    cx: &Context,
    message: &[MaybeUninit<u8>],
    to_front: bool,
    timeout: Timeout,
    site: Site,
) -> Result {
    let parcel = Parcel::new(queue, ptr::from_ref(message).cast_mut(), to_front, site)?;
    let request = parcel.request(WaitReason::Room);
    let attempt = &mut |lock: Locked<'_>| deliver(queue, lock, &parcel, site);
    object(queue)
        .wait(cx, request, timeout, site, attempt)
        .map(drop)
}

#[gate(queue = SEND.on(QUEUE))]
fn try_post(queue: impl Buffer, message: &[MaybeUninit<u8>], to_front: bool, site: Site) -> Result {
    let parcel = Parcel::new(queue, ptr::from_ref(message).cast_mut(), to_front, site)?;
    object(queue)
        .try_now(site, |lock| deliver(queue, lock, &parcel, site))
        .map(drop)
}

#[gate(queue = RECEIVE.on(QUEUE))]
#[inline(always)]
fn fetch(
    queue: impl Buffer,
    cx: &Context,
    room: &mut [MaybeUninit<u8>],
    timeout: Timeout,
    site: Site,
) -> Result {
    let room = Parcel::new(queue, room, false, site)?;
    let request = room.request(WaitReason::Take);
    let attempt = &mut |lock: Locked<'_>| collect(queue, lock, &room, site);
    object(queue)
        .wait(cx, request, timeout, site, attempt)
        .map(drop)
}

#[gate(queue = RECEIVE.on(QUEUE))]
#[inline(always)]
fn try_fetch(queue: impl Buffer, room: &mut [MaybeUninit<u8>], site: Site) -> Result {
    let room = Parcel::new(queue, room, false, site)?;
    object(queue)
        .try_now(site, |lock| collect(queue, lock, &room, site))
        .map(drop)
}

/// Sends unless the queue is full. Whoever waits on a queue that is not full is a receiver.
fn deliver(queue: impl Buffer, lock: Locked<'_>, parcel: &Parcel, site: Site) -> Option<usize> {
    let object = &queue.header().object;
    let length = object.fill(lock);
    if length == queue.slots() {
        return None;
    }
    if let Some((receiver, room)) = first_waiter(object, lock) {
        // SAFETY: both parcels have the size of a slot.
        unsafe { queue.copy_slot(parcel.message, room.message) };
        receiver.hand_off(lock, object, 0, site);
    } else {
        store(queue, lock, parcel, length);
        object.put(lock, length as u32 + 1, site);
        if length == 0 {
            object.signal_binding(lock, site);
        }
    }
    Some(0)
}

/// Receives unless the queue is empty. Whoever waits on a queue that is not empty is a sender.
fn collect(queue: impl Buffer, lock: Locked<'_>, room: &Parcel, site: Site) -> Option<usize> {
    let Header { object, cursor } = queue.header();
    let (left, head) = (object.fill(lock).checked_sub(1)?, cursor.get(lock));
    let oldest = slot(queue, head.replace((head.get() + 1) % queue.slots()));
    // SAFETY: the level was not zero, so that slot holds a message. It no longer counts.
    unsafe { queue.copy_slot(oldest, room.message) };
    if let Some((sender, parcel)) = first_waiter(object, lock) {
        store(queue, lock, parcel, left);
        object.get(lock, queue.slots() as u32, site);
        sender.hand_off(lock, object, 0, site);
    } else {
        object.get(lock, left as u32, site);
    }
    Some(0)
}

/// Moves the parcel's message in beside the `length` that are there. The caller counts it.
fn store(queue: impl Buffer, lock: Locked<'_>, parcel: &Parcel, length: usize) {
    let (head, slots) = (queue.header().cursor.get(lock), queue.slots());
    let index = (head.get() + if parcel.to_front { slots - 1 } else { length }) % slots;
    if parcel.to_front {
        head.set(index);
    }
    // SAFETY: the lock is held, and no reference to a slot's contents ever exists.
    unsafe { queue.copy_slot(parcel.message, slot(queue, index)) };
}

#[inline(always)]
fn slot(queue: impl Buffer, index: usize) -> *mut u8 {
    queue
        .start()
        .wrapping_add(index % queue.slots() * queue.unit())
}

fn first_waiter<'l>(
    object: &'static Object,
    lock: Locked<'l>,
) -> Option<(&'static Thread, &'l Parcel)> {
    let waiter = object.state(lock).waiters.first()?;
    // SAFETY: every wait on a queue passes `Parcel::request`, and the parcel outlives the wait.
    // Its thread cannot run before the lock is released.
    Some((waiter, unsafe {
        &*ptr::with_exposed_provenance(waiter.wait_data(lock))
    }))
}

impl<T> From<SendError<T>> for Error {
    fn from(refused: SendError<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
