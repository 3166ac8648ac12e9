//! The conformance suite on a board. It resets between cases, and prints a line for each.
//!
//! With `CONFORMANCE_TICKED` set at build time it runs on SysTick instead of the tickless clock.
#![no_std]
#![no_main]

use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::SCB;
use emb::config::TICK_NS;
use emb::fault::FaultKind;
use emb::time::Clock;
use emb_conformance::{Port, Verdict};
use emb_firmware::{BoardClock, HZ, exit, interrupt, println};

const TICKED: bool = option_env!("CONFORMANCE_TICKED").is_some();
const LATENCY_MICROS: u32 = 40;
type Ticked = emb::time::SysTick<HZ, 1000>;

/// The board's clock, made to wrap 50 ms after boot. A narrow one goes on wrapping about as often.
struct Wrapping;

static LAST_ALARM: AtomicU32 = AtomicU32::new(0);
/// The kernel reads the counter under its lock, so that is where to raise an interrupt inside it.
static PROBE: AtomicU32 = AtomicU32::new(0);
const ARMED: u32 = 1;
const RAISED: u32 = 2;
const TAKEN: u32 = 3;
static PREEMPTED: AtomicBool = AtomicBool::new(false);

// SAFETY: it wraps another clock, and the interrupt that it raises waits for the lock.
unsafe impl Clock for Wrapping {
    const HZ: u32 = HZ;
    const BITS: u32 = if emb::config::CHECKED { 20 } else { 32 };
    const ARMING_LATENCY: u32 = HZ / 1_000_000 * LATENCY_MICROS;
    const IS_SYSTICK: bool = TICKED;

    fn start() {
        if TICKED {
            Ticked::start()
        } else {
            BoardClock::start()
        }
        ORIGIN.store(raw_counter().wrapping_add(HZ / 20), Relaxed);
    }

    fn counter() -> u32 {
        if PROBE.load(Relaxed) == ARMED {
            PROBE.store(RAISED, Relaxed);
            interrupt::DMA.pend();
            PREEMPTED.store(PROBE.load(Relaxed) == TAKEN, Relaxed);
        }
        raw_counter().wrapping_sub(ORIGIN.load(Relaxed)) & u32::MAX >> (32 - Self::BITS)
    }

    fn set_alarm(counts: u32) {
        LAST_ALARM.store(counts, Relaxed);
        if TICKED {
            Ticked::set_alarm(counts)
        } else {
            BoardClock::set_alarm(counts)
        }
    }
}

static ORIGIN: AtomicU32 = AtomicU32::new(0);

fn raw_counter() -> u32 {
    if TICKED {
        Ticked::counter()
    } else {
        BoardClock::counter()
    }
}

emb::clock!(Wrapping);

#[cortex_m_rt::exception]
fn SysTick() {
    Ticked::tick();
}

#[emb::interrupt]
fn TIMER() {
    emb_firmware::on_timer();
}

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

#[emb::interrupt]
fn DMA() {
    PROBE.store(TAKEN, Relaxed);
}

#[unsafe(no_mangle)]
static CONFORMANCE_PORT: Port = Port {
    raise: |line| [interrupt::UART0, interrupt::SPI0, interrupt::ADC][line].pend(),
    burn: emb_firmware::spin,
    masked: |section| cortex_m::interrupt::free(|_| section()),
    with_float_registers,
    // With a tick of 1 ns, 32-bit time wraps after four seconds.
    wrap_micros: if TICK_NS == 1 {
        (1 << 32) / 1000
    } else {
        50_000
    },
    unhurried_alarm_micros: || Some(LAST_ALARM.load(Relaxed) / (HZ / 1_000_000) + LATENCY_MICROS),
    preempts_the_kernel: || {
        PROBE.store(ARMED, Relaxed);
        emb::time::Instant::now();
        assert_eq!(PROBE.load(Relaxed), TAKEN);
        PREEMPTED.load(Relaxed)
    },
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

/// QEMU starts with zeros in RAM, and leaves it alone at a reset.
#[unsafe(link_section = ".uninit.PROGRESS")]
static PROGRESS: MaybeUninit<[AtomicU32; 2]> = MaybeUninit::uninit();

/// The number of the case, and of its round.
fn progress() -> &'static [AtomicU32; 2] {
    // SAFETY: RAM always holds some value, and any is valid.
    unsafe { core::hint::black_box(&PROGRESS).assume_init_ref() }
}

fn next(verdict: Verdict) -> ! {
    cortex_m::interrupt::disable();
    let [case, round] = progress();
    if verdict == Verdict::NextRound {
        round.store(round.load(Relaxed) + 1, Relaxed);
    } else {
        let done = emb_conformance::cases().nth(case.load(Relaxed) as usize);
        let word = if verdict == Verdict::Passed {
            "passed"
        } else {
            "FAILED"
        };
        done.inspect(|done| println!("{word} {}::{}", done.subject, done.name));
        case.store(case.load(Relaxed) + 1, Relaxed);
        round.store(0, Relaxed);
    }
    SCB::sys_reset()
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
    let [case, round] = progress().each_ref().map(|number| number.load(Relaxed));
    let Some(case) = emb_conformance::cases().nth(case as usize) else {
        exit(0)
    };
    interrupt::UART0.enable_at(0);
    interrupt::SPI0.enable_at(1);
    interrupt::ADC.enable_at(2);
    interrupt::DMA.enable_at(2);
    emb_conformance::begin(&case, round);
    emb::run_without_sleep()
}
