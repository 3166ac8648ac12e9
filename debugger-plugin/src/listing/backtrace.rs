//! A backtrace as the listings show it.

use std::fmt;

use emb_decoder::elf::Backtrace;
use emb_decoder::symbols::SourceLine;
use serde::Serialize;

#[derive(Serialize)]
pub struct Calls {
    frames: Vec<Call>,
    /// Why it stops short of the outermost call.
    cut: Option<&'static str>,
}

#[derive(Serialize)]
struct Call {
    pc: u32,
    function: Option<String>,
    source: Option<String>,
    inlined: bool,
    interrupted: bool,
}

impl From<Backtrace> for Calls {
    fn from(backtrace: Backtrace) -> Self {
        let frames = backtrace.frames.into_iter().map(|frame| Call {
            pc: frame.pc,
            function: frame.function,
            source: frame.source.map(|source| source.to_string()),
            inlined: frame.inlined,
            interrupted: frame.interrupted,
        });
        Self {
            frames: frames.collect(),
            cut: backtrace.cut,
        }
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, call) in self.frames.iter().enumerate() {
            if call.interrupted {
                writeln!(f, "      <exception>")?;
            }
            let function = call.function.as_deref().unwrap_or("??");
            write!(f, "  #{number:<2} {:#010x} {function}", call.pc)?;
            if let Some(source) = &call.source {
                write!(f, " at {source}")?;
            }
            writeln!(f, "{}", if call.inlined { " (inlined)" } else { "" })?;
        }
        match self.cut {
            Some(cause) if self.frames.is_empty() => writeln!(f, "  no backtrace: {cause}"),
            Some(cause) => writeln!(f, "  the backtrace stops: {cause}"),
            None => Ok(()),
        }
    }
}

/// The innermost line of a backtrace that belongs to the application.
pub fn application_line(backtrace: &Backtrace) -> Option<SourceLine> {
    const RUNTIME: [&str; 6] = [
        "emb::",
        "emb_trace_format::",
        "core::",
        "cortex_m::",
        "__rustc::",
        "rust_begin_unwind",
    ];
    let is_runtime = |function: &str| {
        RUNTIME
            .iter()
            .any(|c| function.trim_start_matches(['<', '&']).starts_with(c))
    };
    (backtrace.frames.iter())
        .filter(|frame| {
            frame
                .function
                .as_deref()
                .is_some_and(|function| !is_runtime(function))
        })
        .find_map(|frame| frame.source.clone())
}
