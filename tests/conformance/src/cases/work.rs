//! Work queues: SPEC-006 section 4.3, but for delayed work.

use crate::fixture::*;

cases![
    items_run_in_order,
    items_wait_for_the_queue_to_start,
    submit_from_isr,
    handlers_run_at_the_queues_priority,
    a_pending_item_is_not_queued_twice,
    resubmit_appends_when_the_handler_returns,
    a_handler_resubmits_itself,
    an_item_belongs_to_one_queue_at_a_time,
    a_blocked_handler_delays_only_its_queue,
    cancel_pending_and_idle,
    cancel_from_isr,
    cancel_running_drops_the_resubmit,
    cancel_sync_waits_only_for_a_running_item,
    every_canceller_wakes,
    waits_that_time_out_leave_nothing_behind,
    flush_ignores_later_items,
    flush_ends_when_the_last_item_is_cancelled,
    destroy_terminates_the_queue,
    statistics,
    #[cfg(emb_system_queue)]
    the_system_queue_is_second_most_urgent,
];

fn submit_and_flush(cx: &Context, items: &[&'static Work]) {
    items.iter().for_each(|item| SLOW.submit(item).unwrap());
    SLOW.flush(cx, Forever).unwrap();
}

fn items_run_in_order(cx: &Context) {
    start_slow();
    submit_and_flush(cx, &[&TWO, &ONE, &THREE]);
    noted("213");
    assert_eq!((ONE.state(), SLOW.length()), (WorkState::Idle, 0));
}

fn items_wait_for_the_queue_to_start(_: &Context) {
    FAST.submit(&ONE).unwrap();
    noted("");
    start_fast();
    noted("1");
}

fn submit_from_isr(_: &Context) {
    start_fast();
    interrupt(|| {
        FAST.submit(&ONE).unwrap();
        nested_interrupt(|| FAST.submit(&TWO).unwrap());
        note('i');
    });
    noted("i12");
}

fn handlers_run_at_the_queues_priority(_: &Context) {
    start_fast();
    handle(&FAST, |_| {
        spawn(&A, 4, sign);
        spawn(&B, 6, sign);
        note('h');
    });
    noted("bha");
}

fn a_pending_item_is_not_queued_twice(cx: &Context) {
    start_slow();
    SLOW.submit(&ONE).unwrap();
    SLOW.submit(&TWO).unwrap();
    assert_eq!(SLOW.submit(&ONE), Err(Error::Exists));
    assert_eq!(FAST.submit(&ONE), Err(Error::Exists));
    assert_eq!(
        (ONE.state(), SLOW.length(), FAST.length()),
        (WorkState::Pending, 2, 0)
    );
    submit_and_flush(cx, &[]);
    noted("12");
}

fn resubmit_appends_when_the_handler_returns(_: &Context) {
    start_fast();
    FAST.submit(&GATED).unwrap();
    assert_eq!(GATED.state(), WorkState::Running);
    assert_eq!((FAST.submit(&GATED), FAST.submit(&GATED)), (Ok(()), Ok(())));
    FAST.submit(&ONE).unwrap();
    noted("(");
    GATE.give().unwrap();
    noted(")1(");
    GATE.give().unwrap();
    noted(")");
    assert_eq!(GATED.state(), WorkState::Idle);
}

fn a_handler_resubmits_itself(_: &Context) {
    start_fast();
    handle(&FAST, |_| {
        handle(&FAST, |_| note('y'));
        FAST.submit(&ONE).unwrap();
        note('x');
    });
    noted("x1y");
}

fn an_item_belongs_to_one_queue_at_a_time(cx: &Context) {
    start_fast();
    start_slow();
    FAST.submit(&GATED).unwrap();
    assert_eq!(SLOW.submit(&GATED), Err(Error::Busy));
    GATE.give().unwrap();
    GATE.give().unwrap();
    noted("()");
    submit_and_flush(cx, &[&GATED]);
    noted("()");
}

fn a_blocked_handler_delays_only_its_queue(cx: &Context) {
    start_fast();
    start_slow();
    FAST.submit(&GATED).unwrap();
    FAST.submit(&ONE).unwrap();
    submit_and_flush(cx, &[&TWO]);
    GATE.give().unwrap();
    noted("(2)1");
}

fn cancel_pending_and_idle(cx: &Context) {
    start_slow();
    for (canceled, rest) in [(&ONE, "23"), (&TWO, "13"), (&THREE, "12")] {
        for item in [&ONE, &TWO, &THREE] {
            SLOW.submit(item).unwrap();
        }
        assert_eq!(
            (canceled.cancel(), canceled.cancel()),
            (Canceled::Pending, Canceled::Idle)
        );
        submit_and_flush(cx, &[]);
        noted(rest);
    }
}

fn cancel_from_isr(_: &Context) {
    start_fast();
    interrupt(|| {
        FAST.submit(&ONE).unwrap();
        assert_eq!(ONE.cancel(), Canceled::Pending);
    });
    FAST.submit(&TWO).unwrap();
    noted("2");
}

fn cancel_running_drops_the_resubmit(_: &Context) {
    start_fast();
    FAST.submit(&GATED).unwrap();
    FAST.submit(&GATED).unwrap();
    assert_eq!(
        (GATED.cancel(), GATED.state()),
        (Canceled::Running, WorkState::Running)
    );
    GATE.give().unwrap();
    noted("()");
}

fn cancel_sync_waits_only_for_a_running_item(cx: &Context) {
    start_fast();
    FAST.submit(&GATED).unwrap();
    FAST.submit(&ONE).unwrap();
    assert_eq!(ONE.cancel_sync(cx, Forever), Ok(Canceled::Pending));
    assert_eq!(ONE.cancel_sync(cx, Forever), Ok(Canceled::Idle));
    DELAYED_GATED.schedule(&FAST, Duration::ZERO).unwrap();
    later(2, || GATE.give().unwrap());
    assert_eq!(GATED.cancel_sync(cx, Forever), Ok(Canceled::Running));
    noted("()(");
}

fn every_canceller_wakes(_: &Context) {
    let cancel = |cx: &Context| {
        assert_eq!(GATED.cancel_sync(cx, Forever), Ok(Canceled::Running));
        sign(cx);
    };
    start_fast();
    FAST.submit(&GATED).unwrap();
    spawn(&A, 2, cancel);
    spawn(&B, 3, cancel);
    spawn(&C, 2, cancel);
    GATE.give().unwrap();
    noted("()bac");
}

fn waits_that_time_out_leave_nothing_behind(cx: &Context) {
    start_fast();
    FAST.submit(&GATED).unwrap();
    let start = Instant::now();
    assert_eq!(FAST.flush(cx, NoWait), Err(Error::Timeout));
    assert_eq!(FAST.flush_until(cx, start + beats(1)), Err(Error::Timeout));
    assert_eq!(
        GATED.cancel_sync_until(cx, start + beats(2)),
        Err(Error::Timeout)
    );
    took(start, 2);
    assert_eq!(FAST.length(), 0);
    later(1, || GATE.give().unwrap());
    assert_eq!(SEM.take(cx, beats(3)), Err(Error::Timeout));
    noted("()");
    assert_eq!(FAST.flush(cx, NoWait), Ok(()));
}

fn flush_ignores_later_items(cx: &Context) {
    start_slow();
    SLOW.submit(&ONE).unwrap();
    handle(&SLOW, |_| SLOW.submit(&GATED).unwrap());
    submit_and_flush(cx, &[&TWO]);
    noted("12");
    assert_eq!(GATED.state(), WorkState::Pending);
}

fn flush_ends_when_the_last_item_is_cancelled(cx: &Context) {
    SLOW.submit(&ONE).unwrap();
    later(1, || assert_eq!(ONE.cancel(), Canceled::Pending));
    assert_eq!(SLOW.flush(cx, beats(3)), Ok(()));
}

fn destroy_terminates_the_queue(cx: &Context) {
    start_fast();
    start_slow();
    for queue in [&FAST, &SLOW] {
        queue.destroy(cx).unwrap();
        assert_eq!(
            (queue.submit(&ONE), queue.destroy(cx)),
            (Err(Error::Destroyed), Err(Error::Destroyed))
        );
        assert_eq!(DELAYED.schedule(queue, beats(1)), Err(Error::Destroyed));
    }
    rest(cx, 1);
    noted("");
}

fn statistics(cx: &Context) {
    start_slow();
    handle(&SLOW, |_| burn(beats(2)));
    burn(beats(1));
    submit_and_flush(cx, &[&ONE, &TWO]);
    let worst = SLOW.statistics();
    let two_beats = beats(2).as_nanos() - 10_000..beats(3).as_nanos();
    assert_eq!(worst.max_length, 3);
    assert!(
        two_beats.contains(&worst.max_duration_ns) && two_beats.contains(&worst.max_latency_ns)
    );
    assert!(core::ptr::eq(worst.longest_item.unwrap(), &CUSTOM));
}

#[cfg(emb_system_queue)]
fn the_system_queue_is_second_most_urgent(_: &Context) {
    handle(&SYSTEM_QUEUE, |cx| {
        runs_at(cx.thread(), Priority::MAX.level() - 1);
        note('s');
    });
    noted("s");
}
