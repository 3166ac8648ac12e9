//! Records what a link sees.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::names::Names;
use super::note::Note;
use super::{CaptureError, VERSION};
use crate::input::Input;
use crate::stream::Framer;
use crate::symbols::{LogDecoder, SymbolTable, Symbols};

/// A capture being written. It keeps nothing back, so a killed program loses no input that it has passed in.
pub struct Writer<W = File> {
    name: String,
    output: W,
    symbols: Arc<dyn Symbols>,
    framer: Framer,
    /// By build id.
    names: BTreeMap<u32, Names>,
    /// The latest verified build is not that of `symbols`, so its logs would decode to the wrong text.
    foreign: bool,
    log_decoder: Option<Box<dyn LogDecoder>>,
    bytes: u64,
}

impl Writer {
    /// Starts the file at `path`. One that exists is refused, unless `replace`.
    pub fn create(
        path: &Path,
        symbols: Arc<dyn Symbols>,
        replace: bool,
    ) -> Result<Self, CaptureError> {
        // Nothing is lost by writing to a pipe or a device.
        let is_special = path.metadata().is_ok_and(|found| !found.is_file());
        let file = match replace || is_special {
            true => File::create(path),
            false => File::create_new(path),
        };
        let file = file.map_err(|cause| match (cause.kind(), path.into()) {
            (io::ErrorKind::AlreadyExists, path) => CaptureError::Exists { path },
            (_, path) => CaptureError::Create { path, cause },
        })?;
        Self::new(&path.display().to_string(), file, symbols)
    }
}

impl<W: Write> Writer<W> {
    /// Starts a capture in `output`, with names and log text from `symbols`. `name` is for messages.
    pub fn new(name: &str, output: W, symbols: Arc<dyn Symbols>) -> Result<Self, CaptureError> {
        let mut writer = Self {
            name: name.into(),
            output,
            symbols,
            framer: Framer::default(),
            names: BTreeMap::new(),
            foreign: false,
            log_decoder: None,
            bytes: 0,
        };
        let mut header = Vec::new();
        Note::Capture { version: VERSION }.append_to(&mut header);
        writer.put(&header)?;
        Ok(writer)
    }

    /// Appends `input`, after any names that it is the first to use. Write no more after an error.
    pub fn write(&mut self, input: &Input) -> Result<(), CaptureError> {
        let mut bytes = Vec::new();
        match input {
            Input::Trace(trace) => self.scan(trace),
            Input::LogBytes(log) => self.decode_logs(log, &mut bytes),
            Input::Snapshot(snapshot) => {
                self.foreign = !describes(&*self.symbols, snapshot.build_id);
                if !self.foreign {
                    (self.names.entry(snapshot.build_id).or_default()).of_snapshot(snapshot);
                }
            }
            Input::Attached(_) | Input::Reset => {
                self.framer.cut();
                self.log_decoder = None;
            }
            _ => {}
        }
        for (&build_id, names) in &mut self.names {
            if let Some(table) = names.take_new(&*self.symbols, build_id) {
                Note::Names(Box::new(table)).append_to(&mut bytes);
            }
        }
        if let Input::Trace(trace) = input {
            bytes.extend(trace);
        } else if let Some(note) = Note::of(input) {
            note.append_to(&mut bytes);
        }
        self.put(&bytes)
    }

    /// Appends names that another capture holds, before the inputs that are copied from it.
    pub fn learn(&mut self, names: &SymbolTable) -> Result<(), CaptureError> {
        let mut bytes = Vec::new();
        Note::Names(Box::new(names.clone())).append_to(&mut bytes);
        self.put(&bytes)
    }

    /// How many bytes it has written.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives the output back.
    pub fn into_inner(self) -> W {
        self.output
    }

    fn scan(&mut self, trace: &[u8]) {
        let (symbols, names) = (&*self.symbols, &mut self.names);
        self.framer.push(trace, |_, stretch| {
            self.foreign = !describes(symbols, stretch.sync.build_id);
            if !self.foreign {
                (names.entry(stretch.sync.build_id).or_default()).of_stretch(stretch);
            }
        });
        // The file may end, or the core halt, before this one is sealed.
        if let Some(open) = self.framer.open()
            && let build_id = open.sync.build_id
            && (symbols.build_id() == Some(build_id) || names.contains_key(&build_id))
        {
            names.entry(build_id).or_default().of_stretch(&open);
        }
    }

    fn decode_logs(&mut self, log: &[u8], bytes: &mut Vec<u8>) {
        if self.log_decoder.is_none() {
            self.log_decoder = self.symbols.log_decoder();
        }
        let (Some(decoder), false) = (&mut self.log_decoder, self.foreign) else {
            return;
        };
        let mut logs = Vec::new();
        let damaged = decoder.feed(log, &mut logs);
        for log in logs {
            Note::Log(log).append_to(bytes);
        }
        if damaged > 0 {
            Note::DamagedLogs(damaged as u64).append_to(bytes);
        }
    }

    fn put(&mut self, bytes: &[u8]) -> Result<(), CaptureError> {
        self.bytes += bytes.len() as u64;
        (self.output.write_all(bytes)).map_err(|cause| CaptureError::Write {
            name: self.name.clone(),
            cause,
        })
    }
}

fn describes(symbols: &dyn Symbols, build_id: u32) -> bool {
    symbols.build_id().is_none_or(|known| known == build_id)
}
