//! The kernel's state, read from memory through its descriptor.
//!
//! Nothing here knows a structure's layout, and nothing trusts what it reads: every list walk is
//! bounded, and a broken list yields its readable part and a [`Problem`].

mod clock;
mod flight;
mod layout;
mod pages;
mod protection;
mod restate;
mod stack;
mod walk;

use std::fmt;

use emb_trace_format::descriptor::WorkState;
use emb_trace_format::{
    Classes, Level, Lifecycle, ObjectId, SiteId, ThreadRole, WaitMode, WaitReason,
};

use crate::memory::{Memory, MemoryError};
pub use flight::{events_before, flight_recorder};
pub use layout::Layout;
pub use pages::Pages;
pub use protection::{Account, Budget, Partition, PartitionFault, Share};
pub use stack::SavedContext;

/// A list is followed for at most this many nodes, which no microcontroller's RAM can hold.
pub const MAX_NODES: usize = 100_000;

/// Why there is no snapshot. Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum SnapshotError {
    #[error("there is no emb descriptor at {address:#x}; pass the ELF that the target runs")]
    NoDescriptor { address: u64 },
    #[error(
        "the descriptor is version {found}, and this tool reads version {}; use the tools of the kernel's release",
        emb_trace_format::descriptor::VERSION
    )]
    Version { found: u16 },
    #[error("the descriptor is damaged: {0}; build the firmware again")]
    Damaged(&'static str),
    #[error("the kernel has not started; let the firmware run until it starts the scheduler")]
    NotStarted,
    #[error(
        "RAM holds no valid kernel state; the firmware has not booted yet, or has overwritten the kernel's variables"
    )]
    Garbage,
    #[error(
        "{0}, where the kernel keeps its state; check that the target is powered, or that the dump holds all of RAM"
    )]
    Unreadable(MemoryError),
    #[error("{0}")]
    Link(String),
}

impl From<MemoryError> for SnapshotError {
    fn from(error: MemoryError) -> Self {
        match error {
            MemoryError::Link(message) => Self::Link(message),
            unreadable => Self::Unreadable(unreadable),
        }
    }
}

/// Whether a snapshot shows one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consistency {
    /// It does.
    Consistent,
    /// The target was stopped in the middle of a kernel update.
    Updating,
    /// The target ran while it was read, and nothing proves that the kernel stood still.
    Unproven,
}

/// The kernel's state. Ages are in ticks of the trace clock; see [`Snapshot::nanos`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Whether it shows one moment.
    pub consistency: Consistency,
    /// The lists that could not be followed to their end.
    pub problems: Vec<Problem>,
    /// Absent where tracing is compiled out.
    pub recorder: Option<RecorderState>,
    /// Ticks of the trace clock in a second.
    pub hz: u32,
    /// Ticks since boot.
    pub now: u64,
    /// False if `now` is only the kernel's last reading of the clock, which makes ages lower bounds.
    pub clock_was_read: bool,
    /// The counter was seen to run beside the halted core, so it counted earlier halts too.
    pub clock_runs_in_halts: bool,
    /// The thread whose registers are in the core, or beneath the active exception.
    pub current: ObjectId,
    /// The thread that should run. It differs from `current` while a switch is due.
    pub next: ObjectId,
    /// Whether the scheduler is locked.
    pub scheduler_locked: bool,
    /// Every thread that was ever started.
    pub threads: Vec<Thread>,
    /// The queues among them.
    pub queues: Vec<Queue>,
    /// The armed timers and delayed items, earliest first.
    pub timers: Vec<Timer>,
    /// Every object that is owned, or was ever bound or waited on.
    pub objects: Vec<Object>,
    /// Every partition but the kernel.
    pub partitions: Vec<Partition>,
}

/// Where the trace stood when a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecorderState {
    /// The build that is running.
    pub build_id: u32,
    /// The boot number in its syncs.
    pub boot: u16,
    /// The events raised so far. A consistent snapshot is the state after exactly these.
    pub count: u64,
    /// The classes being recorded.
    pub classes: Classes,
    /// The innermost traced exception, or zero.
    pub exception: u32,
    /// The running checksum of the newest stretch, while it has no seal.
    pub open_checksum: Option<u32>,
    /// Whether events are going to the spill ring.
    pub spilling: bool,
}

/// A thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in the descriptor")]
pub struct Thread {
    pub id: ObjectId,
    pub role: ThreadRole,
    pub lifecycle: Lifecycle,
    pub suspended: bool,
    pub base_priority: u32,
    /// With inheritance.
    pub priority: u32,
    /// What it is blocked on.
    pub wait: Option<Wait>,
    /// Its notification bits.
    pub pending: u32,
    /// Who set the pending bits, where the kernel keeps that.
    pub setters: Vec<Setter>,
    /// The sets that it has received, where the kernel counts them.
    pub sets: Option<u64>,
    /// The address of its entry function.
    pub entry: u64,
    pub stack: std::ops::Range<u64>,
    /// Valid while it is switched out.
    pub stack_pointer: u64,
    /// The mutexes that it owns.
    pub owned: Vec<ObjectId>,
    /// Absent if it is the kernel's.
    pub partition: Option<ObjectId>,
    /// Absent where the kernel keeps no budgets.
    pub account: Option<Account>,
}

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The kind of wait.
    pub reason: WaitReason,
    /// The object, for the reasons that have one.
    pub object: Option<ObjectId>,
    /// The thread that owns that object.
    pub holder: Option<ObjectId>,
    /// The mask and mode of a notification wait.
    pub bits: Option<(u32, WaitMode)>,
    /// Nanoseconds until it times out, if it does. Negative if that is overdue.
    pub timeout_in: Option<i64>,
}

/// Who last set a pending bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setter {
    /// The bit's number.
    pub bit: u32,
    /// An exception, an item or a thread; none for `main`, before the scheduler started.
    pub context: ObjectId,
    /// The bound object through which it did.
    pub via: Option<ObjectId>,
    /// The call site.
    pub site: SiteId,
}

/// A work queue. Its thread has the same id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in the descriptor")]
pub struct Queue {
    pub id: ObjectId,
    /// The item whose handler is running, and for how many ticks it has been.
    pub running: Option<(Item, Option<u64>)>,
    /// In the order in which they will run.
    pub pending: Vec<Item>,
    /// The kernel's own count, which exceeds the items above if the list is broken.
    pub length: u32,
    pub max_length: Option<u32>,
    pub max_latency: Option<u64>,
    pub max_duration: Option<u64>,
    pub longest_item: Option<ObjectId>,
}

/// A work item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in the descriptor")]
pub struct Item {
    pub id: ObjectId,
    pub state: WorkState,
    /// The queue that it is pending or running on.
    pub queue: Option<ObjectId>,
    /// The address of its handler.
    pub handler: u64,
    /// Absent if it is the kernel's.
    pub partition: Option<ObjectId>,
    /// Ticks since the submit that it has yet to run for.
    pub age: Option<u64>,
}

/// An armed timer or delayed item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    /// The work item that it starts with.
    pub item: Item,
    /// Whether it is a delayed item and not a timer.
    pub delayed_work: bool,
    /// The queue that its expiry submits to; none if it runs in interrupt context.
    pub queue: Option<ObjectId>,
    /// Nanoseconds until it expires. Negative if that is overdue.
    pub due_in: i64,
    /// Nanoseconds between expiries, if it repeats.
    pub period: Option<u64>,
    /// The expiries that found its callback still pending.
    pub overruns: Option<u64>,
}

/// Something that a thread can wait on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in the descriptor")]
pub struct Object {
    pub id: ObjectId,
    pub level: Level,
    pub capacity: Option<u32>,
    pub destroyed: bool,
    pub owner: Option<ObjectId>,
    /// In the order in which they will be served.
    pub waiters: Vec<ObjectId>,
    /// The thread that it is bound to, and the bit's number.
    pub binding: Option<(ObjectId, u32)>,
}

/// A list that could not be followed to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    /// What the list holds, such as "pending items".
    pub list: &'static str,
    /// Whose list it is, unless it is the kernel's.
    pub owner: Option<ObjectId>,
    /// The last sound node.
    pub after: Option<ObjectId>,
    /// What was wrong with the link from there.
    pub fault: ListFault,
    /// Another reading found no such fault, so the list was only changing.
    pub is_torn: bool,
}

/// What is wrong with a link. The addresses are where it leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListFault {
    /// It leads back into the list.
    Cycle(u64),
    /// It leads to an address that cannot be read, or cannot hold a node.
    Wild(u64),
    /// It leads to something that does not belong in this list.
    Foreign(u64),
    /// It is null in a circular list.
    Cut,
    /// The list closes, but the kernel counts this many nodes in it.
    Miscounted(u32),
    /// The list has more than [`MAX_NODES`].
    Endless,
}

impl fmt::Display for ListFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cycle(to) => write!(f, "it loops back to {to:#x}"),
            Self::Wild(to) => write!(f, "it has a wild pointer to {to:#x}"),
            Self::Foreign(to) => write!(f, "it points to {to:#x}, which does not belong in it"),
            Self::Cut => f.write_str("it is cut by a null pointer"),
            Self::Miscounted(count) => write!(f, "it ends, but the kernel counts {count}"),
            Self::Endless => write!(f, "it goes on past {MAX_NODES} nodes"),
        }
    }
}

impl Snapshot {
    /// Reads a target that may be running, trying a few times to catch it between updates.
    pub fn read(memory: &mut dyn Memory, layout: &Layout) -> Result<Self, SnapshotError> {
        const ATTEMPTS: usize = 4;
        let mut attempt = 1;
        let mut lasting: Option<Vec<Problem>> = None;
        loop {
            let mut snapshot = walk::running(memory, layout)?;
            let lasting = lasting.get_or_insert_with(|| snapshot.problems.clone());
            lasting.retain(|problem| snapshot.problems.contains(problem));
            if snapshot.consistency != Consistency::Consistent {
                for problem in &mut snapshot.problems {
                    problem.is_torn = !lasting.contains(problem);
                }
            }
            let provable =
                (snapshot.recorder).is_some_and(|r| walk::counts_every_update(r.classes));
            let good_enough = snapshot.problems.is_empty() && !provable;
            if snapshot.consistency == Consistency::Consistent || good_enough || attempt == ATTEMPTS
            {
                return Ok(snapshot);
            }
            attempt += 1;
        }
    }

    /// Reads a halted target, a paused simulation or a dump.
    pub fn read_stopped(memory: &mut dyn Memory, layout: &Layout) -> Result<Self, SnapshotError> {
        walk::read(memory, layout, clock::Core::Stopped)
    }

    /// Reads a kernel that has crashed. Ages count up to the last thing that it did.
    pub fn read_crashed(memory: &mut dyn Memory, layout: &Layout) -> Result<Self, SnapshotError> {
        walk::read(memory, layout, clock::Core::Crashed)
    }

    /// Whether it shows one moment, and shows all of it.
    pub fn is_sound(&self) -> bool {
        self.consistency == Consistency::Consistent && self.problems.is_empty()
    }

    /// Converts ticks of the trace clock.
    pub fn nanos(&self, ticks: u64) -> u64 {
        crate::model::Clock::new(self.hz).ns(ticks)
    }

    /// The thread with this id.
    pub fn thread(&self, id: ObjectId) -> Option<&Thread> {
        self.threads.iter().find(|thread| thread.id == id)
    }

    /// Reads one work item, which may be idle and so in no list. `None` if there is no valid one.
    pub fn read_item(
        &self,
        memory: &mut dyn Memory,
        layout: &Layout,
        id: ObjectId,
    ) -> Option<Item> {
        walk::Walk::new(memory, layout, self.now)
            .item(layout.address(id))
            .ok()
    }

    /// Reads one queue, which may hold items although its thread was never started.
    pub fn read_queue(
        &self,
        memory: &mut dyn Memory,
        layout: &Layout,
        id: ObjectId,
    ) -> Option<Queue> {
        walk::Walk::new(memory, layout, self.now)
            .queue(layout.address(id))
            .ok()
    }

    /// Reads one object, which may never have been waited on. `None` if there is no valid one.
    pub fn read_object(
        &self,
        memory: &mut dyn Memory,
        layout: &Layout,
        id: ObjectId,
    ) -> Option<Object> {
        walk::Walk::new(memory, layout, self.now)
            .object(layout.address(id))
            .ok()
    }
}
