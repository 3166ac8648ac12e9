//! The conformance suite on a board. It resets between cases, and prints a line for each.
//!
//! With `CONFORMANCE_TICKED` set at build time it runs on a ticking SysTick instead of the board's timer,
//! and with `CONFORMANCE_SYSTICK` on the tickless SysTick.
#![no_std]
#![no_main]

mod clock;
mod rounds;

use core::fmt::{self, Write};

use emb::fault::FaultKind;
use emb_conformance::{Port, Verdict};
use emb_firmware::{interrupt, println};
use rounds::next;

emb::clock!(clock::Wrapping);

#[emb::interrupt]
fn UART0() {
    emb_conformance::on_interrupt();
}

#[emb::interrupt]
fn SPI0() {
    emb_conformance::on_interrupt();
}

#[emb::interrupt]
fn ADC() {
    emb_conformance::on_interrupt();
}

#[unsafe(no_mangle)]
static CONFORMANCE_PORT: Port = Port {
    raise: |line| [interrupt::UART0, interrupt::SPI0, interrupt::ADC][line].pend(),
    burn: emb_firmware::spin,
    masked: |section| cortex_m::interrupt::free(|_| section()),
    with_float_registers,
    wrap_micros: clock::WRAP_MICROS,
    unhurried_alarm_micros: clock::unhurried_alarm_micros,
    preempts_the_kernel: clock::preempts_the_kernel,
    finish: || next(Verdict::Passed),
};

#[cfg(not(target_abi = "eabihf"))]
fn with_float_registers(_: u32, during: fn()) {
    during();
}

/// What `during` makes due is masked until all 32 registers hold their values, so it preempts there.
#[cfg(target_abi = "eabihf")]
fn with_float_registers(seed: u32, during: fn()) {
    let before: [u32; 32] = core::array::from_fn(|index| seed + index as u32);
    let mut after = [0; 32];
    cortex_m::interrupt::disable();
    during();
    // SAFETY: both arrays hold 32 words, every register is declared, and callers are not masked.
    unsafe {
        core::arch::asm!(
            "vldmia r0, {{s0-s31}}", "cpsie i", "isb", "vstmia r1, {{s0-s31}}",
            in("r0") &before, in("r1") &mut after,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _,
            out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            out("d8") _, out("d9") _, out("d10") _, out("d11") _,
            out("d12") _, out("d13") _, out("d14") _, out("d15") _,
        );
    }
    assert_eq!(before, after);
}

/// Notes a [`FaultKind`] whose name is one of the pieces of a message.
struct KindFinder(Option<FaultKind>);

impl Write for KindFinder {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let mut kinds = (0..).map_while(FaultKind::from_code);
        self.0 = self.0.or(kinds.find(|kind| kind.name() == piece));
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    cortex_m::interrupt::disable();
    let mut finder = KindFinder(None);
    _ = write!(finder, "{}", info.message());
    let verdict = finder.0.map_or(Verdict::Failed, emb_conformance::judge);
    if verdict == Verdict::Failed {
        println!("{info}");
    }
    next(verdict)
}

#[cortex_m_rt::exception]
unsafe fn HardFault(frame: &cortex_m_rt::ExceptionFrame) -> ! {
    println!("hard fault at {:#x}", frame.pc());
    next(Verdict::Failed)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let (case, round) = rounds::present();
    interrupt::UART0.enable_at(0);
    interrupt::SPI0.enable_at(1);
    interrupt::ADC.enable_at(2);
    interrupt::DMA.enable_at(2);
    emb_conformance::begin(&rounds::case(case), round);
    emb::run_without_sleep()
}
