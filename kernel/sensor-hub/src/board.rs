//! The peripherals of QEMU's `mps2-an385`. Two of its timers stand in for the sensors' data-ready lines.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use sensor_hub::motion::Sample;
use sensor_hub::pressure::Conversion;

pub const HZ: u32 = 25_000_000;
const ACCELEROMETER_PERIOD: u32 = HZ / 500;
const BAROMETER_PERIOD: u32 = HZ / 25;

#[derive(Clone, Copy)]
struct Register(usize);

impl Register {
    fn read(self) -> u32 {
        // SAFETY: each constant below is the address of a register of this board.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`, and none of these peripherals can write to memory.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

const TIMER_CONTROL: Register = Register(0x4000_0000);
const TIMER_RELOAD: Register = Register(0x4000_0008);
const TIMER_CLEAR: Register = Register(0x4000_000c);
const DUAL_TIMER_LOAD: Register = Register(0x4000_2000);
const DUAL_TIMER_CONTROL: Register = Register(0x4000_2008);
const DUAL_TIMER_CLEAR: Register = Register(0x4000_200c);
const UART_DATA: Register = Register(0x4000_4000);
const UART_CONTROL: Register = Register(0x4000_4008);
const UART_CLEAR: Register = Register(0x4000_400c);
const UART_DIVIDER: Register = Register(0x4000_4010);
const COUNTER: Register = Register(0x4002_8018);

/// What a device crate would declare.
#[derive(Clone, Copy)]
#[allow(
    clippy::upper_case_acronyms,
    reason = "a handler has its interrupt's name"
)]
pub enum Interrupt {
    UART = 0,
    ACCELEROMETER = 8,
    BAROMETER = 10,
}

// SAFETY: each variant is a distinct line of this board's NVIC.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

unsafe extern "C" {
    fn UART();
    fn ACCELEROMETER();
    fn BAROMETER();
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [Option<unsafe extern "C" fn()>; 11] = {
    let mut vectors: [Option<unsafe extern "C" fn()>; 11] = [None; 11];
    vectors[Interrupt::UART as usize] = Some(UART);
    vectors[Interrupt::ACCELEROMETER as usize] = Some(ACCELEROMETER);
    vectors[Interrupt::BAROMETER as usize] = Some(BAROMETER);
    vectors
};

/// Starts the sensors and the UART, with their interrupts.
pub fn start() {
    COUNTER.write(0);
    TIMER_RELOAD.write(ACCELEROMETER_PERIOD - 1);
    TIMER_CONTROL.write(0b1001); // Interrupt, enable.
    DUAL_TIMER_LOAD.write(BAROMETER_PERIOD - 1);
    DUAL_TIMER_CONTROL.write(0b1110_0010); // Enable, periodic, interrupt, 32 bits.
    UART_DIVIDER.write(HZ / 57_600);
    UART_CONTROL.write(0b1011); // Receive interrupt, receive, transmit.
    for interrupt in [
        Interrupt::UART,
        Interrupt::ACCELEROMETER,
        Interrupt::BAROMETER,
    ] {
        // SAFETY: no critical section is open.
        unsafe { NVIC::unmask(interrupt) };
    }
}

pub fn read_accelerometer() -> Sample {
    TIMER_CLEAR.write(1);
    let number = COUNTER.read() / ACCELEROMETER_PERIOD;
    Sample {
        number,
        milli_g: (number % 800).abs_diff(400) as i32 - 200,
    }
}

pub fn read_barometer() -> Conversion {
    DUAL_TIMER_CLEAR.write(1);
    let number = COUNTER.read() / BAROMETER_PERIOD;
    Conversion {
        number,
        raw: 101_300 + number % 50,
    }
}

pub fn receive() -> u8 {
    UART_CLEAR.write(0b10);
    UART_DATA.read() as u8
}

pub fn transmit(byte: u8) {
    UART_DATA.write(byte.into());
}
