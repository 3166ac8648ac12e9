//! Capability tables, and the check that every entry to the kernel makes.

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::{DenialReason, Event, Rights};

use super::gate::{Caller, Handle};
use super::kinds::KernelObject;
use super::needs::{Callers, Need};
use super::tables::Declared;
use super::{Partition, foreign, system, twin};
use crate::list::is;
use crate::lock::{Locked, Shared, masked};
use crate::trace::{self, Site, Traced};
use crate::{Error, Result, kernel};

/// One place in a table, which is hashed on the handle.
pub struct Slot(Shared<Cell<Option<Capability>>>);

#[derive(Clone, Copy)]
struct Capability {
    handle: usize,
    object: &'static Declared,
    /// That of the object's partition, when this was made or renewed.
    generation: u32,
    rights: Rights,
    /// What privileged code has taken away. A partition must not get it back by faulting.
    revoked: Rights,
}

impl Slot {
    #[allow(clippy::new_without_default, missing_docs)]
    pub const fn new() -> Self {
        Self(Shared::new(Cell::new(None)))
    }
}

/// The slot that has `handle`, or the empty one where it belongs. A table is never full.
#[inline(always)]
fn slot<'l>(
    lock: Locked<'l>,
    table: &'static [Slot],
    handle: usize,
) -> &'l Cell<Option<Capability>> {
    let mut index = handle.wrapping_mul(0x9e37_79b1) >> 16;
    loop {
        let slot = table[index & (table.len() - 1)].0.get(lock);
        if slot.get().is_none_or(|it| it.handle == handle) {
            return slot;
        }
        index += 1;
    }
}

/// Makes `handle` stand for `object` in `table`, with those of `rights` that were not revoked.
pub(super) fn grant(
    lock: Locked<'_>,
    table: &'static [Slot],
    handle: usize,
    object: &'static Declared,
    rights: Rights,
) {
    let slot = slot(lock, table, handle);
    let revoked = slot.get().map_or(Rights::NONE, |held| held.revoked);
    slot.set(Some(Capability {
        handle,
        object,
        generation: object.generation(lock),
        rights: rights.without(revoked),
        revoked,
    }));
}

/// The object that the description declares at `handle`.
#[inline(always)]
pub(super) fn declared(lock: Locked<'_>, handle: usize) -> Option<&'static Declared> {
    kernel::boot(lock);
    Some(slot(lock, system().slots, handle).get()?.object)
}

impl Declared {
    #[inline(always)]
    pub(super) fn generation(&self, lock: Locked<'_>) -> u32 {
        self.owner
            .map_or(0, |owner| owner.state(lock).generation.get())
    }

    #[inline(always)]
    pub(super) fn is_stopped(&self, lock: Locked<'_>) -> bool {
        self.owner.is_some_and(|owner| !owner.runs(lock))
    }
}

impl Partition {
    /// Gives it the capabilities that the description does.
    pub(super) fn fill_table(&'static self) {
        let description = &self.description;
        let own = (description.objects.iter()).map(|&it| (it.handle.addr(), it, it.kind.rights()));
        let granted =
            (description.grants.iter()).map(|it| (it.object.handle.addr(), it.object, it.rights));
        #[cfg(emb_system_queue)]
        let granted = granted.chain(description.system_queue.map(|it| {
            (
                core::ptr::from_ref(&crate::SYSTEM_QUEUE).addr(),
                it,
                it.kind.rights(),
            )
        }));
        for (handle, object, rights) in own.chain(granted) {
            masked(|lock| grant(lock, description.slots, handle, object, rights));
        }
    }

    /// The object behind `handle`, if this partition may use it as `need` says.
    #[inline(always)]
    pub(super) fn look_up(
        &'static self,
        handle: usize,
        need: Need,
        site: Site,
    ) -> Result<&'static Declared> {
        masked(
            #[inline(always)]
            |lock| {
                let held = slot(lock, self.description.slots, handle).get();
                let Capability {
                    object,
                    generation,
                    rights,
                    ..
                } = held.ok_or(DenialReason::NoCapability)?;
                let is_own = is(object.owner, self);
                if !need.kinds.has(object.kind) {
                    Err(DenialReason::WrongType)
                } else if !rights.contains(need.right) {
                    Err(DenialReason::MissingRight)
                } else if need.callers == Callers::Privileged
                    || need.callers != Callers::Any && !is_own
                {
                    Err(DenialReason::NotGranted)
                } else if !is_own
                    && need.refuses_stale
                    && (generation != object.generation(lock) || object.is_stopped(lock))
                {
                    Err(DenialReason::Stale)
                } else {
                    if !is_own {
                        foreign::note_visit(lock, object);
                    }
                    Ok(object)
                }
            },
        )
        .map_err(|reason| deny(Some(self), handle, reason, need.right, site))
    }

    /// Takes from its capability for `object` every right but those in `keep`, for good.
    ///
    /// # Errors
    /// [`Error::Invalid`] if it holds none.
    pub fn restrict(&'static self, object: &'static impl KernelObject, keep: Rights) -> Result {
        let revoke = |_: Locked<'_>, held: &mut Capability| {
            held.revoked = held.revoked.with(Rights::ALL.without(keep));
            held.rights = held.rights.without(held.revoked);
        };
        self.change(Handle::of(object), revoke)
            .ok_or(Error::Invalid)
    }

    fn change<R>(
        &'static self,
        handle: Handle,
        change: impl FnOnce(Locked<'_>, &mut Capability) -> R,
    ) -> Option<R> {
        masked(|lock| {
            kernel::boot(lock);
            let slot = slot(lock, self.description.slots, handle.0);
            let mut held = slot.get()?;
            let result = change(lock, &mut held);
            slot.set(Some(held));
            Some(result)
        })
    }
}

/// The object behind a handle that privileged code has passed. None if it is in kernel memory.
/// Such code needs no capability, but is kept from what would let a partition harm it.
#[inline(never)]
pub(super) fn look_up_trusted(
    handle: usize,
    need: Need,
    site: Site,
) -> Result<Option<&'static Declared>> {
    masked(|lock| match declared(lock, handle) {
        None if twin::is_exposed_address(handle) => Err(DenialReason::NoCapability),
        None => Ok(None),
        Some(object) if need.callers == Callers::Owner && object.owner.is_some() => {
            Err(DenialReason::NotGranted)
        }
        Some(object) if object.kind.reveals_values(need.right) && !object.is_plain => {
            Err(DenialReason::NotGranted)
        }
        Some(object) if need.refuses_stale && object.is_stopped(lock) => Err(DenialReason::Stale),
        Some(object) => {
            if crate::port::exception() == 0 {
                foreign::note_visit(lock, object);
            }
            Ok(Some(object))
        }
    })
    .map_err(|reason| deny(None, handle, reason, need.right, site))
}

/// Counts and traces a refusal, and returns its error.
#[cold]
#[inline(never)]
pub(super) fn deny(
    partition: Option<&'static Partition>,
    handle: usize,
    reason: DenialReason,
    right: Rights,
    site: Site,
) -> Error {
    masked(|lock| {
        kernel::boot(lock);
        if let Some(partition) = partition {
            (partition.state(lock).denials).update(|count| count.saturating_add(1));
        }
        trace::record(lock, || Event::Denial {
            partition: partition.id(lock),
            handle: handle as u32,
            reason,
            right,
            site: site.id(lock),
        });
    });
    match reason {
        DenialReason::Stale => Error::Stale,
        DenialReason::NoCapability | DenialReason::MissingRight | DenialReason::NotGranted => {
            Error::Denied
        }
        DenialReason::WrongType
        | DenialReason::BadPointer
        | DenialReason::BadArgument
        | DenialReason::BadCall => Error::Invalid,
    }
}

/// Takes from the calling partition's capability for `object` every right but those in `keep`.
/// Only its restart brings them back.
///
/// # Errors
/// [`Error::Denied`] if the caller holds none, as privileged code never does.
#[track_caller]
pub fn restrict(object: &'static impl KernelObject, keep: Rights) -> Result {
    restrict_own(Caller::NONE, Handle::of(object), keep, Site::caller())
}

#[gate]
fn restrict_own(caller: Caller, handle: Handle, keep: Rights, site: Site) -> Result {
    let give_up = |_: Locked<'_>, held: &mut Capability| {
        held.rights = held.rights.without(Rights::ALL.without(keep))
    };
    (caller.0.and_then(|it| it.change(handle, give_up)))
        .ok_or_else(|| deny(caller.0, handle.0, DenialReason::NoCapability, keep, site))
}

/// Makes the calling partition's capability for `object` good again after [`Error::Stale`], with
/// the rights that it has now. The object is as it was at boot, so bind it again if it was bound.
///
/// # Errors
/// [`Error::Stale`] while the object's partition is stopped. [`Error::Denied`] if the caller holds
/// no capability, as privileged code never does.
#[track_caller]
pub fn renew(object: &'static impl KernelObject) -> Result {
    renew_own(Caller::NONE, Handle::of(object), Site::caller())
}

#[gate]
fn renew_own(caller: Caller, handle: Handle, site: Site) -> Result {
    let renew = |lock: Locked<'_>, held: &mut Capability| {
        if held.object.is_stopped(lock) {
            return Err(Error::Stale);
        }
        held.generation = held.object.generation(lock);
        Ok(())
    };
    (caller.0.and_then(|it| it.change(handle, renew))).unwrap_or_else(|| {
        Err(deny(
            caller.0,
            handle.0,
            DenialReason::NoCapability,
            Rights::NONE,
            site,
        ))
    })
}
