//! Who runs: priorities, turns and the scheduler lock.

use emb::config::{TIMESLICE_PRIORITY, TIMESLICE_US};

use crate::fixture::*;

cases![
    most_urgent_first_then_in_order,
    every_priority_is_ordered,
    an_equal_does_not_preempt,
    yield_goes_behind_the_peers,
    a_preempted_thread_stays_ahead,
    the_scheduler_lock_nests_and_masks_nothing,
    the_lock_holds_off_a_switch_already_asked_for,
    priority_changes_take_effect_at_once,
    waiters_wake_most_urgent_first,
    a_waiter_moves_with_its_priority,
    fifo_waiters_wake_in_order,
    background_threads_take_turns,
    threads_above_the_threshold_do_not,
    preemption_neither_spends_nor_renews_a_quantum,
    a_quantum_outlasted_by_the_lock_ends_with_it,
    floating_point_survives_preemption,
    only_a_ceiling_lets_an_interrupt_into_the_kernel,
    a_call_from_above_the_ceiling_faults,
];

fn most_urgent_first_then_in_order(cx: &Context) {
    let lock = cx.lock_scheduler().unwrap();
    spawn(&A, 2, sign);
    spawn(&B, 3, sign);
    spawn(&C, 2, sign);
    spawn(&D, 3, sign);
    noted("");
    drop(lock);
    noted("bdac");
}

/// With more than 32 priorities, this crosses every word of the two-level bitmap.
fn every_priority_is_ordered(cx: &Context) {
    for level in 2..Priority::MAX.level() {
        let lock = cx.lock_scheduler().unwrap();
        spawn(&A, 2, sign);
        spawn(&B, level, sign);
        spawn(&C, level + 1, sign);
        drop(lock);
        noted(if level == 2 { "cab" } else { "cba" });
    }
}

fn an_equal_does_not_preempt(cx: &Context) {
    spawn(&A, 1, sign);
    spawn(&B, 0, sign);
    sign(cx);
    cx.yield_now().unwrap();
    cx.yield_now().unwrap();
    noted("ma");
    rest(cx, 1);
    noted("b");
}

fn yield_goes_behind_the_peers(cx: &Context) {
    let twice = |cx: &Context| {
        sign(cx);
        cx.yield_now().unwrap();
        sign(cx);
    };
    spawn(&A, 1, twice);
    spawn(&B, 1, twice);
    twice(cx);
    rest(cx, 1);
    noted("mabmab");
}

fn a_preempted_thread_stays_ahead(cx: &Context) {
    spawn(&A, 1, sign);
    spawn(&B, 3, |cx| {
        spawn(&C, 1, sign);
        spawn(&D, 2, sign);
        cx.yield_now().unwrap();
        sign(cx);
    });
    sign(cx);
    rest(cx, 1);
    noted("bdmac");
}

fn the_scheduler_lock_nests_and_masks_nothing(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    let (outer, inner) = (cx.lock_scheduler().unwrap(), cx.lock_scheduler().unwrap());
    interrupt(|| {
        SEM.give().unwrap();
        note('i');
    });
    drop(outer);
    noted("i");
    drop(inner);
    noted("a");
}

fn the_lock_holds_off_a_switch_already_asked_for(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    let lock = masked(|| {
        SEM.give().unwrap();
        cx.lock_scheduler().unwrap()
    });
    noted("");
    drop(lock);
    noted("a");
}

fn priority_changes_take_effect_at_once(cx: &Context) {
    spawn(&A, 0, sign);
    interrupt(|| A.set_priority(Priority::new(2)).unwrap());
    noted("a");
    MAIN.set_priority(Priority::new(4)).unwrap();
    spawn(&B, 3, sign);
    spawn(&C, 2, sign);
    spawn(&D, 0, sign);
    D.set_priority(Priority::new(2)).unwrap();
    MAIN.set_priority(Priority::new(2)).unwrap();
    sign(cx);
    MAIN.set_priority(Priority::new(1)).unwrap();
    noted("bmcd");
    assert_eq!(D.priority(), Priority::new(2));
}

fn waiters_wake_most_urgent_first(_: &Context) {
    for (thread, priority) in [(&A, 2), (&B, 3), (&C, 2), (&D, 4)] {
        spawn(thread, priority, take_and_sign);
    }
    (0..4).for_each(|_| SEM.give().unwrap());
    noted("dbac");
}

fn a_waiter_moves_with_its_priority(_: &Context) {
    for (thread, priority) in [(&A, 2), (&B, 3), (&C, 4)] {
        spawn(thread, priority, take_and_sign);
    }
    A.set_priority(Priority::new(5)).unwrap();
    C.set_priority(Priority::new(2)).unwrap();
    (0..3).for_each(|_| SEM.give().unwrap());
    noted("abc");
}

pub static FAIR: Semaphore = Semaphore::new(0).fifo();

fn fifo_waiters_wake_in_order(_: &Context) {
    for (thread, priority) in [(&A, 2), (&B, 4), (&C, 3)] {
        spawn(thread, priority, |cx| {
            FAIR.take(cx, Forever).unwrap();
            sign(cx);
        });
    }
    A.set_priority(Priority::new(3)).unwrap();
    (0..3).for_each(|_| FAIR.give().unwrap());
    noted("abc");
}

/// Builds that slice do so with a quantum of two beats, and only at priority 0.
fn slices() -> bool {
    assert!([(0, 0), (8000, 0)].contains(&(TIMESLICE_US, TIMESLICE_PRIORITY)));
    TIMESLICE_US != 0
}

/// Signs at once, and then each time that another thread has been here.
fn take_turns(cx: &Context) {
    let me = core::ptr::from_ref(cx.thread()).addr() as u32;
    loop {
        if COUNTERS[0].get() != me {
            COUNTERS[0].set(me);
            sign(cx);
        }
        burn(100.micros());
    }
}

fn background_threads_take_turns(cx: &Context) {
    spawn(&A, 0, take_turns);
    spawn(&B, 0, take_turns);
    spawn(&C, 0, take_turns);
    rest(cx, 7);
    noted(if slices() { "abca" } else { "a" });
}

fn threads_above_the_threshold_do_not(cx: &Context) {
    spawn(&A, 1, sign);
    burn(beats(5));
    noted("");
    cx.yield_now().unwrap();
    noted("a");
}

fn preemption_neither_spends_nor_renews_a_quantum(cx: &Context) {
    spawn(&A, 0, take_turns);
    spawn(&B, 0, take_turns);
    cx.sleep(5.millis()).unwrap();
    burn(beats(3));
    cx.sleep(1.millis()).unwrap();
    noted("a");
    cx.sleep(5.millis()).unwrap();
    noted(if slices() { "b" } else { "" });
}

fn a_quantum_outlasted_by_the_lock_ends_with_it(cx: &Context) {
    spawn(&A, 0, |cx| {
        let lock = cx.lock_scheduler().unwrap();
        burn(beats(3));
        sign(cx);
        drop(lock);
        sign(cx);
    });
    spawn(&B, 0, sign);
    rest(cx, 4);
    noted(if slices() { "aba" } else { "aab" });
}

/// Each thread holds different values in floating-point registers while the others, and
/// interrupt handlers, use the same registers.
fn floating_point_survives_preemption(cx: &Context) {
    fn churn(seed: f32, mut pause: impl FnMut()) -> f32 {
        let mut values: [f32; 24] =
            core::array::from_fn(|index| core::hint::black_box(seed + index as f32));
        for _ in 0..4 {
            pause();
            values = core::array::from_fn(|index| values[index] * 0.75 + values[(index + 1) % 24]);
        }
        values.iter().sum()
    }
    fn disturbed(cx: &Context, seed: f32, pause: impl FnMut()) {
        assert_eq!(churn(seed, pause).to_bits(), churn(seed, || ()).to_bits());
        sign(cx);
    }
    spawn(&A, 2, |cx| {
        disturbed(cx, 0.5, || SEM.take(cx, Forever).unwrap())
    });
    spawn(&B, 3, |cx| while GATE.take(cx, Forever).is_ok() {});
    let handler = || {
        core::hint::black_box(churn(9.0, || ()));
        GATE.give().unwrap();
        SEM.give().unwrap();
    };
    disturbed(cx, 100.25, || interrupt(handler));
    noted("am");
    spawn(&A, 2, |cx| {
        while SEM.take(cx, Forever).is_ok() {
            with_float_registers(0x4000_0000, || GATE.give().unwrap());
        }
    });
    with_float_registers(0x3000_0000, || {
        interrupt(|| with_float_registers(0x2000_0000, || SEM.give().unwrap()))
    });
}

fn only_a_ceiling_lets_an_interrupt_into_the_kernel(_: &Context) {
    assert_eq!(
        (crate::port::PORT.preempts_the_kernel)(),
        emb::config::CEILING != 0
    );
}

fn a_call_from_above_the_ceiling_faults(_: &Context) {
    if emb::config::CEILING != 0 {
        expect_fault(FaultKind::ApiContext);
    }
    most_urgent_interrupt(|| SEM.give().unwrap());
    assert_eq!(SEM.count(), 1);
}
