//! The retained RAM that holds the record, and who may use it when.
#![allow(unsafe_code)]

use core::arch::asm;
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;

use emb_trace_format::crash::{Record, Writer};
use emb_trace_format::reader::Word;

use crate::lock::{Locked, Shared, masked};
use crate::{Error, Result, config, port};

/// No record of this build is longer.
pub const MAX_BYTES: usize = config::CRASH_BYTES + TRACE_BYTES;
/// Both halves of the spill ring, with their sections' tags.
pub(super) const TRACE_BYTES: usize = if cfg!(feature = "trace") {
    config::SPILL_BYTES / 4 * 4 + 8
} else {
    0
};

type Words = [Word; MAX_BYTES / 4];

#[repr(C, align(4))]
struct Retained(UnsafeCell<MaybeUninit<Words>>);

// SAFETY: it is written only under the lock, and then either nobody is in `last`, or whoever is
// never runs again.
unsafe impl Sync for Retained {}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".uninit.emb.record")]
static EMB_CRASH_RECORD: Retained = Retained(UnsafeCell::new(MaybeUninit::uninit()));

/// How many contexts are in [`last`], or `WRITING`.
static READERS: Shared<Cell<u32>> = Shared::new(Cell::new(0));
const WRITING: u32 = u32::MAX;

fn words() -> *mut Words {
    let words = EMB_CRASH_RECORD.0.get().cast();
    // SAFETY: it does nothing. The compiler must assume that it wrote the memory, as an earlier boot did.
    unsafe { asm!("/* {} */", in(reg) words, options(nostack, preserves_flags)) };
    words
}

/// Shows `read` the record of the latest crash, if there is one. It may block while it uploads.
///
/// The record may be another build's, whose ids mean nothing in this one.
pub fn last<R>(read: impl FnOnce(Record<'_>) -> R) -> Option<R> {
    masked(|lock| {
        let readers = READERS.get(lock);
        readers.get().checked_add(1).map(|more| readers.set(more))
    })?;
    // SAFETY: while it is counted here, only a fault writes the memory, and that never returns to it.
    let result = Record::parse(unsafe { &*words() }.as_flattened())
        .ok()
        .map(read);
    masked(|lock| READERS.get(lock).update(|readers| readers - 1));
    result
}

/// Forgets the record.
///
/// # Errors
/// [`Error::Busy`] while [`last`] is showing it.
pub fn clear() -> Result {
    masked(|lock| {
        check_unread(lock)?;
        // SAFETY: the lock is held, and nobody is reading.
        unsafe {
            words().cast::<Word>().write_volatile([0; 4]);
            port::outlast_reset(words());
        }
        Ok(())
    })
}

fn check_unread(lock: Locked<'_>) -> Result {
    if READERS.get(lock).get() == 0 {
        Ok(())
    } else {
        Err(Error::Busy)
    }
}

/// Fails unless firmware that runs on may write a record.
pub(super) fn check_free(lock: Locked<'_>) -> Result {
    last(|_| Err(Error::Exists)).unwrap_or_else(|| check_unread(lock))
}

/// Begins the record afresh. The caller is a fault, or has passed [`check_free`].
pub(super) fn rewrite(lock: Locked<'_>, fill: &mut dyn FnMut(&mut Writer<'_>)) {
    // Formatting a message runs the application's code, which must leave the memory alone.
    let readers = READERS.get(lock).replace(WRITING);
    // SAFETY: the lock is held, and any reader has been stopped for good.
    if let Some(mut writer) = Writer::new(unsafe { &mut *words() }) {
        fill(&mut writer);
    }
    // SAFETY: as above.
    unsafe { port::outlast_reset(words()) };
    READERS.get(lock).set(readers);
}
