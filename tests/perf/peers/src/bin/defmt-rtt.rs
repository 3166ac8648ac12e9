//! defmt over defmt-rtt, with default settings.
#![no_std]
#![no_main]

use defmt_rtt as _;

defmt::timestamp!("{=u32}", emb_peers::timestamp());

struct Defmt;

impl emb_peers::Peer for Defmt {
    const CHANNEL: usize = 0;

    fn a(id: u32) {
        defmt::info!("a {=u8}", id as u8);
    }

    fn b(id: u32, mask: u32, flag: bool) {
        defmt::info!("b {=u8} {=u32} {=bool}", id as u8, mask, flag);
    }

    fn c(first: u32, second: u32, latency: u32) {
        defmt::info!("c {=u32} {=u32} {=u32}", first, second, latency);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb_peers::measure::<Defmt>()
}
