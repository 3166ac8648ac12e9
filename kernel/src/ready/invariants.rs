//! What is always true of the ready threads.

use core::ptr;

use super::{LOCKED_RANK, QUEUES, RANKS, Rank, queue, ready, stack, top};
use crate::Thread;
use crate::kernel::kernel;
use crate::lock::Locked;

/// Every thread in the structure.
pub(crate) fn threads(lock: Locked<'_>) -> impl Iterator<Item = &'static Thread> {
    stack(lock).chain((0..RANKS).flat_map(move |priority| queue(lock, priority).iter(lock)))
}

/// Asserts that the structure is in order.
pub(crate) fn check(lock: Locked<'_>) {
    let rank = |thread: &'static Thread| super::rank(lock, thread);
    assert!(
        stack(lock).is_sorted_by(|above, below| rank(above) > rank(below)),
        "a thread preempts one that is as urgent"
    );
    for priority in 0..RANKS {
        let word = QUEUES
            .get(lock)
            .words
            .get(priority / 32)
            .unwrap_or(&ready(lock).occupied);
        let marked = word.get() >> (priority % 32) & 1 == 1;
        assert!(
            marked == queue(lock, priority).first().is_some(),
            "the bitmap is wrong"
        );
        for thread in queue(lock, priority).iter(lock) {
            assert!(
                rank(thread) == priority as Rank,
                "a thread is in another priority's queue"
            );
        }
    }
    if ready(lock).locks.get() == 0 {
        assert!(
            ready(lock).threshold.get() == rank(top(lock)),
            "the threshold is stale"
        );
        assert!(
            threads(lock).all(|thread| rank(thread) <= rank(top(lock))),
            "a more urgent thread is kept waiting"
        );
    } else {
        assert!(
            ready(lock).threshold.get() == LOCKED_RANK,
            "the scheduler lock lets threads preempt"
        );
        assert!(
            ptr::eq(top(lock), kernel(lock).current.get()),
            "a switch is due under the scheduler lock"
        );
    }
}
