//! Work for measuring how long the kernel masks interrupts. The host reads QEMU's log of every
//! instruction, in which the calls of `masking_mark` bracket each row that this prints.
#![no_std]
#![no_main]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use emb::prelude::*;
use emb::{EventFlags, Pipe, Pool, SleepQueue, WaitMode};
use emb_firmware::{exit, println};

emb_firmware::clock!();
emb_firmware::exit_on_panic!();
emb::bits! { GO = 0 }

const MOST: usize = 8;
/// Enough that the tracer seals, restates and wraps in the middle of some.
const REPEATS: usize = if cfg!(feature = "trace") { 6 } else { 1 };

static MAIN: Thread = Thread::new(Priority::new(1));
static MAIN_STACK: Stack<2048> = Stack::new();
static THREADS: [Thread; MOST] = [const { Thread::new(Priority::new(2)) }; _];
static STACKS: [Stack<512>; MOST] = [const { Stack::new() }; _];
static MUTEXES: [Mutex<()>; MOST + 1] = [const { Mutex::new(()) }; _];
static TIMERS: [Timer; MOST] = [const { Timer::in_interrupt(|| ()) }; _];
static ITEMS: [Work; MOST] = [const { Work::new(|_| ()) }; _];
static UNITS: Semaphore = Semaphore::new(0);
static FLAGS: EventFlags = EventFlags::new();
static SLEEPERS: SleepQueue = SleepQueue::new();
static MESSAGES: MessageQueue<[u32; 4], MOST> = MessageQueue::new();
static PIPE: Pipe<{ 16 * MOST }> = Pipe::new();
static POOL: Pool<[u8; 64], MOST> = Pool::new([0; 64]);
static SIZE: AtomicUsize = AtomicUsize::new(0);

fn index(cx: &Context) -> usize {
    THREADS
        .iter()
        .position(|thread| core::ptr::eq(thread, cx.thread()))
        .unwrap()
}

fn start(index: usize, entry: fn(&Context)) {
    THREADS[index].start(&STACKS[index], entry).unwrap();
}

/// Starts `count` threads, each more urgent than the one before.
fn start_all(count: usize, entry: fn(&Context)) {
    (0..count).for_each(|index| start(index, entry));
}

/// Each thread starts the next, which preempts it. The last one yields.
fn preempt(cx: &Context) {
    match index(cx) + 1 {
        next if next < SIZE.load(Relaxed) => start(next, preempt),
        _ => cx.yield_now().unwrap(),
    }
}

type Row = (&'static str, fn(&Context, usize));

static ROWS: [Row; 12] = [
    ("notify", |_, count| {
        start_all(count, |cx| _ = cx.wait_any(GO, Forever));
        THREADS[..count]
            .iter()
            .for_each(|thread| thread.notify(GO).unwrap());
    }),
    ("work", |cx, count| {
        let _lock = cx.lock_scheduler();
        ITEMS[..count]
            .iter()
            .for_each(|item| SYSTEM_QUEUE.submit(item).unwrap());
    }),
    ("messages", |_, count| {
        (0..count).for_each(|_| MESSAGES.try_send([1; 4]).unwrap());
        while core::hint::black_box(MESSAGES.try_receive()).is_ok() {}
    }),
    ("pool", |_, count| {
        let blocks: [_; MOST] =
            core::array::from_fn(|index| (index < count).then(|| POOL.try_allocate()));
        drop(blocks);
    }),
    ("expiries", |cx, count| {
        let at = Instant::now() + 2.millis();
        TIMERS[..count]
            .iter()
            .for_each(|timer| timer.start(at).unwrap());
        cx.sleep_until(at).unwrap();
    }),
    ("waiters", |_, count| {
        // Each goes in behind the first, which is as far as the search goes.
        start(MOST - 1, |cx| UNITS.take(cx, Forever).unwrap());
        start_all(count - 1, |cx| UNITS.take(cx, Forever).unwrap());
        (0..count).for_each(|_| UNITS.give().unwrap());
    }),
    ("deadlines", |_, count| {
        TIMERS[0].start(1.secs()).unwrap();
        (1..count).for_each(|index| TIMERS[index].start((20 - index as u32).secs()).unwrap());
        TIMERS.iter().for_each(|timer| _ = timer.stop());
    }),
    ("preempted", |_, _| start(0, preempt)),
    ("wake_all", |_, count| {
        start_all(count, |cx| SLEEPERS.sleep(cx, Forever).unwrap());
        SLEEPERS.wake_all().unwrap();
    }),
    ("flags", |_, count| {
        start_all(count, |cx| {
            _ = FLAGS.wait(cx, 1, WaitMode::AnyClear, Forever)
        });
        FLAGS.set(1).unwrap();
    }),
    ("inheritance", |cx, count| {
        let _first = MUTEXES[0].lock(cx, Forever);
        start_all(count, |cx| {
            let _own = MUTEXES[index(cx) + 1].lock(cx, Forever);
            drop(MUTEXES[index(cx)].lock(cx, Forever));
        });
    }),
    ("pipe", |_, count| {
        let bytes = &mut [0; 16 * MOST][..16 * count];
        PIPE.try_write(bytes).unwrap();
        PIPE.try_read(bytes).unwrap();
        core::hint::black_box(bytes);
    }),
];

#[unsafe(no_mangle)]
#[inline(never)]
fn masking_mark() {
    cortex_m::asm::nop();
}

fn measure(cx: &Context) {
    for (name, row) in ROWS {
        for count in [2, MOST] {
            SIZE.store(count, Relaxed);
            // An object's first use lists it, and a thread's first start.
            row(cx, count);
            println!("{name} {count}");
            masking_mark();
            for _ in 0..REPEATS {
                #[cfg(feature = "trace")]
                emb::rtt::drain(|_| true);
                row(cx, count);
            }
            masking_mark();
        }
    }
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    #[cfg(feature = "trace")]
    emb::rtt::init!(log: off);
    for (priority, thread) in (2..).zip(&THREADS) {
        thread.set_priority(Priority::new(priority)).unwrap();
    }
    MAIN.start(&MAIN_STACK, measure).unwrap();
    emb::run_without_sleep()
}
