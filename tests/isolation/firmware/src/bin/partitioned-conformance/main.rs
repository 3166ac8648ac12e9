//! The conformance suite in an unprivileged partition. It resets between cases, and prints a line
//! for each. The suite's interrupts are granted to three of the partition's threads.
#![no_std]
#![no_main]

#[path = "../../../../../firmware/src/bin/conformance/clock.rs"]
mod clock;
#[path = "../../../../../firmware/src/bin/conformance/rounds.rs"]
mod rounds;

use core::sync::atomic::Ordering::Relaxed;

use emb::prelude::*;
use emb_conformance::{Port, Verdict};
use emb_firmware::Interrupt;
use emb_isolation_firmware::{are_kept, raise, say, with_floats};

emb::system!();
emb::hard_fault_handler!(|| rounds::next(Verdict::Failed));
emb::clock!(clock::Wrapping);
emb::bits! { FINISHED = 0 }

static SUPERVISOR: Thread = Thread::new(Priority::MAX);
static SUPERVISOR_STACK: Stack<2048> = Stack::new();

mod agent {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use emb::prelude::*;
    use emb_firmware::Interrupt;

    emb::bits! { pub RAISED = 0 }
    pub const LINES: [Interrupt; 3] = [Interrupt::UART0, Interrupt::SPI0, Interrupt::ADC];

    pub static CASE: AtomicU32 = AtomicU32::new(0);
    pub static ROUND: AtomicU32 = AtomicU32::new(0);
    pub static LAUNCHER: Thread = Thread::new(Priority::new(28));
    pub static HANDLERS: [Thread; 3] = [
        Thread::new(Priority::new(29)),
        Thread::new(Priority::new(30)),
        Thread::new(Priority::new(31)),
    ];
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(emb::config::SYSTEM_QUEUE_PRIORITY));
    pub static STACKS: [Stack<2048>; 5] = [const { Stack::new() }; _];

    pub fn launch(_: &Context) {
        assert!(!emb_isolation_firmware::is_privileged());
        let case = crate::rounds::case(CASE.load(Relaxed));
        emb_conformance::begin(&case, ROUND.load(Relaxed));
    }

    pub fn handle(cx: &Context) {
        let is_mine = |thread: &Thread| core::ptr::eq(thread, cx.thread());
        let line = LINES[HANDLERS.iter().position(is_mine).unwrap()];
        loop {
            emb::partition::unmask_interrupt(line).unwrap();
            cx.wait_any(RAISED, Forever).unwrap();
            emb_conformance::on_interrupt();
        }
    }
}

#[unsafe(no_mangle)]
static CONFORMANCE_PORT: Port = Port {
    raise: |line| raise(agent::LINES[line]),
    burn: emb_firmware::spin,
    masked: |_| panic!("a partition cannot mask interrupts"),
    // A call keeps the upper half of them.
    with_float_registers: |seed, during| assert!(are_kept(seed, 16, with_floats(seed, during))),
    wrap_micros: clock::WRAP_MICROS,
    unhurried_alarm_micros: clock::unhurried_alarm_micros,
    preempts_the_kernel: clock::preempts_the_kernel,
    finish: || SUPERVISOR.notify(FINISHED).unwrap(),
};

fn judge(cx: &Context) {
    cx.wait_any(FINISHED | Bits::K_FAULT, Forever).unwrap();
    let verdict = system::SUITE.take_fault().map_or(Verdict::Passed, |fault| {
        let verdict = emb_conformance::judge(fault.kind);
        if verdict == Verdict::Failed {
            say!("{fault}");
        }
        verdict
    });
    emb::partition::testing::check_invariants();
    rounds::next(verdict)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    say!("{info}");
    emb::fault::record_panic(info);
    rounds::next(Verdict::Failed)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let (case, round) = rounds::present();
    agent::CASE.store(case, Relaxed);
    agent::ROUND.store(round, Relaxed);
    emb_isolation_firmware::let_partitions_raise_interrupts();
    Interrupt::DMA.enable_at(2);
    SUPERVISOR.start(&SUPERVISOR_STACK, judge).unwrap();
    emb::run_without_sleep()
}
