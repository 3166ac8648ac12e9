//! Starting a thread on a closure, which is how it comes to own a peripheral.
#![allow(unsafe_code)]

use crate::lock::masked;
use crate::trace::Site;
use crate::{Context, Result, Stack, Thread, kernel};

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
        let kept = const {
            let kept = size_of::<Body>().next_multiple_of(8);
            assert!(
                kept + 256 <= BYTES,
                "the closure leaves less than 256 bytes of this stack"
            );
            kept
        };
        let site = Site::caller();
        masked(|lock| kernel::check_not_frozen(lock, site))?;
        let mut region = self.claim(stack.unclaimed(), site)?;
        region.bytes -= kept;
        // SAFETY: these bytes are in the stack that was just claimed, and no longer in the thread's region.
        unsafe {
            region
                .bottom
                .byte_add(region.bytes)
                .cast::<Body>()
                .write_unaligned(body)
        };
        self.launch(region, spawned::<Body>, site);
        Ok(())
    }
}

fn spawned<Body: FnOnce(&Context)>(cx: &Context) {
    let region = masked(|lock| cx.thread().state(lock).stack.get());
    // SAFETY: `spawn` put the closure there for this one run of this function.
    let body = unsafe {
        region
            .bottom
            .byte_add(region.bytes)
            .cast::<Body>()
            .read_unaligned()
    };
    body(cx);
}
