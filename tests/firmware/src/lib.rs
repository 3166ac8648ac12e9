//! Board support for the four QEMU machines. The target decides which; mps2-an386 counts as an385.
//!
//! A binary calls [`clock!`] (or `emb::systick!`) and [`exit_on_panic!`], and ends `main` with
//! `emb::run_without_sleep()`, because QEMU's instruction clock loses ticks in sleep.
#![no_std]

pub mod bench;
mod clock;
mod interrupts;
mod scenario;

pub use clock::{BoardClock, HZ, on_timer, spin};
pub use interrupts::Interrupt;
/// The name that `#[emb::interrupt]` looks for.
pub use interrupts::Interrupt as interrupt;
pub use scenario::RING_BYTES;
pub use semihosting::{self, print, println, process::exit};

/// Runs the kernel on the board's tickless clock.
#[macro_export]
macro_rules! clock {
    () => {
        ::emb::clock!($crate::BoardClock);
        const _: () = {
            use $crate::interrupt;
            #[::emb::interrupt]
            fn TIMER() {
                $crate::on_timer();
            }
        };
    };
}

/// Makes a panic print its message, and end QEMU with status 101.
#[macro_export]
macro_rules! exit_on_panic {
    () => {
        #[panic_handler]
        fn panic(info: &::core::panic::PanicInfo) -> ! {
            ::cortex_m::interrupt::disable();
            $crate::println!("{info}");
            $crate::exit(101)
        }
    };
}

/// Whether `word` is on the semihosting command line, as from `-semihosting-config arg=WORD`.
pub fn argument(word: &str) -> bool {
    semihosting::experimental::env::args::<48>()
        .is_ok_and(|words| (&words).any(|it| it == Ok(word)))
}

/// Empties the trace ring into the host's file `trace`.
#[cfg(feature = "trace")]
pub fn save_trace() {
    use semihosting::{fs::File, io::Write};

    let mut trace = File::create(c"trace").unwrap();
    let (mut block, mut length) = ([0; 256], 0);
    emb::rtt::drain(|byte| {
        block[length] = byte;
        length = (length + 1) % block.len();
        length != 0 || trace.write_all(&block).is_ok()
    });
    trace.write_all(&block[..length]).unwrap();
}
