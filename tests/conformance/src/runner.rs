//! Running one case, which may have to fault.
//!
//! A checked build stops at the first misuse, so a case with several runs once for each: in round
//! `n` it skips the first `n`. Misuse changes nothing, so the rest of the case cannot tell.

use emb::config::CHECKED;

use crate::Case;
use crate::fixture::{self, *};
use crate::port::PORT;

/// How a round ended, if not by a panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The case is over.
    Passed,
    /// It faulted as it should, and has more to test in the next round.
    NextRound,
    /// The fault was not the one expected.
    Failed,
}

static MISUSES_TO_SKIP: Counter = Counter::new();
/// One more than the [`FaultKind`] that must come next, or zero.
static EXPECTED_FAULT: Counter = Counter::new();
static HAS_NEXT_ROUND: Counter = Counter::new();
pub static BODY: MessageQueue<fn(&Context), 1> = MessageQueue::new();
pub static TIME_LIMIT: Timer = Timer::in_interrupt(|| panic!("the case is stuck"));

/// Prepares round `round` of `case`, to run when the kernel starts.
pub fn begin(case: &Case, round: u32) {
    fixture::reset();
    MISUSES_TO_SKIP.set(round);
    EXPECTED_FAULT.set(0);
    BODY.try_send(case.body).unwrap();
    TIME_LIMIT.start(2.secs()).unwrap();
    MAIN.start(&MAIN_STACK, |cx| {
        BODY.try_receive().unwrap()(cx);
        assert!(EXPECTED_FAULT.get() == 0, "the kernel did not fault");
        lift_time_limit();
        (PORT.finish)();
    })
    .unwrap();
}

/// What a kernel fault of this kind means for the case.
pub fn judge(kind: FaultKind) -> Verdict {
    match HAS_NEXT_ROUND.get() {
        _ if EXPECTED_FAULT.get() != kind as u32 + 1 => Verdict::Failed,
        0 => Verdict::Passed,
        _ => Verdict::NextRound,
    }
}

pub fn lift_time_limit() {
    TIME_LIMIT.stop();
}

/// The case must end with this fault.
pub fn expect_fault(kind: FaultKind) {
    EXPECTED_FAULT.set(kind as u32 + 1);
    HAS_NEXT_ROUND.set(0);
}

/// Asserts that `call` faults with `kind` in a checked build, and fails with `error` otherwise.
#[track_caller]
pub fn misuse<T>(kind: FaultKind, error: Error, call: impl FnOnce() -> emb::Result<T>) {
    if CHECKED {
        if let Some(left) = MISUSES_TO_SKIP.get().checked_sub(1) {
            return MISUSES_TO_SKIP.set(left);
        }
        expect_fault(kind);
        HAS_NEXT_ROUND.set(1);
    }
    let result = call().err();
    assert!(EXPECTED_FAULT.get() == 0, "the kernel did not fault");
    assert_eq!(result, Some(error));
}
