//! Checks that the ELF is the build on the target, before any of its names is believed.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use emb_decoder::elf::Elf;
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::snapshot::{Layout, SnapshotError};
use emb_decoder::symbols::Symbols;
use emb_decoder::units::counted;
use emb_trace_format::descriptor::{Entry, Pointer};

use crate::debuggee::{Debuggee, Origin};

/// Refuses another build. Returns false if there was nothing to check against.
pub fn check(elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<bool> {
    check_reach(elf, debuggee)?;
    match debuggee.origin() {
        Origin::Build(id) => elf.check_build(id)?,
        Origin::Unknown => return Ok(elf.layout().recorder().is_some()),
        Origin::Live if !has_same_descriptor(elf, debuggee)? => {
            if let Some(id) = elf.find_other_build(debuggee) {
                elf.check_build(id)?;
            }
            bail!(
                "the target's flash does not hold {} (build {:08x}); pass the ELF that was flashed, or flash this one",
                elf.path().display(),
                elf.build_id().unwrap_or_default(),
            );
        }
        // A traced kernel has summed its image already, which saves reading all of flash.
        Origin::Live if recorded_build(elf.layout(), debuggee) == elf.build_id() => {}
        Origin::Live => elf.check_build(elf.layout().build_id(debuggee)?)?,
    }
    Ok(true)
}

/// Refuses a server that the MPU keeps from the kernel, as it does QEMU's.
pub fn check_reach(elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<()> {
    let layout = elf.layout();
    let partitions = layout.field(
        debuggee,
        layout.pointer(Pointer::Kernel),
        Entry::KernelPartitions,
    );
    if let (Err(MemoryError::Unreadable { .. }), Origin::Live) = (partitions, debuggee.origin()) {
        bail!(
            "the kernel's memory cannot be read, as happens with QEMU's stub while a partition's code runs; stop in privileged code, and list again"
        );
    }
    Ok(())
}

/// Whether the target's kernel is laid out as the ELF says.
pub fn has_same_descriptor(elf: &Elf, memory: &mut dyn Memory) -> Result<bool> {
    match Layout::read(memory, elf.descriptor_address()) {
        Ok(layout) => Ok(layout == *elf.layout()),
        Err(broken @ SnapshotError::Link(_)) => Err(broken.into()),
        Err(_) => Ok(false),
    }
}

/// Whether nothing that is quick to read speaks against the ELF.
pub fn looks_loaded(elf: &Elf, memory: &mut dyn Memory) -> bool {
    let is_other = |id| id != 0 && Some(id) != elf.build_id();
    has_same_descriptor(elf, memory).unwrap_or(true)
        && !recorded_build(elf.layout(), memory).is_some_and(is_other)
}

fn recorded_build(layout: &Layout, memory: &mut dyn Memory) -> Option<u32> {
    let id = layout.field(memory, layout.recorder()?, Entry::RecorderBuildId);
    Some(id.ok()?? as u32)
}

/// The ELF of a build, from a directory or those below it. A copy with debug information wins.
pub fn find_elf(directory: &Path, build: u32) -> Result<Elf> {
    let (mut pending, mut others, mut best) = (vec![directory.to_owned()], 0, None);
    while let Some(path) = pending.pop() {
        // Links to directories are followed only at the top, so there are no cycles.
        let is_directory =
            path == directory || path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_directory {
            pending.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
        } else if is_arm_executable(&path)
            && let Ok(elf) = Elf::open(&path)
        {
            match elf.build_id() == Some(build) {
                true if elf.has_debug_information() => return Ok(elf),
                true => best = Some(elf),
                false => others += 1,
            }
        }
    }
    best.ok_or_else(|| {
        let (directory, others) = (directory.display(), counted(others, "other emb ELF file"));
        anyhow::anyhow!("{directory} holds {others}, but not build {build:08x}, which crashed; add that release's ELF")
    })
}

/// Looks only at the header, since a directory of builds holds gigabytes of other files.
fn is_arm_executable(path: &Path) -> bool {
    let mut header = [0; 20];
    path.is_file()
        && fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut header))
            .is_ok()
        && matches!(header, [0x7f, b'E', b'L', b'F', .., 2, 0, 40, 0])
}
