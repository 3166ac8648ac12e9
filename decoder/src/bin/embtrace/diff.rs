//! `embtrace diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use emb_decoder::diff::Diff;
use emb_decoder::figure::parse_percent;
use emb_decoder::stats::{Report, Stats};

use crate::output;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Arguments {
    /// The capture to compare with
    before: PathBuf,
    /// The capture to judge
    after: PathBuf,
    /// The firmware of BEFORE, for the names that raw bytes lack
    #[arg(long, value_name = "ELF")]
    before_elf: Option<PathBuf>,
    /// The firmware of AFTER
    #[arg(long, value_name = "ELF")]
    after_elf: Option<PathBuf>,
    /// The firmware of both
    #[arg(long, value_name = "ELF", conflicts_with_all = ["before_elf", "after_elf"])]
    elf: Option<PathBuf>,
    /// How much a figure may grow before it is a regression
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = parse_percent)]
    threshold: f64,
    /// Exit with status 1 if there is a regression
    #[arg(long)]
    deny: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn report(capture: &Path, elf: Option<&PathBuf>) -> Result<Report> {
    let source = Source {
        capture: capture.into(),
        elf: elf.cloned(),
    };
    let mut stats = Stats::default();
    let session = source.analyse(&mut stats)?;
    Ok(stats.report(session.model()))
}

/// Whether it has only the numbers that stand in for names, which mean nothing in another build.
fn is_nameless(report: &Report) -> bool {
    report
        .threads
        .iter()
        .all(|thread| thread.name.starts_with('#'))
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments {
        before, after, elf, ..
    } = arguments;
    ensure!(
        [before, after] != [Path::new("-"); 2],
        "standard input can be read only once; pass a file for one of the captures"
    );
    let before = report(before, arguments.before_elf.as_ref().or(elf.as_ref()))?;
    let after = report(after, arguments.after_elf.as_ref().or(elf.as_ref()))?;
    let nameless = [&before, &after].map(is_nameless);
    ensure!(
        nameless == [false; 2] || nameless == [true; 2] && before.build_id == after.build_id,
        "a capture without names cannot be matched with another build; pass --before-elf and --after-elf"
    );
    let diff = Diff::new(&before, &after, arguments.threshold);
    ensure!(
        diff.compared > 0,
        "the captures have no figure in common; record both for longer"
    );
    diff.warnings.iter().for_each(output::warn);
    let status = u8::from(arguments.deny && diff.regressions > 0);
    let printed = match arguments.json {
        true => output::json(&diff),
        false => output::text(diff),
    };
    output::with_status(printed, status)
}
