//! `embtrace export`.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use emb_decoder::capture::Piece;
use emb_decoder::export::{Csv, Ctf, Export, Html, Perfetto, Within};
use emb_decoder::output_file::OutputFile;
use emb_decoder::who::Window;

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
    fn create(&self, path: &Path) -> Result<OutputFile> {
        let is_text = matches!(self.format, Format::Csv | Format::Html);
        ensure!(
            is_text || path != Path::new("-") || !io::stdout().is_terminal(),
            "this format is binary; pass a file to -o, or use a pipe"
        );
        let inputs = self.source.elf.iter().chain([&self.source.capture]);
        OutputFile::create(
            path,
            self.force,
            &Vec::from_iter(inputs.map(PathBuf::as_path)),
        )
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
            vec![self.create(path)?]
        } else {
            ensure!(
                path != Path::new("-"),
                "this format is a directory; pass its name to -o"
            );
            (fs::create_dir_all(path))
                .with_context(|| format!("cannot create the directory {}", path.display()))?;
            let targets = E::FILES.iter().map(|file| self.create(&path.join(file)));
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
        targets.into_iter().try_for_each(OutputFile::finish)
    }

    fn report(&self) -> Result<()> {
        let (mut target, mut html) = (self.create(&self.output)?, Html::default());
        let session = self.source.analyse(&mut html.observer())?;
        // Only the file's name: the page is for passing on, and a path may name its owner.
        let capture = self.source.capture.file_name().filter(|&name| name != "-");
        let title = capture.map_or("emb trace".into(), |name| name.to_string_lossy());
        target.write(html.page(session.model(), &title).as_bytes())?;
        target.finish()
    }

    fn copy(&self) -> Result<()> {
        let mut reader = self.source.open()?;
        let mut target = self.create(&self.output)?;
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
