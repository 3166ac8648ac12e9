//! Timeouts and trace stamps on TIM5, which has 32 bits.
//!
//! It counts on in Sleep mode, which is what the kernel's idle enters, as long as TIM5LPEN is set
//! in RCC_APB1LPENR. Stop mode halts it, so an idle hook that enters Stop needs a clock on the RTC.

use embassy_stm32::interrupt::InterruptExt;
use embassy_stm32::pac::{RCC, TIM5 as TIMER};
use embassy_stm32::{interrupt, peripherals, rcc};

pub struct Tim5;

// SAFETY: it touches only the chip's registers, and the address is TIM5_CNT's.
unsafe impl emb::time::Clock for Tim5 {
    /// The internal oscillator, undivided, as `embassy_stm32::Config::default` leaves it.
    const HZ: u32 = 16_000_000;
    const COUNTER_ADDRESS: Option<u32> = Some(0x4000_0c24);

    fn start() {
        rcc::enable_and_reset::<peripherals::TIM5>();
        RCC.apb1lpenr().modify(|w| w.set_tim5lpen(true));
        TIMER.arr().write_value(u32::MAX);
        TIMER.dier().write(|w| w.set_ccie(0, true));
        TIMER.cr1().write(|w| w.set_cen(true));
        // SAFETY: the handler touches only the timer's flags and the kernel.
        unsafe { interrupt::TIM5.enable() };
    }

    fn counter() -> u32 {
        TIMER.cnt().read()
    }

    fn set_alarm(counts: u32) {
        let start = Self::counter();
        TIMER.ccr(0).write_value(start.wrapping_add(counts));
        // The comparison is for equality, so it misses a moment that has passed already.
        if Self::counter().wrapping_sub(start) >= counts {
            interrupt::TIM5.pend();
        }
    }
}

#[interrupt]
fn TIM5() {
    TIMER.sr().write(|w| w.set_ccif(0, false));
    emb::time::alarm();
}
