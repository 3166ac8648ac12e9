//! A free-running counter and an alarm on each machine.

use emb::time::{Clock, Duration};

use crate::Interrupt;

/// The rate of the counter, and of the core.
pub const HZ: u32 = if cfg!(machine = "microbit") {
    16_000_000
} else if cfg!(machine = "an505") {
    20_000_000
} else {
    25_000_000
};

/// The board's tickless clock.
pub struct BoardClock;

#[inline(always)]
fn read(address: u32) -> u32 {
    // SAFETY: callers pass the registers of this machine's timers.
    unsafe { (address as *const u32).read_volatile() }
}

#[inline(always)]
fn write(address: u32, value: u32) {
    // SAFETY: as in `read`.
    unsafe { (address as *mut u32).write_volatile(value) }
}

/// The FPGA's up-counter, and CMSDK timer 1. Timer 0 is left for stopwatches.
#[cfg(not(machine = "microbit"))]
mod registers {
    const SECURE: bool = cfg!(machine = "an505");
    pub const COUNTER: u32 = if SECURE { 0x5030_2018 } else { 0x4002_8018 };
    pub const CONTROL: u32 = if SECURE { 0x5000_1000 } else { 0x4000_1000 };
    pub const VALUE: u32 = CONTROL + 4;
    pub const RELOAD: u32 = CONTROL + 8;
    pub const CLEAR: u32 = CONTROL + 12;
    pub const RUN_AND_INTERRUPT: u32 = 9;
}

/// The nRF51's TIMER0. Channel 0 is the alarm, and channel 1 captures the count.
#[cfg(machine = "microbit")]
mod registers {
    pub const START: u32 = 0x4000_8000;
    pub const CAPTURE_1: u32 = START + 0x44;
    pub const COMPARED_0: u32 = START + 0x140;
    pub const INTERRUPT_SET: u32 = START + 0x304;
    pub const WIDTH: u32 = START + 0x508;
    pub const PRESCALER: u32 = START + 0x510;
    pub const CHANNEL_0: u32 = START + 0x540;
    pub const CHANNEL_1: u32 = START + 0x544;
}
use registers::*;

#[cfg(not(machine = "microbit"))]
// SAFETY: it touches only the board's registers, which can always be read.
unsafe impl Clock for BoardClock {
    const HZ: u32 = HZ;
    const COUNTER_ADDRESS: Option<u32> = Some(COUNTER);

    fn start() {
        write(RELOAD, u32::MAX);
        write(CONTROL, RUN_AND_INTERRUPT);
        Interrupt::TIMER.enable_at(0);
    }

    #[inline(always)]
    fn counter() -> u32 {
        read(COUNTER)
    }

    fn set_alarm(counts: u32) {
        write(VALUE, counts.max(1));
    }
}

#[cfg(machine = "microbit")]
// SAFETY: it touches only the board's registers, which can always be read.
unsafe impl Clock for BoardClock {
    const HZ: u32 = HZ;

    fn start() {
        write(WIDTH, 3);
        write(PRESCALER, 0);
        write(INTERRUPT_SET, 1 << 16);
        write(START, 1);
        Interrupt::TIMER.enable_at(0);
    }

    #[inline(always)]
    fn counter() -> u32 {
        write(CAPTURE_1, 1);
        read(CHANNEL_1)
    }

    fn set_alarm(counts: u32) {
        let from = Self::counter();
        write(CHANNEL_0, from.wrapping_add(counts));
        // A compare only matches on the way past.
        if Self::counter().wrapping_sub(from) >= counts {
            cortex_m::peripheral::NVIC::pend(Interrupt::TIMER);
        }
    }
}

/// The body of the timer's handler.
#[inline(always)]
pub fn on_timer() {
    #[cfg(not(machine = "microbit"))]
    write(CLEAR, 1);
    #[cfg(machine = "microbit")]
    write(COMPARED_0, 0);
    emb::time::alarm();
}

/// Spends `duration` of processor time, where an instruction takes 32 ns. Preemption comes on top.
pub fn spin(duration: Duration) {
    const NANOS_IN_A_TURN: u64 = 2 * 32;
    spin_turns((duration.as_nanos() / NANOS_IN_A_TURN) as u32);
}

/// Spends two instructions for each of `turns`.
#[inline(always)]
pub(crate) fn spin_turns(turns: u32) {
    // SAFETY: it only counts down a register of its own.
    unsafe {
        core::arch::asm!("2: subs {0}, #1", "bcs 2b", inout(reg) turns => _, options(nomem, nostack));
    }
}
