//! A queue with a thousand items pending, in firmware that keeps no crash record.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicU32, Ordering};

use emb::prelude::*;
use emb_firmware::println;

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

const COUNT: usize = 1000;
/// Shares no factor with the count, so that it visits every item, out of address order.
const STRIDE: usize = 337;

/// A test writes 1 for a bus fault in the handler.
#[unsafe(no_mangle)]
static COMMAND: AtomicU32 = AtomicU32::new(0);
static FILLER: Work = Work::new(fill);
static ITEMS: [Work; COUNT] = [const { Work::new(|_| ()) }; COUNT];

fn fill(cx: &Context) {
    for step in 0..COUNT {
        SYSTEM_QUEUE.submit(&ITEMS[step * STRIDE % COUNT]).unwrap();
    }
    println!("ready");
    while COMMAND.load(Ordering::Relaxed) == 0 {
        cx.sleep(20.millis()).unwrap();
    }
    // SAFETY: nothing answers at this address on any of the boards, so the read faults.
    unsafe { (0xdead_bee0 as *const u32).read_volatile() };
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    SYSTEM_QUEUE.submit(&FILLER).unwrap();
    emb::run()
}
