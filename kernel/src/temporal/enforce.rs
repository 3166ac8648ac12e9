//! The scheduler's hooks: charge the thread that leaves, apply the limits, and time the one that comes.

use core::cell::Cell;
use core::ptr;

use emb_trace_format::Lifecycle;

use super::{Limits, Share, budget, limits, meter, narrow, share};
use crate::config::{ACCOUNTING, BUDGETS};
use crate::kernel::kernel;
use crate::lock::{Locked, Shared, locked};
use crate::thread::IDLE;
use crate::time::clock;
use crate::{Thread, port, priority, ready};

const NEVER: u64 = u64::MAX;

struct Agenda {
    /// A budget is exhausted or a share throttled.
    has_review: Cell<bool>,
    /// A policy waits for the scheduler lock.
    deferred: Cell<bool>,
    /// When the first of those may end.
    review_at: Cell<u64>,
    /// When a switch must look at the limits, even if no thread asks for one.
    due: Cell<u64>,
    /// The alarm comes no later than this.
    alarm_by: Cell<u64>,
    /// When the idle thread last ran.
    busy_since: Cell<u64>,
}

static AGENDA: Shared<Agenda> = Shared::new(Agenda {
    has_review: Cell::new(false),
    deferred: Cell::new(false),
    review_at: Cell::new(NEVER),
    due: Cell::new(NEVER),
    alarm_by: Cell::new(NEVER),
    busy_since: Cell::new(0),
});

/// The switch exception is about to choose a thread.
#[inline(always)]
pub(crate) fn switch(lock: Locked<'_>) {
    if !ACCOUNTING {
        return;
    }
    let now = clock::stamp(lock);
    let spent = meter::charge(lock, now);
    if !BUDGETS {
        return;
    }
    let (agenda, current) = (AGENDA.get(lock), kernel(lock).current.get());
    if ptr::eq(current, &IDLE) {
        agenda.busy_since.set(now.ticks);
    }
    let is_governed = |thread| limits(lock, thread).governed.get();
    if is_governed(current) | is_governed(ready::top(lock)) | agenda.has_review.get() {
        govern(lock, now.ticks, narrow(spent));
    }
}

#[inline(never)]
fn govern(lock: Locked<'_>, now: u64, spent: u32) {
    let (agenda, current) = (AGENDA.get(lock), kernel(lock).current.get());
    let own = limits(lock, current);
    if charge(lock, own, now, spent) {
        locked(|lock| overrun(lock, current, now));
    }
    if agenda.has_review.get() && (now >= agenda.review_at.get() || ends_a_throttle(lock)) {
        locked(|lock| review(lock, now));
    }
    let mut due = loop {
        match admit(lock, limits(lock, ready::top(lock)), now) {
            Ok(u32::MAX) => break NEVER,
            Ok(room) => break now + u64::from(room),
            Err(share) => throttle(share),
        }
    };
    if agenda.has_review.get() {
        core::hint::cold_path();
        due = due.min(agenda.review_at.get());
    }
    if !ptr::eq(ready::top(lock), current) {
        own.budget.server.end_slice();
    }
    agenda.due.set(due);
    // An alarm that comes early costs less than setting it at every switch.
    if due < agenda.alarm_by.get() {
        hasten_alarm(lock);
    }
}

#[inline(never)]
fn hasten_alarm(lock: Locked<'_>) {
    clock::set_alarm(lock);
}

#[cold]
#[inline(never)]
fn throttle(share: &'static Share) {
    locked(|lock| {
        share.throttle(lock);
        plan_review(lock);
    });
}

#[inline(always)]
fn ends_a_throttle(lock: Locked<'_>) -> bool {
    ptr::eq(ready::top(lock), &IDLE) && share::throttled(lock).next().is_some()
}

/// Returns whether that leaves nothing of the budget, or of a critical capacity.
#[inline(always)]
fn charge(lock: Locked<'_>, own: &Limits, now: u64, spent: u32) -> bool {
    let mut is_over = false;
    if own.budget.is_in_force() {
        own.budget.server.charge(now, spent);
        is_over = own.budget.server.left.get() == 0;
    }
    if let Some(share) = own.share.get().map(|share| share.state(lock)) {
        let is_critical = share.spares(own.critical);
        share.window.charge(spent, is_critical);
        share.window.slide(now);
        is_over |= is_critical && share.critical_left() == 0;
    }
    is_over
}

/// Charges the current thread up to the present, which it returns. The alarm sees to any overrun.
pub(super) fn settle(lock: Locked<'_>) -> clock::Stamp {
    crate::kernel::boot(lock);
    let now = clock::stamp(lock);
    if kernel(lock).started.get() {
        let spent = meter::charge(lock, now);
        if BUDGETS {
            let own = limits(lock, kernel(lock).current.get());
            charge(lock, own, now.ticks, narrow(spent));
        }
    }
    now
}

#[cold]
fn overrun(lock: Locked<'_>, thread: &'static Thread, now: u64) {
    let own = limits(lock, thread);
    if let Some(share) = own.share.get()
        && share.state(lock).spares(own.critical)
        && share.state(lock).critical_left() == 0
    {
        share.overrun(lock, thread);
    }
    let is_alive = thread.state(lock).lifecycle.get() == Lifecycle::Started;
    if !is_alive || !own.budget.is_in_force() || own.budget.server.left.get() != 0 {
        return;
    }
    if own.budget.needs_the_scheduler() && kernel(lock).ready.locks.get() != 0 {
        AGENDA.get(lock).deferred.set(true);
    } else {
        budget::overrun(lock, thread, now);
        plan_review(lock);
    }
}

#[cold]
fn review(lock: Locked<'_>, now: u64) {
    let idle = ptr::eq(ready::top(lock), &IDLE);
    if idle {
        AGENDA.get(lock).busy_since.set(now);
    }
    budget::replenish(lock, now);
    share::throttled(lock).for_each(|share| share.review(lock, now, idle));
    AGENDA.get(lock).review_at.set(NEVER);
    plan_review(lock);
}

#[inline(never)]
fn plan_review(lock: Locked<'_>) {
    let refills = budget::exhausted(lock).map(|it| limits(lock, it).budget.server.next_refill());
    let slots = share::throttled(lock).map(|share| share.state(lock).window.slot_end.get());
    let agenda = AGENDA.get(lock);
    // A review that is planned stays so, as a charge may have moved a window past it.
    let at = refills.chain(slots).fold(agenda.review_at.get(), u64::min);
    agenda.review_at.set(at);
    agenda.has_review.set(at != NEVER);
}

/// For how long a thread with these limits may run, or the share that must be throttled first.
#[inline(always)]
fn admit(lock: Locked<'_>, next: &Limits, now: u64) -> Result<u32, &'static Share> {
    let mut room = u32::MAX;
    if let Some(share) = next.share.get() {
        let state = share.state(lock);
        state.window.slide(now);
        room = (state.window.slot_end.get() - now) as u32;
        if !state.throttled.get() {
            room = room.min(share.room(lock, now, &AGENDA.get(lock).busy_since));
            if room == 0 {
                return Err(share);
            }
        } else if state.spares(next.critical) {
            room = room.min(state.critical_left());
        }
    }
    if next.budget.is_in_force() {
        let server = &next.budget.server;
        server.collect(now);
        // With nothing left it holds the scheduler lock, whose release asks for a switch.
        match server.left.get() {
            0 => core::hint::cold_path(),
            left => room = room.min(left),
        }
    }
    Ok(room)
}

/// When the alarm is needed.
#[inline(always)]
pub(crate) fn due(lock: Locked<'_>) -> Option<u64> {
    let due = BUDGETS.then(|| AGENDA.get(lock).due.get());
    due.filter(|&due| due != NEVER)
}

/// The alarm has been set, with [`due`] in mind.
#[inline(always)]
pub(crate) fn note_alarm(lock: Locked<'_>) {
    if BUDGETS {
        AGENDA.get(lock).alarm_by.set(AGENDA.get(lock).due.get());
    }
}

/// The clock's handler has done its own work, and will set the alarm next.
#[inline(always)]
pub(crate) fn alarm(lock: Locked<'_>) {
    if due(lock).is_some_and(|due| due <= clock::stamp(lock).ticks) {
        AGENDA.get(lock).due.set(NEVER);
        port::request_switch();
    }
}

/// A level of the scheduler lock has been released.
#[inline(always)]
pub(crate) fn unlocked(lock: Locked<'_>) {
    if BUDGETS && kernel(lock).ready.locks.get() == 0 && AGENDA.get(lock).deferred.take() {
        port::request_switch();
    }
}

/// `thread` has started, and is about to join the ready threads.
#[inline(always)]
pub(crate) fn begin(lock: Locked<'_>, thread: &'static Thread) {
    // The sim port shows debuggers only what has been touched.
    if cfg!(not(target_os = "none")) {
        meter::cpu_time(lock, thread);
    }
    if BUDGETS {
        take_up_limits(lock, thread);
    }
}

fn take_up_limits(lock: Locked<'_>, thread: &'static Thread) {
    let (own, now) = (limits(lock, thread), clock::stamp(lock).ticks);
    own.jobs.begin(lock);
    // Held meanwhile, so that nothing looks for it among the ready threads.
    own.held.set(true);
    if let Some(share) = own.share.get() {
        share.open(lock, now);
        priority::update(lock, thread);
    }
    budget::begin(lock, thread, now);
    own.held.set(own.budget.keeps_from_running());
    own.governed
        .set(own.budget.exists() || own.share.get().is_some());
    if own.budget.exhausted.get() {
        plan_review(lock);
        port::request_switch();
    }
}

/// `thread` has ended, at any point. It leaves every list here, and keeps only what it has spent.
#[inline(always)]
pub(crate) fn forget(lock: Locked<'_>, thread: &'static Thread) {
    if BUDGETS && limits(lock, thread).governed.get() {
        if ptr::eq(kernel(lock).current.get(), thread) {
            settle(lock);
        }
        // Plans again at the switch, or its refill would still wake the processor.
        if limits(lock, thread).budget.exhausted.get() {
            AGENDA.get(lock).review_at.set(0);
            port::request_switch();
        }
        budget::end_overrun(lock, thread);
        priority::update(lock, thread);
    }
}
