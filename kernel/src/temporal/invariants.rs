//! What is always true of a thread's limits.

use core::ptr;

use emb_trace_format::Lifecycle;

use super::{budget, limits, share};
use crate::Thread;
use crate::config::BUDGETS;
use crate::lock::Locked;

pub(crate) fn check(lock: Locked<'_>, thread: &'static Thread) {
    if !BUDGETS {
        return;
    }
    let own = limits(lock, thread);
    own.budget.server.assert_invariants();
    let listed = budget::exhausted(lock).filter(|&other| ptr::eq(other, thread));
    assert!(
        listed.count() == usize::from(own.budget.exhausted.get()),
        "a thread's budget and the list of exhausted ones disagree"
    );
    assert!(
        thread.state(lock).lifecycle.get() == Lifecycle::Started || !own.budget.exhausted.get(),
        "a thread that has ended waits for a refill"
    );
    assert!(
        own.held.get() == own.budget.keeps_from_running(),
        "a thread's budget and its hold disagree"
    );
    assert!(
        own.throttled.get() == share::should_be_throttled(lock, thread),
        "a thread is in the wrong band"
    );
}
