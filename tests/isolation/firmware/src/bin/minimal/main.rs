//! Two partitions. One crashes after every third reading, and is restarted; the other adds them up.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb_firmware::{exit, println};

emb::system!();
emb::hard_fault_handler!();
emb_firmware::clock!();

static SUPERVISOR: Thread = Thread::new(Priority::new(9));
static SUPERVISOR_STACK: Stack<1024> = Stack::new();
static READINGS: MessageQueue<u32, 4> = MessageQueue::new();
static TOTALS: MessageQueue<u32, 1> = MessageQueue::new();

mod sensor {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use emb::prelude::*;

    pub static MAIN: Thread = Thread::new(Priority::new(3));
    pub static STACK: Stack<1024> = Stack::new();
    static NEXT: AtomicU32 = AtomicU32::new(10);

    pub fn run(cx: &Context) {
        for _ in 0..3 {
            let reading = NEXT.fetch_add(1, Relaxed);
            crate::READINGS.send(cx, reading, Forever).unwrap();
            cx.sleep(1.millis()).unwrap();
        }
        crate::logger::TOTAL.store(0, Relaxed); // Not this partition's memory.
    }
}

mod logger {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use emb::prelude::*;

    pub static MAIN: Thread = Thread::new(Priority::new(2));
    pub static STACK: Stack<1024> = Stack::new();
    pub static TOTAL: AtomicU32 = AtomicU32::new(0);

    pub fn run(cx: &Context) {
        for _ in 0..9 {
            TOTAL.fetch_add(crate::READINGS.receive(cx, Forever).unwrap(), Relaxed);
        }
        crate::TOTALS.try_send(TOTAL.load(Relaxed)).unwrap();
    }
}

static REPORTER: Thread = Thread::new(Priority::new(8));
static REPORTER_STACK: Stack<1024> = Stack::new();

fn report(cx: &Context) {
    println!("total {:?}", TOTALS.receive(cx, 1.secs()));
    println!("restarts {}", system::SENSOR.generation());
    exit(0);
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    emb::fault::record_panic(info);
    println!("{info}");
    exit(101)
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    SUPERVISOR
        .start(&SUPERVISOR_STACK, emb::partition::supervise)
        .unwrap();
    REPORTER.start(&REPORTER_STACK, report).unwrap();
    emb::run_without_sleep()
}
