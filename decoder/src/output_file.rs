//! A file that the user asked for. It appears under its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

/// A file being written. Dropping it unfinished leaves what was there before.
pub struct OutputFile {
    path: PathBuf,
    writer: Box<dyn Write>,
    draft: Option<TempPath>,
}

impl OutputFile {
    /// Starts the file at `path`, or standard output for `-`. A file with something in it is
    /// refused unless `replace`, and one of `inputs` always.
    pub fn create(path: &Path, replace: bool, inputs: &[&Path]) -> Result<Self> {
        let name = path.display();
        let cannot =
            || format!("cannot create {name}; check that its directory exists and is writable");
        let real = fs::canonicalize(path).unwrap_or(path.into());
        let is_it = |input: &&Path| fs::canonicalize(input).is_ok_and(|input| input == real);
        let (writer, draft): (Box<dyn Write>, _) = match fs::metadata(path) {
            _ if path == Path::new("-") => (Box::new(io::stdout()), None),
            Ok(there) if there.is_dir() => bail!("{name} is a directory; pass a file to -o"),
            // A device or a pipe, which cannot be replaced.
            Ok(there) if !there.is_file() => {
                (Box::new(File::create(path).with_context(cannot)?), None)
            }
            Ok(_) if inputs.iter().any(is_it) => {
                bail!("{name} is an input; pass another file to -o")
            }
            Ok(there) if there.len() > 0 && !replace => {
                bail!(crate::capture::CaptureError::Exists { path: path.into() })
            }
            _ => {
                let draft = tempfile::Builder::new()
                    .make_in(real.parent().unwrap_or(&real), |draft| {
                        File::create_new(draft)
                    });
                // The error would name the draft, which the user has never heard of.
                let draft = draft.map_err(|error| io::Error::from(error.kind()));
                let (file, draft) = draft.with_context(cannot)?.into_parts();
                (Box::new(file), Some(draft))
            }
        };
        let path = if draft.is_some() { real } else { path.into() };
        Ok(Self {
            path,
            writer,
            draft,
        })
    }

    /// Appends `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        (self.writer.write_all(bytes)).with_context(|| cannot_write(&self.path))
    }

    /// Gives it its name.
    pub fn finish(mut self) -> Result<()> {
        let flushed = self.writer.flush();
        drop(self.writer);
        let persist = |draft: TempPath| Ok(draft.persist(&self.path)?);
        (flushed.and_then(|()| self.draft.map_or(Ok(()), persist)))
            .with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
