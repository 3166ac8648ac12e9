//! Byte streams.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{ObjectType, WaitReason};

use crate::buffer::{self, Buffer, Header};
use crate::lock::Locked;
use crate::object::{Object, waitable};
use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Error, Result, Thread};

/// A stream of bytes with room for `N`. Readers sleep until it holds `TRIGGER` of them.
///
/// Bytes are copied with interrupts masked, so a call masks them in proportion to what it moves.
///
/// ```
/// use emb::{Pipe, prelude::*};
///
/// static RX: Pipe<64, 4> = Pipe::new();
///
/// emb::sim::test(|cx| {
///     assert_eq!(RX.try_write(b"OK"), Ok(2)); // As a UART's handler would.
///     let mut line = [0; 16];
///     // Two bytes are below the trigger level, so the read returns them at its timeout.
///     assert_eq!(RX.read(cx, &mut line, 2.millis()), Ok(2));
///     assert_eq!(&line[..2], b"OK");
/// });
/// ```
#[repr(C)]
pub struct Pipe<const N: usize, const TRIGGER: usize = 1> {
    header: Header,
    bytes: UnsafeCell<[u8; N]>,
}

// SAFETY: the bytes are touched only under the lock.
unsafe impl<const N: usize, const TRIGGER: usize> Sync for Pipe<N, TRIGGER> {}

impl<const N: usize, const TRIGGER: usize> Buffer for &'static Pipe<N, TRIGGER> {
    fn header(self) -> &'static Header {
        &self.header
    }

    fn start(self) -> *mut u8 {
        self.bytes.get().cast()
    }

    fn slots(self) -> usize {
        N
    }

    fn unit(self) -> usize {
        TRIGGER
    }
}

/// One call's buffer, and how far it has got.
enum Transfer<'a> {
    Read {
        room: &'a [Cell<u8>],
        at_least: usize,
    },
    Write {
        rest: &'a Cell<&'a [u8]>,
    },
}

impl<const N: usize, const TRIGGER: usize> Pipe<N, TRIGGER> {
    #[cfg(emb_isolated)]
    pub(crate) const SLOTS_AT: usize = core::mem::offset_of!(Self, bytes);

    /// An empty pipe. `TRIGGER` is from 1 to `N`.
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        const {
            assert!(
                TRIGGER >= 1 && TRIGGER <= N,
                "a pipe's trigger level is from 1 to its size"
            )
        };
        Self {
            header: Header::blank::<N>(),
            bytes: UnsafeCell::new([0; N]),
        }
    }

    /// Writes `bytes`, waiting for room as long as `timeout` allows, and returns how many it wrote.
    /// That is fewer if the wait ended early, and an error only if it is none.
    #[track_caller]
    pub fn write(
        &'static self,
        cx: &Context,
        bytes: &[u8],
        timeout: impl Into<Timeout>,
    ) -> Result<usize> {
        write(self, cx, bytes, timeout.into(), Site::caller())
    }

    /// [`Self::write`] with an absolute deadline.
    #[track_caller]
    pub fn write_until(
        &'static self,
        cx: &Context,
        bytes: &[u8],
        deadline: Instant,
    ) -> Result<usize> {
        self.write(cx, bytes, deadline)
    }

    /// Writes as many of `bytes` as fit, and returns how many. Any context may call this.
    ///
    /// # Errors
    /// [`Error::Timeout`] if the pipe is full.
    #[track_caller]
    pub fn try_write(&'static self, bytes: &[u8]) -> Result<usize> {
        try_write(self, bytes, Site::caller())
    }

    /// Waits until the pipe holds `TRIGGER` bytes, or enough to fill `buffer`, and then reads as
    /// many as fit. At the timeout it reads what there is. Returns how many it read.
    ///
    /// # Errors
    /// [`Error::Timeout`] if the pipe is empty even then.
    #[track_caller]
    pub fn read(
        &'static self,
        cx: &Context,
        buffer: &mut [u8],
        timeout: impl Into<Timeout>,
    ) -> Result<usize> {
        read(self, cx, buffer, timeout.into(), Site::caller())
    }

    /// [`Self::read`] with an absolute deadline.
    #[track_caller]
    pub fn read_until(
        &'static self,
        cx: &Context,
        buffer: &mut [u8],
        deadline: Instant,
    ) -> Result<usize> {
        self.read(cx, buffer, deadline)
    }

    /// Reads what there is, whatever the trigger level, and returns how many bytes that was.
    /// Any context may call this.
    ///
    /// # Errors
    /// [`Error::Timeout`] if the pipe is empty.
    #[track_caller]
    pub fn try_read(&'static self, buffer: &mut [u8]) -> Result<usize> {
        try_read(self, buffer, Site::caller())
    }

    /// The number of bytes that it holds now.
    pub fn length(&'static self) -> usize {
        self.header.object.fill_now()
    }

    /// Sets `bit` of `thread` each time that the pipe fills to its trigger level.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        object(self).bind(thread, bit, TRIGGER as u32, Site::caller())
    }

    waitable!(bound, header.object);
}

fn object(pipe: impl Buffer) -> &'static Object {
    (pipe.header().object).shaped(ObjectType::Pipe, 0, pipe.slots())
}

#[gate(pipe = SEND.on(PIPE))]
#[inline(always)]
fn write(
    pipe: impl Buffer,
    cx: &Context,
    bytes: &[u8],
    timeout: Timeout,
    site: Site,
) -> Result<usize> {
    let rest = Cell::new(bytes);
    let result = wait(pipe, cx, &Transfer::Write { rest: &rest }, timeout, site);
    let written = bytes.len() - rest.get().len();
    if written != 0 && result == Err(Error::Canceled) {
        cx.keep_cancel_request();
    }
    // What went into a pipe that has been reset is gone.
    let is_lost = cfg!(emb_isolated) && result == Err(Error::Stale);
    if written == 0 || is_lost {
        result
    } else {
        Ok(written)
    }
}

#[gate(pipe = SEND.on(PIPE))]
#[inline(always)]
fn try_write(pipe: impl Buffer, bytes: &[u8], site: Site) -> Result<usize> {
    let rest = Cell::new(bytes);
    let result = object(pipe).try_now(site, |lock| {
        attempt(pipe, lock, &Transfer::Write { rest: &rest }, site)
    });
    match bytes.len() - rest.get().len() {
        0 => result,
        written => Ok(written),
    }
}

#[gate(pipe = RECEIVE.on(PIPE))]
#[inline(always)]
fn read(
    pipe: impl Buffer,
    cx: &Context,
    buffer: &mut [u8],
    timeout: Timeout,
    site: Site,
) -> Result<usize> {
    if timeout == Timeout::NoWait {
        return try_read(pipe, buffer, site);
    }
    let at_least = pipe.unit().min(buffer.len());
    let room = Cell::from_mut(&mut *buffer).as_slice_of_cells();
    match wait(pipe, cx, &Transfer::Read { room, at_least }, timeout, site) {
        Err(Error::Timeout) if pipe.header().object.fill_now() != 0 => try_read(pipe, buffer, site),
        result => result,
    }
}

#[gate(pipe = RECEIVE.on(PIPE))]
fn try_read(pipe: impl Buffer, buffer: &mut [u8], site: Site) -> Result<usize> {
    let at_least = buffer.len().min(1);
    let room = Cell::from_mut(buffer).as_slice_of_cells();
    let transfer = Transfer::Read { room, at_least };
    object(pipe).try_now(site, |lock| attempt(pipe, lock, &transfer, site))
}

fn wait(
    pipe: impl Buffer,
    cx: &Context,
    transfer: &Transfer<'_>,
    timeout: Timeout,
    site: Site,
) -> Result<usize> {
    let reason = match transfer {
        Transfer::Read { .. } => WaitReason::Take,
        Transfer::Write { .. } => WaitReason::Room,
    };
    let request = (reason, ptr::from_ref(transfer).expose_provenance());
    object(pipe).wait(cx, request, timeout, site, &mut |lock| {
        attempt(pipe, lock, transfer, site)
    })
}

/// Takes the caller's transfer as far as it can go, serving the waiters that this helps.
fn attempt(
    pipe: impl Buffer,
    lock: Locked<'_>,
    transfer: &Transfer<'_>,
    site: Site,
) -> Option<usize> {
    let object = &pipe.header().object;
    let before = object.fill(lock);
    let (mut done, mut moved) = (None, false);
    while done.is_none() && can_advance(pipe, lock, transfer) {
        done = advance(pipe, lock, transfer);
        serve_waiters(pipe, lock, site);
        moved = true;
    }
    let after = object.fill(lock);
    match transfer {
        _ if !moved => {}
        Transfer::Read { .. } => object.get(lock, after as u32, site),
        Transfer::Write { .. } => object.put(lock, after as u32, site),
    }
    if before < pipe.unit() && after >= pipe.unit() {
        object.signal_binding(lock, site);
    }
    done
}

fn serve_waiters(pipe: impl Buffer, lock: Locked<'_>, site: Site) {
    let waiters = &pipe.header().object.state(lock).waiters;
    // SAFETY: every wait on this object passes the address of a `Transfer` that outlives the
    // wait. Its thread cannot run before the lock is released.
    let transfer = |waiter: &'static Thread| unsafe {
        &*ptr::with_exposed_provenance::<Transfer<'_>>(waiter.wait_data(lock))
    };
    while let Some(waiter) = waiters
        .iter(lock)
        .find(|&waiter| can_advance(pipe, lock, transfer(waiter)))
    {
        if let Some(count) = advance(pipe, lock, transfer(waiter)) {
            waiter.hand_off(lock, &pipe.header().object, count, site);
        }
    }
}

fn can_advance(pipe: impl Buffer, lock: Locked<'_>, transfer: &Transfer<'_>) -> bool {
    match transfer {
        Transfer::Read { at_least, .. } => pipe.header().object.fill(lock) >= *at_least,
        Transfer::Write { rest } => {
            pipe.header().object.fill(lock) < pipe.slots() || rest.get().is_empty()
        }
    }
}

/// Copies what it can. A transfer that is complete gives the number of bytes read.
fn advance(pipe: impl Buffer, lock: Locked<'_>, transfer: &Transfer<'_>) -> Option<usize> {
    let (head, fill) = (
        pipe.header().cursor.get(lock),
        pipe.header().object.fill(lock),
    );
    let (level, ring) = (&pipe.header().object.state(lock).level, pipe.start());
    // A run of the ring is in two parts if it wraps: where each starts in the ring and the run.
    let parts = |start: usize, count: usize| {
        let first = count.min(pipe.slots() - start % pipe.slots());
        [(start % pipe.slots(), 0, first), (0, first, count - first)]
    };
    match transfer {
        Transfer::Read { room, .. } => {
            let count = fill.min(room.len());
            for (at, offset, length) in parts(head.get(), count) {
                // SAFETY: the part lies within the ring and within `room`, which is cells.
                unsafe {
                    buffer::copy(
                        ring.add(at),
                        room.as_ptr().add(offset).cast_mut().cast(),
                        length,
                    )
                };
            }
            head.update(|head| (head + count) % pipe.slots());
            level.set((fill - count) as u32);
            Some(count)
        }
        Transfer::Write { rest } => {
            let (now, later) = rest
                .get()
                .split_at(rest.get().len().min(pipe.slots() - fill));
            for (at, offset, length) in parts(head.get() + fill, now.len()) {
                // SAFETY: the part lies within the ring and within `now`.
                unsafe { buffer::copy(now.as_ptr().add(offset), ring.add(at), length) };
            }
            rest.set(later);
            level.set((fill + now.len()) as u32);
            later.is_empty().then_some(0)
        }
    }
}
