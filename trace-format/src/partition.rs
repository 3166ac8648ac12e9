//! The types that describe partitions and their capabilities.

use crate::field::{Field, Value};
use crate::set::bit_set;

/// What a capability allows its holder to do with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
#[repr(transparent)]
pub struct Rights(u16);

impl Rights {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Read its state.
    pub const INSPECT: Self = Self(1);
    /// Give, send, write, signal or free.
    pub const SEND: Self = Self(2);
    /// Take, receive, read, wait or allocate.
    pub const RECEIVE: Self = Self(4);
    /// Set a thread's notification bits.
    pub const NOTIFY: Self = Self(8);
    /// Bind an object to a bit, and unbind it.
    pub const BIND: Self = Self(16);
    /// Start, stop, suspend, cancel or reconfigure.
    pub const CONTROL: Self = Self(32);
    /// Submit work.
    pub const SUBMIT: Self = Self(64);
    /// Lock a mutex.
    pub const LOCK: Self = Self(128);
    /// Destroy it.
    pub const DESTROY: Self = Self(256);
    /// Everything.
    pub const ALL: Self = Self(511);

    /// Each right with the name that users type.
    pub const NAMED: [(&'static str, Self); 9] = [
        ("inspect", Self::INSPECT),
        ("send", Self::SEND),
        ("receive", Self::RECEIVE),
        ("notify", Self::NOTIFY),
        ("bind", Self::BIND),
        ("control", Self::CONTROL),
        ("submit", Self::SUBMIT),
        ("lock", Self::LOCK),
        ("destroy", Self::DESTROY),
    ];
}

bit_set!(Rights(u16));

/// The names, joined by `+`.
impl core::fmt::Display for Rights {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let mut separator = "";
        for (name, right) in Self::NAMED {
            if self.contains(right) {
                write!(out, "{separator}{name}")?;
                separator = "+";
            }
        }
        Ok(())
    }
}

impl Field for Rights {
    const BLANK: Self = Self(0);

    #[inline]
    fn write(self, words: &mut impl FnMut(u32)) {
        words(self.bits())
    }

    #[inline]
    fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
        Some(Self::from_bits(words()))
    }

    fn value(self) -> Value {
        Value::Rights(self)
    }
}

choices! {
    /// Why the kernel refused a partition's system call.
    DenialReason {
        /// The partition holds no capability for the handle.
        NoCapability = 0 "no_capability",
        /// The handle is of another type than the call takes.
        WrongType = 1 "wrong_type",
        /// The capability lacks a right that the call needs.
        MissingRight = 2 "missing_right",
        /// The object was reset or destroyed after the capability was made.
        Stale = 3 "stale",
        /// A buffer, stack or function is outside the partition's memory.
        BadPointer = 4 "bad_pointer",
        /// An argument is out of range.
        BadArgument = 5 "bad_argument",
        /// There is no such call.
        BadCall = 6 "bad_call",
        /// The call, interrupt or priority was not granted to the partition.
        NotGranted = 7 "not_granted",
    }
}

choices! {
    /// Whether a partition's threads may run.
    PartitionRun {
        /// They may.
        Running = 0 "running",
        /// It faulted or was stopped, and has no threads until it is restarted.
        Stopped = 1 "stopped",
    }
}
