//! `embtrace stats`.

use std::process::ExitCode;

use anyhow::Result;
use emb_decoder::stats::Stats;

use crate::output;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut stats = Stats::default();
    let session = arguments.source.analyse(&mut stats)?;
    let report = stats.report(session.model());
    match arguments.json {
        true => output::json(&report)?,
        false => output::text(report)?,
    }
    Ok(ExitCode::SUCCESS)
}
