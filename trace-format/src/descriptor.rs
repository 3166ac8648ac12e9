//! The debug descriptor: where a kernel keeps its state, so that no tool has a layout compiled in.
//!
//! It is a [`Header`], a table of [`Pointer`]s and a table of 16-bit [`Entry`] values. Both tables
//! only grow; a reader treats what lies past their end as absent. Lists are circular unless said
//! otherwise: they are known by their first node, which the last one links back to.

/// The symbol that marks the descriptor in an ELF.
pub const SYMBOL: &str = "EMB_DESCRIPTOR";
/// Its first bytes.
pub const MAGIC: [u8; 8] = *b"emb-desc";
/// The version that this crate writes and reads.
pub const VERSION: u16 = 1;
/// Symbols named `PREFIX INDEX:module::path:NAME` give notification bits their names.
pub const BIT_SYMBOL_PREFIX: &str = "__emb_bit:";
/// The ELF section that pairs each object of a partition with its twin in kernel memory. Its records
/// are three 32-bit words: the object's address, the twin's, and their size in bytes.
pub const TWINS_SECTION: &str = ".emb_twins";
/// A stack is filled with this word before its thread starts.
pub const STACK_FILL: u32 = 0xa5a5_a5a5;
/// A value of [`Entry::ThreadWait`] from this one up means that the thread is not blocked.
pub const WAIT_ENDED: u8 = 0x80;

/// The number of the bit that a future's waker sets, given [`Entry::ApplicationBits`].
pub const fn waker_bit(application_bits: u32) -> u32 {
    (application_bits + 4).next_power_of_two() - 4
}

/// The name of bit number `bit`, if it is one of the four that the kernel has above the application's.
pub fn kernel_bit_name(application_bits: u32, bit: u32) -> Option<&'static str> {
    let names = ["K_WAKER", "K_BUDGET", "K_FAULT", "K_WORK"];
    (names.get(bit.checked_sub(waker_bit(application_bits))? as usize)).copied()
}

/// The start of the descriptor. The pointers follow at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// [`VERSION`].
    pub version: u16,
    /// The size of a pointer.
    pub pointer_bytes: u16,
    /// The length of the pointer table.
    pub pointers: u16,
    /// The length of the entry table.
    pub entries: u16,
}

impl Header {
    /// The header for the target being compiled for, whose entry table ends with `last`.
    pub const fn new(last: Entry) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            pointer_bytes: size_of::<usize>() as u16,
            pointers: Pointer::ALL.len() as u16,
            entries: last as u16 + 1,
        }
    }
}

/// Where a field lies in its structure: the offset in the low 12 bits, and the size above.
/// The field is a little-endian unsigned number or a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Place(pub u16);

impl Place {
    /// This build has no such field.
    pub const ABSENT: Self = Self(0);

    /// A field of `size` bytes at `offset`. An embedded structure or array is given size 1.
    pub const fn new(offset: usize, size: usize) -> Self {
        assert!(offset < 1 << 12 && size >= 1 && size <= 8);
        Self((size << 12 | offset) as u16)
    }

    /// The same field, seen from a structure that embeds its own at `offset`.
    pub const fn within(self, offset: usize) -> Self {
        if self.size() == 0 {
            self
        } else {
            Self::new(offset + self.offset(), self.size())
        }
    }

    /// Its offset in bytes.
    pub const fn offset(self) -> usize {
        self.0 as usize & 0xfff
    }

    /// Its size in bytes; zero if it is absent.
    pub const fn size(self) -> usize {
        self.0 as usize >> 12
    }
}

/// What [`Pointer::Clock`] points to.
#[repr(C)]
pub struct ClockInfo {
    /// Ticks of the trace clock in a second. Stamps count these.
    pub hz: u32,
    /// Nanoseconds in a kernel tick. Deadlines and periods count these.
    pub tick_ns: u32,
    /// The 32-bit register that holds the trace counter, or zero if there is none.
    pub counter_address: u32,
}

choices! {
    /// The values of [`Entry::WorkState`].
    WorkState {
        /// In no queue.
        Idle = 0 "idle",
        /// Waiting in its queue.
        Pending = 1 "pending",
        /// Its handler is running.
        Running = 2 "running",
        /// Its handler is running, and it will be appended again.
        Resubmitted = 3 "resubmitted",
    }
}

choices! {
    /// The values of [`Entry::DeadlineKind`].
    DeadlineKind {
        /// It is the [`Entry::ThreadDeadline`] of a thread.
        Thread = 0 "timeout",
        /// It is the [`Entry::TimerDeadline`] of a delayed item.
        DelayedWork = 1 "delayed_work",
        /// It is the [`Entry::TimerDeadline`] of a timer.
        Timer = 2 "timer",
    }
}

macro_rules! table {
    ($(#[$doc:meta])* $name:ident { $($(#[$row_doc:meta])* $row:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$row_doc])* $row,)+
        }

        impl $name {
            /// Every row, in the table's order.
            pub const ALL: &'static [Self] = &[$(Self::$row,)+];
        }
    };
}

table! {
    /// The rows of the pointer table. Null means absent.
    Pointer {
        /// The kernel's own state.
        Kernel,
        /// A [`ClockInfo`].
        Clock,
        /// Object ids count from here.
        ObjectBase,
        /// Site and label ids count from here.
        SiteBase,
        /// A [`core::panic::Location`] whose line and column are [`Entry::SampleLine`] and
        /// [`Entry::SampleColumn`]. It shows the order that the compiler gave to the fields.
        SampleLocation,
        /// The build id is the checksum of the words of three ranges, from the checksum's seed.
        CodeStart,
        /// The end of the first range.
        CodeEnd,
        /// The second range.
        ConstantsStart,
        /// Its end.
        ConstantsEnd,
        /// The third range: the initial values of variables, where they are loaded.
        DataImage,
        /// Where those variables lie in RAM, which gives that range's length.
        DataStart,
        /// Their end.
        DataEnd,
        /// The flight recorder's [`crate::recorder::Spill`].
        Spill,
    }
}

table! {
    /// The rows of the entry table. Those up to [`Self::SetterSize`] are numbers; the rest are [`Place`]s.
    Entry {
        /// 0 for the base profile, 1 for tiny, 2 for isolated.
        Profile,
        /// 1 if misuse faults.
        Checked,
        /// The [`crate::Classes`] that are compiled in; zero if tracing is compiled out.
        Classes,
        /// The number of priorities. A higher one is more urgent.
        Priorities,
        /// The number of notification bits that are the application's.
        ApplicationBits,
        /// The number of words in the spill ring.
        SpillWords,
        /// What a switched-out thread has at its stack pointer, below the exception frame.
        /// 0: unknown. 1: r4 to r11. 2: r4 to r11, EXC_RETURN, and s16 to s31 if that has bit 4 clear.
        /// 3: the pointer is to a record in kernel memory, of PSP, PSPLIM, CONTROL, r4 to r11, EXC_RETURN,
        /// the PSP and EXC_RETURN of a system call's caller, and s16 to s31.
        SavedRegisters,
        /// The line of the sample location.
        SampleLine,
        /// Its column.
        SampleColumn,
        /// The distance between two of a thread's setters.
        SetterSize,

        /// Not zero while the kernel is updating its state.
        KernelBusy,
        /// Not zero once the scheduler runs.
        KernelStarted,
        /// The thread whose registers are in the core.
        KernelCurrent,
        /// The thread that should run. It differs from the current one until the switch is done.
        KernelNext,
        /// The depth of the scheduler lock.
        KernelSchedulerLock,
        /// The first thread that was started, the idle thread included. Ends in null.
        KernelThreads,
        /// The first object that was bound or waited on. Ends in null.
        KernelObjects,
        /// The armed deadlines, earliest first.
        KernelDeadlines,
        /// The latest stamp that the kernel has kept. The counter has not wrapped past it.
        KernelStamp,
        /// The kernel time at that stamp, in kernel ticks. It wraps at its size.
        KernelTicks,
        /// The counter at the latest submit, start or end: with the recorder's, the best guess at
        /// the present where the counter cannot be read. It may be older than [`Self::KernelStamp`].
        KernelLastCounter,
        /// The embedded recorder.
        KernelRecorder,

        /// The low 16 bits of the event count.
        RecorderCount,
        /// The whole event count a short while ago, which gives the other bits.
        RecorderSyncedCount,
        /// The checksum of the open stretch so far.
        RecorderChecksum,
        /// The innermost traced exception.
        RecorderException,
        /// The classes that are off.
        RecorderMuted,
        /// The classes that should be off. The host may write this.
        RecorderMuteRequest,
        /// A [`crate::recorder::Output`].
        RecorderOutput,
        /// The build id.
        RecorderBuildId,
        /// The boot number.
        RecorderBoot,

        /// The next thread that was started.
        ThreadNextStarted,
        /// The next thread that waits on the same object.
        ThreadNextWaiter,
        /// A [`crate::ThreadRole`].
        ThreadRole,
        /// A [`crate::Lifecycle`].
        ThreadLifecycle,
        /// Not zero while it is suspended.
        ThreadSuspended,
        /// Its own priority.
        ThreadBasePriority,
        /// Its priority with inheritance. Meaningless for the idle thread.
        ThreadPriority,
        /// A [`crate::WaitReason`], or at least [`WAIT_ENDED`].
        ThreadWait,
        /// The object that it waits on, for the reasons that have one.
        ThreadWaitObject,
        /// Its embedded deadline.
        ThreadDeadline,
        /// Its embedded object, which joins wait on; for a queue's thread, flushes and cancels.
        ThreadObject,
        /// Its pending notification bits.
        ThreadPending,
        /// The bits that it waits for, while its reason is notify.
        ThreadAwaited,
        /// The [`crate::WaitMode`] of that wait.
        ThreadWaitMode,
        /// The number of sets that it has received.
        ThreadSets,
        /// Its entry function.
        ThreadEntry,
        /// The lowest address of its stack.
        ThreadStackBottom,
        /// The size of its stack in bytes.
        ThreadStackSize,
        /// Its stack pointer while it is switched out.
        ThreadStackPointer,
        /// The item that it is running, if it is a queue's thread.
        ThreadRunningItem,
        /// The first mutex that it owns. Ends in null.
        ThreadOwned,
        /// Its array of setters, one for each application bit. Valid for the pending bits.
        ThreadSetters,

        /// The id of the exception, item or thread that set the bit. Zero means `main`, before the
        /// scheduler started, and all ones that the setter is unknown.
        SetterContext,
        /// The id of the bound object through which it did.
        SetterVia,
        /// The id of the call site.
        SetterSite,

        /// The first pending item. A queue starts with its thread.
        QueueItems,
        /// The number of pending items.
        QueueLength,
        /// The stamp at which the running item started.
        QueueStartedAt,
        /// The most items that were ever pending.
        QueueMaxLength,
        /// The worst submit-to-start latency.
        QueueMaxLatency,
        /// The longest that a handler took.
        QueueMaxDuration,
        /// The item of that handler.
        QueueLongestItem,

        /// The next pending item.
        WorkNext,
        /// A [`WorkState`].
        WorkState,
        /// The queue that it is pending or running on.
        WorkQueue,
        /// Its handler function.
        WorkHandler,
        /// The stamp of its accepted submit.
        WorkSubmittedAt,

        /// The embedded deadline. A timer or delayed item starts with its work item.
        TimerDeadline,
        /// The queue that its expiry submits to; null if it runs in interrupt context.
        TimerQueue,
        /// Its period in kernel ticks, or zero.
        TimerPeriod,
        /// The expiries that found the callback still pending.
        TimerOverruns,

        /// The next deadline; null if this one is not armed.
        DeadlineNext,
        /// When it is due, in kernel ticks.
        DeadlineAt,
        /// A [`DeadlineKind`].
        DeadlineKind,

        /// The next object that was bound or waited on. Every waitable type starts with its object.
        ObjectNext,
        /// A [`crate::ObjectType`].
        ObjectType,
        /// Not zero once it is destroyed.
        ObjectDestroyed,
        /// How full it is.
        ObjectLevel,
        /// How full it can be.
        ObjectCapacity,
        /// The first waiting thread.
        ObjectWaiters,
        /// The thread that owns it.
        ObjectOwner,
        /// The next mutex of the same owner.
        ObjectNextOwned,
        /// The thread that it is bound to.
        ObjectBoundThread,
        /// The number of the bit that it is bound to.
        ObjectBoundBit,

        /// The counter's reading at [`Self::KernelStamp`].
        KernelStampCounter,
        /// The counter's reading at the latest record.
        RecorderLastCounter,

        /// The first partition. Ends in null.
        KernelPartitions,
        /// The partition of a thread; null if it is the kernel's.
        ThreadPartition,
        /// The next partition.
        PartitionNext,
        /// A [`crate::PartitionRun`].
        PartitionRun,
        /// The number of times that it has been restarted.
        PartitionGeneration,
        /// The number of its faults.
        PartitionFaults,
        /// The number of its calls that were refused.
        PartitionDenials,
        /// The [`crate::FaultKind`] of its last fault.
        PartitionFaultKind,
        /// The thread of that fault.
        PartitionFaultThread,
        /// The faulting instruction, or zero.
        PartitionFaultPc,
        /// The address that it touched, or zero.
        PartitionFaultAddress,
        /// The nanoseconds that it had used, after an overrun.
        PartitionFaultConsumed,
        /// The id of the fault's call site.
        PartitionFaultSite,

        /// The stamps for which it had run when it was last charged. A switch charges the thread that leaves.
        ThreadCpuTime,
        /// Its budget's capacity in stamps; zero if it has none, or has never started.
        ThreadBudgetCapacity,
        /// Its period in stamps.
        ThreadBudgetPeriod,
        /// What was left when it was last charged. Refills since then are missing.
        ThreadBudgetLeft,
        /// An [`crate::OverrunPolicy`].
        ThreadBudgetPolicy,
        /// Not zero while that policy applies.
        ThreadBudgetExhausted,
        /// The stamp at which the next refill is due, while it is exhausted.
        ThreadBudgetRefillAt,
        /// The number of its overruns.
        ThreadOverruns,
        /// The number of deadlines that it has missed.
        ThreadMisses,
        /// Its share, or null.
        ThreadShare,
        /// Not zero while every thread that is not throttled outranks it.
        ThreadThrottled,
        /// Its part of the window.
        SharePercent,
        /// Its window in stamps.
        ShareWindow,
        /// How much of the window it had used when it was last charged.
        ShareUsed,
        /// Not zero while it is throttled.
        ShareThrottled,

        /// The partition of an item; null if it is the kernel's.
        WorkPartition,
    }
}
