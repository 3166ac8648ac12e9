//! The barometer: 25 conversions a second, corrected by a table that is verified now and then.

use emb::prelude::*;

use crate::{READINGS, SLOW_QUEUE};

/// One result of the sensor's converter.
pub struct Conversion {
    /// The sensor's own count.
    pub number: u32,
    /// Pascals, before correction.
    pub raw: u32,
}

const VERIFY_EVERY: u32 = 16;

static CALIBRATION: [u8; 2560] = [3; 2560];
const CALIBRATION_CRC: u32 = crc32(&CALIBRATION);

static CONVERSIONS: MessageQueue<Conversion, 4> = MessageQueue::new();
static CORRECT: Work = Work::new(correct);

/// Takes a conversion from the sensor's interrupt handler.
pub fn on_conversion(conversion: Conversion) {
    if cfg!(feature = "missed-samples") {
        verify_when_due(&conversion);
    }
    if CONVERSIONS.try_send(conversion).is_err() {
        defmt::warn!("dropped a conversion");
    }
    _ = SLOW_QUEUE.submit(&CORRECT);
}

fn correct(cx: &Context) {
    while let Ok(conversion) = CONVERSIONS.try_receive() {
        if !cfg!(feature = "missed-samples") {
            verify_when_due(&conversion);
        }
        let offset = CALIBRATION[conversion.raw as usize / 64 % CALIBRATION.len()];
        READINGS.lock(cx, Forever).unwrap().pascals = conversion.raw + u32::from(offset);
    }
}

fn verify_when_due(conversion: &Conversion) {
    if conversion.number.is_multiple_of(VERIFY_EVERY) {
        let _span = emb::span!("verify calibration");
        let crc = crc32(core::hint::black_box(&CALIBRATION));
        defmt::assert!(
            crc == CALIBRATION_CRC,
            "the calibration is corrupt: its CRC is {:#x}",
            crc
        );
    }
}

const fn crc32(mut bytes: &[u8]) -> u32 {
    let mut crc = u32::MAX;
    while let [byte, rest @ ..] = bytes {
        crc ^= *byte as u32;
        let mut bit = 0;
        while bit < 8 {
            crc = (crc >> 1) ^ (0xEDB8_8320 * (crc & 1));
            bit += 1;
        }
        bytes = rest;
    }
    !crc
}
