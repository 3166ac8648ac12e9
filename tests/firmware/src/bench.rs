//! Counts instructions on mps2-an385 under `-icount shift=6`, and keeps the trace of each measurement.
//!
//! Each row prints `row NAME RUNS TOTAL WORST BYTES EVENTS`, and leaves its trace in `NAME.trace`.
//! `EVENTS` is how many one run must have recorded.

use core::arch::asm;
use core::hint::black_box;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::time::TimeUnits as _;
use semihosting::fs::File;
use semihosting::io::Write as _;

use crate::println;

/// How often a row's operation runs.
pub const RUNS: u32 = 1000;
/// The pause between two runs, which puts events 500 to 900 ticks apart.
const GAP_TURNS: u32 = 130;
const RING_WORDS: usize = 1024;

static RING: [AtomicU32; RING_WORDS] = [const { AtomicU32::new(0) }; _];
static WRITE: AtomicU32 = AtomicU32::new(0);
static READ: AtomicU32 = AtomicU32::new(0);

/// CMSDK timer 0, which counts down: its control, value and reload registers.
const STOPWATCH: [usize; 3] = [0x4000_0000, 0x4000_0004, 0x4000_0008];
const TOP: u32 = u32::MAX;

/// Gives the kernel a trace ring of the default size, which [`Row`] empties as a probe would.
pub fn attach_trace() {
    #[cfg(feature = "trace")]
    emb::trace::attach(emb_trace_format::recorder::Ring::new(&RING, &WRITE, &READ).unwrap());
}

/// A reading of the stopwatch: one load.
#[inline(always)]
pub fn reading() -> u32 {
    let value;
    // SAFETY: it reads the stopwatch's register. As a barrier, it keeps the work between two readings.
    unsafe {
        asm!("ldr {}, [{}]", lateout(reg) value, in(reg) STOPWATCH[1], options(nostack, preserves_flags))
    };
    value
}

/// The readings before and after `operation`.
#[inline(always)]
pub fn timed<R>(operation: impl FnOnce() -> R) -> (u32, u32) {
    let (before, after, mut address): (u32, u32, usize);
    address = STOPWATCH[1];
    // SAFETY: as in `reading`. The address stays in its register, so building it again is never counted.
    unsafe {
        asm!("ldr {}, [{}]", out(reg) before, inout(reg) address, options(nostack, preserves_flags));
        let _ = operation();
        asm!("ldr {}, [{}]", lateout(reg) after, in(reg) address, options(nostack, preserves_flags));
    }
    (before, after)
}

/// In a function of its own, none of the harness can be scheduled between the readings.
#[inline(never)]
fn alone(run: &mut impl FnMut() -> (u32, u32)) -> (u32, u32) {
    run()
}

fn restart_stopwatch() {
    let [control, value, reload] = STOPWATCH.map(|address| address as *mut u32);
    // SAFETY: nothing else uses this timer.
    unsafe {
        control.write_volatile(0);
        reload.write_volatile(TOP);
        value.write_volatile(TOP);
        control.write_volatile(1);
    }
}

/// Five instructions take eight ticks, and both start together, so this is exact.
fn instructions((before, after): (u32, u32)) -> u32 {
    let since_start = |value: u32| ((TOP - value) * 5).div_ceil(8);
    since_start(after) - since_start(before)
}

/// Prints a row that must read exactly ten.
pub fn calibrate() {
    // SAFETY: they do nothing.
    let nops = || unsafe { asm!(".rept 10", "nop", ".endr") };
    Row::new("ten_nops", 0).measure(|| cortex_m::interrupt::free(|_| timed(nops)));
}

/// One measurement.
#[derive(Clone, Copy)]
pub struct Row {
    name: &'static str,
    suffix: &'static str,
    events: u32,
    overhead: u32,
    attended: bool,
}

impl Row {
    /// A row whose operation records `events` events each time. The cost of taking two readings is left out.
    pub fn new(name: &'static str, events: u32) -> Self {
        Self {
            name,
            suffix: "",
            events,
            overhead: 0,
            attended: true,
        }
        .less(|| timed(|| ()))
    }

    /// Leaves out what `empty` measures instead.
    pub fn less(self, empty: impl Fn() -> (u32, u32)) -> Self {
        restart_stopwatch();
        crate::spin(1.micros());
        // An interrupt can only add to it.
        let overhead = (0..3)
            .map(|_| instructions(alone(&mut &empty)))
            .min()
            .unwrap();
        Self { overhead, ..self }
    }

    /// Counts `instructions` of what [`Self::less`] measured after all.
    pub fn but_for(self, instructions: u32) -> Self {
        Self {
            overhead: self.overhead - instructions,
            ..self
        }
    }

    /// Tells this row from another of the same operation.
    pub fn suffixed(self, suffix: &'static str) -> Self {
        Self { suffix, ..self }
    }

    /// Nobody reads the ring, which is full before the first run.
    pub fn unattended(self) -> Self {
        Self {
            attended: false,
            ..self
        }
    }

    /// Measures `run`, which returns two readings. It starts from a sealed trace, as a burst does.
    #[inline(always)]
    pub fn measure(self, mut run: impl FnMut() -> (u32, u32)) {
        let mut file = self.open();
        let (mut total, mut worst, mut bytes) = (0, 0, 0);
        for turn in 0..if self.attended { RUNS } else { 2 * RUNS } {
            if turn % RUNS == 0 {
                (total, worst) = (0, 0);
                restart_stopwatch();
            }
            let cost = instructions(alone(&mut run)) - self.overhead;
            (total, worst) = (total + cost, worst.max(cost));
            bytes += if self.attended { drain(&mut file) } else { 0 };
            crate::clock::spin_turns(GAP_TURNS);
        }
        self.close(file, [total, worst, bytes]);
    }

    /// Measures `event`, less the same call to a function that does nothing. The compiler can see
    /// neither the function nor its arguments. `after` runs after each call, and is not counted.
    pub fn measure_call<A: Copy, B: Copy, C: Copy, D: Copy>(
        self,
        event: fn(A, B, C, D),
        with: (A, B, C, D),
        after: fn(),
    ) {
        #[inline(never)]
        fn call<A, B, C, D>(event: fn(A, B, C, D), (a, b, c, d): (A, B, C, D)) -> (u32, u32) {
            timed(|| event(a, b, c, d))
        }
        let time = |event| call(black_box(event), black_box(with));
        self.less(|| time(|_, _, _, _| ())).measure(|| {
            let readings = time(event);
            after();
            readings
        });
    }

    #[inline(never)]
    fn open(&self) -> File {
        let mut path = [0; 64];
        write!(&mut path[..], "{}{}.trace", self.name, self.suffix).unwrap();
        settle(&mut File::create(c"setup.trace").unwrap());
        File::create(core::ffi::CStr::from_bytes_until_nul(&path).unwrap()).unwrap()
    }

    #[inline(never)]
    fn close(&self, mut file: File, [total, worst, bytes]: [u32; 3]) {
        settle(&mut file);
        println!(
            "row {}{} {RUNS} {total} {worst} {bytes} {}",
            self.name, self.suffix, self.events
        );
    }
}

/// Prints what the kernel spends after a burst: the seal, one round of restatement, and their interrupts.
pub fn measure_aftermath() {
    emb::value!("burst", 1);
    let spent = settle(&mut File::create(c"setup.trace").unwrap());
    println!("row restating 1 {spent} {spent} 0 0");
}

/// Reads the trace until the kernel has sealed it and has nothing more to say. It must raise no event.
/// Returns the instructions that interrupts took meanwhile.
fn settle(file: &mut File) -> u32 {
    const QUIET_MILLISECONDS: u32 = 120;
    let (mut quiet, mut turns, mut total, mut least) = (0, 0, 0, u32::MAX);
    restart_stopwatch();
    while cfg!(feature = "trace") && quiet < QUIET_MILLISECONDS {
        let taken = instructions(alone(&mut || timed(|| crate::spin(500.micros()))));
        (turns, total, least) = (turns + 1, total + taken, least.min(taken));
        quiet = if drain(file) == 0 { quiet + 1 } else { 0 };
    }
    total - turns * least
}

#[inline(never)]
fn drain(file: &mut File) -> u32 {
    let (read, write) = (READ.load(Relaxed), WRITE.load(Relaxed));
    let end = if write < read {
        4 * RING_WORDS as u32
    } else {
        write
    };
    if read != end {
        // SAFETY: the recorder has finished with these bytes, and does not touch them until `READ` moves.
        let bytes = unsafe {
            core::slice::from_raw_parts(
                RING.as_ptr().cast::<u8>().add(read as usize),
                (end - read) as usize,
            )
        };
        file.write_all(bytes).unwrap();
        READ.store(end % (4 * RING_WORDS as u32), Relaxed);
    }
    end - read
}
