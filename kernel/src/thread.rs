//! Threads.

use core::cell::Cell;
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::descriptor::DeadlineKind;
use emb_trace_format::{Event, Lifecycle, ObjectType, ThreadRole};

use crate::control::Joining;
use crate::fault::{self, FaultKind};
use crate::kernel::{self, kernel};
use crate::list::{Link, Links, Node};
use crate::lock::{Locked, Shared, locked, masked};
use crate::notify::Notifications;
use crate::object::{Change, Object};
use crate::ready::{self, IDLE_RANK, Rank};
use crate::slice::Spent;
use crate::stack::{Region, Unclaimed};
use crate::temporal::{self, Account};
use crate::time::deadline::Deadline;
use crate::trace::{self, Site, Traced};
use crate::wait::Outcome;
use crate::{Context, Error, Result, Stack, Work, WorkQueue, config, port, scheduler};

/// How urgent a thread is. A higher number preempts a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

impl Priority {
    /// The most urgent priority of this configuration.
    pub const MAX: Self = Self((config::PRIORITIES - 1) as u8);

    /// The priority `level`.
    ///
    /// # Panics
    /// If it is above [`Self::MAX`]. In a static, that fails the build.
    pub const fn new(level: u8) -> Self {
        assert!(
            level <= Self::MAX.0,
            "this priority is too high; raise EMB_PRIORITIES"
        );
        Self(level)
    }

    /// Its number.
    pub const fn level(self) -> u8 {
        self.0
    }
}

/// A thread of execution with its own stack and notification bits.
///
/// ```
/// use emb::prelude::*;
///
/// static MOTOR: Thread = Thread::new(Priority::new(4));
/// static MOTOR_STACK: Stack<1024> = Stack::new();
/// emb::bits! { STOP = 0 }
///
/// fn motor(cx: &Context) {
///     let mut next = Instant::now();
///     while cx.wait_any(STOP, next).is_err() {
///         next += 1.millis(); // From the last deadline, so it does not drift.
///     }
/// }
///
/// emb::sim::test(|cx| {
///     MOTOR.start(&MOTOR_STACK, motor).unwrap();
///     MOTOR.notify(STOP).unwrap();
///     MOTOR.join(cx, 1.millis()).unwrap();
/// });
/// ```
#[repr(C, align(8))]
pub struct Thread {
    /// What other threads wait on when they wait for this one. First, so that both have one id.
    pub(crate) object: Object,
    pub(crate) outcome: Shared<Outcome>,
    pub(crate) state: Shared<ThreadState>,
    pub(crate) deadline: Deadline,
    pub(crate) account: Account,
}

#[repr(C)]
pub(crate) struct ThreadState {
    pub(crate) suspended: Cell<bool>,
    pub(crate) lifecycle: Cell<Lifecycle>,
    /// The priority that it runs at.
    pub(crate) priority: Cell<Rank>,
    pub(crate) base_priority: Cell<u8>,
    pub(crate) role: ThreadRole,
    /// It has been given a stack, and is about to start.
    pub(crate) starting: Cell<bool>,
    /// `HOLDS_SCHEDULER` and `CANCEL_REQUESTED`.
    pub(crate) hindrances: Cell<u8>,
    /// Where the port saved its registers.
    pub(crate) saved: Cell<usize>,
    pub(crate) stack: Cell<Region>,
    /// The thread that it preempted.
    pub(crate) below: Cell<&'static Thread>,
    /// Its place among the ready threads, or among an object's waiters.
    pub(crate) links: Links<Thread>,
    pub(crate) waits_on: Link<Object>,
    /// The queue that it serves, if any, and the item whose handler it is in.
    pub(crate) queue: Link<WorkQueue>,
    pub(crate) running_item: Link<Work>,
    pub(crate) owned: Link<Object>,
    pub(crate) entry: Cell<Option<fn(&Context)>>,
    pub(crate) next_started: Link<Thread>,
    pub(crate) notifications: Notifications,
    pub(crate) joining: Cell<Joining>,
    pub(crate) spent: Spent,
    pub(crate) slots: [Cell<usize>; config::THREAD_SLOTS],
    #[cfg(emb_isolated)]
    pub(crate) home: crate::partition::Home,
    #[cfg(emb_isolated)]
    pub(crate) registers: port::Registers,
}

pub(crate) static IDLE: Thread = Thread::with_role(Priority(0), ThreadRole::Idle);

impl Thread {
    /// A thread that does not run until it is started.
    pub const fn new(priority: Priority) -> Self {
        Self::with_role(priority, ThreadRole::Application)
    }

    pub(crate) const fn with_role(priority: Priority, role: ThreadRole) -> Self {
        let (of, rank) = match role {
            ThreadRole::Application => (ObjectType::Thread, priority.0 as Rank),
            ThreadRole::Queue => (ObjectType::WorkQueue, priority.0 as Rank),
            ThreadRole::Idle => (ObjectType::Thread, IDLE_RANK),
        };
        Self {
            object: Object::new(of, 0, 0),
            outcome: Shared::new(Outcome::new()),
            state: Shared::new(ThreadState {
                suspended: Cell::new(false),
                lifecycle: Cell::new(Lifecycle::Unstarted),
                priority: Cell::new(rank),
                base_priority: Cell::new(priority.0),
                role,
                starting: Cell::new(false),
                hindrances: Cell::new(0),
                saved: Cell::new(0),
                stack: Cell::new(Region::EMPTY),
                below: Cell::new(&IDLE),
                links: Links::new(),
                waits_on: Cell::new(None),
                queue: Cell::new(None),
                running_item: Cell::new(None),
                owned: Cell::new(None),
                entry: Cell::new(None),
                next_started: Cell::new(None),
                notifications: Notifications::new(),
                joining: Cell::new(Joining::Joinable),
                spent: Spent::new(),
                slots: [const { Cell::new(0) }; _],
                #[cfg(emb_isolated)]
                home: crate::partition::Home::new(),
                #[cfg(emb_isolated)]
                registers: port::Registers::new(),
            }),
            deadline: Deadline::new(DeadlineKind::Thread),
            account: Account::new(role),
        }
    }

    /// Makes the thread run `entry` on `stack`. It terminates when `entry` returns, and can then
    /// be started again, with no bits pending and its slots zero.
    ///
    /// # Errors
    /// [`Error::Exists`] if it has not terminated. Another thread's stack is misuse, [`Error::Busy`],
    /// until that thread has terminated and is joined or detached.
    #[track_caller]
    pub fn start<const BYTES: usize>(
        &'static self,
        stack: &'static Stack<BYTES>,
        entry: fn(&Context),
    ) -> Result {
        self.start_unless_frozen(stack.unclaimed(), entry, Site::caller())
    }

    #[gate(self = OWN.on(THREAD))]
    #[inline(always)]
    fn start_unless_frozen(
        &'static self,
        stack: Unclaimed,
        entry: fn(&Context),
        site: Site,
    ) -> Result {
        masked(|lock| kernel::check_not_frozen(lock, site))?;
        self.start_on(stack, entry, site)
    }

    pub(crate) fn start_on(
        &'static self,
        stack: Unclaimed,
        entry: fn(&Context),
        site: Site,
    ) -> Result {
        self.launch(self.claim(stack, site)?, entry, site);
        Ok(())
    }

    /// Reserves the thread and `stack` for a [`Self::launch`].
    #[inline(always)]
    pub(crate) fn claim(&'static self, stack: Unclaimed, site: Site) -> Result<Region> {
        locked(|lock| {
            kernel::boot(lock);
            let state = self.state(lock);
            if self.object.state(lock).destroyed.get() {
                return Err(Error::Destroyed);
            }
            // A thread that has just terminated is on its stack until the switch.
            let in_use = state.starting.get() || ptr::eq(kernel(lock).current.get(), self);
            if in_use || state.lifecycle.get() == Lifecycle::Started {
                return Err(Error::Exists);
            }
            let Some(region) = stack.claim(lock, self) else {
                return Err(fault::misuse(FaultKind::ApiLifecycle, Error::Busy, site));
            };
            state.starting.set(true);
            Ok(region)
        })
    }

    #[inline(always)]
    pub(crate) fn launch(&'static self, region: Region, entry: fn(&Context), site: Site) {
        // This takes time in proportion to the stack, so interrupts stay unmasked.
        region.fill();
        let saved = port::prepare_thread(self, region);
        locked(|lock| self.enter(lock, region, saved, entry, site));
    }

    /// Lets a thread run whose stack is prepared.
    #[inline(always)]
    pub(crate) fn enter(
        &'static self,
        lock: Locked<'_>,
        stack: Region,
        saved: usize,
        entry: fn(&Context),
        site: Site,
    ) {
        let state = self.state(lock);
        state.starting.set(false);
        state.saved.set(saved);
        state.entry.set(Some(entry));
        self.begin(lock, stack, site);
        ready::add(lock, self);
    }

    /// Marks the thread as started, and lists it for debuggers.
    #[inline(never)]
    pub(crate) fn begin(&'static self, lock: Locked<'_>, stack: Region, site: Site) {
        let state = self.state(lock);
        state.stack.set(stack);
        match state.lifecycle.replace(Lifecycle::Started) {
            #[cfg(emb_isolated)]
            Lifecycle::Unstarted if state.home.listed.replace(true) => {}
            Lifecycle::Unstarted => state
                .next_started
                .set(kernel(lock).threads.replace(Some(self))),
            _ => {
                state.notifications.reopen();
                state.joining.set(Joining::Joinable);
                state.slots.iter().for_each(|slot| slot.set(0));
            }
        }
        #[cfg(emb_isolated)]
        if let Some(partition) = state.home.partition.get() {
            trace::record(lock, || Event::PartitionThread {
                partition: partition.id(lock),
                thread: self.id(lock),
            });
        }
        trace::record(lock, || Event::ThreadStart {
            thread: self.id(lock),
            role: state.role,
            priority: state.base_priority.get().into(),
            stack_size: stack.bytes as u32,
            site: site.id(lock),
        });
        temporal::begin(lock, self);
    }

    /// The whole life of the thread, on its own stack.
    pub(crate) extern "C-unwind" fn main(&'static self) -> ! {
        if let Some(entry) = masked(|lock| self.state(lock).entry.get()) {
            #[cfg(emb_isolated)]
            let entry = |cx| crate::partition::run_entry(entry, cx);
            entry(&Context::new(self));
        }
        locked(|lock| self.terminate(lock));
        port::await_switch();
        // Only reached if the thread left interrupts masked.
        fault::raise(FaultKind::ApiContext, Site::NONE)
    }

    fn terminate(&'static self, lock: Locked<'_>) {
        scheduler::release_forgotten_locks(lock);
        ready::remove(lock, self);
        self.mark_terminated(lock);
    }

    /// Ends the life of a thread that is neither ready nor waiting on an object.
    pub(crate) fn mark_terminated(&'static self, lock: Locked<'_>) {
        self.state(lock).lifecycle.set(Lifecycle::Terminated);
        temporal::forget(lock, self);
        self.state(lock).notifications.close();
        self.state(lock).hindrances.set(0);
        while let Some(mutex) = self.state(lock).owned.get() {
            mutex.react(lock, Change::Terminated);
        }
        self.object.react(lock, Change::Terminated);
        trace::record(lock, || Event::ThreadExit {
            thread: self.id(lock),
        });
    }

    /// Where the thread is in its life.
    #[gate(self = INSPECT)]
    pub fn lifecycle(&'static self) -> Lifecycle {
        masked(|lock| self.state(lock).lifecycle.get())
    }

    /// The most bytes of its stack that it has used. Zero on the sim port, which uses host stacks.
    #[gate(self = INSPECT)]
    pub fn stack_used(&'static self) -> usize {
        masked(|lock| self.state(lock).stack.get())
            .used(0..usize::MAX)
            .unwrap_or(0)
    }

    /// Whether it is a partition's, and the caller is not of that partition.
    #[inline(always)]
    pub(crate) fn is_foreign(&'static self, _lock: Locked<'_>) -> bool {
        cfg_select! {
            emb_isolated => crate::partition::is_foreign(_lock, self),
            _ => false,
        }
    }

    #[inline(always)]
    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l ThreadState {
        self.state.get(lock)
    }
}

impl Node for Thread {
    #[inline(always)]
    fn links<'l>(&'static self, lock: Locked<'l>) -> &'l Links<Self> {
        &self.state(lock).links
    }
}
