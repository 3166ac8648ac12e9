//! `cargo board`: a firmware on QEMU behind the virtual probe.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use emb_board::{Fault, Firmware, Machine, Profile, Qemu};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Runs a firmware on QEMU behind a virtual debug probe, until interrupted.
#[derive(Parser)]
#[command(name = "cargo board", bin_name = "cargo board")]
struct Arguments {
    /// A scenario, or any other binary of tests/firmware or tests/isolation/firmware
    #[arg(default_value = "uart")]
    scenario: String,
    /// Where the probe listens [default: in a temporary directory]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The board to emulate [default: mps2-an385, or mps2-an505 for partitions]
    #[arg(long, value_enum)]
    machine: Option<Machine>,
    /// The kernel's profile [default: base]
    #[arg(long, value_enum)]
    profile: Option<Profile>,
    /// Build the kernel with its misuse checks
    #[arg(long)]
    checked: bool,
    /// Add this to every round trip; a USB probe takes about 1000
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 0)]
    delay: u64,
    /// Also serve OpenOCD, and print the command that attaches it
    #[arg(long)]
    openocd: bool,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        scenario,
        machine,
        profile,
        ..
    } = &arguments;
    let firmware = if Firmware::is_partitioned(scenario) {
        ensure!(
            matches!((machine, profile), (None | Some(Machine::Mps2An505), None)),
            "{scenario} needs mps2-an505 and the isolated profile; leave out --machine and --profile"
        );
        Firmware::partitioned(scenario)
    } else {
        (Firmware::new(scenario).machine(machine.unwrap_or_default()))
            .profile(profile.unwrap_or(Profile::Base))
    };
    eprintln!("Building {scenario}");
    let image = firmware.checked(arguments.checked).build()?;

    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let board = Qemu::new(&image).start()?;
    let mut probe = match &arguments.socket {
        Some(socket) => board.probe_at(socket)?,
        None => board.probe()?,
    };
    probe.inject(Fault::Delay(Duration::from_micros(arguments.delay)))?;
    if arguments.openocd {
        eprintln!(
            "OpenOCD attaches with: openocd -c {}",
            quoted(&probe.openocd_commands()?)
        );
    }
    eprintln!(
        "QEMU's GDB stub is at {}. Ctrl-C stops the board. To watch it:",
        board.gdb_address()
    );
    println!(
        "embtop {} --chip {} --probe {}",
        quoted(&image.elf.to_string_lossy()),
        board.chip(),
        quoted(&probe.selector())
    );

    let mut shown = 0;
    loop {
        std::thread::sleep(Duration::from_millis(50));
        // Ctrl-C reaches QEMU too, so its exit is looked at first and believed last.
        let exit_code = board.exit_code()?;
        if interrupted.load(Ordering::Relaxed) {
            return Ok(());
        }
        let output = board.output();
        eprint!("{}", output.get(shown..).unwrap_or_default());
        shown = output.len();
        match exit_code {
            Some(0) => return Ok(()),
            Some(code) => bail!("the firmware ended with status {code}"),
            None => {}
        }
    }
}

/// One word for a POSIX shell.
fn quoted(text: &str) -> String {
    if text
        .chars()
        .all(|letter| letter.is_alphanumeric() || "/:._-+".contains(letter))
    {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
