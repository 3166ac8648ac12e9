//! Futures and delays in a thread, on the sim port.

use std::future::{pending, poll_fn};
use std::sync::Mutex;
use std::task::{Poll, Waker};

use emb::Error;
use emb::prelude::*;
use emb::sim::{self, Interrupt};
use embedded_hal::delay::DelayNs;

static WAKER: Mutex<Option<Waker>> = Mutex::new(None);
static DEVICE: Interrupt = Interrupt::new(0, 1, || {
    let waker = WAKER.lock().unwrap().take();
    waker.into_iter().for_each(Waker::wake);
});

/// Ready once the device has interrupted, after `delay`. `meanwhile` runs in the first poll.
async fn transfer(delay: Duration, meanwhile: impl FnOnce()) -> u32 {
    let (mut meanwhile, mut polls) = (Some(meanwhile), 0);
    poll_fn(|task| {
        polls += 1;
        if let Some(meanwhile) = meanwhile.take() {
            *WAKER.lock().unwrap() = Some(task.waker().clone());
            DEVICE.pend_after(delay);
            meanwhile();
        } else if WAKER.lock().unwrap().is_none() {
            return Poll::Ready(polls);
        }
        Poll::Pending
    })
    .await
}

fn millis_taken(action: impl FnOnce()) -> u64 {
    let start = Instant::now();
    action();
    start.elapsed().as_millis()
}

#[test]
fn a_future_is_polled_only_when_it_is_woken() {
    sim::test(|cx| {
        let wait = || assert_eq!(cx.block_on(transfer(7.millis(), || {}), 1.secs()), Ok(2));
        assert_eq!(millis_taken(wait), 7);
    });
}

#[test]
fn a_wake_during_the_poll_is_not_lost() {
    sim::test(|cx| {
        let slow_poll = transfer(1.millis(), || sim::busy(2.millis()));
        assert_eq!(cx.block_on(slow_poll, Forever), Ok(2));
        // The inner call takes the outer one's wake.
        let inner = || assert!(cx.block_on(pending::<()>(), 2.millis()).is_err());
        assert_eq!(cx.block_on(transfer(1.millis(), inner), Forever), Ok(2));
    });
}

#[test]
fn wakes_do_not_stretch_the_timeout() {
    sim::test(|cx| {
        let restless = poll_fn(|task| {
            sim::busy(100.micros());
            task.waker().wake_by_ref();
            Poll::<()>::Pending
        });
        let wait = || assert_eq!(cx.block_on(restless, 5.millis()), Err(Error::Timeout));
        assert_eq!(millis_taken(wait), 5);
        assert_eq!(cx.block_on(pending::<()>(), NoWait), Err(Error::Timeout));
        assert_eq!(cx.block_on(async { 1 }, NoWait), Ok(1));
    });
}

#[test]
fn a_cancel_ends_a_future_but_never_shortens_a_delay() {
    static WORKER: Thread = Thread::new(Priority::new(2));
    static STACK: Stack<1024> = Stack::new();
    sim::test(|cx| {
        let worker = |cx: &Context| {
            assert_eq!(cx.block_on(pending::<()>(), Forever), Err(Error::Canceled));
            assert_eq!(millis_taken(|| cx.delay().delay_ms(2500)), 2500);
        };
        WORKER.start(&STACK, worker).unwrap();
        WORKER.cancel().unwrap();
        cx.sleep(1.millis()).unwrap();
        let _ = WORKER.cancel();
        WORKER.join(cx, Forever).unwrap();
    });
}

#[test]
fn a_delay_lets_less_urgent_threads_run() {
    static LOW: Thread = Thread::new(Priority::new(0));
    static STACK: Stack<1024> = Stack::new();
    sim::test(|cx| {
        LOW.start(&STACK, |_| {}).unwrap();
        assert_eq!(millis_taken(|| cx.delay().delay_us(3000)), 3);
        assert_eq!(LOW.lifecycle(), emb::Lifecycle::Terminated);
    });
}

#[test]
fn embassy_timers_work_from_several_threads() {
    static OTHER: Thread = Thread::new(Priority::new(2));
    static STACK: Stack<1024> = Stack::new();
    use embassy_time::{Duration, Ticker, TimeoutError, with_timeout};
    sim::test(|cx| {
        let ticks = |cx: &Context| {
            let mut ticker = Ticker::every(Duration::from_millis(3));
            let wait = || (0..10).for_each(|_| cx.block_on(ticker.next(), Forever).unwrap());
            assert_eq!(millis_taken(wait), 30);
        };
        OTHER.start(&STACK, ticks).unwrap();
        let too_slow = with_timeout(Duration::from_millis(10), pending::<()>());
        let wait = || assert_eq!(cx.block_on(too_slow, Forever), Ok(Err(TimeoutError)));
        assert_eq!(millis_taken(wait), 10);
        OTHER.join(cx, Forever).unwrap();
    });
}

#[test]
fn a_spawned_thread_owns_what_it_captured() {
    static WORKER: Thread = Thread::new(Priority::new(2));
    static STACK: Stack<1024> = Stack::new();
    sim::test(|cx| {
        let (sender, receiver) = std::sync::mpsc::channel();
        for round in 0..2_u128 {
            let sender = sender.clone();
            WORKER
                .spawn(&STACK, move |_| sender.send(round).unwrap())
                .unwrap();
            WORKER.join(cx, Forever).unwrap();
        }
        drop(sender);
        assert_eq!(Vec::from_iter(receiver.try_iter()), [0, 1]);
        assert_eq!(
            receiver.try_recv(),
            Err(std::sync::mpsc::TryRecvError::Disconnected)
        );
    });
}
