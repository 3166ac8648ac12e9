//! `embdbg`: the listings, dumps, the GDB server, and the set-up of GDB and LLDB.
#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use emb_debugger_plugin::dump::{self, Dump};
use emb_debugger_plugin::listing::{self, Listing, Report};
use emb_debugger_plugin::server::{LOOPBACK, Server};
use emb_debugger_plugin::shim::{self, Debugger};
use emb_debugger_plugin::{Source, interrupt};
use emb_decoder::elf::Elf;

const EXAMPLES: &str = "Examples:
  # What is waiting right now? The board keeps running
  embdbg work firmware.elf --chip nRF52840_xxAA
  # Save its RAM, and look at every thread's backtrace later
  embdbg dump firmware.elf --chip nRF52840_xxAA -o unit.embd
  embdbg threads firmware.elf --dump unit.embd --backtrace
  # Read a crash record from the field, with whichever release made it
  embdbg crash releases/ --record upload.bin
  # Get `emb work` and the other listings inside GDB
  embdbg setup gdb";

/// Show what the emb kernel is doing: on a board, at a breakpoint, in a dump or after a crash
#[derive(Parser)]
#[command(name = "embdbg", version, after_help = EXAMPLES)]
enum Command {
    #[command(flatten)]
    List(Listing<Source>),
    /// Save all of the target's RAM, to list it later or elsewhere
    Dump {
        #[command(flatten)]
        source: Source,
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// Replace that file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Serve GDB, with kernel threads and `monitor emb`, from a probe, another server or a dump
    Serve {
        #[command(flatten)]
        source: Source,
        /// The port to listen on; 0 picks a free one
        #[arg(long, default_value_t = 3334)]
        port: u16,
        /// The address to listen on. Whoever can reach it controls the target
        #[arg(long, value_name = "IP", default_value_t = LOOPBACK)]
        listen: IpAddr,
    },
    /// Give GDB or LLDB its `emb` commands, through one line in its init file
    Setup { debugger: Debugger },
    /// Print the script that `setup` installs
    Script,
    /// Print the script that completes embdbg's options in a shell
    #[command(long_flag = "completions")]
    Completions { shell: Shell },
    #[command(hide = true)]
    Shim { elf: PathBuf, words: Vec<String> },
}

fn main() -> ExitCode {
    let Err(error) = run(Command::parse()) else {
        return ExitCode::SUCCESS;
    };
    // The reader has all that it wanted, as `head` does.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("embdbg: {error:#}");
    ExitCode::from(2)
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::List(listing) => print(&list(&listing)?)?,
        Command::Dump {
            mut source,
            output,
            force,
        } => {
            let elf = Elf::open(&source.elf)?;
            let inputs: Vec<_> = source
                .dump
                .iter()
                .chain([&source.elf])
                .map(PathBuf::as_path)
                .collect();
            let mut file = listing::create(&output, force, &inputs)?;
            source.halt = true;
            file.write(&source.look(&elf, |debuggee| dump::take(&elf, debuggee))?)?;
            file.finish()?;
        }
        Command::Serve {
            source,
            port,
            listen,
        } => serve(&source, (listen, port).into())?,
        Command::Setup { debugger } => {
            let home = std::env::home_dir().context("there is no home directory; set HOME")?;
            let init = shim::set_up(debugger, &std::env::current_exe()?, &home)?;
            writeln!(
                io::stdout(),
                "{} now loads the emb commands; try `help emb`",
                init.display()
            )?;
        }
        Command::Script => {
            io::stdout().write_all(shim::script(&std::env::current_exe()?)?.as_bytes())?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "embdbg", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Shim { elf, words } => shim::answer(
            &elf,
            &words,
            &mut io::stdin().lock(),
            &mut io::stdout().lock(),
        )?,
    }
    Ok(())
}

fn list(listing: &Listing<Source>) -> Result<Report> {
    let source = &listing.common().source;
    if let Some(report) = listing.run_offline(&source.elf) {
        return report;
    }
    let elf = Elf::open(&source.elf)?;
    source.look(&elf, |debuggee| listing.run(&elf, debuggee))
}

fn print(report: &Report) -> io::Result<()> {
    io::stdout().write_all(report.output.as_bytes())?;
    report
        .notes
        .iter()
        .try_for_each(|note| writeln!(io::stderr(), "note: {note}"))
}

fn serve(source: &Source, address: SocketAddr) -> Result<()> {
    let elf = Elf::open(&source.elf)?;
    let server = Server::bind(address, elf.clone())?;
    interrupt::defer()?;
    let stop = &interrupt::is_asked;
    let report = &mut |error| eprintln!("embdbg: {error}");
    let announce = || {
        anyhow::Ok(writeln!(
            io::stdout(),
            "listening for GDB: target extended-remote {}",
            server.address()?
        )?)
    };
    match (&source.dump, &source.gdb) {
        (Some(path), _) => {
            let mut dump = Dump::open(path, &elf, source.ram_address)?;
            emb_debugger_plugin::check_build(&elf, &mut dump)?;
            announce()?;
            server.serve_dump(&dump, stop, report)
        }
        (_, Some(upstream)) => {
            announce()?;
            server.serve_in_front_of(upstream, stop, report)
        }
        _ => {
            let mut link = source.attach()?;
            announce()?;
            server.serve_target(&mut link, stop, report)
        }
    }
}
