//! `embtrace export`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use emb_decoder::capture::Piece;
use emb_decoder::export::{Csv, Ctf, Export, Html, Perfetto, Within};
use emb_decoder::who::Window;
use tempfile::TempPath;

use crate::output;
use crate::select::TimeArguments;
use crate::source::{Progress, Source};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// What to write
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, a directory for ctf, or - for standard output
    #[arg(long, short, value_name = "PATH")]
    output: PathBuf,
    /// Replace what is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    times: TimeArguments,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// A directory for babeltrace2 and Trace Compass
    Ctf,
    /// One row for each event
    Csv,
    /// A report in one page
    Html,
    /// The trace channel's bytes, without names or logs
    Raw,
}

/// A file that appears under its name only once it is whole.
struct Target {
    path: PathBuf,
    writer: Box<dyn Write>,
    draft: Option<TempPath>,
}

impl Target {
    fn create(path: &Path, arguments: &Arguments) -> Result<Self> {
        let cannot = || {
            format!(
                "cannot create {}; check that its directory exists and is writable",
                path.display()
            )
        };
        let (writer, draft): (Box<dyn Write>, _) = match fs::metadata(path) {
            _ if path == Path::new("-") => {
                let is_text = matches!(arguments.format, Format::Csv | Format::Html);
                ensure!(
                    is_text || !io::stdout().is_terminal(),
                    "this format is binary; pass a file to -o, or use a pipe"
                );
                (Box::new(io::stdout()), None)
            }
            Ok(there) if there.is_dir() => {
                bail!("{} is a directory; pass a file to -o", path.display())
            }
            // A device or a pipe, which cannot be replaced.
            Ok(there) if !there.is_file() => {
                (Box::new(File::create(path).with_context(cannot)?), None)
            }
            Ok(_) if arguments.reads(path) => {
                bail!("{} is an input; pass another file to -o", path.display())
            }
            Ok(there) if there.len() > 0 && !arguments.force => {
                bail!(
                    "{} already exists; choose another name, or pass --force to replace it",
                    path.display()
                )
            }
            _ => {
                let path = fs::canonicalize(path).unwrap_or(path.into());
                let draft = tempfile::Builder::new()
                    .make_in(path.parent().unwrap_or(&path), |draft| {
                        File::create_new(draft)
                    });
                let (file, draft) = draft
                    .map_err(|error| io::Error::from(error.kind()))
                    .with_context(cannot)?
                    .into_parts();
                return Ok(Self {
                    path,
                    writer: Box::new(file),
                    draft: Some(draft),
                });
            }
        };
        Ok(Self {
            path: path.into(),
            writer,
            draft,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        (self.writer.write_all(bytes))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn finish(mut self) -> Result<()> {
        let flushed = self.writer.flush();
        drop(self.writer);
        let kept = flushed.and_then(|()| {
            self.draft
                .map_or(Ok(()), |draft| Ok(draft.persist(&self.path)?))
        });
        kept.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let window = arguments.times.window()?;
    match (arguments.format, window) {
        (Format::Perfetto, window) => arguments.list(Perfetto::default(), window),
        (Format::Ctf, window) => arguments.list(Ctf::default(), window),
        (Format::Csv, window) => arguments.list(Csv::default(), window),
        (Format::Html, None) => arguments.report(),
        (Format::Raw, None) => arguments.copy(),
        (_, Some(_)) => {
            bail!("this format covers the whole capture; leave out --from, --to and --boot")
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    fn reads(&self, path: &Path) -> bool {
        let path = fs::canonicalize(path).ok();
        let mut inputs = self.source.elf.iter().chain([&self.source.capture]);
        inputs.any(|input| fs::canonicalize(input).ok() == path)
    }

    fn list(&self, export: impl Export, window: Option<Window>) -> Result<()> {
        match window {
            Some(window) => self.stream(Within::new(export, window)),
            None => self.stream(export),
        }
    }

    fn stream<E: Export>(&self, mut export: E) -> Result<()> {
        let path = &self.output;
        let mut targets = if E::FILES.is_empty() {
            vec![Target::create(path, self)?]
        } else {
            ensure!(
                path != Path::new("-"),
                "this format is a directory; pass its name to -o"
            );
            (fs::create_dir_all(path))
                .with_context(|| format!("cannot create the directory {}", path.display()))?;
            let targets = E::FILES
                .iter()
                .map(|file| Target::create(&path.join(file), self));
            targets.collect::<Result<_>>()?
        };
        let mut drain = |export: &mut E| {
            export
                .ready()
                .zip(&mut targets)
                .try_for_each(|(buffer, target)| {
                    target.write(buffer.as_bytes())?;
                    buffer.clear();
                    anyhow::Ok(())
                })
        };
        let show_progress = path != Path::new("-") || !io::stdout().is_terminal();
        let session = self.source.stream(&mut export, show_progress, &mut drain)?;
        self.times.check_boot(session.model())?;
        export.finish(session.model());
        drain(&mut export)?;
        targets.into_iter().try_for_each(Target::finish)
    }

    fn report(&self) -> Result<()> {
        let (mut target, mut html) = (Target::create(&self.output, self)?, Html::default());
        let session = self.source.analyse(&mut html.observer())?;
        // Only the file's name: the page is for passing on, and a path may name its owner.
        let capture = self.source.capture.file_name().filter(|&name| name != "-");
        let title = capture.map_or("emb trace".into(), |name| name.to_string_lossy());
        target.write(html.page(session.model(), &title).as_bytes())?;
        target.finish()
    }

    fn copy(&self) -> Result<()> {
        let mut reader = self.source.open()?;
        let mut target = Target::create(&self.output, self)?;
        let (mut session, mut progress) = (reader.session(), Progress::new(&reader, true));
        while session.refusal().is_none()
            && let Some(piece) = reader.next_piece(usize::MAX)?
        {
            if let Piece::Trace(bytes) = piece {
                target.write(bytes)?;
            }
            piece.feed(&mut session, &mut ());
            progress.update(&reader);
        }
        reader.finish(&mut session, &mut ())?;
        drop(progress);
        session.model().caveats().iter().for_each(output::warn);
        target.finish()
    }
}
