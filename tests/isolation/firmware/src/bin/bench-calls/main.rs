//! What a system call costs, in the rows that `emb_firmware::bench` prints.
//!
//! A partition has no stopwatch, so each row is a loop timed on the kernel's clock, less an empty one.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb::time::stamp;
use emb_firmware::bench::RUNS;
use emb_firmware::{HZ, exit, println};

emb::system!();
emb::hard_fault_handler!();
emb_firmware::clock!();
emb_firmware::exit_on_panic!();
emb::bits! { PING = 0 }

/// Under `-icount shift=6`.
const NANOS_IN_AN_INSTRUCTION: u64 = 64;
/// In the order in which the client measures them.
const ROWS: [&str; 7] = [
    "ten_nops",
    "syscall",
    "syscall_with_capability",
    "isolated_give_and_take",
    "isolated_submit_and_run",
    "isolated_notify_pingpong",
    "isolated_message_pingpong",
];

static REPORTER: Thread = Thread::new(Priority::new(9));
static REPORTER_STACK: Stack<2048> = Stack::new();
static TOTALS: MessageQueue<u64, 1> = MessageQueue::new();

mod client {
    use super::*;

    pub static MAIN: Thread = Thread::new(Priority::new(1));
    pub static STACK: Stack<1024> = Stack::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(2));
    pub static QUEUE_STACK: Stack<1024> = Stack::new();
    pub static UNITS: Semaphore = Semaphore::new(0);
    pub static ITEM: Work = Work::new(|_| {});
    pub static REPLIES: MessageQueue<[u32; 4], 2> = MessageQueue::new();

    #[inline(never)]
    fn time<R>(operation: impl Fn() -> R) -> u64 {
        let (start, mut left) = (stamp(), RUNS);
        while left != 0 {
            operation();
            // SAFETY: no instruction runs. It keeps the loop a loop.
            unsafe { core::arch::asm!("/* {} */", inout(reg) left, options(nostack)) };
            left -= 1;
        }
        stamp() - start
    }

    pub fn run(cx: &Context) {
        // Lets the trace's first stretch be sealed, so that no interrupt falls in the calibration.
        cx.sleep(300.millis()).unwrap();
        let empty = time(|| ());
        let report = |stamps: u64| TOTALS.send(cx, stamps - empty, Forever).unwrap();
        // SAFETY: they do nothing.
        report(time(|| unsafe {
            core::arch::asm!(".rept 10", "nop", ".endr")
        }));
        report(time(|| cx.pending()));
        report(time(|| UNITS.count()));
        report(time(|| UNITS.give().and(UNITS.take(cx, Forever)).unwrap()));
        report(time(|| QUEUE.submit(&ITEM).unwrap()));
        report(time(|| {
            server::ECHO.notify(PING).unwrap();
            cx.wait_any(PING, Forever).unwrap()
        }));
        report(time(|| {
            server::REQUESTS.send(cx, [1, 2, 3, 4], Forever).unwrap();
            assert!(REPLIES.receive(cx, Forever).unwrap()[3] == 4);
        }));
    }
}

mod server {
    use super::*;

    pub static ECHO: Thread = Thread::new(Priority::new(3));
    pub static ECHO_STACK: Stack<1024> = Stack::new();
    pub static MAIN: Thread = Thread::new(Priority::new(3));
    pub static STACK: Stack<1024> = Stack::new();
    pub static REQUESTS: MessageQueue<[u32; 4], 2> = MessageQueue::new();

    pub fn echo(cx: &Context) {
        loop {
            cx.wait_any(PING, Forever).unwrap();
            client::MAIN.notify(PING).unwrap();
        }
    }

    pub fn run(cx: &Context) {
        loop {
            let request = REQUESTS.receive(cx, Forever).unwrap();
            client::REPLIES.send(cx, request, Forever).unwrap();
        }
    }
}

fn print_row(name: &str, stamps: u64, runs: u32) {
    let instructions = stamps * (1_000_000_000 / u64::from(HZ)) / NANOS_IN_AN_INSTRUCTION;
    let each = (instructions + u64::from(runs) / 2) / u64::from(runs);
    println!("row {name} 1 {each} {each} 0 0");
}

fn report(cx: &Context) {
    for name in ROWS {
        print_row(name, TOTALS.receive(cx, 10.secs()).unwrap(), RUNS);
    }
    let start = stamp();
    system::SERVER.stop(cx);
    let stopped = stamp();
    system::SERVER.restart(cx).unwrap();
    let restarted = stamp();
    print_row("partition_stop", stopped - start, 1);
    print_row("partition_restart", restarted - stopped, 1);
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb_firmware::bench::attach_trace();
    REPORTER.start(&REPORTER_STACK, report).unwrap();
    emb::run_without_sleep()
}
