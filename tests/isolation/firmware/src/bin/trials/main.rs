//! Trials of containment. Each starts from a reset, and runs in the supervisor's thread, from where
//! it has partitions misbehave. All the while, the partition `steady` must meet its deadlines.
//!
//! It prints a line for each trial, and then how many there are.
#![no_std]
#![no_main]

macro_rules! trials {
    ($($name:ident,)+) => {
        pub const TRIALS: &[(&str, fn(&Context))] = &[$((stringify!($name), $name),)+];
    };
}

mod callbacks;
mod calls;
mod core_faults;
mod dependents;
mod harness;
mod memory;
mod policies;
mod restart;
mod steady;
mod temporal;

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb::prelude::*;
use emb_firmware::{Interrupt, exit};
use emb_isolation_firmware::{is_privileged, say};

emb::system!();
emb::hard_fault_handler!(harness::system_stopped);
emb_firmware::clock!();

include!("statics.rs");

static SUPERVISOR: Thread = Thread::new(Priority::new(8));
static SUPERVISOR_STACK: Stack<4096> = Stack::new();

/// The number of the trial. QEMU starts with zeros in RAM, and leaves it alone at a reset.
#[unsafe(link_section = ".uninit.PROGRESS")]
static PROGRESS: MaybeUninit<AtomicU32> = MaybeUninit::uninit();

fn progress() -> &'static AtomicU32 {
    // SAFETY: RAM always holds some value, and any is valid.
    unsafe { core::hint::black_box(&PROGRESS).assume_init_ref() }
}

type Trial = (&'static str, &'static str, fn(&Context));

fn trial() -> Trial {
    macro_rules! subjects {
        ($($subject:ident),+) => { [$((stringify!($subject), $subject::TRIALS)),+] };
    }
    let subjects = subjects!(
        memory,
        core_faults,
        calls,
        callbacks,
        restart,
        dependents,
        policies,
        temporal
    );
    let mut all = subjects.into_iter().flat_map(|(subject, trials)| {
        trials
            .iter()
            .map(move |&(name, body)| (subject, name, body))
    });
    let number = progress().load(Relaxed);
    all.nth(number as usize).unwrap_or_else(|| {
        say!("{number} trials");
        exit(0)
    })
}

fn next(verdict: &str) -> ! {
    cortex_m::interrupt::disable();
    let (subject, name, _) = trial();
    say!("{verdict} {subject}::{name}");
    progress().fetch_add(1, Relaxed);
    cortex_m::peripheral::SCB::sys_reset()
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    say!("  {info}");
    emb::fault::record_panic(info);
    assert!(is_privileged());
    harness::system_stopped()
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    memory::open_the_stopwatch();
    SUPERVISOR
        .start(&SUPERVISOR_STACK, |cx| harness::run(cx, trial().2))
        .unwrap();
    emb::run_without_sleep()
}
