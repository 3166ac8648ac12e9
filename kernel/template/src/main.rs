//! The board. To move from QEMU to a chip, change what is marked BOARD here, in `memory.x` and in
//! `.cargo/config.toml`.
#![no_std]
#![no_main]

// BOARD: delete this module, and the semihosting dependency.
mod qemu;

use emb::prelude::*;

// BOARD: the core's frequency in Hz. If SysTick stops in sleep, as on nRF, use `emb::clock!`.
emb::systick!(25_000_000);
// BOARD: `emb::fault_handlers!();` halts for a debugger, and `(emb::fault::reboot)` suits the field.
emb::fault_handlers!(qemu::fail);

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<1024> = Stack::new();
// BOARD: call `on_sample` from your device's interrupt handler instead.
static SENSOR: Timer = Timer::in_interrupt(|| firmware::on_sample(21));

fn app(cx: &Context) {
    while let Ok(reading) = firmware::READINGS.receive(cx, Forever) {
        emb::value!("reading", reading);
        defmt::info!("reading {}", reading);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // BOARD: set up the chip's clocks first.
    emb::rtt::init!();
    APP.start(&APP_STACK, app).unwrap();
    SENSOR.start_periodic(10.millis(), 10.millis()).unwrap();
    // BOARD: `emb::run()`
    qemu::run_for(1.secs())
}
