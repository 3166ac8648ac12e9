//! Byte streams.
#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::ptr;

use emb_trace_format::{ObjectType, WaitReason};

use crate::lock::{Locked, Shared, masked};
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
    object: Object,
    head: Shared<Cell<usize>>,
    bytes: UnsafeCell<[u8; N]>,
}

// SAFETY: the bytes are touched only under the lock.
unsafe impl<const N: usize, const TRIGGER: usize> Sync for Pipe<N, TRIGGER> {}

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
            object: Object::blank::<N>(),
            head: Shared::new(Cell::new(0)),
            bytes: UnsafeCell::new([0; N]),
        }
    }

    fn object(&'static self) -> &'static Object {
        self.object.shaped(ObjectType::Pipe, 0, N)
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
        let rest = Cell::new(bytes);
        let result = self.wait(
            cx,
            &Transfer::Write { rest: &rest },
            timeout.into(),
            Site::caller(),
        );
        let written = bytes.len() - rest.get().len();
        if written != 0 && result == Err(Error::Canceled) {
            cx.keep_cancel_request();
        }
        if written == 0 { result } else { Ok(written) }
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
        let (rest, site) = (Cell::new(bytes), Site::caller());
        let result = self.object().try_now(site, |lock| {
            self.attempt(lock, &Transfer::Write { rest: &rest }, site)
        });
        match bytes.len() - rest.get().len() {
            0 => result,
            written => Ok(written),
        }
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
        let (timeout, at_least) = (timeout.into(), TRIGGER.min(buffer.len()));
        if timeout == Timeout::NoWait {
            return self.try_read(buffer);
        }
        let room = Cell::from_mut(&mut *buffer).as_slice_of_cells();
        match self.wait(
            cx,
            &Transfer::Read { room, at_least },
            timeout,
            Site::caller(),
        ) {
            Err(Error::Timeout) if self.length() != 0 => self.try_read(buffer),
            result => result,
        }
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
        let (site, at_least) = (Site::caller(), buffer.len().min(1));
        let transfer = Transfer::Read {
            room: Cell::from_mut(buffer).as_slice_of_cells(),
            at_least,
        };
        self.object()
            .try_now(site, |lock| self.attempt(lock, &transfer, site))
    }

    /// The number of bytes that it holds now.
    pub fn length(&'static self) -> usize {
        masked(|lock| self.object.fill(lock))
    }

    /// Sets `bit` of `thread` each time that the pipe fills to its trigger level.
    /// See [`Semaphore::bind`](crate::Semaphore::bind).
    #[track_caller]
    pub fn bind(&'static self, thread: &'static Thread, bit: Bits) -> Result {
        self.object()
            .bind(thread, bit, TRIGGER as u32, Site::caller())
    }

    waitable!(bound);

    fn wait(
        &'static self,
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
        self.object().wait(cx, request, timeout, site, &mut |lock| {
            self.attempt(lock, transfer, site)
        })
    }

    /// Takes the caller's transfer as far as it can go, serving the waiters that this helps.
    fn attempt(
        &'static self,
        lock: Locked<'_>,
        transfer: &Transfer<'_>,
        site: Site,
    ) -> Option<usize> {
        let object = &self.object;
        let before = object.fill(lock);
        let (mut done, mut moved) = (None, false);
        while done.is_none() && self.can_advance(lock, transfer) {
            done = self.advance(lock, transfer);
            self.serve_waiters(lock, site);
            moved = true;
        }
        let after = object.fill(lock);
        match transfer {
            _ if !moved => {}
            Transfer::Read { .. } => object.get(lock, after as u32, site),
            Transfer::Write { .. } => object.put(lock, after as u32, site),
        }
        if before < TRIGGER && after >= TRIGGER {
            object.signal_binding(lock, site);
        }
        done
    }

    fn serve_waiters(&'static self, lock: Locked<'_>, site: Site) {
        let waiters = &self.object.state(lock).waiters;
        // SAFETY: every wait on this object passes the address of a `Transfer` that outlives the
        // wait. Its thread cannot run before the lock is released.
        let transfer = |waiter: &'static Thread| unsafe {
            &*ptr::with_exposed_provenance::<Transfer<'_>>(waiter.wait_data(lock))
        };
        while let Some(waiter) = waiters
            .iter(lock)
            .find(|&waiter| self.can_advance(lock, transfer(waiter)))
        {
            if let Some(count) = self.advance(lock, transfer(waiter)) {
                waiter.hand_off(lock, &self.object, count, site);
            }
        }
    }

    fn can_advance(&'static self, lock: Locked<'_>, transfer: &Transfer<'_>) -> bool {
        match transfer {
            Transfer::Read { at_least, .. } => self.object.fill(lock) >= *at_least,
            Transfer::Write { rest } => self.object.fill(lock) < N || rest.get().is_empty(),
        }
    }

    /// Copies what it can. A transfer that is complete gives the number of bytes read.
    fn advance(&'static self, lock: Locked<'_>, transfer: &Transfer<'_>) -> Option<usize> {
        let (head, fill) = (self.head.get(lock), self.object.fill(lock));
        let (level, ring) = (
            &self.object.state(lock).level,
            self.bytes.get().cast::<u8>(),
        );
        // A run of the ring is in two parts if it wraps: where each starts in the ring and the run.
        let parts = |start: usize, count: usize| {
            let first = count.min(N - start % N);
            [(start % N, 0, first), (0, first, count - first)]
        };
        match transfer {
            Transfer::Read { room, .. } => {
                let count = fill.min(room.len());
                for (at, offset, length) in parts(head.get(), count) {
                    // SAFETY: the part lies within the ring and within `room`, which is cells.
                    unsafe {
                        ring.add(at).copy_to_nonoverlapping(
                            room.as_ptr().add(offset).cast_mut().cast(),
                            length,
                        )
                    };
                }
                head.update(|head| (head + count) % N);
                level.set((fill - count) as u32);
                Some(count)
            }
            Transfer::Write { rest } => {
                let (now, later) = rest.get().split_at(rest.get().len().min(N - fill));
                for (at, offset, length) in parts(head.get() + fill, now.len()) {
                    // SAFETY: the part lies within the ring and within `now`.
                    unsafe {
                        ring.add(at)
                            .copy_from_nonoverlapping(now.as_ptr().add(offset), length)
                    };
                }
                rest.set(later);
                level.set((fill + now.len()) as u32);
                later.is_empty().then_some(0)
            }
        }
    }
}
