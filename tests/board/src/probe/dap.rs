//! An ADIv5 debug port with one AHB access port.

use std::collections::VecDeque;

use anyhow::Result;

use super::{Chip, Fault};

const DPIDR: u32 = 0x2BA0_1477;
const AP_IDR: u32 = 0x2477_0011;
/// In BASE: there is no ROM table.
const NO_ROM_TABLE: u32 = 2;
const POWER_REQUESTS: u32 = 0x5000_0000;
const STICKY_ERROR: u32 = 1 << 5;
const CLEAR_STICKY_ERROR: u32 = 1 << 2;
const DEVICE_ENABLED: u32 = 1 << 6;
const INCREMENT: u32 = 1 << 4;
const PACKED: u32 = 1 << 5;
/// TAR counts within one such page, as on a Cortex-M3 or M4. OpenOCD relies on that for those
/// cores; the architecture promises only 1 KiB.
const PAGE: u32 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Register {
    pub access_port: bool,
    pub offset: u8,
}

pub(super) enum Answer {
    Ok(u32),
    Wait,
    Fault,
}

#[derive(Default)]
pub(super) struct Dap {
    control: u32,
    select: u32,
    sticky_error: bool,
    /// Access port reads are posted: each returns the one before.
    posted: u32,
    csw: u32,
    tar: u32,
    /// Words already fetched for the rest of a run of reads.
    ahead: VecDeque<u32>,
}

impl Dap {
    pub(super) fn posted(&self) -> u32 {
        self.posted
    }

    /// `repeats` tells how many more reads of this register follow at once.
    pub(super) fn read(
        &mut self,
        chip: &mut Chip,
        register: Register,
        repeats: usize,
    ) -> Result<Answer> {
        if (register.access_port || register.offset == 0xC)
            && let Some(refusal) = self.refusal(chip)
        {
            return Ok(refusal);
        }
        if !register.access_port {
            return Ok(Answer::Ok(match register.offset {
                0x0 => DPIDR,
                0x4 if self.select & 0xF == 0 => self.status(),
                0x4 => 0,
                _ => self.posted,
            }));
        }
        let value = match self.access_port_offset(register) {
            Some(0x00) => self.csw | DEVICE_ENABLED,
            Some(0x04) => self.tar,
            Some(0x0C) => self.read_data(chip, repeats)?,
            Some(offset @ 0x10..=0x1C) => {
                let words = chip.read(self.tar & !0xF | offset & 0xC, 1)?;
                self.sticky_error |= words.is_empty();
                words.first().copied().unwrap_or(0)
            }
            Some(0xF8) => NO_ROM_TABLE,
            Some(0xFC) => AP_IDR,
            _ => 0,
        };
        Ok(Answer::Ok(std::mem::replace(&mut self.posted, value)))
    }

    pub(super) fn write(
        &mut self,
        chip: &mut Chip,
        register: Register,
        value: u32,
    ) -> Result<Answer> {
        if !register.access_port {
            match register.offset {
                0x0 => self.sticky_error &= value & CLEAR_STICKY_ERROR == 0,
                0x4 if self.select & 0xF == 0 => {
                    // JTAG has no ABORT bit for this, and clears the flag by writing it.
                    self.sticky_error &= value & STICKY_ERROR == 0;
                    self.control = value & (POWER_REQUESTS | 0xF01);
                }
                0x8 => self.select = value,
                _ => {}
            }
            return Ok(Answer::Ok(0));
        }
        if let Some(refusal) = self.refusal(chip) {
            return Ok(refusal);
        }
        match self.access_port_offset(register) {
            Some(0x00) => self.csw = value & !PACKED,
            Some(0x04) => self.tar = value,
            Some(0x0C) => {
                let lane = (self.tar & 3 & !(self.size() - 1)) as usize;
                let bytes = &value.to_le_bytes()[lane..][..self.size() as usize];
                self.sticky_error |= !chip.write(self.tar & !3 | lane as u32, bytes)?;
                self.advance();
            }
            Some(offset @ 0x10..=0x1C) => {
                let address = self.tar & !0xF | offset & 0xC;
                self.sticky_error |= !chip.write(address, &value.to_le_bytes())?;
            }
            _ => {}
        }
        Ok(Answer::Ok(0))
    }

    fn refusal(&mut self, chip: &Chip) -> Option<Answer> {
        match chip.faults.counted {
            Some((Fault::Wait(_), _)) => return Some(Answer::Wait),
            Some((Fault::BusFault(_), _)) => self.sticky_error = true,
            _ => {}
        }
        self.sticky_error.then_some(Answer::Fault)
    }

    fn status(&self) -> u32 {
        let acknowledged = (self.control & POWER_REQUESTS) << 1;
        self.control | acknowledged | if self.sticky_error { STICKY_ERROR } else { 0 }
    }

    /// The offset within access port 0, unless another is selected.
    fn access_port_offset(&self, register: Register) -> Option<u32> {
        (self.select >> 24 == 0).then_some(self.select & 0xF0 | u32::from(register.offset))
    }

    fn size(&self) -> u32 {
        1 << (self.csw & 7).min(2)
    }

    fn read_data(&mut self, chip: &mut Chip, repeats: usize) -> Result<u32> {
        if self.ahead.is_empty() {
            let is_run = self.csw & INCREMENT != 0 && self.size() == 4;
            let left_in_page = (PAGE - self.tar % PAGE).div_ceil(4) as usize;
            let count = if is_run {
                left_in_page.min(repeats + 1)
            } else {
                1
            };
            self.ahead = chip.read(self.tar & !3, count)?.into();
        }
        self.advance();
        let word = self.ahead.pop_front();
        self.sticky_error |= word.is_none();
        Ok(word.unwrap_or(0))
    }

    fn advance(&mut self) {
        if self.csw & INCREMENT != 0 {
            self.tar = self.tar & !(PAGE - 1) | (self.tar.wrapping_add(self.size()) % PAGE);
        }
    }
}
