//! Checks a set-up from the probe to the trace, and says what to change.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::model::ClockFault;
use emb_decoder::session::Session;
use emb_decoder::symbols::{NoSymbols, Symbols};
use emb_trace_format::descriptor::Pointer;

use crate::rtt::TraceRing;
use crate::{Condition, LinkArgs, LinkError, Live, ProbeArgs, Source, Startup, Watcher};

/// The longest that a slow probe may take over the first snapshot and the backlog.
const JOIN: Duration = Duration::from_secs(20);
/// How long the trace is watched.
const WATCH: Duration = Duration::from_secs(2);
/// The first of that is left out of rates, since what arrives then may be old.
const SETTLE: Duration = Duration::from_millis(300);
/// The clock may differ from the host's by this share. Delays on the link account for some.
const CLOCK_TOLERANCE: f64 = 0.1;

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// All is well.
    Passed,
    /// It could not be measured, or is close to a limit.
    Unsure,
    /// Something must change.
    Failed,
}

/// One finding of [`doctor`]. It displays as a line, with a second for any advice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// What was checked.
    pub subject: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// What was found.
    pub finding: String,
    /// What to change; empty if nothing.
    pub advice: String,
}

impl Check {
    /// Whether something must change.
    pub fn failed(&self) -> bool {
        self.verdict == Verdict::Failed
    }

    fn new(
        subject: &'static str,
        verdict: Verdict,
        finding: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            subject,
            verdict,
            finding: finding.into(),
            advice: advice.into(),
        }
    }

    fn pass(subject: &'static str, finding: impl Into<String>) -> Self {
        Self::new(subject, Verdict::Passed, finding, "")
    }

    fn fail(subject: &'static str, error: impl Into<LinkError>) -> Self {
        let LinkError { cause, advice } = error.into();
        Self::new(subject, Verdict::Failed, cause, advice)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Passed => "ok",
            Verdict::Unsure => "?",
            Verdict::Failed => "FAIL",
        };
        write!(
            formatter,
            "{verdict:<5}{:<11}{}",
            self.subject, self.finding
        )?;
        if !self.advice.is_empty() {
            write!(formatter, "\n{:16}{}", "", self.advice)?;
        }
        Ok(())
    }
}

/// Checks each step in turn, up to the first that the rest depend on and that fails. It takes a
/// few seconds, consumes that much of the trace, and never halts, resets or flashes the target.
pub fn doctor(arguments: &LinkArgs, elf: Option<&Elf>) -> Vec<Check> {
    let mut checks = Vec::from_iter(
        elf.map(|elf| check_mutexes(&std::fs::read(elf.path()).unwrap_or_default())),
    );
    if let Err(failure) = check_link(arguments, elf, &mut checks) {
        checks.push(failure);
    }
    checks
}

/// Inlining leaves no symbol. What remains is the type in debug information, and its panic message.
fn check_mutexes(file: &[u8]) -> Check {
    let traces = [
        "thread_mode::ThreadModeRawMutex",
        "ThreadModeMutex can only be ",
    ];
    match traces
        .into_iter()
        .find(|text| memchr::memmem::find(file, text.as_bytes()).is_some())
    {
        None => Check::pass("mutexes", "no use of ThreadModeRawMutex"),
        Some(_) => Check::new(
            "mutexes",
            Verdict::Failed,
            "the firmware uses Embassy's ThreadModeRawMutex, which excludes nothing once threads preempt each other",
            "Use CriticalSectionRawMutex.",
        ),
    }
}

fn check_link(
    arguments: &LinkArgs,
    elf: Option<&Elf>,
    checks: &mut Vec<Check>,
) -> Result<(), Check> {
    let probe = ProbeArgs {
        connect_under_reset: false,
        ..arguments.probe.clone()
    };
    let mut capacity = arguments
        .serial
        .as_ref()
        .map(|_| f64::from(arguments.baud) / 10.0);
    if !arguments.is_passive() {
        let chosen = probe
            .choose_probe()
            .map_err(|error| Check::fail("probe", error))?;
        checks.push(Check::pass(
            "probe",
            format!("{chosen}, with permission to open it"),
        ));
        let mut link = probe.attach().map_err(|error| Check::fail("chip", error))?;
        checks.push(Check::pass(
            "chip",
            format!("{} answers at {} kHz", link.chip(), link.speed_khz()),
        ));
        if let Some(elf) = elf {
            let mut watcher = Watcher::new(elf).map_err(|error| Check::fail("firmware", error))?;
            watcher
                .check_firmware(&mut link)
                .map_err(|error| Check::fail("build id", error))?;
            capacity =
                measure_capacity(&mut link, elf).map_err(|error| Check::fail("chip", error))?;
        }
    }
    let source = match arguments
        .source(elf)
        .map_err(|error| Check::fail("firmware", error))?
    {
        Source::Probe { elf, .. } => Source::Probe {
            probe,
            elf,
            startup: Startup::Attach,
        },
        passive => passive,
    };
    let live = Live::start(source, &mut |_| {}).map_err(|error| Check::fail("link", error))?;
    let seen = watch(&live, !arguments.is_passive());
    let condition = live.status().condition;
    if !condition.is_healthy() {
        return Err(Check::new(
            "trace",
            Verdict::Failed,
            condition.to_string(),
            "",
        ));
    }

    let (boot, health) = (seen.session.model().boot(), seen.session.model().health());
    let running = (health.boots > 0).then_some(boot.build_id);
    checks.push(match (running, elf.and_then(Symbols::build_id)) {
        (Some(running), Some(built)) if running != built => {
            let finding =
                format!("the ELF is build {built:08x}, but the target runs build {running:08x}");
            Check::new(
                "build id",
                Verdict::Failed,
                finding,
                "Pass the ELF that was flashed.",
            )
        }
        (Some(running), Some(_)) => {
            Check::pass("build id", format!("{running:08x}, as in the ELF"))
        }
        _ => Check::new(
            "build id",
            Verdict::Unsure,
            "not compared",
            "This needs the ELF and some trace.",
        ),
    });
    let ring_bytes = Some(boot.ring_bytes).filter(|&bytes| bytes > 0);
    checks.push(
        match ring_bytes.filter(|_| condition == Condition::Flowing) {
            Some(bytes) => {
                Check::pass("trace", format!("arriving through a ring of {bytes} bytes"))
            }
            None => Check::pass("trace", "connected; the firmware is quiet"),
        },
    );
    checks.push(match health.clock_fault {
        Some(ClockFault::Stopped) => stopped_clock(),
        _ => check_clock(&seen.times),
    });
    checks.push(check_bandwidth(
        seen.live_bytes as f64 / (WATCH - SETTLE).as_secs_f64(),
        capacity,
        (health.overflows > 0)
            .then_some(1.0)
            .or(live.status().fullness),
    ));
    Ok(())
}

/// The bytes a second that the probe can take from this ring. While one half of it is being read
/// the other must hold what comes, and each pass also reads and writes the offsets.
fn measure_capacity(memory: &mut dyn Memory, elf: &Elf) -> Result<Option<f64>, MemoryError> {
    const PASSES: u32 = 8;
    let Some(Ok(ring)) = elf
        .rtt_address()
        .map(|address| TraceRing::find(memory, address))
        .transpose()?
    else {
        return Ok(None);
    };
    let mut half = vec![0; (ring.size as usize / 2).min(8 << 10)];
    let start = Instant::now();
    for _ in 0..PASSES {
        memory.read(elf.layout().pointer(Pointer::Kernel), &mut [0; 72])?;
        memory.read(ring.buffer.into(), &mut half)?;
        memory.read(ring.buffer.into(), &mut [0; 4])?;
    }
    Ok(Some(
        half.len() as f64 * f64::from(PASSES) / start.elapsed().as_secs_f64(),
    ))
}

struct Seen {
    session: Session,
    /// The host's time and the target's, in seconds.
    times: Vec<(f64, f64)>,
    live_bytes: usize,
}

/// Watches the present. A link that tells when its backlog ends is first given time to get there.
fn watch(live: &Live, marks_backlog: bool) -> Seen {
    let mut seen = Seen {
        session: Session::new(Arc::new(NoSymbols)),
        times: Vec::new(),
        live_bytes: 0,
    };
    let start = Instant::now();
    while marks_backlog && start.elapsed() < JOIN && live.status().condition.is_healthy() {
        let Some(input) = live.recv_timeout(SETTLE) else {
            continue;
        };
        seen.session.feed(&input, &mut ());
        if input == Input::EndOfBacklog {
            break;
        }
    }

    let start = Instant::now();
    while let Some(left) = WATCH.checked_sub(start.elapsed()) {
        let Some(input) = live.recv_timeout(left) else {
            continue;
        };
        let before = seen.session.model().now();
        seen.session.feed(&input, &mut ());
        let now = seen.session.model().now();
        match input {
            Input::Reset | Input::Attached(_) | Input::Resumed => seen.times.clear(),
            _ if start.elapsed() < SETTLE => {}
            Input::Trace(bytes) => {
                seen.live_bytes += bytes.len();
                if now != before {
                    seen.times
                        .push((start.elapsed().as_secs_f64(), now as f64 / 1e9));
                }
            }
            Input::Snapshot(snapshot) => {
                let time = snapshot.time as f64 / f64::from(snapshot.hz.max(1));
                seen.times.push((start.elapsed().as_secs_f64(), time));
            }
            _ => {}
        }
    }
    seen
}

fn stopped_clock() -> Check {
    let advice = "Enable its counter, and choose one that runs in sleep.";
    Check::new("clock", Verdict::Failed, "has stopped", advice)
}

fn check_clock(times: &[(f64, f64)]) -> Check {
    let ratio = match times {
        [first, .., last] if last.0 - first.0 > 0.5 => (last.1 - first.1) / (last.0 - first.0),
        _ => {
            return Check::new(
                "clock",
                Verdict::Unsure,
                "too little happened to time it",
                "Try again while the firmware is busy.",
            );
        }
    };
    let finding = format!("runs at {ratio:.2} times its declared rate");
    match ratio {
        _ if (ratio - 1.0).abs() <= CLOCK_TOLERANCE => Check::pass("clock", finding),
        ..0.001 => stopped_clock(),
        _ => Check::new(
            "clock",
            Verdict::Failed,
            finding,
            "Give the kernel the frequency that the counter really has.",
        ),
    }
}

fn check_bandwidth(rate: f64, capacity: Option<f64>, fullness: Option<f32>) -> Check {
    let mut finding = format!("the trace takes {:.1} KB/s", rate / 1e3);
    if let Some(capacity) = capacity {
        finding += &format!(" of about {:.0} KB/s", capacity / 1e3);
    }
    let advice = "Enlarge the ring, raise --speed or the baud rate, or record fewer --classes.";
    match (
        capacity.map_or(0.0, |capacity| rate / capacity),
        fullness.unwrap_or(0.0),
    ) {
        (_, 0.95..) => Check::new(
            "bandwidth",
            Verdict::Failed,
            finding + ", and bursts fill the link",
            advice,
        ),
        (0.7.., _) | (_, 0.5..) => Check::new(
            "bandwidth",
            Verdict::Unsure,
            finding + ", with little to spare",
            advice,
        ),
        _ => Check::pass("bandwidth", finding),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_judged_against_the_hosts() {
        let judged = |ratio: f64| check_clock(&[(0.5, 100.0), (2.0, 100.0 + 1.5 * ratio)]);
        assert_eq!(judged(1.02).verdict, Verdict::Passed);
        assert!(judged(0.25).failed() && judged(0.25).finding.contains("0.25 times"));
        assert!(judged(0.0).failed() && judged(0.0).finding.contains("stopped"));
        assert_eq!(check_clock(&[(1.0, 1.0)]).verdict, Verdict::Unsure);
    }

    #[test]
    fn a_full_link_fails_and_a_nearly_full_one_warns() {
        assert_eq!(
            check_bandwidth(10e3, Some(100e3), Some(0.1)).verdict,
            Verdict::Passed
        );
        assert_eq!(
            check_bandwidth(80e3, Some(100e3), Some(0.1)).verdict,
            Verdict::Unsure
        );
        assert_eq!(
            check_bandwidth(10e3, Some(100e3), Some(1.0)).verdict,
            Verdict::Failed
        );
    }
}
