//! What a device crate and a HAL would supply: interrupts, timers and a critical section.
#![no_std]

pub mod i2c;

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use cortex_m::register::primask;
pub use semihosting::{println, process::exit};

/// The rate of the core and of the timers.
pub const HZ: u32 = 25_000_000;

/// An interrupt line. The name is the one that cortex-m-rt's attribute looks for.
#[derive(Clone, Copy)]
#[allow(non_camel_case_types)]
pub enum interrupt {
    TIMER0 = 8,
    TIMER1 = 9,
}

// SAFETY: each number is a line of its own.
unsafe impl InterruptNumber for interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

unsafe extern "C" {
    fn DefaultHandler();
    fn TIMER0();
    fn TIMER1();
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [unsafe extern "C" fn(); 10] = {
    let mut table = [DefaultHandler as unsafe extern "C" fn(); 10];
    table[interrupt::TIMER0 as usize] = TIMER0;
    table[interrupt::TIMER1 as usize] = TIMER1;
    table
};

/// A device register.
#[derive(Clone, Copy)]
pub struct Register(pub usize);

impl Register {
    pub fn read(self) -> u32 {
        // SAFETY: only this machine's registers are named.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    pub fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

/// The CMSDK timer that raises each line. It counts down.
impl interrupt {
    fn register(self, offset: usize) -> Register {
        Register(0x4000_0000 + (self as usize - 8) * 0x1000 + offset)
    }

    /// Interrupts after `counts`, at the line's reset priority, and then not for minutes.
    pub fn fire_after(self, counts: u32) {
        const RUN_AND_INTERRUPT: u32 = 9;
        self.register(8).write(u32::MAX);
        self.register(4).write(counts.max(1));
        self.register(0).write(RUN_AND_INTERRUPT);
        // SAFETY: no critical section here works by disabling one line.
        unsafe { NVIC::unmask(self) };
    }

    pub fn acknowledge(self) {
        self.register(12).write(1);
    }

    pub fn value(self) -> u32 {
        self.register(4).read()
    }
}

struct MaskAll;
critical_section::set_impl!(MaskAll);

// SAFETY: there is one core, and PRIMASK holds off every handler that takes a critical section.
unsafe impl critical_section::Impl for MaskAll {
    unsafe fn acquire() -> bool {
        let was_unmasked = primask::read().is_active();
        cortex_m::interrupt::disable();
        was_unmasked
    }

    unsafe fn release(was_unmasked: bool) {
        if was_unmasked {
            // SAFETY: this ends the outermost section.
            unsafe { cortex_m::interrupt::enable() };
        }
    }
}

/// Whether `word` is on the semihosting command line.
pub fn argument(word: &str) -> bool {
    let words = semihosting::experimental::env::args::<48>();
    words.is_ok_and(|words| (&words).any(|it| it == Ok(word)))
}

/// Lets the kernel seal the trace, and saves it as `trace.bin`.
pub fn save_trace(cx: &emb::Context) {
    use semihosting::io::Write;
    cx.sleep(emb::time::Duration::from_millis(150)).unwrap();
    let mut file = semihosting::fs::File::create(c"trace.bin").unwrap();
    emb::rtt::drain(|byte| file.write_all(&[byte]).is_ok());
}

/// Saves the crash record as `record.bin` and ends QEMU, if there is one.
pub fn upload_crash() {
    let saved = emb::crash::last(|record| semihosting::fs::write(c"record.bin", record.bytes()));
    if let Some(saved) = saved {
        exit(saved.is_err().into());
    }
}
