//! `embtrace`: answers from a recorded trace.
#![forbid(unsafe_code)]

mod decode;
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
    /// List every event and log message in time order
    Decode(decode::Arguments),
    /// Show counts, CPU share and latencies for each queue, item, thread and interrupt
    Stats(stats::Arguments),
    /// Show who set each notification bit, and what consumed it
    Who(who::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Decode(arguments) => decode::run(&arguments),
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
