//! Groups of events that are switched on and off together.

use crate::set::bit_set;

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

    /// This set with the classes that it depends on.
    pub const fn completed(self) -> Self {
        if self.0 == 0 {
            self
        } else {
            self.with(Self::THREAD)
        }
    }
}

bit_set!(Classes(u8));
