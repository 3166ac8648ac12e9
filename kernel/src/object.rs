//! The kernel's part of everything that threads wait on: its waiters, its level and its binding.

use core::cell::Cell;

use emb_trace_format::{Event, Level, ObjectType};

use crate::kernel::kernel;
use crate::list::{Link, List};
use crate::lock::{Locked, Shared, locked};
use crate::trace::{self, Site, Traced};
use crate::{Bits, Error, Result, Thread, fault};

/// The first field of every waitable type, so that one id names both.
#[repr(C, align(8))]
pub(crate) struct Object(pub(crate) Shared<ObjectState>);

#[repr(C)]
pub(crate) struct ObjectState {
    pub(crate) of: ObjectType,
    pub(crate) destroyed: Cell<bool>,
    listed: Cell<bool>,
    pub(crate) bound_bit: Cell<u8>,
    /// Units, flags, messages and so on, as [`ObjectType`] says.
    pub(crate) level: Cell<u32>,
    pub(crate) capacity: u32,
    pub(crate) waiters: List<Thread>,
    pub(crate) bound: Link<Thread>,
    pub(crate) owner: Link<Thread>,
    pub(crate) next_owned: Link<Object>,
    pub(crate) next_listed: Link<Object>,
}

impl Object {
    pub(crate) const fn new(of: ObjectType, level: u32, capacity: u32) -> Self {
        assert!(
            level <= capacity && capacity <= Level::MAX,
            "a count is above its limit"
        );
        Self(Shared::new(ObjectState {
            of,
            destroyed: Cell::new(false),
            // Threads and queues are in the list of threads.
            listed: Cell::new(matches!(of, ObjectType::Thread | ObjectType::WorkQueue)),
            bound_bit: Cell::new(0),
            level: Cell::new(level),
            capacity,
            waiters: List::new(),
            bound: Cell::new(None),
            owner: Cell::new(None),
            next_owned: Cell::new(None),
            next_listed: Cell::new(None),
        }))
    }

    #[inline(always)]
    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l ObjectState {
        self.0.get(lock)
    }

    #[inline(always)]
    pub(crate) fn level(&'static self, lock: Locked<'_>) -> Level {
        Level {
            of: self.state(lock).of,
            value: self.state(lock).level.get(),
        }
    }

    /// A static has no constructor to announce it, so it is listed when it first matters to a debugger.
    #[inline(always)]
    pub(crate) fn list(&'static self, lock: Locked<'_>) {
        let state = self.state(lock);
        if !state.listed.get() {
            core::hint::cold_path();
            state.listed.set(true);
            state
                .next_listed
                .set(kernel(lock).objects.replace(Some(self)));
        }
    }

    /// Queues `thread` behind the waiters that are at least as urgent.
    #[inline(always)]
    pub(crate) fn add_waiter(&'static self, lock: Locked<'_>, thread: &'static Thread) {
        self.list(lock);
        let priority = |thread: &'static Thread| thread.state(lock).priority.get();
        self.state(lock)
            .waiters
            .insert_sorted(lock, thread, |other| priority(other) >= priority(thread));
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
            if state.destroyed.get() {
                return Err(Error::Destroyed);
            }
            if state.bound.get().is_some() {
                return Err(Error::Exists);
            }
            crate::kernel::boot(lock);
            self.list(lock);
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

    pub(crate) fn unbind(&'static self, site: Site) -> Result {
        locked(|lock| {
            if self.state(lock).bound.take().is_some() {
                trace::record(lock, || Event::Unbind {
                    object: self.id(lock),
                    site: site.id(lock),
                });
            }
            Ok(())
        })
    }
}
