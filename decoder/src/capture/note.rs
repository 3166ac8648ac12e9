//! One note: a marker, a CRC-32 in hex, a JSON value and a line feed.

use std::time::Duration;

use emb_trace_format::{Classes, ObjectId, State};
use serde::{Deserialize, Serialize};

use super::Piece;
use crate::input::{Attachment, Input, Restatement};
use crate::symbols::{Log, SymbolTable};

/// Saving the file as text spoils it, so that no note of a converted file is believed.
pub(super) const MARKER: &[u8; 8] = b"\x89EMBT\r\n\x1a";
const CRC_DIGITS: usize = 8;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    Capture {
        version: u32,
    },
    Names(Box<SymbolTable>),
    Log(Log),
    DamagedLogs(u64),
    Snapshot(Snapshot),
    Attached {
        sees_halts: bool,
        marks_backlog: bool,
    },
    EndOfBacklog,
    Reset,
    Halted,
    Resumed,
    HostTimeUs(u64),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot {
    build_id: u32,
    boot: u16,
    hz: u32,
    classes: u32,
    count: u64,
    time: u64,
    thread: u32,
    exception: u32,
    open_checksum: Option<u32>,
    /// Each is its kind, then its stored words.
    records: Vec<Vec<u32>>,
}

impl Note {
    /// The note that stands for `input`. Bytes have none.
    pub fn of(input: &Input) -> Option<Self> {
        Some(match input {
            Input::Trace(_) | Input::LogBytes(_) => return None,
            Input::Log(log) => Self::Log(log.clone()),
            Input::Snapshot(snapshot) => Self::Snapshot(snapshot.into()),
            Input::Attached(attachment) => Self::Attached {
                sees_halts: attachment.sees_halts,
                marks_backlog: attachment.marks_backlog,
            },
            Input::EndOfBacklog => Self::EndOfBacklog,
            Input::Reset => Self::Reset,
            Input::Halted => Self::Halted,
            Input::Resumed => Self::Resumed,
            Input::HostTime(time) => Self::HostTimeUs(time.as_micros() as u64),
        })
    }

    pub fn into_piece(self) -> Piece<'static> {
        Piece::Input(match self {
            Self::Capture { version } => return Piece::Header { version },
            Self::Names(names) => return Piece::Names(names),
            Self::DamagedLogs(count) => return Piece::DamagedLogs(count),
            Self::Log(log) => Input::Log(log),
            Self::Snapshot(snapshot) => Input::Snapshot(snapshot.into()),
            Self::Attached {
                sees_halts,
                marks_backlog,
            } => Input::Attached(Attachment {
                sees_halts,
                marks_backlog,
            }),
            Self::EndOfBacklog => Input::EndOfBacklog,
            Self::Reset => Input::Reset,
            Self::Halted => Input::Halted,
            Self::Resumed => Input::Resumed,
            Self::HostTimeUs(micros) => Input::HostTime(Duration::from_micros(micros)),
        })
    }

    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let json = serde_json::to_vec(self).expect("a note is plain data");
        bytes.extend(MARKER);
        bytes.extend(crc(&json).as_bytes());
        bytes.extend(json);
        bytes.push(b'\n');
    }
}

/// The JSON of the note with `body` between its marker and its line feed, if that is undamaged.
pub(super) fn verify(body: &[u8]) -> Option<&[u8]> {
    let (stated, json) = body.split_at_checked(CRC_DIGITS)?;
    (stated == crc(json).as_bytes()).then_some(json)
}

fn crc(json: &[u8]) -> String {
    format!("{:0CRC_DIGITS$x}", crc32fast::hash(json))
}

impl From<&Restatement> for Snapshot {
    fn from(snapshot: &Restatement) -> Self {
        let words = |state: &State| {
            let mut words = vec![0];
            words[0] = state.encode(&mut |word| words.push(word));
            words
        };
        Self {
            build_id: snapshot.build_id,
            boot: snapshot.boot,
            hz: snapshot.hz,
            classes: snapshot.classes.bits(),
            count: snapshot.count,
            time: snapshot.time,
            thread: snapshot.thread.0,
            exception: snapshot.exception,
            open_checksum: snapshot.open_checksum,
            records: snapshot.records.iter().map(words).collect(),
        }
    }
}

impl From<Snapshot> for Restatement {
    fn from(snapshot: Snapshot) -> Self {
        let state = |words: Vec<u32>| {
            let mut words = words.into_iter();
            State::decode(words.next()?, &mut || words.next().unwrap_or(0))
        };
        Self {
            build_id: snapshot.build_id,
            boot: snapshot.boot,
            hz: snapshot.hz,
            classes: Classes::from_bits(snapshot.classes),
            // As wide as in a sync record.
            count: snapshot.count & ((1 << 48) - 1),
            time: snapshot.time,
            thread: ObjectId(snapshot.thread),
            exception: snapshot.exception,
            open_checksum: snapshot.open_checksum,
            records: snapshot.records.into_iter().filter_map(state).collect(),
        }
    }
}
