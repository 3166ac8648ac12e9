//! `embtrace`: answers from a recorded trace.
#![forbid(unsafe_code)]

mod check;
mod decode;
mod diff;
mod examples;
mod export;
mod lint;
mod output;
mod select;
mod source;
mod stats;
mod who;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// The exit status for bad usage or unusable input.
const UNUSABLE: u8 = 2;

/// Explains a trace of the emb kernel.
#[derive(Parser)]
#[command(name = "embtrace", version, after_help = examples::ALL)]
enum Command {
    /// List every event and log message in time order
    #[command(after_help = examples::DECODE)]
    Decode(decode::Arguments),
    /// Show counts, CPU share and latencies for each queue, item, thread and interrupt
    #[command(after_help = examples::STATS)]
    Stats(stats::Arguments),
    /// Show who set each notification bit, and what consumed it
    #[command(after_help = examples::WHO)]
    Who(who::Arguments),
    /// Split the worst latencies into their causes
    #[command(after_help = examples::WHY)]
    Why(why::Arguments),
    /// Find mistakes in the use of bits, queues and locks
    Lint(lint::Arguments),
    /// Hold a capture against budgets, for CI
    #[command(after_help = examples::CHECK)]
    Check(check::Arguments),
    /// Compare two captures, the largest regression first
    #[command(after_help = examples::DIFF)]
    Diff(diff::Arguments),
    /// Write a capture for Perfetto, babeltrace2, a spreadsheet or a browser
    #[command(after_help = examples::EXPORT)]
    Export(export::Arguments),
    /// Print the script that completes embtrace's options in a shell
    #[command(long_flag = "completions")]
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Decode(arguments) => decode::run(&arguments),
        Command::Stats(arguments) => stats::run(&arguments),
        Command::Who(arguments) => who::run(&arguments),
        Command::Why(arguments) => why::run(&arguments),
        Command::Lint(arguments) => lint::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Completions { shell } => print_completions(shell),
    };
    result.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::fail(format_args!("{error:#}"));
        ExitCode::from(UNUSABLE)
    })
}

fn print_completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "embtrace", &mut script);
    output::text(String::from_utf8(script)?).map(|()| ExitCode::SUCCESS)
}
