//! Standard output and standard error. Styles reach only a terminal, and follow `NO_COLOR`.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::{Serialize, Serializer};
use serde_json::ser::PrettyFormatter;

const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const CANNOT_WRITE: &str = "cannot write to standard output";

/// Prints a command's answer.
pub fn text(text: impl Display) -> Result<()> {
    let (text, mut stdout) = (text.to_string(), anstream::stdout());
    let mut rest = text.as_str();
    // Dropping styles is slow, and few lines of a long answer have any.
    while let Some(start) = rest.find('\x1b') {
        let end = rest[start..]
            .find('\n')
            .map_or(rest.len(), |end| start + end);
        let (plain, styled) = rest.as_bytes()[..end].split_at(start);
        (io::stdout()
            .write_all(plain)
            .and_then(|()| stdout.write_all(styled)))
        .context(CANNOT_WRITE)?;
        rest = &rest[end..];
    }
    io::stdout()
        .write_all(rest.as_bytes())
        .context(CANNOT_WRITE)
}

/// Prints a command's answer as JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    print_json(|serializer| value.serialize(serializer))
}

/// Prints an answer too long to hold as a JSON array.
pub fn json_array(entries: impl Iterator<Item = impl Serialize>) -> Result<()> {
    print_json(|serializer| serializer.collect_seq(entries))
}

type Printer<'a> = serde_json::Serializer<&'a mut BufWriter<Stdout>, PrettyFormatter<'static>>;

fn print_json(write: impl FnOnce(&mut Printer<'_>) -> serde_json::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout());
    (write(&mut Printer::pretty(&mut stdout)).map_err(io::Error::from))
        .and_then(|()| writeln!(stdout))
        .and_then(|()| stdout.flush())
        .context(CANNOT_WRITE)
}

/// The exit status of a command that has judged: a closed pipe does not turn a failure into a pass.
pub fn with_status(printed: Result<()>, status: u8) -> Result<ExitCode> {
    match printed {
        Err(error) if !is_closed_pipe(&error) => Err(error),
        _ => Ok(status.into()),
    }
}

pub fn warn(message: impl Display) {
    say(WARNING, "warning", message);
}

pub fn fail(message: impl Display) {
    say(ERROR, "error", message);
}

fn say(style: Style, kind: &str, message: impl Display) {
    // There is nowhere to report that standard error is closed.
    let _ = writeln!(anstream::stderr(), "{style}{kind}:{style:#} {message}");
}

/// Whether the reader of standard output has all that it wants.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    (error.chain().filter_map(|cause| cause.downcast_ref()))
        .any(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}
