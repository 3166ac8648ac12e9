//! The console: a status line twice a second, and the commands `status` and `level`.

use core::fmt::{self, Write};

use emb::prelude::*;

use crate::{READINGS, Readings, storage};

const STATUS_PERIOD: Duration = Duration::from_millis(500);
/// Ten bits at 57,600 baud.
const BYTE_TIME: Duration = Duration::from_micros(174);

static INPUT: Pipe<64> = Pipe::new();

/// Takes a byte from the UART's interrupt handler.
pub fn on_byte(byte: u8) {
    if INPUT.try_write(&[byte]).is_err() {
        defmt::warn!("dropped console input");
    }
}

struct Console<'a> {
    cx: &'a Context,
    transmit: fn(u8),
}

impl Write for Console<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(self.transmit);
        self.cx
            .sleep(BYTE_TIME * text.len() as u32)
            .map_err(|_| fmt::Error)
    }
}

impl Console<'_> {
    fn execute(&mut self, command: &[u8]) {
        match command {
            b"" => {}
            b"status" => self.status(),
            b"level" => {
                let mut readings = READINGS.lock(self.cx, Forever).unwrap();
                readings.level = readings.tilt;
            }
            _ => _ = writeln!(self, "the commands are status and level"),
        }
    }

    fn status(&mut self) {
        if cfg!(feature = "jerky-tilt") {
            self.show(*READINGS.lock(self.cx, Forever).unwrap());
        } else {
            let readings = *READINGS.lock(self.cx, Forever).unwrap();
            self.show(readings);
        }
    }

    fn show(&mut self, readings: Readings) {
        let (tilt, pascals) = (readings.tilt - readings.level, readings.pascals);
        let (records, missed) = (storage::records(), readings.missed_samples);
        _ = writeln!(
            self,
            "{tilt} mg, {pascals} Pa, {records} records, {missed} missed"
        );
    }
}

pub(crate) fn serve(cx: &Context, transmit: fn(u8)) {
    let mut console = Console { cx, transmit };
    let (mut line, mut length) = ([0; 16], 0);
    let mut next_status = Instant::now() + STATUS_PERIOD;
    loop {
        let mut byte = [0];
        match (INPUT.read(cx, &mut byte, next_status), byte) {
            (Err(_), _) => {
                console.status();
                next_status += STATUS_PERIOD;
            }
            (Ok(_), [b'\r' | b'\n']) => console.execute(&line[..core::mem::take(&mut length)]),
            (Ok(_), [byte]) if length < line.len() => {
                line[length] = byte;
                length += 1;
            }
            // No command is this long, so the start of the line is enough to refuse it.
            (Ok(_), _) => {}
        }
    }
}
