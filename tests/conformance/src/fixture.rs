//! What the cases share, so that all of them fit in the 16 KiB of the smallest machine.
//!
//! Each case starts from a reset, in [`MAIN`], whose priority is 1. A thread that it spawns at a
//! higher priority therefore runs until it blocks before `spawn` returns.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

pub use emb::fault::FaultKind;
pub use emb::prelude::*;
use emb::{Barrier, Block, Condvar, EventFlags, Pool, SleepQueue};
pub use emb::{Canceled, Error, Lifecycle, WaitMode, WorkState};

pub(crate) use crate::port::{burn, masked, with_float_registers};
pub use crate::runner::{expect_fault, misuse};

emb::bits! { pub X = 0, pub Y = 1, pub Z = 2 }

const STACK_BYTES: usize = if cfg!(all(target_os = "none", not(target_has_atomic = "32"))) {
    1024
} else {
    2048
};

pub static MAIN: Thread = Thread::new(Priority::new(1));
pub static A: Thread = Thread::new(Priority::new(0));
pub static B: Thread = Thread::new(Priority::new(0));
pub static C: Thread = Thread::new(Priority::new(0));
pub static D: Thread = Thread::new(Priority::new(0));
pub static MAIN_STACK: Stack<STACK_BYTES> = Stack::new();
pub static STACKS: [Stack<STACK_BYTES>; 4] = [const { Stack::new() }; 4];

/// More urgent than [`MAIN`]. It runs on the stack of [`D`].
pub static FAST: WorkQueue = WorkQueue::new(Priority::new(5));
/// Less urgent than [`MAIN`], so its items wait until that blocks. It runs on the stack of [`C`].
pub static SLOW: WorkQueue = WorkQueue::new(Priority::new(0));

pub static SEM: Semaphore = Semaphore::new(0);
pub static GATE: Semaphore = Semaphore::new(0);
pub static M1: Mutex<u32> = Mutex::new(0);
pub static M2: Mutex<u32> = Mutex::new(0);
pub static M3: Mutex<u32> = Mutex::new(0);
pub static CHANGED: Condvar = Condvar::new();
pub static FLAGS: EventFlags = EventFlags::new();
pub static SLEEPERS: SleepQueue = SleepQueue::new();
pub static TRIO: Barrier = Barrier::new(3);
pub static MESSAGES: MessageQueue<u32, 3> = MessageQueue::new();
pub static PIPE: Pipe<8, 3> = Pipe::new();
pub static POOL: Pool<u32, 2> = Pool::new(0);
pub static BLOCKS: MessageQueue<Block<u32>, 2> = MessageQueue::new();

pub static ONE: Work = Work::new(|_| note('1'));
pub static TWO: Work = Work::new(|_| note('2'));
pub static THREE: Work = Work::new(|_| note('3'));
/// Notes `(`, waits for a unit of [`GATE`], and notes `)`.
pub static GATED: Work = Work::new(pass_gate);
pub static DELAYED: DelayedWork = DelayedWork::new(|_| note('d'));
pub static DELAYED_GATED: DelayedWork = DelayedWork::new(pass_gate);
/// The item that [`handle`] submits.
pub static CUSTOM: Work = Work::new(|cx| HANDLERS.try_receive().unwrap()(cx));

pub static HANDLERS: MessageQueue<fn(&Context), 1> = MessageQueue::new();
pub static INTERRUPT_BODIES: MessageQueue<fn(), 1> = MessageQueue::new();
pub static LATER_BODIES: MessageQueue<fn(), 1> = MessageQueue::new();
pub static LATER: Timer = Timer::in_interrupt(|| LATER_BODIES.try_receive().unwrap()());

static JOURNAL: [AtomicU8; 40] = [const { AtomicU8::new(0) }; _];
static JOURNAL_LENGTH: AtomicUsize = AtomicUsize::new(0);
/// Free for a case's own use. They start at zero.
pub static COUNTERS: [Counter; 4] = [const { Counter(AtomicU32::new(0)) }; _];

/// A number that one context at a time changes.
pub struct Counter(AtomicU32);

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u32) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u32) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// The sim port puts the kernel's objects back between runs, but not these.
pub fn reset() {
    JOURNAL_LENGTH.store(0, Relaxed);
    COUNTERS.iter().for_each(|counter| counter.set(0));
}

pub fn pass_gate(cx: &Context) {
    note('(');
    GATE.take(cx, Forever).unwrap();
    note(')');
}

/// Adds to the journal, which shows in what order things ran.
pub fn note(letter: char) {
    let length = JOURNAL_LENGTH.load(Relaxed);
    JOURNAL[length].store(letter as u8, Relaxed);
    JOURNAL_LENGTH.store(length + 1, Relaxed);
}

/// Notes the letter of the running thread.
pub fn sign(cx: &Context) {
    note(helper(cx.thread()).map_or('m', |index| (b'a' + index as u8).into()));
}

/// Asserts what was noted since the last call.
#[track_caller]
pub fn noted(expected: &str) {
    let journal = JOURNAL.each_ref().map(|letter| letter.load(Relaxed));
    let length = JOURNAL_LENGTH.load(Relaxed);
    JOURNAL_LENGTH.store(0, Relaxed);
    assert_eq!(core::str::from_utf8(&journal[..length]), Ok(expected));
}

fn helper(thread: &Thread) -> Option<usize> {
    [&A, &B, &C, &D]
        .iter()
        .position(|&helper| core::ptr::eq(helper, thread))
}

#[track_caller]
pub fn spawn(thread: &'static Thread, priority: u8, entry: fn(&Context)) {
    thread.set_priority(Priority::new(priority)).unwrap();
    thread
        .start(&STACKS[helper(thread).unwrap()], entry)
        .unwrap();
}

pub fn start_fast() {
    FAST.start(&STACKS[3]).unwrap();
}

pub fn start_slow() {
    SLOW.start(&STACKS[2]).unwrap();
}

/// Has `queue` run `handler` once, as the item [`CUSTOM`].
pub fn handle(queue: &'static WorkQueue, handler: fn(&Context)) {
    HANDLERS.try_send(handler).unwrap();
    queue.submit(&CUSTOM).unwrap();
}

/// Runs `body` in an interrupt handler, now.
pub fn interrupt(body: fn()) {
    INTERRUPT_BODIES.try_send(body).unwrap();
    (crate::port::PORT.raise)(0);
}

/// Runs `body` in a handler that preempts the one of [`interrupt`].
pub fn nested_interrupt(body: fn()) {
    INTERRUPT_BODIES.try_send(body).unwrap();
    (crate::port::PORT.raise)(1);
}

/// Runs `body` in a handler that is above the ceiling, if there is one.
pub fn most_urgent_interrupt(body: fn()) {
    INTERRUPT_BODIES.try_send(body).unwrap();
    (crate::port::PORT.raise)(2);
}

/// What the port's interrupts call.
pub fn on_interrupt() {
    INTERRUPT_BODIES.try_receive().unwrap()();
}

/// Runs `body` in the clock's interrupt, after `count` beats.
pub fn later(count: u32, body: fn()) {
    LATER_BODIES.try_send(body).unwrap();
    LATER.start(beats(count)).unwrap();
}

/// The cases' unit of time: long beside a kernel call, and beside the tick of a ticked clock.
pub const fn beats(count: u32) -> Duration {
    Duration::from_millis(4 * count as u64)
}

pub fn rest(cx: &Context, count: u32) {
    cx.sleep(beats(count)).unwrap();
}

/// Asserts that `count` beats have passed since `start`, and less than three quarters of another.
#[track_caller]
pub fn took(start: Instant, count: u32) {
    let elapsed = start.elapsed();
    assert!(
        elapsed >= beats(count) && elapsed < beats(count) + 3.millis(),
        "{elapsed:?} for {count} beats"
    );
}

#[track_caller]
pub fn runs_at(thread: &'static Thread, level: u8) {
    assert_eq!(thread.effective_priority().level(), level);
}

/// Waits for a unit of [`SEM`], and signs.
pub fn take_and_sign(cx: &Context) {
    SEM.take(cx, Forever).unwrap();
    sign(cx);
}

/// Asserts that exactly `bits` are pending, and clears them.
#[track_caller]
pub fn signalled(cx: &Context, bits: Bits) {
    assert_eq!(cx.pending(), bits);
    cx.clear(bits);
}
