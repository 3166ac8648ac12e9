//! The numbers that stand for objects and lines of source in the trace.

use core::panic::Location;
use core::ptr;

use emb_trace_format::{ObjectId, SiteId};

use crate::lock::Locked;
use crate::object::Object;
use crate::{Thread, Timer, Work, WorkQueue, config, port};

const KEEPS_SITES: bool = cfg!(feature = "trace") || config::CHECKED;

/// The line that called the kernel. It takes no room in a build that neither traces nor checks.
#[derive(Clone, Copy)]
pub(crate) struct Site([Option<&'static Location<'static>>; KEEPS_SITES as usize]);

impl Site {
    /// The kernel acts by itself.
    pub(crate) const NONE: Self = Self([None; _]);

    #[inline(always)]
    #[track_caller]
    pub(crate) fn caller() -> Self {
        Self::at(Location::caller())
    }

    #[inline(always)]
    pub(crate) fn at(location: &'static Location<'static>) -> Self {
        Self([Some(location); _])
    }

    #[inline(always)]
    pub(crate) fn location(self) -> Option<&'static Location<'static>> {
        *self.0.first()?
    }

    #[inline(always)]
    pub(crate) fn id(self, lock: Locked<'_>) -> SiteId {
        SiteId(
            self.location()
                .map_or(0, |at| port::site_id(at, bases(lock).site)),
        )
    }
}

/// Where ids count from, in their own units. So an id takes one instruction: shift and subtract.
#[derive(Clone, Copy)]
pub(crate) struct Bases {
    object: u32,
    pub(super) site: u32,
}

impl Bases {
    /// A linker cannot shift an address, so they are worked out at boot.
    pub(super) fn linked() -> [u32; 2] {
        use emb_trace_format::descriptor::Pointer;
        [
            (port::pointer(Pointer::ObjectBase).addr() >> ObjectId::SHIFT) as u32,
            (port::pointer(Pointer::SiteBase).addr() >> SiteId::SHIFT) as u32,
        ]
    }
}

#[inline(always)]
pub(super) fn bases(_lock: Locked<'_>) -> Bases {
    #[cfg(feature = "trace")]
    let [object, site] = port::load_bases(super::tracer(_lock));
    // Without tracing, only the crash record has ids.
    #[cfg(not(feature = "trace"))]
    let [object, site] = Bases::linked();
    Bases { object, site }
}

/// Something that events can name. It is aligned to 8.
pub(crate) trait Traced {
    #[inline(always)]
    fn id(&self, lock: Locked<'_>) -> ObjectId {
        let units = ptr::from_ref(self).addr() >> ObjectId::SHIFT;
        ObjectId((units as u32).wrapping_sub(bases(lock).object))
    }
}

impl Traced for Object {}
#[cfg(emb_isolated)]
impl Traced for crate::partition::Partition {}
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
