//! An application that had its own RTT block, defmt timestamp and Embassy mutex before it had emb.
#![no_std]
#![no_main]

use core::cell::Cell;

use emb::prelude::*;
use embassy_sync::blocking_mutex::ThreadModeMutex;

emb_firmware::clock!();
emb_firmware::exit_on_panic!();
defmt::timestamp!("{=u64}", 7);

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<1024> = Stack::new();
static STEP: ThreadModeMutex<Cell<i32>> = ThreadModeMutex::new(Cell::new(0));

fn app(cx: &Context) {
    for _ in 0..3 {
        let step = STEP.lock(|step| step.replace(step.get() + 1));
        emb::value!("step", step);
        defmt::info!("step {}", step);
        cx.wait_any(Bits::at(0), 1.millis()).unwrap_err();
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut channels = rtt_target::rtt_init! {
        up: {
            0: { size: 64, name: "Terminal" }
            1: {}
            2: { size: 64, name: "Telemetry" }
            3: {}
        }
    };
    channels.up.0.write(b"the application's own");
    emb::rtt::join!(trace: 2048, log: 256, timestamp: off, section: ".uninit.rtt").unwrap();
    APP.start(&APP_STACK, app).unwrap();
    emb::run()
}
