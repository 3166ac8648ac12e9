//! A file that the user asked for.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

/// A file to be written once its content is complete. A dump may be the only one that a unit gives.
pub struct Output<'a> {
    path: &'a Path,
    replace: bool,
}

impl<'a> Output<'a> {
    /// Refuses an existing file unless told to replace it, before the target is disturbed.
    pub fn new(path: &'a Path, replace: bool) -> Result<Self> {
        ensure!(
            replace || !path.exists(),
            "{} exists; choose another name, or add --force",
            path.display()
        );
        Ok(Self { path, replace })
    }

    /// Writes it.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        let create = if self.replace {
            File::create
        } else {
            File::create_new
        };
        (create(self.path).and_then(|mut file| file.write_all(bytes))).map_err(|cause| {
            anyhow!(
                "cannot write {}: {cause}; check the directory and its free space",
                self.path.display()
            )
        })
    }
}
