//! The calls in progress in one context, and how they are shown.

use std::fmt;

use serde::Serialize;

use super::Registers;
use crate::symbols::SourceLine;

/// One call in a backtrace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Frame {
    /// Where it is executing, or will resume.
    pub pc: u32,
    /// The function's full path, unless `pc` lies outside the firmware.
    pub function: Option<String>,
    /// The line that it has reached.
    #[serde(serialize_with = "as_text")]
    pub source: Option<SourceLine>,
    /// Whether the compiler merged it into the next frame.
    pub inlined: bool,
    /// Whether an exception, whose handler is the frame before, interrupted it.
    pub interrupted: bool,
}

fn as_text<S: serde::Serializer>(
    source: &Option<SourceLine>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    source
        .as_ref()
        .map(SourceLine::to_string)
        .serialize(serializer)
}

/// The calls in progress in one context. It displays as a line for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Backtrace {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why it ends before the outermost call, if it does.
    pub cut: Option<&'static str>,
    /// The registers of each context that an exception interrupted, innermost first.
    #[serde(skip)]
    pub interrupted: Vec<Registers>,
}

impl Backtrace {
    /// Ends it early.
    pub fn cut_by(mut self, cause: &'static str) -> Self {
        self.cut = Some(cause);
        self
    }

    /// The innermost line that belongs to the application, and not to the kernel or the runtime.
    pub fn application_line(&self) -> Option<&SourceLine> {
        self.application_frame()?.source.as_ref()
    }

    pub(super) fn application_frame(&self) -> Option<&Frame> {
        const RUNTIME: [&str; 8] = [
            "emb::",
            "emb_trace_format::",
            "core::",
            "cortex_m::",
            "cortex_m_rt::",
            "defmt::",
            "__rustc::",
            "rust_begin_unwind",
        ];
        let is_runtime = |function: &str| {
            let path = function.trim_start_matches(['<', '&']);
            RUNTIME.iter().any(|name| path.starts_with(name))
        };
        (self.frames.iter())
            .filter(|frame| {
                frame
                    .function
                    .as_deref()
                    .is_some_and(|function| !is_runtime(function))
            })
            .find(|frame| frame.source.is_some())
    }

    /// Drops the calls that a panic made, leaving the one that raised it first. False if there is none.
    pub fn start_at_panic(&mut self) -> bool {
        let panics = |frame: &Frame| {
            frame
                .function
                .as_deref()
                .is_some_and(|f| f.starts_with("core::panicking::"))
        };
        let last = self.frames.iter().rposition(panics);
        last.map(|last| self.frames.drain(..=last)).is_some()
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, frame) in self.frames.iter().enumerate() {
            if frame.interrupted {
                writeln!(f, "      <exception>")?;
            }
            let function = frame.function.as_deref().unwrap_or("??");
            write!(f, "  #{number:<2} {:#010x} {function}", frame.pc)?;
            if let Some(source) = &frame.source {
                write!(f, " at {source}")?;
            }
            writeln!(f, "{}", if frame.inlined { " (inlined)" } else { "" })?;
        }
        match self.cut {
            Some(cause) if self.frames.is_empty() => writeln!(f, "  no backtrace: {cause}"),
            Some(cause) => writeln!(f, "  the backtrace stops: {cause}"),
            None => Ok(()),
        }
    }
}
