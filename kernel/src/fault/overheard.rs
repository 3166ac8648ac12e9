//! Learns of a panic from the log, because panic-probe has no hook.
//!
//! It logs the panic's text, which `core` writes in pieces: `panicked at `, the file, `:`, and so on
//! up to `:\n` and the message. Then it raises a HardFault with interrupts masked.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use emb_trace_format::FaultKind;

use crate::crash::{Cause, FILE_BYTES, MESSAGE_BYTES, Message};

/// Room for a file, a line, a column and a message.
pub(crate) const BYTES: usize = FILE_BYTES + 16 + MESSAGE_BYTES;
/// What ends formatted text in a defmt frame. UTF-8 never has it.
const END: u8 = 0xff;

// The logger masks interrupts around these. They are atomics only so as to need no `unsafe`.
static TEXT: [AtomicU8; BYTES] = [const { AtomicU8::new(0) }; _];
/// One more than the length of the text, or zero if the latest message was no panic.
static HEARD: AtomicUsize = AtomicUsize::new(0);

/// A log message begins.
pub(crate) fn forget() {
    HEARD.store(0, Relaxed);
}

/// A piece of it is logged.
#[inline(always)]
pub(crate) fn listen(piece: &[u8]) {
    match HEARD.load(Relaxed) {
        0 if piece == b"panicked at " => HEARD.store(1, Relaxed),
        0 => {}
        heard => keep(heard - 1, piece),
    }
}

#[cold]
fn keep(mut length: usize, piece: &[u8]) {
    let skipped = if length == 0 {
        piece.len().saturating_sub(FILE_BYTES)
    } else {
        0
    };
    for &byte in piece.iter().skip(skipped).take_while(|&&byte| byte != END) {
        if let Some(slot) = TEXT.get(length) {
            slot.store(byte, Relaxed);
            length += 1;
        }
    }
    HEARD.store(length + 1, Relaxed);
}

/// The panic that the latest log message told of, if it did.
pub(crate) fn panic(buffer: &mut [u8; BYTES]) -> Option<Cause<'_>> {
    let text = buffer.get_mut(..HEARD.load(Relaxed).checked_sub(1)?)?;
    for (byte, slot) in text.iter_mut().zip(&TEXT) {
        *byte = slot.load(Relaxed);
    }
    let mut lines = text.splitn(2, |&byte| byte == b'\n');
    let (place, message) = (lines.next()?.strip_suffix(b":")?, lines.next()?);
    let mut parts = place.rsplitn(3, |&byte| byte == b':');
    let (column, line, file) = (
        number(parts.next()?)?,
        number(parts.next()?)?,
        parts.next()?,
    );
    Some(Cause {
        file,
        line,
        column,
        ..Cause::at(FaultKind::Panic, None, Message::Text(message))
    })
}

fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0u32, |number, &digit| {
        Some(
            number
                .wrapping_mul(10)
                .wrapping_add(char::from(digit).to_digit(10)?),
        )
    })
}
