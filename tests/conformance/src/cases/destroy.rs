//! Destroying objects.

use emb::Barrier;

use crate::fixture::*;

cases![
    every_later_call_fails,
    with_a_waiter_or_an_owner_it_is_misuse,
    aborted_waiters_all_wake,
    an_aborted_sender_gets_its_message_back,
    a_destroyed_mutex_stays_its_owners,
    a_condvar_takes_back_a_destroyed_mutex,
];

fn every_later_call_fails(cx: &Context) {
    SEM.give().unwrap();
    MESSAGES.try_send(1).unwrap();
    let block = POOL.try_allocate().unwrap();
    let all = || {
        [
            SEM.destroy(cx),
            M1.destroy(cx),
            CHANGED.destroy(cx),
            FLAGS.destroy(cx),
            SLEEPERS.destroy(cx),
            TRIO.destroy(cx),
            MESSAGES.destroy(cx),
            PIPE.destroy(cx),
            POOL.destroy(cx),
        ]
    };
    assert!(all() == [Ok(()); 9] && all() == [Err(Error::Destroyed); 9]);
    assert_eq!(POOL.available(), 0);
    drop(block);
    let results = [
        SEM.give(),
        SEM.try_take(),
        SEM.take(cx, Forever),
        SEM.bind(&MAIN, X),
        M1.lock(cx, Forever).map(drop).map_err(Error::from),
        CHANGED.wait(&mut M2.lock(cx, Forever).unwrap(), Forever),
        CHANGED.signal().map(drop),
        FLAGS.set(1),
        FLAGS.wait(cx, 1, WaitMode::Any, beats(1)).map(drop),
        SLEEPERS.sleep(cx, Forever),
        TRIO.wait(cx, Forever).map(drop),
        MESSAGES.try_send(2).map_err(Error::from),
        MESSAGES.receive(cx, Forever).map(drop),
        PIPE.try_write(b"a").map(drop),
        PIPE.read(cx, &mut [0], Forever).map(drop),
        POOL.try_allocate().map(drop),
    ];
    assert_eq!(
        results
            .iter()
            .position(|&result| result != Err(Error::Destroyed)),
        None
    );
}

fn with_a_waiter_or_an_owner_it_is_misuse(cx: &Context) {
    spawn(&A, 2, take_and_sign);
    let _guard = M1.lock(cx, Forever).unwrap();
    misuse(FaultKind::ApiLifecycle, Error::Busy, || SEM.destroy(cx));
    misuse(FaultKind::ApiLifecycle, Error::Busy, || M1.destroy(cx));
    SEM.give().unwrap();
    noted("a");
}

pub static DOOMED_BARRIER: Barrier = Barrier::new(4).abort_waiters();

fn aborted_waiters_all_wake(cx: &Context) {
    for (thread, priority) in [(&A, 2), (&B, 4), (&C, 3)] {
        spawn(thread, priority, |cx| {
            assert_eq!(DOOMED_BARRIER.wait(cx, beats(1)), Err(Error::Destroyed));
            sign(cx);
        });
    }
    DOOMED_BARRIER.destroy(cx).unwrap();
    noted("bca");
}

pub static DOOMED_QUEUE: MessageQueue<char, 1> = MessageQueue::new().abort_waiters();

fn an_aborted_sender_gets_its_message_back(cx: &Context) {
    DOOMED_QUEUE.try_send('x').unwrap();
    spawn(&A, 2, |cx| {
        let refused = DOOMED_QUEUE.send(cx, 'y', Forever).unwrap_err();
        assert_eq!(refused.error, Error::Destroyed);
        note(refused.message);
    });
    DOOMED_QUEUE.destroy(cx).unwrap();
    noted("y");
}

pub static DOOMED_MUTEX: Mutex<u32> = Mutex::new(0).abort_waiters();

fn a_destroyed_mutex_stays_its_owners(cx: &Context) {
    spawn(&B, 2, |cx| {
        let mut guard = DOOMED_MUTEX.lock(cx, Forever).unwrap();
        assert_eq!((CHANGED.wait(&mut guard, Forever), *guard), (Ok(()), 1));
        sign(cx);
    });
    let mut guard = DOOMED_MUTEX.lock(cx, Forever).unwrap();
    CHANGED.signal().unwrap();
    spawn(&A, 3, |cx| {
        assert_eq!(
            DOOMED_MUTEX
                .lock(cx, Forever)
                .map(drop)
                .map_err(Error::from),
            Err(Error::Destroyed)
        );
        sign(cx);
    });
    DOOMED_MUTEX.destroy(cx).unwrap();
    noted("a");
    runs_at(&MAIN, 2);
    *guard = 1;
    drop(guard);
    noted("b");
}

fn a_condvar_takes_back_a_destroyed_mutex(cx: &Context) {
    spawn(&A, 2, |cx| {
        let mut guard = M1.lock(cx, Forever).unwrap();
        CHANGED.wait(&mut guard, Forever).unwrap();
        assert!(M1.owner().is_some());
        sign(cx);
    });
    M1.destroy(cx).unwrap();
    CHANGED.signal().unwrap();
    noted("a");
    assert!(M1.owner().is_none());
}
