//! Decodes the defmt log channel.

use std::collections::HashMap;
use std::sync::Arc;

use defmt_decoder::{DecodeError, Encoding, Table};

use super::Elf;
use crate::symbols::{Level, Log, LogDecoder, SourceLine, printable};

/// A frame longer than this is damage: no log ring is as large.
const MAX_FRAME: usize = 64 * 1024;

impl Elf {
    /// The text and line of a message as a crash record keeps it: not encoded, and perhaps cut short.
    pub(crate) fn kept_log(&self, frame: &[u8]) -> Option<(String, Option<SourceLine>)> {
        let index = u16::from_le_bytes(*frame.first_chunk()?);
        let text = match self.log_table().ok()??.decode(frame) {
            Ok((frame, _)) => printable(&frame.display_message().to_string()).into_owned(),
            Err(DecodeError::UnexpectedEof) => "(too long for the record)".into(),
            Err(DecodeError::Malformed) => return None,
        };
        Some((text, self.log_statement(index.into())))
    }
}

pub(super) struct Defmt {
    elf: Elf,
    table: Arc<Table>,
    /// Whether the timestamp is the trace clock's reading and not one of the application's own.
    kernel_clock: bool,
    partial: Vec<u8>,
    sources: HashMap<u64, Option<SourceLine>>,
}

impl Defmt {
    pub fn new(elf: Elf, table: Arc<Table>, kernel_clock: bool) -> Self {
        Self {
            elf,
            table,
            kernel_clock,
            partial: Vec::new(),
            sources: HashMap::new(),
        }
    }

    fn log(&mut self, frame: &defmt_decoder::Frame<'_>) -> Log {
        let source = (self.sources.entry(frame.index()))
            .or_insert_with(|| self.elf.log_statement(frame.index()));
        let stamp = frame.display_timestamp().filter(|_| self.kernel_clock);
        Log {
            ticks: stamp.and_then(|stamp| stamp.to_string().parse().ok()),
            level: frame.level().map(|level| match level.as_str() {
                "trace" => Level::Trace,
                "debug" => Level::Debug,
                "info" => Level::Info,
                "warn" => Level::Warn,
                _ => Level::Error,
            }),
            text: printable(&frame.display_message().to_string()).into_owned(),
            source: source.clone(),
        }
    }

    /// Each frame ends in a zero, so damage costs one message.
    fn feed_framed(&mut self, table: &Table, bytes: &[u8], logs: &mut Vec<Log>) -> usize {
        let mut damaged = 0;
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            if self.partial.len() <= MAX_FRAME {
                self.partial.extend_from_slice(piece);
            }
            if piece.last() != Some(&0) {
                continue;
            }
            let frame = std::mem::take(&mut self.partial);
            if frame.len() > 1 {
                let mut stream = table.new_stream_decoder();
                stream.received(&frame);
                match stream.decode() {
                    Ok(frame) => logs.push(self.log(&frame)),
                    Err(_) => damaged += 1,
                }
            }
        }
        damaged
    }

    /// The raw encoding has no framing: after damage, decoding restarts with the next bytes fed.
    fn feed_raw(&mut self, table: &Table, bytes: &[u8], logs: &mut Vec<Log>) -> usize {
        let mut buffer = std::mem::take(&mut self.partial);
        buffer.extend_from_slice(bytes);
        let mut rest = &buffer[..];
        loop {
            match table.decode(rest) {
                Ok((frame, length)) => {
                    logs.push(self.log(&frame));
                    rest = &rest[length..];
                }
                Err(DecodeError::UnexpectedEof) if rest.len() <= MAX_FRAME => {
                    self.partial = rest.to_vec();
                    return 0;
                }
                Err(_) => return 1,
            }
        }
    }
}

impl LogDecoder for Defmt {
    fn feed(&mut self, bytes: &[u8], logs: &mut Vec<Log>) -> usize {
        let table = self.table.clone();
        match table.encoding() {
            Encoding::Raw => self.feed_raw(&table, bytes, logs),
            _ => self.feed_framed(&table, bytes, logs),
        }
    }
}

/// Stands in for formats that cannot be read, and says why once, where the logs would be.
pub(super) struct Undecodable(pub Option<String>);

impl LogDecoder for Undecodable {
    fn feed(&mut self, _: &[u8], logs: &mut Vec<Log>) -> usize {
        logs.extend(self.0.take().map(|cause| Log {
            ticks: None,
            level: Some(Level::Error),
            text: format!(
                "the firmware's logs cannot be decoded: {}",
                printable(&cause)
            ),
            source: None,
        }));
        0
    }
}
