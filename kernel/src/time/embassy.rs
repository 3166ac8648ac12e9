//! The driver behind `embassy-time`, on the kernel's clock. It serves any waker.
#![allow(
    unsafe_code,
    reason = "the driver is registered by exporting two symbols"
)]

use core::cell::RefCell;
use core::task::Waker;

use embassy_time_driver::{Driver, TICK_HZ};
use embassy_time_queue_utils::queue_generic::ConstGenericQueue;

use super::Instant;
use crate::Timer;
use crate::config::{EMBASSY_WAKERS, TICK_NS, Tick};
use crate::lock::{Shared, masked};

const _: () = assert!(
    Tick::BITS == 64,
    "embassy-time needs time that never wraps; set EMB_TIME_BITS to 64"
);

/// Embassy's ticks in a kernel tick, as a numerator and a denominator.
const RATIO: (u64, u64) = super::clock::lowest_terms(TICK_HZ * TICK_NS as u64, 1_000_000_000);

static WAKERS: Shared<RefCell<ConstGenericQueue<EMBASSY_WAKERS>>> =
    Shared::new(RefCell::new(ConstGenericQueue::new()));
static EMBASSY_TIME: Timer = Timer::in_interrupt(wake_those_due);

struct KernelTime;

embassy_time_driver::time_driver_impl!(static DRIVER: KernelTime = KernelTime);

impl Driver for KernelTime {
    fn now(&self) -> u64 {
        let (ticks, (above, below)) = (Instant::now().ticks(), RATIO);
        ticks / below * above + ticks % below * above / below
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        if masked(|lock| WAKERS.get(lock).borrow_mut().schedule_wake(at, waker)) {
            wake_those_due();
        }
    }
}

/// Wakers run under the lock, as they do in the critical section of Embassy's own drivers.
fn wake_those_due() {
    masked(|lock| {
        let next = WAKERS.get(lock).borrow_mut().next_expiration(DRIVER.now());
        let (above, below) = RATIO;
        let ticks = (next / above)
            .saturating_mul(below)
            .saturating_add((next % above * below).div_ceil(above));
        if next != u64::MAX && ticks <= super::Duration::MAX.ticks() {
            // Only an overlong duration fails, and this is an instant.
            let _ = EMBASSY_TIME.start(Instant(ticks as Tick));
        }
    });
}
