//! Puts the program together, and takes it apart in the right order.

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, bail, ensure};
use emb_debugger_plugin::server::{Background, LOOPBACK};
use emb_decoder::capture::{Reader, Writer};
use emb_link::{Check, doctor, list_probes};
use parking_lot::Mutex;
use signal_hook::consts::signal;

use crate::app::App;
use crate::options::{Options, completions};
use crate::plain::{self, say};
use crate::pump::{Flow, Pump};
use crate::source::{self, Opened, Source};
use crate::state::{Playback, Pulse, State};
use crate::terminal;
use crate::trigger::Trigger;
use crate::view::Look;

const UNUSABLE: u8 = 2;

/// Runs `embtop` with the process's arguments.
pub fn main() -> ExitCode {
    run(Options::from_arguments()).unwrap_or_else(|error| {
        let is_closed_pipe = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("error: {error:#}"));
        ExitCode::from(UNUSABLE)
    })
}

fn run(mut options: Options) -> Result<ExitCode> {
    if let Some(shell) = options.completions {
        io::stdout().write_all(&completions(shell))?;
        return Ok(ExitCode::SUCCESS);
    } else if options.list_probes {
        return probes();
    } else if options.doctor {
        let checks = doctor(&options.link, source::firmware(&options)?.as_ref());
        (checks.iter()).try_for_each(|check| writeln!(io::stdout(), "{check}"))?;
        return Ok(ExitCode::from(
            UNUSABLE * u8::from(checks.iter().any(Check::failed)),
        ));
    }
    // As the runner of `cargo run` or `cargo test` in CI, there is no terminal.
    let is_runner = options.link.flash || options.link.qemu.is_some();
    options.log |= is_runner && !options.headless && !io::stdout().is_terminal();
    // QEMU has no debug registers for our GDB server to use, so that goes in front of its own.
    let mut qemu_stub = None;
    if options.gdb_port.is_some() && options.link.qemu.is_some() {
        let free = TcpListener::bind((LOOPBACK, 0))?.local_addr()?;
        (options.link.qemu_options)
            .extend(["-gdb".into(), format!("tcp:{free},nodelay=on").into()]);
        qemu_stub = Some(free);
    }
    let has_ui = !options.headless && !options.log;
    let budgets = options.budgets.load()?;
    check_outputs(&options)?;
    let Opened {
        source,
        symbols,
        mut origin,
        elf,
    } = Source::open(&options)?;
    ensure!(
        !has_ui || io::stdout().is_terminal(),
        "standard output is not a terminal; pass --headless for a summary, or --log for the logs"
    );

    origin.recording = options.record.is_some();
    let state = Arc::new(Mutex::new(State::new(symbols.clone(), origin)));
    state.lock().playback = match (&source, &options.file) {
        (Source::File(_), Some(path)) if has_ui => {
            measure(path.clone(), Arc::downgrade(&state));
            Some(Playback::new(Some(None)))
        }
        (Source::Demo(_), _) if !options.headless => Some(Playback::new(None)),
        _ => None,
    };
    let trigger = Trigger::new(options.trigger.then(|| options.save_dir.clone()), budgets);
    let mut pump = Pump::new(source, trigger, &state);
    pump.duration = options.duration;
    if let (Some(port), Some(elf), Some(remote)) = (options.gdb_port, &elf, pump.remote()) {
        let address = (LOOPBACK, port).into();
        let server = match qemu_stub {
            Some(stub) => Background::in_front_of(address, elf.clone(), stub),
            None => Background::start(address, elf.clone(), remote),
        }?;
        state.lock().tell(format!(
            "GDB can attach with: target extended-remote {}",
            server.address()
        ));
        pump.gdb = Some(server);
    }
    if let Some(path) = &options.record {
        pump.recorder = Some(Writer::create(path, symbols, options.force)?);
    }

    let stop = stop_on_signals()?;
    let status = match has_ui {
        true => with_ui(&options, pump, &state, &stop),
        false => plain::run(&options, pump, &state, elf.as_ref(), &stop),
    }?;
    match state.lock().failure.take() {
        Some(failure) => bail!(failure),
        None => Ok(status),
    }
}

fn probes() -> Result<ExitCode> {
    let probes = list_probes();
    (probes.iter()).try_for_each(|probe| writeln!(io::stdout(), "{probe}"))?;
    if probes.is_empty() {
        say(
            "No debug probe was found. Plug one in, and check its cable and its driver or udev rule.",
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses now what would fail only after flashing, or hours later.
fn check_outputs(options: &Options) -> Result<()> {
    let directory = &options.save_dir;
    ensure!(
        directory.is_dir(),
        "{} is not a directory; create it, or pass another --save-dir",
        directory.display()
    );
    let Some(record) = options.record.as_deref().filter(|record| record.is_file()) else {
        return Ok(());
    };
    let is_record = |input: &&PathBuf| Path::canonicalize(input).ok() == record.canonicalize().ok();
    ensure!(
        !options
            .file
            .iter()
            .chain(&options.elf)
            .any(|input| is_record(&input)),
        "{} is being read, so it cannot be recorded to; choose another name",
        record.display()
    );
    ensure!(
        options.force,
        emb_decoder::capture::CaptureError::Exists {
            path: record.into()
        }
    );
    Ok(())
}

fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    let signals = [
        Some(signal::SIGINT),
        Some(signal::SIGTERM),
        #[cfg(unix)]
        Some(signal::SIGQUIT),
        // Under nohup neither is a terminal, and a handler would undo its work.
        #[cfg(unix)]
        (io::stdout().is_terminal() || io::stderr().is_terminal()).then_some(signal::SIGHUP),
    ];
    for signal in signals.into_iter().flatten() {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

/// Counts the target time in a capture, while it starts to play.
fn measure(path: PathBuf, state: Weak<Mutex<State>>) {
    std::thread::spawn(move || {
        let mut pulse = Pulse::default();
        // The replay itself reports a bad file, when it gets there.
        let _ = Reader::open(&path, None).and_then(|mut reader| reader.read_all(&mut pulse));
        let state = state.upgrade()?;
        let mut state = state.lock();
        state.playback.as_mut()?.length = Some(Some(pulse.elapsed()));
        state.touch();
        Some(())
    });
}

/// Sets its flag when it goes out of scope, by a panic too.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn with_ui(
    options: &Options,
    mut pump: Pump<'_>,
    state: &Mutex<State>,
    stop: &AtomicBool,
) -> Result<ExitCode> {
    let mut look = Look::from_environment();
    look.ascii |= options.ascii;
    std::thread::scope(|scope| {
        let pumping = scope.spawn(move || {
            let _stop = StopOnDrop(stop);
            let mut flow = Ok(Flow::Going);
            // The screen outlives the end of the trace.
            while matches!(flow, Ok(Flow::Going | Flow::Ended)) && !stop.load(Ordering::Relaxed) {
                flow = pump.step();
            }
            pump.finish();
            flow
        });
        let shown = {
            let _stop = StopOnDrop(stop);
            terminal::show(App::new(look), state, &options.save_dir, stop)
        };
        pumping
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        shown.context("cannot use the terminal")
    })?;
    state.lock().take_news().into_iter().for_each(say);
    Ok(ExitCode::SUCCESS)
}
