//! One thread at each of the fewest priorities that a build can have, and one more at the lowest.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb_field_firmware::{HZ, exit, println};
use panic_probe as _;

emb::systick!(HZ);
emb::hard_fault_handler!(|| exit(101));

const fn at(level: u8) -> Thread {
    Thread::new(Priority::new(level))
}

static THREADS: [Thread; 5] = [at(1), at(0), at(3), at(2), at(0)];
static STACKS: [Stack<1024>; 5] = [const { Stack::new() }; _];
static WORK: Work = Work::new(|_| println!("work"));

fn vector_table() -> u32 {
    // SAFETY: it only reads VTOR.
    unsafe { (0xe000_ed08_usize as *const u32).read_volatile() }
}

fn report(cx: &Context) {
    let index = THREADS.iter().position(|it| core::ptr::eq(it, cx.thread()));
    println!("{} at {}", index.unwrap(), cx.thread().priority().level());
    match index {
        Some(2) => SYSTEM_QUEUE.submit(&WORK).unwrap(),
        Some(1) => {
            THREADS[4].set_priority(Priority::MAX).unwrap();
            exit(0);
        }
        _ => {}
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let own_table = vector_table();
    emb::rtt::init!();
    for (thread, stack) in THREADS.iter().zip(&STACKS) {
        thread.start(stack, report).unwrap();
    }
    // A second core that `main` starts is given this table, and must not enter the kernel through it.
    assert_eq!(vector_table(), own_table);
    emb::run_without_sleep()
}
