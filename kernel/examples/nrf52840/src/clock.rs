//! Timeouts on RTC1, and trace stamps on TIMER1.
//!
//! SysTick and the cycle counter stop when this core sleeps. The RTC runs on the 32.768 kHz clock,
//! which `embassy_nrf::init` starts, and which runs throughout System ON. A started TIMER runs in
//! sleep too, by keeping the high-frequency clock on. To save that current, delete `TRACE_COUNTER`
//! and the lines that start TIMER1; stamps then have the RTC's resolution of 30.5 us.

use embassy_nrf::interrupt;
use embassy_nrf::interrupt::InterruptExt;
use embassy_nrf::pac::timer::vals::Bitmode;
use embassy_nrf::pac::{RTC1 as RTC, TIMER1};

pub struct Rtc1;

// SAFETY: it touches only the two timers and the NVIC.
unsafe impl emb::time::Clock for Rtc1 {
    const HZ: u32 = 32_768;
    const BITS: u32 = 24;
    const TRACE_COUNTER: Option<(u32, fn() -> u32)> = Some((1_000_000, || {
        TIMER1.tasks_capture(0).write_value(1);
        TIMER1.cc(0).read()
    }));

    fn start() {
        TIMER1.bitmode().write(|w| w.set_bitmode(Bitmode::_32bit));
        TIMER1.prescaler().write(|w| w.set_prescaler(4));
        TIMER1.tasks_start().write_value(1);
        RTC.intenset().write(|w| w.set_compare(0, true));
        RTC.tasks_start().write_value(1);
        // SAFETY: the handler touches only the RTC's event and the kernel.
        unsafe { interrupt::RTC1.enable() };
    }

    fn counter() -> u32 {
        RTC.counter().read().counter()
    }

    fn set_alarm(counts: u32) {
        // A compare value less than two counts ahead may be missed, and the counter may step meanwhile.
        let at = Self::counter() + counts.max(3);
        RTC.cc(0).write(|w| w.set_compare(at & 0xff_ffff));
    }
}

#[interrupt]
fn RTC1() {
    RTC.events_compare(0).write_value(0);
    emb::time::alarm();
}
