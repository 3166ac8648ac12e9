//! Timeouts and trace stamps on the system timer, which counts microseconds from `embassy_rp::init` on.
//!
//! It counts on while the cores sleep, as long as its bit in CLOCKS.SLEEP_EN1 is set, which it is
//! after a reset. The dormant state stops every clock, and so stops kernel time.

use embassy_rp::interrupt;
use embassy_rp::interrupt::InterruptExt;
use embassy_rp::pac::TIMER;

pub struct Timer;

// SAFETY: it touches only the timer and the NVIC, and the address is TIMERAWL's.
unsafe impl emb::time::Clock for Timer {
    const HZ: u32 = 1_000_000;
    const COUNTER_ADDRESS: Option<u32> = Some(0x4005_4028);

    fn start() {
        TIMER.inte().modify(|w| w.set_alarm(0, true));
        // SAFETY: the handler touches only the timer's flag and the kernel.
        unsafe { interrupt::TIMER_IRQ_0.enable() };
    }

    fn counter() -> u32 {
        TIMER.timerawl().read()
    }

    fn set_alarm(counts: u32) {
        let start = Self::counter();
        TIMER.alarm(0).write_value(start.wrapping_add(counts));
        // The comparison is for equality, so it misses a moment that has passed already.
        if Self::counter().wrapping_sub(start) >= counts {
            interrupt::TIMER_IRQ_0.pend();
        }
    }
}

#[interrupt]
fn TIMER_IRQ_0() {
    TIMER.intr().write(|w| w.set_alarm(0, true));
    emb::time::alarm();
}
