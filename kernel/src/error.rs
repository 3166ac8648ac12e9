//! Why a kernel call did not succeed.

use core::fmt;

/// The result of a kernel call.
pub type Result<T = ()> = core::result::Result<T, Error>;

/// Why a kernel call did not succeed. A checked build faults where the call was misuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The time ran out, or the call would have had to wait.
    Timeout,
    /// The thread was asked to cancel.
    Canceled,
    /// The object was destroyed.
    Destroyed,
    /// It is so already: the item is pending, the object bound, or the thread started.
    Exists,
    /// The object is in use.
    Busy,
    /// An argument is not allowed.
    Invalid,
    /// The call is not allowed from here.
    Denied,
    /// A count is at its limit.
    Overflow,
    /// The wait could never end: the mutexes' owners form a cycle, or a thread joins itself.
    Deadlock,
    /// A mutex's owner terminated without unlocking it.
    OwnerDied,
    /// There is no room for the value.
    OutOfMemory,
    /// The object's partition has stopped since the caller was given it.
    Stale,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Timeout => "timed out",
            Self::Canceled => "the thread was asked to cancel",
            Self::Destroyed => "the object was destroyed",
            Self::Exists => "already done",
            Self::Busy => "the object is in use",
            Self::Invalid => "invalid argument",
            Self::Denied => "not allowed from this context",
            Self::Overflow => "the count is at its limit",
            Self::Deadlock => "the wait would never end",
            Self::OwnerDied => "the mutex's owner terminated",
            Self::OutOfMemory => "out of memory",
            Self::Stale => "the object's partition was stopped or restarted",
        })
    }
}

impl core::error::Error for Error {}
