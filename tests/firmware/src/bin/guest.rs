//! An application that had RTT and a defmt timestamp of its own before it had emb.
#![no_std]
#![no_main]

use emb::prelude::*;

emb_firmware::clock!();
emb_firmware::exit_on_panic!();
defmt::timestamp!("{=u64}", 7);

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<1024> = Stack::new();

fn app(cx: &Context) {
    for step in 0..3 {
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
