//! Who last set each pending bit, kept for debuggers and for readers that join late.

use core::cell::Cell;

use emb_trace_format::{ObjectId, SiteId, State};

use super::{Site, Traced};
use crate::kernel::kernel;
use crate::lock::Locked;
use crate::object::Object;
use crate::{Bits, Thread, port};

/// Wide enough for 512 KiB of statics and 256 KiB of constants. A host's are further apart.
#[cfg(target_os = "none")]
type Id = u16;
#[cfg(not(target_os = "none"))]
type Id = u32;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Setter {
    /// Zero before the scheduler starts, and all ones if one of the three ids does not fit.
    pub(crate) context: Id,
    pub(crate) via: Id,
    pub(crate) site: Id,
}

#[repr(transparent)]
pub(crate) struct Setters([Cell<Setter>; Bits::APPLICATION_COUNT as usize]);

impl Setters {
    pub(crate) const fn new() -> Self {
        const NOBODY: Setter = Setter {
            context: 0,
            via: 0,
            site: 0,
        };
        Self([const { Cell::new(NOBODY) }; _])
    }

    /// The record of who set bit number `bit`, if that is known.
    #[allow(clippy::useless_conversion, reason = "the width depends on the port")]
    #[inline(always)]
    pub(super) fn state(&self, thread: ObjectId, bit: u32) -> Option<State> {
        let Setter { context, via, site } = self.0.get(bit as usize)?.get();
        (context != Id::MAX).then_some(State::BitSetter {
            thread,
            bit,
            context: ObjectId(context.into()),
            via: ObjectId(via.into()),
            site: SiteId(site.into()),
        })
    }
}

/// Notes that the running context has left `bits` of `thread` pending.
#[inline(always)]
pub(crate) fn remember_setter(
    lock: Locked<'_>,
    thread: &'static Thread,
    bits: u32,
    via: Option<&'static Object>,
    site: Site,
) {
    if bits != 0 {
        remember(lock, thread, bits, via.id(lock), site);
    }
}

#[allow(clippy::unnecessary_cast, reason = "the width depends on the port")]
#[inline(never)]
fn remember(lock: Locked<'_>, thread: &'static Thread, bits: u32, via: ObjectId, site: Site) {
    let current = kernel(lock).current.get();
    let context = match (port::exception(), current.state(lock).running_item.get()) {
        (exception, _) if !kernel(lock).started.get() => {
            core::hint::cold_path();
            // Ids need the bases, which booting works out.
            crate::kernel::boot(lock);
            exception
        }
        (0, Some(item)) => item.id(lock).0,
        (0, None) => current.id(lock).0,
        (exception, _) => exception,
    };
    let (via, site) = (via.0, site.id(lock).0);
    let fits = (context | via | site).unbounded_shr(Id::BITS) == 0;
    let setter = Setter {
        context: if fits { context as Id } else { Id::MAX },
        via: via as Id,
        site: site as Id,
    };
    let setters = &thread.state(lock).notifications.setters.0;
    let mut rest = bits;
    while let Some(slot) = setters.get(rest.trailing_zeros() as usize) {
        slot.set(setter);
        rest &= rest - 1;
        if rest == 0 {
            break;
        }
    }
}
