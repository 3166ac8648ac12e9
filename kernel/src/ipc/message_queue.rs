//! Typed message queues.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::{fmt, ptr};

use emb_trace_format::{ObjectType, WaitReason};

use crate::lock::{Locked, Shared, masked};
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Error, Result, Thread};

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
    object: Object,
    /// The slot of the oldest message. From there, as many slots as the level says hold one.
    head: Shared<Cell<usize>>,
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

/// A message on the stack of its sender, or the room for one on the stack of its receiver.
struct Parcel<T> {
    message: Cell<Option<T>>,
    to_front: bool,
}

impl<T> Parcel<T> {
    fn new(message: Option<T>, to_front: bool) -> Self {
        Self {
            message: Cell::new(message),
            to_front,
        }
    }

    fn request(&self, reason: WaitReason) -> (WaitReason, usize) {
        (reason, ptr::from_ref(self).expose_provenance())
    }

    fn sent(self, result: Result<usize>) -> SendResult<T> {
        match (result, self.message.into_inner()) {
            (Err(error), Some(message)) => Err(SendError { error, message }),
            _ => Ok(()),
        }
    }

    fn received(self, result: Result<usize>) -> Result<T> {
        result.and(self.message.into_inner().ok_or(Error::Timeout))
    }
}

impl<T: Send + 'static, const N: usize> MessageQueue<T, N> {
    /// An empty queue.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self {
            object: Object::blank::<N>(),
            head: Shared::new(Cell::new(0)),
            slots: [const { UnsafeCell::new(MaybeUninit::uninit()) }; N],
        }
    }

    fn object(&'static self) -> &'static Object {
        self.object.shaped(ObjectType::MessageQueue, 0, N)
    }

    /// Appends `message`, waiting for room as long as `timeout` allows.
    #[track_caller]
    pub fn send(
        &'static self,
        cx: &Context,
        message: T,
        timeout: impl Into<Timeout>,
    ) -> SendResult<T> {
        self.post(
            cx,
            Parcel::new(Some(message), false),
            timeout.into(),
            Site::caller(),
        )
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
        self.post(
            cx,
            Parcel::new(Some(message), true),
            timeout.into(),
            Site::caller(),
        )
    }

    /// [`Self::send`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_send(&'static self, message: T) -> SendResult<T> {
        self.try_post(Parcel::new(Some(message), false), Site::caller())
    }

    /// [`Self::send_to_front`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_send_to_front(&'static self, message: T) -> SendResult<T> {
        self.try_post(Parcel::new(Some(message), true), Site::caller())
    }

    /// Takes the first message, waiting for one as long as `timeout` allows.
    #[track_caller]
    pub fn receive(&'static self, cx: &Context, timeout: impl Into<Timeout>) -> Result<T> {
        let (parcel, site) = (Parcel::new(None, false), Site::caller());
        let request = parcel.request(WaitReason::Take);
        let result = self
            .object()
            .wait(cx, request, timeout.into(), site, &mut |lock| {
                self.collect(lock, &parcel, site)
            });
        parcel.received(result)
    }

    /// [`Self::receive`] with an absolute deadline.
    #[track_caller]
    pub fn receive_until(&'static self, cx: &Context, deadline: Instant) -> Result<T> {
        self.receive(cx, deadline)
    }

    /// [`Self::receive`] without blocking. Any context may call this.
    #[track_caller]
    pub fn try_receive(&'static self) -> Result<T> {
        let (parcel, site) = (Parcel::new(None, false), Site::caller());
        let result = self
            .object()
            .try_now(site, |lock| self.collect(lock, &parcel, site));
        parcel.received(result)
    }

    /// The number of messages that it holds now.
    pub fn length(&'static self) -> usize {
        masked(|lock| self.object.fill(lock))
    }

    /// Sets `bit` of `thread` each time that the queue stops being empty.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        self.object().bind(thread, bit, 1, Site::caller())
    }

    waitable!(bound);

    fn post(
        &'static self,
        cx: &Context,
        parcel: Parcel<T>,
        timeout: Timeout,
        site: Site,
    ) -> SendResult<T> {
        let request = parcel.request(WaitReason::Room);
        let result = self.object().wait(cx, request, timeout, site, &mut |lock| {
            self.deliver(lock, &parcel, site)
        });
        parcel.sent(result)
    }

    fn try_post(&'static self, parcel: Parcel<T>, site: Site) -> SendResult<T> {
        let result = self
            .object()
            .try_now(site, |lock| self.deliver(lock, &parcel, site));
        parcel.sent(result)
    }

    /// Sends unless the queue is full. Whoever waits on a queue that is not full is a receiver.
    fn deliver(&'static self, lock: Locked<'_>, parcel: &Parcel<T>, site: Site) -> Option<usize> {
        let (object, length) = (&self.object, self.object.fill(lock));
        if length == N {
            return None;
        }
        if let Some((receiver, room)) = self.first_waiter(lock) {
            room.message.swap(&parcel.message);
            receiver.hand_off(lock, object, 0, site);
        } else {
            self.store(lock, parcel, length);
            object.put(lock, length as u32 + 1, site);
            if length == 0 {
                object.signal_binding(lock, site);
            }
        }
        Some(0)
    }

    /// Receives unless the queue is empty. Whoever waits on a queue that is not empty is a sender.
    fn collect(&'static self, lock: Locked<'_>, room: &Parcel<T>, site: Site) -> Option<usize> {
        let (object, head) = (&self.object, self.head.get(lock));
        let left = object.fill(lock).checked_sub(1)?;
        let slot = &self.slots[head.replace((head.get() + 1) % N) % N];
        // SAFETY: the level was not zero, so the head slot holds a message. It no longer counts.
        room.message
            .set(Some(unsafe { slot.get().read().assume_init() }));
        if let Some((sender, parcel)) = self.first_waiter(lock) {
            self.store(lock, parcel, left);
            object.get(lock, N as u32, site);
            sender.hand_off(lock, object, 0, site);
        } else {
            object.get(lock, left as u32, site);
        }
        Some(0)
    }

    /// Moves the parcel's message in beside the `length` that are there. The caller counts it.
    fn store(&'static self, lock: Locked<'_>, parcel: &Parcel<T>, length: usize) {
        let head = self.head.get(lock);
        let slot = (head.get() + if parcel.to_front { N - 1 } else { length }) % N;
        if parcel.to_front {
            head.set(slot);
        }
        if let Some(message) = parcel.message.take() {
            // SAFETY: the lock is held, and no reference to a slot's contents ever exists.
            unsafe { self.slots[slot].get().write(MaybeUninit::new(message)) };
        }
    }

    fn first_waiter<'l>(
        &'static self,
        lock: Locked<'l>,
    ) -> Option<(&'static Thread, &'l Parcel<T>)> {
        let waiter = self.object.state(lock).waiters.first()?;
        // SAFETY: every wait on this object passes `Parcel::request`, and the parcel outlives the
        // wait. Its thread cannot run before the lock is released.
        Some((waiter, unsafe {
            &*ptr::with_exposed_provenance(waiter.wait_data(lock))
        }))
    }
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
