//! What is always true of the ready threads.

use core::{iter, ptr};

use super::{LOCKED_RANK, QUEUES, Rank, queue, ready, stack, top};
use crate::Thread;
use crate::kernel::kernel;
use crate::lock::Locked;

/// Every thread in the structure.
pub(crate) fn threads(lock: Locked<'_>) -> impl Iterator<Item = &'static Thread> {
    stack(lock).chain(marked(lock).flat_map(move |priority| queue(lock, priority).iter(lock)))
}

/// The queues that the bitmap says have a thread. Most are empty, and this runs after every step.
fn marked(lock: Locked<'_>) -> impl Iterator<Item = usize> {
    let words = match &QUEUES.get(lock).words[..] {
        [] => core::slice::from_ref(&ready(lock).occupied),
        words => words,
    };
    words.iter().enumerate().flat_map(|(index, word)| {
        let rests = iter::successors(Some(word.get()), |rest| Some(rest & rest.wrapping_sub(1)));
        (rests.take_while(|&rest| rest != 0))
            .map(move |rest| index * 32 + rest.trailing_zeros() as usize)
    })
}

/// Asserts that the structure is in order.
pub(crate) fn check(lock: Locked<'_>) {
    let rank = |thread: &'static Thread| super::rank(lock, thread);
    assert!(
        stack(lock).is_sorted_by(|above, below| rank(above) > rank(below)),
        "a thread preempts one that is as urgent"
    );
    let mut in_use = 0;
    for queue in &QUEUES.get(lock).threads {
        in_use += queue.first().is_some() as usize;
    }
    assert!(marked(lock).count() == in_use, "the bitmap is wrong");
    for priority in marked(lock) {
        assert!(
            queue(lock, priority).first().is_some(),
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
