//! The objects of a partition that makes arbitrary calls: some of every kind.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;
use emb::{Arena, Barrier, Condvar, EventFlags, Pipe, Pool, RecursiveMutex, SleepQueue};

use crate::{raw, tally, typed};

/// Where a list ends with one of the kernel's objects, the rest are the partition's.
pub struct Cast {
    pub threads: &'static [&'static Thread],
    pub stacks: &'static [Stack<STACK_BYTES>],
    pub queues: &'static [&'static WorkQueue],
    pub items: &'static [&'static Work],
    pub delayed: &'static DelayedWork,
    pub timers: &'static [&'static Timer],
    pub units: &'static [&'static Semaphore],
    pub locks: &'static [&'static Mutex<u32>],
    pub nested: &'static RecursiveMutex<u32>,
    pub changed: &'static Condvar,
    pub flags: &'static EventFlags,
    pub trio: &'static Barrier,
    pub sleepers: &'static SleepQueue,
    pub messages: &'static [&'static MessageQueue<u32, 2>],
    pub bytes: &'static [&'static Pipe<8, 3>],
    pub pool: &'static Pool<u32, 3>,
    pub arena: &'static Arena<64>,
    pub scratch: &'static [AtomicU32; 16],
    /// Makes calls until it is stopped.
    pub run: fn(&Context),
    /// Makes a few.
    pub visit: fn(&Context),
    pub other: &'static Cast,
}

pub const STACK_BYTES: usize = 1024;

impl Cast {
    pub fn make_calls(&'static self, cx: &Context, count: u32) {
        while tally::IS_PAUSED.load(Relaxed) {
            _ = cx.sleep(1.millis());
        }
        for _ in 0..count {
            if tally::one_in(3) {
                typed::call(self, cx);
            } else {
                raw::call(self);
            }
        }
    }
}

macro_rules! partition {
    ($name:ident, $other:ident) => {
        mod $name {
            use core::sync::atomic::AtomicU32;

            use emb::prelude::*;
            use emb::{
                Arena, Barrier, Condvar, EventFlags, Pipe, Pool, RecursiveMutex, SleepQueue,
            };

            use crate::cast::{Cast, STACK_BYTES};
            use crate::{common, outside};

            pub static MAINS: [Thread; 2] = [const { Thread::new(Priority::new(3)) }; _];
            pub static HELPERS: [Thread; 2] = [
                Thread::new(Priority::new(4)),
                Thread::new(Priority::new(5)).with_budget(emb::Budget::new(
                    Duration::from_micros(300),
                    Duration::from_millis(2),
                    emb::Overrun::Suspend,
                )),
            ];
            pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
            pub static IDLE_QUEUE: WorkQueue = WorkQueue::new(Priority::new(2));
            pub static STACKS: [Stack<STACK_BYTES>; 6] = [const { Stack::new() }; _];
            pub static ITEMS: [Work; 2] = [const { Work::new(visit) }; _];
            pub static DELAYED: DelayedWork = DelayedWork::new(visit);
            pub static TIMERS: [Timer; 2] = [Timer::new(visit), Timer::on(&IDLE_QUEUE, visit)];
            pub static UNITS: [Semaphore; 2] = [
                Semaphore::with_limit(1, 2).abort_waiters(),
                Semaphore::new(0).fifo(),
            ];
            pub static LOCKS: [Mutex<u32>; 2] = [
                Mutex::new(0).robust().abort_waiters(),
                Mutex::new(0).with_ceiling(Priority::new(5)),
            ];
            pub static NESTED: RecursiveMutex<u32> = RecursiveMutex::new(0);
            pub static CHANGED: Condvar = Condvar::new().abort_waiters();
            pub static FLAGS: EventFlags = EventFlags::new().abort_waiters();
            pub static TRIO: Barrier = Barrier::new(3).abort_waiters();
            pub static SLEEPERS: SleepQueue = SleepQueue::new();
            pub static MESSAGES: MessageQueue<u32, 2> = MessageQueue::new().abort_waiters();
            pub static BYTES: Pipe<8, 3> = Pipe::new();
            pub static POOL: Pool<u32, 3> = Pool::new(0);
            pub static ARENA: Arena<64> = Arena::new();
            static SCRATCH: [AtomicU32; 16] = [const { AtomicU32::new(0) }; _];

            /// A constant, so the other partition can read it too.
            pub static CAST: Cast = Cast {
                threads: &[&MAINS[0], &MAINS[1], &HELPERS[0], &HELPERS[1]],
                stacks: &STACKS,
                queues: &[&QUEUE, &IDLE_QUEUE],
                items: &[&ITEMS[0], &ITEMS[1]],
                delayed: &DELAYED,
                timers: &[&TIMERS[0], &TIMERS[1]],
                units: &[&UNITS[0], &UNITS[1], &outside::UNITS],
                locks: &[&LOCKS[0], &LOCKS[1], &common::LOCKS[0], &common::LOCKS[1]],
                nested: &NESTED,
                changed: &CHANGED,
                flags: &FLAGS,
                trio: &TRIO,
                sleepers: &SLEEPERS,
                messages: &[&MESSAGES, &outside::MESSAGES],
                bytes: &[&BYTES, &outside::BYTES],
                pool: &POOL,
                arena: &ARENA,
                scratch: &SCRATCH,
                run,
                visit,
                other: &crate::$other::CAST,
            };

            pub fn run(cx: &Context) {
                CAST.make_calls(cx, u32::MAX);
            }

            fn visit(cx: &Context) {
                CAST.make_calls(cx, 4);
            }
        }
    };
}
pub(crate) use partition;
