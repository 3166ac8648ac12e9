//! defmt from a partition. The kernel gathers each thread's message and publishes it whole, so a
//! partition never holds the log, and one that stops half-way leaves nothing in it.
#![allow(unsafe_code)]

use core::cell::Cell;

use emb_kernel_macros::gate;

use crate::kernel::kernel;
use crate::lock::masked;
use crate::rtt;

pub(super) const BUFFER_BYTES: usize = size_of::<Buffer>();

/// Only its own thread uses it.
#[repr(C, align(8))]
pub(crate) struct Buffer {
    /// Above the size of `bytes` if the message did not fit.
    length: Cell<usize>,
    bytes: Cell<[u8; 124]>,
}

// SAFETY: only its own thread uses it.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// An empty buffer at `place`, which is in a thread's store.
    pub(super) fn at(place: *mut u8) -> Option<&'static Self> {
        // SAFETY: the store has aligned room for it there, and its thread is not running.
        unsafe {
            place.write_bytes(0, BUFFER_BYTES);
            place.cast::<Self>().as_ref()
        }
    }
}

fn own_buffer() -> Option<&'static Buffer> {
    masked(|lock| kernel(lock).current.get().state(lock).home.log.get())
}

#[gate]
pub(crate) fn write(bytes: &[u8]) {
    if let Some(buffer) = own_buffer() {
        let length = buffer.length.get();
        let slots = buffer.bytes.as_array_of_cells();
        (slots.iter().skip(length).zip(bytes)).for_each(|(slot, &byte)| slot.set(byte));
        buffer.length.set(length.saturating_add(bytes.len()));
    }
}

#[gate]
pub(crate) fn publish() {
    if let Some(buffer) = own_buffer() {
        let bytes = buffer.bytes.get();
        rtt::log::publish(bytes.get(..buffer.length.take()));
    }
}
