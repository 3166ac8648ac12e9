//! The software watchdog (FLT-004) and the system freeze (KRN-OBJ-004), on the sim port.

use std::cell::Cell;

use emb::fault::FaultKind;
use emb::prelude::*;
use emb::sim::Sim;
use emb::watchdog::{self, Watch};
use emb::{Error, config};

static FAST: Thread = Thread::new(Priority::new(3));
static SLOW: Thread = Thread::new(Priority::new(2));
static STACKS: [Stack<512>; 2] = [const { Stack::new() }; 2];
static FAST_ALIVE: Watch = Watch::new(&FAST, Duration::from_millis(10));
static SLOW_ALIVE: Watch = Watch::new(&SLOW, Duration::from_millis(100));
static WATCHES: [&Watch; 2] = [&FAST_ALIVE, &SLOW_ALIVE];

thread_local! {
    static LAST_FEED: Cell<u64> = const { Cell::new(0) };
}

/// Runs for a second with `SLOW` on `slow`. Gives the fault, and the millisecond of the last feed.
fn run(period: Duration, slow: Option<fn(&Context)>) -> (Option<FaultKind>, u64) {
    let mut sim = Sim::new();
    let fast = |cx: &Context| {
        while cx.sleep(9.millis()).is_ok() {
            FAST_ALIVE.check_in();
        }
    };
    FAST.start(&STACKS[0], fast).unwrap();
    if let Some(slow) = slow {
        SLOW.start(&STACKS[1], slow).unwrap();
    }
    let feed = || LAST_FEED.set((Instant::now() - Instant::BOOT).as_millis());
    watchdog::start(&WATCHES, period, feed).unwrap();
    assert_eq!(watchdog::start(&[], period, feed), Err(Error::Exists));
    (
        sim.run_for(1.secs()).err().map(|fault| fault.kind),
        LAST_FEED.get(),
    )
}

fn check_in_after(cx: &Context, millis: &[u32]) {
    for delay in millis {
        cx.sleep(delay.millis()).unwrap();
        SLOW_ALIVE.check_in();
    }
}

#[test]
fn the_hardware_is_fed_only_while_every_thread_checks_in() {
    let healthy = |cx: &Context| check_in_after(cx, &[99; 20]);
    assert_eq!(run(5.millis(), Some(healthy)), (None, 1000));
    let stops = |cx: &Context| check_in_after(cx, &[99, 99]);
    assert_eq!(
        run(5.millis(), Some(stops)),
        (Some(FaultKind::Watchdog), 295)
    );
    assert_eq!(run(5.millis(), None), (Some(FaultKind::Watchdog), 100));
}

#[test]
fn a_late_check_in_between_two_checks_is_a_fault() {
    let late = |cx: &Context| check_in_after(cx, &[101, 99, 99, 99, 99, 99]);
    assert_eq!(
        run(500.millis(), Some(late)),
        (Some(FaultKind::Watchdog), 0)
    );
}

#[test]
fn a_paused_watch_resumes_at_its_next_check_in() {
    let pauses = |cx: &Context| {
        SLOW_ALIVE.pause();
        check_in_after(cx, &[502]);
    };
    assert_eq!(
        run(5.millis(), Some(pauses)),
        (Some(FaultKind::Watchdog), 600)
    );
}

#[test]
fn after_the_freeze_nothing_is_started_or_destroyed() {
    static QUEUE: WorkQueue = WorkQueue::new(Priority::new(1));
    static UNITS: Semaphore = Semaphore::new(0);
    static DONE: Work = Work::new(|_| UNITS.give().unwrap());
    let refused: [fn(&Context) -> emb::Result; 5] = [
        |_| SLOW.start(&STACKS[1], |_| {}),
        |_| SLOW.spawn(&STACKS[1], |_| {}),
        |_| QUEUE.start(&STACKS[1]),
        |cx| QUEUE.destroy(cx),
        |cx| UNITS.destroy(cx),
    ];
    for call in refused {
        let mut sim = Sim::new();
        let body = move |cx: &Context| {
            SYSTEM_QUEUE.submit(&DONE).unwrap();
            assert_eq!(call(cx), Err(Error::Denied));
        };
        FAST.spawn(&STACKS[0], body).unwrap();
        emb::freeze_system();
        let fault = sim.run_for(1.millis()).err().map(|fault| fault.kind);
        assert_eq!(fault, config::CHECKED.then_some(FaultKind::ApiLifecycle));
        assert_eq!(UNITS.count(), 1);
    }
}
