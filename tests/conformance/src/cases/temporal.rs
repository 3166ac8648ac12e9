//! Accounting, budgets, deadlines and shares.

use emb::temporal::{processor_usage, set_supervisor};
use emb::{Budget, Deadline, Overrun, Recipient, Share};

use crate::fixture::*;

cases! {
    each_thread_pays_for_its_own_time,
    interrupts_are_charged_to_no_thread,
    suspend_holds_until_one_period_after_the_start,
    each_slice_comes_back_by_itself,
    demote_lasts_until_the_refill,
    notify_tells_the_thread_once,
    notify_tells_the_supervisor,
    fault_stops_the_kernel,
    a_fault_budget_is_kept_under_the_scheduler_lock,
    a_thread_within_budget_never_notices,
    a_held_owner_keeps_its_mutex,
    a_demoted_owner_still_inherits,
    time_under_the_scheduler_lock_is_paid_back,
    a_hold_and_a_suspension_are_apart,
    a_restart_gains_no_time,
    a_queue_is_held_like_any_thread,
    a_held_queue_can_be_destroyed,
    a_late_period_is_a_miss,
    a_late_item_is_a_miss,
    a_job_needs_a_deadline,
    a_share_limits_nothing_without_overload,
    a_share_holds_under_overload,
    idling_ends_a_throttle,
    a_waiter_lifts_a_throttled_owner,
    throttled_threads_keep_their_order,
    a_restart_gains_no_share,
    a_critical_thread_outlasts_its_share,
    using_all_the_critical_capacity_is_a_fault,
}

/// Of priority 3, with two beats in every ten.
const fn limited(overrun: Overrun) -> Thread {
    Thread::new(Priority::new(3)).with_budget(Budget::new(beats(2), beats(10), overrun))
}

static HELD: Thread = limited(Overrun::Suspend);
static DEMOTED: Thread = limited(Overrun::Demote(Priority::new(0)));
static FAULTY: Thread = limited(Overrun::Fault);
static HELD_QUEUE: WorkQueue = WorkQueue::new(Priority::new(3)).with_budget(Budget::new(
    beats(2),
    beats(10),
    Overrun::Suspend,
));

/// Three beats in every ten, and two more for its critical thread.
static SHARE: Share = Share::new(30)
    .with_window(beats(10))
    .with_critical_capacity(beats(2));
static MEMBER: Thread = Thread::new(Priority::new(3)).with_share(&SHARE);
static PEER: Thread = Thread::new(Priority::new(3)).with_share(&SHARE);
static CRITICAL: Thread = Thread::new(Priority::new(4)).with_share(&SHARE).critical();

fn launch(thread: &'static Thread, entry: fn(&Context)) -> Instant {
    let start = Instant::now();
    thread.start(&STACKS[3], entry).unwrap();
    start
}

fn hog(_: &Context) {
    loop {
        burn(beats(1));
    }
}

fn until(cx: &Context, start: Instant, count: u32) {
    cx.sleep_until(start + beats(count)).unwrap();
}

/// Asserts that `nanos` is `count` beats, but for a tick of a ticked clock and the kernel's own work.
#[track_caller]
fn about(nanos: u64, count: u32) {
    let expected = beats(count).as_nanos();
    assert!(
        nanos + 200_000 > expected && nanos < expected + 1_600_000,
        "{nanos} ns for {count} beats"
    );
}

/// Like [`took`], where a ticked clock may have lent a tick that was paid back.
#[track_caller]
fn reached(start: Instant, count: u32) {
    let (elapsed, slack) = (start.elapsed(), 1600.micros());
    assert!(
        elapsed + slack > beats(count) && elapsed < beats(count) + slack,
        "{elapsed:?} for {count} beats"
    );
}

#[track_caller]
fn ran(thread: &'static Thread, count: u32) {
    about(thread.usage().unwrap().cpu_time_ns, count);
}

fn each_thread_pays_for_its_own_time(cx: &Context) {
    spawn(&A, 2, |cx| {
        rest(cx, 1);
        burn(beats(2));
    });
    burn(beats(3));
    ran(&A, 2);
    ran(&MAIN, 3);
    rest(cx, 4);
    about(processor_usage().unwrap().idle_ns, 4);
}

fn interrupts_are_charged_to_no_thread(_: &Context) {
    launch(&HELD, |_| {
        burn(beats(1));
        for _ in 0..16 {
            interrupt(|| {
                burn(250.micros());
                nested_interrupt(|| burn(250.micros()));
            });
        }
        note('h');
    });
    noted("h");
    ran(&HELD, 1);
    about(processor_usage().unwrap().interrupts_ns, 2);
}

fn suspend_holds_until_one_period_after_the_start(cx: &Context) {
    let start = launch(&HELD, |_| burn(beats(3)));
    took(start, 2);
    let usage = HELD.usage().unwrap();
    assert!(usage.exhausted && usage.overruns == 1 && usage.budget_left_ns == 0);
    assert!(!HELD.is_suspended());
    HELD.join(cx, Forever).unwrap();
    reached(start, 11);
    assert!(!HELD.usage().unwrap().exhausted);
}

fn each_slice_comes_back_by_itself(cx: &Context) {
    let start = launch(&HELD, |cx| {
        burn(beats(1));
        rest(cx, 4);
        hog(cx);
    });
    for (at, used) in [(4, 1), (9, 2), (14, 3), (19, 4)] {
        until(cx, start, at);
        ran(&HELD, used);
    }
}

fn demote_lasts_until_the_refill(cx: &Context) {
    let start = launch(&DEMOTED, hog);
    took(start, 2);
    runs_at(&DEMOTED, 0);
    assert_eq!(DEMOTED.priority().level(), 3);
    until(cx, start, 9);
    assert!(DEMOTED.usage().unwrap().cpu_time_ns > beats(8).as_nanos());
    // What it ran in the background was free, so it has two beats again.
    until(cx, start, 11);
    reached(start, 12);
    assert_eq!(DEMOTED.usage().unwrap().overruns, 2);
}

fn notify_tells_the_thread_once(_: &Context) {
    static TOLD: Thread = limited(Overrun::Notify(Recipient::Itself));
    set_supervisor(&MAIN).unwrap();
    let start = launch(&TOLD, |cx| {
        burn(beats(1));
        signalled(cx, Bits::NONE);
        burn(beats(2));
        signalled(cx, Bits::K_BUDGET);
        burn(beats(5));
        signalled(cx, Bits::NONE);
    });
    took(start, 8);
    assert_eq!(MAIN.sets_received(), 0);
}

fn notify_tells_the_supervisor(cx: &Context) {
    static WATCHED: Thread = limited(Overrun::Notify(Recipient::Supervisor));
    set_supervisor(&MAIN).unwrap();
    MAIN.set_priority(Priority::new(4)).unwrap();
    let start = launch(&WATCHED, hog);
    for (count, at) in [(1, 2), (2, 12)] {
        assert_eq!(cx.wait_any(Bits::K_BUDGET, Forever), Ok(Bits::K_BUDGET));
        took(start, at);
        let usage = WATCHED.usage().unwrap();
        assert_eq!(usage.overruns, count);
        about(usage.last_overrun_ns, 2);
    }
    assert_eq!(WATCHED.sets_received(), 0);
}

fn fault_stops_the_kernel(_: &Context) {
    launch(&FAULTY, |_| {
        burn(beats(2) - 1.millis());
        expect_fault(FaultKind::Overrun);
        burn(beats(1));
    });
}

fn a_fault_budget_is_kept_under_the_scheduler_lock(_: &Context) {
    launch(&FAULTY, |cx| {
        let _lock = cx.lock_scheduler().unwrap();
        expect_fault(FaultKind::Overrun);
        burn(beats(3));
        panic!("it was not stopped");
    });
}

fn a_thread_within_budget_never_notices(cx: &Context) {
    let start = launch(&FAULTY, |cx| {
        let start = Instant::now();
        for period in 1..=8 {
            burn(beats(2) - 1.millis());
            until(cx, start, 10 * period);
        }
    });
    FAULTY.join(cx, Forever).unwrap();
    took(start, 80);
}

fn a_held_owner_keeps_its_mutex(cx: &Context) {
    let start = launch(&HELD, |cx| {
        let _guard = M1.lock(cx, Forever).unwrap();
        burn(beats(3));
    });
    MAIN.set_priority(Priority::new(5)).unwrap();
    assert!(M1.lock(cx, start + beats(9)).is_err());
    ran(&HELD, 2);
    drop(M1.lock(cx, Forever).unwrap());
    reached(start, 11);
}

fn a_demoted_owner_still_inherits(cx: &Context) {
    let start = launch(&DEMOTED, |cx| {
        let guard = M1.lock(cx, Forever).unwrap();
        burn(beats(4));
        runs_at(&DEMOTED, 2);
        drop(guard);
        hog(cx);
    });
    MAIN.set_priority(Priority::new(2)).unwrap();
    spawn(&A, 1, hog);
    drop(M1.lock(cx, Forever).unwrap());
    took(start, 4);
    runs_at(&DEMOTED, 0);
}

fn time_under_the_scheduler_lock_is_paid_back(cx: &Context) {
    let start = launch(&HELD, |cx| {
        let lock = cx.lock_scheduler().unwrap();
        burn(beats(5));
        drop(lock);
        hog(cx);
    });
    took(start, 5);
    about(HELD.usage().unwrap().last_overrun_ns, 5);
    for (at, used) in [(19, 5), (29, 6), (39, 8)] {
        until(cx, start, at);
        ran(&HELD, used);
    }
}

fn a_hold_and_a_suspension_are_apart(cx: &Context) {
    let start = launch(&HELD, hog);
    assert_eq!(HELD.resume(), Err(Error::Exists));
    HELD.suspend(cx).unwrap();
    HELD.resume().unwrap();
    until(cx, start, 5);
    HELD.suspend(cx).unwrap();
    until(cx, start, 15);
    ran(&HELD, 2);
    HELD.resume().unwrap();
    ran(&HELD, 4);
}

fn a_restart_gains_no_time(cx: &Context) {
    let start = Instant::now();
    while HELD.start(&STACKS[3], |_| burn(3.millis())).is_ok() {}
    ran(&HELD, 2);
    until(cx, start, 9);
    ran(&HELD, 2);
}

fn a_queue_is_held_like_any_thread(cx: &Context) {
    HELD_QUEUE.start(&STACKS[3]).unwrap();
    let start = Instant::now();
    handle(&HELD_QUEUE, |_| burn(beats(3)));
    HELD_QUEUE.submit(&ONE).unwrap();
    until(cx, start, 9);
    noted("");
    HELD_QUEUE.flush(cx, Forever).unwrap();
    noted("1");
    assert_ne!(HELD_QUEUE.usage().unwrap().overruns, 0);
}

fn a_held_queue_can_be_destroyed(cx: &Context) {
    HELD_QUEUE.start(&STACKS[3]).unwrap();
    handle(&HELD_QUEUE, |cx| {
        burn(beats(1));
        let _lock = cx.lock_scheduler().unwrap();
        burn(beats(2));
    });
    assert!(HELD_QUEUE.usage().unwrap().exhausted);
    HELD_QUEUE.flush(cx, Forever).unwrap();
    HELD_QUEUE.destroy(cx).unwrap();
    rest(cx, 20);
    assert!(!HELD_QUEUE.usage().unwrap().exhausted);
}

fn a_late_period_is_a_miss(cx: &Context) {
    const CYCLE: Deadline = Deadline::after(beats(2)).every(beats(5));
    static PERIODIC: Thread =
        Thread::new(Priority::new(3)).with_deadline(CYCLE.notifying(Recipient::Supervisor));
    set_supervisor(&MAIN).unwrap();
    // The third job makes the fourth start two beats after its release.
    let start = launch(&PERIODIC, |cx| {
        for cost in [1, 1, 7, 1, 1] {
            burn(beats(cost));
            cx.next_period().unwrap();
        }
    });
    cx.wait_any(Bits::K_BUDGET, Forever).unwrap();
    took(start, 18);
    PERIODIC.join(cx, Forever).unwrap();
    took(start, 25);
    let usage = PERIODIC.usage().unwrap();
    assert_eq!(usage.deadline_misses, 2);
    about(usage.worst_lateness_ns, 5);
}

fn a_late_item_is_a_miss(cx: &Context) {
    static TIMED: WorkQueue =
        WorkQueue::new(Priority::new(0)).with_deadline(Deadline::after(beats(2)));
    static AGAIN: Work = Work::new(|_| {
        COUNTERS[0].add(1);
        if COUNTERS[0].get() == 1 {
            TIMED.submit(&AGAIN).unwrap();
        }
    });
    TIMED.start(&STACKS[3]).unwrap();
    // Only the first run waited; its resubmit must not hide that.
    TIMED.submit(&AGAIN).unwrap();
    burn(beats(3));
    rest(cx, 1);
    let usage = TIMED.usage().unwrap();
    assert_eq!((COUNTERS[0].get(), usage.deadline_misses), (2, 1));
    about(usage.worst_lateness_ns, 1);
}

fn a_job_needs_a_deadline(cx: &Context) {
    static SPORADIC: Thread = Thread::new(Priority::new(3))
        .with_deadline(Deadline::after(beats(2)).notifying(Recipient::Itself));
    misuse(FaultKind::ApiArgument, Error::Invalid, || {
        cx.end_job(Instant::now())
    });
    launch(&SPORADIC, |cx| {
        misuse(FaultKind::ApiArgument, Error::Invalid, || cx.next_period());
        let released = Instant::now();
        assert_eq!(cx.end_job(released), Ok(Duration::ZERO));
        signalled(cx, Bits::NONE);
        burn(beats(3));
        about(cx.end_job(released).unwrap().as_nanos(), 1);
        signalled(cx, Bits::K_BUDGET);
    });
}

fn a_share_limits_nothing_without_overload(cx: &Context) {
    MAIN.set_priority(Priority::new(2)).unwrap();
    let mut start = launch(&MEMBER, |cx| {
        while cx.wait_any(X, Forever).is_ok() {
            burn(beats(6));
        }
    });
    for _ in 0..4 {
        MEMBER.notify(X).unwrap();
        took(start, 6);
        burn(beats(1));
        rest(cx, 1);
        start = Instant::now();
    }
}

/// Returns once the member has had the processor for a whole window.
fn overload(entry: fn(&Context)) {
    took(launch(&MEMBER, entry), 10);
    assert!(SHARE.usage().unwrap().throttled && MEMBER.usage().unwrap().throttled);
}

fn a_share_holds_under_overload(_: &Context) {
    overload(hog);
    let before = MEMBER.usage().unwrap().cpu_time_ns;
    burn(beats(70));
    let got = (MEMBER.usage().unwrap().cpu_time_ns - before) / beats(1).as_nanos();
    assert!((26..=32).contains(&got), "{got} beats of 100");
}

fn idling_ends_a_throttle(cx: &Context) {
    overload(|cx| {
        burn(beats(12));
        cx.wait_any(X, Forever).unwrap();
        note('n');
    });
    // What no other thread wants, it gets.
    rest(cx, 3);
    ran(&MEMBER, 12);
    assert!(!SHARE.usage().unwrap().throttled);
    MEMBER.notify(X).unwrap();
    noted("n");
}

fn a_waiter_lifts_a_throttled_owner(cx: &Context) {
    overload(|cx| {
        let guard = M1.lock(cx, Forever).unwrap();
        burn(beats(12));
        drop(guard);
        hog(cx);
    });
    let start = Instant::now();
    spawn(&A, 0, hog);
    drop(M1.lock(cx, start + beats(3)).unwrap());
    assert!(MEMBER.usage().unwrap().throttled);
}

fn throttled_threads_keep_their_order(cx: &Context) {
    overload(|cx| {
        burn(beats(11));
        note('n');
        cx.yield_now().unwrap();
        note('n');
        hog(cx);
    });
    PEER.start(&STACKS[2], |cx| {
        note('p');
        cx.yield_now().unwrap();
        note('!');
    })
    .unwrap();
    noted("");
    rest(cx, 2);
    noted("npn");
    // Through each release and each throttle, the hog stays ahead.
    burn(beats(25));
    noted("");
}

fn a_restart_gains_no_share(cx: &Context) {
    overload(|_| burn(beats(11)));
    spawn(&A, 0, hog);
    MEMBER.join(cx, Forever).unwrap();
    MEMBER.start(&STACKS[3], hog).unwrap();
    let used = SHARE.usage().unwrap().used_ns;
    assert!(used < beats(3).as_nanos() + 1_600_000, "{used} ns");
    assert!(MEMBER.usage().unwrap().throttled);
}

fn serve_critically(cx: &Context) {
    while cx.wait_any(X, Forever).is_ok() {
        burn(beats(2) - 2.millis());
        note('c');
    }
}

fn a_critical_thread_outlasts_its_share(_: &Context) {
    CRITICAL.start(&STACKS[2], serve_critically).unwrap();
    overload(hog);
    for _ in 0..3 {
        CRITICAL.notify(X).unwrap();
        noted("c");
        burn(beats(11));
    }
}

fn using_all_the_critical_capacity_is_a_fault(_: &Context) {
    CRITICAL.start(&STACKS[2], serve_critically).unwrap();
    overload(hog);
    CRITICAL.notify(X).unwrap();
    noted("c");
    assert!(SHARE.usage().unwrap().critical_used_ns >= 5_900_000);
    expect_fault(FaultKind::Overrun);
    CRITICAL.notify(X).unwrap();
}
