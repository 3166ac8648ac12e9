//! The console on the Nucleo-F411RE's USB serial port. It is linked in CI, and has not run on hardware.
#![no_std]
#![no_main]

mod clock;

use console::CONSOLE;
use embassy_stm32::usart::{BufferedInterruptHandler, BufferedUart};
use embassy_stm32::{bind_interrupts, peripherals};
use panic_probe as _;

emb::clock!(clock::Tim5);
emb::hard_fault_handler!();

bind_interrupts!(struct Irqs {
    USART2 => BufferedInterruptHandler<peripherals::USART2>;
});

#[cortex_m_rt::entry]
fn main() -> ! {
    let chip = embassy_stm32::init(Default::default());
    // This starts the kernel's clock, so the chip's clocks come first.
    emb::rtt::init!();

    let console = move |cx: &emb::Context| {
        let (mut received, mut sent) = ([0; 64], [0; 64]);
        let uart = BufferedUart::new(
            chip.USART2,
            chip.PA3,
            chip.PA2,
            &mut sent,
            &mut received,
            Irqs,
            Default::default(),
        );
        console::serve(cx, uart.unwrap());
    };
    CONSOLE.spawn(&console::STACK, console).unwrap();
    emb::run()
}
