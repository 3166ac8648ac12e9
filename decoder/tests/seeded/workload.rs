//! Random application code for the sim port, and a witness that writes down what really happens.

use std::cell::{Cell, RefCell};

use emb::prelude::*;
use emb::sim::{self, Interrupt, Named, Sim};
use emb::{Mutex, WaitMode, WorkState};
use emb_trace_format::{Classes, ObjectId};
use fastrand::{Rng, bool as coin, u32 as roll};

static THREADS: [Thread; 3] = [thread(2), thread(3), thread(3)];
static STACKS: [Stack<1024>; 5] = [const { Stack::new() }; _];
pub static QUEUES: [WorkQueue; 2] = [queue(1), queue(4)];
static WORK: [Work; 5] = [
    work::<0>(),
    work::<1>(),
    work::<2>(),
    work::<3>(),
    work::<4>(),
];
static DELAYED: DelayedWork = DelayedWork::new(|cx| handle(id(&DELAYED), cx));
static TIMER: Timer = Timer::in_interrupt(|| interrupt_as(Who::new(id(&TIMER), CLOCK)));
pub static SEMAPHORES: [Semaphore; 2] = [Semaphore::new(0), Semaphore::with_limit(1, 2)];
static LOCK: Mutex<()> = Mutex::new(());
static INTERRUPTS: [Interrupt; 3] = [
    Interrupt::new(0, 0, interrupt::<0>),
    Interrupt::new(1, 1, interrupt::<1>).untraced(),
    Interrupt::new(2, 2, interrupt::<2>),
];
static HEARTBEAT: Interrupt = Interrupt::new(3, 0, || HEARTBEAT.pend_after(20.millis()));
const CLOCK: ObjectId = ObjectId(15);
const MODES: [WaitMode; 4] = [
    WaitMode::AnyClear,
    WaitMode::AllClear,
    WaitMode::Any,
    WaitMode::All,
];
const ITEMS: usize = WORK.len() + 1;

const fn thread(priority: u8) -> Thread {
    Thread::new(Priority::new(priority))
}

const fn queue(priority: u8) -> WorkQueue {
    WorkQueue::new(Priority::new(priority))
}

const fn work<const INDEX: usize>() -> Work {
    Work::new(|cx| handle(id(&WORK[INDEX]), cx))
}

pub fn id<T: 'static>(it: &'static T) -> ObjectId {
    ObjectId(Named::of(it).id())
}

pub fn items() -> [&'static Work; ITEMS] {
    std::array::from_fn(|index| WORK.get(index).unwrap_or(DELAYED.work()))
}

pub fn timers() -> [ObjectId; 2] {
    [id(&DELAYED), id(&TIMER)]
}

/// A handler or callback, and the thread or interrupt that it runs in. Otherwise both are the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Who {
    pub exactly: ObjectId,
    pub within: ObjectId,
}

impl Who {
    fn new(exactly: ObjectId, within: ObjectId) -> Self {
        Self { exactly, within }
    }
}

/// What the kernel's own functions say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub items: [WorkState; ITEMS],
    pub lengths: [u32; 2],
    pub counts: [u32; 2],
    pub armed: [bool; 2],
}

/// Each entry starts with its time in nanoseconds.
#[derive(Default)]
pub struct Witness {
    /// One after each critical section that changed it.
    pub samples: Vec<(u64, Sample)>,
    /// The item and its latency.
    pub starts: Vec<(u64, (ObjectId, u64))>,
    /// The item and its duration.
    pub ends: Vec<(u64, (ObjectId, u64))>,
    /// The setter, the target and the bits.
    pub sets: Vec<(u64, (Who, ObjectId, u32))>,
    submitted: [u64; ITEMS],
    started: [u64; ITEMS],
}

thread_local! {
    static WITNESS: RefCell<Witness> = RefCell::default();
    /// The usual length of a wait, in microseconds.
    static PACE: Cell<u32> = const { Cell::new(0) };
    static FILTERS: Cell<bool> = const { Cell::new(false) };
    pub static IN_INTERRUPT: Cell<bool> = const { Cell::new(false) };
    static CALM: Cell<bool> = const { Cell::new(false) };
    /// A set has been written down with its time, so no interrupt may come before it.
    static SETTING: Cell<bool> = const { Cell::new(false) };
}

pub fn now() -> u64 {
    emb::time::stamp() * u64::from(1_000_000_000 / sim::HZ)
}

/// With `filters`, the firmware also switches event classes on and off.
pub fn start(sim: &mut Sim, rng: &mut Rng, pace: u32, filters: bool) {
    fastrand::seed(rng.u64(..));
    WITNESS.take();
    PACE.set(pace);
    FILTERS.set(filters);
    CALM.set(false);
    IN_INTERRUPT.set(false);
    SETTING.set(false);
    WITNESS.with_borrow_mut(Witness::look);
    sim.on_unmask(|| {
        WITNESS.with_borrow_mut(Witness::look);
        if !SETTING.take() && !CALM.get() && roll(..60) == 0 {
            pick(&INTERRUPTS).pend();
        }
    });
    (0..THREADS.len()).for_each(start_thread);
    for (queue, stack) in QUEUES.iter().zip(&STACKS[THREADS.len()..]) {
        queue.start(stack).unwrap();
    }
}

/// From now on only a heartbeat keeps the target active, and every class is recorded.
pub fn calm_down() {
    CALM.set(true);
    emb::trace::set_classes(Classes::ALL);
    HEARTBEAT.pend();
}

pub fn witness() -> Witness {
    WITNESS.take()
}

impl Witness {
    fn look(&mut self) {
        use WorkState::*;
        let sample = Sample {
            items: items().map(Work::state),
            lengths: QUEUES.each_ref().map(WorkQueue::length),
            counts: SEMAPHORES.each_ref().map(Semaphore::count),
            armed: [DELAYED.is_scheduled(), TIMER.is_armed()],
        };
        let before = self.samples.last().map(|last| last.1);
        if before == Some(sample) {
            return;
        }
        let now = now();
        self.samples.push((now, sample));
        for (index, item) in items().into_iter().enumerate() {
            match (before.unwrap_or(sample).items[index], sample.items[index]) {
                (Idle, Pending) | (Running, Resubmitted) => self.submitted[index] = now,
                (Pending, Running) => {
                    self.starts
                        .push((now, (id(item), now - self.submitted[index])));
                    self.started[index] = now;
                }
                (Running, Idle) | (Resubmitted, Pending) => {
                    self.ends.push((now, (id(item), now - self.started[index])));
                }
                _ => {}
            }
        }
    }
}

fn pick<T>(from: &'static [T]) -> &'static T {
    &from[fastrand::usize(..from.len())]
}

fn a_while() -> Duration {
    Duration::from_micros(roll(1..2 * PACE.get()).into())
}

fn some_bits() -> Bits {
    Bits::from_mask(roll(1..8) << [0, 0, 0, 20][fastrand::usize(..4)])
}

fn start_thread(index: usize) {
    let _ = THREADS[index].start(&STACKS[index], live);
}

fn interrupt<const INDEX: usize>() {
    let exception = ObjectId(INTERRUPTS[INDEX].exception());
    interrupt_as(Who::new(exception, exception));
}

fn interrupt_as(who: Who) {
    let was_nested = IN_INTERRUPT.replace(true);
    act(who);
    IN_INTERRUPT.set(was_nested);
}

fn handle(item: ObjectId, cx: &Context) {
    act(Who::new(item, id(cx.thread())));
    if !CALM.get() && roll(..8) == 0 {
        let _ = pick(&SEMAPHORES).take(cx, a_while());
    }
}

fn live(cx: &Context) {
    let who = Who::new(id(cx.thread()), id(cx.thread()));
    while !CALM.get() {
        act(who);
        let other = fastrand::usize(..THREADS.len());
        let _ = match roll(..24) {
            0..8 => cx.wait(some_bits(), *pick(&MODES), a_while()).map(drop),
            8..11 => pick(&SEMAPHORES).take(cx, a_while()),
            11 => pick(&SEMAPHORES).bind(&THREADS[other], Bits::at(roll(..3))),
            12 => pick(&SEMAPHORES).unbind(),
            13 => pick(&QUEUES).flush(cx, a_while()),
            14 => pick(&WORK).cancel_sync(cx, a_while()).map(drop),
            15 => cx.lock_scheduler().map(|_held| act(who)),
            16..18 => LOCK
                .lock(cx, a_while())
                .map_or(Ok(()), |_held| cx.sleep(a_while())),
            18 => THREADS[other].set_priority(Priority::new(roll(1..5) as u8)),
            19 => {
                start_thread(other);
                cx.yield_now()
            }
            20 if other == 1 && std::ptr::eq(cx.thread(), &THREADS[0]) => {
                let _ = THREADS[other].suspend(cx).and(cx.sleep(a_while()));
                THREADS[other].resume()
            }
            21 if std::ptr::eq(cx.thread(), &THREADS[2]) => return,
            22 => {
                cx.clear(some_bits());
                cx.wait_any(some_bits(), NoWait).map(drop)
            }
            _ => cx.sleep(a_while()),
        };
    }
    let _ = cx.wait_all(Bits::from_mask(1 << 10 | 1), Forever);
}

/// A few things that any context may do.
fn act(who: Who) {
    for _ in 0..roll(..4) {
        if CALM.get() {
            return;
        }
        match roll(..32) {
            0..5 => set(who, pick(&THREADS), some_bits()),
            5..10 => _ = pick(&QUEUES).submit(pick(&WORK)),
            10 => _ = pick(&WORK).cancel(),
            11..14 => _ = pick(&SEMAPHORES).give(),
            14..16 => _ = pick(&SEMAPHORES).try_take(),
            16 => _ = DELAYED.reschedule(pick(&QUEUES), a_while()),
            17 if coin() => _ = DELAYED.cancel(),
            17 => _ = TIMER.stop(),
            18 if coin() => _ = TIMER.start(a_while()),
            18 => _ = TIMER.start_periodic(a_while(), a_while() + 5.millis()),
            19 => pick(&INTERRUPTS).pend(),
            20 => pick(&INTERRUPTS).pend_after(a_while()),
            21 => emb::value!("noise", fastrand::i32(..) >> roll(..32)),
            22 if FILTERS.get() && roll(..3) == 0 => {
                emb::trace::set_classes(Classes::from_bits(roll(..) | roll(..)));
            }
            23 => sim::busy_for_counts(roll(..PACE.get() * 10).into()),
            _ => sim::busy_for_counts(roll(..1500).into()),
        }
    }
}

fn set(who: Who, target: &'static Thread, bits: Bits) {
    SETTING.set(true);
    let set = (now(), (who, id(target), bits.mask()));
    WITNESS.with_borrow_mut(|witness| witness.sets.push(set));
    target.notify(bits).unwrap();
}
