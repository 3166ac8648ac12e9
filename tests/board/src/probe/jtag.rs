//! A JTAG debug port behind OpenOCD's `remote_bitbang` protocol, which carries one pin change a
//! byte. OpenOCD 0.12 has no SWD over it.

use std::io::Write;
use std::os::unix::net::UnixStream;

use anyhow::Result;

use super::dap::{Answer, Dap, Register};
use super::{Chip, Shared};

pub(super) const IDCODE: u32 = 0x4BA0_0477;

const SCAN_ABORT: u64 = 0x8;
const SCAN_DEBUG_PORT: u64 = 0xA;
const SCAN_ACCESS_PORT: u64 = 0xB;
const SCAN_IDCODE: u64 = 0xE;

pub(super) fn serve(shared: &Shared, mut stream: UnixStream) -> Result<()> {
    let mut tap = Tap {
        instruction: SCAN_IDCODE,
        ..Tap::default()
    };
    let mut buffer = vec![0; 1 << 16];
    let mut clock = false;
    loop {
        let length = shared.receive(&mut stream, &mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        let mut chip = shared.chip();
        let mut reply = Vec::new();
        for &command in &buffer[..length] {
            match command {
                b'0'..=b'7' => {
                    let [tck, tms, tdi] = [4, 2, 1].map(|pin| command & pin != 0);
                    if tck && !clock {
                        tap.clock(&mut chip, tms, tdi)?;
                    }
                    clock = tck;
                }
                b'R' => reply.push(b'0' + (tap.shift & 1) as u8),
                // The LED and the reset lines.
                _ => {}
            }
        }
        drop(chip);
        stream.write_all(&reply)?;
    }
}

/// The TAP controller's states. The instruction and data columns share theirs.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Reset,
    Idle,
    Select,
    Capture,
    Shift,
    Exit1,
    Pause,
    Exit2,
    Update,
}

#[derive(Default)]
struct Tap {
    dap: Dap,
    state: State,
    in_instruction_column: bool,
    instruction: u64,
    shift: u64,
    width: u32,
    result: u32,
}

impl Tap {
    fn clock(&mut self, chip: &mut Chip, tms: bool, tdi: bool) -> Result<()> {
        use State::*;
        match self.state {
            Capture => (self.shift, self.width) = self.capture(),
            Shift => self.shift = self.shift >> 1 | u64::from(tdi) << (self.width - 1),
            _ => {}
        }
        self.state = match (self.state, tms) {
            (Reset, true) => Reset,
            (Reset | Idle | Update, false) => Idle,
            (Select, true) if self.in_instruction_column => Reset,
            (Idle | Update | Select, true) => {
                self.in_instruction_column = self.state == Select;
                Select
            }
            (Select, false) => Capture,
            (Capture | Shift | Exit2, false) => Shift,
            (Capture | Shift, true) => Exit1,
            (Exit1 | Pause, false) => Pause,
            (Pause, true) => Exit2,
            (Exit1 | Exit2, true) => Update,
        };
        match self.state {
            Reset => self.instruction = SCAN_IDCODE,
            Update if self.in_instruction_column => self.instruction = self.shift,
            Update => self.transfer(chip)?,
            _ => {}
        }
        Ok(())
    }

    fn capture(&self) -> (u64, u32) {
        const ACKNOWLEDGED: u64 = 0b010;
        match self.instruction {
            _ if self.in_instruction_column => (1, 4),
            SCAN_IDCODE => (IDCODE.into(), 32),
            SCAN_ABORT | SCAN_DEBUG_PORT | SCAN_ACCESS_PORT => {
                (u64::from(self.result) << 3 | ACKNOWLEDGED, 35)
            }
            _ => (0, 1),
        }
    }

    /// Over JTAG, every read's result comes with the next scan, and errors show only in CTRL/STAT.
    fn transfer(&mut self, chip: &mut Chip) -> Result<()> {
        if !matches!(self.instruction, SCAN_DEBUG_PORT | SCAN_ACCESS_PORT) {
            return Ok(());
        }
        let access_port = self.instruction == SCAN_ACCESS_PORT;
        let register = Register {
            access_port,
            offset: (self.shift as u8 & 6) << 1,
        };
        if self.shift & 1 == 0 {
            self.dap.write(chip, register, (self.shift >> 3) as u32)?;
        } else if let Answer::Ok(value) = self.dap.read(chip, register, 0)? {
            self.result = if access_port {
                self.dap.posted()
            } else {
                value
            };
        }
        Ok(())
    }
}
