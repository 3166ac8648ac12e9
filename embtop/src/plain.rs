//! The modes without a UI: a log for `cargo run`, and a summary at the end.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use emb_decoder::crash::{Crash, read_record};
use emb_decoder::elf::Elf;
use emb_decoder::incident::announce;
use emb_decoder::model::{Incident, Model, Notice, Observer};
use emb_decoder::symbols::printable;
use emb_link::Remote;
use emb_trace_format::crash::Record;
use parking_lot::Mutex;

use crate::options::Options;
use crate::pump::{Flow, Pump};
use crate::state::{State, Window};
use crate::view::{describe, timestamp};

/// The kernel sends its fault event before it has finished writing the crash record.
const RECORD_PATIENCE: Duration = Duration::from_secs(2);
const RECORD_POLL: Duration = Duration::from_millis(20);

/// The lines of log mode that have yet to be printed.
#[derive(Default)]
pub struct Transcript(String);

impl Observer for Transcript {
    fn incident(&mut self, model: &Model, incident: &Incident) {
        if let Some(text) = announce(model, incident) {
            self.0 += &format!("{:>11} -- {text}\n", timestamp(model.now()));
        }
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let (time, text) = match *notice {
            Notice::Log { time, log } => {
                let level = log
                    .level
                    .map(|level| format!("{:5} ", level.to_string().to_uppercase()));
                let source = log.source.as_ref().map(|source| format!("  ({source})"));
                (
                    time,
                    format!(
                        "{}{}{}",
                        level.unwrap_or_default(),
                        log.text,
                        source.unwrap_or_default()
                    ),
                )
            }
            Notice::Boot if model.health().boots == 1 => return,
            _ => match describe(notice, model.health().boots) {
                Some(text) => (Some(model.now()), format!("-- {text}")),
                None => return,
            },
        };
        let time = time.map_or("?".into(), timestamp);
        self.0 += &format!("{time:>11} {}\n", printable(&text));
    }
}

/// Writes a line to standard error, which may have closed.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn print(transcript: &mut Option<Transcript>) -> io::Result<()> {
    let text = transcript
        .as_mut()
        .map(|transcript| std::mem::take(&mut transcript.0));
    io::stdout().write_all(text.unwrap_or_default().as_bytes())
}

pub fn run(
    options: &Options,
    mut pump: Pump<'_>,
    state: &Mutex<State>,
    elf: Option<&Elf>,
    stop: &AtomicBool,
) -> Result<ExitCode> {
    pump.transcript = options.log.then(Transcript::default);
    let (mut problem, mut crash) = (None, None);
    let mut flow = Ok(Flow::Going);
    while matches!(flow, Ok(Flow::Going)) && !stop.load(Ordering::Relaxed) {
        flow = pump.step();
        if print(&mut pump.transcript).is_err() {
            break;
        }
        let mut state = state.lock();
        state.take_news().into_iter().for_each(say);
        if let Some(end) = pump.end_of_link().filter(|_| !stop.load(Ordering::Relaxed)) {
            state.failure.get_or_insert(end);
        } else if state.origin.problem != problem {
            problem.clone_from(&state.origin.problem);
            say(printable(
                problem.as_deref().unwrap_or("The link is working again."),
            ));
        }
        if state.failure.is_some() {
            break;
        }
        if options.log && state.last_fault().is_some() {
            drop(state);
            crash = elf
                .zip(pump.remote())
                .and_then(|(elf, remote)| read_crash(remote, elf));
            break;
        }
    }
    pump.finish();
    flow?;

    let mut state = state.lock();
    state.take_news().into_iter().for_each(say);
    print(&mut pump.transcript)?;
    if options.headless {
        let mut summary = state
            .stats(Window::AllTime)
            .report(state.model())
            .to_string();
        summary.extend(
            state
                .findings()
                .iter()
                .map(|finding| format!("\n{finding}")),
        );
        summary.extend(
            pump.trigger
                .verdict(&state)
                .map(|verdict| format!("\n{verdict}")),
        );
        anstream::stdout().write_all(summary.as_bytes())?;
    }
    for warning in state.model().caveats().into_iter().chain(state.silence()) {
        say(format_args!("warning: {}", printable(&warning)));
    }
    Ok(match state.last_fault().filter(|_| options.log) {
        Some((_, fault)) => {
            say(fault);
            crash
                .iter()
                .for_each(|crash| say(crash.to_string().trim_end()));
            ExitCode::FAILURE
        }
        None => ExitCode::SUCCESS,
    })
}

fn read_crash(mut memory: Remote, elf: &Elf) -> Option<Crash> {
    let start = Instant::now();
    while start.elapsed() < RECORD_PATIENCE {
        let bytes = read_record(&mut memory, elf).unwrap_or_default();
        if let Ok(record) = Record::parse(&bytes) {
            return Some(Crash::from_record(&record, elf));
        }
        std::thread::sleep(RECORD_POLL);
    }
    say(
        "There is no crash record to take a backtrace from; add emb::fault_handlers!() to the firmware.",
    );
    None
}
