//! The types that records are made of.

/// Something that a record stores as one or two 32-bit words.
pub trait Field: Sized {
    /// Some value, for where any will do.
    const BLANK: Self;

    /// Passes the stored words to `words`.
    fn write(self, words: &mut impl FnMut(u32));
    /// Takes them back. `None` means a choice that this version does not know.
    fn read(words: &mut impl FnMut() -> u32) -> Option<Self>;
    /// The field in a form that any export can print.
    fn value(self) -> Value;
}

/// Any field, for code that handles all records alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each holds the type of the same name")]
pub enum Value {
    Object(ObjectId),
    Site(SiteId),
    Label(LabelId),
    Bits(BitMask),
    Level(Level),
    Ticks(Ticks),
    Nanos(Nanos),
    Number(u32),
    Signed(i32),
    Flag(bool),
    Choice(&'static str),
    Rights(crate::Rights),
}

macro_rules! number_fields {
    ($($(#[$doc:meta])* $name:ident($inner:ty) as $value:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
        #[repr(transparent)]
        pub struct $name(pub $inner);

        impl Field for $name {
            const BLANK: Self = Self(0);

            #[inline(always)]
            fn write(self, words: &mut impl FnMut(u32)) {
                let wide = u64::from(self.0);
                words(wide as u32);
                if <$inner>::BITS == 64 {
                    words((wide >> 32) as u32);
                }
            }

            #[inline(always)]
            fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
                let low = u64::from(words());
                let high = if <$inner>::BITS == 64 { u64::from(words()) } else { 0 };
                Some(Self((high << 32 | low) as $inner))
            }

            fn value(self) -> Value {
                Value::$value(self)
            }
        }
    )+};
}

number_fields! {
    /// A thread, queue, item or other object by its address, or an exception by its number.
    ObjectId(u32) as Object;
    /// A line of source, by the address of its [`core::panic::Location`]. Zero is the kernel itself.
    SiteId(u32) as Site;
    /// The name of a span or value, by the address of its [`Label`]. Counted like a [`SiteId`].
    LabelId(u32) as Label;
    /// Notification bits.
    BitMask(u32) as Bits;
    /// A length of time on the trace clock, whose rate is in the sync record.
    Ticks(u64) as Ticks;
    /// A length of time in nanoseconds.
    Nanos(u64) as Nanos;
}

impl ObjectId {
    /// No object.
    pub const NONE: Self = Self(0);
    /// Ids below this are exception numbers: 15 is SysTick, and 16 the first device interrupt.
    pub const FIRST_OBJECT: u32 = 512;
    /// Objects are aligned to two to the power of this.
    pub const SHIFT: u32 = 3;

    /// The id of the object at `address`, given the descriptor's object base.
    /// Below the base it is negative, in two's complement.
    pub const fn at(address: u64, base: u64) -> Self {
        Self((address >> Self::SHIFT).wrapping_sub(base >> Self::SHIFT) as u32)
    }

    /// The exception number, if this id is one.
    pub const fn exception(self) -> Option<u32> {
        if self.0 != 0 && self.0 < Self::FIRST_OBJECT {
            Some(self.0)
        } else {
            None
        }
    }

    /// This id, unless it is [`Self::NONE`].
    pub const fn some(self) -> Option<Self> {
        if self.0 == 0 { None } else { Some(self) }
    }
}

impl SiteId {
    /// No call site: the kernel acted by itself.
    pub const NONE: Self = Self(0);
    /// Locations and labels are aligned to two to the power of this.
    pub const SHIFT: u32 = 2;
}

/// What a [`LabelId`] points to in the image.
#[repr(C)]
pub struct Label<Text: ?Sized = [u8]> {
    /// The length of the text in bytes.
    pub length: u32,
    /// The text, as UTF-8.
    pub text: Text,
}

impl<const LENGTH: usize> Label<[u8; LENGTH]> {
    /// A label for `text`, which has `LENGTH` bytes.
    pub const fn new(text: &str) -> Self {
        Self {
            length: LENGTH as u32,
            text: *text.as_bytes().first_chunk().unwrap(),
        }
    }
}

/// An object's type and how full it is: units, flags, messages, bytes, free blocks or lock depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    /// What kind of object it is.
    pub of: ObjectType,
    /// How full it is, at most [`Self::MAX`].
    pub value: u32,
}

impl Level {
    /// The largest value that the stream can carry.
    pub const MAX: u32 = u32::MAX >> 4;
}

impl Field for Level {
    const BLANK: Self = Self {
        of: ObjectType::BLANK,
        value: 0,
    };

    #[inline(always)]
    fn write(self, words: &mut impl FnMut(u32)) {
        words(self.value << 4 | self.of as u32)
    }

    #[inline(always)]
    fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
        let word = words();
        Some(Self {
            of: ObjectType::from_code(word & 15)?,
            value: word >> 4,
        })
    }

    fn value(self) -> Value {
        Value::Level(self)
    }
}

macro_rules! plain_fields {
    ($($type:ty as $value:ident, $blank:expr, $store:expr, $load:expr;)+) => {$(
        impl Field for $type {
            const BLANK: Self = $blank;

            #[inline(always)]
            fn write(self, words: &mut impl FnMut(u32)) {
                words($store(self))
            }

            #[inline(always)]
            fn read(words: &mut impl FnMut() -> u32) -> Option<Self> {
                Some($load(words()))
            }

            fn value(self) -> Value {
                Value::$value(self)
            }
        }
    )+};
}

plain_fields! {
    u32 as Number, 0, core::convert::identity, core::convert::identity;
    bool as Flag, false, u32::from, |word| word != 0;
    // Zigzag, so that small negative numbers stay short.
    i32 as Signed, 0, |n: i32| (n << 1 ^ n >> 31) as u32, |w: u32| (w >> 1) as i32 ^ -((w & 1) as i32);
}

choices! {
    /// The kinds of object that a thread can wait on.
    ObjectType {
        /// Its level is the count.
        Semaphore = 0 "semaphore",
        /// Its level is the lock depth: zero when free.
        Mutex = 1 "mutex",
        /// Its level is the flags.
        EventFlags = 2 "event_flags",
        /// Its level is the number of messages.
        MessageQueue = 3 "message_queue",
        /// Its level is the number of bytes.
        Pipe = 4 "pipe",
        /// Its level is the number of free blocks.
        Pool = 5 "pool",
        /// It has no level.
        Condvar = 6 "condvar",
        /// It has no level.
        SleepQueue = 7 "sleep_queue",
        /// Its level is the number of threads that have arrived.
        Barrier = 8 "barrier",
        /// A work queue, which flushes and synchronous cancels wait on.
        WorkQueue = 9 "work_queue",
        /// A thread, which joins wait on.
        Thread = 10 "thread",
        /// Its level is the number of free bytes.
        Arena = 11 "arena",
        /// Its level is its size less the bytes that were asked for.
        Heap = 12 "heap",
        /// Only in a reset: a work item, delayed item or timer.
        Work = 13 "work",
    }
}

choices! {
    /// When a notification wait is satisfied, and whether it then clears the bits.
    WaitMode {
        /// Any bit of the mask; those found are cleared.
        AnyClear = 0 "any_clear",
        /// Every bit of the mask; they are cleared.
        AllClear = 1 "all_clear",
        /// Any bit of the mask; they stay set.
        Any = 2 "any",
        /// Every bit of the mask; they stay set.
        All = 3 "all",
    }
}

impl WaitMode {
    /// The bits that a wait for `mask` gets from `pending`: zero if it is not satisfied.
    #[inline(always)]
    pub const fn satisfied(self, pending: u32, mask: u32) -> u32 {
        let found = pending & mask;
        if self.needs_all() && found != mask {
            0
        } else {
            found
        }
    }

    /// Whether one bit of the mask is not enough.
    #[inline(always)]
    pub const fn needs_all(self) -> bool {
        matches!(self, Self::All | Self::AllClear)
    }

    /// Whether a satisfied wait clears the bits that it gets.
    #[inline(always)]
    pub const fn clears(self) -> bool {
        matches!(self, Self::AnyClear | Self::AllClear)
    }
}

choices! {
    /// What became of bits that were set.
    SetOutcome {
        /// They were added to the thread's pending bits.
        Pending = 0 "pending",
        /// They satisfied the thread's wait, which ended as its mask and mode say.
        Woke = 1 "woke",
        /// The thread had terminated.
        Dropped = 2 "dropped",
    }
}

choices! {
    /// Why a thread is blocked.
    WaitReason {
        /// It is not.
        None = 0 "none",
        /// For its notification bits.
        Notify = 1 "notify",
        /// A queue's thread, for an item.
        Work = 2 "work",
        /// For time to pass.
        Sleep = 3 "sleep",
        /// For a unit, flags, a message, bytes or a block.
        Take = 4 "take",
        /// For room in a message queue or pipe.
        Room = 5 "room",
        /// For a mutex.
        Lock = 6 "lock",
        /// For a condition variable, sleep queue or barrier.
        Signal = 7 "signal",
        /// For a thread to terminate.
        Join = 8 "join",
        /// For a queue to run all that was submitted before.
        Flush = 9 "flush",
        /// For a cancelled item's handler to return.
        Cancel = 10 "cancel",
    }
}

choices! {
    /// How a wait ended.
    WakeResult {
        /// The thread was handed what it waited for. After a wait to lock, it owns the mutex.
        Satisfied = 0 "satisfied",
        /// Its deadline passed. This is how a sleep ends.
        Timeout = 1 "timeout",
        /// The thread was asked to cancel.
        Canceled = 2 "canceled",
        /// The object was destroyed.
        Destroyed = 3 "destroyed",
        /// The object's partition was restarted. It is recorded as [`crate::Event::WakeStale`].
        Stale = 4 "stale",
    }
}

choices! {
    /// What a submit did.
    SubmitResult {
        /// The item was idle, and was appended.
        Queued = 0 "queued",
        /// Nothing: the item was pending, or was already going to run again.
        AlreadyQueued = 1 "already_queued",
        /// The item was running on this queue, and will be appended when its handler returns.
        Resubmitted = 2 "resubmitted",
        /// Nothing: the item was running on another queue.
        Busy = 3 "busy",
    }
}

choices! {
    /// What a cancel found.
    CancelFound {
        /// There was nothing to cancel.
        Idle = 0 "idle",
        /// The item was pending, and was removed from its queue.
        Pending = 1 "pending",
        /// The handler was running. It goes on, but will not run again.
        Running = 2 "running",
        /// The item's timer was armed, and was stopped. Its place in a queue is not affected.
        Delayed = 3 "delayed",
    }
}

choices! {
    /// Where a thread is in its life.
    Lifecycle {
        /// Never started.
        Unstarted = 0 "unstarted",
        /// Running, ready, blocked or suspended.
        Started = 1 "started",
        /// Its entry function returned.
        Terminated = 2 "terminated",
    }
}

choices! {
    /// What a thread is for.
    ThreadRole {
        /// The application's own.
        Application = 0 "thread",
        /// It runs a work queue, which has the same id.
        Queue = 1 "queue",
        /// It runs when nothing else can.
        Idle = 2 "idle",
    }
}

choices! {
    /// Why the kernel or a partition stopped.
    FaultKind {
        /// A Rust panic.
        Panic = 0 "panic",
        /// A processor fault.
        HardFault = 1 "hard_fault",
        /// A thread overran its stack.
        StackOverflow = 2 "stack_overflow",
        /// A call had an argument that it does not allow.
        ApiArgument = 3 "api_argument",
        /// A call was made from a context that does not allow it.
        ApiContext = 4 "api_context",
        /// An object was used at the wrong point in its life.
        ApiLifecycle = 5 "api_lifecycle",
        /// The kernel's own state was inconsistent.
        KernelInvariant = 6 "kernel_invariant",
        /// Mutexes were locked in a cycle.
        Deadlock = 7 "deadlock",
        /// A thread did not check in with the watchdog.
        Watchdog = 8 "watchdog",
        /// Only in a crash record: the chip was reset, and no handler ran.
        Reset = 9 "reset",
        /// Only in a crash record: the firmware asked for one, and ran on.
        Report = 10 "report",
        /// A partition read, wrote or ran memory that is not its own.
        MemoryAccess = 11 "memory_access",
        /// A partition ran an undefined or privileged instruction, or divided by zero.
        BadInstruction = 12 "bad_instruction",
        /// The bus refused a partition's access.
        BusError = 13 "bus_error",
        /// A partition was denied a call that cannot return an error.
        DeniedCall = 14 "denied_call",
        /// A thread used up a budget whose policy is to fault, or its share's critical capacity.
        Overrun = 15 "overrun",
    }
}

choices! {
    /// What becomes of a thread that has used up its budget, until that is replenished.
    OverrunPolicy {
        /// It runs on. `K_BUDGET` is set, on it or on the supervisor.
        Notify = 0 "notify",
        /// It runs at a background priority. A change of priority follows the overrun.
        Demote = 1 "demote",
        /// It does not run. That is apart from being suspended by a call, and from any wait.
        Suspend = 2 "suspend",
        /// It faults. If it is started again too soon, that is an overrun which suspends it.
        Fault = 3 "fault",
    }
}
