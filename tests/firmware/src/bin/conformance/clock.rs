//! The suite's clock, which wraps early and shows what the kernel does with it.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use emb::config::TICK_NS;
use emb::time::{self, Choice, Clock};
use emb_firmware::{BoardClock, HZ, interrupt};

/// With a tick of 1 ns, 32-bit time wraps after four seconds.
pub const WRAP_MICROS: u64 = if TICK_NS == 1 {
    (1 << 32) / 1000
} else {
    50_000
};
const TICKED: bool = option_env!("CONFORMANCE_TICKED").is_some();
const ON_TICKLESS_SYSTICK: bool = option_env!("CONFORMANCE_SYSTICK").is_some();
const LATENCY_MICROS: u32 = 40;
type Ticked = <time::SysTick<HZ, 1000> as Choice>::Clock;
type Tickless = <time::TicklessSysTick<HZ> as Choice>::Clock;

/// The board's clock, made to wrap 50 ms after boot. A narrow one goes on wrapping about as often.
pub struct Wrapping;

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
    const IS_SYSTICK: bool = TICKED || ON_TICKLESS_SYSTICK;

    fn start() {
        if TICKED {
            Ticked::start()
        } else if ON_TICKLESS_SYSTICK {
            Tickless::start()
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
        } else if ON_TICKLESS_SYSTICK {
            Tickless::set_alarm(counts)
        } else {
            BoardClock::set_alarm(counts)
        }
    }
}

static ORIGIN: AtomicU32 = AtomicU32::new(0);

fn raw_counter() -> u32 {
    if TICKED {
        Ticked::counter()
    } else if ON_TICKLESS_SYSTICK {
        Tickless::counter()
    } else {
        BoardClock::counter()
    }
}

#[cortex_m_rt::exception]
fn SysTick() {
    if TICKED {
        time::SysTick::<HZ, 1000>::tick()
    } else {
        time::TicklessSysTick::<HZ>::tick()
    }
}

#[emb::interrupt]
fn TIMER() {
    emb_firmware::on_timer();
}

#[emb::interrupt]
fn DMA() {
    PROBE.store(TAKEN, Relaxed);
}

pub fn unhurried_alarm_micros() -> Option<u32> {
    Some(LAST_ALARM.load(Relaxed) / (HZ / 1_000_000) + LATENCY_MICROS)
}

pub fn preempts_the_kernel() -> bool {
    PROBE.store(ARMED, Relaxed);
    time::Instant::now();
    assert_eq!(PROBE.load(Relaxed), TAKEN);
    PREEMPTED.load(Relaxed)
}
