//! Groups of events that are switched on and off together.

/// A set of event classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Default)]
pub struct Classes(u8);

impl Classes {
    /// Records nothing.
    pub const NONE: Self = Self(0);
    /// Switches, blocks, wakes and lifecycle. Every other class needs it to tell who was running.
    pub const THREAD: Self = Self(1);
    /// Entry to and exit from interrupt handlers, and traced critical sections.
    pub const INTERRUPT: Self = Self(2);
    /// Notification bits and bindings.
    pub const NOTIFY: Self = Self(4);
    /// Work queues.
    pub const WORK: Self = Self(8);
    /// Semaphores, mutexes, message queues and the other objects.
    pub const SYNC: Self = Self(16);
    /// Timers and the delay of delayed work.
    pub const TIMER: Self = Self(32);
    /// The application's own spans and values.
    pub const USER: Self = Self(64);
    /// Records everything.
    pub const ALL: Self = Self(127);

    /// Each class with the name that users type.
    pub const NAMED: [(&'static str, Self); 7] = [
        ("thread", Self::THREAD),
        ("interrupt", Self::INTERRUPT),
        ("notify", Self::NOTIFY),
        ("work", Self::WORK),
        ("sync", Self::SYNC),
        ("timer", Self::TIMER),
        ("user", Self::USER),
    ];

    /// The set with these bits. Unknown bits are dropped.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits as u8 & Self::ALL.0)
    }

    /// The set as it is stored.
    pub const fn bits(self) -> u32 {
        self.0 as u32
    }

    /// Whether every class of `other` is in this set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// This set and `other` together.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// This set less `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// This set with the classes that it depends on.
    pub const fn completed(self) -> Self {
        if self.0 == 0 {
            self
        } else {
            self.with(Self::THREAD)
        }
    }
}

impl core::ops::BitOr for Classes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}
