//! Runs the published at24cx driver from a thread: it copies the EEPROM's first bytes to a later page.
#![no_std]
#![no_main]

use at24cx::{Address, At24Cx};
use emb::prelude::*;
use emb_field_firmware::{HZ, exit, i2c, interrupt, save_trace};
use embedded_storage_async::nor_flash::{NorFlash, ReadNorFlash};
use panic_probe as _;

emb::systick!(HZ);
emb::hard_fault_handler!(|| exit(101));

static STORAGE: Thread = Thread::new(Priority::new(3));
static STACK: Stack<2048> = Stack::new();

#[cortex_m_rt::interrupt]
fn TIMER0() {
    i2c::on_interrupt();
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: 16384);
    let mut eeprom = At24Cx::new(i2c::Bus, Address(0, 0), 12, embassy_time::Delay);
    let copy = move |cx: &Context| {
        let mut bytes = [0; 8];
        cx.block_on(eeprom.read(0, &mut bytes), 1.secs())
            .unwrap()
            .unwrap();
        cx.block_on(eeprom.write(256, &bytes), 1.secs())
            .unwrap()
            .unwrap();
        save_trace(cx);
        exit(0);
    };
    STORAGE.spawn(&STACK, copy).unwrap();
    emb::run_without_sleep()
}
