//! Going from one case, or one round of it, to the next, through a reset.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::SCB;
use emb_conformance::{Case, Verdict};
use emb_firmware::{exit, println};

/// QEMU starts with zeros in RAM, and leaves it alone at a reset.
#[unsafe(link_section = ".uninit.PROGRESS")]
static PROGRESS: MaybeUninit<[AtomicU32; 2]> = MaybeUninit::uninit();

/// The number of the case, and of its round.
fn progress() -> &'static [AtomicU32; 2] {
    // SAFETY: RAM always holds some value, and any is valid.
    unsafe { core::hint::black_box(&PROGRESS).assume_init_ref() }
}

pub fn next(verdict: Verdict) -> ! {
    cortex_m::interrupt::disable();
    let [case, round] = progress();
    if verdict == Verdict::NextRound {
        round.store(round.load(Relaxed) + 1, Relaxed);
    } else {
        let done = self::case(case.load(Relaxed));
        let word = if verdict == Verdict::Passed {
            "passed"
        } else {
            "FAILED"
        };
        println!("{word} {}::{}", done.subject, done.name);
        case.store(case.load(Relaxed) + 1, Relaxed);
        round.store(0, Relaxed);
    }
    SCB::sys_reset()
}

/// The numbers of the case to run and of its round. After the last case, QEMU exits.
pub fn present() -> (u32, u32) {
    let [case, round] = progress().each_ref().map(|number| number.load(Relaxed));
    if case as usize == emb_conformance::cases().count() {
        exit(0);
    }
    (case, round)
}

pub fn case(number: u32) -> Case {
    emb_conformance::cases().nth(number as usize).unwrap()
}
