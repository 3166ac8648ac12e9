//! Does what the host orders and is otherwise asleep, so that a link's tests control every event.
//!
//! The host writes `PUPPET_ORDER` and raises GPIO; `emb_board::Puppet` is its side. Each step
//! records its own number, so a reader can tell a missing, repeated or invented one.
#![no_std]
#![no_main]

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use emb::prelude::*;
use emb_firmware::interrupt;

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

const RING_BYTES: usize = match option_env!("PUPPET_SMALL_RING") {
    Some(_) => 1024,
    None => 8192,
};
const STEPS_AT_BOOT: u32 = 3;

/// A kind in the top byte and a count below it. It is zero again once the order is carried out.
#[unsafe(no_mangle)]
static PUPPET_ORDER: AtomicU32 = AtomicU32::new(STEPS_AT_BOOT);
#[unsafe(no_mangle)]
static PUPPET_STEPS: AtomicU32 = AtomicU32::new(0);
static USES_UART: AtomicBool = AtomicBool::new(false);

static DRIVER: Thread = Thread::new(Priority::new(3));
static DRIVER_STACK: Stack<1024> = Stack::new();
static GATE: Semaphore = Semaphore::new(0);
static STEP: Work = Work::new(|_| emb::value!("step", PUPPET_STEPS.fetch_add(1, Relaxed) as i32));
static BLOCKER: Work = Work::new(|cx| GATE.take(cx, Forever).unwrap());
static FIRST: Work = Work::new(|_| {});
static SECOND: Work = Work::new(|_| {});
emb::bits! { ORDERED = 0 }

#[emb::interrupt]
fn GPIO() {
    DRIVER.notify(ORDERED).unwrap();
}

fn step() {
    SYSTEM_QUEUE.submit(&STEP).unwrap();
}

fn driver(cx: &Context) {
    loop {
        let order = PUPPET_ORDER.load(Relaxed);
        match order >> 24 {
            0 => (0..order).for_each(|_| {
                step();
                defmt::info!("step {}", PUPPET_STEPS.load(Relaxed) - 1);
            }),
            1 => {
                PUPPET_ORDER.store(0, Relaxed);
                while cx.wait_any(ORDERED, 20.millis()).is_err() {
                    step();
                }
                continue;
            }
            2 => {
                PUPPET_ORDER.store(0, Relaxed);
                while PUPPET_ORDER.load(Relaxed) == 0 {
                    step();
                }
                cx.wait_any(ORDERED, Forever).unwrap();
                continue;
            }
            3 => [&BLOCKER, &FIRST, &SECOND]
                .into_iter()
                .for_each(|item| SYSTEM_QUEUE.submit(item).map(drop).unwrap()),
            4 => GATE.give().unwrap(),
            5 => USES_UART.store(true, Relaxed),
            _ => {}
        }
        PUPPET_ORDER.store(0, Relaxed);
        cx.wait_any(ORDERED, Forever).unwrap();
    }
}

/// Offers a byte to the first CMSDK UART.
fn try_send(byte: u8) -> bool {
    const UART: *mut u32 = 0x4000_4000 as _;
    // SAFETY: these are its data, state and control registers, which nothing else uses.
    unsafe {
        UART.add(2).write_volatile(1);
        let has_room = UART.add(1).read_volatile() & 1 == 0;
        if has_room {
            UART.write_volatile(byte.into());
        }
        has_room
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: RING_BYTES);
    interrupt::GPIO.enable();
    DRIVER.start(&DRIVER_STACK, driver).unwrap();
    emb::run_with_idle(|_| {
        if !USES_UART.load(Relaxed) || emb::rtt::drain(try_send) {
            cortex_m::asm::wfi();
        }
    })
}
