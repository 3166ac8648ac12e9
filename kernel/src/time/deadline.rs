//! The sorted list of everything that waits for a moment in time.

use core::cell::Cell;

use emb_trace_format::descriptor::DeadlineKind;

use super::{Duration, Instant, WRAPS, clock};
use crate::kernel::kernel;
use crate::list::{Links, Node, is};
use crate::lock::{Locked, Shared, locked, masked};
use crate::{Timer, temporal, trace};

/// What owns a deadline.
pub(crate) trait Expire: Sync {
    /// The deadline has passed, and is disarmed. Returns a timer to call once the lock is released.
    fn expire(&'static self, lock: Locked<'_>) -> Option<&'static Timer>;
    /// States the owner in the trace, if it is a timer.
    #[cfg(feature = "trace")]
    fn restate(&'static self, _: Locked<'_>) {}
}

#[repr(transparent)]
pub(crate) struct Deadline(pub(crate) Shared<DeadlineState>);

pub(crate) struct DeadlineState {
    pub(crate) links: Links<Deadline>,
    pub(crate) at: Cell<Instant>,
    pub(crate) owner: Cell<Option<&'static dyn Expire>>,
    /// Tells a debugger which structure it is part of.
    pub(crate) kind: DeadlineKind,
}

impl Deadline {
    pub(crate) const fn new(kind: DeadlineKind) -> Self {
        Self(Shared::new(DeadlineState {
            links: Links::new(),
            at: Cell::new(Instant::BOOT),
            owner: Cell::new(None),
            kind,
        }))
    }

    #[inline(always)]
    pub(crate) fn at(&'static self, lock: Locked<'_>) -> Instant {
        self.0.get(lock).at.get()
    }

    #[inline(always)]
    pub(crate) fn is_armed(&'static self, lock: Locked<'_>) -> bool {
        self.links(lock).is_linked()
    }

    /// Arms a deadline that is not armed. Equal deadlines expire in the order that they were armed.
    pub(crate) fn arm(&'static self, lock: Locked<'_>, at: Instant, owner: &'static dyn Expire) {
        let deadlines = &kernel(lock).deadlines;
        self.0.get(lock).at.set(at);
        self.0.get(lock).owner.set(Some(owner));
        deadlines.insert_sorted(lock, self, |other| are_in_order(lock, other.at(lock), at));
        if is(deadlines.first(), self) {
            clock::set_alarm(lock);
        }
    }

    /// Returns whether it was armed. The alarm is left alone: one that comes early costs less.
    pub(crate) fn disarm(&'static self, lock: Locked<'_>) -> bool {
        let armed = self.is_armed(lock);
        if armed {
            trace::deadline_leaves(lock, self);
            kernel(lock).deadlines.remove(lock, self);
        }
        armed
    }
}

/// Whether `first` is no later than `second`. An overdue deadline and the longest timeout are more
/// than half a wrap apart, so each is measured from the clock's last reading.
#[inline(always)]
pub(crate) fn are_in_order(lock: Locked<'_>, first: Instant, second: Instant) -> bool {
    let from_now = |at: Instant| (at.0.wrapping_sub(kernel(lock).time.ticks.get().0)).cast_signed();
    if WRAPS {
        from_now(first) <= from_now(second)
    } else {
        first <= second
    }
}

impl Node for Deadline {
    #[inline(always)]
    fn links<'l>(&'static self, lock: Locked<'l>) -> &'l Links<Self> {
        &self.0.get(lock).links
    }
}

/// Ends the timeouts and runs the timers that are due. The handler of the clock's interrupt calls it.
pub fn alarm() {
    // One deadline a section, and none that comes due meanwhile, so the handler always ends.
    let now = masked(clock::now);
    while let Some(timer) = locked(|lock| expire_first(lock, now)) {
        if let Some(timer) = timer {
            timer.call();
        }
    }
}

fn expire_first(lock: Locked<'_>, now: Instant) -> Option<Option<&'static Timer>> {
    let Some(first) = kernel(lock)
        .deadlines
        .first()
        .filter(|first| are_in_order(lock, first.at(lock), now))
    else {
        crate::slice::expire(lock);
        temporal::alarm(lock);
        trace::alarm(lock, now);
        clock::set_alarm(lock);
        return None;
    };
    first.disarm(lock);
    Some(
        first
            .0
            .get(lock)
            .owner
            .get()
            .and_then(|owner| owner.expire(lock)),
    )
}

/// When the clock must next interrupt: for a timeout, a timer, a refill, or to see its counter wrap.
#[emb_kernel_macros::gate]
pub fn next_deadline() -> Instant {
    masked(|lock| {
        let now = clock::now(lock);
        let mut wait = clock::next_alarm(lock, now);
        if let Some(due) = temporal::due(lock) {
            let stamps = due.saturating_sub(clock::stamp(lock).ticks);
            wait = wait.min(Duration::from_nanos(clock::stamps_as_nanos(stamps)));
        }
        now + wait
    })
}
