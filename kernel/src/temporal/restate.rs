//! The state records of a thread's limits.

use emb_trace_format::{State, Ticks};

use super::{limits, meter};
use crate::Thread;
use crate::lock::Locked;
use crate::time::clock;
use crate::trace::Traced;

/// How many records a thread can have.
pub(crate) const RECORDS: u32 = 3;

/// Record number `index` of `thread`, if it has that one.
pub(crate) fn record(lock: Locked<'_>, thread: &'static Thread, index: u32) -> Option<State> {
    let own = limits(lock, thread);
    let (budget, server) = (&own.budget, &own.budget.server);
    match index {
        0 => (own.governed.get() || own.jobs.deadline.is_some()).then(|| State::Usage {
            thread: thread.id(lock),
            share: own.share.get().id(lock),
            throttled: own.throttled.get(),
            misses: own.jobs.misses.get(),
            cpu: Ticks(meter::cpu_time(lock, thread)),
        }),
        1 => budget.exists().then(|| State::Budget {
            thread: thread.id(lock),
            policy: budget.policy,
            exhausted: budget.exhausted.get(),
            overruns: budget.overruns.get(),
            capacity: Ticks(server.capacity.get().into()),
            period: Ticks(server.period.get()),
            left: Ticks(server.left.get().into()),
            refill_in: Ticks(if budget.exhausted.get() {
                (server.next_refill()).saturating_sub(clock::stamp(lock).ticks)
            } else {
                0
            }),
        }),
        _ => own.share.get().map(|share| State::Share {
            share: share.id(lock),
            percent: share.state(lock).percent.into(),
            throttled: share.state(lock).throttled.get(),
            window: Ticks(share.state(lock).window.length.get()),
            used: Ticks(share.state(lock).window.used.total.get().into()),
        }),
    }
}
