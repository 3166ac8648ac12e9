//! One channel's ring, and how far it has been read.

use std::ops::Range;

use emb_decoder::memory::MemoryError;

use super::Sight;
use super::block::{Channel, Image, Offsets};
use crate::Target;

/// A transfer that crosses a multiple of this costs as much as two.
pub(super) const PAGE: u64 = 1024;
/// The most taken in one poll, so that space is given back and the display keeps up.
const MAX_CHUNK: u32 = 16 << 10;
/// The read offset must take this many foreign values in a row to prove another reader.
const CONTENTION: u32 = 4;
/// After this many polls with no foreign value, that reader has gone.
const CALM: u32 = 100;

pub(super) struct Ring {
    pub channel: Channel,
    /// The first byte that is not yet confirmed.
    next: u32,
    /// Bytes from `next` on, whose end has been written as the read offset.
    unconfirmed: Vec<u8>,
    /// Bytes from `next` on that look like a sleeping chip's, and must read the same twice.
    suspect: Vec<u8>,
    confirmed: Vec<u8>,
    last_written: Option<u32>,
    foreign_offset: u32,
    foreign_moves: u32,
    calm_polls: u32,
}

impl Ring {
    /// With a wild read offset there is no telling what is unread, so reading starts at the end.
    pub(super) fn new(channel: Channel, now: Offsets) -> Self {
        Self {
            channel,
            next: if now.read < channel.size {
                now.read
            } else {
                now.write
            },
            unconfirmed: Vec::new(),
            suspect: Vec::new(),
            confirmed: Vec::new(),
            last_written: None,
            foreign_offset: now.read,
            foreign_moves: 0,
            calm_polls: 0,
        }
    }

    pub(super) fn forget_offset_of(&mut self, last_boot: &Self) {
        if last_boot.last_written == Some(self.next) {
            self.next = 0;
        }
    }

    pub(super) fn waiting(&self, now: Offsets) -> u32 {
        (now.write + self.channel.size - self.next) % self.channel.size
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.confirmed)
    }

    pub(super) fn confirm(&mut self) {
        self.next = self.after(&self.unconfirmed);
        self.confirmed.append(&mut self.unconfirmed);
    }

    fn after(&self, bytes: &[u8]) -> u32 {
        (self.next + bytes.len() as u32) % self.channel.size
    }

    /// Compares the target's read offset with ours, and puts it right if need be.
    pub(super) fn settle(
        &mut self,
        target: &mut dyn Target,
        now: Offsets,
    ) -> Result<Sight, MemoryError> {
        if now.read != self.next {
            // Our write landed, or something has overwritten it since. Either way the bytes are ours.
            self.confirm();
        }
        let is_foreign = now.read != self.next;
        if is_foreign && now.read != self.foreign_offset && now.read < self.channel.size {
            self.foreign_offset = now.read;
            self.foreign_moves += 1;
            self.calm_polls = 0;
        }
        self.calm_polls = self.calm_polls.saturating_add(1);
        if self.calm_polls > CALM {
            self.foreign_moves = 0;
        }
        if self.foreign_moves >= CONTENTION {
            self.next = now.read % self.channel.size;
            return Ok(Sight::Contended);
        }
        if is_foreign {
            self.write_offset(target, self.next)?;
            return Ok(Sight::Disturbed);
        }
        Ok(Sight::Clear)
    }

    /// Reads what is waiting and frees its space. Returns how much was waiting.
    pub(super) fn fetch(
        &mut self,
        target: &mut dyn Target,
        now: Offsets,
        ahead: &Image,
        spare_bytes: u32,
    ) -> Result<u32, MemoryError> {
        let waiting = self.waiting(now);
        if waiting == 0 {
            return Ok(0);
        }
        let mut bytes = self.read(target, waiting.min(MAX_CHUNK), ahead, spare_bytes)?;
        let suspect = std::mem::take(&mut self.suspect);
        if !suspect.is_empty() && bytes.starts_with(&suspect) {
            if self.looks_asleep(&bytes, suspect.len()) {
                bytes = suspect;
            }
        } else if self.looks_asleep(&bytes, 0) {
            self.suspect = bytes;
            return Ok(waiting);
        }
        self.unconfirmed = bytes;
        self.write_offset(target, self.after(&self.unconfirmed))?;
        Ok(waiting)
    }

    /// Whether `bytes`, past the first `known`, may hold a sleeping chip's zeros: a long run of
    /// them, or some at either end of a transfer. Real data seldom has those.
    fn looks_asleep(&self, bytes: &[u8], known: usize) -> bool {
        const RUN: usize = 12;
        let is_zero = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        let (mut offset, mut rest) = (self.after(&bytes[..known]), &bytes[known..]);
        while !rest.is_empty() {
            let left_in_page = PAGE as u32 - (self.channel.buffer + offset) % PAGE as u32;
            let length = left_in_page.min(self.channel.size - offset);
            let transfer;
            (transfer, rest) = rest.split_at(rest.len().min(length as usize));
            let word = transfer.len().min(4);
            if is_zero(&transfer[..word])
                || is_zero(&transfer[transfer.len() - word..])
                || transfer.windows(RUN).any(is_zero)
            {
                return true;
            }
            offset = (offset + length) % self.channel.size;
        }
        false
    }

    fn write_offset(&mut self, target: &mut dyn Target, offset: u32) -> Result<(), MemoryError> {
        self.last_written = Some(offset);
        target.store(self.channel.read_offset_address(), offset)
    }

    /// The addresses of the next `length` bytes: up to the ring's end, then from its start.
    fn pieces(&self, length: u32) -> [Range<u64>; 2] {
        let buffer = u64::from(self.channel.buffer);
        let first = length.min(self.channel.size - self.next);
        let start = buffer + u64::from(self.next);
        [
            start..start + u64::from(first),
            buffer..buffer + u64::from(length - first),
        ]
    }

    /// Where a read of the control block should end. If the ring starts in the same page and is
    /// likely to have data there, reading on saves a transfer. Addresses are read in ascending
    /// order, so the data is no older than the write offset.
    pub(super) fn worth_reading_ahead(
        &self,
        block: &Range<u64>,
        last_waiting: u32,
        spare_bytes: u32,
    ) -> u64 {
        let buffer = u64::from(self.channel.buffer);
        let end = block
            .end
            .next_multiple_of(PAGE)
            .min(buffer + u64::from(self.channel.size));
        if !(block.end..end).contains(&buffer) || last_waiting < self.channel.size / 8 {
            return block.end;
        }
        let expected =
            self.pieces((self.unconfirmed.len() as u32 + last_waiting).min(self.channel.size));
        let useful: u64 = expected
            .iter()
            .map(|piece| piece.end.min(end).saturating_sub(piece.start))
            .sum();
        let wasted = (end - block.end).saturating_sub(useful / 2);
        if useful > 0 && wasted <= spare_bytes.into() {
            end
        } else {
            block.end
        }
    }

    fn read(
        &self,
        target: &mut dyn Target,
        length: u32,
        ahead: &Image,
        spare_bytes: u32,
    ) -> Result<Vec<u8>, MemoryError> {
        let pieces = self.pieces(length);
        let known = ahead.range();
        let unknown = |piece: &Range<u64>| match known.contains(&piece.start) {
            true => known.end.min(piece.end)..piece.end,
            false => piece.clone(),
        };
        let [high, low] = pieces.each_ref().map(unknown);
        let can_join = !low.is_empty()
            && !high.is_empty()
            && (low.end - 1) / PAGE == high.start / PAGE
            && high.start - low.end <= spare_bytes.into();
        let joined = can_join
            .then(|| Image::read(target, low.start..high.end))
            .transpose()?;

        let mut bytes = Vec::with_capacity(length as usize);
        for (piece, rest) in pieces.into_iter().zip([high, low]) {
            if piece.start < rest.start {
                bytes.extend(ahead.bytes(piece.start..rest.start));
            }
            match &joined {
                _ if rest.is_empty() => {}
                Some(joined) => bytes.extend(joined.bytes(rest)),
                None => bytes.extend(Image::read(target, rest.clone())?.bytes(rest)),
            }
        }
        Ok(bytes)
    }
}
