//! The coroutines that threads run on.

use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};

use super::cpu::{CPU, Life, Pause};
use crate::thread::IDLE;

/// Host code needs far more stack than firmware, for a panic's backtrace above all.
const STACK_BYTES: usize = 1 << 20;

/// Mapping a stack costs more than a short run.
static SPARE_STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

pub(super) struct Threads {
    coroutines: Vec<(Life, Coroutine<(), Pause, Pause>)>,
    running: Life,
}

impl Threads {
    pub(super) fn new() -> Self {
        Self {
            coroutines: Vec::new(),
            running: Life {
                thread: &IDLE,
                number: 0,
            },
        }
    }

    /// Runs until time is up, the kernel faults, or a thread panics.
    pub(super) fn run(&mut self) -> std::thread::Result<Pause> {
        let pause = panic::catch_unwind(AssertUnwindSafe(|| {
            loop {
                match self.coroutine().resume(()) {
                    CoroutineResult::Yield(Pause::Switch(next)) => self.running = next,
                    CoroutineResult::Yield(pause) | CoroutineResult::Return(pause) => return pause,
                }
            }
        }));
        CPU.with(|cpu| cpu.return_to_host());
        pause
    }

    fn coroutine(&mut self) -> &mut Coroutine<(), Pause, Pause> {
        let life = self.running;
        let found =
            (self.coroutines.iter()).position(|(other, _)| ptr::eq(other.thread, life.thread));
        if let Some(index) = found {
            if self.coroutines[index].0.number == life.number {
                return &mut self.coroutines[index].1;
            }
            recycle(self.coroutines.swap_remove(index).1);
        }
        let spare = SPARE_STACKS
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        let stack = spare.unwrap_or_else(|| {
            DefaultStack::new(STACK_BYTES).expect("the host has memory for a stack")
        });
        let coroutine = Coroutine::with_stack(stack, move |yielder, ()| {
            CPU.with(|cpu| cpu.live(yielder, life))
        });
        &mut self.coroutines.push_mut((life, coroutine)).1
    }

    pub(super) fn abandon(&mut self) {
        for (_, coroutine) in self.coroutines.drain(..) {
            recycle(coroutine);
        }
    }
}

/// Unwinding would run guards' destructors as the wrong thread, against a kernel that has stopped.
fn recycle(mut coroutine: Coroutine<(), Pause, Pause>) {
    // SAFETY: the kernel's own links into the stack are wiped with the run, and the memory stays mapped.
    // The application's frames are forgotten as a reset forgets them, which `Sim` documents.
    unsafe { coroutine.force_reset() };
    SPARE_STACKS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .push(coroutine.into_stack());
}
