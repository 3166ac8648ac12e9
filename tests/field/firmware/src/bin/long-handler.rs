//! Holds SysTick off for many milliseconds, and prints the kernel's time beside a second timer's.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb_field_firmware::{HZ, exit, interrupt, println, save_trace};
use panic_probe as _;

emb::systick!(HZ);
emb::hard_fault_handler!(|| exit(101));

const WITNESS: interrupt = interrupt::TIMER1;

static APP: Thread = Thread::new(Priority::new(3));
static STACK: Stack<2048> = Stack::new();

fn spin(milliseconds: u32) {
    let start = WITNESS.value();
    while start - WITNESS.value() < HZ / 1000 * milliseconds {}
}

#[cortex_m_rt::interrupt]
fn TIMER0() {
    interrupt::TIMER0.acknowledge();
    spin(7);
}

fn measure(name: &str, action: impl FnOnce()) {
    let (kernel, witness) = (emb::time::stamp(), WITNESS.value());
    action();
    let (kernel, witness) = (emb::time::stamp() - kernel, witness - WITNESS.value());
    println!("{name} {kernel} {witness}");
}

fn app(cx: &Context) {
    let sleep = |duration| cx.sleep(duration).unwrap();
    measure("handler", || {
        interrupt::TIMER0.fire_after(HZ / 2000);
        sleep(1.millis());
    });
    save_trace(cx);
    measure("masked", || critical_section::with(|_| spin(30)));
    measure("short", || sleep(150.micros()));
    measure("wraps", || sleep(1500.millis()));
    measure("alarms", || {
        (0..1000).for_each(|count| sleep((count % 97).micros()))
    });
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    WITNESS.fire_after(u32::MAX);
    APP.start(&STACK, app).unwrap();
    emb::run_without_sleep()
}
