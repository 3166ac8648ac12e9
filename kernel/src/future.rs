//! Running a future in a thread, so that async drivers need no executor.
#![allow(unsafe_code)]

use core::pin::pin;
use core::ptr;
use core::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use emb_kernel_macros::gate;

use crate::time::{Instant, Timeout};
use crate::trace::Site;
use crate::{Bits, Context, Error, Result, Thread, fault};

static WAKER: RawWakerVTable = RawWakerVTable::new(raw_waker, wake, wake, |_| {});

fn raw_waker(thread: *const ()) -> RawWaker {
    RawWaker::new(thread, &WAKER)
}

/// # Safety
///
/// `thread` was a `&'static Thread`.
unsafe fn wake(thread: *const ()) {
    // SAFETY: the caller's promise.
    let thread: &'static Thread = unsafe { &*thread.cast() };
    set_waker_bit(thread, Site::NONE);
}

/// Not a partition's to do to another's thread, since the bit is the kernel's.
#[gate(thread = WAKE)]
#[inline(always)]
fn set_waker_bit(thread: &'static Thread, site: Site) {
    thread.set_bits(Bits::K_WAKER.mask(), site);
}

impl Context {
    /// Polls `future` to its end. In between, the thread sleeps until the future's waker sets
    /// [`Bits::K_WAKER`], so the trace shows which interrupt woke it.
    ///
    /// ```
    /// use emb::{Error, prelude::*};
    ///
    /// static APP: Thread = Thread::new(Priority::new(3));
    /// static STACK: Stack<1024> = Stack::new();
    ///
    /// let mut sim = emb::sim::Sim::new();
    /// APP.start(&STACK, |cx| {
    ///     assert_eq!(cx.block_on(async { 7 }, Forever), Ok(7));
    ///     let never = core::future::pending::<()>();
    ///     assert_eq!(cx.block_on(never, 5.millis()), Err(Error::Timeout));
    /// })
    /// .unwrap();
    /// sim.run_for(1.secs()).unwrap();
    /// assert_eq!(APP.lifecycle(), emb::Lifecycle::Terminated);
    /// ```
    ///
    /// # Errors
    /// [`Error::Timeout`] or [`Error::Canceled`]; the future is dropped. It is always polled once.
    #[track_caller]
    pub fn block_on<F: IntoFuture>(
        &self,
        future: F,
        timeout: impl Into<Timeout>,
    ) -> Result<F::Output> {
        let (thread, site) = (self.thread(), Site::caller());
        let deadline = deadline(timeout.into(), site)?;
        // SAFETY: the data is a `&'static Thread`, which any context may use, and owns nothing.
        let waker = unsafe { Waker::from_raw(raw_waker(ptr::from_ref(thread).cast())) };
        let mut future = pin!(future.into_future());
        loop {
            let sets = thread.sets_received();
            let polled = future.as_mut().poll(&mut task::Context::from_waker(&waker));
            if let Poll::Ready(output) = polled {
                return Ok(output);
            }
            // A future that always wakes itself never lets the wait time out.
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(Error::Timeout);
            }
            // A `block_on` inside that poll may have taken a wake that was meant for this one.
            if thread.sets_received() == sets || self.pending().contains(Bits::K_WAKER) {
                self.wait_any(
                    Bits::K_WAKER,
                    deadline.map_or(Timeout::Forever, Timeout::Until),
                )?;
            }
        }
    }
}

fn deadline(timeout: Timeout, site: Site) -> Result<Option<Instant>> {
    if timeout == Timeout::Forever {
        return Ok(None);
    }
    let deadline = timeout.deadline(Instant::now());
    deadline.map(Some).ok_or_else(|| fault::bad_argument(site))
}
