//! Standard output and standard error. Styles reach only a terminal, and follow `NO_COLOR`.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;

const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const CANNOT_WRITE: &str = "cannot write to standard output";

/// Prints a command's answer.
pub fn text(text: impl Display) -> Result<()> {
    (anstream::stdout().write_all(text.to_string().as_bytes())).context(CANNOT_WRITE)
}

/// Prints a command's answer as JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    writeln!(io::stdout(), "{json}").context(CANNOT_WRITE)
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
