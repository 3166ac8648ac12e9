//! The device's interrupts. All but the two timers' are lines that only software raises.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;

const TIMER_LINE: u16 = if cfg!(machine = "microbit") {
    8
} else if cfg!(machine = "an505") {
    4
} else {
    9
};

macro_rules! interrupts {
    ($($name:ident = $line:expr,)+) => {
        /// An interrupt line.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub enum Interrupt {
            $($name = $line,)+
        }

        unsafe extern "C" {
            fn DefaultHandler();
            $(fn $name();)+
        }

        #[unsafe(link_section = ".vector_table.interrupts")]
        #[unsafe(no_mangle)]
        static __INTERRUPTS: [unsafe extern "C" fn(); 32] = {
            let mut table = [DefaultHandler as unsafe extern "C" fn(); 32];
            $(table[$line as usize] = $name;)+
            table
        };
    };
}

interrupts! {
    TIMER = TIMER_LINE,
    STOPWATCH = TIMER_LINE - 1,
    UART0 = 20,
    SPI0 = 21,
    ADC = 22,
    DMA = 23,
    GPIO = 24,
    RADIO = 25,
}

// SAFETY: each number is a line of its own that every one of the machines has.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

impl Interrupt {
    /// Enables it at its reset priority, which is the most urgent.
    pub fn enable(self) {
        // SAFETY: no critical section here works by disabling one line.
        unsafe { NVIC::unmask(self) };
    }

    /// Enables it at an `urgency` from 0 to 2. It preempts handlers of a lower one; the timer's is 0.
    pub fn enable_at(self, urgency: u8) {
        // SAFETY: no critical section here works by priority.
        unsafe {
            cortex_m::Peripherals::steal()
                .NVIC
                .set_priority(self, (2 - urgency) << 6)
        };
        self.enable();
    }

    /// Raises it. Its handler runs before this returns, unless it is masked or the caller is as urgent.
    #[inline(always)]
    pub fn pend(self) {
        NVIC::pend(self);
        cortex_m::asm::isb();
    }
}
