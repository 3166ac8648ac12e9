//! Where a trace comes from: a board, the demo, a file or a pipe.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use emb_decoder::capture::{CaptureError, Piece, Reader};
use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_decoder::symbols::{NoSymbols, Symbols};
use emb_link::{FlashProgress, Live};
use indicatif::{ProgressBar, ProgressStyle};

use crate::options::Options;
use crate::state::Origin;

/// The longest that a source keeps its caller waiting.
const PATIENCE: Duration = Duration::from_millis(50);
/// The most trace bytes in one piece, which bounds how long the screen waits for the state.
pub const PIECE_BYTES: usize = 16 << 10;
const PIECES_AHEAD: usize = 4;

pub enum Source {
    Board(Live),
    Demo(Receiver<Input>),
    File(Box<Reader>),
    /// Read by a thread of its own, as a read may never return.
    Pipe(Receiver<Result<Next, CaptureError>>),
    Closed,
}

pub enum Next {
    Piece(Piece<'static>),
    Nothing,
    /// With the reader of a pipe, which has the last word on it.
    End(Option<Box<Reader>>),
}

pub struct Opened {
    pub source: Source,
    pub symbols: Arc<dyn Symbols>,
    pub origin: Origin,
    pub elf: Option<Elf>,
}

impl Source {
    pub fn open(options: &Options) -> Result<Opened> {
        if let Some(scenario) = &options.demo {
            return crate::demo::start(scenario, options.duration);
        }
        let is_board = options.wants_board || options.file.as_deref().is_some_and(is_elf);
        let (source, target, elf) = match &options.file {
            Some(capture) if !is_board => {
                let elf = options.elf.as_ref().map(Elf::open).transpose()?;
                let reader = open_capture(capture, options.elf.as_deref())?;
                let name = file_name(Path::new(reader.name()));
                match reader.length() {
                    Some(_) => (Self::File(reader), name, elf),
                    None => (Self::Pipe(read_ahead(reader)), name, elf),
                }
            }
            None if !is_board => bail!(
                "there is nothing to show; pass --demo, a capture, or the firmware's ELF with --chip"
            ),
            _ => {
                let elf = firmware(options)?;
                let live = start_link(options, elf.as_ref())?;
                let target = live.status().target;
                (Self::Board(live), target, elf)
            }
        };
        Ok(Opened {
            source,
            symbols: match &elf {
                Some(elf) => Arc::new(elf.clone()),
                None => Arc::new(NoSymbols),
            },
            origin: Origin {
                target,
                firmware: elf.as_ref().map(|elf| file_name(elf.path())),
                ..Origin::default()
            },
            elf,
        })
    }

    /// A file gives no more than `most` trace bytes at once.
    pub fn next(&mut self, most: usize) -> Result<Next, CaptureError> {
        let of_input = |input| Next::Piece(Piece::Input(input));
        let of_error = |error| match error {
            RecvTimeoutError::Timeout => Next::Nothing,
            RecvTimeoutError::Disconnected => Next::End(None),
        };
        match self {
            Self::Board(live) => Ok(live.recv_timeout(PATIENCE).map_or(Next::Nothing, of_input)),
            Self::Demo(inputs) => Ok(inputs
                .recv_timeout(PATIENCE)
                .map_or_else(of_error, of_input)),
            Self::File(reader) => Ok(read(reader, most)?.map_or(Next::End(None), Next::Piece)),
            Self::Pipe(pieces) => pieces
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|error| Ok(of_error(error))),
            Self::Closed => {
                std::thread::sleep(PATIENCE);
                Ok(Next::Nothing)
            }
        }
    }
}

/// The ELF of a board, which a passive link can do without.
pub fn firmware(options: &Options) -> Result<Option<Elf>> {
    ensure!(
        options.file.is_none() || options.elf.is_none(),
        "the firmware is given twice; --elf goes with a capture, so leave it out"
    );
    Ok(options
        .file
        .as_ref()
        .or(options.elf.as_ref())
        .map(Elf::open)
        .transpose()?)
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    // Looking into a pipe would consume it.
    path.is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == *b"\x7fELF"
}

fn file_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or(path.as_os_str());
    name.to_string_lossy().into_owned()
}

fn start_link(options: &Options, elf: Option<&Elf>) -> Result<Live> {
    let mut bar = None;
    let style = ProgressStyle::with_template("{msg:12} {wide_bar} {bytes}/{total_bytes}")?;
    let live = options
        .link
        .start(elf, &mut |FlashProgress { step, done, total }| {
            let bar = bar.get_or_insert_with(|| ProgressBar::new(total).with_style(style.clone()));
            bar.set_message(step);
            bar.set_length(total);
            bar.set_position(done);
        });
    bar.iter().for_each(ProgressBar::finish_and_clear);
    Ok(live?)
}

/// Refuses a file that is no capture now, before the screen is taken or a recording begun.
fn open_capture(path: &Path, elf: Option<&Path>) -> Result<Box<Reader>> {
    ensure!(
        path != Path::new("-") || !io::stdin().is_terminal(),
        "standard input is a terminal; pipe a capture into it, or pass a file"
    );
    let mut reader = Box::new(Reader::open(path, elf)?);
    if reader.length().is_some() {
        let mut session = reader.session();
        while session.model().health().boots == 0
            && reader.step(&mut session, &mut (), PIECE_BYTES)?
        {}
        reader.seek(0).context("cannot read the capture again")?;
    }
    Ok(reader)
}

fn read(reader: &mut Reader, most: usize) -> Result<Option<Piece<'static>>, CaptureError> {
    Ok(reader.next_piece(most)?.map(|piece| match piece {
        Piece::Trace(bytes) => Piece::Input(Input::Trace(bytes.to_vec())),
        Piece::Header { version } => Piece::Header { version },
        Piece::Names(names) => Piece::Names(names),
        Piece::DamagedLogs(count) => Piece::DamagedLogs(count),
        Piece::Input(input) => Piece::Input(input),
    }))
}

fn read_ahead(mut reader: Box<Reader>) -> Receiver<Result<Next, CaptureError>> {
    let (sender, pieces) = mpsc::sync_channel(PIECES_AHEAD);
    std::thread::spawn(move || {
        loop {
            match read(&mut reader, PIECE_BYTES) {
                Ok(Some(piece)) => drop(sender.send(Ok(Next::Piece(piece)))),
                Ok(None) => return sender.send(Ok(Next::End(Some(reader)))),
                Err(error) => return sender.send(Err(error)),
            }
        }
    });
    pieces
}
