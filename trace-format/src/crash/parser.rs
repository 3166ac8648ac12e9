//! Reads a crash record, on the host or on the next boot.

use core::fmt;

use super::{
    HEADER_BYTES, MAGIC, MAX_BYTES, PendingItem, QueueHead, Registers, Summary, Tag, VERSION,
};
use crate::stretch::CHECKSUM_SEED;
use crate::{Field, Nanos, checksum};

/// A crash record whose checksum holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'b> {
    bytes: &'b [u8],
    summary: Summary,
}

/// Why some bytes are not a crash record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoCrashRecord {
    /// They do not start like one. In retained RAM, that means that nothing has faulted.
    Absent,
    /// They were one, and were converted as text.
    Converted,
    /// They are of this other version.
    Version(u8),
    /// They end too soon.
    Cut {
        /// How many there are.
        found: usize,
        /// How many the record has, at least.
        expected: usize,
    },
    /// The checksum or a length is wrong.
    Damaged,
}

impl fmt::Display for NoCrashRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str(
                "this is not a crash record; save the bytes of `emb::crash::last` as they are",
            ),
            Self::Converted => f.write_str(
                "the crash record was converted as text; transfer it again in binary mode",
            ),
            Self::Version(found) => write!(
                f,
                "the crash record is version {found}, and this tool reads version {VERSION}; use the tools of the kernel's release"
            ),
            Self::Cut { found, expected } => write!(
                f,
                "the crash record ends after {found} of {expected} bytes; upload all of it"
            ),
            Self::Damaged => f.write_str(
                "the crash record fails its checksum; it was damaged in transfer, or overwritten in RAM, as by a bootloader that uses the retained region",
            ),
        }
    }
}

impl core::error::Error for NoCrashRecord {}

/// A queue that had work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue<'b> {
    /// The queue and its running item.
    pub head: QueueHead,
    items: &'b [u8],
}

impl<'b> Queue<'b> {
    /// The first of its pending items, in the order in which they would have run.
    pub fn pending(&self) -> impl Iterator<Item = PendingItem> + use<'b> {
        let items = self.items.chunks_exact(PendingItem::BYTES);
        items.filter_map(|item| PendingItem::read(&mut words(item)))
    }
}

impl<'b> Record<'b> {
    /// Checks the record at the start of `bytes`. What follows it is ignored.
    pub fn parse(bytes: &'b [u8]) -> Result<Self, NoCrashRecord> {
        let version = match *bytes {
            [a, b, c, version, ..] if [a, b, c] == MAGIC => version,
            // A line feed with a carriage return, and the first byte as Latin-1, UTF-16 or a replacement.
            [0xbf, b'\r', ..]
            | [0xc2, 0xbf, b'\r' | b'\n', ..]
            | [0xef, 0xbf, 0xbd, b'\r' | b'\n', ..]
            | [0xff, 0xfe, _, _, b'\r' | b'\n', 0, ..] => return Err(NoCrashRecord::Converted),
            _ => return Err(NoCrashRecord::Absent),
        };
        if version != VERSION {
            return Err(NoCrashRecord::Version(version));
        }
        let mut header = words(bytes);
        let (_, length, stated) = (header(), header() as usize, header());
        let (found, expected) = (bytes.len(), length.max(HEADER_BYTES));
        if length > MAX_BYTES || !length.is_multiple_of(4) {
            return Err(NoCrashRecord::Damaged);
        }
        let bytes = bytes
            .get(..expected)
            .ok_or(NoCrashRecord::Cut { found, expected })?;
        let body = bytes.as_chunks().0.iter().skip(HEADER_BYTES / 4);
        let sum = body.fold(CHECKSUM_SEED, |sum, &word| {
            checksum(sum, u32::from_le_bytes(word))
        });
        let summary = sections(bytes, Tag::Summary)
            .next()
            .filter(|_| sum == stated);
        let summary = summary
            .and_then(|section| Summary::read(&mut words(section)))
            .ok_or(NoCrashRecord::Damaged)?;
        Ok(Self { bytes, summary })
    }

    /// The whole record, and nothing after it: what to upload.
    pub fn bytes(&self) -> &'b [u8] {
        self.bytes
    }

    /// What happened, when, and in which build.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The registers, unless the record was made after a reset.
    pub fn registers(&self) -> Option<Registers> {
        Registers::read(&mut words(sections(self.bytes, Tag::Registers).next()?))
    }

    /// The end of the path of the file that [`Summary::line`] is in. It may hold control characters.
    pub fn file(&self) -> Option<&'b str> {
        self.text(Tag::File)
    }

    /// The start of the panic's message. It may hold control characters.
    pub fn message(&self) -> Option<&'b str> {
        self.text(Tag::Message)
    }

    /// The processor time that the thread had consumed, if the fault is an overrun.
    pub fn consumed(&self) -> Option<Nanos> {
        Nanos::read(&mut words(sections(self.bytes, Tag::Consumed).next()?))
    }

    /// The queues that had an item running or pending.
    pub fn queues(&self) -> impl Iterator<Item = Queue<'b>> + use<'b> {
        sections(self.bytes, Tag::Queue).filter_map(|section| {
            let (head, items) = section.split_at_checked(QueueHead::BYTES)?;
            let head = QueueHead::read(&mut words(head))?;
            Some(Queue { head, items })
        })
    }

    /// Slices of stack: an address, and the bytes from there up.
    pub fn stacks(&self) -> impl Iterator<Item = (u32, &'b [u8])> + use<'b> {
        sections(self.bytes, Tag::Stack).filter_map(|section| {
            let (address, bytes) = section.split_first_chunk()?;
            Some((u32::from_le_bytes(*address), bytes))
        })
    }

    /// Pieces of the flight recorder's memory, in no order. They hold the last stretches among stale words.
    pub fn trace(&self) -> impl Iterator<Item = &'b [u8]> + use<'b> {
        sections(self.bytes, Tag::Trace)
    }

    /// The newest stretch, if a reset left it without a seal. Its events are unverified.
    pub fn open_stretch(&self) -> Option<&'b [u8]> {
        sections(self.bytes, Tag::OpenStretch).next()
    }

    /// Text is cut at a byte, so a part of a character may lie at either end.
    /// The start of the last defmt message, before its encoding for the wire.
    pub fn log(&self) -> Option<&'b [u8]> {
        sections(self.bytes, Tag::Log).next()
    }

    fn text(&self, tag: Tag) -> Option<&'b str> {
        let chunks = sections(self.bytes, tag).next()?.utf8_chunks();
        chunks
            .map(|chunk| chunk.valid())
            .find(|text| !text.is_empty())
    }
}

fn sections(record: &[u8], wanted: Tag) -> impl Iterator<Item = &[u8]> {
    let mut rest = record.get(HEADER_BYTES..).unwrap_or_default();
    core::iter::from_fn(move || {
        loop {
            let head = words(rest.split_off(..4)?)();
            let length = (head >> 16) as usize;
            let padded = rest.split_off(..length.next_multiple_of(4))?;
            if head as u16 == wanted as u16 {
                return padded.get(..length);
            }
        }
    })
}

/// The words of `bytes`, and then zeros.
fn words(bytes: &[u8]) -> impl FnMut() -> u32 {
    let mut words = bytes.as_chunks().0.iter();
    move || words.next().map_or(0, |&word| u32::from_le_bytes(word))
}
