//! Time slicing: background threads of one priority take turns.
//!
//! A thread's quantum runs only while the thread does, so preemption takes nothing from it.
//! Unless `EMB_TIMESLICE_US` is set, every function here is empty.

use core::cell::Cell;

use crate::config::{TIMESLICE_PRIORITY, TIMESLICE_US};
use crate::kernel::kernel;
use crate::lock::{Locked, Shared};
use crate::time::{Duration, Instant, clock};
use crate::{Thread, ready};

const ENABLED: bool = TIMESLICE_US != 0;
const QUANTUM: Duration = Duration::from_micros(TIMESLICE_US as u64);

/// When the quantum of the current thread ends, if it has one.
static END: Shared<Cell<Option<Instant>>> = Shared::new(Cell::new(None));

/// How much of its quantum a thread had spent when it was preempted. It has no size when unused.
pub(crate) struct Spent([Cell<Duration>; ENABLED as usize]);

impl Spent {
    pub(crate) const fn new() -> Self {
        Self([const { Cell::new(Duration::ZERO) }; _])
    }

    fn replace(&self, spent: Duration) -> Duration {
        self.0
            .first()
            .map_or(Duration::ZERO, |cell| cell.replace(spent))
    }
}

/// The current thread is about to give way to `next`, or its priority has changed.
#[inline(always)]
pub(crate) fn switch(lock: Locked<'_>, next: &'static Thread) {
    if !ENABLED {
        return;
    }
    let current = kernel(lock).current.get();
    if let Some(end) = END.get(lock).take()
        && current.is_ready(lock)
    {
        current
            .state(lock)
            .spent
            .replace(QUANTUM - (end - clock::now(lock)));
    }
    if (0..=TIMESLICE_PRIORITY.into()).contains(&next.state(lock).priority.get()) {
        let left = QUANTUM - next.state(lock).spent.replace(Duration::ZERO);
        END.get(lock).set(Some(clock::now(lock) + left));
        clock::set_alarm(lock);
    }
}

/// The current thread goes behind its peers, and will have a whole quantum.
#[inline(always)]
pub(crate) fn renew(lock: Locked<'_>) {
    if ENABLED && END.get(lock).get().is_some() {
        END.get(lock).set(Some(clock::now(lock) + QUANTUM));
    }
}

/// When the alarm is needed. Under the scheduler lock it is not: the unlock looks.
#[inline(always)]
pub(crate) fn due(lock: Locked<'_>) -> Option<Instant> {
    if ENABLED && kernel(lock).ready.locks.get() == 0 {
        END.get(lock).get()
    } else {
        None
    }
}

/// Ends the current thread's turn if its quantum is used up. The caller then sets the alarm.
#[inline(always)]
pub(crate) fn expire(lock: Locked<'_>) {
    if due(lock).is_some_and(|end| end <= clock::now(lock)) {
        let current = kernel(lock).current.get();
        if current.is_ready(lock) {
            ready::rotate(lock, current);
        }
        renew(lock);
    }
}

/// The scheduler lock has been released.
#[inline(always)]
pub(crate) fn unlocked(lock: Locked<'_>) {
    if due(lock).is_some() {
        expire(lock);
        clock::set_alarm(lock);
    }
}
