//! The races to explore. Each keeps accounts of what happened, which must balance at the end.

use super::Action::{Interrupt, Timeout};
use super::Scenario;
use crate::fixture::*;

/// What was signalled, sent or submitted, and what was got of it.
static OWED: Counter = Counter::new();
static PAID: Counter = Counter::new();
/// Cancel requests, and the waits that they ended.
static CANCELS: Counter = Counter::new();
static CANCELED: Counter = Counter::new();
static PASSES: Counter = Counter::new();
static STARTS: Counter = Counter::new();
static DONE: Counter = Counter::new();
static TIMED_WAITS_ENDED: Counter = Counter::new();
static DESTROYS: Counter = Counter::new();

pub(super) fn reset() {
    for counter in [
        &OWED,
        &PAID,
        &CANCELS,
        &CANCELED,
        &PASSES,
        &STARTS,
        &DONE,
        &TIMED_WAITS_ENDED,
        &DESTROYS,
    ] {
        counter.set(0);
    }
}

/// Every scenario. The first five are those of SPEC-006 section 11.
pub static SCENARIOS: [Scenario; 15] = [
    Scenario {
        name: "notify_set_in_window",
        start: |_| spawn(&A, 2, |cx| consume(|timeout| cx.wait_any(X, timeout))),
        actions: &[Interrupt(|| owe(A.notify(X))), Timeout, Interrupt(cancel_a)],
        check: || {
            balanced();
            assert_eq!(TIMED_WAITS_ENDED.get(), 1, "a timeout was lost");
        },
    },
    Scenario {
        name: "notify_level",
        start: |_| {
            spawn(&A, 2, |cx| {
                assert_eq!(cx.wait(X, WaitMode::Any, Forever), Ok(X));
                assert_eq!(cx.wait_any(X, NoWait), Ok(X));
                assert_eq!(cx.wait_any(X | Y, Forever), Ok(Y));
                DONE.add(1);
            });
        },
        actions: &[
            Interrupt(|| owe(A.notify(X))),
            Interrupt(|| owe(A.notify(Y))),
        ],
        check: || assert_eq!(DONE.get(), OWED.get() / 2),
    },
    Scenario {
        name: "notify_all_two_sets",
        start: |_| spawn(&A, 2, |cx| consume(|timeout| cx.wait_all(X | Y, timeout))),
        actions: &[
            Interrupt(|| owe(A.notify(X))),
            Interrupt(|| owe(A.notify(Y))),
            Timeout,
        ],
        check: || assert_eq!(PAID.get(), OWED.get() / 2),
    },
    Scenario {
        name: "bound_two_sems",
        start: |_| spawn(&A, 2, drain_bound),
        actions: &[
            Interrupt(give),
            Interrupt(give),
            Interrupt(|| owe(GATE.give())),
            Interrupt(|| PAID.add(SEM.try_take().is_ok().into())),
        ],
        check: || {
            balanced();
            assert!(
                PASSES.get() <= OWED.get(),
                "more than one pass for a transition"
            );
        },
    },
    Scenario {
        name: "binding_hook",
        start: |_| {
            spawn(&A, 2, drain_bound);
            spawn(&B, 3, |cx| {
                PAID.add(timed(|timeout| SEM.take(cx, timeout)).is_ok().into())
            });
        },
        actions: &[Interrupt(give), Interrupt(give), Timeout],
        check: balanced,
    },
    Scenario {
        name: "wake_timeout_cancel_destroy",
        start: |_| {
            spawn(&A, 2, |cx| {
                match timed(|timeout| DOOMED.take(cx, timeout)) {
                    Ok(()) => PAID.add(1),
                    Err(Error::Destroyed) => assert_eq!(DESTROYS.get(), 1),
                    Err(_) => {}
                }
                DONE.add(1);
                consume(|timeout| SLEEPERS.sleep(cx, timeout));
            });
            spawn(&B, 3, |cx| {
                cx.wait_any(X, Forever).unwrap();
                masked(|| {
                    PAID.add(DOOMED.count());
                    DOOMED.destroy(cx).unwrap();
                    DESTROYS.add(1);
                });
            });
        },
        actions: &[
            Interrupt(|| owe(DOOMED.give())),
            Timeout,
            Interrupt(cancel_a),
            Interrupt(|| B.notify(X).unwrap()),
        ],
        check: || {
            PAID.add(DOOMED.count());
            balanced();
            assert_eq!(DONE.get(), 1);
        },
    },
    Scenario {
        name: "inheritance_chain",
        start: |_| {
            spawn(&D, 2, |cx| {
                hold(cx, &M1, Forever, || GATE.take(cx, Forever).unwrap())
            });
            spawn(&C, 3, |cx| {
                hold(cx, &M2, Forever, || hold(cx, &M1, Forever, || ()))
            });
            spawn(&B, 5, |cx| hold(cx, &M2, beats(1), || ()));
        },
        actions: &[
            Interrupt(|| owe(GATE.give())),
            Timeout,
            Interrupt(|| C.cancel().unwrap()),
            Interrupt(|| B.set_priority(Priority::new(0)).unwrap()),
        ],
        check: || {
            assert_eq!(B.lifecycle(), Lifecycle::Terminated);
            assert!(
                OWED.get() == 0 || [&C, &D].map(Thread::lifecycle) == [Lifecycle::Terminated; 2]
            );
        },
    },
    Scenario {
        name: "condvar",
        start: |_| {
            spawn(&A, 2, |cx| {
                let mut jobs = loop {
                    match M1.lock(cx, Forever) {
                        Ok(guard) => break guard,
                        Err(_) => CANCELED.add(1),
                    }
                };
                consume(|timeout| {
                    if *jobs == 0 {
                        CHANGED.wait(&mut jobs, timeout)?;
                    }
                    *jobs = jobs.checked_sub(1).expect("a wake had no cause");
                    Ok(())
                });
            });
            spawn(&B, 3, |cx| {
                cx.wait_any(X, Forever).unwrap();
                let mut jobs = M1.lock(cx, Forever).unwrap();
                *jobs += 1;
                owe(CHANGED.signal());
            });
        },
        actions: &[
            Interrupt(|| B.notify(X).unwrap()),
            Timeout,
            Interrupt(cancel_a),
        ],
        check: balanced,
    },
    Scenario {
        name: "suspend_while_waiting",
        start: |_| {
            spawn(&A, 2, |cx| consume(|timeout| SEM.take(cx, timeout)));
            spawn(&B, 3, |cx| {
                cx.wait_any(X, Forever).unwrap();
                A.suspend(cx).unwrap();
                rest(cx, 1);
                _ = A.resume();
            });
        },
        actions: &[
            Interrupt(give),
            Interrupt(|| B.notify(X).unwrap()),
            Interrupt(|| _ = A.resume()),
            Timeout,
        ],
        check: balanced,
    },
    Scenario {
        name: "message_queue",
        start: |_| {
            spawn(&A, 2, |cx| {
                consume(|timeout| {
                    ONE_SLOT.send(cx, STARTS.get(), timeout)?;
                    STARTS.add(1);
                    Ok(())
                });
            });
        },
        actions: &[
            Interrupt(receive),
            Interrupt(receive),
            Timeout,
            Interrupt(cancel_a),
        ],
        check: || {
            OWED.add(1);
            assert_eq!(ONE_SLOT.try_receive(), Ok(OWED.get() - 1));
            balanced();
        },
    },
    Scenario {
        name: "pipe",
        start: |_| {
            spawn(&A, 2, |cx| {
                consume(|timeout| {
                    let mut buffer = [0; 4];
                    let count = PIPE.read(cx, &mut buffer, timeout)?;
                    for &byte in &buffer[..count] {
                        assert_eq!(u32::from(byte), DONE.get());
                        DONE.add(1);
                    }
                    Ok(())
                });
            });
        },
        actions: &[Interrupt(write::<2>), Interrupt(write::<5>), Timeout],
        check: || assert!(PIPE.length() < 3 && DONE.get() + PIPE.length() as u32 == OWED.get()),
    },
    Scenario {
        name: "barrier",
        start: |_| {
            spawn(&A, 2, meet);
            spawn(&B, 3, meet);
            spawn(&C, 4, |cx| {
                cx.wait_any(X, Forever).unwrap();
                meet(cx);
            });
        },
        actions: &[
            Interrupt(|| C.notify(X).unwrap()),
            Timeout,
            Interrupt(|| A.cancel().unwrap()),
        ],
        check: || assert!([(0, 0), (3, 1)].contains(&(PASSES.get(), DONE.get()))),
    },
    Scenario {
        name: "submit_cancel_flush",
        start: |cx| {
            start_slow();
            submit(&COUNTED);
            let flushed =
                timed(|timeout| SLOW.flush(cx, timeout)).or_else(|_| SLOW.flush(cx, Forever));
            assert_eq!(flushed, Ok(()));
            assert!(PAID.get() + CANCELED.get() > 0, "the flush returned early");
            DONE.add(1);
        },
        actions: &[
            Interrupt(|| submit(&COUNTED)),
            Interrupt(|| cancel(&COUNTED)),
            Interrupt(|| submit(&COUNTED)),
            Timeout,
        ],
        check: || assert_eq!((PAID.get() + CANCELED.get(), DONE.get()), (OWED.get(), 1)),
    },
    Scenario {
        name: "two_cancellers",
        start: |_| {
            start_fast();
            _ = FAST.submit(&HELD);
            spawn(&A, 2, |cx| cancel_sync(cx, Forever));
            spawn(&B, 3, |cx| cancel_sync(cx, beats(1)));
        },
        actions: &[
            Interrupt(|| owe(GATE.give())),
            Timeout,
            Interrupt(|| _ = FAST.submit(&HELD)),
        ],
        check: || assert!(DONE.get() == 2 || HELD.state() != WorkState::Idle && DONE.get() == 1),
    },
    Scenario {
        name: "reschedule_cancel_expiry",
        start: |_| {
            start_fast();
            reschedule();
        },
        actions: &[
            Timeout,
            Interrupt(reschedule),
            Interrupt(|| {
                masked(|| {
                    CANCELED
                        .add(u32::from(LATE.is_scheduled()) + u32::from(will_start(LATE.work())));
                    LATE.cancel();
                });
            }),
            Timeout,
        ],
        check: || assert_eq!(PAID.get() + CANCELED.get(), OWED.get()),
    },
];

static DOOMED: Semaphore = Semaphore::new(0).abort_waiters();
static ONE_SLOT: MessageQueue<u32, 1> = MessageQueue::new();
static COUNTED: Work = Work::new(count_run);
static LATE: DelayedWork = DelayedWork::new(count_run);
static HELD: Work = Work::new(|cx| {
    STARTS.add(1);
    GATE.take(cx, Forever).unwrap();
    PAID.add(1);
});

fn balanced() {
    assert_eq!((PAID.get(), CANCELED.get()), (OWED.get(), CANCELS.get()));
}

fn owe<T>(result: emb::Result<T>) {
    OWED.add(result.is_ok().into());
}

fn give() {
    owe(SEM.give());
}

fn cancel_a() {
    CANCELS.add(1);
    A.cancel().unwrap();
}

/// Waits for a beat. A timeout must not come early, and a cancel is counted.
fn timed<T>(wait: impl FnOnce(emb::time::Timeout) -> emb::Result<T>) -> emb::Result<T> {
    let start = Instant::now();
    let result = wait(beats(1).into());
    match result {
        Err(Error::Timeout) => assert!(start.elapsed() >= beats(1), "a timeout came early"),
        Err(Error::Canceled) => CANCELED.add(1),
        _ => {}
    }
    result
}

/// Waits once with a timeout and then for ever without, and counts what the waits get.
fn consume<T>(mut wait: impl FnMut(emb::time::Timeout) -> emb::Result<T>) {
    PAID.add(timed(&mut wait).is_ok().into());
    TIMED_WAITS_ENDED.add(1);
    loop {
        match wait(Forever) {
            Ok(_) => PAID.add(1),
            Err(Error::Canceled) => CANCELED.add(1),
            Err(error) => panic!("an endless wait ended: {error}"),
        }
    }
}

/// The protocol of SPEC-006 section 3.3.
fn drain_bound(cx: &Context) {
    SEM.bind(&A, X).unwrap();
    GATE.bind(&A, Y).unwrap();
    let mut got = X | Y;
    loop {
        for (bit, semaphore) in [(X, &SEM), (Y, &GATE)] {
            while got.contains(bit) && semaphore.try_take().is_ok() {
                PAID.add(1);
            }
        }
        got = cx.wait_any(X | Y, Forever).unwrap();
        PASSES.add(1);
    }
}

fn hold(
    cx: &Context,
    mutex: &'static Mutex<u32>,
    timeout: impl Into<emb::time::Timeout>,
    inside: impl FnOnce(),
) {
    if let Ok(mut owners) = mutex.lock(cx, timeout) {
        assert_eq!(
            core::mem::replace(&mut *owners, 1),
            0,
            "a mutex has two owners"
        );
        inside();
        *owners = 0;
    }
}

fn receive() {
    masked(|| {
        if let Ok(message) = ONE_SLOT.try_receive() {
            assert_eq!(message, OWED.get());
            OWED.add(1);
        }
    });
}

fn write<const COUNT: usize>() {
    masked(|| {
        let bytes: [u8; COUNT] = core::array::from_fn(|index| OWED.get() as u8 + index as u8);
        OWED.add(PIPE.try_write(&bytes).unwrap() as u32);
    });
}

fn meet(cx: &Context) {
    if let Ok(last) = timed(|timeout| TRIO.wait(cx, timeout)) {
        PASSES.add(1);
        DONE.add(last.into());
    }
}

fn count_run(_: &Context) {
    assert_eq!(STARTS.get(), PAID.get(), "an item runs twice at once");
    STARTS.add(1);
    masked(|| ());
    PAID.add(1);
}

fn will_start(item: &'static Work) -> bool {
    matches!(item.state(), WorkState::Pending | WorkState::Resubmitted)
}

fn submit(item: &'static Work) {
    masked(|| {
        OWED.add((!will_start(item)).into());
        _ = SLOW.submit(item);
    });
}

fn cancel(item: &'static Work) {
    masked(|| {
        CANCELED.add(will_start(item).into());
        item.cancel();
    });
}

fn cancel_sync(cx: &Context, timeout: impl Into<emb::time::Timeout>) {
    let started = STARTS.get();
    if HELD.cancel_sync(cx, timeout).is_ok() {
        assert!(
            PAID.get() >= started,
            "a synchronous cancel returned while the handler ran"
        );
    }
    DONE.add(1);
}

fn reschedule() {
    masked(|| {
        let replaces = LATE.is_scheduled();
        OWED.add((LATE.reschedule(&FAST, beats(1)).is_ok() && !replaces).into());
    });
}
