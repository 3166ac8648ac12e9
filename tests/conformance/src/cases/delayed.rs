//! Delayed work: SPEC-006 section 4.3.

use crate::fixture::*;

cases![
    runs_after_its_delay,
    expiry_submits_from_the_interrupt,
    schedule_changes_nothing_while_pending,
    reschedule_replaces_the_delay,
    a_queued_item_stays_queued,
    cancel_reports_either_pending_form,
    schedule_while_running_runs_again,
    cancel_sync_stops_the_delay_and_waits,
];

/// Asserts that [`DELAYED`] runs `count` beats after `start`, and only once.
#[track_caller]
fn runs_after(cx: &Context, start: Instant, count: u32) {
    cx.sleep_until(start + (beats(count) - 2.millis())).unwrap();
    noted("");
    rest(cx, 1);
    noted("d");
    rest(cx, 3);
    noted("");
}

fn runs_after_its_delay(cx: &Context) {
    start_fast();
    let start = Instant::now();
    interrupt(|| DELAYED.schedule(&FAST, beats(2)).unwrap());
    assert!(DELAYED.is_scheduled());
    runs_after(cx, start, 2);
    let start = Instant::now();
    DELAYED.schedule_at(&FAST, start + beats(3)).unwrap();
    runs_after(cx, start, 3);
}

fn expiry_submits_from_the_interrupt(cx: &Context) {
    let _no_thread_runs = cx.lock_scheduler().unwrap();
    DELAYED.schedule(&SLOW, beats(1)).unwrap();
    burn(beats(2));
    assert_eq!(
        (DELAYED.is_scheduled(), DELAYED.work().state()),
        (false, WorkState::Pending)
    );
}

fn schedule_changes_nothing_while_pending(cx: &Context) {
    start_fast();
    let start = Instant::now();
    DELAYED.schedule(&FAST, beats(3)).unwrap();
    assert_eq!(DELAYED.schedule(&SLOW, beats(1)), Err(Error::Exists));
    runs_after(cx, start, 3);
}

fn reschedule_replaces_the_delay(cx: &Context) {
    start_fast();
    for (first, second) in [(1, 3), (4, 2)] {
        let start = Instant::now();
        DELAYED.reschedule(&FAST, beats(first)).unwrap();
        DELAYED.reschedule(&FAST, beats(second)).unwrap();
        runs_after(cx, start, second);
    }
}

fn a_queued_item_stays_queued(cx: &Context) {
    DELAYED.schedule(&FAST, beats(1)).unwrap();
    rest(cx, 2);
    assert_eq!(DELAYED.schedule(&FAST, beats(1)), Err(Error::Exists));
    assert_eq!(DELAYED.reschedule(&FAST, beats(1)), Err(Error::Exists));
    start_fast();
    noted("d");
    rest(cx, 2);
    noted("");
}

fn cancel_reports_either_pending_form(cx: &Context) {
    for wait in [0, 2] {
        DELAYED.schedule(&FAST, beats(1)).unwrap();
        rest(cx, wait);
        assert_eq!(
            (DELAYED.cancel(), DELAYED.cancel()),
            (Canceled::Pending, Canceled::Idle)
        );
    }
    start_fast();
    rest(cx, 2);
    noted("");
}

fn schedule_while_running_runs_again(cx: &Context) {
    start_fast();
    DELAYED_GATED.schedule(&FAST, beats(1)).unwrap();
    rest(cx, 2);
    assert_eq!(DELAYED_GATED.schedule(&SLOW, beats(1)), Err(Error::Busy));
    DELAYED_GATED.schedule(&FAST, beats(1)).unwrap();
    rest(cx, 2);
    GATE.give().unwrap();
    noted("()(");
}

fn cancel_sync_stops_the_delay_and_waits(cx: &Context) {
    start_fast();
    FAST.submit(DELAYED_GATED.work()).unwrap();
    DELAYED_GATED.schedule(&FAST, beats(2)).unwrap();
    later(1, || GATE.give().unwrap());
    assert_eq!(
        DELAYED_GATED.cancel_sync(cx, Forever),
        Ok(Canceled::Pending)
    );
    noted("()");
    rest(cx, 3);
    noted("");
}
