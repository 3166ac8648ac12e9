//! Runs the real kernel in a host process, in virtual time. Every run of the same code is the same.
//!
//! Threads are coroutines, and an interrupt is a call made wherever interrupts are unmasked. Code
//! takes no time unless it calls [`busy`]. See the crate's first example.

pub(crate) mod cpu;
pub(crate) mod image;
mod interrupt;
mod names;
mod threads;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::invariants::assert_invariants;
pub(crate) use image::Saved;
pub use interrupt::Interrupt;
pub use names::{Level, Log, Named, Names, log};

use crate::fault::{self, Fault, FaultKind};
use crate::lock::masked;
use crate::time::{Duration, clock};
use crate::{kernel, scheduler};
use cpu::{CPU, Pause};

/// Ticks of the simulated counter in a second.
pub const HZ: u32 = 25_000_000;

/// The statics that a run works on belong to the whole process.
static ONE_RUN_AT_A_TIME: Mutex<()> = Mutex::new(());

/// How the simulated board differs from the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The size of the trace ring, from 288 bytes to 64 KiB, which only [`Sim::read_trace`] empties.
    /// By default the link is ideal, and nothing is lost.
    pub ring_bytes: Option<usize>,
    /// The boot number in the trace.
    pub boot: u16,
    /// The counter at boot. One near `u32::MAX` soon wraps.
    pub counter: u32,
}

/// One run of the kernel, from boot. The kernel can be called on this host thread while it exists.
///
/// Dropping it puts every kernel object back as it was. Like a reset, that abandons the threads'
/// stacks without running destructors, and leaves the application's other statics alone.
///
/// The next run uses those stacks, and the memory of pools, arenas and heaps, again. Nothing checks
/// that a reference into them ends with the run, so lend none to a host thread or keep it beyond.
pub struct Sim {
    threads: threads::Threads,
    fault: Option<Fault>,
    _alone: MutexGuard<'static, ()>,
}

impl Sim {
    /// Boots. Under a parallel `cargo test`, this waits until no other run exists.
    ///
    /// # Panics
    /// If this host thread has a run already.
    #[allow(clippy::new_without_default, reason = "it can block")]
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    /// Like [`Self::new`], on another board.
    pub fn with(options: Options) -> Self {
        assert!(
            !cpu::is_powered(),
            "this host thread has a Sim already; drop it first"
        );
        let alone = ONE_RUN_AT_A_TIME
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        CPU.with(|cpu| cpu.power_up(options));
        let sim = Self {
            threads: threads::Threads::new(),
            fault: None,
            _alone: alone,
        };
        names::begin();
        masked(kernel::boot);
        wire::connect(options.ring_bytes);
        sim
    }

    /// Lets `duration` of virtual time pass, and runs all that is due by its end. The first call
    /// starts the scheduler.
    ///
    /// # Errors
    /// The kernel has stopped for good. A panic in a thread or handler counts as [`FaultKind::Panic`].
    pub fn run_for(&mut self, duration: Duration) -> Result<(), Fault> {
        if self.fault.is_none() {
            if !masked(|lock| kernel::kernel(lock).started.get()) {
                scheduler::prepare();
            }
            CPU.with(|cpu| cpu.pause_after(counts(duration)));
            self.fault = match self.threads.run() {
                Ok(Pause::Fault(fault)) => Some(fault),
                Ok(_) => None,
                Err(_) => Some(fault::record(FaultKind::Panic, crate::trace::Site::NONE)),
            };
            // Readers of memory take the present from the latest stamp.
            masked(clock::stamp);
        }
        self.fault.map_or(Ok(()), Err)
    }

    /// Calls `hook` each time that interrupts become unmasked, before any is taken. It may pend
    /// interrupts, call [`busy`] to let timeouts fall due, and look at kernel objects.
    pub fn on_unmask(&mut self, hook: impl FnMut() + 'static) {
        CPU.with(|cpu| cpu.hook.set(Some(Box::new(hook))));
    }

    /// Takes up to `limit` bytes of the trace.
    pub fn read_trace(&mut self, limit: usize) -> Vec<u8> {
        wire::read(limit)
    }

    /// Seals the trace, as the kernel would within 100 ms, so that a reader can trust all of it.
    pub fn seal_trace(&mut self) {
        masked(crate::trace::seal);
    }

    /// Takes the messages given to [`log`] so far.
    pub fn take_logs(&mut self) -> Vec<Log> {
        names::take_logs()
    }

    /// What the ids in this run's trace stand for. It keeps learning while the run goes on.
    pub fn names(&self) -> Names {
        names::current()
    }

    /// The address of the debug descriptor, for [`Self::read_memory`].
    pub fn descriptor_address(&self) -> u64 {
        (&raw const crate::descriptor::EMB_DESCRIPTOR).addr() as u64
    }

    /// Reads the kernel's memory as a debugger would. All that is not the kernel's reads as zero.
    pub fn read_memory(&self, address: u64, bytes: &mut [u8]) {
        image::read(address as usize, bytes);
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.threads.abandon();
        CPU.with(cpu::Cpu::power_down);
        image::restore_all();
    }
}

/// Boots, and runs `body` in a thread of priority 1 until it returns.
///
/// # Panics
/// If `body` panics, the kernel faults, or an hour of virtual time passes first.
pub fn test(body: fn(&crate::Context)) {
    static TEST: crate::Thread = crate::Thread::new(crate::Priority::new(1));
    static STACK: crate::Stack<256> = crate::Stack::new();
    let mut sim = Sim::new();
    TEST.start(&STACK, body)
        .expect("each run starts from fresh objects");
    for _ in 0..3600 {
        if let Err(fault) = sim.run_for(Duration::from_secs(1)) {
            panic!("the kernel stopped: {fault:?}");
        }
        if TEST.lifecycle() == crate::Lifecycle::Terminated {
            return;
        }
    }
    panic!("the test's thread had not returned after an hour of virtual time");
}

/// Spends `duration` of processor time. Interrupts and more urgent threads come on top of it.
pub fn busy(duration: Duration) {
    busy_for_counts(counts(duration));
}

/// Runs `section` with interrupts masked, as a critical section does on a board.
pub fn with_interrupts_masked<R>(section: impl FnOnce() -> R) -> R {
    masked(|_| section())
}

/// Like [`busy`], in counts of the [`HZ`] counter.
pub fn busy_for_counts(counts: u64) {
    CPU.with(|cpu| cpu.spend(counts));
}

fn counts(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000_000 / u64::from(HZ))
}

#[doc(hidden)]
#[macro_export]
macro_rules! __interrupt {
    ($(#[$meta:meta])* $visibility:vis fn $name:ident() $body:block) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        $visibility fn $name() {
            $crate::trace::interrupt(|| $body)
        }
    };
}
