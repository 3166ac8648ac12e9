//! The simulated core: its mask, its clock, and when it takes an interrupt or a switch.

use std::cell::{Cell, RefCell};
use std::ptr;

use corosensei::Yielder;

use super::interrupt::{CLOCK, Interrupt};
use super::{Options, wire};
use crate::fault::Fault;
use crate::lock::masked;
use crate::stack::Region;
use crate::thread::IDLE;
use crate::{Thread, scheduler};

pub(crate) const SAVED_REGISTERS: u16 = 0;
#[cfg(feature = "trace")]
pub(crate) const STORES_IN_ORDER: bool = true;

const SWITCH_EXCEPTION: u32 = 14;
const THREAD_LEVEL: i16 = -2;
const SWITCH_LEVEL: i16 = -1;
/// Far more kernel calls than a real core could make in one count of the clock.
const MOST_SECTIONS_IN_NO_TIME: u32 = 20_000_000;

/// One start of a thread. A restarted thread gets a new coroutine.
#[derive(Clone, Copy)]
pub(super) struct Life {
    pub(super) thread: &'static Thread,
    pub(super) number: usize,
}

/// Why a coroutine hands control back.
pub(super) enum Pause {
    Switch(Life),
    TimeUp,
    Fault(Fault),
}

pub(super) struct Cpu {
    powered: Cell<bool>,
    options: Cell<Options>,
    /// Null while the host's own code runs, which nothing preempts.
    yielder: Cell<*const Yielder<(), Pause>>,
    life: Cell<usize>,
    lives: Cell<usize>,
    masked: Cell<bool>,
    switch_pending: Cell<bool>,
    level: Cell<i16>,
    exception: Cell<u32>,
    /// Counts since boot.
    now: Cell<u64>,
    pause_at: Cell<u64>,
    sections_since_time_passed: Cell<u32>,
    raised: RefCell<Vec<(u64, &'static Interrupt)>>,
    pub(super) hook: Cell<Option<Box<dyn FnMut()>>>,
}

thread_local! {
    pub(super) static CPU: Cpu = const {
        Cpu {
            powered: Cell::new(false),
            options: Cell::new(Options { ring_bytes: None, boot: 0, counter: 0 }),
            yielder: Cell::new(ptr::null()),
            life: Cell::new(0),
            lives: Cell::new(0),
            masked: Cell::new(false),
            switch_pending: Cell::new(false),
            level: Cell::new(THREAD_LEVEL),
            exception: Cell::new(0),
            now: Cell::new(0),
            pause_at: Cell::new(0),
            sections_since_time_passed: Cell::new(0),
            raised: RefCell::new(Vec::new()),
            hook: Cell::new(None),
        }
    };
}

impl Cpu {
    pub(super) fn power_up(&self, options: Options) {
        self.powered.set(true);
        self.options.set(options);
        self.life.set(0);
        self.lives.set(0);
        self.switch_pending.set(false);
        self.level.set(THREAD_LEVEL);
        self.exception.set(0);
        self.now.set(0);
        self.sections_since_time_passed.set(0);
        self.raised.borrow_mut().clear();
        self.return_to_host();
    }

    pub(super) fn power_down(&self) {
        drop(self.hook.take());
        self.powered.set(false);
    }

    pub(super) fn counter(&self) -> u32 {
        self.options
            .get()
            .counter
            .wrapping_add(self.now.get() as u32)
    }

    pub(super) fn pause_after(&self, counts: u64) {
        self.pause_at.set(self.now.get().saturating_add(counts));
    }

    /// A coroutine that faults or panics may have held the lock.
    pub(super) fn return_to_host(&self) {
        self.yielder.set(ptr::null());
        self.masked.set(false);
    }

    /// The whole of a coroutine.
    pub(super) fn live(&self, yielder: &Yielder<(), Pause>, life: Life) -> ! {
        self.yielder.set(yielder);
        if !ptr::eq(life.thread, &IDLE) {
            self.take_pending();
            life.thread.main();
        }
        scheduler::start();
        loop {
            self.spend(u64::MAX);
        }
    }

    fn suspend(&self, why: Pause) {
        let yielder = self.yielder.replace(ptr::null());
        // SAFETY: callers have seen that it is not null, so it is that of the coroutine that runs this.
        unsafe { &*yielder }.suspend(why);
        self.yielder.set(yielder);
    }

    fn is_preemptible(&self) -> bool {
        !self.masked.get() && !self.yielder.get().is_null() && !std::thread::panicking()
    }

    /// Raises `interrupt` after `counts`. With `replace`, it is no longer raised at any other time.
    pub(super) fn raise(&self, interrupt: &'static Interrupt, counts: u64, replace: bool) {
        let mut raised = self.raised.borrow_mut();
        raised.retain(|&(_, other)| !(replace && ptr::eq(other, interrupt)));
        raised.push((self.now.get().saturating_add(counts), interrupt));
    }

    pub(super) fn spend(&self, mut counts: u64) {
        if !self.is_preemptible() {
            return self.now.update(|now| now.saturating_add(counts));
        }
        loop {
            self.take_pending();
            if counts == 0 {
                return;
            }
            let now = self.now.get();
            if now >= self.pause_at.get() {
                self.suspend(Pause::TimeUp);
                continue;
            }
            let raised = self.raised.borrow();
            let times = raised.iter().map(|&(at, _)| at).filter(|&at| at > now);
            let step = counts.min(times.fold(self.pause_at.get(), u64::min) - now);
            self.now.set(now + step);
            self.sections_since_time_passed.set(0);
            counts -= step;
        }
    }

    fn unmask(&self) {
        self.masked.set(false);
        wire::poll();
        if !self.is_preemptible() {
            return;
        }
        self.sections_since_time_passed.update(|count| count + 1);
        assert!(
            self.sections_since_time_passed.get() < MOST_SECTIONS_IN_NO_TIME,
            "the threads never idle, so virtual time stands still; call emb::sim::busy in their loops"
        );
        if let Some(mut hook) = self.hook.take() {
            self.masked.set(true);
            hook();
            self.masked.set(false);
            self.hook.set(Some(hook));
        }
        self.take_pending();
    }

    pub(super) fn take_pending(&self) {
        while self.is_preemptible() {
            if let Some(interrupt) = self.most_urgent() {
                self.handle(interrupt.exception(), interrupt.level(), || interrupt.run());
            } else if self.level.get() == THREAD_LEVEL && self.switch_pending.take() {
                let next = self.handle(SWITCH_EXCEPTION, SWITCH_LEVEL, choose_thread);
                if self.life.replace(next.number) != next.number {
                    self.suspend(Pause::Switch(next));
                }
            } else {
                return;
            }
        }
    }

    /// Takes the interrupt that may preempt now. Raising it twice by now counts once.
    fn most_urgent(&self) -> Option<&'static Interrupt> {
        let (mut raised, now) = (self.raised.borrow_mut(), self.now.get());
        let &(_, interrupt) = (raised.iter())
            .filter(|(at, interrupt)| *at <= now && interrupt.level() > self.level.get())
            .min_by_key(|(_, interrupt)| (-interrupt.level(), interrupt.exception()))?;
        raised.retain(|&(at, other)| at > now || !ptr::eq(other, interrupt));
        Some(interrupt)
    }

    fn handle<R>(&self, exception: u32, level: i16, handler: impl FnOnce() -> R) -> R {
        let beneath = (self.exception.replace(exception), self.level.replace(level));
        let result = handler();
        self.exception.set(beneath.0);
        self.level.set(beneath.1);
        result
    }
}

fn choose_thread() -> Life {
    let thread = scheduler::switch();
    let number = masked(|lock| thread.state(lock).saved.get());
    Life { thread, number }
}

pub(super) fn is_powered() -> bool {
    CPU.with(|cpu| cpu.powered.get())
}

pub(super) fn set_alarm(counts: u32) {
    CPU.with(|cpu| cpu.raise(&CLOCK, counts.into(), true));
}

pub(crate) fn keep_in_register<T>(it: &T) -> &T {
    it
}

#[cfg(feature = "trace")]
pub(crate) fn load_bases(tracer: &crate::trace::Tracer) -> [u32; 2] {
    tracer.bases.get()
}

/// What the mask was.
pub(crate) struct Mask(bool);

/// Only the host thread that has the run gets past this, which makes it a lock.
pub(crate) fn mask() -> Mask {
    assert!(
        is_powered(),
        "the kernel was called with no emb::sim::Sim on this host thread; make one first"
    );
    Mask(CPU.with(|cpu| cpu.masked.replace(true)))
}

pub(crate) fn restore(before: Mask) {
    if !before.0 {
        unmask_in_handler();
    }
}

pub(crate) fn mask_for_good() {
    mask();
}

pub(crate) fn is_above_ceiling(_exception: u32) -> bool {
    false
}

pub(crate) fn mask_in_handler() {
    mask();
}

pub(crate) fn unmask_in_handler() {
    CPU.with(Cpu::unmask);
}

pub(crate) fn exception() -> u32 {
    CPU.with(|cpu| cpu.exception.get())
}

#[cfg(feature = "trace")]
pub(crate) fn next_boot() -> u16 {
    CPU.with(|cpu| cpu.options.get().boot)
}

pub(crate) fn start_cycles() -> bool {
    true
}

pub(crate) fn cycles() -> u32 {
    crate::time::stamp() as u32
}

pub(crate) fn request_switch() {
    CPU.with(|cpu| cpu.switch_pending.set(true));
}

/// Unmasking has made the switch already.
pub(crate) fn await_switch() {}

/// Numbers this life of the thread. Its coroutine is made when it first runs.
pub(crate) fn prepare_thread(_: &'static Thread, _: Region) -> usize {
    CPU.with(|cpu| {
        cpu.lives.update(|lives| lives + 1);
        cpu.lives.get()
    })
}

pub(crate) fn stop(fault: Fault, _: Option<&Thread>) -> ! {
    CPU.with(|cpu| {
        if !cpu.yielder.get().is_null() {
            cpu.suspend(Pause::Fault(fault));
        }
        cpu.return_to_host();
    });
    panic!("the kernel faulted outside Sim::run_for: {fault:?}")
}
