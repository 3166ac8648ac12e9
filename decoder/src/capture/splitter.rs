//! Separates a capture's notes from its trace bytes.

use std::io::{self, Read};

use memchr::memmem::Finder;

use super::note::{self, MARKER, Note};
use crate::input::Input;
use crate::symbols::SymbolTable;

/// Small enough to stay in the processor's cache between reading and decoding.
const BLOCK_BYTES: usize = 128 << 10;
/// A longer note is damage. The snapshot of the largest kernel that a model holds is shorter.
const MAX_NOTE_BYTES: usize = 4 << 20;

/// The next thing in a capture.
#[derive(Debug)]
pub enum Piece<'a> {
    /// Bytes of the trace channel, cut anywhere.
    Trace(&'a [u8]),
    /// A recording begins.
    Header {
        /// Of the capture format.
        version: u32,
    },
    /// Names that the bytes to come use.
    Names(Box<SymbolTable>),
    /// This many log messages could not be decoded.
    DamagedLogs(u64),
    /// Anything else that the link saw.
    Input(Input),
}

pub(super) struct Splitter {
    buffer: Vec<u8>,
    /// The bytes of `buffer` that have been read and not passed on.
    start: usize,
    end: usize,
    /// This many of them are known to be trace bytes.
    trace: usize,
    /// This many are known to be the start of a note.
    scanned: usize,
    /// The offset in the input of the first of them.
    position: u64,
    ended: bool,
    has_notes: bool,
    marker: Finder<'static>,
}

enum Front {
    Trace(usize),
    Note(Option<Note>, usize),
    Undecided,
}

impl Splitter {
    pub fn starting_at(position: u64) -> Self {
        Self {
            buffer: vec![0; BLOCK_BYTES],
            start: 0,
            end: 0,
            trace: 0,
            scanned: 0,
            position,
            ended: false,
            has_notes: position > 0,
            marker: Finder::new(MARKER),
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next piece, with at most `limit` trace bytes.
    pub fn next(&mut self, source: &mut impl Read, limit: usize) -> io::Result<Option<Piece<'_>>> {
        while self.trace == 0 {
            match self.front() {
                Front::Trace(length) => (self.trace, self.scanned) = (length, 0),
                Front::Note(note, length) => {
                    self.take(length);
                    (self.scanned, self.has_notes) = (0, true);
                    if let Some(note) = note {
                        return Ok(Some(note.into_piece()));
                    }
                }
                Front::Undecided if self.ended => return Ok(None),
                Front::Undecided => self.fill(source)?,
            }
        }
        let length = self.trace.min(limit.max(1));
        self.trace -= length;
        Ok(Some(Piece::Trace(self.take(length))))
    }

    fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.position += length as u64;
        &self.buffer[self.start - length..self.start]
    }

    fn front(&mut self) -> Front {
        let bytes = &self.buffer[self.start..self.end];
        let Some(body) = bytes.strip_prefix(MARKER) else {
            // Raw bytes from a live pipe must not wait for a marker that will never come.
            let may_have_notes = self.has_notes || self.position == 0 && MARKER.starts_with(bytes);
            let held = (1..MARKER.len())
                .find(|&length| bytes.ends_with(&MARKER[..length]))
                .filter(|_| may_have_notes && !self.ended);
            return match (self.marker.find(bytes)).unwrap_or(bytes.len() - held.unwrap_or(0)) {
                0 => Front::Undecided,
                length => Front::Trace(length),
            };
        };
        // JSON has no control characters, so the first one ends the note or shows it damaged.
        let Some(more) = body[self.scanned..].iter().position(|&byte| byte < b' ') else {
            self.scanned = body.len();
            return match (self.ended, body.len()) {
                (_, MAX_NOTE_BYTES..) => Front::Trace(bytes.len()),
                (true, _) => Front::Note(None, bytes.len()),
                (false, _) => Front::Undecided,
            };
        };
        let length = self.scanned + more;
        match note::verify(&body[..length]).filter(|_| body[length] == b'\n') {
            // A kind of note that this release does not know is skipped.
            Some(json) => Front::Note(serde_json::from_slice(json).ok(), MARKER.len() + length + 1),
            None => Front::Trace(MARKER.len()),
        }
    }

    fn fill(&mut self, source: &mut impl Read) -> io::Result<()> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(self.end + BLOCK_BYTES, 0);
        }
        match source.read(&mut self.buffer[self.end..]) {
            Ok(read) => (self.end, self.ended) = (self.end + read, read == 0),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
