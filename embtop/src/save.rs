//! Writes a kept stretch of trace as a capture.

use std::path::PathBuf;
use std::sync::Arc;

use emb_decoder::capture::{CaptureError, Writer};
use emb_decoder::input::{Attachment, Input};
use emb_decoder::symbols::{SymbolTable, Symbols};

const MAX_REASON: usize = 60;

/// A stretch of trace with all that it takes to write it.
pub struct Clip {
    pub(crate) reason: String,
    pub(crate) inputs: Vec<Arc<Input>>,
    pub(crate) sees_halts: bool,
    pub(crate) symbols: Arc<dyn Symbols>,
    pub(crate) learned: Vec<Arc<SymbolTable>>,
}

impl Clip {
    /// Writes the first `embtop-REASON-N.embt` that `directory` does not have yet.
    pub fn save(&self, directory: &std::path::Path) -> Result<PathBuf, CaptureError> {
        // The reason may hold a name from the firmware.
        let words = self
            .reason
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let mut reason = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        reason.truncate(MAX_REASON);
        let mut number = 0;
        let (path, mut writer) = loop {
            number += 1;
            let path = directory.join(format!("embtop-{reason}-{number}.embt"));
            match Writer::create(&path, self.symbols.clone(), false) {
                Err(CaptureError::Exists { .. }) => {}
                writer => break (path, writer?),
            }
        };
        for names in &self.learned {
            writer.learn(names)?;
        }
        writer.write(&Input::Attached(Attachment {
            sees_halts: self.sees_halts,
            marks_backlog: false,
        }))?;
        for input in &self.inputs {
            writer.write(input)?;
        }
        Ok(path)
    }
}
