//! Reads the capture that a command was given.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use emb_decoder::capture::Reader;
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::output;

/// A run that ends sooner than this shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);
/// The lines for this much trace still fit in the processor's cache.
const BLOCK_BYTES: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Source {
    /// A file from `embtop --record`, the trace channel's raw bytes, or - for standard input
    #[arg(value_name = "CAPTURE")]
    pub capture: PathBuf,
    /// The firmware, for the names that raw bytes lack
    #[arg(long, value_name = "ELF")]
    pub elf: Option<PathBuf>,
}

impl Source {
    pub fn open(&self) -> Result<Reader> {
        ensure!(
            self.capture != Path::new("-") || !io::stdin().is_terminal(),
            "standard input is a terminal; pipe a capture into it, or pass a file"
        );
        Ok(Reader::open(&self.capture, self.elf.as_deref())?)
    }

    /// Shows the whole capture to `observer`, and warns of loss and damage.
    pub fn analyse(&self, observer: &mut impl Observer) -> Result<Session> {
        self.stream(observer, true, |_| Ok(()))
    }

    /// [`Self::analyse`] for a command that writes as it goes: `drain` is called after each block.
    pub fn stream<O: Observer>(
        &self,
        observer: &mut O,
        show_progress: bool,
        mut drain: impl FnMut(&mut O) -> Result<()>,
    ) -> Result<Session> {
        let mut reader = self.open()?;
        let mut session = reader.session();
        let mut progress = Progress::new(&reader, show_progress);
        while reader.step(&mut session, observer, BLOCK_BYTES)? {
            drain(observer)?;
            progress.update(&reader);
        }
        drain(observer)?;
        drop(progress);
        session.model().caveats().iter().for_each(output::warn);
        Ok(session)
    }
}

/// A bar on standard error, if that is a terminal. Dropping it clears it.
pub struct Progress {
    bar: ProgressBar,
    hidden_since: Option<Instant>,
}

impl Progress {
    pub fn new(reader: &Reader, wanted: bool) -> Self {
        let template = match reader.length() {
            Some(_) => "{wide_bar} {percent:>3}% of {total_bytes}, {eta} left",
            None => "{bytes} read",
        };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        let bar = ProgressBar::with_draw_target(reader.length(), ProgressDrawTarget::hidden());
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            hidden_since: wanted.then(Instant::now),
        }
    }

    pub fn update(&mut self, reader: &Reader) {
        if (self
            .hidden_since
            .take_if(|start| start.elapsed() > PATIENCE))
        .is_some()
        {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(reader.position());
    }
}
