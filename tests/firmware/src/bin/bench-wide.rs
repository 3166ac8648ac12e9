//! Every kind of kernel operation, alone and under load. `cargo perf --wide` runs it.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb::{Condvar, EventFlags, MessageQueue, Mutex, Pipe, Pool, WaitMode};
use emb_firmware::bench::{Row, attach_trace, calibrate, timed};
use emb_firmware::exit;

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

const LONG: Duration = Duration::from_secs(1000);

static MAIN: Thread = Thread::new(Priority::new(2));
static MAIN_STACK: Stack<4096> = Stack::new();
static PEER: Thread = Thread::new(Priority::new(3));
static PEER_STACK: Stack<2048> = Stack::new();
/// Half of the load is ready but outranked, and half waits.
static READY: [Thread; 31] = [const { Thread::new(Priority::new(1)) }; _];
static WAITING: [Thread; 31] = [const { Thread::new(Priority::new(4)) }; _];
static LOAD_STACKS: [Stack<768>; 62] = [const { Stack::new() }; _];
static ARMED: [Timer; 100] = [const { Timer::in_interrupt(|| ()) }; _];

static NEVER: Semaphore = Semaphore::new(0);
static SEMAPHORE: Semaphore = Semaphore::new(0);
static BOUND: Semaphore = Semaphore::new(0);
static MUTEX: Mutex<u32> = Mutex::new(0);
static CONDITION: Condvar = Condvar::new();
static FLAGS: EventFlags = EventFlags::new();
static MESSAGES: MessageQueue<u32, 4> = MessageQueue::new();
static PIPE: Pipe<64> = Pipe::new();
static POOL: Pool<[u8; 32], 4> = Pool::new([0; 32]);
static TIMER: Timer = Timer::in_interrupt(|| ());
static UNSTARTED_QUEUE: WorkQueue = WorkQueue::new(Priority::new(0));
static WORK: Work = Work::new(|_| ());
static DELAYED: DelayedWork = DelayedWork::new(|_| ());
emb::bits! { SIGNAL = 0 }

/// A name, the least number of events that it raises, and the operation.
type Operation = (&'static str, u32, fn(&Context) -> (u32, u32));

macro_rules! operations {
    ($($name:ident, $events:literal, |$cx:pat_param| $($step:expr),+;)+) => {
        &[$((stringify!($name), $events, |$cx| timed(|| { $(let _ = $step;)+ })),)+]
    };
}

#[rustfmt::skip]
const ALONE: &[Operation] = operations! {
    now, 0, |_| Instant::now();
    notify_and_wait, 2, |cx| MAIN.notify(SIGNAL), cx.wait_any(SIGNAL, Forever);
    notify_and_timed_wait, 2, |cx| MAIN.notify(SIGNAL), cx.wait_any(SIGNAL, 1.secs());
    give_and_take, 2, |cx| SEMAPHORE.give(), SEMAPHORE.take(cx, Forever);
    bound_give_and_take, 3, |_| BOUND.give(), BOUND.try_take();
    lock_and_unlock, 2, |cx| MUTEX.lock(cx, Forever);
    flags_set_and_wait, 2, |cx| FLAGS.set(1), FLAGS.wait(cx, 1, WaitMode::AnyClear, Forever);
    signal_nobody, 0, |_| CONDITION.signal();
    send_and_receive, 2, |cx| MESSAGES.send(cx, 7, Forever), MESSAGES.receive(cx, Forever);
    pipe_16_bytes, 2, |_| PIPE.try_write(&[1; 16]), PIPE.try_read(&mut [0; 16]);
    allocate_and_free, 2, |_| POOL.try_allocate();
    scheduler_lock, 2, |cx| cx.lock_scheduler();
    yield_alone, 0, |cx| cx.yield_now();
    set_priority_twice, 2, |_| MAIN.set_priority(Priority::new(5)), MAIN.set_priority(Priority::new(2));
    submit_and_cancel, 2, |_| UNSTARTED_QUEUE.submit(&WORK), WORK.cancel();
    submit_and_run, 4, |_| SYSTEM_QUEUE.submit(&WORK);
    schedule_and_cancel, 2, |_| DELAYED.schedule(&SYSTEM_QUEUE, 1.secs()), DELAYED.cancel();
    timer_first_and_stop, 2, |_| TIMER.start(1.secs()), TIMER.stop();
    timer_last_and_stop, 2, |_| TIMER.start(LONG * 3), TIMER.stop();
    timer_second_and_stop, 2, |_| TIMER.start(LONG), TIMER.stop();
    span, 2, |_| emb::span!("span");
    value, 1, |_| emb::value!("value", 1234);
};

/// An operation, and what the more urgent peer does in a loop meanwhile.
#[rustfmt::skip]
const WITH_PEER: &[Operation] = operations! {
    wake_by_notify, 3, |_| PEER.notify(SIGNAL);
    wake_timed_by_notify, 3, |_| PEER.notify(SIGNAL);
    wake_timed_by_give, 4, |_| SEMAPHORE.give();
    wake_by_message, 4, |cx| MESSAGES.send(cx, 7, Forever);
    contended_lock, 8, |cx| MUTEX.lock(cx, Forever).inspect(|_| _ = PEER.notify(SIGNAL));
};
const PEERS: [fn(&Context); WITH_PEER.len()] = [
    |cx| while cx.wait_any(SIGNAL, Forever).is_ok() {},
    |cx| while cx.wait_any(SIGNAL, 10.secs()).is_ok() {},
    |cx| while SEMAPHORE.take(cx, 10.secs()).is_ok() {},
    |cx| while MESSAGES.receive(cx, Forever).is_ok() {},
    |cx| while cx.wait_any(SIGNAL, Forever).is_ok() && MUTEX.lock(cx, Forever).is_ok() {},
];

fn measure_all(cx: &Context, suffix: &'static str) {
    let measure = |&(name, events, operation): &Operation| {
        Row::new(name, events)
            .suffixed(suffix)
            .measure(|| operation(cx));
    };
    ALONE.iter().for_each(measure);
    for (operation, peer) in WITH_PEER.iter().zip(PEERS) {
        PEER.start(&PEER_STACK, peer).unwrap();
        measure(operation);
        PEER.cancel().unwrap();
        PEER.join(cx, Forever).unwrap();
    }
}

fn rows(cx: &Context) {
    calibrate();
    BOUND.bind(&MAIN, Bits::at(1)).unwrap();
    ARMED[0].start(500.secs()).unwrap();
    measure_all(cx, "");

    Row::new("submit_and_run_unattended", 4)
        .unattended()
        .measure(|| timed(|| SYSTEM_QUEUE.submit(&WORK)));

    for (thread, stack) in READY.iter().chain(&WAITING).zip(&LOAD_STACKS) {
        thread
            .start(stack, |cx| _ = NEVER.take(cx, Forever))
            .unwrap();
    }
    for timer in &ARMED[1..] {
        timer.start(LONG * 2).unwrap();
    }
    measure_all(cx, "_loaded");
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    attach_trace();
    MAIN.start(&MAIN_STACK, rows).unwrap();
    emb::run_without_sleep()
}
