//! Binding objects to notification bits: SPEC-006 section 3.

use crate::fixture::*;

cases![
    bind_semaphore,
    bind_event_flags,
    bind_message_queue,
    bind_pipe,
    bind_pool,
    bind_with_direct_waiter,
    bound_multi_source,
    bind_twice,
    unbind_rebind,
    bind_keeps_initial_readiness,
    destroy_leaves_the_bits,
    bind_target_terminated,
];

fn bind_semaphore(cx: &Context) {
    SEM.bind(&MAIN, Y).unwrap();
    interrupt(|| SEM.give().unwrap());
    signalled(cx, Y);
    SEM.give().unwrap();
    SEM.try_take().unwrap();
    SEM.try_take().unwrap();
    signalled(cx, Bits::NONE);
    SEM.give().unwrap();
    signalled(cx, Y);
}

fn bind_event_flags(cx: &Context) {
    FLAGS.bind(&MAIN, Y).unwrap();
    interrupt(|| FLAGS.set(1).unwrap());
    signalled(cx, Y);
    FLAGS.set(1).unwrap();
    signalled(cx, Bits::NONE);
    FLAGS.set(2).unwrap();
    signalled(cx, Y);
    FLAGS.clear(3).unwrap();
    spawn(&A, 2, |cx| {
        while FLAGS.wait(cx, 4, WaitMode::AnyClear, Forever).is_ok() {}
    });
    FLAGS.set(4).unwrap();
    signalled(cx, Bits::NONE);
    FLAGS.set(4 | 8).unwrap();
    signalled(cx, Y);
}

fn bind_message_queue(cx: &Context) {
    MESSAGES.bind(&MAIN, Y).unwrap();
    interrupt(|| MESSAGES.try_send(1).unwrap());
    signalled(cx, Y);
    MESSAGES.try_send(2).unwrap();
    while MESSAGES.try_receive().is_ok() {}
    signalled(cx, Bits::NONE);
    MESSAGES.try_send_to_front(3).unwrap();
    signalled(cx, Y);
}

fn bind_pipe(cx: &Context) {
    PIPE.bind(&MAIN, Y).unwrap();
    assert_eq!(PIPE.try_write(b"ab"), Ok(2));
    signalled(cx, Bits::NONE);
    interrupt(|| assert_eq!(PIPE.try_write(b"c"), Ok(1)));
    signalled(cx, Y);
    assert_eq!(PIPE.try_write(b"d"), Ok(1));
    assert_eq!(PIPE.try_read(&mut [0; 2]), Ok(2));
    signalled(cx, Bits::NONE);
    assert_eq!(PIPE.try_write(b"efg"), Ok(3));
    signalled(cx, Y);
}

fn bind_pool(cx: &Context) {
    POOL.bind(&MAIN, Y).unwrap();
    let (first, second) = (POOL.try_allocate().unwrap(), POOL.try_allocate().unwrap());
    signalled(cx, Bits::NONE);
    drop(first);
    signalled(cx, Y);
    drop(second);
    signalled(cx, Bits::NONE);
}

fn bind_with_direct_waiter(cx: &Context) {
    let blocks = (POOL.try_allocate().unwrap(), POOL.try_allocate().unwrap());
    for bound in [
        SEM.bind(&MAIN, X),
        MESSAGES.bind(&MAIN, X),
        PIPE.bind(&MAIN, X),
        POOL.bind(&MAIN, X),
    ] {
        bound.unwrap();
    }
    spawn(&A, 2, |cx| {
        take_and_sign(cx);
        assert_eq!(MESSAGES.receive(cx, Forever), Ok(7));
        assert_eq!(PIPE.read(cx, &mut [0; 8], Forever), Ok(4));
        let _kept = POOL.allocate(cx, Forever).unwrap();
        take_and_sign(cx);
    });
    SEM.give().unwrap();
    MESSAGES.try_send(7).unwrap();
    PIPE.try_write(b"abcd").unwrap();
    drop(blocks.0);
    signalled(cx, Bits::NONE);
    SEM.give().unwrap();
    noted("aa");
}

fn bound_multi_source(_: &Context) {
    spawn(&A, 2, |cx| {
        SEM.bind(&A, X).unwrap();
        MESSAGES.bind(&A, Y).unwrap();
        FLAGS.bind(&A, Z).unwrap();
        while let Ok(got) = cx.wait_any(X | Y | Z, Forever) {
            note('w');
            while got.contains(X) && SEM.try_take().is_ok() {
                note('s');
            }
            while got.contains(Y) && MESSAGES.try_receive().is_ok() {
                note('q');
            }
            if got.contains(Z) && FLAGS.try_wait(1, WaitMode::AnyClear).is_ok() {
                note('f');
            }
        }
    });
    interrupt(|| {
        SEM.give().unwrap();
        SEM.give().unwrap();
        MESSAGES.try_send(0).unwrap();
        FLAGS.set(1).unwrap();
    });
    noted("wsswqf");
    // Another consumer is faster: one spurious pass, and the next edge still comes.
    interrupt(|| {
        SEM.give().unwrap();
        SEM.try_take().unwrap();
    });
    SEM.give().unwrap();
    noted("wws");
}

fn bind_twice(cx: &Context) {
    SEM.bind(&MAIN, X).unwrap();
    assert_eq!(SEM.bind(&A, Y), Err(Error::Exists));
    SEM.give().unwrap();
    signalled(cx, X);
}

fn unbind_rebind(cx: &Context) {
    SEM.bind(&MAIN, X).unwrap();
    SEM.give().unwrap();
    SEM.unbind().unwrap();
    signalled(cx, X);
    SEM.try_take().unwrap();
    SEM.give().unwrap();
    signalled(cx, Bits::NONE);
    SEM.try_take().unwrap();
    SEM.bind(&MAIN, Y).unwrap();
    SEM.give().unwrap();
    signalled(cx, Y);
}

fn bind_keeps_initial_readiness(cx: &Context) {
    SEM.give().unwrap();
    MESSAGES.try_send(5).unwrap();
    SEM.bind(&MAIN, X).unwrap();
    MESSAGES.bind(&MAIN, Y).unwrap();
    signalled(cx, Bits::NONE);
    assert_eq!((SEM.try_take(), MESSAGES.try_receive()), (Ok(()), Ok(5)));
}

fn destroy_leaves_the_bits(cx: &Context) {
    SEM.bind(&MAIN, X).unwrap();
    SEM.give().unwrap();
    SEM.destroy(cx).unwrap();
    signalled(cx, X);
}

fn bind_target_terminated(_: &Context) {
    SEM.bind(&A, X).unwrap();
    spawn(&A, 2, sign);
    SEM.give().unwrap();
    spawn(&A, 2, |cx| {
        assert_eq!((cx.pending(), SEM.count()), (Bits::NONE, 1));
        sign(cx);
    });
    noted("aa");
}
