//! The kernel's own state, and how it comes up.

use core::cell::Cell;

use crate::fault::{self, FaultKind};
use crate::list::{Link, List};
use crate::lock::{Locked, Shared, masked};
use crate::object::Object;
use crate::ready::Ready;
use crate::thread::IDLE;
use crate::time::clock::Timebase;
use crate::time::deadline::Deadline;
use crate::trace::Site;
use crate::{Error, Result, Thread, trace};

/// One structure, so that one register reaches all that the fast paths need.
#[repr(C)]
pub(crate) struct Kernel {
    #[cfg(feature = "trace")]
    pub(crate) trace: trace::Tracer,
    pub(crate) busy: Cell<usize>,
    pub(crate) booted: Cell<bool>,
    pub(crate) started: Cell<bool>,
    frozen: Cell<bool>,
    /// The thread whose registers are in the core.
    pub(crate) current: Cell<&'static Thread>,
    /// The running thread, as the events so far tell it. A block names its successor before the switch.
    #[cfg(feature = "trace")]
    pub(crate) announced: Cell<&'static Thread>,
    /// Not zero while the tracer waits for its turn in the switch exception.
    #[cfg(feature = "trace")]
    pub(crate) service_wanted: Cell<usize>,
    pub(crate) ready: Ready,
    pub(crate) threads: Link<Thread>,
    pub(crate) objects: Link<Object>,
    pub(crate) deadlines: List<Deadline>,
    pub(crate) time: Timebase,
    #[cfg(emb_isolated)]
    pub(crate) partitions: Link<crate::partition::Partition>,
}

pub(crate) static KERNEL: Shared<Kernel> = Shared::new(Kernel {
    #[cfg(feature = "trace")]
    trace: trace::Tracer::new(),
    busy: Cell::new(0),
    booted: Cell::new(false),
    started: Cell::new(false),
    frozen: Cell::new(false),
    current: Cell::new(&IDLE),
    #[cfg(feature = "trace")]
    announced: Cell::new(&IDLE),
    #[cfg(feature = "trace")]
    service_wanted: Cell::new(0),
    ready: Ready::new(),
    threads: Cell::new(None),
    objects: Cell::new(None),
    deadlines: List::new(),
    time: Timebase::new(),
    #[cfg(emb_isolated)]
    partitions: Cell::new(None),
});

#[inline(always)]
pub(crate) fn kernel(lock: Locked<'_>) -> &Kernel {
    crate::port::keep_in_register(KERNEL.get(lock))
}

/// Starts the clock and the recorder on the first call that needs them, so there is no order to get wrong.
#[inline(always)]
pub(crate) fn boot(lock: Locked<'_>) {
    #[cold]
    fn first_time(lock: Locked<'_>) {
        kernel(lock).booted.set(true);
        kernel(lock).time.start();
        trace::start(lock);
        #[cfg(emb_isolated)]
        crate::partition::boot(lock);
        crate::time::clock::set_alarm(lock);
    }
    if !kernel(lock).booted.get() {
        first_time(lock);
    }
}

/// Ends initialisation: from now until a reset, starting a thread or a queue and destroying an object
/// are misuse, which is [`Error::Denied`] in a release build. The kernel's own threads still start.
pub fn freeze_system() {
    masked(|lock| kernel(lock).frozen.set(true));
}

#[inline(always)]
pub(crate) fn check_not_frozen(lock: Locked<'_>, site: Site) -> Result {
    if kernel(lock).frozen.get() {
        return Err(fault::misuse(FaultKind::ApiLifecycle, Error::Denied, site));
    }
    Ok(())
}
