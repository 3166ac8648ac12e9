//! The accelerometer: a sample every 2 ms, each to be filtered before the next.

use emb::prelude::*;

use crate::{FAST_QUEUE, READINGS};

/// One measurement.
pub struct Sample {
    /// The sensor's own count, from 1, which shows whether any was missed.
    pub number: u32,
    /// The acceleration.
    pub milli_g: i32,
}

static SAMPLES: MessageQueue<Sample, 8> = MessageQueue::new();
static FILTER: Work = Work::new(filter);

/// Takes a sample from the sensor's interrupt handler.
pub fn on_sample(sample: Sample) {
    // The filter reports a sample that finds no room, and a submit fails only if it will run anyway.
    _ = SAMPLES.try_send(sample);
    _ = FAST_QUEUE.submit(&FILTER);
}

fn filter(cx: &Context) {
    while let Ok(sample) = SAMPLES.try_receive() {
        let mut readings = READINGS.lock(cx, Forever).unwrap();
        let missed = sample.number.saturating_sub(readings.next_sample);
        if missed > 0 {
            defmt::warn!("missed {} before sample {}", missed, sample.number);
            readings.missed_samples += missed;
        }
        readings.next_sample = sample.number + 1;
        readings.tilt += (sample.milli_g - readings.tilt) / 8;
    }
}
