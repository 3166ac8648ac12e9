//! Semaphores, event flags, condition variables, sleep queues and barriers.

use emb::EventFlags;

use crate::fixture::*;

cases![
    a_semaphore_counts,
    a_binary_semaphore_remembers_one_give,
    a_unit_goes_straight_to_the_waiter,
    a_waiter_that_timed_out_gets_no_unit,
    flags_any_all_and_clear,
    one_set_wakes_every_satisfied_waiter,
    signal_wakes_one_and_broadcast_all,
    release_and_wait_are_one_step,
    a_failed_wait_returns_with_the_mutex,
    a_sleep_queue_remembers_nothing,
    a_barrier_opens_for_the_last_thread,
    a_thread_that_leaves_a_barrier_does_not_count,
];

pub static PAIR: Semaphore = Semaphore::with_limit(1, 2);

fn a_semaphore_counts(cx: &Context) {
    assert_eq!(
        (PAIR.give(), PAIR.give(), PAIR.count()),
        (Ok(()), Err(Error::Overflow), 2)
    );
    interrupt(|| PAIR.try_take().unwrap());
    assert_eq!(
        (PAIR.take(cx, Forever), PAIR.try_take()),
        (Ok(()), Err(Error::Timeout))
    );
}

pub static BINARY: Semaphore = Semaphore::with_limit(0, 1);

fn a_binary_semaphore_remembers_one_give(_: &Context) {
    assert_eq!(
        (BINARY.give(), BINARY.give()),
        (Ok(()), Err(Error::Overflow))
    );
    assert_eq!(
        (BINARY.try_take(), BINARY.try_take()),
        (Ok(()), Err(Error::Timeout))
    );
}

fn a_unit_goes_straight_to_the_waiter(cx: &Context) {
    spawn(&A, 0, take_and_sign);
    rest(cx, 1);
    SEM.give().unwrap();
    assert_eq!(SEM.try_take(), Err(Error::Timeout));
    rest(cx, 1);
    noted("a");
}

fn a_waiter_that_timed_out_gets_no_unit(cx: &Context) {
    spawn(&A, 2, |cx| {
        assert_eq!(SEM.take(cx, beats(1)), Err(Error::Timeout));
        sign(cx);
    });
    let lock = cx.lock_scheduler().unwrap();
    burn(beats(2));
    SEM.give().unwrap();
    drop(lock);
    noted("a");
    assert_eq!(SEM.count(), 1);
}

fn flags_any_all_and_clear(cx: &Context) {
    FLAGS.set(0b0111).unwrap();
    assert_eq!(
        FLAGS.wait(cx, 0b1001, WaitMode::All, NoWait),
        Err(Error::Timeout)
    );
    assert_eq!(FLAGS.wait(cx, 0b1001, WaitMode::Any, Forever), Ok(0b0001));
    assert_eq!(FLAGS.try_wait(0b0011, WaitMode::AllClear), Ok(0b0011));
    assert_eq!(FLAGS.get(), 0b0100);
    later(1, || FLAGS.set(1 << 27).unwrap());
    assert_eq!(
        FLAGS.wait(cx, 1 << 27 | 0b0100, WaitMode::All, Forever),
        Ok(1 << 27 | 0b0100)
    );
    FLAGS.clear(EventFlags::ALL).unwrap();
    assert_eq!(FLAGS.get(), 0);
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        FLAGS.set(1 << 28)
    });
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        FLAGS.wait(cx, 0, WaitMode::Any, Forever)
    });
}

fn one_set_wakes_every_satisfied_waiter(_: &Context) {
    fn expect(cx: &Context, mask: u32, mode: WaitMode, got: u32) {
        assert_eq!(FLAGS.wait(cx, mask, mode, Forever), Ok(got));
        sign(cx);
    }
    spawn(&A, 5, |cx| expect(cx, 0b001, WaitMode::AnyClear, 0b001));
    spawn(&B, 4, |cx| expect(cx, 0b101, WaitMode::AllClear, 0b101));
    spawn(&C, 3, |cx| expect(cx, 0b101, WaitMode::AnyClear, 0b001));
    spawn(&D, 2, |cx| expect(cx, 0b010, WaitMode::Any, 0b010));
    interrupt(|| FLAGS.set(0b011).unwrap());
    noted("acd");
    FLAGS.set(0b100).unwrap();
    noted("");
    FLAGS.set(0b001).unwrap();
    noted("b");
    assert_eq!(FLAGS.get(), 0b010);
}

fn await_change(cx: &Context, expected: emb::Result) {
    let mut guard = M1.lock(cx, Forever).unwrap();
    assert_eq!(CHANGED.wait(&mut guard, beats(2)), expected);
    assert!(core::ptr::eq(M1.owner().unwrap(), cx.thread()));
    sign(cx);
}

fn signal_wakes_one_and_broadcast_all(cx: &Context) {
    assert_eq!(CHANGED.signal(), Ok(false));
    for (thread, priority) in [(&A, 2), (&B, 4), (&C, 3)] {
        spawn(thread, priority, |cx| await_change(cx, Ok(())));
    }
    let guard = M1.lock(cx, NoWait).unwrap();
    assert_eq!(CHANGED.signal(), Ok(true));
    noted("");
    runs_at(&MAIN, 4);
    drop(guard);
    noted("b");
    assert_eq!(CHANGED.broadcast(), Ok(2));
    noted("ca");
}

/// The thread that gets the mutex preempts at once, so any gap would lose its signal.
fn release_and_wait_are_one_step(cx: &Context) {
    let mut guard = M1.lock(cx, Forever).unwrap();
    spawn(&A, 2, |cx| {
        *M1.lock(cx, Forever).unwrap() = 1;
        assert_eq!(CHANGED.signal(), Ok(true));
    });
    assert_eq!(
        (CHANGED.wait(&mut guard, NoWait), *guard),
        (Err(Error::Timeout), 0)
    );
    assert_eq!((CHANGED.wait(&mut guard, Forever), *guard), (Ok(()), 1));
}

fn a_failed_wait_returns_with_the_mutex(cx: &Context) {
    spawn(&A, 2, |cx| await_change(cx, Err(Error::Canceled)));
    spawn(&B, 3, |cx| {
        await_change(cx, Err(Error::Timeout));
        assert_eq!(cx.check_canceled(), Err(Error::Canceled));
    });
    let guard = M1.lock(cx, Forever).unwrap();
    A.cancel().unwrap();
    rest(cx, 3);
    B.cancel().unwrap();
    rest(cx, 1);
    noted("");
    drop(guard);
    noted("ba");
}

fn a_sleep_queue_remembers_nothing(cx: &Context) {
    assert_eq!(
        (SLEEPERS.wake_one(), SLEEPERS.wake_all()),
        (Ok(false), Ok(0))
    );
    assert_eq!(SLEEPERS.sleep(cx, beats(1)), Err(Error::Timeout));
    for (thread, priority) in [(&A, 2), (&B, 4), (&C, 3)] {
        spawn(thread, priority, |cx| {
            SLEEPERS.sleep(cx, Forever).unwrap();
            sign(cx);
        });
    }
    interrupt(|| assert_eq!(SLEEPERS.wake_one(), Ok(true)));
    noted("b");
    assert_eq!(SLEEPERS.wake_all(), Ok(2));
    noted("ca");
}

fn meet(cx: &Context) {
    while TRIO.wait(cx, Forever) == Ok(false) {
        sign(cx);
    }
}

fn a_barrier_opens_for_the_last_thread(cx: &Context) {
    spawn(&A, 2, meet);
    spawn(&B, 3, meet);
    for _ in 0..2 {
        noted("");
        assert_eq!(TRIO.wait(cx, NoWait), Ok(true));
        noted("ba");
    }
}

fn a_thread_that_leaves_a_barrier_does_not_count(cx: &Context) {
    spawn(&A, 2, meet);
    assert_eq!(TRIO.wait(cx, beats(1)), Err(Error::Timeout));
    spawn(&B, 3, meet);
    noted("");
    assert_eq!(TRIO.wait(cx, Forever), Ok(true));
    noted("ba");
}
