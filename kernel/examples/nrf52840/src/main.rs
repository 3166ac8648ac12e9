//! The console on the nRF52840 DK's USB serial port. It is linked in CI, and has not run on hardware.
#![no_std]
#![no_main]

mod clock;

use console::CONSOLE;
use embassy_nrf::buffered_uarte::{BufferedUarte, InterruptHandler};
use embassy_nrf::config::{Config, LfclkSource};
use embassy_nrf::{bind_interrupts, peripherals};
use panic_probe as _;

emb::clock!(clock::Rtc1);
emb::hard_fault_handler!();

bind_interrupts!(struct Irqs {
    UARTE0 => InterruptHandler<peripherals::UARTE0>;
});

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut config = Config::default();
    config.lfclk_source = LfclkSource::ExternalXtal;
    let chip = embassy_nrf::init(config);
    // This starts the kernel's clock, so the chip's clocks come first.
    emb::rtt::init!();

    let console = move |cx: &emb::Context| {
        let (mut received, mut sent) = ([0; 64], [0; 64]);
        let uart = BufferedUarte::new(
            chip.UARTE0,
            chip.TIMER0,
            chip.PPI_CH0,
            chip.PPI_CH1,
            chip.PPI_GROUP0,
            chip.P0_08,
            chip.P0_06,
            Irqs,
            Default::default(),
            &mut received,
            &mut sent,
        );
        console::serve(cx, uart);
    };
    CONSOLE.spawn(&console::STACK, console).unwrap();
    emb::run()
}
