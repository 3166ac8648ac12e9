//! What a restart puts back, and what it lets go of.

use core::mem::forget;
use core::sync::atomic::AtomicU32;

use emb::LockError;

use crate::harness::*;
use crate::memory::{silence_the_stopwatch, start_the_stopwatch};
use crate::outside::OPEN;
use crate::rogue::{DELAYED, INBOX, ITEMS, OWN_LOCK, QUEUE, RUNS, SEVEN, TIMER, UNITS};
use crate::system;

trials![
    data_and_objects_are_restored,
    devices_are_quiesced_before_memory_is_reset,
    its_own_waits_end,
    waits_on_its_objects_end_stale,
    its_locks_pass_on,
    its_wait_for_a_lock_lends_no_more,
    the_scheduler_lock_is_dropped,
    bind_target_restarted,
    bindings_of_its_objects_end,
    timers_and_pending_work_are_dropped,
    a_stopped_partition_stays_stopped,
];

/// What [`SEVEN`] held when the hook last found the stopwatch running.
static SEEN_BY_THE_HOOK: AtomicU32 = AtomicU32::new(0);

pub fn quiesce() {
    assert!(is_privileged());
    if silence_the_stopwatch() {
        SEEN_BY_THE_HOOK.store(SEVEN.load(Relaxed), Relaxed);
    }
}

fn crash(_: &Context) {
    peek(0);
}

fn data_and_objects_are_restored(cx: &Context) {
    fn use_up(cx: &Context) {
        assert_eq!((SEVEN.swap(1, Relaxed), RUNS.swap(1, Relaxed)), (7, 0));
        UNITS.try_take().unwrap();
        INBOX.try_send(1).unwrap();
        let mut guard = OWN_LOCK.lock(cx, NoWait).unwrap();
        assert_eq!(core::mem::take(&mut *guard), 7);
        forget(guard);
        assert_eq!((cx.pending(), cx.local(0)), (Bits::NONE, Ok(0)));
        assert_eq!(rogue::MAIN.priority(), Priority::new(3));
        assert_eq!(rogue::HELPER.lifecycle(), Lifecycle::Unstarted);
        rogue::MAIN.notify(X).unwrap();
        cx.set_local(0, 1).unwrap();
        rogue::MAIN.set_priority(Priority::new(2)).unwrap();
        (rogue::HELPER.start(&rogue::HELPER_STACK, |cx| rest(cx, 1000))).unwrap();
        UNITS.destroy(cx).unwrap();
        *common::LOCK.lock(cx, NoWait).unwrap() += 1;
    }
    let first = system::ROGUE.generation();
    for restarts in 1..=3 {
        ROGUE.does(cx, use_up);
        ROGUE.faults(cx, FaultKind::MemoryAccess, crash);
        assert_eq!(system::ROGUE.generation(), first + restarts);
    }
    // A shared region is not the partition's to reset.
    PEER.does(cx, |cx| {
        assert_eq!(*common::LOCK.lock(cx, NoWait).unwrap(), 3)
    });
}

fn devices_are_quiesced_before_memory_is_reset(cx: &Context) {
    use emb_firmware::interrupt::STOPWATCH;
    ROGUE.stops_at(cx, FaultKind::MemoryAccess, |cx| {
        start_the_stopwatch();
        partition::unmask_interrupt(STOPWATCH).unwrap();
        SEVEN.store(8, Relaxed);
        crash(cx);
    });
    rest(cx, 5);
    ROGUE.restarts(cx);
    assert_eq!(
        (SEEN_BY_THE_HOOK.load(Relaxed), SEVEN.load(Relaxed)),
        (8, 7)
    );
    ROGUE.does(cx, |cx| {
        partition::unmask_interrupt(STOPWATCH).unwrap();
        assert_eq!(cx.wait_any(outside::RUNG, 5.millis()), Err(Error::Timeout));
    });
}

fn its_own_waits_end(cx: &Context) {
    ROGUE.begins(cx, |cx| {
        let read = |cx: &Context| _ = outside::BYTES.read(cx, &mut [0; 4], 20.millis());
        rogue::HELPER.start(&rogue::HELPER_STACK, read).unwrap();
        _ = OPEN.take(cx, Forever);
    });
    ROGUE.restarts(cx);
    OPEN.give().unwrap();
    outside::BYTES.try_write(b"kept").unwrap();
    rest(cx, 25);
    assert_eq!((OPEN.count(), outside::BYTES.length()), (1, 4));
}

fn waits_on_its_objects_end_stale(cx: &Context) {
    let waits: [fn(&Context); 3] = [
        |cx| {
            partition::renew(&UNITS).unwrap();
            UNITS.try_take().unwrap();
            assert_eq!(UNITS.take(cx, Forever), Err(Error::Stale));
        },
        |cx| {
            partition::renew(&INBOX).unwrap();
            INBOX.try_send(1).unwrap();
            assert_eq!(INBOX.send(cx, 2, 1.secs()).unwrap_err().error, Error::Stale);
        },
        |cx| {
            partition::renew(&rogue::MAIN).unwrap();
            assert_eq!(rogue::MAIN.join(cx, Forever), Err(Error::Stale));
        },
    ];
    for wait in waits {
        PEER.begins(cx, wait);
        assert_eq!(DONE.count(), 0);
        system::ROGUE.restart(cx).unwrap();
        PEER.finishes(cx);
    }
    // So does a privileged thread's.
    ROGUE.begins(cx, |cx| {
        rest(cx, 5);
        crash(cx);
    });
    assert_eq!(INBOX.receive(cx, 20.millis()), Err(Error::Stale));
}

fn its_locks_pass_on(cx: &Context) {
    ROGUE.begins(cx, |cx| {
        let mut guard = common::LOCK.lock(cx, Forever).unwrap();
        *guard = 9;
        rest(cx, 1000);
    });
    PEER.begins(cx, |cx| match common::LOCK.lock(cx, Forever) {
        Err(LockError::OwnerDied(guard)) => assert_eq!(*guard, 9),
        _ => panic!("the death went unreported"),
    });
    assert_eq!(rogue::MAIN.effective_priority(), Priority::new(4));
    system::ROGUE.restart(cx).unwrap();
    PEER.finishes(cx);
    assert_eq!(rogue::MAIN.effective_priority(), Priority::new(3));
    ROGUE.does(cx, |cx| drop(common::LOCK.lock(cx, NoWait).unwrap()));
}

fn its_wait_for_a_lock_lends_no_more(cx: &Context) {
    PEER.does(cx, |cx| forget(common::LOCK.lock(cx, Forever)));
    ROGUE.begins(cx, |cx| {
        rogue::MAIN.set_priority(Priority::new(6)).unwrap();
        _ = common::LOCK.lock(cx, Forever);
    });
    assert_eq!(peer::MAIN.effective_priority(), Priority::new(6));
    ROGUE.restarts(cx);
    assert_eq!(peer::MAIN.effective_priority(), Priority::new(4));
}

fn the_scheduler_lock_is_dropped(cx: &Context) {
    PEER.faults(cx, FaultKind::MemoryAccess, |cx| {
        let _locks = (cx.lock_scheduler(), cx.lock_scheduler());
        crash(cx);
    });
}

fn bind_target_restarted(cx: &Context) {
    ROGUE.does(cx, |_| OPEN.bind(&rogue::MAIN, X).unwrap());
    ROGUE.restarts(cx);
    OPEN.give().unwrap();
    ROGUE.does(cx, |cx| {
        assert_eq!((cx.pending(), OPEN.try_take()), (Bits::NONE, Ok(())));
        OPEN.bind(&rogue::MAIN, X).unwrap();
        OPEN.give().unwrap();
        assert_eq!(cx.pending(), X);
    });
}

fn bindings_of_its_objects_end(cx: &Context) {
    PEER.does(cx, |_| UNITS.bind(&peer::MAIN, X).unwrap());
    ROGUE.restarts(cx);
    ROGUE.does(cx, |_| {
        UNITS.try_take().unwrap();
        UNITS.give().unwrap();
        UNITS.bind(&rogue::MAIN, X).unwrap();
    });
    PEER.does(cx, |cx| assert_eq!(cx.pending(), Bits::NONE));
}

fn timers_and_pending_work_are_dropped(cx: &Context) {
    ROGUE.faults(cx, FaultKind::MemoryAccess, |cx| {
        UNITS.try_take().unwrap();
        for item in [&rogue::BLOCKER, &rogue::BLOCKER, &ITEMS[0]] {
            QUEUE.submit(item).unwrap();
        }
        TIMER.start_periodic(1.millis(), 1.millis()).unwrap();
        DELAYED.schedule(&QUEUE, 10.millis()).unwrap();
        rest(cx, 2);
        crash(cx);
    });
    rest(cx, 15);
    assert_eq!(
        (RUNS.load(Relaxed), QUEUE.length(), UNITS.count()),
        (0, 0, 1)
    );
    assert!(!TIMER.is_armed() && !DELAYED.is_scheduled());
    assert_eq!(
        [rogue::BLOCKER.state(), ITEMS[0].state()],
        [WorkState::Idle; 2]
    );
    ROGUE.does(cx, |_| QUEUE.submit(&ITEMS[0]).unwrap());
    assert_eq!(RUNS.load(Relaxed), 1);
}

fn a_stopped_partition_stays_stopped(cx: &Context) {
    ROGUE.does(cx, |_| {
        TIMER.start_periodic(10.millis(), 1.millis()).unwrap()
    });
    system::ROGUE.stop(cx);
    assert!(!system::ROGUE.is_running() && system::ROGUE.take_fault().is_none());
    PEER.does(cx, |_| {
        _ = partition::renew(&UNITS);
        assert_eq!(UNITS.give(), Err(Error::Stale));
    });
    let refused = [QUEUE.submit(&ITEMS[0]), TIMER.start(1.millis())];
    assert_eq!(refused, [Err(Error::Stale); _]);
    rest(cx, 15);
    assert_eq!(RUNS.load(Relaxed), 0);
    ROGUE.restarts(cx);
}
