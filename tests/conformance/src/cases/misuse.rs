//! The misuse table of SPEC-006 section 6. Its rows for runtime conditions are with the other
//! cases, and waiting in an interrupt handler does not compile.

use crate::fixture::*;

cases![
    wait_with_a_zero_mask,
    notify_kernel_bit,
    bind_needs_one_application_bit,
    wait_under_the_scheduler_lock,
    wait_with_interrupts_masked,
    suspend_with_interrupts_masked,
    wait_for_the_own_queue,
    destroy_a_queue_with_items,
    a_handler_returns_with_a_mutex,
    a_thread_returns_with_the_scheduler_lock,
    a_queues_thread_is_the_kernels,
    times_out_of_range,
];

fn wait_with_a_zero_mask(cx: &Context) {
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        cx.wait_any(Bits::NONE, Forever)
    });
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        cx.wait_all(Bits::NONE, NoWait)
    });
}

fn notify_kernel_bit(cx: &Context) {
    let lowest = Bits::from_mask(Bits::APPLICATION.mask() + 1);
    for bits in [
        Bits::K_WORK,
        Bits::K_FAULT,
        Bits::K_BUDGET,
        lowest,
        X | Bits::K_WORK,
    ] {
        misuse(FaultKind::ApiArgument, Error::Invalid, || MAIN.notify(bits));
    }
    signalled(cx, Bits::NONE);
}

fn bind_needs_one_application_bit(_: &Context) {
    for bits in [Bits::NONE, X | Y, Bits::K_WORK] {
        misuse(FaultKind::ApiArgument, Error::Invalid, || {
            SEM.bind(&MAIN, bits)
        });
    }
    assert_eq!(SEM.bind(&MAIN, X), Ok(()));
}

fn wait_under_the_scheduler_lock(cx: &Context) {
    let _lock = cx.lock_scheduler().unwrap();
    MAIN.notify(X).unwrap();
    misuse(FaultKind::ApiContext, Error::Denied, || {
        cx.wait_any(X, Forever)
    });
    misuse(FaultKind::ApiContext, Error::Denied, || {
        SEM.take(cx, beats(1))
    });
    misuse(FaultKind::ApiContext, Error::Denied, || cx.sleep(beats(1)));
    misuse(FaultKind::ApiContext, Error::Denied, || cx.yield_now());
    misuse(FaultKind::ApiContext, Error::Denied, || MAIN.suspend(cx));
    assert_eq!(cx.wait_any(X, NoWait), Ok(X));
}

fn wait_with_interrupts_masked(cx: &Context) {
    expect_fault(FaultKind::ApiContext);
    masked(|| _ = SEM.take(cx, Forever));
}

fn suspend_with_interrupts_masked(cx: &Context) {
    expect_fault(FaultKind::ApiContext);
    masked(|| _ = MAIN.suspend(cx));
}

fn wait_for_the_own_queue(_: &Context) {
    start_fast();
    handle(&FAST, |cx| {
        FAST.submit(&ONE).unwrap();
        misuse(FaultKind::ApiContext, Error::Denied, || {
            FAST.flush(cx, Forever)
        });
        misuse(FaultKind::ApiContext, Error::Denied, || {
            CUSTOM.cancel_sync(cx, Forever)
        });
        misuse(FaultKind::ApiContext, Error::Denied, || {
            ONE.cancel_sync(cx, Forever)
        });
    });
    noted("1");
}

fn destroy_a_queue_with_items(cx: &Context) {
    start_fast();
    FAST.submit(&GATED).unwrap();
    SLOW.submit(&ONE).unwrap();
    misuse(FaultKind::ApiLifecycle, Error::Busy, || FAST.destroy(cx));
    misuse(FaultKind::ApiLifecycle, Error::Busy, || SLOW.destroy(cx));
    GATE.give().unwrap();
    assert_eq!(FAST.destroy(cx), Ok(()));
}

fn a_handler_returns_with_a_mutex(cx: &Context) {
    start_fast();
    if emb::config::CHECKED {
        expect_fault(FaultKind::ApiLifecycle);
    }
    handle(&FAST, |cx| core::mem::forget(M1.lock(cx, Forever)));
    FAST.submit(&ONE).unwrap();
    noted("1");
    assert_eq!(
        M1.lock(cx, NoWait).map(drop).map_err(Error::from),
        Err(Error::Timeout)
    );
}

fn a_thread_returns_with_the_scheduler_lock(cx: &Context) {
    if emb::config::CHECKED {
        expect_fault(FaultKind::ApiLifecycle);
    }
    spawn(&A, 2, |cx| core::mem::forget(cx.lock_scheduler()));
    rest(cx, 1);
}

fn a_queues_thread_is_the_kernels(_: &Context) {
    start_fast();
    handle(&FAST, |cx| {
        misuse(FaultKind::ApiArgument, Error::Invalid, || {
            cx.thread().cancel()
        });
        misuse(FaultKind::ApiArgument, Error::Invalid, || {
            cx.thread().detach()
        });
        note('h');
    });
    noted("h");
}

fn times_out_of_range(cx: &Context) {
    let too_long = Duration::MAX + Duration::from_ticks(1);
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        cx.sleep(too_long)
    });
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        DELAYED.schedule(&FAST, too_long)
    });
}
