//! `embtrace lint`.

use std::process::ExitCode;

use anyhow::Result;
use emb_decoder::lint::{Allowance, Lint, Lints};
use emb_decoder::units::counted;

use crate::output;
use crate::source::Source;

#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{}", catalogue().trim_end(), crate::examples::LINT))]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Leave out a lint, or with LINT=SUBJECT one finding of it
    #[arg(
        long,
        short = 'A',
        value_name = "LINT[=SUBJECT]",
        value_delimiter = ','
    )]
    allow: Vec<Allowance>,
    /// Exit with status 1 if anything is found
    #[arg(long)]
    deny: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn catalogue() -> String {
    let lines = Lint::ALL
        .iter()
        .map(|lint| format!("\n  {lint:22}{}", lint.summary()));
    format!("Lints:{}", lines.collect::<String>())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut lints = Lints::default();
    let session = arguments.source.analyse(&mut lints)?;
    let (allowed, findings): (Vec<_>, Vec<_>) = (lints.findings(session.model()).into_iter())
        .partition(|finding| arguments.allow.iter().any(|allow| allow.covers(finding)));
    let printed = if arguments.json {
        output::json(&findings)
    } else {
        let mut text: String = findings
            .iter()
            .map(|finding| format!("{finding}\n"))
            .collect();
        let events = counted(session.model().health().events, "event");
        text += &format!("{} in {events}", counted(findings.len() as u64, "finding"));
        if !allowed.is_empty() {
            text += &format!(", and {} allowed", allowed.len());
        }
        output::text(text + "\n")
    };
    output::with_status(printed, u8::from(arguments.deny && !findings.is_empty()))
}
