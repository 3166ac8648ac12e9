//! The one way to open a capture: recorded or raw, a file or a pipe, with or without its ELF.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::splitter::Splitter;
use super::{CaptureError, Piece, VERSION};
use crate::elf::Elf;
use crate::input::Input;
use crate::model::Observer;
use crate::session::Session;
use crate::stream::{Framer, Refusal};
use crate::symbols::{NoSymbols, Symbols};

/// A capture being read.
pub struct Reader {
    name: String,
    source: Source,
    splitter: Splitter,
    elf: Option<Elf>,
}

enum Source {
    File(File, u64),
    Stream(Box<dyn Read + Send>),
}

impl Read for Source {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file, _) => file.read(bytes),
            Self::Stream(stream) => stream.read(bytes),
        }
    }
}

impl Reader {
    /// Opens the capture at `path`, or standard input for `-`, and the ELF that goes with it.
    pub fn open(path: &Path, elf: Option<&Path>) -> Result<Self, CaptureError> {
        let name = path.display().to_string();
        let (name, source) = match name.as_str() {
            "-" => (
                "standard input".into(),
                Source::Stream(Box::new(io::stdin())),
            ),
            _ => match open_file(path) {
                Ok(source) => (name, source),
                Err(cause) => return Err(CaptureError::Read { name, cause }),
            },
        };
        let mut reader = Self {
            name,
            source,
            splitter: Splitter::starting_at(0),
            elf: elf.map(Elf::open).transpose()?,
        };
        if reader.length().is_some() {
            reader.find_build()?;
        }
        Ok(reader)
    }

    /// Reads a capture from anywhere else. `name` is for messages.
    pub fn new(name: &str, stream: impl Read + Send + 'static, elf: Option<Elf>) -> Self {
        Self {
            name: name.into(),
            source: Source::Stream(Box::new(stream)),
            splitter: Splitter::starting_at(0),
            elf,
        }
    }

    /// A session to feed this capture to.
    pub fn session(&self) -> Session {
        Session::new(match &self.elf {
            Some(elf) => Arc::new(elf.clone()),
            None => Arc::new(NoSymbols),
        })
    }

    /// Decodes all that is left, and returns the session at its end.
    pub fn read_all(&mut self, observer: &mut impl Observer) -> Result<Session, CaptureError> {
        let mut session = self.session();
        while self.step(&mut session, observer, usize::MAX)? {}
        Ok(session)
    }

    /// Feeds `session` the next note, or up to `limit` trace bytes. At the end of the capture it
    /// finishes the session instead, and returns false.
    pub fn step(
        &mut self,
        session: &mut Session,
        observer: &mut impl Observer,
        limit: usize,
    ) -> Result<bool, CaptureError> {
        match self.next_piece(limit)? {
            Some(piece) => piece.feed(session, observer),
            None => return self.finish(session, observer).map(|()| false),
        }
        (session.refusal()).map_or(Ok(true), |refusal| Err(self.refuse(refusal)))
    }

    /// The next note, or up to `limit` trace bytes, for a caller that wants more than [`Self::step`].
    pub fn next_piece(&mut self, limit: usize) -> Result<Option<Piece<'_>>, CaptureError> {
        let name = || self.name.clone();
        match self.splitter.next(&mut self.source, limit) {
            Ok(Some(Piece::Header { version })) if version != VERSION => {
                Err(CaptureError::Refused {
                    name: name(),
                    refusal: Refusal::CaptureVersion(version),
                })
            }
            Ok(piece) => Ok(piece),
            Err(cause) => Err(CaptureError::Read {
                name: name(),
                cause,
            }),
        }
    }

    /// Ends `session` after the last piece, and refuses a capture that turned out to be unusable.
    pub fn finish(
        &self,
        session: &mut Session,
        observer: &mut impl Observer,
    ) -> Result<(), CaptureError> {
        (session.finish(observer)).map_err(|refusal| self.refuse(refusal))?;
        let health = session.model().health();
        if health.boots > 0 && health.foreign_boots == health.boots {
            self.check_build(health.foreign_build)?;
        }
        Ok(())
    }

    /// The file's name, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many bytes have been passed on.
    pub fn position(&self) -> u64 {
        self.splitter.position()
    }

    /// The size of a regular file. Any other input can be read only once.
    pub fn length(&self) -> Option<u64> {
        match self.source {
            Source::File(_, length) => Some(length),
            Source::Stream(_) => None,
        }
    }

    /// Goes to an earlier [`Self::position`] of a regular file. Go on with a clone of the session from then.
    pub fn seek(&mut self, position: u64) -> Result<(), CaptureError> {
        let moved = match &mut self.source {
            Source::File(file, _) => file.seek(SeekFrom::Start(position)),
            Source::Stream(_) => Err(io::ErrorKind::NotSeekable.into()),
        };
        if let Err(cause) = moved {
            let name = self.name.clone();
            return Err(CaptureError::Read { name, cause });
        }
        self.splitter = Splitter::starting_at(position);
        Ok(())
    }

    /// Refuses the wrong ELF before anything is printed. The right one may be that of any boot.
    fn find_build(&mut self) -> Result<(), CaptureError> {
        let Some(wanted) = self.elf.as_ref().and_then(Symbols::build_id) else {
            return Ok(());
        };
        let (mut framer, mut seen) = (Framer::default(), None);
        while seen != Some(wanted) {
            let mut see = |build| seen = seen.filter(|&seen| seen == wanted).or(Some(build));
            match self.next_piece(usize::MAX)? {
                Some(Piece::Trace(bytes)) => framer.push(bytes, |_, s| see(s.sync.build_id)),
                Some(Piece::Input(Input::Snapshot(snapshot))) => see(snapshot.build_id),
                Some(_) => {}
                None => break,
            }
        }
        seen.map_or(Ok(()), |build| self.check_build(build))?;
        self.seek(0)
    }

    fn check_build(&self, capture: u32) -> Result<(), CaptureError> {
        match self.elf.as_ref().map(|elf| (elf.path(), elf.build_id())) {
            Some((path, Some(elf))) if elf != capture => Err(CaptureError::OtherBuild {
                name: self.name.clone(),
                path: path.into(),
                elf,
                capture,
            }),
            _ => Ok(()),
        }
    }

    fn refuse(&self, refusal: Refusal) -> CaptureError {
        let name = self.name.clone();
        CaptureError::Refused { name, refusal }
    }
}

impl Piece<'_> {
    /// Passes it to `session`.
    pub fn feed(self, session: &mut Session, observer: &mut impl Observer) {
        match self {
            Self::Trace(bytes) => session.feed_trace(bytes, observer),
            Self::Header { .. } => {}
            Self::Names(names) => session.learn(*names),
            Self::DamagedLogs(count) => session.count_damaged_logs(count),
            Self::Input(input) => session.feed(&input, observer),
        }
    }
}

fn open_file(path: &Path) -> io::Result<Source> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok(match metadata.is_file() {
        true => Source::File(file, metadata.len()),
        false => Source::Stream(Box::new(file)),
    })
}
