//! Flashing and resetting: the only uses of a probe-rs `Session`, which halts the core.

use std::error::Error;
use std::time::Duration;

use emb_decoder::elf::Elf;
use object::read::elf::{ElfFile32, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection};
use probe_rs::flashing::{self, DownloadOptions, FlashLoader, ProgressEvent, ProgressOperation};
use probe_rs::{MemoryInterface, Permissions, Session};

use super::link::Route;
use crate::cortex_m::Core;
use crate::{LinkError, ProbeArgs, ProbeLink};

/// What to do to the target before watching it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Startup {
    /// Nothing: join it as it runs.
    #[default]
    Attach,
    /// Reset it.
    Reset,
    /// Write the ELF to its flash, then reset it.
    Flash,
}

/// How far flashing has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlashProgress {
    /// "reading", "erasing", "programming" or "verifying".
    pub step: &'static str,
    /// Bytes done in this step.
    pub done: u64,
    /// Bytes in this step; 0 if unknown.
    pub total: u64,
}

impl ProbeArgs {
    /// Does what `startup` says, then attaches. The firmware is running when this returns.
    pub fn start(
        &self,
        startup: Startup,
        elf: &Elf,
        progress: &mut dyn FnMut(FlashProgress),
    ) -> Result<ProbeLink, LinkError> {
        start(self, startup, Some(elf), progress)
    }
}

pub(super) fn start(
    arguments: &ProbeArgs,
    startup: Startup,
    elf: Option<&Elf>,
    progress: &mut dyn FnMut(FlashProgress),
) -> Result<ProbeLink, LinkError> {
    let route = Route::find(arguments)?;
    if startup == Startup::Attach && !arguments.connect_under_reset {
        return ProbeLink::attach(route);
    }
    if startup == Startup::Flash && route.chip.flash_algorithms.is_empty() {
        return Err(LinkError::new(
            format!("probe-rs does not know how to flash a {}", route.chip.name),
            "Give --chip the part's own name, such as nRF52840_xxAA.",
        ));
    }
    let (mut session, speed_khz) = route.with_probe(|probe| {
        // With no permission to erase, a locked chip is refused and not wiped.
        Ok(match arguments.connect_under_reset {
            true => probe.attach_under_reset(route.chip.clone(), Permissions::new())?,
            false => probe.attach(route.chip.clone(), Permissions::new())?,
        })
    })?;
    if let (Startup::Flash, Some(elf)) = (startup, elf) {
        flash(&mut session, elf, progress)?;
    }
    reset(&mut session, elf).map_err(|error| {
        LinkError::because(
            "cannot reset the chip",
            &error,
            "Try --connect-under-reset.",
        )
    })?;
    let mut link = ProbeLink::from_session(route, session, speed_khz)?;
    Core::new(&mut link).resume()?;
    Ok(link)
}

/// Leaves the core halted at its first instruction.
fn reset(session: &mut Session, elf: Option<&Elf>) -> Result<(), probe_rs::Error> {
    let mut core = session.core(0)?;
    core.reset_and_halt(Duration::from_secs(2))?;
    if let Some(block) = elf.and_then(Elf::rtt_address) {
        // The last run's block is still in RAM. Some RAM is off until the firmware enables it, and
        // holds no block to mistake.
        let _ = core.write_word_32(block, 0).and_then(|()| core.flush());
    }
    Ok(())
}

fn flash(
    session: &mut Session,
    elf: &Elf,
    progress: &mut dyn FnMut(FlashProgress),
) -> Result<(), LinkError> {
    let mut steps = ["reading", "erasing", "programming", "verifying"].map(|step| FlashProgress {
        step,
        done: 0,
        total: 0,
    });
    let index = |operation| match operation {
        ProgressOperation::Fill => 0,
        ProgressOperation::Erase => 1,
        ProgressOperation::Program => 2,
        ProgressOperation::Verify => 3,
    };
    let mut options = DownloadOptions::new();
    // Only the sectors that the ELF touches are erased, and the rest of each is written back.
    options.keep_unwritten_bytes = true;
    options.verify = true;
    options.progress = flashing::FlashProgress::new(|event| match event {
        ProgressEvent::AddProgressBar { operation, total } => {
            steps[index(operation)].total += total.unwrap_or(0)
        }
        ProgressEvent::Progress {
            operation, size, ..
        } => {
            let step = &mut steps[index(operation)];
            step.done += size;
            progress(*step);
        }
        _ => {}
    });
    let written = load(session, elf).and_then(|loader| Ok(loader.commit(session, options)?));
    written.map_err(|error| {
        LinkError::because(
            format!("cannot flash {}", elf.path().display()),
            &*error,
            "Check that memory.x and --chip describe the same part.",
        )
    })
}

/// Takes sections and not whole segments: a linker may put the ELF's own headers in a segment that
/// ends where the firmware starts, which is where a bootloader is.
fn load(session: &Session, elf: &Elf) -> Result<FlashLoader, Box<dyn Error>> {
    let bytes = std::fs::read(elf.path())?;
    let file = ElfFile32::<LittleEndian>::parse(&*bytes)?;
    let mut loader = session.target().flash_loader();
    for segment in file.elf_program_headers() {
        let (start, length) = segment.file_range(LittleEndian);
        for section in file.sections() {
            if let Some((offset, size @ 1..)) = section.file_range()
                && segment.p_type(LittleEndian) == object::elf::PT_LOAD
                && start <= offset
                && offset + size <= start + length
            {
                let address = u64::from(segment.p_paddr(LittleEndian)) + offset - start;
                loader.add_data(address, section.data()?)?;
            }
        }
    }
    Ok(loader)
}
