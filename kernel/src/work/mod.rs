//! Work queues: a thread that runs submitted items in order.

mod delayed;
pub(crate) mod item;
pub(crate) mod queue;

pub use delayed::DelayedWork;
pub use item::{Canceled, Work};
pub use queue::{QueueStatistics, WorkQueue};

/// The queue for short handlers and timer callbacks. It starts with the kernel.
#[cfg(emb_system_queue)]
pub static SYSTEM_QUEUE: WorkQueue =
    WorkQueue::new(crate::Priority::new(crate::config::SYSTEM_QUEUE_PRIORITY));

#[cfg(emb_system_queue)]
pub(crate) fn start_system_queue() {
    static STACK: crate::Stack<{ crate::config::SYSTEM_QUEUE_STACK }> = crate::Stack::new();
    // The only failure is that the application has started it on a stack of its own.
    let _ = SYSTEM_QUEUE.start_on(STACK.unclaimed(), crate::trace::Site::NONE);
}
