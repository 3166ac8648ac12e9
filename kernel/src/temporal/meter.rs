//! Divides the time among the threads and the interrupts.
//!
//! Threads are timed on a clock that stands still in interrupt handlers. So a handler only adds to
//! one total, whichever thread it interrupted.

use core::cell::Cell;

use crate::Thread;
use crate::config::ACCOUNTING;
use crate::kernel::kernel;
use crate::lock::{Locked, Shared, masked};
use crate::port;
use crate::time::clock::{self, Stamp};

struct Meter {
    /// How many handlers have begun and not ended.
    depth: Cell<u32>,
    /// The counter when the outermost began.
    entered: Cell<u32>,
    in_handlers: Cell<u64>,
    /// The threads' clock when the current one was last charged.
    charged: Cell<u64>,
}

static METER: Shared<Meter> = Shared::new(Meter {
    depth: Cell::new(0),
    entered: Cell::new(0),
    in_handlers: Cell::new(0),
    charged: Cell::new(0),
});

/// Time counts from the start of the scheduler.
#[inline(always)]
pub(crate) fn start(lock: Locked<'_>) {
    if ACCOUNTING {
        METER.get(lock).in_handlers.set(0);
        METER.get(lock).charged.set(clock::stamp(lock).ticks);
    }
}

#[inline(always)]
pub(crate) fn interrupt_begins(lock: Locked<'_>) {
    if ACCOUNTING {
        let meter = METER.get(lock);
        if meter.depth.replace(meter.depth.get() + 1) == 0 {
            meter.entered.set(kernel(lock).time.trace_counter());
        }
    }
}

#[inline(always)]
pub(crate) fn interrupt_ends(lock: Locked<'_>) {
    if ACCOUNTING {
        let meter = METER.get(lock);
        meter.depth.update(|depth| depth - 1);
        if meter.depth.get() == 0 {
            let took = (kernel(lock).time.trace_counter()).wrapping_sub(meter.entered.get());
            meter.in_handlers.update(|all| all + u64::from(took));
        }
    }
}

/// Runs `handler` at no thread's expense, if this is an interrupt that may take the lock.
#[inline(always)]
pub(crate) fn interrupt(handler: impl FnOnce()) {
    let is_timed = ACCOUNTING && port::exception() != 0;
    let is_timed = is_timed && !port::is_above_ceiling(port::exception());
    if is_timed {
        masked(interrupt_begins);
    }
    handler();
    if is_timed {
        masked(interrupt_ends);
    }
}

/// The time spent in handlers up to `now`.
#[inline(always)]
pub(super) fn in_handlers(lock: Locked<'_>, now: Stamp) -> u64 {
    let meter = METER.get(lock);
    if meter.depth.get() == 0 {
        return meter.in_handlers.get();
    }
    core::hint::cold_path();
    meter.in_handlers.get() + u64::from(now.counter.wrapping_sub(meter.entered.get()))
}

/// Adds to the current thread's time what it has used since the last call, and returns that.
#[inline(always)]
pub(super) fn charge(lock: Locked<'_>, now: Stamp) -> u64 {
    let clock = now.ticks.wrapping_sub(in_handlers(lock, now));
    let spent = clock.wrapping_sub(METER.get(lock).charged.replace(clock));
    if let Some(total) = kernel(lock).current.get().account.cpu_time.first() {
        total.get(lock).update(|total| total + spent);
    }
    spent
}

pub(super) fn cpu_time(lock: Locked<'_>, thread: &'static Thread) -> u64 {
    let total = thread.account.cpu_time.first();
    total.map_or(0, |total| total.get(lock).get())
}
