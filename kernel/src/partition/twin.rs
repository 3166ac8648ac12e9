//! Twins: the copies in kernel memory that stand for objects which a partition can write.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::ops::Range;
use core::ptr;

use emb_trace_format::{Event, Level, ObjectType};

use super::kinds::{Kind, Kinds};
use super::tables::Declared;
use super::{capability, log, system};
use crate::lock::Locked;
use crate::object::Object;
use crate::trace::{self, Traced};
use crate::{Thread, Timer, Work, WorkQueue, buffer, port};

// cortex-m-rt's linker script puts the kernel's statics between these.
unsafe extern "C" {
    static __sdata: u8;
    static __sheap: u8;
}

/// The quick test that tells most of the kernel's own objects, and every twin.
#[inline(always)]
pub(super) fn is_in_kernel_ram<T>(object: &T) -> bool {
    (&raw const __sdata..&raw const __sheap).contains(&ptr::from_ref(object).cast())
}

pub(super) fn is_exposed_address(address: usize) -> bool {
    system().exposed.iter().any(|span| span.holds(address, 1))
}

/// Whether a partition can write `object`.
pub(crate) fn is_exposed<T>(object: &T) -> bool {
    !is_in_kernel_ram(object) && is_exposed_address(ptr::from_ref(object).addr())
}

/// Whether the caller must leave the memory of `object` alone, and use only its address.
#[inline(always)]
pub(crate) fn is_handle<T>(object: &T) -> bool {
    port::is_unprivileged() || is_exposed(object)
}

macro_rules! views {
    ($($view:ident: $object:ty = $kinds:expr;)+) => {$(
        pub(super) fn $view(&self) -> Option<&'static $object> {
            // SAFETY: each of those kinds starts with this type.
            $kinds.has(self.kind).then(|| unsafe { self.twin() })
        }
    )+};
}

impl Declared {
    /// # Safety
    ///
    /// Its kind starts with a `T`, and the kernel has booted.
    #[inline(always)]
    pub(super) unsafe fn twin<T>(&self) -> &'static T {
        // SAFETY: booting made the twin, or it is the object itself.
        unsafe { &*self.twin.cast() }
    }

    views! {
        thread: Thread = Kinds::THREADS;
        queue: WorkQueue = Kinds::of(&[Kind::WorkQueue]);
        item: Work = Kinds::ITEMS;
        timer: Timer = Kinds::TIMERS;
        waitable: Object = Kinds::WAITABLE;
    }

    /// What threads wait on, for a thread too.
    pub(super) fn object(&self) -> Option<&'static Object> {
        self.waitable().or(self.thread().map(|it| &it.object))
    }

    /// Copies the bytes `part` of the kernel's part of the object to its twin.
    ///
    /// # Safety
    ///
    /// The object is as the image has it: no partition has run since its memory was initialised.
    /// The twin is in no list but those of all threads and all objects, and no list holds a link from it.
    pub(super) unsafe fn copy_to_twin(&self, _: Locked<'_>, part: Range<usize>) {
        // SAFETY: the store has room for it. Whoever refers to the twin reaches only cells and
        // fields that get the values they had, and holds no lock.
        unsafe {
            buffer::copy(
                self.handle.add(part.start),
                self.twin.add(part.start).cast_mut(),
                part.len(),
            )
        };
    }

    /// Tells a fresh twin what the description says of it.
    pub(super) fn settle(&self, lock: Locked<'_>) {
        if let Some(thread) = self.thread().filter(|_| self.owner.is_some()) {
            let log = self.twin.wrapping_add(self.twin_bytes.next_multiple_of(8));
            let state = thread.state(lock);
            state.home.settle(self);
            state.home.log.set(log::Buffer::at(log.cast_mut()));
            (state.registers)
                .set_kernel_stack(log.addr() + log::BUFFER_BYTES..self.store.end.addr());
        }
        if let Some(work) = self.item() {
            work.item(lock).home.settle(self);
        }
        let slots = self.shape.slots as u32;
        let shape = match self.kind {
            Kind::MessageQueue => Some((ObjectType::MessageQueue, 0)),
            Kind::Pipe => Some((ObjectType::Pipe, 0)),
            Kind::Pool => Some((ObjectType::Pool, slots)),
            Kind::Arena => Some((ObjectType::Arena, slots)),
            _ => None,
        };
        if let (Some((of, level)), Some(object)) = (shape, self.waitable()) {
            object.shape(lock, of, level, slots);
        }
    }

    /// Gives a mutex the ceiling of its most urgent user. Their twins are fresh.
    pub(super) fn set_ceiling(&self, lock: Locked<'_>) {
        let priority = |&user: &&'static Thread| {
            let declared = capability::declared(lock, ptr::from_ref(user).addr());
            let twin = declared.and_then(Self::thread).unwrap_or(user);
            twin.state(lock).base_priority.get()
        };
        if let (Some(ceiling), Some(mutex)) = (
            self.ceiling_users.iter().map(priority).max(),
            self.waitable(),
        ) {
            mutex
                .state(lock)
                .options
                .ceiling
                .update(|own| own.max(ceiling));
        }
    }

    /// Makes the twin as it was at boot, but for its place in the lists that debuggers walk.
    ///
    /// # Safety
    ///
    /// As for [`Self::copy_to_twin`].
    pub(super) unsafe fn reset(&self, lock: Locked<'_>) {
        let thread = self.thread().map(|it| it.state(lock));
        let object = self.waitable().map(|it| it.state(lock));
        let among_threads = thread.map(|it| (it.next_started.get(), it.home.listed.get()));
        let among_objects = object.map(|it| (it.next_listed.get(), it.options.ceiling.get()));
        // A thread keeps what it has spent, so that a restart gains it no time.
        let kept = thread.map_or(0..0, |_| offset_of!(Thread, account)..size_of::<Thread>());
        for part in [0..kept.start, kept.end..self.twin_bytes] {
            // SAFETY: the caller's promise.
            unsafe { self.copy_to_twin(lock, part) };
        }
        if let Some((thread, (next, listed))) = self.thread().zip(among_threads) {
            thread.state(lock).next_started.set(next);
            thread.state(lock).home.listed.set(listed);
        }
        if let Some((object, (next, ceiling))) = self.waitable().zip(among_objects) {
            object.state(lock).next_listed.set(next);
            object.state(lock).open.set(true);
            object.state(lock).options.ceiling.set(ceiling);
        }
        self.settle(lock);
        let of_item = Level {
            of: ObjectType::Work,
            value: 0,
        };
        trace::record(lock, || match self.object() {
            Some(it) => Event::ObjectReset {
                object: it.id(lock),
                level: it.level(lock),
            },
            None => Event::ObjectReset {
                object: self.item().id(lock),
                level: of_item,
            },
        });
    }
}
