//! `embtrace check`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use emb_decoder::check::{BudgetArgs, Check, Status};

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
    let session = arguments.source.analyse(&mut check.observer())?;
    let verdict = check.verdict(session.model());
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
