//! Joins the recorder to the kernel: its clock, its lock and who is running.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;
use core::sync::atomic::AtomicU32;

use emb_trace_format::recorder::{Identity, Recorder, Ring, Source, Spill};
use emb_trace_format::{Classes, Event, FaultKind, ObjectId, SiteId};

use super::ids::Bases;
use super::service::Service;
use super::{COMPILED, Traced};
use crate::kernel::{self, kernel};
use crate::lock::{Locked, masked};
use crate::time::clock::Stamp;
use crate::{Thread, config, port, time};

/// Start-up leaves it alone, so that it can be read after a warm reset.
#[cfg_attr(target_os = "none", unsafe(link_section = ".uninit.emb.spill"))]
pub(crate) static SPILL: Spill<[AtomicU32; config::SPILL_BYTES / 4]> = Spill::new();

#[repr(C)]
pub(crate) struct Tracer {
    pub(crate) recorder: Recorder<'static>,
    pub(crate) bases: Cell<[u32; 2]>,
    pub(super) service: Service,
}

impl Tracer {
    pub(crate) const fn new() -> Self {
        Self {
            recorder: Recorder::new(),
            bases: Cell::new([0; 2]),
            service: Service::new(),
        }
    }
}

#[inline(always)]
pub(crate) fn tracer(lock: Locked<'_>) -> &Tracer {
    &kernel(lock).trace
}

#[inline(always)]
pub(crate) fn counter(lock: Locked<'_>) -> u32 {
    kernel(lock).time.trace_counter()
}

impl Source for Locked<'_> {
    const CLASSES: Classes = COMPILED;
    const STORES_IN_ORDER: bool = port::STORES_IN_ORDER;

    #[inline(always)]
    fn counter(self) -> u32 {
        counter(self)
    }

    #[inline(always)]
    fn counter_register(self) -> Option<&'static AtomicU32> {
        let address = port::clock().info.counter_address as usize;
        // SAFETY: the clock names a register that can be read at any time, and it is only read.
        unsafe { ptr::with_exposed_provenance::<AtomicU32>(address).as_ref() }
    }

    fn time(self, then: u32) -> u64 {
        // The timebase may have moved a little past `then` since it was read.
        const SLACK: u32 = 1 << 28;
        kernel(self).time.stamp_at(then.wrapping_add(SLACK)) - u64::from(SLACK)
    }

    #[inline(always)]
    fn exception(self) -> u32 {
        port::exception()
    }

    fn thread(self) -> ObjectId {
        let started = kernel(self).started.get();
        started.then(|| kernel(self).announced.get()).id(self)
    }

    fn opened(self) {
        super::service::schedule(self);
    }
}

pub(crate) fn start(lock: Locked<'_>) {
    tracer(lock).bases.set(Bases::linked());
    let identity = Identity {
        build_id: port::build_id(),
        hz: time::stamp_hz(),
        boot: port::next_boot(),
        simulated: cfg!(not(target_os = "none")),
    };
    #[cfg(target_os = "none")]
    super::note_spill_end(lock);
    tracer(lock).recorder.start(lock, identity, &SPILL);
}

/// Sends the trace through `ring`, and starts the clock. Earlier events stay in the flight recorder.
pub fn attach(ring: Ring<'static>) {
    masked(|lock| {
        kernel::boot(lock);
        tracer(lock).recorder.attach(counter(lock), ring);
    });
}

#[inline(always)]
pub(crate) fn record(lock: Locked<'_>, event: impl FnOnce() -> Event) {
    tracer(lock).recorder.record_now(lock, event());
}

/// Records an event at `now`, which was read in this same section with nothing recorded since.
#[inline(always)]
pub(crate) fn record_at(lock: Locked<'_>, now: Stamp, event: impl FnOnce() -> Event) {
    tracer(lock).recorder.record(lock, now.counter, event());
}

/// Records an event which also says that `next` runs, so that the switch needs none.
#[inline(always)]
pub(crate) fn record_with_switch(
    lock: Locked<'_>,
    next: &'static Thread,
    event: impl FnOnce(ObjectId) -> Event,
) {
    record(lock, || event(next.id(lock)));
    kernel(lock).announced.set(next);
}

#[inline(always)]
pub(crate) fn record_with_switch_at(
    lock: Locked<'_>,
    now: Stamp,
    next: &'static Thread,
    event: impl FnOnce(ObjectId) -> Event,
) {
    record_at(lock, now, || event(next.id(lock)));
    kernel(lock).announced.set(next);
}

#[inline(always)]
pub(crate) fn switch(lock: Locked<'_>, next: &'static Thread) {
    if !ptr::eq(kernel(lock).announced.get(), next) {
        record_with_switch(lock, next, |thread| Event::Switch { thread });
    }
}

/// A handler that has begun, and the traced one that it interrupted.
pub(crate) struct Entered(ObjectId);

/// Records the entry to the running handler.
#[inline(always)]
pub(crate) fn enter(lock: Locked<'_>) -> Entered {
    let beneath = tracer(lock).recorder.traced_exception();
    let exception = ObjectId(port::exception());
    record(lock, || Event::IsrEnter { exception });
    Entered(beneath)
}

/// Like [`enter`], for a handler that the vector trampoline may have called.
#[inline(always)]
pub(crate) fn enter_once(lock: Locked<'_>) -> Option<Entered> {
    let exception = port::exception();
    let is_traced = tracer(lock).recorder.traced_exception().0 == exception;
    (COMPILED.contains(Classes::INTERRUPT) && !is_traced && exception != 0).then(|| enter(lock))
}

impl Entered {
    #[inline(always)]
    pub(crate) fn exit(self, lock: Locked<'_>) {
        record(lock, || Event::IsrExit { resumed: self.0 });
    }

    /// Like [`Self::exit`]. If the switch exception is sure to follow, one record tells both.
    #[cfg(target_os = "none")]
    #[inline(always)]
    pub(crate) fn exit_and_switch(self, lock: Locked<'_>, held_off: u32) {
        let next = crate::ready::top(lock);
        if self.0.0 | held_off == 0 && !ptr::eq(kernel(lock).announced.get(), next) {
            tracer(lock).recorder.record_exit_to(lock, next.id(lock));
            kernel(lock).announced.set(next);
        } else {
            self.exit(lock);
        }
    }
}

/// Lets a reader trust everything recorded so far.
pub(crate) fn seal(lock: Locked<'_>) {
    tracer(lock).recorder.seal(counter(lock));
}

/// Records the last event of this boot.
#[inline(never)]
pub(crate) fn fault(lock: Locked<'_>, kind: FaultKind, address: u32, site: SiteId) {
    if kernel(lock).booted.get() {
        record(lock, || Event::Fault {
            kind,
            address,
            site,
        });
        seal(lock);
        #[cfg(target_os = "none")]
        super::note_fault(lock, kind, address, site);
    }
}

pub(crate) fn set_frozen(lock: Locked<'_>, frozen: bool) {
    kernel::boot(lock);
    tracer(lock).recorder.freeze(counter(lock), frozen);
}

/// Called at least twice for each wrap of the counter.
pub(crate) fn clock_checked(lock: Locked<'_>) {
    tracer(lock).recorder.seal_if_idle(counter(lock));
}
