//! The simulated image: the clock, and the statics that a run has touched.

use std::cell::{RefCell, UnsafeCell};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use emb_trace_format::Label;
use emb_trace_format::descriptor::Pointer;

use super::cpu::{self, CPU};
use super::names;
use crate::descriptor::EMB_DESCRIPTOR;
use crate::time::{Clock, Driver};

struct VirtualClock;

// SAFETY: it touches only the simulated core, which takes no interrupt while masked.
unsafe impl Clock for VirtualClock {
    const HZ: u32 = super::HZ;

    fn start() {}

    fn counter() -> u32 {
        CPU.with(cpu::Cpu::counter)
    }

    fn set_alarm(counts: u32) {
        cpu::set_alarm(counts);
    }
}

static CLOCK: Driver = Driver::of::<VirtualClock>();

/// Object ids count from here. No object can lie in it, so none has an exception's number; and
/// linkers put constants that hold pointers just before the variables, so most ids are short.
static BELOW_OBJECTS: [(&u64, u64); 512] = [(&0, 0); _];

#[inline(always)]
pub(crate) fn clock() -> &'static Driver {
    &CLOCK
}

/// The rows of the descriptor's pointer table that depend on the port.
pub(crate) const fn pointer(row: Pointer) -> *const () {
    match row {
        Pointer::Clock => (&raw const CLOCK).cast(),
        Pointer::ObjectBase => (&raw const BELOW_OBJECTS).cast(),
        _ => ptr::null(),
    }
}

pub(crate) fn site_id(location: &'static Location<'static>, _: u32) -> u32 {
    names::site_id(location)
}

pub(crate) fn label_id(label: &'static Label, _: u32) -> u32 {
    names::label_id(label)
}

/// The checksum of an image with nothing in it.
#[cfg(feature = "trace")]
pub(crate) fn build_id() -> u32 {
    emb_trace_format::stretch::CHECKSUM_SEED
}

#[cfg(feature = "trace")]
pub(crate) fn untraced_interrupts(group: u32) -> u32 {
    names::untraced(group)
}

/// A static as it was before the run.
struct Original {
    place: *mut u8,
    bytes: Box<[MaybeUninit<u8>]>,
    saved: &'static Saved,
}

thread_local! {
    static ORIGINALS: RefCell<BTreeMap<usize, Original>> = const { RefCell::new(BTreeMap::new()) };
}

/// Whether this run has a copy of the static beside it.
pub(crate) struct Saved(AtomicBool);

impl Saved {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Only the host thread that has the run calls this.
    #[inline(always)]
    pub(crate) fn save<T>(&'static self, value: &'static UnsafeCell<T>) {
        if !self.0.load(Relaxed) {
            self.copy(value.get().cast(), size_of::<T>());
        }
    }

    #[cold]
    fn copy(&'static self, place: *mut u8, length: usize) {
        self.0.store(true, Relaxed);
        // SAFETY: these are the bytes of a static that no other host thread may touch.
        let bytes = unsafe { std::slice::from_raw_parts(place.cast(), length) }.into();
        let original = Original {
            place,
            bytes,
            saved: self,
        };
        ORIGINALS.with_borrow_mut(|all| all.insert(place.addr(), original));
    }
}

static RUNS_ENDED: AtomicU64 = AtomicU64::new(0);

pub(crate) fn runs_ended() -> u64 {
    RUNS_ENDED.load(Relaxed)
}

pub(super) fn restore_all() {
    RUNS_ENDED.fetch_add(1, Relaxed);
    for Original {
        place,
        bytes,
        saved,
    } in ORIGINALS.take().into_values()
    {
        // SAFETY: the bytes are a value that this cell once held, and with the run's end nothing borrows it.
        unsafe { place.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        saved.0.store(false, Relaxed);
    }
}

pub(super) fn read(address: usize, bytes: &mut [u8]) {
    fn region<T>(of: &'static T) -> (*const u8, usize) {
        (ptr::from_ref(of).cast(), size_of::<T>())
    }
    let end = address.saturating_add(bytes.len());
    bytes.fill(0);
    let mut copy = |(place, length): (*const u8, usize)| {
        for at in place.addr().max(address)..end.min(place.addr() + length) {
            // SAFETY: the byte is in one of the kernel's statics, and the run is paused on this host thread.
            bytes[at - address] = unsafe { place.with_addr(at).read_volatile() };
        }
    };
    copy(region(&EMB_DESCRIPTOR));
    copy(region(&CLOCK.info));
    #[cfg(feature = "trace")]
    copy(region(&crate::trace::SPILL));
    ORIGINALS.with_borrow(|all| {
        let before = all.range(..address).next_back();
        for (_, original) in before.into_iter().chain(all.range(address..end)) {
            copy((original.place, original.bytes.len()));
        }
    });
}
