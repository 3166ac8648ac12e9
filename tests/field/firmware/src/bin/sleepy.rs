//! Sleeps on a slow, narrow clock like a low-power timer, and times itself with a fast one.
#![no_std]
#![no_main]

use core::cell::Cell;

use critical_section::Mutex;
use emb::prelude::*;
use emb_field_firmware::{HZ, Register, exit, interrupt, println};
use embedded_hal::delay::DelayNs;

const DIVIDER: u32 = 800;

/// Counts 31,250 times a second, and wraps about every two.
struct SlowClock;

// SAFETY: it touches only the board's registers.
unsafe impl emb::time::Clock for SlowClock {
    const HZ: u32 = HZ / DIVIDER;
    const BITS: u32 = 16;

    fn start() {
        Register(0x4002_801c).write(DIVIDER - 1);
    }

    fn counter() -> u32 {
        Register(0x4002_8018).read() & 0xffff
    }

    /// Like a comparator, it fires as the counter steps.
    fn set_alarm(counts: u32) {
        let to_next_step = Register(0x4002_8020).read() + 1;
        interrupt::TIMER1.fire_after((counts * DIVIDER + to_next_step).saturating_sub(DIVIDER));
    }
}

emb::clock!(SlowClock);

#[cortex_m_rt::interrupt]
fn TIMER1() {
    interrupt::TIMER1.acknowledge();
    emb::time::alarm();
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    println!("{info}");
    exit(101)
}

static APP: Thread = Thread::new(Priority::new(3));
static STACK: Stack<2048> = Stack::new();
/// How often the idle hook ran, and the latest deadline that it was given.
static NAPS: Mutex<Cell<(u32, Instant)>> = Mutex::new(Cell::new((0, Instant::BOOT)));

/// The microseconds that `action` takes, by TIMER0.
fn timed(action: impl FnOnce()) -> u32 {
    let start = interrupt::TIMER0.value();
    action();
    (start - interrupt::TIMER0.value()) / (HZ / 1_000_000)
}

fn app(cx: &Context) {
    let due = Instant::now() + 10.secs();
    let micros = timed(|| cx.sleep_until(due).unwrap());
    let (naps, deadline) = critical_section::with(|token| NAPS.borrow(token).get());
    println!(
        "sleep {micros}\nnaps {naps}\nlast deadline is due {}",
        deadline == due
    );

    for phase in 0..100 {
        cortex_m::asm::delay(phase * 7);
        let wanted = 1 + phase * 3;
        println!("delay {wanted} {}", timed(|| cx.delay().delay_us(wanted)));
    }
    let timer = || {
        cx.block_on(embassy_time::Timer::after_millis(2500), Forever)
            .unwrap()
    };
    println!("embassy {}", timed(timer));
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    interrupt::TIMER0.fire_after(u32::MAX);
    APP.start(&STACK, app).unwrap();
    emb::run_with_idle(|deadline| {
        critical_section::with(|token| NAPS.borrow(token).update(|(naps, _)| (naps + 1, deadline)));
        cortex_m::asm::wfi();
    })
}
