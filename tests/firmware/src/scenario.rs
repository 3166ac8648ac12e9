//! Turns a module of `emb-scenarios` into a firmware.

use emb_scenarios::board::{ADC_LINE, DMA_LINE, UART0_LINE};

use crate::Interrupt::{ADC, DMA, UART0};

const _: () = assert!(UART0 as u8 == UART0_LINE && ADC as u8 == ADC_LINE && DMA as u8 == DMA_LINE);

/// A second or two of trace where RAM allows, since a busy host stalls QEMU and embtop in turn.
pub const RING_BYTES: usize = if cfg!(machine = "microbit") {
    4 << 10
} else {
    48 << 10
};

/// The whole of a scenario's binary: its module, the interrupt that it handles if any, and the
/// size of its trace ring if that matters.
#[macro_export]
macro_rules! scenario {
    ($module:ident $(, $line:ident)?) => {
        $crate::scenario!($module $(, $line)?; $crate::RING_BYTES);
    };
    ($module:ident $(, $line:ident)?; $ring:expr) => {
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
            ::emb::rtt::init!(trace: $ring);
            $($crate::Interrupt::$line.enable_at(0);)?
            ::emb_scenarios::$module::start().unwrap();
            ::emb::run_without_sleep()
        }
    };
}
