//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;
use emb_decoder::check::BudgetArgs;
use emb_decoder::units::parse_ns;
use emb_link::LinkArgs;

const USAGE: &str = "embtop --demo [SCENARIO]
       embtop FIRMWARE.elf --chip NAME [--probe SELECTOR]
       embtop FIRMWARE.elf --qemu MACHINE [-- QEMU_OPTIONS]
       embtop [FIRMWARE.elf] --tcp HOST:PORT
       embtop [FIRMWARE.elf] --serial PORT [--baud N]
       embtop CAPTURE [--elf FIRMWARE.elf]";

const EXAMPLES: &str = "Examples:
  # Look around with no board; ? lists the keys
  embtop --demo slow-handler
  # Watch a board without disturbing it, and keep the trace
  embtop firmware.elf --chip nRF52840_xxAA --record new.embt
  # The same on an emulated board
  embtop firmware.elf --qemu mps2-an385
  # Find out why nothing arrives
  embtop firmware.elf --chip nRF52840_xxAA --doctor
  # Replay a capture
  embtop run.embt";

/// Shows an emb kernel's work queues, notification bits and threads, live or from a capture.
#[derive(Parser)]
#[command(version, override_usage = USAGE, arg_required_else_help = true)]
#[command(after_help = format!("Scenarios:{}\n\n{EXAMPLES}", crate::demo::scenarios()))]
pub struct Options {
    /// The firmware's ELF, a capture to replay, or - for standard input
    #[arg(value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Run a scenario on the simulated kernel [default: uart]
    #[arg(long, value_name = "SCENARIO", num_args = 0..=1, default_missing_value = "uart")]
    #[arg(conflicts_with_all = ["file", "elf", "tcp", "serial", "flash", "reset", "classes", "doctor", "gdb_port", "qemu"])]
    pub demo: Option<String>,
    /// The firmware, for the names that raw bytes lack
    #[arg(long, value_name = "ELF")]
    pub elf: Option<PathBuf>,
    /// Write a capture
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Let --record replace a file
    #[arg(long, requires = "record")]
    pub force: bool,
    /// No UI: print a summary at the end. A demo or a replay runs at full speed
    #[arg(long)]
    pub headless: bool,
    /// No UI: print the firmware's logs, and on a fault its backtrace, with exit status 1
    #[arg(long)]
    pub log: bool,
    /// Stop after this much target time, such as 5s
    #[arg(long, value_name = "TIME", value_parser = parse_ns)]
    pub duration: Option<u64>,
    /// Save the recent history when a fault occurs or a budget is breached
    #[arg(long)]
    pub trigger: bool,
    /// Where --trigger and the s and S keys save
    #[arg(long, value_name = "DIRECTORY", default_value = ".")]
    pub save_dir: PathBuf,
    /// Draw with ASCII only
    #[arg(long)]
    pub ascii: bool,
    /// Let GDB share the probe, or attach to QEMU, on this port of 127.0.0.1
    #[arg(long, value_name = "PORT", conflicts_with_all = ["tcp", "serial"])]
    pub gdb_port: Option<u16>,
    /// List the debug probes that are plugged in
    #[arg(long)]
    pub list_probes: bool,
    /// Check the probe, the firmware and the link, and say what to change
    #[arg(long, conflicts_with = "qemu")]
    pub doctor: bool,
    /// Print the script that completes embtop's options in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<Shell>,
    #[command(flatten, next_help_heading = "Budgets, for --trigger and the summary")]
    pub budgets: BudgetArgs,
    #[command(flatten)]
    pub link: LinkArgs,
    /// The command line itself asks for a board. The environment may name a chip for other uses.
    #[arg(skip)]
    pub wants_board: bool,
}

impl Options {
    /// Exits on bad usage.
    pub fn from_arguments() -> Self {
        let matches = Self::command().get_matches();
        let mut options = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let of_boards = [
            "chip", "probe", "tcp", "serial", "flash", "reset", "classes", "gdb_port", "doctor",
            "qemu",
        ];
        let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        options.wants_board = of_boards.into_iter().any(is_typed);
        options
    }
}

/// The completion script for `shell`.
pub fn completions(shell: Shell) -> Vec<u8> {
    let scenarios =
        (emb_scenarios::ALL.iter()).map(|known| PossibleValue::new(known.name).help(known.summary));
    let scenarios = PossibleValuesParser::new(scenarios);
    let mut command = Options::command().mut_arg("demo", |demo| demo.value_parser(scenarios));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "embtop", &mut script);
    script
}
