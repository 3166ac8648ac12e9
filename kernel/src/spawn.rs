//! Starting a thread on a closure, which is how it comes to own a peripheral.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use emb_kernel_macros::gate;

use crate::buffer::{self, bytes_of};
use crate::lock::masked;
use crate::stack::{LEAST_BYTES, Unclaimed};
use crate::trace::Site;
use crate::{Context, Result, Stack, Thread, fault, kernel};

impl Thread {
    /// Like [`Self::start`], for a closure. What it captures is kept at the top of `stack`.
    ///
    /// ```
    /// use emb::prelude::*;
    ///
    /// static APP: Thread = Thread::new(Priority::new(3));
    /// static STACK: Stack<1024> = Stack::new();
    /// static TOTAL: Semaphore = Semaphore::new(0);
    ///
    /// let mut sim = emb::sim::Sim::new();
    /// let samples = [1, 2, 3];
    /// APP.spawn(&STACK, move |_| samples.iter().for_each(|_| TOTAL.give().unwrap())).unwrap();
    /// sim.run_for(1.millis()).unwrap();
    /// assert_eq!(TOTAL.count(), 3);
    /// ```
    #[track_caller]
    pub fn spawn<const BYTES: usize, Body: FnOnce(&Context) + Send + 'static>(
        &'static self,
        stack: &'static Stack<BYTES>,
        body: Body,
    ) -> Result {
        const {
            assert!(
                size_of::<Body>().next_multiple_of(8) + LEAST_BYTES <= BYTES,
                "the closure leaves less than 256 bytes of this stack"
            );
        }
        let body = MaybeUninit::new(body);
        self.start_with(
            stack.unclaimed(),
            bytes_of(&body),
            spawned::<Body>,
            Site::caller(),
        )
        // SAFETY: the closure was not copied, so it is still this function's.
        .inspect_err(|_| drop(unsafe { body.assume_init() }))
    }

    #[gate(self = OWN.on(THREAD))]
    #[inline(always)]
    fn start_with(
        &'static self,
        stack: Unclaimed,
        body: &[MaybeUninit<u8>],
        entry: fn(&Context),
        site: Site,
    ) -> Result {
        let kept = body.len().next_multiple_of(8);
        if kept + LEAST_BYTES > stack.region.bytes {
            return Err(fault::bad_argument(site));
        }
        masked(|lock| kernel::check_not_frozen(lock, site))?;
        let mut region = self.claim(stack, site)?;
        region.bytes -= kept;
        // SAFETY: these bytes are in the stack that was just claimed, and no longer in the thread's region.
        unsafe { buffer::copy(body.as_ptr().cast(), region.top().cast(), body.len()) };
        self.launch(region, entry, site);
        Ok(())
    }
}

#[gate]
#[inline(always)]
fn stack_top(cx: &Context) -> *mut u32 {
    masked(|lock| cx.thread().state(lock).stack.get()).top()
}

fn spawned<Body: FnOnce(&Context)>(cx: &Context) {
    // SAFETY: `spawn` put the closure there for this one run of this function.
    let body = unsafe { stack_top(cx).cast::<Body>().read_unaligned() };
    body(cx);
}
