//! `trace`: the flight recorder, printed or saved as a capture.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use emb_decoder::capture::Writer;
use emb_decoder::elf::Elf;
use emb_decoder::input::{Attachment, Input};
use emb_decoder::listing::{Format, Lines};
use emb_decoder::memory::Memory;
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use emb_decoder::snapshot::{RecorderState, flight_recorder};
use emb_link::rtt::TraceRing;
use serde::Serialize;
use serde_json::Value;

use crate::inspection::Inspection;

#[derive(Default, Serialize)]
pub struct Events {
    /// As `embtrace decode` prints them.
    events: Vec<Value>,
    #[serde(skip)]
    lines: Vec<String>,
}

/// The last events as a stream. Reading them takes nothing from a host that is attached.
pub fn read(elf: &Elf, memory: &mut dyn Memory, recorder: &RecorderState) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(block) = elf.rtt_address()
        && let Ok(ring) = TraceRing::find(memory, block)?
    {
        bytes.resize(ring.size as usize, 0);
        memory.read(ring.buffer.into(), &mut bytes)?;
        bytes.rotate_left(ring.write as usize);
    }
    Ok(flight_recorder(memory, elf.layout(), recorder, &bytes)?)
}

pub fn stream(look: &mut Inspection<'_>) -> Result<Vec<u8>> {
    let recorder = (look.snapshot.recorder).context(
        "this firmware has tracing compiled out; enable the trace feature of emb-kernel",
    )?;
    read(look.elf, look.memory.uncached(), &recorder)
}

/// The stream is history: what it lacks was overwritten, not lost on a link.
fn as_backlog(stream: Vec<u8>) -> [Input; 3] {
    let attachment = Attachment {
        sees_halts: false,
        marks_backlog: true,
    };
    [
        Input::Attached(attachment),
        Input::Trace(stream),
        Input::EndOfBacklog,
    ]
}

/// Tells `observer` the events of a flight recorder's stream.
pub fn replay(stream: Vec<u8>, elf: &Elf, observer: &mut impl Observer) {
    let mut session = Session::new(Arc::new(elf.clone()));
    as_backlog(stream)
        .iter()
        .for_each(|input| session.feed(input, observer));
    // A reset can leave too little to decode, which is no reason to say nothing else.
    let _ = session.finish(observer);
}

pub fn list(look: &mut Inspection<'_>, last: usize) -> Result<Events> {
    Events::decode(stream(look)?, look.elf, last)
}

pub fn capture(look: &mut Inspection<'_>) -> Result<Vec<u8>> {
    let mut inputs = as_backlog(stream(look)?)
        .into_iter()
        .chain(look.snapshot.restatement().map(Input::Snapshot));
    let mut writer = Writer::new("the capture", Vec::new(), Arc::new(look.elf.clone()))?;
    inputs.try_for_each(|input| writer.write(&input))?;
    Ok(writer.into_inner())
}

impl Events {
    pub fn decode(stream: Vec<u8>, elf: &Elf, last: usize) -> Result<Self> {
        let mut forms = (Lines::new(Format::Text), Lines::new(Format::Json));
        replay(stream, elf, &mut forms);
        let [lines, json] = [forms.0, forms.1].map(|form| {
            let all = String::from_utf8_lossy(form.out.as_bytes());
            all.lines()
                .skip(all.lines().count().saturating_sub(last))
                .map(String::from)
                .collect::<Vec<_>>()
        });
        let events = json.iter().map(|line| serde_json::from_str(line));
        Ok(Self {
            events: events.collect::<Result<_, _>>()?,
            lines,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }
}

impl fmt::Display for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return writeln!(f, "no events were recorded");
        }
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
