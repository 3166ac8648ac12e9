//! `cargo host-perf`: times each `embtrace` command beside its peers, in CPU time.
#![forbid(unsafe_code)]

mod captures;
mod peers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use emb_decoder::table::TextTable;
use wait4::Wait4;

use captures::Workload;

const WORKLOADS: [Workload; 2] = [Workload::Demo, Workload::Large];
/// A limit that every capture exceeds.
const BREACHED: &str = "--max-duration=1us";
const MIB: f64 = (1 << 20) as f64;
const MEMORY_TARGET_MIB: u32 = 64;
const STARTUP_TARGET_MS: u32 = 200;
/// The peers' speed does not depend on the length of their input.
const PEER_EVENTS: u64 = 5_000_000;

/// Which of babeltrace2's rates a row is held against, and the multiple to reach.
#[derive(Clone, Copy)]
enum Target {
    Dummy(f64),
    Text(f64),
}

/// Each row's name and arguments. A last `-o` is given somewhere to write.
const COMMANDS: [(&str, &str, Target); 11] = [
    ("stats", "stats", Target::Dummy(5.0)),
    ("who", "who", Target::Dummy(5.0)),
    ("why", "why", Target::Dummy(5.0)),
    ("lint", "lint", Target::Dummy(5.0)),
    ("check", "check --max-latency 10s", Target::Dummy(5.0)),
    ("breach", "check --max-duration=1us", Target::Dummy(5.0)),
    ("text", "decode", Target::Text(8.0)),
    ("json", "decode --json", Target::Text(4.0)),
    ("csv", "export --format csv -o", Target::Text(4.0)),
    ("ctf", "export --format ctf --force -o", Target::Text(4.0)),
    ("perfetto", "export --format perfetto -o", Target::Text(4.0)),
];

/// Times embtrace beside babeltrace2 and defmt-decoder.
#[derive(Parser)]
struct Arguments {
    /// The length of each capture
    #[arg(long, default_value_t = 5_000_000)]
    events: u64,
    /// Run each command this many times, and take the fastest
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Keep the inputs in this directory, and use those that are there
    #[arg(long, value_name = "DIRECTORY")]
    keep: Option<PathBuf>,
    /// Print {ROW: number}
    #[arg(long)]
    json: bool,
    /// Be the defmt peer, so that it too is a process of its own
    #[arg(long, hide = true)]
    defmt: Option<peers::Defmt>,
    /// Only make the inputs. A child's peak memory starts at its parent's, which must stay small
    #[arg(long, hide = true)]
    prepare: Option<PathBuf>,
}

struct Cost {
    seconds: f64,
    mib: f64,
}

struct Results {
    runs: u32,
    table: TextTable,
    figures: BTreeMap<String, f64>,
}

impl Results {
    fn measure(&self, command: &mut Command) -> Result<Cost> {
        let mut cost = Cost {
            seconds: f64::MAX,
            mib: 0.0,
        };
        for _ in 0..self.runs {
            let child = command.stdout(Stdio::null()).spawn();
            let used = child
                .with_context(|| format!("cannot run {command:?}"))?
                .wait4()?;
            let is_breach = command.get_args().any(|word| word == BREACHED);
            ensure!(
                used.status.code() == Some(is_breach.into()),
                "{command:?} ended with {}",
                used.status
            );
            cost.seconds = (used.rusage.utime + used.rusage.stime)
                .as_secs_f64()
                .min(cost.seconds);
            cost.mib = cost.mib.max(used.rusage.maxrss as f64 / MIB);
        }
        Ok(cost)
    }

    /// Adds a row, and returns its millions of events a second. `peer` is a rate and the multiple to reach.
    fn rate(
        &mut self,
        row: &str,
        command: &mut Command,
        events: u64,
        peer: Option<(f64, f64)>,
    ) -> Result<f64> {
        let Cost { seconds, mib } = self.measure(command)?;
        let rate = events as f64 / seconds / 1e6;
        self.figures.insert(row.into(), rate);
        self.figures.insert(format!("{row}_mib"), mib);
        let mut cells = vec![row.into(), format!("{rate:.2}"), format!("{mib:.1}")];
        if let Some((peer, target)) = peer {
            self.figures.insert(format!("{row}_ratio"), rate / peer);
            let met = rate / peer >= target && mib <= MEMORY_TARGET_MIB.into();
            cells.extend([format!("{:.1}x", rate / peer), format!("{target}x")]);
            cells.push(if met { "met" } else { "missed" }.into());
        }
        self.table.row(cells);
        Ok(rate)
    }
}

fn build_embtrace() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--bin", "embtrace"]);
    // With this package too, so that the features are those already built.
    cargo.args([
        "--package",
        "emb-decoder",
        "--package",
        env!("CARGO_PKG_NAME"),
        "--example",
        env!("CARGO_BIN_NAME"),
    ]);
    let built = cargo.current_dir(emb_board::repository()).status()?;
    ensure!(built.success(), "cannot build embtrace");
    Ok(emb_board::repository().join("target/release/embtrace"))
}

/// Returns babeltrace2's rates with no output, and with text.
fn time_peers(results: &mut Results, this: &Path, directory: &Path) -> Result<(f64, f64)> {
    let ctf = peers::write_ctf(directory, PEER_EVENTS)?;
    let mut babeltrace = |format: &str| {
        let mut command = Command::new("babeltrace2");
        command.arg(&ctf).args(["--output-format", format]);
        results.rate(
            &format!("babeltrace2_{format}"),
            &mut command,
            PEER_EVENTS,
            None,
        )
    };
    let rates = (babeltrace("dummy")?, babeltrace("text")?);
    for mode in ["decode", "format"] {
        let mut command = Command::new(this);
        command.args(["--defmt", mode]);
        results.rate(&format!("defmt_{mode}"), &mut command, PEER_EVENTS, None)?;
    }
    Ok(rates)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(mode) = arguments.defmt {
        return peers::run_defmt(mode, PEER_EVENTS);
    }
    if let Some(directory) = arguments.prepare {
        for workload in WORKLOADS {
            workload.capture(&directory, arguments.events)?;
        }
        return captures::with_large_elf(&directory).map(drop);
    }
    // Asked first, since the build may replace this program's file.
    let this = std::env::current_exe()?;
    let (embtrace, scratch) = (build_embtrace()?, tempfile::tempdir()?);
    let directory = arguments.keep.as_deref().unwrap_or(scratch.path());
    std::fs::create_dir_all(directory)?;
    let mut prepare = Command::new(&this);
    prepare.arg("--prepare").arg(directory);
    prepare.args(["--events", &arguments.events.to_string()]);
    ensure!(prepare.status()?.success(), "cannot make the inputs");
    let mut results = Results {
        runs: arguments.runs,
        table: TextTable::new(&["Row", ">M events/s", ">MiB", ">ratio", ">target", ""]),
        figures: BTreeMap::new(),
    };
    let (dummy, text) = time_peers(&mut results, &this, directory)?;
    let discarding = peers::discarding_ctf_directory(scratch.path())?;
    for workload in WORKLOADS {
        let (capture, events) = workload.capture(directory, arguments.events)?;
        for (row, words, target) in COMMANDS {
            let mut command = Command::new(&embtrace);
            command.args(words.split(' '));
            if words.ends_with("-o") {
                command.arg(if row == "ctf" {
                    &discarding
                } else {
                    Path::new("-")
                });
            }
            let peer = match target {
                Target::Dummy(times) => (dummy, times),
                Target::Text(times) => (text, times),
            };
            let row = format!("{}_{row}", workload.name());
            results.rate(&row, command.arg(&capture), events, Some(peer))?;
        }
    }

    let (raw, elf) = captures::with_large_elf(directory)?;
    let startup = results.measure(
        Command::new(&embtrace)
            .arg("stats")
            .arg(raw)
            .arg("--elf")
            .arg(elf),
    )?;
    let startup_ms = startup.seconds * 1e3;
    results.figures.insert("startup_ms".into(), startup_ms);
    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&results.figures)?);
    } else {
        anstream::print!("{}", results.table);
        println!("Start-up with a 50 MB ELF: {startup_ms:.0} ms (target {STARTUP_TARGET_MS} ms)");
    }
    Ok(())
}
