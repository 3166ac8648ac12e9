//! The token that lets code block.

use core::marker::PhantomData;

use crate::Thread;

/// Proof that this code runs in a thread, and in which one.
///
/// Every call that can block takes one. An interrupt handler has no way to get it.
pub struct Context {
    thread: &'static Thread,
    stays_in_its_thread: PhantomData<*mut ()>,
}

impl Context {
    /// The token of `thread`, which must be the caller.
    pub(crate) const fn new(thread: &'static Thread) -> Self {
        Self {
            thread,
            stays_in_its_thread: PhantomData,
        }
    }

    /// The running thread.
    #[inline(always)]
    pub const fn thread(&self) -> &'static Thread {
        self.thread
    }
}

/// The thread that makes a call. A system call does not take the caller's word for it.
#[derive(Clone, Copy)]
pub(crate) struct Caller(pub(crate) &'static Thread);

#[cfg(emb_isolated)]
impl Caller {
    /// For unprivileged code that has no [`Context`].
    pub(crate) const NONE: Self = Self(&crate::thread::IDLE);
}
