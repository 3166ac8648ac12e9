//! Seals the trace soon after a burst, and restates the kernel's state while a reader listens.
//!
//! The work runs in the switch exception, after the clock's handler has recorded its exit. So the
//! seal comes last, and a quiet target goes back to sleep with nothing left to do.

use core::cell::Cell;
use core::ptr;

use super::restate::{self, Progress, Step};
use super::{enter, seal, tracer};
use crate::kernel::kernel;
use crate::lock::{Locked, masked};
use crate::time::{Duration, Instant, clock};
use crate::{port, ready};

/// From opening a stretch to sealing it.
const SEAL_DELAY: Duration = Duration::from_millis(100);
/// From the start of a round to the next. A reader that just missed one waits this and a round: under 250 ms.
const ROUND_PERIOD: Duration = Duration::from_millis(180);
/// Between two slices of a round; and between tries while the ring has no room.
const SLICE_DELAY: Duration = Duration::from_millis(1);
const ROOM_DELAY: Duration = Duration::from_millis(5);
const STEPS_IN_A_SLICE: u32 = 8;
/// How long a reader may leave the ring alone before it counts as gone.
const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Service {
    scheduled: Cell<bool>,
    /// The ring's read offset when it was last seen to move.
    read_offset: Cell<u32>,
    pub(super) step: Cell<Option<Step>>,
    due: Cell<Instant>,
    next_round: Cell<Instant>,
    reader_gone_at: Cell<Instant>,
}

impl Service {
    pub(super) const fn new() -> Self {
        Self {
            scheduled: Cell::new(false),
            read_offset: Cell::new(0),
            step: Cell::new(None),
            due: Cell::new(Instant::BOOT),
            next_round: Cell::new(Instant::BOOT),
            reader_gone_at: Cell::new(Instant::BOOT),
        }
    }

    fn has_reader(&self, lock: Locked<'_>, now: Instant) -> bool {
        let offset = tracer(lock).recorder.read_offset().unwrap_or(0);
        if self.read_offset.replace(offset) != offset {
            self.reader_gone_at.set(now + PATIENCE);
        }
        // The upper bound rejects a moment so old that 32-bit time has wrapped past it.
        let left = self.reader_gone_at.get() - now;
        left > Duration::ZERO && left <= PATIENCE
    }
}

fn service(lock: Locked<'_>) -> &Service {
    &tracer(lock).service
}

#[cfg(target_os = "none")]
pub(crate) fn has_reader(lock: Locked<'_>) -> bool {
    service(lock).has_reader(lock, clock::now(lock))
}

/// A stretch was opened.
pub(super) fn schedule(lock: Locked<'_>) {
    if !service(lock).scheduled.get() && !wants_service(lock) {
        schedule_in(lock, SEAL_DELAY);
    }
}

fn schedule_in(lock: Locked<'_>, delay: Duration) {
    service(lock).scheduled.set(true);
    service(lock).due.set(clock::now(lock) + delay);
    clock::set_alarm(lock);
}

pub(crate) fn service_due(lock: Locked<'_>) -> Option<Instant> {
    let service = service(lock);
    service.scheduled.get().then(|| service.due.get())
}

/// The clock's handler has done its own work.
pub(crate) fn alarm(lock: Locked<'_>, now: Instant) {
    if service_due(lock).is_some_and(|due| due <= now) {
        service(lock).scheduled.set(false);
        if kernel(lock).started.get() {
            kernel(lock).service_wanted.set(1);
            port::request_switch();
        } else {
            seal(lock);
        }
    }
}

#[inline(always)]
pub(crate) fn wants_service(lock: Locked<'_>) -> bool {
    kernel(lock).service_wanted.get() != 0
}

/// One turn. The switch exception calls it, with interrupts unmasked.
#[cold]
#[inline(never)]
pub(crate) fn serve() {
    let (entered, lull) = masked(|lock| {
        let service = service(lock);
        let (entered, now) = (enter(lock), clock::now(lock));
        let listening = service.has_reader(lock, now);
        // A round with a gap in it is no use to the reader.
        if tracer(lock).recorder.take_gap() || !listening {
            service.step.set(None);
            service.next_round.set(now);
        }
        let mut lull = service.next_round.get() - now;
        if lull == Duration::ZERO || lull > ROUND_PERIOD {
            lull = SLICE_DELAY;
            if service.step.get().is_none() && listening {
                service.step.set(Some(Step::Begin));
                service.next_round.set(now + ROUND_PERIOD);
            }
        }
        (entered, listening.then_some(lull.min(SEAL_DELAY)))
    });
    let progress = slice();
    masked(|lock| {
        if progress == Progress::NoRound {
            restate::list_untraced(lock);
        }
        entered.exit(lock);
        let delay = match progress {
            Progress::Made => Some(SLICE_DELAY),
            Progress::NoRoom => Some(ROOM_DELAY),
            Progress::Finished if !tracer(lock).recorder.has_gap() => None,
            Progress::Finished | Progress::NoRound => lull,
        };
        // Sealing each slice would cost more bytes than the slice has.
        if progress != Progress::Made {
            seal(lock);
        }
        kernel(lock).service_wanted.set(0);
        if let Some(delay) = delay {
            schedule_in(lock, delay);
        }
    });
}

/// A few steps of the round, or only one if a thread is waiting for the switch.
fn slice() -> Progress {
    for _ in 0..STEPS_IN_A_SLICE {
        let progress = restate::step();
        if progress != Progress::Made
            || masked(|lock| !ptr::eq(ready::top(lock), kernel(lock).current.get()))
        {
            return progress;
        }
    }
    Progress::Made
}
