//! Turns a module of `emb-scenarios` into a firmware.

use emb_scenarios::board::{ADC_LINE, DMA_LINE, UART0_LINE};

use crate::Interrupt::{ADC, DMA, UART0};

const _: () = assert!(UART0 as u8 == UART0_LINE && ADC as u8 == ADC_LINE && DMA as u8 == DMA_LINE);

/// The whole of a scenario's binary: its module, and the interrupt that it handles if any.
#[macro_export]
macro_rules! scenario {
    ($module:ident $(, $line:ident)?) => {
        $crate::clock!();
        ::emb::fault_handlers!();

        $(const _: () = {
            use $crate::interrupt;
            #[::emb::interrupt]
            fn $line() {
                ::emb_scenarios::$module::on_interrupt();
            }
        };)?

        #[::cortex_m_rt::entry]
        fn main() -> ! {
            ::emb::rtt::init!();
            $($crate::Interrupt::$line.enable_at(0);)?
            ::emb_scenarios::$module::start().unwrap();
            ::emb::run_without_sleep()
        }
    };
}
