//! Learns of a panic from the log, because neither panic-probe nor `defmt::panic!` has a hook.
//!
//! `defmt::panic!` logs a message that only the host can read, so the last one is kept as it is.
//! panic-probe logs the panic's text, which `core` writes in pieces: `panicked at `, the file, `:`, and so on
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

/// Room for a message's id, its timestamp, and 54 bytes of arguments.
pub(crate) const FRAME_BYTES: usize = 64;
/// The starts of the last two messages, and their lengths. The later one may be panic-probe's.
static FRAMES: [([AtomicU8; FRAME_BYTES], AtomicUsize); 2] =
    [const { ([const { AtomicU8::new(0) }; _], AtomicUsize::new(0)) }; _];
static LATEST: AtomicUsize = AtomicUsize::new(0);

/// A log message begins.
pub(crate) fn forget() {
    HEARD.store(0, Relaxed);
    let latest = !LATEST.load(Relaxed) & 1;
    LATEST.store(latest, Relaxed);
    FRAMES[latest].1.store(0, Relaxed);
}

/// The start of the last message that was not panic-probe's.
pub(crate) fn last_frame() -> impl Iterator<Item = u8> {
    let is_panic = usize::from(HEARD.load(Relaxed) != 0);
    let (bytes, length) = &FRAMES[(LATEST.load(Relaxed) ^ is_panic) & 1];
    bytes
        .iter()
        .take(length.load(Relaxed))
        .map(|byte| byte.load(Relaxed))
}

/// A piece of it is logged.
#[inline(always)]
pub(crate) fn listen(piece: &[u8]) {
    let (bytes, length) = &FRAMES[LATEST.load(Relaxed) & 1];
    let kept = length.load(Relaxed);
    for (slot, &byte) in bytes.iter().skip(kept).zip(piece) {
        slot.store(byte, Relaxed);
    }
    length.store(kept.saturating_add(piece.len()), Relaxed);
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
