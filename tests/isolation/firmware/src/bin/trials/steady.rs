//! The bystander: periodic work that must end within its period, whatever the others do.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;

pub const PERIOD: Duration = Duration::from_millis(1);
/// After booting, which takes a checksum of the whole image.
const FIRST_RELEASE: Duration = Duration::from_millis(20);

pub static MAIN: Thread = Thread::new(Priority::new(10));
pub static STACK: Stack<1024> = Stack::new();
pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(10));
pub static QUEUE_STACK: Stack<1024> = Stack::new();
pub static TICK: Timer = Timer::on(&QUEUE, |_| job());

pub static JOBS: AtomicU32 = AtomicU32::new(0);
pub static MISSES: AtomicU32 = AtomicU32::new(0);

/// When job `number` may start, which is the deadline of the one before.
pub fn release(number: u32) -> Instant {
    Instant::BOOT + FIRST_RELEASE + PERIOD * number
}

pub fn start(_: &Context) {
    assert!(Instant::now() < release(0), "booting outlasted the wait");
    TICK.start_periodic(release(0), PERIOD).unwrap();
}

fn job() {
    emb_firmware::spin(300.micros());
    let number = JOBS.fetch_add(1, Relaxed);
    if Instant::now() > release(number + 1) {
        MISSES.fetch_add(1, Relaxed);
    }
}
