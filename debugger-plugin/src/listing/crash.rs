//! `crash`: the last crash, from its record or from a core that is still in it.

use std::fmt;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use emb_decoder::crash::{Crash, read_record};
use emb_decoder::elf::Elf;
use emb_decoder::snapshot::{Pages, Snapshot, events_before};
use emb_decoder::symbols::Symbols;
use emb_trace_format::crash::{NoCrashRecord, Record, SYMBOL};
use serde::Serialize;

use super::Report;
use super::trace::{self, Events};
use crate::debuggee::{Debuggee, Origin};
use crate::dump::read_bounded;
use crate::identity;

#[derive(Default, Serialize)]
struct Crashed {
    crashed: bool,
    #[serde(flatten)]
    crash: Option<Crash>,
    #[serde(flatten)]
    events: Events,
    notes: Vec<String>,
}

/// The kernel need not be running: a record outlives it, and a crash may have overwritten it.
pub fn of_target(
    elf: &Elf,
    debuggee: &mut dyn Debuggee,
    last: usize,
    json: bool,
) -> Result<Report> {
    identity::check(elf, debuggee)?;
    let mut notes = Vec::from_iter(debuggee.caveat());
    let bytes = read_record(debuggee, elf).map_err(|error| {
        anyhow!("{error}, where the crash record is; check that a dump holds all of RAM")
    })?;
    let registers = debuggee.registers()?;
    let snapshot = Snapshot::read_crashed(debuggee, elf.layout()).ok();
    let recorder = snapshot.as_ref().and_then(|snapshot| snapshot.recorder);
    match Record::parse(&bytes) {
        Ok(record) => {
            let summary = record.summary();
            if elf.build_id() != Some(summary.build_id) {
                if debuggee.origin() == Origin::Unknown {
                    elf.check_build(summary.build_id)?;
                }
                notes.push(format!("build {:08x} crashed, and the firmware has been replaced since; for names, save the record with `crash -o FILE` and give that build's ELF to `crash --record FILE`", summary.build_id));
            } else if recorder.is_some_and(|recorder| u32::from(recorder.boot) != summary.boot) {
                notes.push("the firmware has started again since this crash".into());
            }
            return Crashed::recorded(&record, elf, last, notes)?.report(json);
        }
        Err(NoCrashRecord::Absent) => {}
        Err(unusable) => notes.push(unusable.to_string()),
    }
    let core = registers.filter(|core| core.pc().is_some());
    let crash = core
        .and_then(|core| Crash::from_core(elf, &mut Pages::new(debuggee), core, snapshot.as_ref()));
    let mut events = Events::default();
    if let (Some(_), Some(recorder)) = (&crash, recorder) {
        events = Events::decode(trace::read(elf, debuggee, &recorder)?, elf, last)?;
    }
    if crash.is_none() && elf.symbol_address(SYMBOL).is_none() {
        notes.push(
            "this firmware keeps no record of a crash; `emb::fault_handlers!()` makes it".into(),
        );
    }
    if core.is_none() && debuggee.origin() == Origin::Live {
        notes
            .push("to catch a core that is stuck in a fault handler of its own, add --halt".into());
    }
    Crashed {
        crashed: crash.is_some(),
        crash,
        events,
        notes,
    }
    .report(json)
}

/// Tells an uploaded record. `elf` is the firmware's file, or a directory in which to find it.
pub fn of_file(path: &Path, elf: &Path, last: usize, json: bool) -> Result<Report> {
    // Flash pages and upload buffers pad a record.
    let bytes = read_bounded(path, 1 << 20)?;
    let record = Record::parse(&bytes).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    let build = record.summary().build_id;
    let elf = if elf.is_dir() {
        identity::find_elf(elf, build)?
    } else {
        Elf::open(elf)?
    };
    if let Some(given) = elf.build_id().filter(|&given| given != build) {
        bail!(
            "{} is build {given:08x}, but build {build:08x} crashed; pass that ELF, or a directory that holds it",
            elf.path().display()
        );
    }
    Crashed::recorded(&record, &elf, last, Vec::new())?.report(json)
}

/// The record in retained RAM, as a unit would upload it.
pub fn bytes(elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<Vec<u8>> {
    identity::check(elf, debuggee)?;
    match Record::parse(&read_record(debuggee, elf)?) {
        Ok(record) => Ok(record.bytes().into()),
        Err(NoCrashRecord::Absent) => {
            bail!("the target holds no crash record; `embdbg dump` saves all of its RAM")
        }
        Err(unusable) => Err(unusable.into()),
    }
}

impl Crashed {
    fn recorded(record: &Record<'_>, elf: &Elf, last: usize, notes: Vec<String>) -> Result<Self> {
        let events = Events::decode(events_before(record), elf, last)?;
        Ok(Self {
            crashed: true,
            crash: Some(Crash::from_record(record, elf)),
            events,
            notes,
        })
    }

    fn report(self, json: bool) -> Result<Report> {
        let output = if json {
            serde_json::to_string(&self)? + "\n"
        } else {
            self.to_string()
        };
        Ok(Report {
            output,
            notes: self.notes,
        })
    }
}

impl fmt::Display for Crashed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.crash {
            None => writeln!(f, "no crash is recorded"),
            Some(crash) if self.events.is_empty() => write!(f, "{crash}{}", self.events),
            Some(crash) => write!(f, "{crash}last events:\n{}", self.events),
        }
    }
}
