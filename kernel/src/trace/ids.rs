//! The numbers that stand for objects and lines of source in the trace.

use core::panic::Location;
use core::ptr;

use emb_trace_format::descriptor::Pointer;
use emb_trace_format::{ObjectId, SiteId};

use crate::lock::Locked;
use crate::object::Object;
use crate::{Thread, Timer, Work, WorkQueue, config, port};

const KEEPS_SITES: bool = cfg!(feature = "trace") || config::CHECKED;

/// The line that called the kernel. It takes no room in a build that neither traces nor checks.
#[derive(Clone, Copy)]
pub(crate) struct Site([port::Line; KEEPS_SITES as usize]);

impl Site {
    /// The kernel acts by itself.
    pub(crate) const NONE: Self = Self([port::Line::NONE; _]);

    #[inline(always)]
    #[track_caller]
    pub(crate) fn caller() -> Self {
        Self::at(Location::caller())
    }

    #[inline(always)]
    pub(crate) fn at(location: &'static Location<'static>) -> Self {
        Self([port::Line::at(location); _])
    }

    #[inline(always)]
    pub(crate) fn location(self) -> Option<&'static Location<'static>> {
        self.0.first()?.location()
    }

    #[inline(always)]
    pub(crate) fn id(self, lock: Locked<'_>) -> SiteId {
        SiteId(self.0.first().map_or(0, |line| line.id(bases(lock).site)))
    }
}

/// Where ids count from.
#[derive(Clone, Copy)]
pub(crate) struct Bases {
    object: *const (),
    pub(super) site: *const (),
}

impl Bases {
    pub(super) const LINKED: Self = Self {
        object: port::pointer(Pointer::ObjectBase),
        site: port::pointer(Pointer::SiteBase),
    };
}

/// The tracer has a copy, because one load is cheaper than building an address.
#[inline(always)]
pub(super) fn bases(_lock: Locked<'_>) -> Bases {
    #[cfg(feature = "trace")]
    return super::tracer(_lock).bases.get();
    #[cfg(not(feature = "trace"))]
    Bases::LINKED
}

/// Something that events can name. It is aligned to 8.
pub(crate) trait Traced {
    #[inline(always)]
    fn id(&self, lock: Locked<'_>) -> ObjectId {
        let address = ptr::from_ref(self).addr();
        ObjectId(port::units_above(
            bases(lock).object,
            address,
            ObjectId::SHIFT,
        ))
    }
}

impl Traced for Object {}
impl Traced for Thread {}
impl Traced for Timer {}
impl Traced for Work {}
impl Traced for WorkQueue {}

impl<T: Traced> Traced for Option<&T> {
    #[inline(always)]
    fn id(&self, lock: Locked<'_>) -> ObjectId {
        self.map_or(ObjectId::NONE, |object| object.id(lock))
    }
}
