//! The rows that are compared with other kernels and recorders. `cargo perf` runs it.
#![no_std]
#![no_main]

use core::hint::black_box;
use core::panic::Location;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;
use emb::trace::{Label, Span, benchmark};
use emb_firmware::bench::{Row, attach_trace, reading, timed};
use emb_firmware::{exit, interrupt};

#[cfg(not(feature = "systick"))]
emb_firmware::clock!();
#[cfg(feature = "systick")]
emb::systick!(emb_firmware::HZ);
emb_firmware::exit_on_panic!();

static MAIN: Thread = Thread::new(Priority::new(1));
static NOTIFY_PEER: Thread = Thread::new(Priority::new(2));
static SEMAPHORE_PEER: Thread = Thread::new(Priority::new(2));
static WOKEN: Thread = Thread::new(Priority::new(2));
static MAIN_STACK: Stack<2048> = Stack::new();
static STACKS: [Stack<768>; 3] = [const { Stack::new() }; _];
static PING: Semaphore = Semaphore::new(0);
static PONG: Semaphore = Semaphore::new(0);
static WORK: Work = Work::new(|_| ARRIVED.store(reading(), Relaxed));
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

/// Measures `event`, less the same call to a function that does nothing. The compiler can see
/// neither the function nor its arguments.
fn event_row<A: Copy, B: Copy, C: Copy, D: Copy>(
    cx: &Context,
    row: Row,
    event: fn(A, B, C, D),
    with: (A, B, C, D),
) {
    #[inline(never)]
    fn call<A, B, C, D>(event: fn(A, B, C, D), (a, b, c, d): (A, B, C, D)) -> (u32, u32) {
        timed(|| event(a, b, c, d))
    }
    let time = |event| call(black_box(event), black_box(with));
    row.less(|| time(|_, _, _, _| ()))
        .measure(cx, || time(event));
}

fn events(cx: &Context) {
    let label: &'static Label = emb::__label!("a");
    let set = (&WOKEN, FIFTH, true, Location::caller());
    event_row(cx, Row::new("event_a", 1), event_a, (label, (), (), ()));
    event_row(cx, Row::new("event_b", 1), event_b, set);
    event_row(
        cx,
        Row::new("event_c", 1),
        event_c,
        (&WORK, &SYSTEM_QUEUE, 1500, ()),
    );
    event_row(
        cx,
        Row::new("event_b_unattended", 1).unattended(),
        event_b,
        set,
    );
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
    Row::new("ten_nops", 0).measure(cx, || {
        // SAFETY: they do nothing.
        timed(|| unsafe { core::arch::asm!(".rept 10", "nop", ".endr") })
    });
    if cfg!(feature = "trace") {
        events(cx);
    }
    Row::new("notify_pingpong", 5).measure(cx, || {
        timed(|| {
            let _ = NOTIFY_PEER.notify(SIGNAL);
            cx.wait_any(SIGNAL, Forever)
        })
    });
    Row::new("sem_pingpong", 6).measure(cx, || {
        timed(|| {
            let _ = PING.give();
            PONG.take(cx, Forever)
        })
    });
    Row::new("isr_to_thread", 5).measure(cx, || latency(interrupt::UART0));
    Row::new("isr_to_work", 6).measure(cx, || latency(interrupt::SPI0));
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    attach_trace();
    interrupt::UART0.enable();
    interrupt::SPI0.enable();
    let peers: [(&'static Thread, fn(&Context)); 3] = [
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
