//! The log in flash: a record every 100 ms.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;

use crate::{READINGS, SLOW_QUEUE};

const PERIOD: Duration = Duration::from_millis(100);
/// How long the flash chip is busy after a write.
const PROGRAM_TIME: Duration = Duration::from_millis(4);

static RECORDS: AtomicU32 = AtomicU32::new(0);
static STORE: DelayedWork = DelayedWork::new(store);

pub(crate) fn start() -> emb::Result {
    RECORDS.store(0, Relaxed);
    STORE.schedule_at(&SLOW_QUEUE, Instant::BOOT + PERIOD)
}

/// How many records have been stored since boot.
pub(crate) fn records() -> u32 {
    RECORDS.load(Relaxed)
}

fn store(cx: &Context) {
    let readings = *READINGS.lock(cx, Forever).unwrap();
    cx.sleep(PROGRAM_TIME).unwrap();
    let stored = RECORDS.fetch_add(1, Relaxed) + 1;
    defmt::info!(
        "record {}: {} mg, {} Pa",
        stored,
        readings.tilt,
        readings.pascals
    );
    if cfg!(feature = "short-log") {
        STORE.schedule(&SLOW_QUEUE, PERIOD).unwrap();
    } else {
        let due = Instant::BOOT + PERIOD * (stored + 1);
        STORE.schedule_at(&SLOW_QUEUE, due).unwrap();
    }
}
