//! Mutexes.

use core::cell::Cell;
use core::mem::forget;

use emb::{LockError, RecursiveMutex};

use crate::fixture::*;

cases![
    excludes_and_hands_over,
    inheritance_ends_an_inversion,
    inheritance_is_transitive,
    an_heir_moves_up_in_its_own_wait,
    unlock_in_any_order,
    a_waiter_that_leaves_takes_its_priority_along,
    priority_changes_pass_along_the_chain,
    a_fifo_mutex_lends_its_most_urgent_waiter,
    ceiling,
    a_ceiling_passes_to_the_next_owner,
    recursion,
    locking_twice_is_a_deadlock,
    a_cycle_is_a_deadlock,
    a_chain_has_a_longest_length,
    an_owners_death_is_a_fault,
    a_robust_mutex_tells_its_next_owner,
    a_condvar_wait_learns_of_a_death_meanwhile,
    a_deadlock_in_taking_the_mutex_back_is_a_fault,
];

pub static CEILING: Mutex<()> = Mutex::new(()).with_ceiling(Priority::new(4));
pub static ROBUST: Mutex<u32> = Mutex::new(0).robust();

fn visit<T>(
    mutex: &'static Mutex<T>,
    cx: &Context,
    timeout: impl Into<emb::time::Timeout>,
) -> emb::Result {
    let _guard = mutex.lock(cx, timeout)?;
    sign(cx);
    Ok(())
}

fn visit_m1(cx: &Context) {
    visit(&M1, cx, Forever).unwrap();
}

/// Holds `outer` while it visits `inner`.
fn link(cx: &Context, outer: &'static Mutex<u32>, inner: &'static Mutex<u32>) {
    let _outer = outer.lock(cx, Forever).unwrap();
    visit(inner, cx, Forever).unwrap();
}

fn excludes_and_hands_over(cx: &Context) {
    let mut guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| {
        assert_eq!(visit(&M1, cx, NoWait), Err(Error::Timeout));
        assert_eq!(*M1.lock(cx, Forever).unwrap(), 7);
        sign(cx);
    });
    spawn(&B, 3, visit_m1);
    *guard = 7;
    let lock = cx.lock_scheduler().unwrap();
    drop(guard);
    assert!(core::ptr::eq(M1.owner().unwrap(), &B));
    assert_eq!(visit(&M1, cx, NoWait), Err(Error::Timeout));
    drop(lock);
    noted("ba");
    assert!(M1.owner().is_none());
}

fn inheritance_ends_an_inversion(cx: &Context) {
    let guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 4, visit_m1);
    spawn(&B, 3, sign);
    runs_at(&MAIN, 4);
    assert_eq!(MAIN.priority(), Priority::new(1));
    sign(cx);
    drop(guard);
    noted("mab");
    runs_at(&MAIN, 1);
}

fn inheritance_is_transitive(cx: &Context) {
    let guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| link(cx, &M2, &M1));
    MAIN.set_priority(Priority::new(0)).unwrap();
    spawn(&B, 3, |cx| link(cx, &M3, &M2));
    spawn(&C, 5, |cx| visit(&M3, cx, Forever).unwrap());
    for thread in [&MAIN, &A, &B] {
        runs_at(thread, 5);
    }
    drop(guard);
    noted("abc");
    runs_at(&MAIN, 0);
}

fn an_heir_moves_up_in_its_own_wait(_: &Context) {
    spawn(&A, 3, take_and_sign);
    spawn(&B, 2, |cx| {
        let _guard = M1.lock(cx, Forever).unwrap();
        take_and_sign(cx);
    });
    spawn(&C, 4, visit_m1);
    SEM.give().unwrap();
    noted("bc");
}

fn unlock_in_any_order(cx: &Context) {
    let (first, second, third) = (
        M1.lock(cx, Forever),
        M2.lock(cx, Forever),
        M3.lock(cx, Forever),
    );
    spawn(&A, 2, visit_m1);
    spawn(&B, 3, |cx| visit(&M3, cx, Forever).unwrap());
    spawn(&C, 4, |cx| visit(&M2, cx, Forever).unwrap());
    drop(second);
    noted("c");
    runs_at(&MAIN, 3);
    drop(first);
    noted("");
    runs_at(&MAIN, 3);
    drop(third);
    noted("ba");
    runs_at(&MAIN, 1);
}

/// The waiters are suspended, so nothing can be left for them to do when they next run.
fn a_waiter_that_leaves_takes_its_priority_along(cx: &Context) {
    let _guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| link(cx, &M2, &M1));
    spawn(&B, 3, |cx| _ = visit(&M2, cx, Forever));
    spawn(&C, 4, |cx| _ = visit(&M2, cx, beats(1)));
    B.suspend(cx).unwrap();
    C.suspend(cx).unwrap();
    runs_at(&MAIN, 4);
    burn(beats(2));
    runs_at(&MAIN, 3);
    B.cancel().unwrap();
    runs_at(&MAIN, 2);
    runs_at(&A, 2);
}

fn priority_changes_pass_along_the_chain(cx: &Context) {
    let guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| link(cx, &M2, &M1));
    spawn(&B, 3, |cx| visit(&M2, cx, Forever).unwrap());
    for (set, inherited) in [(6, 6), (4, 4), (0, 2)] {
        B.set_priority(Priority::new(set)).unwrap();
        runs_at(&MAIN, inherited);
    }
    MAIN.set_priority(Priority::new(5)).unwrap();
    drop(guard);
    runs_at(&MAIN, 5);
}

pub static FAIR: Mutex<()> = Mutex::new(()).fifo();

fn a_fifo_mutex_lends_its_most_urgent_waiter(cx: &Context) {
    let guard = FAIR.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| {
        let _guard = FAIR.lock(cx, Forever).unwrap();
        runs_at(&A, 4);
        sign(cx);
    });
    spawn(&B, 4, |cx| visit(&FAIR, cx, Forever).unwrap());
    runs_at(&MAIN, 4);
    drop(guard);
    noted("ab");
}

fn ceiling(cx: &Context) {
    let guard = CEILING.lock(cx, Forever).unwrap();
    spawn(&A, 4, |cx| visit(&CEILING, cx, NoWait).unwrap());
    spawn(&B, 5, |cx| {
        misuse(FaultKind::ApiArgument, Error::Invalid, || {
            visit(&CEILING, cx, Forever)
        });
        sign(cx);
    });
    sign(cx);
    drop(guard);
    noted("bma");
    runs_at(&MAIN, 1);
}

fn a_ceiling_passes_to_the_next_owner(cx: &Context) {
    let guard = CEILING.lock(cx, Forever).unwrap();
    spawn(&A, 0, |cx| {
        let _guard = CEILING.lock(cx, Forever).unwrap();
        runs_at(&A, 4);
        sign(cx);
    });
    rest(cx, 1);
    drop(guard);
    noted("a");
}

pub static NESTED: RecursiveMutex<Cell<u32>> = RecursiveMutex::new(Cell::new(0));

fn recursion(cx: &Context) {
    let (outer, inner) = (
        NESTED.lock(cx, Forever).unwrap(),
        NESTED.lock(cx, NoWait).unwrap(),
    );
    spawn(&A, 2, |cx| {
        assert_eq!(NESTED.lock(cx, Forever).unwrap().get(), 5);
        sign(cx);
    });
    drop(outer);
    noted("");
    inner.set(5);
    drop(inner);
    noted("a");
}

fn locking_twice_is_a_deadlock(cx: &Context) {
    let _guard = M1.lock(cx, Forever).unwrap();
    misuse(FaultKind::Deadlock, Error::Deadlock, || {
        visit(&M1, cx, Forever)
    });
    assert_eq!(visit(&M1, cx, NoWait), Err(Error::Timeout));
}

fn a_cycle_is_a_deadlock(cx: &Context) {
    let guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| link(cx, &M2, &M1));
    spawn(&B, 3, |cx| link(cx, &M3, &M2));
    misuse(FaultKind::Deadlock, Error::Deadlock, || {
        visit(&M3, cx, beats(1))
    });
    drop(guard);
    noted("ab");
}

/// This chain has four owners, so it is too long for a build that allows three.
fn a_chain_has_a_longest_length(cx: &Context) {
    let guard = ROBUST.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| link(cx, &M1, &ROBUST));
    spawn(&B, 3, |cx| link(cx, &M2, &M1));
    spawn(&C, 4, |cx| link(cx, &M3, &M2));
    if emb::config::CHECKED && emb::config::INHERITANCE_DEPTH < 4 {
        expect_fault(FaultKind::KernelInvariant);
    }
    spawn(&D, 5, |cx| visit(&M3, cx, Forever).unwrap());
    runs_at(&MAIN, 5);
    drop(guard);
    noted("abcd");
}

fn an_owners_death_is_a_fault(_: &Context) {
    expect_fault(FaultKind::ApiLifecycle);
    spawn(&A, 2, |cx| forget(M1.lock(cx, Forever)));
}

fn a_robust_mutex_tells_its_next_owner(cx: &Context) {
    for gone_before in [true, false] {
        spawn(&A, 2, |cx| {
            let mut guard = ROBUST.lock(cx, Forever).unwrap();
            *guard = 9;
            forget(guard);
            SEM.take(cx, Forever).unwrap();
        });
        if gone_before {
            SEM.give().unwrap()
        } else {
            later(1, || SEM.give().unwrap())
        }
        let Err(LockError::OwnerDied(mut guard)) = ROBUST.lock(cx, Forever) else {
            panic!("the death went unreported")
        };
        assert_eq!(core::mem::take(&mut *guard), 9);
        drop(guard);
        assert_eq!(*ROBUST.lock(cx, NoWait).unwrap(), 0);
    }
}

fn a_condvar_wait_learns_of_a_death_meanwhile(cx: &Context) {
    let mut guard = ROBUST.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| {
        forget(ROBUST.lock(cx, Forever));
        CHANGED.signal().unwrap();
    });
    assert_eq!(CHANGED.wait(&mut guard, Forever), Err(Error::OwnerDied));
    assert!(core::ptr::eq(ROBUST.owner().unwrap(), &MAIN));
}

fn a_deadlock_in_taking_the_mutex_back_is_a_fault(cx: &Context) {
    let (_outer, mut inner) = (M2.lock(cx, Forever), M1.lock(cx, Forever).unwrap());
    spawn(&A, 2, |cx| link(cx, &M1, &M2));
    expect_fault(FaultKind::Deadlock);
    _ = CHANGED.wait(&mut inner, beats(1));
}
