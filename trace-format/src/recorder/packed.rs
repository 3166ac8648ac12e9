//! The body of a long record. It is built a byte at a time, in memory that is not cleared first.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use crate::wire::MAX_FIELDS;

/// Five bytes for each field, and up to four of padding.
pub(super) type Buffer = MaybeUninit<[u32; MAX_FIELDS * 5 / 4 + 2]>;

/// Packs `fields` as unsigned LEB128, padded with zeros to whole words.
#[inline(always)]
pub(super) fn pack<'b>(fields: &[u32], buffer: &'b mut Buffer) -> &'b [u32] {
    let start = buffer.as_mut_ptr().cast::<u8>();
    let mut next = start;
    // SAFETY: at most `MAX_FIELDS` fields of at most five bytes are written, and then four bytes,
    // which the buffer has room for. The words that are returned lie within what was written.
    unsafe {
        for mut rest in fields.iter().copied().take(MAX_FIELDS) {
            while rest > 0x7f {
                next.write(rest as u8 | 0x80);
                (next, rest) = (next.add(1), rest >> 7);
            }
            next.write(rest as u8);
            next = next.add(1);
        }
        next.cast::<u32>().write_unaligned(0);
        let words = next.offset_from_unsigned(start).div_ceil(4);
        core::slice::from_raw_parts(start.cast(), words)
    }
}
