//! `cargo perf`: what the kernel and its trace cost on the target, beside the peers.
#![forbid(unsafe_code)]

mod figures;
mod run;
mod size;
mod targets;

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Parser;
use emb_board::{Firmware, Machine};

use crate::figures::Figures;
use crate::targets::TARGETS;

/// Counts instructions on QEMU's Cortex-M3, bytes of trace, and flash and RAM on Cortex-M0.
#[derive(Parser)]
#[command(name = "cargo perf", bin_name = "cargo perf")]
struct Arguments {
    /// Print only our figures, as {ROW: number}
    #[arg(long)]
    json: bool,
    /// Measure every kernel operation instead, by core, opt-level and load
    #[arg(long, conflicts_with_all = ["json", "record"])]
    wide: bool,
    /// Measure what accounting, budgets and shares add instead
    #[arg(long, conflicts_with_all = ["json", "record", "wide"])]
    budgets: bool,
    /// Make these figures the ones that the tests hold the code to
    #[arg(long)]
    record: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.wide {
        return print_wide();
    }
    if arguments.budgets {
        return print_budgets();
    }
    let figures = figures::figures()?;
    let json = serde_json::to_string_pretty(&figures)? + "\n";
    if arguments.record {
        std::fs::write(figures::recorded_figures(), &json)?;
    }
    if arguments.json {
        print!("{json}");
        return Ok(());
    }
    print_targets(&figures);
    print_variants(&figures)?;
    print_peers(&figures)
}

fn print_targets(figures: &Figures) {
    println!(
        "Instructions are not cycles: exception entry counts 0, and a push of any length 1.\n"
    );
    println!(
        "{:24}{:>8}{:>8}{:>8}{:>7}  peer (published)",
        "row", "emb", "target", "peer", "ratio"
    );
    for &(row, target, peer) in TARGETS {
        let ours = figures[row];
        let peer = peer.map_or(String::new(), |(name, theirs)| {
            format!("{theirs:8}{:6.1}x  {name}", theirs / ours)
        });
        let verdict = if ours > target { "  MISSED" } else { "" };
        println!("{row:24}{ours:8.1}{target:8}{peer}{verdict}");
    }
    println!();
    for (row, ours) in figures {
        if !TARGETS.iter().any(|target| target.0 == row) {
            println!("{row:24}{ours:8.1}");
        }
    }
}

fn print_variants(figures: &Figures) -> Result<()> {
    let checked = figures::costs(|firmware| firmware.checked(true))?;
    let systick = figures::costs(|firmware| firmware.features(&["systick"]))?;
    println!(
        "\n{:24}{:>8}{:>8}{:>8}",
        "row", "release", "checked", "SysTick"
    );
    for &(row, ..) in TARGETS
        .iter()
        .filter(|target| checked.contains_key(target.0))
    {
        println!(
            "{row:24}{:8.1}{:8.1}{:8.1}",
            figures[row], checked[row], systick[row]
        );
    }
    Ok(())
}

fn print_budgets() -> Result<()> {
    const ROWS: [&str; 4] = [
        "notify_pingpong",
        "sem_pingpong",
        "isr_to_thread",
        "isr_to_work",
    ];
    println!("Instructions, untraced / traced. A round of ping-pong has two switches.\n");
    let heading = ROWS.map(|row| format!("{row:>17}")).concat();
    println!("{:26}{heading}", "build");
    for (name, settings) in [
        ("neither", &[][..]),
        ("accounting", &["EMB_ACCOUNTING"]),
        ("budgets, none declared", &["EMB_BUDGETS"]),
        ("a budget on each thread", &["EMB_BUDGETS", "BENCH_BUDGET"]),
        ("each thread in a share", &["EMB_BUDGETS", "BENCH_SHARE"]),
    ] {
        let set = |firmware: Firmware, name: &&str| firmware.env(name, "1");
        let costs = figures::costs(|firmware| settings.iter().fold(firmware, set))?;
        let cell = |row| {
            format!(
                "{:11.0} /{:4.0}",
                costs[row],
                costs[&format!("{row}_traced")]
            )
        };
        println!("{name:26}{}", ROWS.map(cell).concat());
    }
    Ok(())
}

fn print_peers(figures: &Figures) -> Result<()> {
    const ROWS: [&str; 3] = ["event_a", "event_b", "event_c"];
    println!(
        "\n{:24}{:>16}{:>16}{:>16}",
        "peer (measured now)", ROWS[0], ROWS[1], ROWS[2]
    );
    for peer in ["defmt-rtt", "rtt-target", "systemview"] {
        let firmware = Firmware::new(peer)
            .workspace("tests/perf/peers")
            .features(&[peer]);
        if peer == "systemview"
            && let Err(error) = firmware.build()
        {
            println!("{peer:24}not built: it needs gcc-arm-none-eabi, libnewlib-dev and clang");
            eprintln!("{error}");
            continue;
        }
        let cells = run::rows(&firmware)?
            .into_iter()
            .map(|row| format!("{:9.1}{:6.1}x", row.mean, row.mean / figures[&row.name]));
        println!("{peer:24}{}", cells.collect::<String>());
    }
    Ok(())
}

fn print_wide() -> Result<()> {
    let mut table: BTreeMap<usize, (String, String)> = BTreeMap::new();
    let mut heading = String::new();
    for (core, machine) in [("M3", Machine::Mps2An385), ("M0", Machine::Microbit)] {
        for level in ["3", "s"] {
            let firmware = Firmware::new("bench-wide")
                .machine(machine)
                .opt_level(level)
                .env("ON_AN385", "1");
            let (plain, traced) = (
                run::rows(&firmware.clone().untraced())?,
                run::traced_rows(&firmware)?,
            );
            heading += &format!("{:>14}", format!("{core} -O{level}"));
            for (index, (plain, traced)) in plain.into_iter().zip(traced).enumerate() {
                table.entry(index).or_insert((plain.name, String::new())).1 +=
                    &format!("{:8.0} /{:4.0}", plain.mean, traced.mean);
            }
        }
    }
    println!(
        "Instructions, untraced / traced. A loaded row has 64 threads and 100 armed timers.\n"
    );
    println!("{:34}{heading}", "operation");
    for (name, cells) in table.into_values() {
        println!("{name:34}{cells}");
    }
    Ok(())
}
