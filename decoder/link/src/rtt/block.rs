//! The RTT control block: 16 bytes of magic, two channel counts, then 24 bytes a channel.

use std::ffi::CStr;
use std::ops::Range;

use emb_decoder::memory::{Memory, MemoryError};
use emb_trace_format::{CHANNEL_NAME, Sync};

const MAGIC: &[u8; 16] = b"SEGGER RTT\0\0\0\0\0\0";
const HEADER_BYTES: u64 = 24;
const CHANNEL_BYTES: u64 = 24;
const MAX_CHANNELS: u32 = 255;
const LOG_NAME: &CStr = c"defmt";

/// Why there is nothing to read yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// No complete control block is at the address.
    NoBlock,
    /// The block has no usable channel with the trace's name.
    NoChannel,
}

/// Bytes read from the target in one go.
pub(super) struct Image {
    start: u64,
    bytes: Vec<u8>,
}

impl Image {
    pub(super) fn read(memory: &mut dyn Memory, range: Range<u64>) -> Result<Self, MemoryError> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read(range.start, &mut bytes)?;
        Ok(Self {
            start: range.start,
            bytes,
        })
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    pub(super) fn bytes(&self, range: Range<u64>) -> &[u8] {
        &self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize]
    }

    fn words<const COUNT: usize>(&self, address: u64) -> [u32; COUNT] {
        let (words, _) = self.bytes(address..address + 4 * COUNT as u64).as_chunks();
        std::array::from_fn(|index| u32::from_le_bytes(words[index]))
    }
}

/// An up channel, as it was when the block was found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Channel {
    address: u64,
    name: u32,
    pub buffer: u32,
    pub size: u32,
    pub flags: u32,
}

impl Channel {
    pub(super) fn read_offset_address(&self) -> u64 {
        self.address + 16
    }

    pub(super) fn flags_address(&self) -> u64 {
        self.address + 20
    }

    fn is_usable(&self) -> bool {
        let fits = self.buffer.checked_add(self.size).is_some();
        // Reading a peripheral can have effects. Some chips have RAM among theirs, but then the
        // block is there too.
        let is_memory = |address| matches!(address, 1..0x4000_0000 | 0x6000_0000..0xA000_0000);
        let is_beside_block =
            self.buffer != 0 && u64::from(self.buffer) >> 20 == self.address >> 20;
        is_memory(self.name)
            && (is_memory(self.buffer) || is_beside_block)
            && fits
            && (2..=Sync::MAX_RING_BYTES).contains(&self.size)
    }

    fn is_called(&self, memory: &mut dyn Memory, name: &CStr) -> Result<bool, MemoryError> {
        let name = name.to_bytes_with_nul();
        let mut found = vec![0; name.len()];
        match memory.read(self.name.into(), &mut found) {
            Err(MemoryError::Unreadable { .. }) => Ok(false),
            result => result.map(|()| found == name),
        }
    }
}

/// The parts of a channel that change. The write offset is inside the ring; the read offset may not be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offsets {
    pub write: u32,
    pub read: u32,
    pub flags: u32,
}

pub(super) struct Block {
    pub address: u64,
    pub trace: Channel,
    pub log: Option<Channel>,
}

impl Block {
    pub(super) fn find(
        memory: &mut dyn Memory,
        address: u64,
    ) -> Result<Result<Self, Absence>, MemoryError> {
        let first = address + HEADER_BYTES;
        let header = Image::read(memory, address..first)?;
        let [count] = header.words(address + 16);
        if !header.bytes.starts_with(MAGIC) || count > MAX_CHANNELS {
            return Ok(Err(Absence::NoBlock));
        }
        let table = Image::read(memory, first..first + CHANNEL_BYTES * u64::from(count))?;
        let (mut trace, mut log) = (None, None);
        for channel_address in table.range().step_by(CHANNEL_BYTES as usize) {
            let [name, buffer, size, _, _, flags] = table.words(channel_address);
            let channel = Channel {
                address: channel_address,
                name,
                buffer,
                size,
                flags,
            };
            if !channel.is_usable() {
                continue;
            }
            if log.is_none() && channel.is_called(memory, LOG_NAME)? {
                log = Some(channel);
            } else if trace.is_none() && channel.is_called(memory, CHANNEL_NAME)? {
                trace = Some(channel);
            }
        }
        Ok(trace
            .map(|trace| Self {
                address,
                trace,
                log,
            })
            .ok_or(Absence::NoChannel))
    }

    /// From the magic to the last channel that is read.
    pub(super) fn extent(&self) -> Range<u64> {
        let last = self
            .trace
            .address
            .max(self.log.map_or(0, |log| log.address));
        self.address..last + CHANNEL_BYTES
    }

    /// A channel's offsets, if the block in `image` is still this one.
    pub(super) fn offsets(&self, image: &Image, channel: &Channel) -> Option<Offsets> {
        let [name, buffer, size, write, read, flags] = image.words(channel.address);
        let is_same = [name, buffer, size] == [channel.name, channel.buffer, channel.size];
        (image.bytes.starts_with(MAGIC) && is_same && write < size).then_some(Offsets {
            write,
            read,
            flags,
        })
    }

    /// Whether `image` shows a whole block whose trace channel has lost the mark.
    pub(super) fn is_set_up_anew(&self, image: &Image, mark_bits: u32, mark: u32) -> bool {
        let [_, buffer, size, _, _, flags] = image.words(self.trace.address);
        image.bytes.starts_with(MAGIC) && buffer != 0 && size != 0 && flags & mark_bits != mark
    }
}
