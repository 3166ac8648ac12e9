//! Message queues and pipes.

use crate::fixture::*;

cases![
    messages_keep_their_order_round_the_ring,
    send_to_front,
    a_refused_message_comes_back,
    blocked_receivers_are_served_in_turn,
    blocked_senders_are_served_in_turn,
    each_message_is_dropped_once,
    bytes_keep_their_order_round_the_ring,
    empty_transfers_succeed,
    a_reader_sleeps_until_the_trigger_level,
    a_small_buffer_needs_fewer_bytes,
    a_read_that_times_out_takes_what_there_is,
    a_write_can_be_longer_than_the_pipe,
    a_write_that_ends_early_tells_how_far_it_got,
];

fn fill() {
    (1..=3).for_each(|message| MESSAGES.try_send(message).unwrap());
}

/// Receives all there is, and notes each message as a digit.
fn drain() {
    while let Ok(message) = MESSAGES.try_receive() {
        note(char::from_digit(message, 10).unwrap());
    }
}

fn messages_keep_their_order_round_the_ring(cx: &Context) {
    MESSAGES.try_send(0).unwrap();
    for message in 1..8 {
        MESSAGES.send(cx, message, Forever).unwrap();
        assert_eq!(
            (MESSAGES.length(), MESSAGES.receive(cx, NoWait)),
            (2, Ok(message - 1))
        );
    }
}

fn send_to_front(cx: &Context) {
    MESSAGES.try_send(1).unwrap();
    MESSAGES.send_to_front(cx, 2, Forever).unwrap();
    interrupt(|| MESSAGES.try_send_to_front(3).unwrap());
    interrupt(drain);
    noted("321");
}

fn a_refused_message_comes_back(cx: &Context) {
    fill();
    let start = Instant::now();
    for refused in [
        MESSAGES.try_send(4),
        MESSAGES.try_send_to_front(4),
        MESSAGES.send_until(cx, 4, start + beats(1)),
    ] {
        let refused = refused.unwrap_err();
        assert_eq!((refused.error, refused.message), (Error::Timeout, 4));
    }
    took(start, 1);
    drain();
    noted("123");
}

fn blocked_receivers_are_served_in_turn(cx: &Context) {
    spawn(&A, 2, |cx| {
        note(char::from_digit(MESSAGES.receive(cx, Forever).unwrap(), 10).unwrap())
    });
    spawn(&B, 3, |cx| {
        assert_eq!(MESSAGES.receive(cx, beats(1)), Ok(1))
    });
    let lock = cx.lock_scheduler().unwrap();
    fill();
    drain();
    drop(lock);
    noted("32");
}

fn blocked_senders_are_served_in_turn(cx: &Context) {
    fill();
    spawn(&A, 2, |cx| MESSAGES.send(cx, 4, Forever).unwrap());
    spawn(&B, 3, |cx| MESSAGES.send(cx, 5, Forever).unwrap());
    spawn(&C, 4, |cx| MESSAGES.send_to_front(cx, 6, Forever).unwrap());
    let _lock = cx.lock_scheduler().unwrap();
    assert_eq!(MESSAGES.try_receive(), Ok(1));
    assert!(MESSAGES.try_send(9).is_err());
    drain();
    noted("62354");
}

pub struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        COUNTERS[0].add(1);
    }
}

pub static ONE_SLOT: MessageQueue<Counted, 1> = MessageQueue::new();

fn each_message_is_dropped_once(cx: &Context) {
    spawn(&A, 2, |cx| {
        drop(ONE_SLOT.receive(cx, Forever).unwrap());
        (0..2).for_each(|_| ONE_SLOT.send(cx, Counted, Forever).unwrap());
    });
    ONE_SLOT.try_send(Counted).unwrap();
    assert!(ONE_SLOT.send(cx, Counted, beats(1)).is_err());
    assert_eq!(COUNTERS[0].get(), 2);
    while ONE_SLOT.try_receive().is_ok() {}
    assert_eq!(COUNTERS[0].get(), 4);
}

fn note_bytes(bytes: &[u8]) {
    bytes.iter().for_each(|&byte| note(byte.into()));
    note('.');
}

fn read_for_ever(cx: &Context, buffer: &mut [u8]) {
    while let Ok(count) = PIPE.read(cx, buffer, Forever) {
        note_bytes(&buffer[..count]);
    }
}

fn bytes_keep_their_order_round_the_ring(_: &Context) {
    let mut buffer = [0; 8];
    for _ in 0..8 {
        assert_eq!(
            (PIPE.try_write(b"abcde"), PIPE.try_write(b"fghij")),
            (Ok(5), Ok(3))
        );
        assert_eq!(
            (PIPE.try_write(b"k"), PIPE.length()),
            (Err(Error::Timeout), 8)
        );
        assert_eq!(
            (PIPE.try_read(&mut buffer[..3]), PIPE.try_write(b"x")),
            (Ok(3), Ok(1))
        );
        assert_eq!(PIPE.try_read(&mut buffer), Ok(6));
        assert_eq!(&buffer[..6], b"defghx");
        assert_eq!(PIPE.try_read(&mut buffer), Err(Error::Timeout));
    }
}

fn empty_transfers_succeed(cx: &Context) {
    assert_eq!(
        (PIPE.read(cx, &mut [], Forever), PIPE.try_read(&mut [])),
        (Ok(0), Ok(0))
    );
    PIPE.try_write(&[0; 8]).unwrap();
    assert_eq!(
        (PIPE.write(cx, &[], Forever), PIPE.try_write(&[])),
        (Ok(0), Ok(0))
    );
}

fn a_reader_sleeps_until_the_trigger_level(_: &Context) {
    spawn(&A, 2, |cx| read_for_ever(cx, &mut [0; 8]));
    PIPE.try_write(b"ab").unwrap();
    noted("");
    interrupt(|| assert_eq!(PIPE.try_write(b"cd"), Ok(2)));
    noted("abcd.");
}

fn a_small_buffer_needs_fewer_bytes(_: &Context) {
    spawn(&A, 3, |cx| read_for_ever(cx, &mut [0; 8]));
    spawn(&B, 2, |cx| read_for_ever(cx, &mut [0; 1]));
    PIPE.try_write(b"ab").unwrap();
    noted("a.b.");
}

fn a_read_that_times_out_takes_what_there_is(cx: &Context) {
    let (start, mut buffer) = (Instant::now(), [0; 4]);
    PIPE.try_write(b"ab").unwrap();
    assert_eq!(
        (PIPE.read(cx, &mut buffer, beats(1)), buffer),
        (Ok(2), *b"ab\0\0")
    );
    took(start, 1);
}

fn a_write_can_be_longer_than_the_pipe(cx: &Context) {
    spawn(&A, 0, |cx| read_for_ever(cx, &mut [0; 5]));
    assert_eq!(PIPE.write(cx, b"abcdefghijklmnopqrst", Forever), Ok(20));
    rest(cx, 1);
    noted("abcde.fghij.klmno.pqrst.");
}

fn a_write_that_ends_early_tells_how_far_it_got(cx: &Context) {
    assert_eq!(
        PIPE.write_until(cx, &[0; 10], Instant::now() + beats(1)),
        Ok(8)
    );
    assert_eq!(PIPE.write(cx, &[0], beats(1)), Err(Error::Timeout));
    later(1, || {
        PIPE.try_read(&mut [0; 2]).unwrap();
        MAIN.cancel().unwrap();
    });
    assert_eq!(
        (PIPE.write(cx, &[0; 5], Forever), cx.check_canceled()),
        (Ok(2), Err(Error::Canceled))
    );
}
