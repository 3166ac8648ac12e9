//! The firmware that `docs/integration.md` arrives at.
#![no_std]
#![no_main]

use embassy_stm32::{Config, Peri, peripherals::SPI1};
use panic_probe as _;

emb::systick!(64_000_000);
emb::hard_fault_handler!();

fn config() -> Config {
    Config::default()
}

async fn radio_task(_: Peri<'static, SPI1>) {}

use emb::prelude::*;

static RADIO: Thread = Thread::new(Priority::new(3));
static RADIO_STACK: Stack<2048> = Stack::new();

#[cortex_m_rt::entry]
fn main() -> ! {
    let chip = embassy_stm32::init(config());
    emb::rtt::init!();
    let body = move |cx: &Context| cx.block_on(radio_task(chip.SPI1), Forever).unwrap();
    RADIO.spawn(&RADIO_STACK, body).unwrap();
    emb::run()
}
