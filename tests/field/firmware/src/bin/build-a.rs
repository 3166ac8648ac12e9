//! The release that fails, behind the bootloader, with panic-probe and flip-link.
#![no_std]
#![no_main]

use core::hint::black_box;

use cortex_m::peripheral::SCB;
use emb::prelude::*;
use emb_field_firmware::{HZ, Register, argument, interrupt};
use panic_probe as _;

emb::systick!(HZ);
emb::hard_fault_handler!(emb::fault::reboot);

static POLL: Work = Work::new(poll);
static PARSE: Work = Work::new(parse);
static UPLOAD: Work = Work::new(|_| {});

fn poll(_: &Context) {
    if Instant::now() < Instant::BOOT + 100.millis() {
        interrupt::TIMER0.fire_after(HZ / 5000);
    } else if argument("reset") {
        emb::value!("last words", 42);
        SCB::sys_reset();
    } else if argument("deep-interrupt") {
        interrupt::TIMER1.fire_after(1);
    } else {
        SYSTEM_QUEUE.submit(&PARSE).unwrap();
        SYSTEM_QUEUE.submit(&UPLOAD).unwrap();
    }
}

fn parse(_: &Context) {
    let length = black_box(300);
    if argument("defmt") {
        defmt::panic!("a frame of {} bytes, says defmt", length);
    } else if argument("long-defmt") {
        defmt::panic!("a frame of {=[u8]}", [0; 60]);
    }
    assert!(length < 256, "a frame of {length} bytes");
}

#[cortex_m_rt::interrupt]
fn TIMER0() {
    interrupt::TIMER0.acknowledge();
    SYSTEM_QUEUE.submit(&POLL).unwrap();
}

#[inline(never)]
fn recurse(depth: u32) -> u32 {
    if black_box(true) {
        black_box(recurse(depth + 1))
    } else {
        depth
    }
}

#[cortex_m_rt::interrupt]
fn TIMER1() {
    // A chip faults below its RAM. QEMU ignores writes there, so the MPU forbids the 64 KiB before it.
    Register(0xe000_ed9c).write(0x1fff_0000 | 1 << 4);
    Register(0xe000_eda0).write(15 << 1 | 1);
    Register(0xe000_ed94).write(5);
    cortex_m::asm::isb();
    recurse(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    emb::crash::describe_boot(1, 0);
    defmt::info!("build A");
    interrupt::TIMER0.fire_after(1);
    emb::run_without_sleep()
}
