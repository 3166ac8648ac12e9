//! The pretend hardware: code that takes time, interrupt lines, and logging.
//!
//! No real peripheral raises an interrupt. A timer stands in for the outside world, and pends the line.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::time::Duration;

/// The number of the UART's interrupt line.
pub const UART0_LINE: u8 = 20;
/// The number of the ADC's.
pub const ADC_LINE: u8 = 22;
/// The number of the DMA controller's.
pub const DMA_LINE: u8 = 23;

#[cfg(not(target_os = "none"))]
pub(crate) use emb::sim::Interrupt;

/// An interrupt line. The firmware's `main` enables it, and routes it to its handler.
#[cfg(target_os = "none")]
#[derive(Clone, Copy)]
pub(crate) struct Interrupt(u8);

#[cfg(target_os = "none")]
#[allow(unsafe_code)]
// SAFETY: each line's number is a constant that the firmware checks against its device.
unsafe impl cortex_m::interrupt::InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self.0.into()
    }
}

#[cfg(target_os = "none")]
impl Interrupt {
    pub const fn new(number: u8, _urgency: u8, _handler: fn()) -> Self {
        Self(number)
    }

    pub fn pend(&self) {
        cortex_m::peripheral::NVIC::pend(*self);
    }
}

/// Stands for code that takes `micros` of processor time.
pub(crate) fn work_for(micros: u32) {
    let duration = Duration::from_micros(micros.into());
    #[cfg(not(target_os = "none"))]
    emb::sim::busy(duration);
    // QEMU is run so that an instruction takes 32 ns, and a turn of this loop is two.
    #[cfg(target_os = "none")]
    cortex_m::asm::delay((duration.as_nanos() / 64) as u32);
}

/// A count that only one context adds to, which needs no atomic addition: the Cortex-M0 has none.
pub(crate) struct Counter(AtomicU32);

impl Counter {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// A simulation that boots again keeps the application's statics.
    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Adds one, and returns the new count.
    pub fn count(&self) -> u32 {
        let count = self.get().wrapping_add(1);
        self.0.store(count, Relaxed);
        count
    }
}

/// A number below `limit` that looks random, and is the same for the same `seed`.
pub(crate) fn noise(seed: u32, limit: u32) -> u32 {
    let mixed = seed.wrapping_mul(0x9e37_79b9);
    ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 8) % limit
}

#[cfg(target_os = "none")]
macro_rules! log {
    (Info, $($message:tt)+) => { defmt::info!($($message)+) };
    (Warn, $($message:tt)+) => { defmt::warn!($($message)+) };
}

#[cfg(not(target_os = "none"))]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        emb::sim::log(emb::sim::Level::$level, format_args!($($message)+))
    };
}

/// Lists the statics that an ELF would name, for the sim port.
macro_rules! named {
    ($($it:expr),+ $(,)?) => {
        #[cfg(not(target_os = "none"))]
        pub(crate) fn name_statics(sim: &emb::sim::Sim) {
            emb::names!(sim, $($it),+);
        }
    };
}
