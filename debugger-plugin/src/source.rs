//! The options that say where stand-alone `embdbg` reads from.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use emb_decoder::elf::Elf;
use emb_link::ProbeArgs;
use emb_link::gdb::Client;

use crate::debuggee::{Debuggee, Probed};
use crate::dump::Dump;
use crate::interrupt::{self, Interruptible};
use crate::listing::parse_address;

/// A firmware, and where it runs or ran. A probe is the default.
#[derive(Clone, Debug, clap::Args)]
pub struct Source {
    /// The firmware's ELF file
    #[arg(value_name = "ELF")]
    pub elf: PathBuf,
    /// Read through a GDB server, which halts the target meanwhile
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "dump")]
    pub gdb: Option<String>,
    /// Read a file from `embdbg dump`, or a raw image of RAM
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    /// Where a raw image starts [default: the start of the firmware's RAM]
    #[arg(long, value_name = "ADDRESS", requires = "dump", value_parser = address)]
    pub ram_address: Option<u64>,
    /// Halt the core while a probe reads, for one exact moment and the running thread's registers
    #[arg(long, conflicts_with = "dump")]
    pub halt: bool,
    /// Which probe and chip.
    #[command(flatten)]
    pub probe: ProbeArgs,
}

fn address(text: &str) -> Result<u64, &'static str> {
    parse_address(text).ok_or("give an address such as 0x20000000")
}

impl Source {
    /// Connects, runs `look`, and leaves the target running or halted as it was found.
    pub fn look<T>(
        &self,
        elf: &Elf,
        look: impl FnOnce(&mut dyn Debuggee) -> Result<T>,
    ) -> Result<T> {
        if let Some(path) = &self.dump {
            return look(&mut Dump::open(path, elf, self.ram_address)?);
        }
        interrupt::defer()?;
        let look = |target: &mut dyn Debuggee| {
            // Parts of a listing make do without what they cannot read, so it may have ended all the same.
            let seen = look(&mut Interruptible(target));
            ensure!(!interrupt::is_asked(), "interrupted");
            seen
        };
        if let Some(address) = &self.gdb {
            let mut client = Client::connect(address)?;
            let seen = look(&mut client);
            let left = client.leave_as_found();
            return seen.and_then(|seen| Ok(left.map(|()| seen)?));
        }
        let mut link = self.attach()?;
        match self.halt {
            true => Probed(&mut link).while_halted(|target| look(target)),
            false => look(&mut Probed(&mut link)),
        }
    }

    /// Attaches the probe, without halting the target.
    pub fn attach(&self) -> Result<emb_link::ProbeLink> {
        if self.probe.chip.is_none() {
            bail!(
                "no target is given; add --chip NAME for a probe, --gdb HOST:PORT or --dump FILE"
            );
        }
        Ok(self.probe.attach()?)
    }
}
