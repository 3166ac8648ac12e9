//! `embtrace`: answers from a recorded trace.
#![forbid(unsafe_code)]

mod output;
mod select;
mod source;
mod stats;
mod who;

use std::process::ExitCode;

use clap::Parser;

/// The exit status for bad usage or unusable input.
const UNUSABLE: u8 = 2;

/// Explains a trace of the emb kernel.
#[derive(Parser)]
#[command(name = "embtrace", version)]
enum Command {
    /// Show counts, CPU share and latencies for each queue, item, thread and interrupt
    Stats(stats::Arguments),
    /// Show who set each notification bit, and what consumed it
    Who(who::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Stats(arguments) => stats::run(&arguments),
        Command::Who(arguments) => who::run(&arguments),
    };
    result.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::fail(format_args!("{error:#}"));
        ExitCode::from(UNUSABLE)
    })
}
