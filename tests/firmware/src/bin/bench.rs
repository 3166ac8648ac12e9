//! The rows that are compared with other kernels and recorders. `cargo perf` runs it.
#![no_std]
#![no_main]

use core::panic::Location;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;
use emb::trace::{Label, Span, benchmark};
use emb::{Budget, Overrun, Share};
use emb_firmware::bench::{Row, attach_trace, calibrate, measure_aftermath, reading, timed};
use emb_firmware::{exit, interrupt};

#[cfg(not(feature = "systick"))]
emb_firmware::clock!();
#[cfg(feature = "systick")]
emb::systick!(emb_firmware::HZ);
emb_firmware::exit_on_panic!();

/// With `BENCH_BUDGET` or `BENCH_SHARE` set at build time, each thread has one that it never reaches.
const fn thread(priority: u8) -> Thread {
    static EVERYTHING: Share = Share::new(100).with_window(PERIOD);
    const PERIOD: Duration = Duration::from_secs(4);
    let mut thread = Thread::new(Priority::new(priority));
    if option_env!("BENCH_BUDGET").is_some() {
        thread = thread.with_budget(Budget::new(PERIOD, PERIOD, Overrun::Fault));
    }
    if option_env!("BENCH_SHARE").is_some() {
        thread = thread.with_share(&EVERYTHING);
    }
    thread
}

static MAIN: Thread = thread(1);
static NOTIFY_PEER: Thread = thread(2);
static SEMAPHORE_PEER: Thread = thread(2);
static WOKEN: Thread = thread(2);
static MAIN_STACK: Stack<2048> = Stack::new();
static STACKS: [Stack<768>; 3] = [const { Stack::new() }; _];
static PING: Semaphore = Semaphore::new(0);
static PONG: Semaphore = Semaphore::new(0);
static WORK: Work = Work::new(arrive);
static ARRIVED: AtomicU32 = AtomicU32::new(0);
emb::bits! { SIGNAL = 0, FIFTH = 4 }

#[cortex_m_rt::interrupt]
fn UART0() {
    let _ = WOKEN.notify(SIGNAL);
}

#[cortex_m_rt::interrupt]
fn SPI0() {
    let _ = SYSTEM_QUEUE.submit(&WORK);
}

#[inline(never)]
fn event_a(label: &'static Label, (): (), (): (), (): ()) {
    core::mem::forget(Span::begin(label));
}

#[inline(never)]
fn event_b(target: &'static Thread, bits: Bits, woke: bool, site: &'static Location) {
    benchmark::notify_set(target, bits, woke, site);
}

#[inline(never)]
fn event_c(item: &'static Work, queue: &'static WorkQueue, latency: u32, (): ()) {
    benchmark::work_start(item, queue, latency);
}

fn events() {
    let label: &'static Label = emb::__label!("a");
    let set = (&WOKEN, FIFTH, true, Location::caller());
    let row = |name| Row::new(name, 1);
    row("event_a").measure_call(event_a, (label, (), (), ()), || ());
    row("event_b").measure_call(event_b, set, || ());
    row("event_c").measure_call(event_c, (&WORK, &SYSTEM_QUEUE, 1500, ()), || ());
    (row("event_b_unattended").unattended()).measure_call(event_b, set, || ());
}

fn arrive(_: &Context) {
    ARRIVED.store(reading(), Relaxed);
}

/// From the call of a handler to its reading.
fn handler_prologue(cx: &Context) -> (u32, u32) {
    let handler: fn(&Context) = arrive;
    let before;
    // SAFETY: it reads the stopwatch, and calls a function that takes one pointer and returns nothing.
    unsafe {
        core::arch::asm!("ldr r4, [r1]", "blx r2", in("r0") cx, in("r1") 0x4000_0004, in("r2") handler, out("r4") before, clobber_abi("C"));
    }
    (before, ARRIVED.load(Relaxed))
}

/// From the store that pends `line` to the reading that the woken code takes.
#[inline(always)]
fn latency(line: interrupt) -> (u32, u32) {
    const SET_PENDING: usize = 0xe000_e200;
    let before;
    // SAFETY: it reads the stopwatch, and raises a line that only software uses.
    unsafe {
        core::arch::asm!("ldr {}, [{}]", "str {}, [{}]", "isb", out(reg) before, in(reg) 0x4000_0004, in(reg) 1 << line as u32, in(reg) SET_PENDING);
    }
    (before, ARRIVED.load(Relaxed))
}

fn rows(cx: &Context) {
    calibrate();
    if cfg!(feature = "trace") {
        events();
    }
    Row::new("notify_pingpong", 5).measure(|| {
        timed(|| {
            let _ = NOTIFY_PEER.notify(SIGNAL);
            cx.wait_any(SIGNAL, Forever)
        })
    });
    Row::new("sem_pingpong", 6).measure(|| {
        timed(|| {
            let _ = PING.give();
            PONG.take(cx, Forever)
        })
    });
    Row::new("isr_to_thread", 4).measure(|| latency(interrupt::UART0));
    // It ends at the handler's first instruction, so only the call itself counts.
    (Row::new("isr_to_work", 5)
        .less(|| handler_prologue(cx))
        .but_for(1))
    .measure(|| latency(interrupt::SPI0));
    if cfg!(feature = "trace") {
        measure_aftermath();
    }
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    attach_trace();
    interrupt::UART0.enable();
    interrupt::SPI0.enable();
    type Entry = fn(&Context);
    let peers: [(&'static Thread, Entry); 3] = [
        (&NOTIFY_PEER, |cx| {
            loop {
                let _ = cx.wait_any(SIGNAL, Forever);
                let _ = MAIN.notify(SIGNAL);
            }
        }),
        (&SEMAPHORE_PEER, |cx| {
            loop {
                let _ = PING.take(cx, Forever);
                let _ = PONG.give();
            }
        }),
        (&WOKEN, |cx| {
            loop {
                let _ = cx.wait_any(SIGNAL, Forever);
                ARRIVED.store(reading(), Relaxed);
            }
        }),
    ];
    for ((thread, entry), stack) in peers.into_iter().zip(&STACKS) {
        thread.start(stack, entry).unwrap();
    }
    MAIN.start(&MAIN_STACK, rows).unwrap();
    emb::run_without_sleep()
}
