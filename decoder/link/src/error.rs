//! Why a target could not be reached.

use std::error::Error;
use std::fmt;

use emb_decoder::memory::MemoryError;

/// A cause and a next step, which display as a line each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkError {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub advice: String,
}

impl LinkError {
    pub(crate) fn new(cause: impl Into<String>, advice: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            advice: advice.into(),
        }
    }

    /// `what` failed because of `error`, whose innermost source usually says most.
    pub(crate) fn because(what: impl fmt::Display, error: &dyn Error, advice: &str) -> Self {
        Self::new(format!("{what}: {}", root_cause(error)), advice)
    }
}

pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let text = error.to_string();
    text.lines()
        .next()
        .unwrap_or_default()
        .trim_end_matches('.')
        .to_owned()
}

impl fmt::Display for LinkError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}\n{}", self.cause, self.advice)
    }
}

impl Error for LinkError {}

impl From<MemoryError> for LinkError {
    fn from(error: MemoryError) -> Self {
        let advice = match error {
            MemoryError::Unreadable { .. } => "Check that --chip and the ELF are for this board.",
            MemoryError::Link(_) => "Check the probe's cable and the board's power.",
        };
        Self::new(error.to_string(), advice)
    }
}
