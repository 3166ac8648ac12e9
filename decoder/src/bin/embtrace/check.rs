//! `embtrace check`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use emb_decoder::check::{BudgetArgs, Check, Pass, Status};

use crate::output;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    budgets: BudgetArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let budgets = arguments.budgets.load()?;
    ensure!(
        !budgets.is_empty(),
        "there is nothing to check; pass --budgets FILE or a limit such as --max-latency 500us"
    );

    let mut check = Check::new(budgets);
    let source = &arguments.source;
    let in_two =
        check.is_laborious() && source.capture != Path::new("-") && source.capture.is_file();
    let first = if in_two { Pass::Measure } else { Pass::Whole };
    let session = source.analyse(&mut check.observer(first))?;
    let mut verdict = check.verdict(session.model());
    if in_two && verdict.status == Status::Breach {
        check.narrow(&verdict);
        let again = source
            .open()?
            .read_all(&mut check.observer(Pass::Explain))?;
        // A capture that is still being recorded has other worst cases by now.
        if again.model().health() == session.model().health() {
            verdict = check.verdict(session.model());
        }
    }
    let status = match verdict.status {
        Status::Pass => 0,
        Status::Breach => 1,
        Status::Inconclusive => 3,
    };
    let printed = match arguments.json {
        true => output::json(&verdict),
        false => output::text(verdict),
    };
    output::with_status(printed, status)
}
