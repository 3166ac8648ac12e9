//! The application. It names no hardware, so its tests run on the host.
#![cfg_attr(target_os = "none", no_std)]

use emb::prelude::*;

/// Smoothed readings, for whoever wants them.
pub static READINGS: MessageQueue<i32, 4> = MessageQueue::new();

static SAMPLES: MessageQueue<i32, 8> = MessageQueue::new();
static FILTER: Work = Work::new(filter);

/// Takes a sample from an interrupt handler, and leaves the rest to the system queue.
pub fn on_sample(sample: i32) {
    if SAMPLES.try_send(sample).is_err() {
        defmt::warn!("dropped the sample {}", sample);
    }
    // This fails only if the filter is pending already.
    let _ = SYSTEM_QUEUE.submit(&FILTER);
}

/// Averages each two samples.
fn filter(_: &Context) {
    while SAMPLES.length() >= 2 {
        if let (Ok(first), Ok(second)) = (SAMPLES.try_receive(), SAMPLES.try_receive()) {
            let _ = READINGS.try_send(first.midpoint(second));
        }
    }
}

#[cfg(all(test, target_os = "none"))]
compile_error!("these tests run on the host: `cargo test --target host-tuple`");

#[cfg(all(test, not(target_os = "none")))]
mod tests {
    use super::*;

    emb::discard_defmt!();

    #[test]
    fn two_samples_make_a_reading() {
        emb::sim::test(|cx| {
            on_sample(10);
            assert_eq!(READINGS.receive(cx, 1.secs()), Err(emb::Error::Timeout));
            on_sample(20);
            assert_eq!(READINGS.receive(cx, 1.secs()), Ok(15));
        });
    }
}
