//! Ways to decode a trace and look at what comes out.

use std::io::{Cursor, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use emb_decoder::capture::{CaptureError, Reader, Writer};
use emb_decoder::input::Input;
use emb_decoder::listing::{Format, Lines};
use emb_decoder::model::{Health, Model};
use emb_decoder::session::Session;
use emb_decoder::stats::Stats;
use emb_decoder::symbols::Symbols;
use emb_decoder::who::Who;
use serde_json::Value;

/// `quick` in CI, and `long` under `tests/run --long`.
pub fn cases(quick: u64, long: u64) -> u64 {
    match std::env::var_os("EMB_LONG") {
        Some(_) => long,
        None => quick,
    }
}

/// What `decode`, `stats` and `who` give as JSON.
#[derive(Debug, PartialEq)]
pub struct Decoded {
    pub lines: Vec<Value>,
    pub stats: Value,
    pub who: Value,
    pub health: Health,
}

type Observers = (Lines, (Stats, Who));

fn observers() -> Observers {
    (Lines::new(Format::Json), Default::default())
}

impl Decoded {
    fn new((lines, (stats, who)): Observers, model: &Model) -> Self {
        Self {
            lines: json_lines(lines.out.as_bytes()),
            stats: serde_json::to_value(stats.report(model)).unwrap(),
            who: serde_json::to_value(who.report(model)).unwrap(),
            health: *model.health(),
        }
    }

    /// The verified lines of one event.
    pub fn named(&self, event: &str) -> Vec<&Value> {
        let is_it = |line: &&Value| line["event"] == event && line["unverified"] != true;
        self.lines.iter().filter(is_it).collect()
    }

    /// One field of each of them.
    pub fn column(&self, event: &str, field: &str) -> Value {
        (self.named(event).iter().map(|line| line[field].clone())).collect()
    }
}

pub fn json_lines(bytes: &[u8]) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    str::from_utf8(bytes).unwrap().lines().map(parse).collect()
}

/// Decodes as a live view does.
pub fn live(symbols: Arc<dyn Symbols>, inputs: &[Input]) -> Decoded {
    let (mut session, mut observers) = (Session::new(symbols), observers());
    for input in inputs {
        session.feed(input, &mut observers);
    }
    session.finish(&mut observers).unwrap();
    Decoded::new(observers, session.model())
}

pub fn record(symbols: Arc<dyn Symbols>, inputs: &[Input]) -> Vec<u8> {
    let mut writer = Writer::new("memory", Vec::new(), symbols).unwrap();
    for input in inputs {
        writer.write(input).unwrap();
    }
    writer.into_inner()
}

pub fn read(mut reader: Reader) -> Result<Decoded, CaptureError> {
    let mut observers = observers();
    let session = reader.read_all(&mut observers)?;
    Ok(Decoded::new(observers, session.model()))
}

/// Decodes a capture or raw bytes, with no ELF.
pub fn decode(bytes: &[u8]) -> Result<Decoded, CaptureError> {
    read(Reader::new("it", Cursor::new(bytes.to_vec()), None))
}

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 0, "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Checks for status 2 and one line with the cause, a semicolon and the next step.
    #[track_caller]
    pub fn assert_refused(&self, cause: &str) {
        assert_eq!(self.status, 2, "{}", self.stderr);
        assert_eq!(self.stderr.lines().count(), 1, "{}", self.stderr);
        let (said, next_step) = self.stderr.rsplit_once("; ").expect(&self.stderr);
        assert!(said.contains(cause), "{}", self.stderr);
        assert!(next_step.len() > 5, "{}", self.stderr);
    }
}

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_embtrace"));
    command.args(arguments);
    command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE");
    (command.stdin(Stdio::piped()).stdout(Stdio::piped())).stderr(Stdio::piped());
    command
}

pub fn run(command: &mut Command, stdin: &[u8]) -> Run {
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // A command that refuses its arguments never reads.
        scope.spawn(move || pipe.write_all(stdin).ok());
        child.wait_with_output().unwrap()
    });
    Run {
        status: output.status.code().unwrap(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

pub fn embtrace(arguments: &[&str], stdin: &[u8]) -> Run {
    run(&mut command(arguments), stdin)
}
