//! A target as a listing sees it: memory, and registers if it is stopped.

use anyhow::Result;
use emb_decoder::elf::Registers;
use emb_decoder::memory::{Memory, MemoryError};
use emb_link::Target;
use emb_link::cortex_m::{Core, Register, State};
use emb_link::gdb::Client;

/// A probe, a GDB server, a debugger or a dump.
pub trait Debuggee: Memory {
    /// The registers of a stopped core, as far as they are known. `None` if it is running.
    fn registers(&mut self) -> Result<Option<Registers>>;

    /// What a copy of RAM says of its build. A live target's flash is asked instead.
    fn origin(&self) -> Origin {
        Origin::Live
    }

    /// Whether the core is known to have been reset since a kernel last started on it.
    fn has_been_reset(&mut self) -> bool {
        false
    }

    /// What the user should know about this source, whatever is listed.
    fn caveat(&self) -> Option<String> {
        None
    }
}

/// How to tell which build a debuggee runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// By its flash.
    Live,
    /// A dump states it.
    Build(u32),
    /// A raw RAM image has only what the kernel keeps there.
    Unknown,
}

impl Debuggee for Client<'_> {
    fn registers(&mut self) -> Result<Option<Registers>> {
        let values = self.core_registers()?;
        Ok(Some(Registers::by_name(|name| values.get(name).copied())))
    }
}

/// A target behind a probe.
pub struct Probed<'a>(pub &'a mut dyn Target);

impl Probed<'_> {
    /// Runs `look` with the core halted, and leaves it as it was found.
    pub(crate) fn while_halted<T>(
        &mut self,
        look: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let paused = Core::new(self.0).pause()?;
        let seen = look(self);
        Core::new(self.0).unpause(paused)?;
        seen
    }
}

impl Memory for Probed<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.0.read(address, bytes)
    }
}

impl Debuggee for Probed<'_> {
    fn has_been_reset(&mut self) -> bool {
        Core::new(self.0).pendsv_is_as_reset().unwrap_or(false)
    }

    fn registers(&mut self) -> Result<Option<Registers>> {
        let mut core = Core::new(self.0);
        if core.state()? != State::Halted {
            return Ok(None);
        }
        let mut registers = Registers {
            xpsr: Some(core.register(Register::XPSR)?),
            // No thread's stack pointer is zero, but a probe that cannot read it may say so.
            psp: Some(core.register(Register::PSP)?).filter(|&psp| psp != 0),
            ..Registers::default()
        };
        for (selector, value) in (0..).zip(&mut registers.core) {
            *value = Some(core.register(Register(selector))?);
        }
        Ok(Some(registers))
    }
}
