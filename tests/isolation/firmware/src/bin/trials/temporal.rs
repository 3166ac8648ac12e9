//! Budgets, deadlines and shares of a partition.

use emb::temporal::set_supervisor;
use emb_firmware::spin;

use crate::greedy::{self, CRITICAL, FAULTY, HELD, SPARE_STACKS, SPINNER, TIMED};
use crate::harness::*;
use crate::system;

trials![
    a_budget_protects_less_urgent_partitions,
    an_overrun_is_the_partitions_fault,
    a_privileged_overrun_is_in_the_crash_record,
    a_restart_gains_no_budget,
    a_held_thread_can_be_stopped,
    a_miss_reaches_the_supervisor,
    a_share_holds_through_restarts,
    the_critical_capacity_ends_in_a_fault,
    accounts_need_the_inspect_right,
];

fn hog(_: &Context) {
    loop {
        spin(1.millis());
    }
}

fn micros(thread: &'static Thread) -> u64 {
    thread.usage().unwrap().cpu_time_ns / 1000
}

/// The held thread outranks `steady`, and would run for ever.
fn a_budget_protects_less_urgent_partitions(cx: &Context) {
    GREEDY.does(cx, |_| HELD.start(&SPARE_STACKS[0], hog).unwrap());
    let before = micros(&HELD);
    rest(cx, 100);
    let got = micros(&HELD) - before;
    assert!((12_000..=15_300).contains(&got), "{got} us");
}

fn start_faulty(_: &Context) {
    FAULTY.start(&SPARE_STACKS[0], hog).unwrap();
}

fn an_overrun_is_the_partitions_fault(cx: &Context) {
    let fault = GREEDY.faults(cx, FaultKind::Overrun, start_faulty);
    let consumed = fault.consumed.unwrap().as_nanos();
    assert!((2_000_000..2_050_000).contains(&consumed), "{consumed} ns");
    assert!(FAULTY.usage().unwrap().last_overrun_ns.abs_diff(consumed) < 1000);
}

fn a_privileged_overrun_is_in_the_crash_record(cx: &Context) {
    static PRIVILEGED: Thread = greedy::limited(7, 2000, 100, emb::Overrun::Fault);
    static STACK: Stack<1024> = Stack::new();
    expect_the_system_to_stop(true);
    PRIVILEGED.start(&STACK, hog).unwrap();
    rest(cx, 5);
    crate::next("FAILED");
}

/// Whether the record of an overrun has the time that the trial above consumes.
pub fn tells_the_time(record: &emb::crash::Record<'_>) -> bool {
    let is_right = (record.consumed()).is_some_and(|it| (2_000_000..2_050_000).contains(&it.0));
    is_right == (record.summary().kind() == Some(FaultKind::Overrun))
}

fn a_restart_gains_no_budget(cx: &Context) {
    GREEDY.faults(cx, FaultKind::Overrun, start_faulty);
    let before = micros(&FAULTY);
    for _ in 0..3 {
        GREEDY.does(cx, start_faulty);
        assert!(FAULTY.usage().unwrap().exhausted);
        GREEDY.restarts(cx);
    }
    GREEDY.does(cx, start_faulty);
    assert_eq!(micros(&FAULTY), before);
    // With its next period's budget, it overruns again.
    assert_eq!(cx.wait_any(Bits::K_FAULT, 100.millis()), Ok(Bits::K_FAULT));
    assert!(micros(&FAULTY) - before <= 2050);
}

fn a_held_thread_can_be_stopped(cx: &Context) {
    GREEDY.does(cx, |_| HELD.start(&SPARE_STACKS[0], hog).unwrap());
    // The supervisor runs only while it is held.
    assert!(HELD.usage().unwrap().exhausted);
    GREEDY.0.stop(cx);
    partition::testing::check_invariants();
    let before = micros(&HELD);
    rest(cx, 5);
    GREEDY.restarts(cx);
    assert_eq!(micros(&HELD), before);
}

fn a_miss_reaches_the_supervisor(cx: &Context) {
    GREEDY.does(cx, |_| {
        let jobs = |cx: &Context| {
            for cost in [100, 2500, 100] {
                spin(cost.micros());
                cx.next_period().unwrap();
            }
        };
        TIMED.start(&SPARE_STACKS[0], jobs).unwrap();
    });
    let told = cx.wait_any(Bits::K_BUDGET, 100.millis());
    assert_eq!(told, Ok(Bits::K_BUDGET));
    rest(cx, 20);
    GREEDY.does(cx, |_| {
        assert_eq!(TIMED.usage().unwrap().deadline_misses, 1)
    });
}

/// The spinner outranks the peer, and both would run for ever.
fn overload(cx: &Context) {
    GREEDY.begins(cx, |_| {
        let later = |cx: &Context| {
            cx.wait_any(X, Forever).unwrap();
            hog(cx);
        };
        CRITICAL.start(&SPARE_STACKS[1], later).unwrap();
        SPINNER.start(&SPARE_STACKS[0], hog).unwrap();
    });
    GREEDY.finishes(cx);
    PEER.begins(cx, hog);
    rest(cx, 22);
    assert!(system::shares::GREEDY.usage().unwrap().throttled);
}

fn a_share_holds_through_restarts(cx: &Context) {
    overload(cx);
    rest(cx, 20);
    let before = micros(&SPINNER) + micros(&greedy::MAIN);
    let start = Instant::now();
    for _ in 0..20 {
        GREEDY.0.restart(cx).unwrap();
        _ = TO_GREEDY.try_send(hog as fn(&Context) as usize);
        rest(cx, 10);
        partition::testing::check_invariants();
    }
    let got = micros(&SPINNER) + micros(&greedy::MAIN) - before;
    let percent = got * 100 / start.elapsed().as_micros();
    assert!((17..=22).contains(&percent), "{percent} percent");
}

fn the_critical_capacity_ends_in_a_fault(cx: &Context) {
    overload(cx);
    CRITICAL.notify(X).unwrap();
    assert_eq!(cx.wait_any(Bits::K_FAULT, 5.millis()), Ok(Bits::K_FAULT));
    let fault = GREEDY.0.take_fault().unwrap();
    assert_eq!(fault.kind, FaultKind::Overrun);
    assert!((1000..1050).contains(&fault.consumed.unwrap().as_micros()));
    assert!(PEER.0.is_running());
}

fn accounts_need_the_inspect_right(cx: &Context) {
    assert_eq!(set_supervisor(&greedy::MAIN), Err(Error::Denied));
    GREEDY.does(cx, |cx| {
        assert!(cx.thread().usage().unwrap().cpu_time_ns > 0);
        assert_eq!(peer::MAIN.usage(), Err(Error::Denied));
        assert_eq!(system::shares::GREEDY.usage(), Err(Error::Denied));
        assert_eq!(set_supervisor(cx.thread()), Err(Error::Denied));
    });
}
