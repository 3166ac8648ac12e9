//! Halting debug of a Cortex-M core, by memory accesses alone.
//!
//! A probe-rs `Session` halts the core when it opens and closes, and wants the probe to itself.
//! This needs only a [`Target`], so a debugger can share the probe with the trace reader. All
//! state is in the core's own registers.

use std::time::{Duration, Instant};

use emb_decoder::memory::MemoryError;

use crate::Target;

const AIRCR: u64 = 0xE000_ED0C;
const DFSR: u64 = 0xE000_ED30;
pub(crate) const DHCSR: u64 = 0xE000_EDF0;
const DCRSR: u64 = 0xE000_EDF4;
const DCRDR: u64 = 0xE000_EDF8;
const DEMCR: u64 = 0xE000_EDFC;
const CPUID: u64 = 0xE000_ED00;
const DWT_CTRL: u64 = 0xE000_1000;
const DWT_COMP0: u64 = 0xE000_1020;
const FP_CTRL: u64 = 0xE000_2000;
const FP_COMP0: u64 = 0xE000_2008;

const DEBUG_KEY: u32 = 0xA05F << 16;
const C_DEBUGEN: u32 = 1;
const C_HALT: u32 = 1 << 1;
const C_STEP: u32 = 1 << 2;
const C_MASKINTS: u32 = 1 << 3;
const S_REGRDY: u32 = 1 << 16;
const S_HALT: u32 = 1 << 17;
const S_SLEEP: u32 = 1 << 18;
const S_LOCKUP: u32 = 1 << 19;
const S_RESET_ST: u32 = 1 << 25;
const VC_CORERESET: u32 = 1;
const TRCENA: u32 = 1 << 24;
const MATCHED: u32 = 1 << 24;

/// A core answers in microseconds. This allows for a slow link to a busy host.
const TIMEOUT: Duration = Duration::from_secs(5);

type Result<T> = std::result::Result<T, MemoryError>;

/// What a core is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Executing instructions.
    Running,
    /// Waiting for an interrupt.
    Sleeping,
    /// Stopped by a fault that it could not handle.
    LockedUp,
    /// In debug state.
    Halted,
}

impl State {
    pub(crate) fn from_dhcsr(status: u32) -> Self {
        match status {
            _ if status & S_HALT != 0 => Self::Halted,
            _ if status & S_LOCKUP != 0 => Self::LockedUp,
            _ if status & S_SLEEP != 0 => Self::Sleeping,
            _ => Self::Running,
        }
    }
}

/// Why a core halted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaltReason {
    /// It was asked to, or finished a step.
    Request,
    /// A hardware breakpoint or a `BKPT` instruction.
    Breakpoint,
    /// A watchpoint, with its address if the core tells.
    Watchpoint(Option<u32>),
    /// A reset or a fault was caught.
    VectorCatch,
}

/// The accesses that a watchpoint stops on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Loads.
    Read,
    /// Stores.
    Write,
    /// Both.
    Any,
}

/// A core register, by its selector in DCRSR. 0 to 15 are R0 to R12, SP, LR and PC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

impl Register {
    /// The stack pointer in use.
    pub const SP: Self = Self(13);
    /// The link register.
    pub const LR: Self = Self(14);
    /// The next instruction.
    pub const PC: Self = Self(15);
    /// Flags and the active exception.
    pub const XPSR: Self = Self(16);
    /// The process stack pointer.
    pub const PSP: Self = Self(18);
    /// PRIMASK, BASEPRI, FAULTMASK and CONTROL, from the lowest byte up.
    pub const SPECIAL: Self = Self(20);
    /// Floating-point status.
    pub const FPSCR: Self = Self(33);

    /// The floating-point register S0 to S31.
    pub const fn single(index: u8) -> Self {
        Self(64 + index)
    }
}

/// How a core was before [`Core::pause`].
#[must_use]
pub struct Paused {
    status: u32,
}

/// The debug registers of the core behind a [`Target`].
pub struct Core<'a> {
    target: &'a mut dyn Target,
}

impl<'a> Core<'a> {
    /// Touches nothing.
    pub fn new(target: &'a mut dyn Target) -> Self {
        Self { target }
    }

    /// What the core is doing now.
    pub fn state(&mut self) -> Result<State> {
        Ok(State::from_dhcsr(self.target.load(DHCSR)?))
    }

    /// Whether the core has floating-point registers.
    pub fn has_fpu(&mut self) -> Result<bool> {
        const MVFR0: u64 = 0xE000_EF40;
        Ok(!self.is_baseline()? && self.target.load(MVFR0)? != 0)
    }

    pub(crate) fn has_data_cache_on(&mut self) -> Result<bool> {
        const CCR: u64 = 0xE000_ED14;
        Ok(self.target.load(CCR)? & 1 << 16 != 0)
    }

    /// The kernel lowers PendSV's priority as it starts, and only a reset puts it back. Armv8-M
    /// has one for each security state, so there this cannot be told.
    pub fn pendsv_is_as_reset(&mut self) -> Result<bool> {
        const SHPR3: u64 = 0xE000_ED20;
        Ok(self.target.load(SHPR3)? >> 16 & 0xFF == 0 && !self.is_v8()?)
    }

    fn is_baseline(&mut self) -> Result<bool> {
        Ok(self.target.load(CPUID)? >> 16 & 0xF == 0xC)
    }

    /// The part number of every older core starts with C. Those of Armv8-M cores vary by maker.
    fn is_v8(&mut self) -> Result<bool> {
        Ok(self.target.load(CPUID)? >> 12 & 0xF != 0xC)
    }

    /// Halts the core, and waits until it has.
    pub fn halt(&mut self) -> Result<()> {
        self.control(C_HALT)?;
        self.wait_for(S_HALT, "halt")
    }

    /// Halts the core for a moment. Pass the result to [`Self::unpause`].
    pub fn pause(&mut self) -> Result<Paused> {
        let status = self.target.load(DHCSR)?;
        if status & S_HALT == 0 {
            self.halt()?;
        }
        Ok(Paused { status })
    }

    /// Leaves the core as [`Self::pause`] found it.
    pub fn unpause(&mut self, Paused { status }: Paused) -> Result<()> {
        if status & S_HALT != 0 {
            return Ok(());
        }
        self.resume()?;
        // With debugging left on, a `bkpt` in a panic handler would halt the core and not fault.
        self.target.store(DHCSR, DEBUG_KEY | status & C_DEBUGEN)
    }

    /// Lets a halted core run. A breakpoint at its PC stops it again at once.
    pub fn resume(&mut self) -> Result<()> {
        self.forget_halt_reason()?;
        self.control(0)
    }

    /// Runs one instruction of a halted core, with interrupts held off.
    pub fn step(&mut self) -> Result<()> {
        self.forget_halt_reason()?;
        // The mask may only change in a write that keeps the core halted.
        self.control(C_HALT | C_MASKINTS)?;
        self.control(C_STEP | C_MASKINTS)?;
        self.wait_for(S_HALT, "step")?;
        self.control(C_HALT)
    }

    /// Why a halted core halted.
    pub fn halt_reason(&mut self) -> Result<HaltReason> {
        let reasons = self.target.load(DFSR)?;
        if reasons & 1 << 2 != 0 {
            for unit in self.watchpoint_units()? {
                if self.target.load(unit + 8)? & MATCHED != 0 {
                    return Ok(HaltReason::Watchpoint(Some(self.target.load(unit)?)));
                }
            }
            return Ok(HaltReason::Watchpoint(None));
        }
        Ok(match reasons {
            _ if reasons & 1 << 1 != 0 => HaltReason::Breakpoint,
            _ if reasons & 1 << 3 != 0 => HaltReason::VectorCatch,
            _ => HaltReason::Request,
        })
    }

    /// Reads a register of a halted core.
    pub fn register(&mut self, register: Register) -> Result<u32> {
        self.target.store(DCRSR, register.0.into())?;
        self.wait_for(S_REGRDY, "give up a register")?;
        self.target.load(DCRDR)
    }

    /// Writes a register of a halted core.
    pub fn set_register(&mut self, register: Register, value: u32) -> Result<()> {
        self.target.store(DCRDR, value)?;
        self.target.store(DCRSR, 1 << 16 | u32::from(register.0))?;
        self.wait_for(S_REGRDY, "take a register")
    }

    /// Resets the chip, and leaves the core halted before its first instruction.
    pub fn reset_and_halt(&mut self) -> Result<()> {
        self.halt()?;
        let monitor = self.target.load(DEMCR)?;
        self.target.store(DEMCR, monitor | VC_CORERESET)?;
        self.forget_halt_reason()?;
        // Some chips reset before they acknowledge the write.
        let _ = self.target.store(AIRCR, 0x05FA_0004);
        let start = Instant::now();
        // The catch is the proof. S_RESET_ST clears when read, and the trace reader reads it too.
        while !self
            .target
            .load(DFSR)
            .is_ok_and(|reasons| reasons & 1 << 3 != 0)
            && !self
                .target
                .load(DHCSR)
                .is_ok_and(|status| status & S_RESET_ST != 0)
        {
            if start.elapsed() > TIMEOUT {
                return Err(MemoryError::Link("the chip did not reset".into()));
            }
        }
        self.wait_for(S_HALT, "halt after its reset")?;
        self.target.store(DEMCR, monitor)
    }

    /// Sets a hardware breakpoint. False means that none is free, or none reaches this address.
    pub fn set_breakpoint(&mut self, address: u32) -> Result<bool> {
        let (units, Some(comparator)) = self.breakpoint_units(address)? else {
            return Ok(false);
        };
        for unit in units {
            if self.target.load(unit)? & 1 == 0 {
                self.target.store(unit, comparator)?;
                self.target.store(FP_CTRL, 0b11)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes a hardware breakpoint. False means that there was none at this address.
    pub fn clear_breakpoint(&mut self, address: u32) -> Result<bool> {
        let (units, comparator) = self.breakpoint_units(address)?;
        for unit in units {
            if Some(self.target.load(unit)?) == comparator {
                self.target.store(unit, 0)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Watches 1, 2 or 4 aligned bytes. False means that no unit is free, or the range is another.
    pub fn set_watchpoint(&mut self, address: u32, length: u32, access: Access) -> Result<bool> {
        if !matches!(length, 1 | 2 | 4) || !address.is_multiple_of(length) {
            return Ok(false);
        }
        let monitor = self.target.load(DEMCR)?;
        self.target.store(DEMCR, monitor | TRCENA)?;
        let is_v8 = self.is_v8()?;
        for unit in self.watchpoint_units()? {
            if self.target.load(unit + 8)? & 0xF != 0 {
                continue;
            }
            self.target.store(unit, address)?;
            let function = if is_v8 {
                const DEBUG_EVENT: u32 = 1 << 4;
                let kind = match access {
                    Access::Any => 4,
                    Access::Write => 5,
                    Access::Read => 6,
                };
                length.ilog2() << 10 | DEBUG_EVENT | kind
            } else {
                self.target.store(unit + 4, length.ilog2())?;
                match access {
                    Access::Read => 5,
                    Access::Write => 6,
                    Access::Any => 7,
                }
            };
            self.target.store(unit + 8, function)?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Removes a watchpoint. False means that there was none at this address.
    pub fn clear_watchpoint(&mut self, address: u32) -> Result<bool> {
        for unit in self.watchpoint_units()? {
            if self.target.load(unit)? == address && self.target.load(unit + 8)? & 0xF != 0 {
                self.target.store(unit + 8, 0)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Ends a debugging session: removes every breakpoint and watchpoint, and lets the core run.
    /// The cycle counter is left alone, as the firmware may be using it.
    pub fn release(&mut self) -> Result<()> {
        for unit in self.breakpoint_units(0)?.0 {
            self.target.store(unit, 0)?;
        }
        if self.target.load(DEMCR)? & TRCENA != 0 {
            for unit in self.watchpoint_units()? {
                self.target.store(unit + 8, 0)?;
            }
        }
        self.resume()?;
        self.target.store(DHCSR, DEBUG_KEY)
    }

    fn control(&mut self, bits: u32) -> Result<()> {
        self.target.store(DHCSR, DEBUG_KEY | C_DEBUGEN | bits)
    }

    fn forget_halt_reason(&mut self) -> Result<()> {
        self.target.store(DFSR, 0x1F)
    }

    fn wait_for(&mut self, bit: u32, what: &str) -> Result<()> {
        let start = Instant::now();
        while self.target.load(DHCSR)? & bit == 0 {
            if start.elapsed() > TIMEOUT {
                return Err(MemoryError::Link(format!("the core did not {what}")));
            }
        }
        Ok(())
    }

    /// The comparators' addresses, and the value that makes one match `address`.
    fn breakpoint_units(&mut self, address: u32) -> Result<(Vec<u64>, Option<u32>)> {
        let control = self.target.load(FP_CTRL)?;
        let count = control >> 4 & 0xF | control >> 8 & 0x70;
        let comparator = match control >> 28 {
            // The first revision reaches only the code region, and matches a chosen half of a word.
            0 if address >= 0x2000_0000 => None,
            0 => Some(1 << (30 + (address >> 1 & 1)) | address & !3 | 1),
            _ => Some(address | 1),
        };
        Ok((
            (0..count)
                .map(|unit| FP_COMP0 + 4 * u64::from(unit))
                .collect(),
            comparator,
        ))
    }

    fn watchpoint_units(&mut self) -> Result<Vec<u64>> {
        let count = self.target.load(DWT_CTRL)? >> 28;
        Ok((0..count)
            .map(|unit| DWT_COMP0 + 16 * u64::from(unit))
            .collect())
    }
}
