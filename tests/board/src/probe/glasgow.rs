//! The socket protocol of probe-rs's Glasgow driver.
//!
//! Packets are COBS-encoded and end in a zero. The first byte names an endpoint, and the rest
//! continues that endpoint's stream of commands.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Result, bail};

use super::dap::{Answer, Dap, Register};
use super::{Chip, Shared};

const CONTROL: u8 = 0;
const SWD: u8 = 1;
const REFERENCE_CLOCK_HZ: u32 = 24_000_000;

pub(super) fn serve(shared: &Shared, mut stream: UnixStream) -> Result<()> {
    let result = converse(shared, &mut stream);
    // probe-rs spins for ever on an end of file, so fail as USB would: with an error. A packet for
    // an endpoint that does not exist is one. It must be read before the socket closes.
    stream.write_all(&packet(0xFF, &[0]))?;
    let _ = stream.read(&mut [0; 4096]);
    result
}

fn converse(shared: &Shared, stream: &mut UnixStream) -> Result<()> {
    let mut probe = Glasgow::default();
    let mut buffer = vec![0; 1 << 16];
    let mut received = Vec::new();
    loop {
        let length = shared.receive(stream, &mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        received.extend_from_slice(&buffer[..length]);
        let mut chip = shared.chip();
        let mut reply = Vec::new();
        while let Some(end) = received.iter().position(|&byte| byte == 0) {
            let request = cobs::decode_vec(&received[..end]).unwrap_or_default();
            received.drain(..=end);
            reply.extend(probe.handle(&mut chip, &request)?);
        }
        if !reply.is_empty() {
            let delay = chip.end_round_trip();
            drop(chip);
            std::thread::sleep(delay);
            stream.write_all(&reply)?;
        }
    }
}

fn packet(endpoint: u8, data: &[u8]) -> Vec<u8> {
    let mut packet = cobs::encode_vec(&[&[endpoint], data].concat());
    packet.push(0);
    packet
}

#[derive(Default)]
struct Glasgow {
    dap: Dap,
    divisor: [u8; 2],
}

impl Glasgow {
    /// probe-rs puts whole commands in a packet, though the protocol would let it split them.
    fn handle(&mut self, chip: &mut Chip, request: &[u8]) -> Result<Vec<u8>> {
        let (endpoint, answer) = match request {
            [CONTROL, commands @ ..] => (CONTROL, self.control(chip, commands)?),
            [SWD, commands @ ..] => (SWD, self.swd(chip, commands)?),
            _ => bail!("unknown packet {request:x?}"),
        };
        Ok(if answer.is_empty() {
            answer
        } else {
            packet(endpoint, &answer)
        })
    }

    fn control(&mut self, chip: &mut Chip, mut commands: &[u8]) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        while let Some(command) = commands.split_off_first() {
            match command {
                0x00 => answer.extend(b"probe-rs,v01"),
                0x10 => answer.extend(REFERENCE_CLOCK_HZ.to_le_bytes()),
                0x11 => answer.extend(self.divisor),
                0x12 => commands.read_exact(&mut self.divisor)?,
                0x20 => chip.assert_reset()?,
                0x21 => chip.release_reset()?,
                _ => bail!("unknown control command {command:#x}"),
            }
        }
        Ok(answer)
    }

    fn swd(&mut self, chip: &mut Chip, mut commands: &[u8]) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        while let Some(&command) = commands.split_off_first() {
            let mut operand = [0; 4];
            let (is_sequence, is_read) = (command & 0x20 != 0, command & 2 != 0);
            if is_sequence || !is_read {
                commands.read_exact(&mut operand)?;
            }
            if is_sequence {
                continue;
            }
            let register = Register {
                access_port: command & 1 != 0,
                offset: command & 0xC,
            };
            let result = if is_read {
                let repeats = commands.iter().take_while(|&&next| next == command).count();
                self.dap.read(chip, register, repeats)?
            } else {
                self.dap
                    .write(chip, register, u32::from_le_bytes(operand))?
            };
            match result {
                Answer::Ok(value) if is_read => {
                    answer.push(0x01);
                    answer.extend(value.to_le_bytes());
                }
                Answer::Ok(_) => answer.push(0x11),
                // A refusal ends the batch, as on a CMSIS-DAP probe. probe-rs stops reading there,
                // and would take further answers for those to its next commands.
                Answer::Wait => return Ok([answer, vec![0x12]].concat()),
                Answer::Fault => return Ok([answer, vec![0x14]].concat()),
            }
        }
        Ok(answer)
    }
}
