//! The chip as the access port sees it: memory, debug registers, and injected faults.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};

use super::core::Core;
use super::{Activity, Fault, Log};
use crate::Machine;
use crate::bus::{AIRCR, Bus, RESET_REQUEST};

const REGISTERS: u32 = 0x4000_0000;
const SYSTEM_REGISTERS: u32 = 0xE000_0000;
/// How much RAM is frozen by [`Fault::OldReads`], and searched for an RTT block.
const RAM_IN_USE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Faults {
    /// A fault, and the round trips that it has left.
    pub counted: Option<(Fault, u32)>,
    pub unplugged: bool,
    old_ram: Vec<u8>,
    delay: Duration,
    held: bool,
}

pub(crate) struct Chip {
    machine: Machine,
    bus: Bus,
    pub(super) core: Core,
    pub(super) faults: Faults,
    pub(super) log: Log,
}

impl Chip {
    pub(crate) fn new(machine: Machine, bus: Bus, stub: SocketAddr, paused: bool) -> Self {
        let core = Core::new(machine, bus.clone(), stub, paused);
        Self {
            machine,
            bus,
            core,
            faults: Faults::default(),
            log: Log::default(),
        }
    }

    /// Reads words within one page. None come back from an address that is not mapped.
    pub(super) fn read(&mut self, address: u32, count: usize) -> Result<Vec<u32>> {
        if !self.machine.is_mapped(address) {
            return Ok(Vec::new());
        }
        if address >= SYSTEM_REGISTERS {
            return (address..)
                .step_by(4)
                .take(count)
                .map(|at| self.core.read(at))
                .collect();
        }
        let ram = self.machine.ram();
        let offset = address.wrapping_sub(ram.start) as usize;
        let bytes = match self.faults.counted {
            Some((Fault::ZeroReads(_), _)) if ram.contains(&address) => vec![0; count * 4],
            Some((Fault::OldReads(_), _)) if offset < self.faults.old_ram.len() => {
                self.faults.old_ram[offset..][..count * 4].to_vec()
            }
            _ => self.bus.read(address, count * 4)?,
        };
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect())
    }

    /// Writes up to a word, and tells whether the address is mapped.
    pub(super) fn write(&mut self, address: u32, bytes: &[u8]) -> Result<bool> {
        if !self.machine.is_mapped(address) {
            return Ok(false);
        }
        let value = bytes
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u32::from(byte));
        if address >= REGISTERS {
            self.log.record(Activity::RegisterWrite { address, value });
        }
        let asleep = matches!(
            self.faults.counted,
            Some((Fault::ZeroReads(_) | Fault::OldReads(_), _))
        );
        if address == AIRCR && value & RESET_REQUEST == RESET_REQUEST {
            self.assert_reset()?;
            self.release_reset()?;
        } else if address >= SYSTEM_REGISTERS {
            self.core.write(address, value, &mut self.log)?;
        } else if !asleep {
            self.bus.write(address, bytes)?;
        }
        Ok(true)
    }

    pub(super) fn assert_reset(&mut self) -> Result<()> {
        self.log.record(Activity::Reset);
        self.core.hold_in_reset()
    }

    pub(super) fn release_reset(&mut self) -> Result<()> {
        self.core.release_reset()
    }

    /// Counts a round trip, and tells how much longer it must take.
    pub(super) fn end_round_trip(&mut self) -> Duration {
        self.log.round_trips += 1;
        let counted = self.faults.counted.filter(|&(_, left)| left > 1);
        self.faults.counted = counted.map(|(fault, left)| (fault, left - 1));
        self.faults.delay
    }

    pub(super) fn inject(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::OldReads(count) => {
                self.faults.old_ram = self.ram()?;
                self.faults.counted = Some((fault, count));
            }
            Fault::ZeroReads(count) | Fault::Wait(count) | Fault::BusFault(count) => {
                self.faults.counted = Some((fault, count));
            }
            Fault::Disconnect => self.faults.unplugged = true,
            Fault::Reset => {
                self.core.hold_in_reset()?;
                self.core.release_reset()?;
            }
            Fault::StaleBlock => {
                self.core.hold_in_reset()?;
                self.faults.held = true;
            }
            Fault::WildReadOffset(value) => self.spoil_read_offsets(value)?,
            Fault::Delay(delay) => self.faults.delay = delay,
        }
        Ok(())
    }

    pub(super) fn heal(&mut self) -> Result<()> {
        if std::mem::take(&mut self.faults).held {
            self.core.release_reset()?;
        }
        Ok(())
    }

    fn ram(&self) -> Result<Vec<u8>> {
        let ram = self.machine.ram();
        self.bus.read(ram.start, ram.len().min(RAM_IN_USE))
    }

    fn spoil_read_offsets(&self, value: u32) -> Result<()> {
        const MAGIC: &[u8] = b"SEGGER RTT\0";
        let offset = self
            .ram()?
            .windows(MAGIC.len())
            .position(|bytes| bytes == MAGIC);
        let block = self.machine.ram().start + offset.context("no RTT block in RAM")? as u32;
        for channel in 0..self.bus.read_word(block + 16)? {
            self.bus
                .write(block + 24 + channel * 24 + 16, &value.to_le_bytes())?;
        }
        Ok(())
    }
}
