//! The kernel's part of everything that threads wait on: its waiters, its level and its binding.

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::{Event, Level, ObjectType, WaitReason, WakeResult};

use crate::fault::{self, FaultKind};
use crate::kernel::kernel;
use crate::list::{Link, List};
use crate::lock::{Locked, Shared, locked, masked};
use crate::time::Timeout;
use crate::trace::{self, Site, Traced};
use crate::wait::{self, Wait};
use crate::{Bits, Context, Error, Result, Thread};

/// The first field of every waitable type, so that one id names both.
#[repr(C, align(8))]
pub(crate) struct Object(pub(crate) Shared<ObjectState>);

#[repr(C)]
pub(crate) struct ObjectState {
    pub(crate) of: Cell<ObjectType>,
    pub(crate) destroyed: Cell<bool>,
    /// It is listed and not destroyed, so that one test covers both.
    pub(crate) open: Cell<bool>,
    pub(crate) bound_bit: Cell<u8>,
    /// Units, flags, messages and so on, as [`ObjectType`] says.
    pub(crate) level: Cell<u32>,
    pub(crate) capacity: Cell<u32>,
    pub(crate) waiters: List<Thread>,
    pub(crate) bound: Link<Thread>,
    pub(crate) owner: Link<Thread>,
    pub(crate) next_owned: Link<Object>,
    pub(crate) next_listed: Link<Object>,
    pub(crate) options: Options,
    /// A pointer, so that firmware without mutexes, barriers or joins has none of their code.
    pub(crate) react: Cell<Option<React>>,
}

pub(crate) struct Options {
    pub(crate) fifo: bool,
    pub(crate) aborts_waiters: bool,
    /// Zero for none.
    pub(crate) ceiling: Cell<u8>,
    pub(crate) owner_death: Cell<OwnerDeath>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OwnerDeath {
    Faults,
    Releases,
    /// It has released the mutex, and no owner has been told yet.
    Happened,
}

pub(crate) type React = fn(Locked<'_>, &'static Object, Change);

/// What happens to an object other than through its own calls.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    /// A wait on it ended without being satisfied.
    WaiterLeft,
    /// The thread that it is, or that owns it, has terminated.
    Terminated,
}

/// What every waitable type offers, given the field that is its [`Object`].
macro_rules! waitable {
    (bound, $($object:ident).+) => {
        /// Removes the binding, if there is one. The thread's bits stay as they are.
        #[track_caller]
        pub fn unbind(&'static self) -> crate::Result {
            self.$($object).+.unbind(Site::caller())
        }

        waitable!($($object).+);
    };
    ($($object:ident).+) => {
        /// Serves its waiters in the order that they came, instead of the most urgent first.
        pub const fn fifo(mut self) -> Self {
            self.$($object).+.options().fifo = true;
            self
        }

        /// Allows [`Self::destroy`] while threads wait: they then fail with
        /// [`Error::Destroyed`](crate::Error::Destroyed).
        pub const fn abort_waiters(mut self) -> Self {
            self.$($object).+.options().aborts_waiters = true;
            self
        }

        /// Ends its life: later calls fail with [`Error::Destroyed`](crate::Error::Destroyed).
        /// Nothing is freed or dropped, and no thread's bits change.
        ///
        /// # Errors
        /// With a waiter or an owner it is misuse, [`Error::Busy`](crate::Error::Busy), unless it
        /// was built with [`Self::abort_waiters`].
        #[track_caller]
        pub fn destroy(&'static self, _: &crate::Context) -> crate::Result {
            self.$($object).+.destroy(Site::caller())
        }
    };
}
pub(crate) use waitable;

impl Object {
    pub(crate) const fn new(of: ObjectType, level: u32, capacity: u32) -> Self {
        assert!(
            level <= capacity && capacity <= Level::MAX,
            "a count is above its limit"
        );
        Self(Shared::new(ObjectState {
            of: Cell::new(of),
            destroyed: Cell::new(false),
            // Threads and queues are in the list of threads.
            open: Cell::new(matches!(of, ObjectType::Thread | ObjectType::WorkQueue)),
            bound_bit: Cell::new(0),
            level: Cell::new(level),
            capacity: Cell::new(capacity),
            waiters: List::new(),
            bound: Cell::new(None),
            owner: Cell::new(None),
            next_owned: Cell::new(None),
            next_listed: Cell::new(None),
            options: Options {
                fifo: false,
                aborts_waiters: false,
                ceiling: Cell::new(0),
                owner_death: Cell::new(OwnerDeath::Faults),
            },
            react: Cell::new(None),
        }))
    }

    /// An object of `CAPACITY` that is all zeros until it is [`Self::shaped`]. The buffer beside it
    /// then needs no image in flash.
    pub(crate) const fn blank<const CAPACITY: usize>() -> Self {
        const {
            assert!(
                CAPACITY >= 1 && CAPACITY <= Level::MAX as usize,
                "a size is from 1 to 2^28 - 1"
            )
        };
        Self::new(ObjectType::Semaphore, 0, 0)
    }

    pub(crate) fn shaped(
        &'static self,
        of: ObjectType,
        level: usize,
        capacity: usize,
    ) -> &'static Self {
        // A declared object is shaped when its twin is made.
        #[cfg(emb_isolated)]
        if crate::partition::is_handle(self) {
            return self;
        }
        locked(|lock| self.shape(lock, of, level as u32, capacity as u32));
        self
    }

    #[inline(always)]
    pub(crate) fn shape(
        &'static self,
        lock: Locked<'_>,
        of: ObjectType,
        level: u32,
        capacity: u32,
    ) {
        let state = self.state(lock);
        if state.of.replace(of) != of && !state.destroyed.get() {
            state.level.set(level);
            state.capacity.set(capacity);
        }
    }

    pub(crate) const fn reacting(mut self, react: React) -> Self {
        self.0.initial().react = Cell::new(Some(react));
        self
    }

    pub(crate) const fn options(&mut self) -> &mut Options {
        &mut self.0.initial().options
    }

    #[inline(always)]
    pub(crate) fn react(&'static self, lock: Locked<'_>, change: Change) {
        if let Some(react) = self.state(lock).react.get() {
            react(lock, self, change);
        }
    }

    /// Its level, where that counts memory.
    #[inline(always)]
    pub(crate) fn fill(&'static self, lock: Locked<'_>) -> usize {
        self.state(lock).level.get() as usize
    }

    /// [`Self::fill`] from outside the lock.
    #[gate(self = INSPECT)]
    #[inline(always)]
    pub(crate) fn fill_now(&'static self) -> usize {
        masked(|lock| self.fill(lock))
    }

    #[inline(always)]
    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l ObjectState {
        self.0.get(lock)
    }

    #[inline(always)]
    pub(crate) fn level(&'static self, lock: Locked<'_>) -> Level {
        Level {
            of: self.state(lock).of.get(),
            value: self.state(lock).level.get(),
        }
    }

    /// Refuses an object that is destroyed or stale. Every call comes here before it blocks or binds.
    #[inline(always)]
    pub(crate) fn admit(&'static self, lock: Locked<'_>) -> Result {
        #[cfg(emb_isolated)]
        crate::partition::check_visit(lock, self)?;
        if self.state(lock).open.get() {
            Ok(())
        } else {
            self.open(lock)
        }
    }

    /// A static has no constructor to announce it, so it is listed for debuggers at its first use.
    #[cold]
    fn open(&'static self, lock: Locked<'_>) -> Result {
        let state = self.state(lock);
        if state.destroyed.get() {
            return Err(Error::Destroyed);
        }
        crate::kernel::boot(lock);
        state.open.set(true);
        state
            .next_listed
            .set(kernel(lock).objects.replace(Some(self)));
        Ok(())
    }

    /// Makes a blocking call that `attempt` can complete. A waker sees the data of `request`.
    pub(crate) fn wait(
        &'static self,
        cx: &Context,
        request: (WaitReason, usize),
        timeout: Timeout,
        site: Site,
        attempt: &mut dyn FnMut(Locked<'_>) -> Option<usize>,
    ) -> Result<usize> {
        wait::wait(
            cx,
            ObjectWait {
                object: self,
                request,
                attempt,
            },
            timeout,
            site,
        )
    }

    /// The same call from a context that cannot block.
    #[inline(always)]
    pub(crate) fn try_now<R>(
        &'static self,
        site: Site,
        attempt: impl FnOnce(Locked<'_>) -> Option<R>,
    ) -> Result<R> {
        locked(|lock| {
            self.admit(lock)?;
            attempt(lock).ok_or_else(|| {
                self.miss(lock, site);
                Error::Timeout
            })
        })
    }

    /// Satisfies up to `most` waiters, and returns how many there were.
    pub(crate) fn wake(&'static self, most: u32, site: Site) -> Result<u32> {
        locked(|lock| {
            self.admit(lock)?;
            let woken = self.wake_waiters(lock, most, site);
            if woken == 0 {
                self.miss(lock, site);
            }
            Ok(woken)
        })
    }

    pub(crate) fn wake_waiters(&'static self, lock: Locked<'_>, most: u32, site: Site) -> u32 {
        let mut woken = 0;
        while let Some(waiter) = self.state(lock).waiters.first().filter(|_| woken < most) {
            waiter.hand_off(lock, self, 0, site);
            woken += 1;
        }
        woken
    }

    #[gate(self = DESTROY)]
    pub(crate) fn destroy(&'static self, site: Site) -> Result {
        locked(|lock| {
            crate::kernel::check_not_frozen(lock, site)?;
            self.admit(lock)?;
            let state = self.state(lock);
            let owned = state.owner.get().is_some();
            if (owned || state.waiters.first().is_some()) && !state.options.aborts_waiters {
                let users = state.waiters.iter(lock).chain(state.owner.get());
                let misuse = (FaultKind::ApiLifecycle, Error::Busy);
                return Err(fault::misuse_by(lock, users, misuse, site));
            }
            while let Some(waiter) = state.waiters.first() {
                waiter.abort_wait(lock, WakeResult::Destroyed, site);
            }
            state.destroyed.set(true);
            state.open.set(false);
            state.bound.set(None);
            // A semaphore that is both empty and full leaves its fast paths with no test of their own.
            // A mutex keeps its depth: its owner, or a condition variable's waiter, still holds it.
            if state.of.get() != ObjectType::Mutex {
                state.level.set(0);
                state.capacity.set(0);
            }
            trace::record(lock, || Event::Destroy {
                object: self.id(lock),
                site: site.id(lock),
            });
            Ok(())
        })
    }

    /// Queues `thread` behind the waiters that are at least as urgent, or behind all if so built.
    #[inline(always)]
    pub(crate) fn add_waiter(&'static self, lock: Locked<'_>, thread: &'static Thread) {
        let state = self.state(lock);
        let priority = |thread: &'static Thread| thread.state(lock).priority.get();
        state.waiters.insert_sorted(lock, thread, |other| {
            priority(other) >= priority(thread) || state.options.fifo
        });
    }

    /// Raises the level, or releases the object.
    #[inline(always)]
    pub(crate) fn put(&'static self, lock: Locked<'_>, level: u32, site: Site) {
        self.state(lock).level.set(level);
        trace::record(lock, || Event::Put {
            object: self.id(lock),
            level: self.level(lock),
            site: site.id(lock),
        });
    }

    /// Lowers the level, or acquires the object.
    #[inline(always)]
    pub(crate) fn get(&'static self, lock: Locked<'_>, level: u32, site: Site) {
        self.state(lock).level.set(level);
        trace::record(lock, || Event::Get {
            object: self.id(lock),
            level: self.level(lock),
            site: site.id(lock),
        });
    }

    /// Notes that a call gave up on the object without blocking.
    #[inline(always)]
    pub(crate) fn miss(&'static self, lock: Locked<'_>, site: Site) {
        trace::record(lock, || Event::Miss {
            object: self.id(lock),
            level: self.level(lock),
            site: site.id(lock),
        });
    }

    /// The object has just become ready, and no waiter took it: sets the bound bit, if there is one.
    #[inline(always)]
    pub(crate) fn signal_binding(&'static self, lock: Locked<'_>, site: Site) {
        if let Some(thread) = self.state(lock).bound.get() {
            self.signal(lock, thread, site);
        }
    }

    #[inline(never)]
    fn signal(&'static self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        let bit = u32::from(self.state(lock).bound_bit.get());
        let outcome = thread.deliver(lock, 1 << bit, Some(self), site);
        trace::record(lock, || Event::BindSignal {
            object: self.id(lock),
            thread: thread.id(lock),
            bit,
            outcome,
        });
    }

    /// Binds to `bit` of `thread`. The object counts as ready from level `ready_from` up.
    #[gate(self = BIND, thread = NOTIFY)]
    pub(crate) fn bind(
        &'static self,
        thread: &'static Thread,
        bit: Bits,
        ready_from: u32,
        site: Site,
    ) -> Result {
        if !bit.mask().is_power_of_two() || !Bits::APPLICATION.contains(bit) {
            return Err(fault::bad_argument(site));
        }
        let bit = bit.mask().trailing_zeros();
        locked(|lock| {
            let state = self.state(lock);
            self.admit(lock)?;
            if state.bound.get().is_some() {
                return Err(Error::Exists);
            }

            state.bound.set(Some(thread));
            state.bound_bit.set(bit as u8);
            trace::record(lock, || Event::Bind {
                object: self.id(lock),
                thread: thread.id(lock),
                bit,
                level: self.level(lock),
                ready: state.level.get() >= ready_from,
                site: site.id(lock),
            });
            Ok(())
        })
    }

    #[gate(self = BIND)]
    pub(crate) fn unbind(&'static self, site: Site) -> Result {
        locked(|lock| self.unbind_locked(lock, site));
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn unbind_locked(&'static self, lock: Locked<'_>, site: Site) {
        if self.state(lock).bound.take().is_some() {
            trace::record(lock, || Event::Unbind {
                object: self.id(lock),
                site: site.id(lock),
            });
        }
    }
}

struct ObjectWait<'a> {
    object: &'static Object,
    request: (WaitReason, usize),
    attempt: &'a mut dyn FnMut(Locked<'_>) -> Option<usize>,
}

impl Wait for ObjectWait<'_> {
    type Output = usize;

    fn attempt(&mut self, lock: Locked<'_>, _: &'static Thread, _: Site) -> Option<Result<usize>> {
        self.object
            .admit(lock)
            .map(|()| (self.attempt)(lock))
            .transpose()
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.object.miss(lock, site);
    }

    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        thread.block_on(lock, self.object, self.request.0, self.request.1, site);
    }

    fn handed(&mut self, data: usize) -> usize {
        data
    }
}
