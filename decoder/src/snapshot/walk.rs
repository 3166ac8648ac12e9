//! Follows the kernel's lists.

use std::collections::{HashMap, HashSet};

use emb_trace_format::descriptor::{DeadlineKind, Entry, Pointer, WAIT_ENDED, WorkState};
use emb_trace_format::recorder::Output;
use emb_trace_format::{
    Classes, Level, Lifecycle, ObjectId, ObjectType, SiteId, ThreadRole, WaitMode, WaitReason,
};

use super::clock::{Core, Present, signed_difference};
use super::{
    Consistency, Item, Layout, ListFault, MAX_NODES, Object, Pages, Problem, Queue, RecorderState,
    Setter, Snapshot, SnapshotError, Thread, Timer, Wait,
};
use crate::memory::{Memory, MemoryError};

/// Whether the event count changes with every change to the state that a snapshot holds.
pub(super) fn counts_every_update(classes: Classes) -> bool {
    classes.with(Classes::INTERRUPT | Classes::USER) == Classes::ALL
}

/// An update that overlaps the walk is either in progress at one of the two looks at the busy flag,
/// or lies between them and so has moved the event count.
pub(super) fn running(memory: &mut dyn Memory, layout: &Layout) -> Result<Snapshot, SnapshotError> {
    let count = |memory: &mut dyn Memory| match layout.recorder() {
        Some(recorder) => Ok::<_, MemoryError>(Some((
            layout.field(memory, recorder, Entry::RecorderCount)?,
            layout.field(memory, recorder, Entry::RecorderSyncedCount)?,
        ))),
        None => Ok(None),
    };
    let busy = |memory: &mut dyn Memory| {
        let flag = layout.field(memory, layout.pointer(Pointer::Kernel), Entry::KernelBusy)?;
        Ok::<_, MemoryError>(flag != Some(0))
    };
    let before = (count(memory)?, busy(memory)?);
    let mut snapshot = read(memory, layout, Core::Running)?;
    let after = (busy(memory)?, count(memory)?);
    let counted = (snapshot.recorder).is_some_and(|r| counts_every_update(r.classes));
    if !counted || before.0 != after.1 || before.1 || after.0 {
        snapshot.consistency = Consistency::Unproven;
    }
    Ok(snapshot)
}

pub(super) fn read(
    memory: &mut dyn Memory,
    layout: &Layout,
    core: Core,
) -> Result<Snapshot, SnapshotError> {
    let mut walk = Walk::new(memory, layout, 0);
    let kernel = layout.pointer(Pointer::Kernel);
    if walk.get(kernel, Entry::KernelStarted)? == 0 {
        return Err(SnapshotError::NotStarted);
    }
    let clock = Present::read(&mut walk.memory, layout, core)?;
    walk.now = clock.now;
    let (timers, timeouts) = walk.deadlines(&clock)?;
    let threads = walk.list(&THREADS, kernel, |walk, address| {
        walk.thread(address, &timeouts)
    })?;
    if threads.is_empty() && !walk.problems.is_empty() {
        return Err(SnapshotError::Garbage);
    }
    let mut queues = Vec::new();
    for thread in &threads {
        if thread.role == ThreadRole::Queue && thread.lifecycle == Lifecycle::Started {
            queues.push(walk.queue(layout.address(thread.id))?);
        }
    }
    let mut objects = walk.list(&OBJECTS, kernel, Walk::object)?;
    let listed: HashSet<_> = objects.iter().map(|object| object.id).collect();
    for mutex in threads.iter().flat_map(|thread| &thread.owned) {
        if !listed.contains(mutex) {
            objects.extend(readable(walk.object(layout.address(*mutex)))?.ok());
        }
    }
    let updating = walk.get(kernel, Entry::KernelBusy)? != 0;
    Ok(Snapshot {
        consistency: if updating {
            Consistency::Updating
        } else {
            Consistency::Consistent
        },
        recorder: walk.recorder()?,
        hz: clock.hz,
        now: clock.now,
        clock_was_read: clock.was_read,
        clock_runs_in_halts: clock.runs_in_halts,
        current: walk.link(kernel, Entry::KernelCurrent)?.unwrap_or_default(),
        next: walk.link(kernel, Entry::KernelNext)?.unwrap_or_default(),
        scheduler_locked: walk.get(kernel, Entry::KernelSchedulerLock)? != 0,
        threads,
        queues,
        timers,
        objects,
        partitions: walk.partitions()?,
        problems: walk.problems,
    })
}

pub(super) struct List {
    name: &'static str,
    head: Entry,
    next: Entry,
    circular: bool,
}

pub(super) const fn list(name: &'static str, head: Entry, next: Entry, circular: bool) -> List {
    List {
        name,
        head,
        next,
        circular,
    }
}

const THREADS: List = list(
    "threads",
    Entry::KernelThreads,
    Entry::ThreadNextStarted,
    false,
);
const OBJECTS: List = list("objects", Entry::KernelObjects, Entry::ObjectNext, false);
const DEADLINES: List = list(
    "deadlines",
    Entry::KernelDeadlines,
    Entry::DeadlineNext,
    true,
);
const PENDING: List = list("pending items", Entry::QueueItems, Entry::WorkNext, true);
const WAITERS: List = list(
    "waiters",
    Entry::ObjectWaiters,
    Entry::ThreadNextWaiter,
    true,
);
const OWNED: List = list(
    "owned mutexes",
    Entry::ThreadOwned,
    Entry::ObjectNextOwned,
    false,
);

/// Why what a pointer leads to is no node.
pub(super) enum BadNode {
    Memory(MemoryError),
    Invalid,
}

impl From<MemoryError> for BadNode {
    fn from(error: MemoryError) -> Self {
        Self::Memory(error)
    }
}

/// Separates a failed link, which ends the walk, from a bad node, which ends one list.
fn readable<T>(node: Result<T, BadNode>) -> Result<Result<T, BadNode>, MemoryError> {
    match node {
        Err(BadNode::Memory(broken @ MemoryError::Link(_))) => Err(broken),
        other => Ok(other),
    }
}

pub(super) struct Walk<'a> {
    memory: Pages<'a>,
    pub layout: &'a Layout,
    pub now: u64,
    problems: Vec<Problem>,
    /// Shared by all lists, so that corrupt lists within lists cannot multiply the work.
    nodes_left: usize,
}

impl<'a> Walk<'a> {
    pub fn new(memory: &'a mut dyn Memory, layout: &'a Layout, now: u64) -> Self {
        Self {
            memory: Pages::new(memory),
            layout,
            now,
            problems: Vec::new(),
            nodes_left: MAX_NODES,
        }
    }

    pub fn optional(&mut self, base: u64, row: Entry) -> Result<Option<u64>, MemoryError> {
        self.layout.field(&mut self.memory, base, row)
    }

    pub fn get(&mut self, base: u64, row: Entry) -> Result<u64, MemoryError> {
        Ok(self.optional(base, row)?.unwrap_or(0))
    }

    pub fn link(&mut self, base: u64, row: Entry) -> Result<Option<ObjectId>, MemoryError> {
        let address = self.get(base, row)?;
        Ok((address != 0).then(|| self.layout.id(address)))
    }

    pub fn choice<T>(
        &mut self,
        base: u64,
        row: Entry,
        parse: fn(u32) -> Option<T>,
    ) -> Result<T, BadNode> {
        parse(self.get(base, row)? as u32).ok_or(BadNode::Invalid)
    }

    /// The ticks since a stamp. One from after the clock was read, as on a running target, is new.
    fn age(&mut self, base: u64, row: Entry) -> Result<Option<u64>, MemoryError> {
        let size = self.layout.place(row).size();
        let stamp = self.optional(base, row)?;
        Ok(stamp.map(|stamp| signed_difference(self.now, stamp, size).max(0) as u64))
    }

    pub fn list<T>(
        &mut self,
        list: &List,
        owner: u64,
        mut read: impl FnMut(&mut Self, u64) -> Result<T, BadNode>,
    ) -> Result<Vec<T>, MemoryError> {
        let first = self.get(owner, list.head)?;
        let (mut nodes, mut seen) = (Vec::new(), HashSet::new());
        let (mut address, mut last) = (first, None);
        let fault = loop {
            match (address, last) {
                (0, Some(_)) if list.circular => break ListFault::Cut,
                (0, _) => return Ok(nodes),
                (_, Some(_)) if list.circular && address == first => return Ok(nodes),
                _ if !seen.insert(address) => break ListFault::Cycle(address),
                _ if self.nodes_left == 0 => break ListFault::Endless,
                _ if address % 4 != 0 || !self.layout.may_follow(address) => {
                    break ListFault::Wild(address);
                }
                _ => self.nodes_left -= 1,
            }
            let node =
                read(self, address).and_then(|node| Ok((node, self.get(address, list.next)?)));
            match readable(node)? {
                Ok((node, next)) => {
                    nodes.push(node);
                    (address, last) = (next, Some(address));
                }
                Err(BadNode::Memory(_)) => break ListFault::Wild(address),
                Err(BadNode::Invalid) => break ListFault::Foreign(address),
            }
        };
        self.report(list, owner, last, fault);
        Ok(nodes)
    }

    fn report(&mut self, list: &List, owner: u64, last: Option<u64>, fault: ListFault) {
        let is_kernels = owner == self.layout.pointer(Pointer::Kernel);
        self.problems.push(Problem {
            list: list.name,
            owner: (!is_kernels).then(|| self.layout.id(owner)),
            after: (last.filter(|_| list.head != DEADLINES.head)).map(|a| self.layout.id(a)),
            fault,
            is_torn: false,
        });
    }

    /// Objects are aligned, and their ids must lead back to them.
    pub fn id(&self, address: u64) -> Result<ObjectId, BadNode> {
        let id = self.layout.id(address);
        let valid = id.0 >= ObjectId::FIRST_OBJECT && self.layout.address(id) == address;
        (valid && self.layout.may_follow(address))
            .then_some(id)
            .ok_or(BadNode::Invalid)
    }

    fn recorder(&mut self) -> Result<Option<RecorderState>, MemoryError> {
        let Some(recorder) = self.layout.recorder() else {
            return Ok(None);
        };
        let synced = self.get(recorder, Entry::RecorderSyncedCount)?;
        let since = (self.get(recorder, Entry::RecorderCount)? as u16).wrapping_sub(synced as u16);
        let muted = Classes::from_bits(self.get(recorder, Entry::RecorderMuted)? as u32);
        let output = Output::from_code(self.get(recorder, Entry::RecorderOutput)? as u32);
        let checksum = self.get(recorder, Entry::RecorderChecksum)? as u32;
        Ok(Some(RecorderState {
            open_checksum: matches!(output, Some(Output::Ring | Output::Spill)).then_some(checksum),
            spilling: matches!(output, Some(Output::Spill | Output::SpillSealed)),
            build_id: self.get(recorder, Entry::RecorderBuildId)? as u32,
            boot: self.get(recorder, Entry::RecorderBoot)? as u16,
            count: synced.wrapping_add(since.into()),
            classes: self.layout.classes().without(muted),
            exception: self.get(recorder, Entry::RecorderException)? as u32,
        }))
    }

    /// The armed timers, and the nanoseconds left of each thread's timeout by its address.
    fn deadlines(
        &mut self,
        clock: &Present,
    ) -> Result<(Vec<Timer>, HashMap<u64, i64>), MemoryError> {
        let (mut timers, mut timeouts) = (Vec::new(), HashMap::new());
        let layout = self.layout;
        self.list(
            &DEADLINES,
            layout.pointer(Pointer::Kernel),
            |walk, address| {
                let holder = |row| address.wrapping_sub(layout.place(row).offset() as u64);
                let at = walk.get(address, Entry::DeadlineAt)?;
                let ticks =
                    signed_difference(at, clock.ticks, layout.place(Entry::DeadlineAt).size());
                let due_in = (ticks.saturating_mul(clock.tick_ns.into()))
                    .saturating_sub_unsigned(clock.since_ticks);
                let kind = walk.choice(address, Entry::DeadlineKind, DeadlineKind::from_code)?;
                if kind == DeadlineKind::Thread {
                    timeouts.insert(holder(Entry::ThreadDeadline), due_in);
                    return Ok(());
                }
                let timer = holder(Entry::TimerDeadline);
                let is_timer = kind == DeadlineKind::Timer;
                let period = if is_timer {
                    walk.get(timer, Entry::TimerPeriod)?
                } else {
                    0
                };
                timers.push(Timer {
                    item: walk.item(timer)?,
                    delayed_work: !is_timer,
                    queue: walk.link(timer, Entry::TimerQueue)?,
                    due_in,
                    period: (period != 0).then(|| period.saturating_mul(clock.tick_ns.into())),
                    overruns: if is_timer {
                        walk.optional(timer, Entry::TimerOverruns)?
                    } else {
                        None
                    },
                });
                Ok(())
            },
        )?;
        Ok((timers, timeouts))
    }

    fn thread(&mut self, address: u64, timeouts: &HashMap<u64, i64>) -> Result<Thread, BadNode> {
        let id = self.id(address)?;
        let role = self.choice(address, Entry::ThreadRole, ThreadRole::from_code)?;
        let lifecycle = self.choice(address, Entry::ThreadLifecycle, Lifecycle::from_code)?;
        let priority = self.get(address, Entry::ThreadPriority)? as u32;
        let base_priority = self.get(address, Entry::ThreadBasePriority)? as u32;
        let is_idle = role == ThreadRole::Idle;
        let bottom = self.get(address, Entry::ThreadStackBottom)?;
        let pending = self.get(address, Entry::ThreadPending)? as u32;
        let partition = self.link(address, Entry::ThreadPartition)?;
        let wait = match lifecycle {
            Lifecycle::Started => self.wait(address, timeouts.get(&address).copied())?,
            // Only a restart leaves one in the list. Memory full of zeros would otherwise pass for a thread.
            Lifecycle::Unstarted if partition.is_none() => return Err(BadNode::Invalid),
            Lifecycle::Unstarted | Lifecycle::Terminated => None,
        };
        Ok(Thread {
            id,
            role,
            lifecycle,
            suspended: self.get(address, Entry::ThreadSuspended)? != 0,
            base_priority: if is_idle { 0 } else { base_priority },
            priority: if is_idle { 0 } else { priority },
            wait,
            pending,
            setters: self.setters(address, pending)?,
            sets: self.optional(address, Entry::ThreadSets)?,
            entry: self.get(address, Entry::ThreadEntry)?,
            stack: bottom..bottom.saturating_add(self.get(address, Entry::ThreadStackSize)?),
            stack_pointer: self.get(address, Entry::ThreadStackPointer)?,
            partition,
            account: self.account(address)?,
            owned: self.list(&OWNED, address, |walk, mutex| {
                let owned = walk.get(mutex, Entry::ObjectOwner)? == address;
                walk.id(mutex)
                    .and_then(|id| owned.then_some(id).ok_or(BadNode::Invalid))
            })?,
        })
    }

    fn wait(&mut self, thread: u64, timeout_in: Option<i64>) -> Result<Option<Wait>, BadNode> {
        use WaitReason::{Lock, Notify, Sleep, Work};
        if self.get(thread, Entry::ThreadWait)? >= WAIT_ENDED.into() {
            return Ok(None);
        }
        let reason = self.choice(thread, Entry::ThreadWait, WaitReason::from_code)?;
        let mut wait = Wait {
            reason,
            object: None,
            holder: None,
            bits: None,
            timeout_in,
        };
        match reason {
            WaitReason::None => return Ok(None),
            Work | Sleep => {}
            Notify => {
                let mode = self.choice(thread, Entry::ThreadWaitMode, WaitMode::from_code)?;
                wait.bits = Some((self.get(thread, Entry::ThreadAwaited)? as u32, mode));
            }
            _ => {
                let object = self.get(thread, Entry::ThreadWaitObject)?;
                if object != 0 && self.layout.may_follow(object) {
                    wait.object = readable(self.identify(object))?.ok();
                }
                if reason == Lock && wait.object.is_some() {
                    wait.holder = self.link(object, Entry::ObjectOwner)?;
                }
            }
        }
        Ok(Some(wait))
    }

    /// The object inside a thread or a queue goes by the id of that thread.
    fn identify(&mut self, object: u64) -> Result<ObjectId, BadNode> {
        let embedded = self.layout.place(Entry::ThreadObject).offset() as u64;
        match self.choice(object, Entry::ObjectType, ObjectType::from_code)? {
            ObjectType::Thread | ObjectType::WorkQueue => self.id(object.wrapping_sub(embedded)),
            _ => self.id(object),
        }
    }

    fn setters(&mut self, thread: u64, pending: u32) -> Result<Vec<Setter>, MemoryError> {
        let mut setters = Vec::new();
        let Some(table) = self.layout.field_address(thread, Entry::ThreadSetters) else {
            return Ok(setters);
        };
        let bits = 0..self.layout.number(Entry::ApplicationBits).min(u32::BITS);
        for bit in bits.filter(|bit| pending >> bit & 1 != 0) {
            let setter = table.wrapping_add((bit * self.layout.number(Entry::SetterSize)).into());
            let context = self.get(setter, Entry::SetterContext)?;
            if context.count_ones() as usize != 8 * self.layout.place(Entry::SetterContext).size() {
                setters.push(Setter {
                    bit,
                    context: ObjectId(context as u32),
                    via: ObjectId(self.get(setter, Entry::SetterVia)? as u32).some(),
                    site: SiteId(self.get(setter, Entry::SetterSite)? as u32),
                });
            }
        }
        Ok(setters)
    }

    pub fn queue(&mut self, address: u64) -> Result<Queue, MemoryError> {
        let id = self.layout.id(address);
        let problems = self.problems.len();
        let pending = self.list(&PENDING, address, |walk, item| {
            let item = walk.item(item)?;
            let belongs = item.state == WorkState::Pending && item.queue == Some(id);
            belongs.then_some(item).ok_or(BadNode::Invalid)
        })?;
        let length = self
            .optional(address, Entry::QueueLength)?
            .unwrap_or(pending.len() as u64);
        if length != pending.len() as u64 && self.problems.len() == problems {
            let last = pending.last().map(|item| self.layout.address(item.id));
            self.report(
                &PENDING,
                address,
                last,
                ListFault::Miscounted(length as u32),
            );
        }
        let running = match self.get(address, Entry::ThreadRunningItem)? {
            0 => None,
            item => match readable(self.item(item))? {
                Ok(item) => Some((item, self.age(address, Entry::QueueStartedAt)?)),
                Err(_) => {
                    let list = List {
                        name: "running item",
                        ..PENDING
                    };
                    self.report(&list, address, None, ListFault::Wild(item));
                    None
                }
            },
        };
        Ok(Queue {
            id,
            running,
            pending,
            length: length as u32,
            max_length: self
                .optional(address, Entry::QueueMaxLength)?
                .map(|n| n as u32),
            max_latency: self.optional(address, Entry::QueueMaxLatency)?,
            max_duration: self.optional(address, Entry::QueueMaxDuration)?,
            longest_item: self.link(address, Entry::QueueLongestItem)?,
        })
    }

    pub fn item(&mut self, address: u64) -> Result<Item, BadNode> {
        let id = self.id(address)?;
        let state = self.choice(address, Entry::WorkState, WorkState::from_code)?;
        let waiting = matches!(state, WorkState::Pending | WorkState::Resubmitted);
        Ok(Item {
            id,
            state,
            queue: self
                .link(address, Entry::WorkQueue)?
                .filter(|_| state != WorkState::Idle),
            handler: self.get(address, Entry::WorkHandler)?,
            partition: self.link(address, Entry::WorkPartition)?,
            age: self
                .age(address, Entry::WorkSubmittedAt)?
                .filter(|_| waiting),
        })
    }

    pub fn object(&mut self, address: u64) -> Result<Object, BadNode> {
        if !self.layout.may_follow(address) {
            return Err(BadNode::Invalid);
        }
        let bit = self.get(address, Entry::ObjectBoundBit)? as u32;
        Ok(Object {
            id: self.identify(address)?,
            level: Level {
                of: self.choice(address, Entry::ObjectType, ObjectType::from_code)?,
                value: self.get(address, Entry::ObjectLevel)? as u32,
            },
            capacity: self
                .optional(address, Entry::ObjectCapacity)?
                .map(|n| n as u32),
            destroyed: self.get(address, Entry::ObjectDestroyed)? != 0,
            owner: self.link(address, Entry::ObjectOwner)?,
            waiters: self.list(&WAITERS, address, |walk, thread| {
                let waits = walk.get(thread, Entry::ThreadWaitObject)? == address;
                walk.id(thread)
                    .and_then(|id| waits.then_some(id).ok_or(BadNode::Invalid))
            })?,
            binding: (self.link(address, Entry::ObjectBoundThread)?)
                .filter(|_| bit < u32::BITS)
                .map(|thread| (thread, bit)),
        })
    }
}
