//! Objects that threads synchronise with, other than the semaphore.

mod barrier;
mod condvar;
mod flags;
mod mutex;
pub(crate) mod ownership;
mod sleep_queue;

pub use barrier::Barrier;
pub use condvar::Condvar;
pub use flags::EventFlags;
pub use mutex::{LockError, LockResult, Mutex, MutexGuard, RecursiveGuard, RecursiveMutex};
pub use sleep_queue::SleepQueue;
