//! Time, timeouts and timers.

use crate::fixture::*;

cases![
    sleep_is_never_short,
    deadlines_end_in_order,
    the_longest_timeout_comes_last,
    a_past_deadline_still_tries,
    every_wait_has_an_absolute_form,
    a_periodic_thread_does_not_drift,
    a_one_shot_timer,
    a_periodic_timer_does_not_drift,
    expiries_that_coalesce_are_overruns,
    a_timer_can_stop_itself,
    #[cfg(emb_system_queue)]
    callbacks_run_on_the_system_queue,
    next_deadline_is_the_earliest,
    the_alarm_allows_for_its_latency,
    a_cycle_counter_counts_if_there_is_one,
    stamps_keep_pace_with_kernel_time,
    time_stays_right_across_wraps,
];

pub static IN_INTERRUPT: Timer = Timer::in_interrupt(|| COUNTERS[0].add(1));
pub static ON_FAST: Timer = Timer::on(&FAST, pass_gate);

fn sleep_is_never_short(cx: &Context) {
    for micros in [0, 1, 2, 33, 999, 1000, 1001, 5000] {
        let start = Instant::now();
        cx.sleep(micros.micros()).unwrap();
        assert!(
            start.elapsed() >= micros.micros() && start.elapsed() < micros.micros() + 2.millis()
        );
    }
}

fn deadlines_end_in_order(cx: &Context) {
    fn wake_at(cx: &Context, count: u32) {
        cx.sleep_until(Instant::BOOT + beats(count)).unwrap();
        sign(cx);
    }
    spawn(&A, 2, |cx| wake_at(cx, 4));
    spawn(&B, 2, |cx| wake_at(cx, 2));
    spawn(&C, 2, |cx| wake_at(cx, 4));
    spawn(&D, 2, |cx| wake_at(cx, 3));
    rest(cx, 5);
    noted("bdac");
}

fn a_past_deadline_still_tries(cx: &Context) {
    let past = Instant::now();
    rest(cx, 1);
    spawn(&A, 0, sign);
    SEM.give().unwrap();
    assert_eq!(
        (SEM.take_until(cx, past), SEM.take_until(cx, past)),
        (Ok(()), Err(Error::Timeout))
    );
    assert_eq!(
        (cx.sleep_until(past), SEM.take(cx, Duration::ZERO)),
        (Ok(()), Err(Error::Timeout))
    );
    noted("");
}

fn every_wait_has_an_absolute_form(cx: &Context) {
    let start = Instant::now();
    let at = |count| start + beats(count);
    let _blocks = (POOL.try_allocate().unwrap(), POOL.try_allocate().unwrap());
    let mut guard = M1.lock_until(cx, at(0)).unwrap();
    let results = [
        SEM.take_until(cx, at(1)),
        CHANGED.wait_until(&mut guard, at(2)),
        FLAGS.wait_until(cx, 1, WaitMode::Any, at(3)).map(drop),
        SLEEPERS.sleep_until(cx, at(4)),
        TRIO.wait_until(cx, at(5)).map(drop),
        MESSAGES.receive_until(cx, at(6)).map(drop),
        PIPE.read_until(cx, &mut [0], at(7)).map(drop),
        POOL.allocate_until(cx, at(8)).map(drop),
    ];
    assert!(results == [Err(Error::Timeout); 8]);
    took(start, 8);
}

fn a_periodic_thread_does_not_drift(cx: &Context) {
    let start = Instant::now();
    for period in 1..=20 {
        burn(1.millis());
        cx.sleep_until(start + beats(period)).unwrap();
    }
    took(start, 20);
}

fn a_one_shot_timer(cx: &Context) {
    IN_INTERRUPT.start(beats(1)).unwrap();
    IN_INTERRUPT.start(beats(3)).unwrap();
    rest(cx, 2);
    assert_eq!((COUNTERS[0].get(), IN_INTERRUPT.is_armed()), (0, true));
    rest(cx, 5);
    assert_eq!((COUNTERS[0].get(), IN_INTERRUPT.is_armed()), (1, false));
    IN_INTERRUPT.start(beats(1)).unwrap();
    assert_eq!(
        (IN_INTERRUPT.stop(), IN_INTERRUPT.stop()),
        (Canceled::Pending, Canceled::Idle)
    );
    rest(cx, 2);
    assert_eq!(COUNTERS[0].get(), 1);
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        IN_INTERRUPT.start(Forever)
    });
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        IN_INTERRUPT.start_periodic(beats(1), Duration::ZERO)
    });
}

pub static SLOW_CALLBACK: Timer = Timer::on(&FAST, |_| {
    SEM.give().unwrap();
    burn(500.micros());
});

fn a_periodic_timer_does_not_drift(cx: &Context) {
    start_fast();
    let start = Instant::now();
    SLOW_CALLBACK
        .start_periodic(start + beats(1), beats(1))
        .unwrap();
    (0..25).for_each(|_| SEM.take(cx, Forever).unwrap());
    took(start, 25);
    assert_eq!(SLOW_CALLBACK.overruns(), 0);
}

fn expiries_that_coalesce_are_overruns(cx: &Context) {
    start_fast();
    let start = Instant::now();
    ON_FAST.start_periodic(start + beats(1), beats(2)).unwrap();
    // Of five expiries the first runs, the second will run again, and three are lost.
    cx.sleep_until(start + beats(10)).unwrap();
    assert_eq!(ON_FAST.overruns(), 3);
    GATE.give().unwrap();
    noted("()(");
    later(2, || GATE.give().unwrap());
    assert_eq!(ON_FAST.stop_sync(cx, Forever), Ok(Canceled::Pending));
    rest(cx, 3);
    noted(")");
}

pub static THRICE: Timer = Timer::in_interrupt_with(&COUNTERS[1], |count| {
    count.add(1);
    if count.get() == 3 {
        THRICE.stop();
    }
});

fn a_timer_can_stop_itself(cx: &Context) {
    THRICE.start_periodic(beats(1), beats(1)).unwrap();
    rest(cx, 6);
    assert_eq!(COUNTERS[1].get(), 3);
}

#[cfg(emb_system_queue)]
pub static DEFAULT: Timer = Timer::new(|cx| {
    runs_at(cx.thread(), emb::config::SYSTEM_QUEUE_PRIORITY);
    SEM.give().unwrap();
});

#[cfg(emb_system_queue)]
fn callbacks_run_on_the_system_queue(cx: &Context) {
    DEFAULT.start(beats(1)).unwrap();
    assert_eq!(SEM.take(cx, beats(2)), Ok(()));
}

/// It starts while the clock's handler is late: first behind a deadline that is overdue, then alone.
fn the_longest_timeout_comes_last(cx: &Context) {
    fn start_late() {
        burn(300.micros());
        ON_FAST.start(Instant::now() + Duration::MAX).unwrap();
        MAIN.notify(X).unwrap();
    }
    later(1, start_late);
    IN_INTERRUPT.start(beats(1) + 100.micros()).unwrap();
    cx.wait_any(X, Forever).unwrap();
    burn(beats(1));
    assert_eq!((COUNTERS[0].get(), ON_FAST.is_armed()), (1, true));

    crate::runner::lift_time_limit();
    later(1, start_late);
    cx.wait_any(X, Forever).unwrap();
    assert!(ON_FAST.is_armed());
}

fn next_deadline_is_the_earliest(_: &Context) {
    let at = Instant::now() + beats(2);
    ON_FAST.start(at + beats(1)).unwrap();
    IN_INTERRUPT.start(at).unwrap();
    assert_eq!(emb::time::next_deadline(), at);
}

fn the_alarm_allows_for_its_latency(_: &Context) {
    let at = Instant::now() + beats(2);
    IN_INTERRUPT.start(at).unwrap();
    let least = (at - Instant::now()).as_micros() as u32;
    if let Some(alarm) = (crate::port::PORT.unhurried_alarm_micros)() {
        assert!((least - 1..=beats(2).as_micros() as u32).contains(&alarm));
    }
}

fn a_cycle_counter_counts_if_there_is_one(_: &Context) {
    let cycles = emb::time::CycleCounter::start();
    burn(beats(1));
    assert!(cycles.is_none_or(|cycles| cycles.elapsed() > 10_000));
}

fn stamps_keep_pace_with_kernel_time(cx: &Context) {
    let start = emb::time::stamp();
    rest(cx, 3);
    let micros = (emb::time::stamp() - start) * 1_000_000 / u64::from(emb::time::stamp_hz());
    assert!((beats(3).as_micros()..beats(4).as_micros()).contains(&micros));
}

/// Idles through as many wraps of the counter, and of 32-bit time, as the port can afford, and
/// then has deadlines on both sides of one more.
fn time_stays_right_across_wraps(cx: &Context) {
    crate::runner::lift_time_limit();
    let wrap = crate::port::PORT.wrap_micros;
    let (stamp, mut at) = (emb::time::stamp(), Instant::now());
    let mut idled = 0;
    let mut left = wrap - Instant::BOOT.elapsed().as_micros() - beats(3).as_micros();
    while left > 0 {
        let step = left.min(Duration::MAX.as_micros() / 2);
        at += Duration::from_micros(step);
        cx.sleep_until(at).unwrap();
        took(at, 0);
        (left, idled) = (left - step, idled + step);
    }
    IN_INTERRUPT
        .start_periodic(at + beats(1), beats(2))
        .unwrap();
    spawn(&A, 2, |cx| {
        rest(cx, 5);
        sign(cx);
    });
    spawn(&B, 2, |cx| {
        rest(cx, 1);
        sign(cx);
    });
    cx.sleep_until(at + beats(8)).unwrap();
    took(at, 8);
    noted("ba");
    assert_eq!((COUNTERS[0].get(), IN_INTERRUPT.overruns()), (4, 0));
    let stamped = (emb::time::stamp() - stamp) * 1000 / u64::from(emb::time::stamp_hz());
    assert!(stamped.abs_diff(idled / 1000 + beats(8).as_millis()) < 4);
}
