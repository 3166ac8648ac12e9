//! Notification bits: SPEC-006 section 2.

use crate::fixture::*;

cases![
    set_from_isr,
    switch_waits_for_the_outermost_handler,
    set_keeps_interrupts_masked,
    level_then_wait,
    all_across_two_sets,
    without_clear_the_bits_stay,
    clear_applies_at_the_set,
    timeout_leaves_the_bits,
    an_old_deadline_ends_no_new_wait,
    a_late_bit_satisfies_the_next_wait,
    bits_do_not_end_other_waits,
    bit_budget,
    termination_discards_the_bits,
    a_suspended_thread_gathers_bits,
];

fn await_x(cx: &Context) {
    assert_eq!(cx.wait_any(X, Forever), Ok(X));
    sign(cx);
}

fn set_from_isr(_: &Context) {
    spawn(&A, 2, await_x);
    interrupt(|| {
        A.notify(X).unwrap();
        note('i');
    });
    noted("ia");
}

fn switch_waits_for_the_outermost_handler(_: &Context) {
    spawn(&A, 2, await_x);
    spawn(&B, 3, await_x);
    interrupt(|| {
        nested_interrupt(|| {
            A.notify(X).unwrap();
            note('n');
        });
        B.notify(X).unwrap();
        note('i');
    });
    noted("niba");
}

fn set_keeps_interrupts_masked(_: &Context) {
    spawn(&A, 2, await_x);
    masked(|| {
        interrupt(|| note('i'));
        A.notify(X).unwrap();
        note('m');
    });
    noted("mia");
}

fn level_then_wait(cx: &Context) {
    MAIN.notify(X | Z).unwrap();
    MAIN.notify(X).unwrap();
    assert_eq!(cx.wait_any(X | Y, Forever), Ok(X));
    assert_eq!(cx.wait_any(X | Y, NoWait), Err(Error::Timeout));
    assert_eq!((cx.pending(), MAIN.sets_received()), (Z, 2));
}

fn all_across_two_sets(_: &Context) {
    spawn(&A, 2, |cx| {
        assert_eq!(cx.wait_all(X | Y, Forever), Ok(X | Y));
        assert_eq!(cx.pending(), Z);
        sign(cx);
    });
    A.notify(X | Z).unwrap();
    noted("");
    interrupt(|| A.notify(Y).unwrap());
    noted("a");
}

fn without_clear_the_bits_stay(_: &Context) {
    spawn(&A, 2, |cx| {
        assert_eq!(cx.wait(X | Y, WaitMode::Any, Forever), Ok(X));
        assert_eq!(cx.wait(X | Y, WaitMode::Any, NoWait), Ok(X));
        assert_eq!(cx.wait(X | Y, WaitMode::All, Forever), Ok(X | Y));
        cx.clear(X | Z);
        assert_eq!(cx.pending(), Y);
        sign(cx);
    });
    A.notify(X).unwrap();
    noted("");
    A.notify(Y).unwrap();
    noted("a");
}

/// The first set hands its bit over and clears it, so the second is not swallowed.
fn clear_applies_at_the_set(_: &Context) {
    spawn(&A, 2, |cx| {
        assert_eq!(cx.wait_any(X | Y, Forever), Ok(X));
        assert_eq!(cx.pending(), X | Y);
        sign(cx);
    });
    interrupt(|| {
        A.notify(X).unwrap();
        A.notify(X | Y).unwrap();
    });
    noted("a");
}

fn timeout_leaves_the_bits(cx: &Context) {
    let start = Instant::now();
    later(1, || MAIN.notify(X).unwrap());
    assert_eq!(cx.wait_all(X | Y, beats(2)), Err(Error::Timeout));
    took(start, 2);
    assert_eq!(
        cx.wait_until(Y, WaitMode::AnyClear, start + beats(3)),
        Err(Error::Timeout)
    );
    took(start, 3);
    MAIN.notify(Y).unwrap();
    assert_eq!(cx.pending(), X | Y);
}

fn an_old_deadline_ends_no_new_wait(cx: &Context) {
    let start = Instant::now();
    later(1, || MAIN.notify(X).unwrap());
    assert_eq!(cx.wait_any(X, beats(2)), Ok(X));
    later(3, || MAIN.notify(X).unwrap());
    assert_eq!(cx.wait_any(X, Forever), Ok(X));
    assert!(start.elapsed() >= beats(4));
}

/// A bit that arrives after a wait has ended satisfies the next one: bits are levels.
fn a_late_bit_satisfies_the_next_wait(cx: &Context) {
    assert_eq!(cx.wait_any(X, beats(1)), Err(Error::Timeout));
    interrupt(|| MAIN.notify(X).unwrap());
    assert_eq!(cx.wait_any(X | Y, Forever), Ok(X));
}

fn bits_do_not_end_other_waits(_: &Context) {
    spawn(&A, 2, |cx| {
        await_x(cx);
        take_and_sign(cx);
        assert_eq!(cx.pending(), X);
    });
    A.notify(X).unwrap();
    A.notify(X).unwrap();
    noted("a");
    SEM.give().unwrap();
    noted("a");
}

fn bit_budget(cx: &Context) {
    let (word, application) = (Bits::K_WORK.mask().ilog2() + 1, Bits::APPLICATION_COUNT);
    assert!([(32, 24), (16, 12), (8, 4)].contains(&(word, application)));
    MAIN.notify(Bits::APPLICATION).unwrap();
    assert_eq!(
        cx.wait_all(Bits::APPLICATION, NoWait).map(Bits::mask),
        Ok((1 << application) - 1)
    );
}

fn termination_discards_the_bits(_: &Context) {
    A.notify(Y).unwrap();
    spawn(&A, 2, |cx| assert_eq!(cx.pending(), Y));
    assert_eq!(A.notify(X), Ok(()));
    spawn(&A, 2, |cx| {
        assert_eq!(cx.pending(), Bits::NONE);
        await_x(cx);
    });
    noted("");
    A.notify(X).unwrap();
    noted("a");
}

fn a_suspended_thread_gathers_bits(cx: &Context) {
    spawn(&A, 2, |cx| {
        await_x(cx);
        assert_eq!(cx.pending(), Y);
    });
    A.suspend(cx).unwrap();
    A.notify(X).unwrap();
    A.notify(Y).unwrap();
    noted("");
    A.resume().unwrap();
    noted("a");
}
