//! A thread's life: start, suspend, join, detach, restart and cancel.

use emb::config::THREAD_SLOTS;

use crate::fixture::*;

cases![
    start_and_restart,
    suspend_and_resume,
    suspend_itself,
    suspend_a_preempted_thread,
    start_suspended,
    a_suspended_waiter_keeps_its_place,
    a_suspended_waiter_keeps_its_deadline,
    join,
    a_stack_is_free_once_its_thread_is_joined,
    a_stack_is_free_once_its_thread_has_another,
    detach,
    cancel_ends_every_kind_of_wait,
    cancel_waits_for_a_blocking_call,
    cancel_takes_nothing_from_a_satisfied_wait,
    slots_are_each_threads_own,
];

fn start_and_restart(_: &Context) {
    assert_eq!(A.lifecycle(), Lifecycle::Unstarted);
    spawn(&A, 2, take_and_sign);
    assert_eq!(
        (A.lifecycle(), A.start(&STACKS[0], sign)),
        (Lifecycle::Started, Err(Error::Exists))
    );
    SEM.give().unwrap();
    assert_eq!(A.lifecycle(), Lifecycle::Terminated);
    interrupt(|| A.start(&STACKS[0], |_| note('r')).unwrap());
    noted("ar");
}

fn suspend_and_resume(cx: &Context) {
    spawn(&A, 0, sign);
    A.suspend(cx).unwrap();
    assert_eq!(
        (A.is_suspended(), A.suspend(cx)),
        (true, Err(Error::Exists))
    );
    rest(cx, 1);
    noted("");
    A.resume().unwrap();
    assert_eq!(A.resume(), Err(Error::Exists));
    rest(cx, 1);
    noted("a");
}

fn suspend_itself(cx: &Context) {
    let start = Instant::now();
    later(2, || MAIN.resume().unwrap());
    MAIN.suspend(cx).unwrap();
    took(start, 2);
}

fn suspend_a_preempted_thread(cx: &Context) {
    spawn(&A, 2, |cx| {
        spawn(&B, 3, |cx| A.suspend(cx).unwrap());
        sign(cx);
    });
    sign(cx);
    A.resume().unwrap();
    noted("ma");
}

fn start_suspended(cx: &Context) {
    A.suspend(cx).unwrap();
    spawn(&A, 2, sign);
    noted("");
    A.resume().unwrap();
    noted("a");
}

fn a_suspended_waiter_keeps_its_place(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    A.suspend(cx).unwrap();
    spawn(&B, 2, take_and_sign);
    A.resume().unwrap();
    noted("");
    SEM.give().unwrap();
    noted("a");
    B.suspend(cx).unwrap();
    SEM.give().unwrap();
    noted("");
    B.resume().unwrap();
    noted("b");
}

fn a_suspended_waiter_keeps_its_deadline(cx: &Context) {
    spawn(&A, 2, |cx| {
        let start = Instant::now();
        assert_eq!(SEM.take(cx, beats(3)), Err(Error::Timeout));
        took(start, 3);
        assert_eq!(SEM.take(cx, beats(2)), Err(Error::Timeout));
        sign(cx);
    });
    for (suspended, resumed) in [(1, 3), (3, 0)] {
        A.suspend(cx).unwrap();
        rest(cx, suspended);
        noted("");
        A.resume().unwrap();
        rest(cx, resumed);
    }
    noted("a");
}

fn join(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    spawn(&B, 3, |cx| {
        A.join(cx, Forever).unwrap();
        sign(cx);
    });
    assert_eq!(A.join(cx, NoWait), Err(Error::Timeout));
    assert_eq!(
        A.join_until(cx, Instant::now() + beats(1)),
        Err(Error::Timeout)
    );
    later(1, || SEM.give().unwrap());
    assert_eq!((A.join(cx, Forever), A.join(cx, NoWait)), (Ok(()), Ok(())));
    noted("ab");
    misuse(FaultKind::Deadlock, Error::Deadlock, || {
        MAIN.join(cx, Forever)
    });
}

fn a_stack_is_free_once_its_thread_is_joined(cx: &Context) {
    B.set_priority(Priority::new(2)).unwrap();
    spawn(&A, 2, take_and_sign);
    misuse(FaultKind::ApiLifecycle, Error::Busy, || {
        B.start(&STACKS[0], sign)
    });
    SEM.give().unwrap();
    misuse(FaultKind::ApiLifecycle, Error::Busy, || {
        B.start(&STACKS[0], sign)
    });
    A.join(cx, Forever).unwrap();
    B.start(&STACKS[0], take_and_sign).unwrap();
    misuse(FaultKind::ApiLifecycle, Error::Busy, || {
        A.start(&STACKS[0], sign)
    });
    SEM.give().unwrap();
    noted("ab");
}

fn a_stack_is_free_once_its_thread_has_another(cx: &Context) {
    B.set_priority(Priority::new(2)).unwrap();
    spawn(&A, 2, sign);
    A.join(cx, Forever).unwrap();
    A.start(&STACKS[2], take_and_sign).unwrap();
    B.start(&STACKS[0], sign).unwrap();
    SEM.give().unwrap();
    noted("aba");
}

fn detach(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    spawn(&B, 3, |cx| {
        assert_eq!(A.join(cx, Forever), Err(Error::Canceled))
    });
    assert_eq!(A.detach(), Err(Error::Busy));
    B.cancel().unwrap();
    A.detach().unwrap();
    misuse(FaultKind::ApiLifecycle, Error::Invalid, || {
        A.join(cx, Forever)
    });
    misuse(FaultKind::ApiLifecycle, Error::Busy, || {
        B.start(&STACKS[0], sign)
    });
    SEM.give().unwrap();
    B.start(&STACKS[0], sign).unwrap();
    A.start(&STACKS[2], sign).unwrap();
    assert_eq!(A.join(cx, NoWait), Ok(()));
    noted("aba");
}

fn cancel_ends_every_kind_of_wait(cx: &Context) {
    let _held = (
        M1.lock(cx, Forever).unwrap(),
        POOL.try_allocate().unwrap(),
        POOL.try_allocate().unwrap(),
    );
    SLOW.submit(&ONE).unwrap();
    spawn(&A, 2, |cx| {
        let canceled = |result: emb::Result| {
            assert_eq!(result, Err(Error::Canceled));
            sign(cx);
        };
        canceled(cx.wait_any(X, Forever).map(drop));
        canceled(cx.sleep(beats(9)));
        canceled(SEM.take(cx, beats(9)));
        canceled(M1.lock(cx, Forever).map(drop).map_err(Error::from));
        canceled(FLAGS.wait(cx, 1, WaitMode::Any, Forever).map(drop));
        canceled(SLEEPERS.sleep(cx, Forever));
        canceled(TRIO.wait(cx, Forever).map(drop));
        canceled(MESSAGES.receive(cx, Forever).map(drop));
        canceled(PIPE.read(cx, &mut [0], Forever).map(drop));
        canceled(POOL.allocate(cx, Forever).map(drop));
        canceled(SLOW.flush(cx, Forever));
        canceled(MAIN.join(cx, Forever));
    });
    for _ in 0..12 {
        interrupt(|| A.cancel().unwrap());
        noted("a");
    }
    assert_eq!(A.lifecycle(), Lifecycle::Terminated);
}

fn cancel_waits_for_a_blocking_call(cx: &Context) {
    MAIN.cancel().unwrap();
    SEM.give().unwrap();
    SEM.give().unwrap();
    assert_eq!((SEM.take(cx, NoWait), cx.yield_now()), (Ok(()), Ok(())));
    drop(cx.lock_scheduler());
    assert_eq!(
        (SEM.take(cx, Forever), SEM.take(cx, Forever)),
        (Err(Error::Canceled), Ok(()))
    );
    MAIN.cancel().unwrap();
    assert_eq!(
        (cx.check_canceled(), cx.check_canceled()),
        (Err(Error::Canceled), Ok(()))
    );
}

fn cancel_takes_nothing_from_a_satisfied_wait(_: &Context) {
    spawn(&A, 2, |cx| {
        assert_eq!(
            (SEM.take(cx, Forever), SEM.take(cx, Forever)),
            (Ok(()), Err(Error::Canceled))
        );
        A.cancel().unwrap();
        sign(cx);
    });
    interrupt(|| {
        SEM.give().unwrap();
        A.cancel().unwrap();
    });
    A.cancel().unwrap();
    spawn(&A, 2, |cx| {
        assert_eq!(cx.check_canceled(), Ok(()));
        sign(cx);
    });
    noted("aa");
}

fn slots_are_each_threads_own(cx: &Context) {
    let fill = |cx: &Context| {
        for slot in 0..THREAD_SLOTS {
            assert_eq!(cx.local(slot), Ok(0));
            cx.set_local(slot, core::ptr::from_ref(cx.thread()).addr() + slot)
                .unwrap();
        }
    };
    fill(cx);
    spawn(&A, 2, fill);
    spawn(&A, 2, fill);
    for slot in 0..THREAD_SLOTS {
        assert_eq!(cx.local(slot), Ok(core::ptr::from_ref(&MAIN).addr() + slot));
    }
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        cx.set_local(THREAD_SLOTS, 1)
    });
}
