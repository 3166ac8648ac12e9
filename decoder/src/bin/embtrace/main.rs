//! `embtrace`: answers from a recorded trace.
#![forbid(unsafe_code)]

mod check;
mod decode;
mod diff;
mod export;
mod lint;
mod output;
mod select;
mod source;
mod stats;
mod who;
mod why;

use std::process::ExitCode;

use clap::Parser;

/// The exit status for bad usage or unusable input.
const UNUSABLE: u8 = 2;

/// Explains a trace of the emb kernel.
#[derive(Parser)]
#[command(name = "embtrace", version)]
enum Command {
    /// List every event and log message in time order
    Decode(decode::Arguments),
    /// Show counts, CPU share and latencies for each queue, item, thread and interrupt
    Stats(stats::Arguments),
    /// Show who set each notification bit, and what consumed it
    Who(who::Arguments),
    /// Split the worst latencies into their causes
    Why(why::Arguments),
    /// Find mistakes in the use of bits, queues and locks
    Lint(lint::Arguments),
    /// Hold a capture against budgets, for CI
    Check(check::Arguments),
    /// Compare two captures, the largest regression first
    Diff(diff::Arguments),
    /// Write a capture for Perfetto, babeltrace2, a spreadsheet or a browser
    Export(export::Arguments),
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
    };
    result.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::fail(format_args!("{error:#}"));
        ExitCode::from(UNUSABLE)
    })
}
