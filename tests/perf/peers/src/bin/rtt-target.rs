//! A bare write of fixed-size words to an rtt-target channel, in a critical section.
#![no_std]
#![no_main]

use core::cell::RefCell;

use cortex_m::interrupt::{Mutex, free};
use rtt_target::UpChannel;

static CHANNEL: Mutex<RefCell<Option<UpChannel>>> = Mutex::new(RefCell::new(None));

#[inline(always)]
fn write<const WORDS: usize>(words: impl FnOnce(u32) -> [u32; WORDS]) {
    free(|section| {
        if let Some(channel) = &mut *CHANNEL.borrow(section).borrow_mut() {
            channel.write(
                words(emb_peers::timestamp())
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
        }
    });
}

struct Bare;

impl emb_peers::Peer for Bare {
    const CHANNEL: usize = 0;

    fn a(id: u32) {
        write(|now| [now, 1 | id << 8]);
    }

    fn b(id: u32, mask: u32, flag: bool) {
        write(|now| [now, 2 | id << 8 | u32::from(flag) << 31, mask]);
    }

    fn c(first: u32, second: u32, latency: u32) {
        write(|now| [now, 3 | first << 8, second, latency]);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    let channels = rtt_target::rtt_init! { up: { 0: { size: 4096 } } };
    free(|section| CHANNEL.borrow(section).replace(Some(channels.up.0)));
    emb_peers::measure::<Bare>()
}
