//! A defmt logger that never blocks. A message is published whole or dropped, and drops are reported.
//!
//! It masks with PRIMASK rather than the kernel's lock, since with `timestamp: off` any handler may log.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering, compiler_fence};

use super::Offsets;
use crate::fault::overheard;

struct Logger {
    encoder: defmt::Encoder,
    ring: Ring,
    dropped: u32,
    /// A fault handler, or a `Format` that logs, can begin a message inside another.
    depth: u8,
    unmask_after: bool,
}

struct Ring {
    bytes: &'static [AtomicU8],
    offsets: Offsets<'static>,
    /// Our own copy of the write offset, and where the open message has got to.
    published: u32,
    cursor: u32,
    is_whole: bool,
}

impl Ring {
    fn append(&mut self, bytes: &[u8]) {
        let (read, size) = (
            self.offsets.read.load(Ordering::Acquire),
            self.bytes.len() as u32,
        );
        for &byte in bytes {
            let next = if self.cursor + 1 == size {
                0
            } else {
                self.cursor + 1
            };
            self.is_whole &= read < size && next != read;
            let (true, Some(slot)) = (self.is_whole, self.bytes.get(self.cursor as usize)) else {
                return;
            };
            slot.store(byte, Ordering::Relaxed);
            self.cursor = next;
        }
    }

    fn is_half_empty(&self) -> bool {
        let (read, size) = (
            self.offsets.read.load(Ordering::Relaxed),
            self.bytes.len() as u32,
        );
        let lap = if read > self.published { size } else { 0 };
        read < size && self.published + lap - read <= size / 2
    }
}

struct Slot {
    logger: UnsafeCell<Option<Logger>>,
    in_use: AtomicBool,
}

// SAFETY: only `with` reaches the logger, and it admits one context at a time.
unsafe impl Sync for Slot {}

static SLOT: Slot = Slot {
    logger: UnsafeCell::new(None),
    in_use: AtomicBool::new(false),
};

/// Runs `action`, unless an NMI or a fault has interrupted another. The caller has masked interrupts.
fn with<R>(action: impl FnOnce(&mut Option<Logger>) -> Option<R>) -> Option<R> {
    if SLOT.in_use.load(Ordering::Relaxed) {
        return None;
    }
    SLOT.in_use.store(true, Ordering::Relaxed);
    compiler_fence(Ordering::SeqCst);
    // SAFETY: whatever preempts this either ran to its end before the flag was set, or sees the flag.
    let result = action(unsafe { &mut *SLOT.logger.get() });
    compiler_fence(Ordering::SeqCst);
    SLOT.in_use.store(false, Ordering::Relaxed);
    result
}

pub(super) fn attach(bytes: &'static [AtomicU8], offsets: Offsets<'static>) {
    let ring = Ring {
        bytes,
        offsets,
        published: 0,
        cursor: 0,
        is_whole: false,
    };
    let logger = Logger {
        encoder: defmt::Encoder::new(),
        ring,
        dropped: 0,
        depth: 0,
        unmask_after: false,
    };
    cortex_m::interrupt::free(|_| with(|slot| slot.replace(logger)));
}

/// Begins a message. One that was already open is given up, so that a panic in it is still heard.
pub fn acquire() {
    #[cfg(emb_isolated)]
    if crate::port::is_unprivileged() {
        return;
    }
    let was_unmasked = cortex_m::register::primask::read().is_active();
    cortex_m::interrupt::disable();
    let unreported = with(|logger| {
        let logger = logger.as_mut()?;
        let is_due = logger.dropped > 0 && logger.depth == 0 && logger.ring.is_half_empty();
        is_due.then(|| core::mem::take(&mut logger.dropped))
    });
    if let Some(count) = unreported {
        defmt::println!("({=u32} log messages did not fit in the ring)", count);
    }
    overheard::forget();
    let begun = with(|logger| {
        let Logger {
            encoder,
            ring,
            depth,
            unmask_after,
            ..
        } = logger.as_mut()?;
        if *depth == 0 {
            *unmask_after = was_unmasked;
        }
        *depth = depth.wrapping_add(1);
        encoder.end_frame(|_| {});
        (ring.cursor, ring.is_whole) = (ring.published, true);
        encoder.start_frame(|bytes| ring.append(bytes));
        Some(())
    });
    if begun.is_none() && was_unmasked {
        // SAFETY: they were enabled on entry. Before `attach` a message has nothing to guard.
        unsafe { cortex_m::interrupt::enable() };
    }
}

/// Adds to the message.
pub fn write(bytes: &[u8]) {
    #[cfg(emb_isolated)]
    if crate::port::is_unprivileged() {
        return crate::partition::log::write(bytes);
    }
    cortex_m::interrupt::free(|_| {
        overheard::listen(bytes);
        with(|logger| {
            let Logger { encoder, ring, .. } = logger.as_mut()?;
            encoder.write(bytes, |bytes| ring.append(bytes));
            Some(())
        })
    });
}

/// Publishes the message if all of it fitted.
///
/// # Safety
///
/// It pairs with an [`acquire`], whose mask it lifts.
pub unsafe fn release() {
    #[cfg(emb_isolated)]
    if crate::port::is_unprivileged() {
        return crate::partition::log::publish();
    }
    let unmask = cortex_m::interrupt::free(|_| {
        with(|logger| {
            let Logger {
                encoder,
                ring,
                dropped,
                depth,
                unmask_after,
            } = logger.as_mut()?;
            *depth = depth.checked_sub(1)?;
            encoder.end_frame(|bytes| ring.append(bytes));
            if core::mem::take(&mut ring.is_whole) {
                ring.published = ring.cursor;
                ring.offsets.write.store(ring.cursor, Ordering::Release);
            } else {
                *dropped = dropped.saturating_add(1);
            }
            (*depth == 0 && *unmask_after).then_some(())
        })
    });
    if unmask.is_some() {
        // SAFETY: they were enabled when the outermost message began.
        unsafe { cortex_m::interrupt::enable() };
    }
}

/// Publishes a partition's message, or counts one that was too long to gather.
#[cfg(emb_isolated)]
pub(crate) fn publish(message: Option<&[u8]>) {
    acquire();
    match message {
        Some(bytes) => write(bytes),
        None => _ = with(|logger| logger.as_mut().map(|it| it.ring.is_whole = false)),
    }
    overheard::forget();
    // SAFETY: it pairs with the call above.
    unsafe { release() };
}
