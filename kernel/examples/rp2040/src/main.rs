//! The console on the Raspberry Pi Pico's GP0 and GP1. It is linked in CI, and has not run on hardware.
//!
//! The kernel runs on core 0. Core 1 must not call it, log through it, or wake its futures.
#![no_std]
#![no_main]

mod clock;

use console::CONSOLE;
use embassy_rp::uart::{BufferedInterruptHandler, BufferedUart};
use embassy_rp::{bind_interrupts, peripherals};
use panic_probe as _;

emb::clock!(clock::Timer);
emb::hard_fault_handler!();

bind_interrupts!(struct Irqs {
    UART0_IRQ => BufferedInterruptHandler<peripherals::UART0>;
});

#[cortex_m_rt::entry]
fn main() -> ! {
    let chip = embassy_rp::init(Default::default());
    // This starts the kernel's clock, so the chip's clocks come first.
    emb::rtt::init!();

    let console = move |cx: &emb::Context| {
        let (mut received, mut sent) = ([0; 64], [0; 64]);
        let uart = BufferedUart::new(
            chip.UART0,
            chip.PIN_0,
            chip.PIN_1,
            Irqs,
            &mut sent,
            &mut received,
            Default::default(),
        );
        console::serve(cx, uart);
    };
    CONSOLE.spawn(&console::STACK, console).unwrap();
    emb::run()
}
