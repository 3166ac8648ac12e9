//! The three events of the benchmark, for any recorder that writes to RTT.
#![no_std]

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use emb_firmware::bench::{Row, calibrate};

// The kernel comes with the board support, but is never called.
emb_firmware::clock!();
emb_firmware::exit_on_panic!();

/// A recorder's three events.
pub trait Peer {
    /// The up channel that it writes to.
    const CHANNEL: usize;
    /// One small id.
    fn a(id: u32);
    /// An id, a bit mask and a flag.
    fn b(id: u32, mask: u32, flag: bool);
    /// Two objects and a latency.
    fn c(first: u32, second: u32, latency: u32);
}

unsafe extern "C" {
    /// Six words of header, and six for each channel.
    safe static _SEGGER_RTT: [[AtomicU32; 6]; 3];
}

/// The counter that our own recorder reads.
#[inline(always)]
pub fn timestamp() -> u32 {
    // SAFETY: it is the FPGA's counter on mps2-an385.
    unsafe { (0x4002_8018 as *const u32).read_volatile() }
}

/// Empties the peer's channel, as a probe would. Returns whether there was anything in it.
pub fn drain<P: Peer>() -> bool {
    let [.., write, read, _] = &_SEGGER_RTT[1 + P::CHANNEL];
    read.swap(write.load(Relaxed), Relaxed) != write.load(Relaxed)
}

/// Prints the peer's rows, and ends QEMU.
pub fn measure<P: Peer>() -> ! {
    let written = || assert!(drain::<P>(), "the peer dropped an event");
    drain::<P>();
    calibrate();
    Row::new("event_a", 0).measure_call(|id, (), (), ()| P::a(id), (5, (), (), ()), written);
    Row::new("event_b", 0).measure_call(
        |id, mask, flag, ()| P::b(id, mask, flag),
        (5, 0x10, true, ()),
        written,
    );
    Row::new("event_c", 0).measure_call(
        |a, b, latency, ()| P::c(a, b, latency),
        (300, 400, 1500, ()),
        written,
    );
    emb_firmware::exit(0)
}
