//! The Cortex-M debug registers, which QEMU lacks, built on its GDB stub.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, ensure};

use super::{Activity, Log};
use crate::Machine;
use crate::bus::Bus;
use crate::stub::Stub;

const DFSR: u32 = 0xE000_ED30;
const DHCSR: u32 = 0xE000_EDF0;
const DCRSR: u32 = 0xE000_EDF4;
const DCRDR: u32 = 0xE000_EDF8;
const DEMCR: u32 = 0xE000_EDFC;
const DWT_CTRL: u32 = 0xE000_1000;
const DWT_COMP0: u32 = 0xE000_1020;
const FP_CTRL: u32 = 0xE000_2000;
const FP_COMP0: u32 = 0xE000_2008;
const BREAKPOINTS: u32 = 6;
const WATCHPOINTS: u32 = 4;

const C_DEBUGEN: u32 = 1;
const C_HALT: u32 = 1 << 1;
const C_STEP: u32 = 1 << 2;
const S_REGRDY: u32 = 1 << 16;
const S_HALT: u32 = 1 << 17;
const S_RETIRE_ST: u32 = 1 << 24;
const S_RESET_ST: u32 = 1 << 25;
const VC_CORERESET: u32 = 1;
const TRCENA: u32 = 1 << 24;

// Reasons for a halt, in DFSR.
const HALTED: u32 = 1;
const BKPT: u32 = 1 << 1;
const DWTTRAP: u32 = 1 << 2;
const VCATCH: u32 = 1 << 3;

// The stub's register numbers.
const LR: u32 = 14;
const PC: u32 = 15;
const XPSR: u32 = 25;
const D0: u32 = 26;
const FPSCR: u32 = 42;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Halted,
    InReset,
}

pub(super) struct Core {
    machine: Machine,
    bus: Bus,
    stub_address: SocketAddr,
    /// Connecting halts the core, so it waits until a halt is wanted.
    stub: Option<Stub>,
    state: State,
    was_reset: bool,
    /// The registers that only hold what was written.
    registers: BTreeMap<u32, u32>,
    /// Breakpoints and watchpoints set in QEMU, as the arguments of a `Z` packet.
    traps: Vec<String>,
}

impl Core {
    pub(super) fn new(machine: Machine, bus: Bus, stub_address: SocketAddr, paused: bool) -> Self {
        Self {
            machine,
            bus,
            stub_address,
            stub: None,
            state: if paused {
                State::Halted
            } else {
                State::Running
            },
            was_reset: true,
            registers: BTreeMap::from([(DHCSR, if paused { C_DEBUGEN } else { 0 })]),
            traps: Vec::new(),
        }
    }

    pub(super) fn read(&mut self, address: u32) -> Result<u32> {
        Ok(match address {
            DHCSR => self.status()?,
            DWT_CTRL => WATCHPOINTS << 28 | self.stored(DWT_CTRL) & 0x0FFF_FFFF,
            FP_CTRL => u32::from(self.is_v8()) << 28 | BREAKPOINTS << 4 | self.stored(FP_CTRL) & 1,
            _ if is_debug_register(address) => self.stored(address),
            _ => self.bus.read_word(address)?,
        })
    }

    pub(super) fn write(&mut self, address: u32, value: u32, log: &mut Log) -> Result<()> {
        match address {
            DHCSR if value >> 16 == 0xA05F => self.control(value & 0xF, log)?,
            DHCSR => {}
            DCRSR if self.state == State::Halted => self.transfer_register(value)?,
            DFSR => drop(self.registers.insert(DFSR, self.stored(DFSR) & !value)),
            FP_CTRL if value & 2 == 0 => {}
            _ if is_debug_register(address) => drop(self.registers.insert(address, value)),
            _ => self.bus.write(address, &value.to_le_bytes())?,
        }
        Ok(())
    }

    pub(super) fn halt(&mut self) -> Result<()> {
        if self.state == State::Running {
            match &mut self.stub {
                Some(stub) => {
                    let reply = stub.interrupt()?;
                    self.stopped(&reply)?;
                }
                None => {
                    self.stub()?;
                    self.stopped("T02")?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn resume(&mut self) -> Result<()> {
        if self.state != State::Running {
            self.traps = self.wanted_traps()?;
            for trap in self.traps.clone() {
                self.stub()?.command(&format!("Z{trap}"))?;
            }
            self.stub()?.send("c")?;
            self.state = State::Running;
        }
        Ok(())
    }

    pub(super) fn hold_in_reset(&mut self) -> Result<()> {
        let reasons = self.stored(DFSR);
        self.halt()?;
        self.registers.insert(DFSR, reasons);
        self.bus.reset()?;
        self.state = State::InReset;
        self.was_reset = true;
        Ok(())
    }

    pub(super) fn release_reset(&mut self) -> Result<()> {
        if self.state != State::InReset {
            return Ok(());
        }
        if self.stored(DEMCR) & VC_CORERESET != 0 {
            self.enter_debug_state(VCATCH);
            return Ok(());
        }
        self.resume()
    }

    fn is_v8(&self) -> bool {
        self.machine == Machine::Mps2An505
    }

    fn stored(&self, address: u32) -> u32 {
        self.registers.get(&address).copied().unwrap_or(0)
    }

    fn stub(&mut self) -> Result<&mut Stub> {
        let stub = match self.stub.take() {
            Some(stub) => stub,
            None => Stub::connect(self.stub_address)?,
        };
        Ok(self.stub.insert(stub))
    }

    fn status(&mut self) -> Result<u32> {
        if self.state == State::Running
            && let Some(stub) = &mut self.stub
            && let Some(reply) = stub.poll()?
        {
            self.stopped(&reply)?;
        }
        let state = match self.state {
            State::Running => S_RETIRE_ST,
            State::Halted => S_HALT | S_REGRDY | C_HALT,
            State::InReset => S_RESET_ST,
        };
        let reset = if std::mem::take(&mut self.was_reset) {
            S_RESET_ST
        } else {
            0
        };
        Ok(self.stored(DHCSR) & !C_HALT | state | reset)
    }

    fn control(&mut self, bits: u32, log: &mut Log) -> Result<()> {
        self.registers.insert(DHCSR, bits);
        let asks = |bit| bits & C_DEBUGEN != 0 && bits & bit != 0;
        match self.state {
            State::Running if asks(C_HALT) => {
                log.record(Activity::Halted);
                self.halt()?;
            }
            State::Halted if asks(C_HALT) => {}
            State::Halted if asks(C_STEP) => {
                log.record(Activity::Stepped);
                self.wake()?;
                self.stub()?.request("s")?;
                self.enter_debug_state(HALTED);
            }
            State::Halted => {
                log.record(Activity::Resumed);
                self.resume()?;
            }
            State::Running | State::InReset => {}
        }
        Ok(())
    }

    fn stopped(&mut self, reply: &str) -> Result<()> {
        for trap in std::mem::take(&mut self.traps) {
            self.stub()?.command(&format!("z{trap}"))?;
        }
        let reason = if reply.contains("watch") {
            // QEMU stops before the access, and a real core after it.
            self.stub()?.request("s")?;
            DWTTRAP
        } else if reply.starts_with("T05") {
            BKPT
        } else {
            HALTED
        };
        self.enter_debug_state(reason);
        Ok(())
    }

    fn enter_debug_state(&mut self, reason: u32) {
        self.state = State::Halted;
        *self.registers.entry(DFSR).or_default() |= reason;
        *self.registers.entry(DHCSR).or_default() |= C_DEBUGEN;
    }

    /// What the comparators ask for. Changes to them count from the next resume.
    fn wanted_traps(&mut self) -> Result<Vec<String>> {
        let mut traps = Vec::new();
        if self.stored(DHCSR) & C_DEBUGEN == 0 {
            return Ok(traps);
        }
        for unit in 0..BREAKPOINTS {
            let comparator = self.stored(FP_COMP0 + 4 * unit);
            if self.stored(FP_CTRL) & comparator & 1 != 0 {
                let address = match self.is_v8() {
                    true => comparator & !1,
                    false => comparator & 0x1FFF_FFFC | comparator >> 31 << 1,
                };
                traps.push(format!("1,{address:x},2"));
            }
        }
        for unit in (0..WATCHPOINTS).filter(|_| self.stored(DEMCR) & TRCENA != 0) {
            let [address, mask, function] =
                [0, 4, 8].map(|at| self.stored(DWT_COMP0 + 16 * unit + at));
            let (kind, size) = match (self.is_v8(), function & 0xF) {
                (false, 6) | (true, 5) => (2, mask),
                (false, 5) | (true, 6) => (3, mask),
                (false, 7) | (true, 4) => (4, mask),
                _ => continue,
            };
            let size = if self.is_v8() {
                function >> 10 & 3
            } else {
                size & 0x1F
            };
            traps.push(format!("{kind},{address:x},{:x}", 1u32 << size));
        }
        // QEMU faults on a BKPT instruction where a debugged core halts. Flash algorithms return
        // to one, so that much is provided for.
        let return_address = self.word(LR)? & !1;
        if self.machine.ram().contains(&return_address)
            && self.bus.read(return_address, 2)?[1] == 0xBE
        {
            traps.push(format!("1,{return_address:x},2"));
        }
        Ok(traps)
    }

    fn transfer_register(&mut self, selector: u32) -> Result<()> {
        let written = (selector & 1 << 16 != 0).then(|| self.stored(DCRDR));
        let value = match selector & 0x7F {
            number @ 0..=15 => self.access(number, 0, written)?,
            16 => self.access(XPSR, 0, written)?,
            17 => self.access_special(8, written)?,
            18 => self.access_special(9, written)?,
            20 => {
                // PRIMASK, BASEPRI, FAULTMASK and CONTROL, a byte each.
                let mut bytes = [0; 4];
                for (lane, number) in [16, 17, 19, 20].into_iter().enumerate() {
                    let byte = written.map(|value| value.to_le_bytes()[lane].into());
                    bytes[lane] = self.access_special(number, byte)? as u8;
                }
                u32::from_le_bytes(bytes)
            }
            33 => self.access(FPSCR, 0, written)?,
            single @ 64..=95 => {
                self.access(D0 + (single - 64) / 2, single as usize % 2, written)?
            }
            _ => 0,
        };
        self.registers.insert(DCRDR, value);
        Ok(())
    }

    fn word(&mut self, number: u32) -> Result<u32> {
        self.access(number, 0, None)
    }

    /// Reads or writes one 32-bit half of a register of the stub.
    fn access(&mut self, number: u32, half: usize, written: Option<u32>) -> Result<u32> {
        let mut bytes = self.stub()?.register(number)?;
        let Some(word) = bytes.as_chunks_mut().0.get_mut(half) else {
            return Ok(0);
        };
        let Some(value) = written else {
            return Ok(u32::from_le_bytes(*word));
        };
        *word = value.to_le_bytes();
        self.stub()?.set_register(number, &bytes)?;
        Ok(value)
    }

    /// A halt ends a real core's WFI, but QEMU's sleeps on and would never finish a step. A pending
    /// PendSV wakes it, and a step does not take interrupts.
    fn wake(&mut self) -> Result<()> {
        const ICSR: u32 = 0xE000_ED04;
        const SET_PENDSV: u32 = 1 << 28;
        const CLEAR_PENDSV: u32 = 1 << 27;
        const WFI: [u8; 2] = [0x30, 0xBF];
        const NOP: [u16; 2] = [0xBF00; 2];
        let before = self.word(PC)?.wrapping_sub(2);
        let follows_wfi = self.machine.is_mapped(before) && self.bus.read(before, 2)? == WFI;
        if follows_wfi && self.bus.read_word(ICSR)? & SET_PENDSV == 0 {
            ensure!(self.word(XPSR)? & 0x1FF == 0, "cannot wake a handler");
            self.bus.write(ICSR, &SET_PENDSV.to_le_bytes())?;
            self.execute(NOP, 0)?;
            self.bus.write(ICSR, &CLEAR_PENDSV.to_le_bytes())?;
        }
        Ok(())
    }

    /// The stub does not show the special registers, so the core itself runs an MRS or an MSR.
    fn access_special(&mut self, number: u16, written: Option<u32>) -> Result<u32> {
        let instruction = match written {
            Some(_) => [0xF380, 0x8800 | number],
            None => [0xF3EF, 0x8000 | number],
        };
        self.wake()?;
        self.execute(instruction, written.unwrap_or(0))
    }

    /// Where an instruction can be put and run. With partitions the MPU lets the core run only code,
    /// which on that machine is RAM too: the start of the reset handler serves.
    fn scratch(&mut self) -> Result<u32> {
        const RESET_VECTOR: u32 = 0x1000_0004;
        match self.machine {
            Machine::Mps2An505 => Ok(self.bus.read_word(RESET_VECTOR)? & !1),
            _ => Ok(self.machine.ram().start),
        }
    }

    /// Runs one instruction on `argument` in R0, returns what it leaves there, and undoes the rest.
    fn execute(&mut self, instruction: [u16; 2], argument: u32) -> Result<u32> {
        const THUMB_ONLY: u32 = 1 << 24;
        let scratch = self.scratch()?;
        let saved_memory = self.bus.read(scratch, 4)?;
        let saved = [
            (0, self.word(0)?),
            (PC, self.word(PC)?),
            (XPSR, self.word(XPSR)?),
        ];
        self.bus
            .write(scratch, instruction.map(u16::to_le_bytes).as_flattened())?;
        for (register, value) in [(0, argument), (PC, scratch), (XPSR, THUMB_ONLY)] {
            self.access(register, 0, Some(value))?;
        }
        self.stub()?.request("s")?;
        let value = self.word(0)?;
        for (register, value) in saved {
            self.access(register, 0, Some(value))?;
        }
        self.bus.write(scratch, &saved_memory)?;
        Ok(value)
    }
}

fn is_debug_register(address: u32) -> bool {
    matches!(address, DFSR | DHCSR..=DEMCR | DWT_CTRL..0xE000_3000)
}
