//! SEGGER SystemView's own C recorder, as the systemview-target crate builds it.
#![no_std]
#![no_main]

use systemview_target::{RtosTrace as _, SystemView};

/// The first event id that is free for an operating system's calls.
const FIRST_ID: u32 = 32;

unsafe extern "C" {
    safe fn SEGGER_SYSVIEW_RecordU32x3(event: u32, first: u32, second: u32, third: u32);
    safe fn SEGGER_SYSVIEW_RecordU32(event: u32, value: u32);
}

struct Segger;

impl emb_peers::Peer for Segger {
    const CHANNEL: usize = 1;

    fn a(id: u32) {
        SEGGER_SYSVIEW_RecordU32(FIRST_ID, id);
    }

    fn b(id: u32, mask: u32, flag: bool) {
        SEGGER_SYSVIEW_RecordU32x3(FIRST_ID + 1, id, mask, flag.into());
    }

    fn c(first: u32, second: u32, latency: u32) {
        SEGGER_SYSVIEW_RecordU32x3(FIRST_ID + 2, first, second, latency);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    SystemView::new().init();
    SystemView::start();
    emb_peers::measure::<Segger>()
}
