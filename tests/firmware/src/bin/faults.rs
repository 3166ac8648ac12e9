//! Fails in the way that its command line names, reboots, and then saves the crash record as `record.bin`.
#![no_std]
#![no_main]

use core::fmt;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;
use emb::watchdog::{self, Watch};
use emb::{Error, crash};
use emb_firmware::{argument, exit, interrupt, println, semihosting, spin};

emb_firmware::clock!();
emb::fault_handlers!(safe_state);

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<896> = Stack::new();
static QUEUE: WorkQueue = WorkQueue::new(Priority::new(2));
static QUEUE_STACK: Stack<768> = Stack::new();
static FAULTY: Work = Work::new(faulty);
static BEHIND: [Work; 2] = [const { Work::new(|_| {}) }; 2];
static NOISE: Work = Work::new(|_| {});
static APP_ALIVE: Watch = Watch::new(&APP, Duration::from_millis(5));
static WATCHES: [&Watch; 1] = [&APP_ALIVE];
static FEEDS: AtomicU32 = AtomicU32::new(0);

/// The margin is what an overflow spoils, in place of whatever the linker would put there.
#[repr(C)]
struct Guarded([AtomicU32; 128], Stack<512>);
static DEEP: Thread = Thread::new(Priority::new(4));
static DEEP_STACK: Guarded = Guarded([const { AtomicU32::new(0) }; _], Stack::new());

/// Set before a reset that leaves no record.
#[unsafe(link_section = ".uninit.restarted")]
static RESTARTED: AtomicU32 = AtomicU32::new(0);

fn safe_state() -> ! {
    let recorded = crash::last(|_| ()).is_some();
    println!(
        "safe state, recorded: {recorded}, feeds: {}",
        FEEDS.load(Relaxed)
    );
    assert!(!argument("failing-action"), "the safe state failed too");
    if argument("halt") {
        emb::fault::halt()
    } else {
        emb::fault::reboot()
    }
}

#[inline(never)]
fn wild_read() {
    // SAFETY: none; nothing answers at this address.
    unsafe {
        core::arch::asm!("ldr r0, [r0]", inout("r0") 0xdead_bee0_u32 => _, in("r1") 0x1111, in("r5") 0x5555)
    };
}

struct Unprintable;

impl fmt::Display for Unprintable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        panic!("a second panic")
    }
}

#[inline(never)]
fn faulty(cx: &Context) {
    // On a core with an FPU, the exception frame is the long one from here on.
    black_box(black_box(1.5f32) * 3.0);
    if argument("hard-fault") {
        wild_read();
    } else if argument("masked-hard-fault") {
        emb::trace::critical(|_| wild_read());
    } else if argument("in-interrupt") {
        interrupt::UART0.pend();
    } else if argument("blocking-in-critical") {
        emb::trace::critical(|_| cx.sleep(1.millis())).unwrap();
    } else if argument("failing-message") {
        panic!("about {Unprintable}");
    } else if argument("report") {
        crash::report("the queue is slow").unwrap();
        assert_eq!(crash::report("again"), Err(Error::Exists));
        assert_eq!(crash::last(|_| crash::clear()), Some(Err(Error::Busy)));
        return;
    }
    panic!("sensor {} is gone", black_box(7));
}

#[emb::interrupt]
fn UART0() {
    wild_read();
    black_box(());
}

#[inline(never)]
fn recurse(cx: &Context) {
    let mut frame = [0u32; 8];
    black_box(&mut frame);
    cx.sleep(100.micros()).unwrap();
    if black_box(true) {
        recurse(cx);
    }
    black_box(&mut frame);
}

/// Enough events to fill the trace ring, so that the flight recorder's own ring takes over.
fn noise(cx: &Context) {
    for _ in 0..400 {
        QUEUE.submit(&NOISE).unwrap();
        QUEUE.flush(cx, Forever).unwrap();
    }
}

#[inline(never)]
fn stop_checking_in(cx: &Context) {
    watchdog::start(&WATCHES, 1.millis(), || {
        FEEDS.store(FEEDS.load(Relaxed) + 1, Relaxed)
    })
    .unwrap();
    for _ in 0..10 {
        cx.sleep(4.millis()).unwrap();
        APP_ALIVE.check_in();
    }
    if argument("stuck-busy") {
        spin(1.secs());
    }
    cx.sleep(1.secs()).unwrap();
}

fn reset_without_handler() -> ! {
    RESTARTED.store(1, Relaxed);
    cortex_m::peripheral::SCB::sys_reset()
}

fn app(cx: &Context) {
    if argument("busy") {
        noise(cx);
    }
    if argument("overflow") {
        DEEP.start(&DEEP_STACK.1, recurse).unwrap();
    } else if argument("stuck") || argument("stuck-busy") {
        stop_checking_in(cx);
    } else if argument("reset") {
        emb::value!("last words", 42);
        reset_without_handler();
    } else if argument("late") {
        QUEUE.freeze_trace_above(2.millis());
        for delay in [1, 3] {
            QUEUE.submit(&BEHIND[0]).unwrap();
            spin(delay.millis());
            QUEUE.flush(cx, Forever).unwrap();
        }
        noise(cx);
        reset_without_handler();
    } else {
        for work in [&FAULTY, &BEHIND[0], &BEHIND[1]] {
            QUEUE.submit(work).unwrap();
        }
        spin(1.millis());
    }
    cx.sleep(1.secs()).unwrap();
    save_record();
    exit(1);
}

fn save_record() {
    if let Some(saved) = crash::last(|record| semihosting::fs::write(c"record.bin", record.bytes()))
    {
        saved.unwrap();
        crash::clear().unwrap();
        exit(crash::last(|_| 1).unwrap_or(0));
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    crash::describe_boot(0x0102, 4);
    assert!(
        !argument("before-boot") || crash::last(|_| ()).is_some(),
        "too early"
    );
    if black_box(&RESTARTED).load(Relaxed) == 1 {
        assert_eq!(crash::recover(), Ok(true));
    }
    emb::rtt::init!(trace: 1024, log: off);
    save_record();
    interrupt::UART0.enable();
    QUEUE.start(&QUEUE_STACK).unwrap();
    APP.start(&APP_STACK, app).unwrap();
    emb::run_without_sleep()
}
