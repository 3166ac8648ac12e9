//! A handler faults while items are pending.
//!
//! The sixth packet has a type that the table of lengths lacks, and the handler that looks it up panics.

use emb::prelude::*;

use crate::board::{Counter, Interrupt, UART0_LINE, work_for};

const LENGTH_BY_TYPE: [u32; 4] = [8, 16, 32, 64];

static PACKET_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static PACKET_STACK: Stack<2048> = Stack::new();
static DECODE: Work = Work::new(decode);
static ACKNOWLEDGE: Work = Work::new(acknowledge);
static BLINK: Work = Work::new(blink);

static UART0: Interrupt = Interrupt::new(UART0_LINE, 0, on_interrupt);
static WIRE: Timer = Timer::in_interrupt(|| UART0.pend());
static PACKETS: Counter = Counter::new();

named! { PACKET_QUEUE, DECODE, ACKNOWLEDGE, BLINK, UART0, WIRE }

/// Starts the scenario.
pub fn start() -> emb::Result {
    PACKETS.reset();
    PACKET_QUEUE.start(&PACKET_STACK)?;
    WIRE.start_periodic(100.millis(), 100.millis())
}

/// The handler of the interrupt for each packet.
pub fn on_interrupt() {
    PACKETS.count();
    for work in [&DECODE, &ACKNOWLEDGE, &BLINK] {
        let _ = PACKET_QUEUE.submit(work);
    }
}

fn decode(_: &Context) {
    let packet = PACKETS.get();
    let packet_type = if packet == 6 { 9 } else { packet % 4 };
    log!(Info, "packet {} has type {}", packet, packet_type);
    work_for(20);
    // The fault: the type comes from the wire, and is not checked.
    work_for(LENGTH_BY_TYPE[packet_type as usize]);
}

fn acknowledge(_: &Context) {
    work_for(60);
}

fn blink(_: &Context) {
    work_for(10);
}
