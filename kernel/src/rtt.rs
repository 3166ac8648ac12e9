//! Carries the trace and the defmt log to a host, through RTT.
//!
//! Call [`init!`] first thing in `main`, or [`join!`] if the firmware has a control block already.
//! Neither channel ever blocks, whatever mode a host asks for. Without a probe, [`drain`] hands the
//! trace to a UART.
//!
//! The control block is made of rtt-target's types, which set it up. After that the recorder and
//! the logger write their rings directly, through `Channel`, which has the layout that RTT defines.
#![allow(unsafe_code)]

#[doc(hidden)]
pub mod log;
mod macros;
#[cfg(feature = "trace")]
mod trace;

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering, fence};

#[doc(hidden)]
pub use defmt;
use rtt_target::ChannelMode;
use rtt_target::rtt::{RttChannel, RttHeader};
#[cfg(feature = "trace")]
pub use trace::drain;
#[cfg(feature = "trace")]
pub(crate) use trace::ring_at_reset;

#[doc(inline)]
pub use crate::{__rtt_init as init, __rtt_join as join};

/// [`join!`] found no control block, or too few empty up channels in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoFreeChannel;

/// An up channel. The host writes `read` and `flags`, and may write anything.
#[repr(C)]
struct Channel(UnsafeCell<RttChannel>);

impl Channel {
    const BUFFER: usize = 1;
    const WRITE: usize = 3;
    const READ: usize = 4;

    fn words(&self) -> &[AtomicU32; 6] {
        const { assert!(size_of::<Self>() == size_of::<[AtomicU32; 6]>()) };
        // SAFETY: a channel is six aligned words in a cell, and the assertion checks its size.
        unsafe { &*self.0.get().cast() }
    }

    fn is_empty_slot(&self) -> bool {
        self.words()[Self::BUFFER].load(Ordering::Relaxed) == 0
    }

    /// Points the channel at `ring`, and returns its write and read offsets.
    ///
    /// # Safety
    ///
    /// The slot is empty, so nothing else refers to it, and the lock is held.
    unsafe fn open<T>(&self, name: &'static CStr, ring: &'static [T]) -> Offsets<'_> {
        let bytes = ptr::slice_from_raw_parts_mut(ring.as_ptr() as *mut u8, size_of_val(ring));
        // SAFETY: the caller has the slot to itself. The name and the ring last for ever.
        unsafe { (*self.0.get()).init(name.as_ptr().cast(), ChannelMode::NoBlockSkip, bytes) };
        let words = self.words();
        Offsets {
            write: &words[Self::WRITE],
            read: &words[Self::READ],
        }
    }
}

#[derive(Clone, Copy)]
struct Offsets<'c> {
    write: &'c AtomicU32,
    read: &'c AtomicU32,
}

/// How many words a trace ring of `bytes` takes in this build.
#[doc(hidden)]
pub const fn trace_words(bytes: usize) -> usize {
    use emb_trace_format::{Sync, recorder::Ring};
    assert!(
        bytes >= Ring::MIN_WORDS * 4,
        "the trace ring needs at least 288 bytes"
    );
    assert!(
        bytes <= Sync::MAX_RING_BYTES as usize,
        "the trace ring is too large"
    );
    if cfg!(feature = "trace") {
        bytes / 4
    } else {
        0
    }
}

/// What [`init!`] and [`join!`] reserve: a `Head`, then the rings. A host reads a control block and
/// the trace behind it in one transfer.
#[doc(hidden)]
#[repr(C)]
pub struct Storage<Head, const TRACE_WORDS: usize, const LOG_BYTES: usize>(
    UnsafeCell<MaybeUninit<Parts<Head, TRACE_WORDS, LOG_BYTES>>>,
);

#[repr(C)]
struct Parts<Head, const TRACE_WORDS: usize, const LOG_BYTES: usize> {
    head: Head,
    trace: [AtomicU32; TRACE_WORDS],
    log: [AtomicU8; LOG_BYTES],
}

/// A control block: channel 0 is the log's, and channel 1 the trace's.
#[doc(hidden)]
#[repr(C)]
pub struct Block {
    header: UnsafeCell<RttHeader>,
    channels: [Channel; 2],
}

// SAFETY: `claim` gives the contents out once in a boot, and from then on only atomics are shared.
unsafe impl<Head, const T: usize, const L: usize> Sync for Storage<Head, T, L> {}

impl<Head, const T: usize, const L: usize> Storage<Head, T, L> {
    #[allow(clippy::new_without_default, reason = "it is made for statics")]
    pub const fn new() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }

    /// Zeroes the storage, which start-up code may not have done: a block's magic goes first.
    ///
    /// # Safety
    ///
    /// Zeros are a valid `Head`, and the lock is held.
    #[inline(always)]
    unsafe fn claim(&'static self) -> Option<&'static Parts<Head, T, L>> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        if CLAIMED.load(Ordering::Relaxed) {
            return None;
        }
        CLAIMED.store(true, Ordering::Relaxed);
        for index in 0..size_of::<Self>() / 4 {
            // SAFETY: the storage is aligned to words, and nothing refers to its contents yet.
            unsafe { self.0.get().cast::<u32>().add(index).write_volatile(0) };
        }
        // SAFETY: every byte is now zero.
        Some(unsafe { (*self.0.get()).assume_init_ref() })
    }
}

impl<Head, const T: usize, const L: usize> Parts<Head, T, L> {
    /// # Safety
    ///
    /// As for [`Channel::open`], for each channel whose ring has a size. Those two differ.
    #[inline(always)]
    unsafe fn open(&'static self, log: &'static Channel, trace: &'static Channel) {
        if L > 0 {
            // SAFETY: the caller's promise.
            log::attach(&self.log, unsafe { log.open(c"defmt", &self.log) });
        }
        if T > 0 {
            // SAFETY: the caller's promise.
            let _offsets = unsafe { trace.open(emb_trace_format::CHANNEL_NAME, &self.trace) };
            #[cfg(feature = "trace")]
            trace::attach(&self.trace, _offsets);
        }
    }
}

impl<const T: usize, const L: usize> Storage<Block, T, L> {
    #[inline(always)]
    pub fn init(&'static self) {
        // SAFETY: the lock is held. A zeroed block is valid and its slots are empty. Only this
        // call, which got the block from `claim`, refers to the header.
        crate::lock::masked(|_| unsafe {
            let Some(parts) = self.claim() else { return };
            let [log, trace] = &parts.head.channels;
            parts.open(log, trace);
            // A host believes the block once it has its magic.
            fence(Ordering::Release);
            (*parts.head.header.get()).init(2, 0);
        });
    }
}

impl<const T: usize, const L: usize> Storage<(), T, L> {
    #[inline(always)]
    pub fn join(&'static self) -> Result<(), NoFreeChannel> {
        crate::lock::masked(|_| {
            let mut free = up_channels().iter().filter(|slot| slot.is_empty_slot());
            let first = free.next().ok_or(NoFreeChannel)?;
            let second = if T > 0 && L > 0 {
                free.next().ok_or(NoFreeChannel)?
            } else {
                first
            };
            // SAFETY: the lock is held, `()` has no bytes, and both slots were just found empty.
            unsafe {
                if let Some(parts) = self.claim() {
                    parts.open(first, second);
                }
            }
            Ok(())
        })
    }
}

/// The up channels of the application's control block, or none if it is not set up.
fn up_channels() -> &'static [Channel] {
    unsafe extern "C" {
        static mut _SEGGER_RTT: [u32; 6];
    }
    let header = &raw mut _SEGGER_RTT;
    // SAFETY: RTT defines the symbol as a header of six words, followed by its up channels.
    // Whoever sets the block up writes the magic after the count.
    unsafe {
        let [magic, _, _, _, count, _] = header.read_volatile();
        let count = if magic == u32::from_le_bytes(*b"SEGG") {
            count
        } else {
            0
        };
        core::slice::from_raw_parts(header.add(1).cast(), count as usize)
    }
}
