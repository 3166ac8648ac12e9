//! The sensor hub on QEMU's `mps2-an385`.
#![no_std]
#![no_main]

mod board;
#[path = "../../template/src/qemu.rs"]
mod qemu;

use board::Interrupt as interrupt;
use emb::prelude::*;
use sensor_hub::{console, motion, pressure};

emb::systick!(board::HZ);
emb::fault_handlers!(qemu::fail);

#[emb::interrupt]
fn ACCELEROMETER() {
    motion::on_sample(board::read_accelerometer());
}

#[emb::interrupt]
fn BAROMETER() {
    pressure::on_conversion(board::read_barometer());
}

#[emb::interrupt]
fn UART() {
    console::on_byte(board::receive());
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: 32768);
    sensor_hub::start(board::transmit).unwrap();
    board::start();
    qemu::run_for(3.secs())
}
