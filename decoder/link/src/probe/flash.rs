//! Flashing and resetting: the only uses of a probe-rs `Session`, which halts the core.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use emb_decoder::elf::Elf;
use object::read::elf::{ElfFile32, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection};
use probe_rs::flashing::{self, DownloadOptions, FlashLoader, ProgressEvent, ProgressOperation};
use probe_rs::{MemoryInterface, Permissions, Session};

use super::link::Route;
use crate::cortex_m::Core;
use crate::{Flash, LinkError, ProbeArgs, ProbeLink};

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
    let mut link = restart(route, arguments.connect_under_reset, elf, |session| {
        let (Startup::Flash, Some(elf)) = (startup, elf) else {
            return Ok(());
        };
        let written = load(session, elf).and_then(|loader| flash(session, &loader, progress));
        written.map_err(|error| not_flashed(elf.path().display(), &*error))
    })?;
    Core::new(&mut link).resume()?;
    Ok(link)
}

/// Opens a session for `prepare`, and then leaves the core reset and halted.
fn restart(
    route: Route,
    under_reset: bool,
    elf: Option<&Elf>,
    prepare: impl FnOnce(&mut Session) -> Result<(), LinkError>,
) -> Result<ProbeLink, LinkError> {
    let (mut session, speed_khz) = route.with_probe(|probe| {
        // With no permission to erase, a locked chip is refused and not wiped.
        Ok(match under_reset {
            true => probe.attach_under_reset(route.chip.clone(), Permissions::new())?,
            false => probe.attach(route.chip.clone(), Permissions::new())?,
        })
    })?;
    prepare(&mut session)?;
    reset(&mut session, elf).map_err(|error| {
        LinkError::because(
            "cannot reset the chip",
            &error,
            "Try --connect-under-reset.",
        )
    })?;
    ProbeLink::from_session(route, session, speed_khz)
}

impl Flash for ProbeLink {
    fn regions(&self) -> Vec<Range<u64>> {
        let regions = self.route.chip.memory_map.iter();
        let flash = regions.filter_map(|region| region.as_nvm_region());
        flash
            .filter(|it| !it.is_alias)
            .map(|it| it.range.clone())
            .collect()
    }

    fn program(&mut self, pieces: &[(u64, Vec<u8>)]) -> Result<(), LinkError> {
        let write = |session: &mut Session| {
            let mut loader = session.target().flash_loader();
            for (address, bytes) in pieces {
                loader.add_data(*address, bytes)?;
            }
            flash(session, &loader, &mut |_| {})
        };
        self.disconnect();
        *self = restart(self.route.clone(), false, None, |session| {
            write(session).map_err(|error| not_flashed("the program", &*error))
        })?;
        Ok(())
    }
}

fn not_flashed(what: impl std::fmt::Display, error: &dyn Error) -> LinkError {
    let advice = "Check that memory.x and --chip describe the same part.";
    LinkError::because(format!("cannot flash {what}"), error, advice)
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
    loader: &FlashLoader,
    progress: &mut dyn FnMut(FlashProgress),
) -> Result<(), Box<dyn Error>> {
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
    Ok(loader.commit(session, options)?)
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
