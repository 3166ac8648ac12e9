//! A timeout bit, set just after a wake, satisfies the next wait.
//!
//! Every eighth transfer ends just before its timeout. The timer fires while the client handles the
//! data, before it is stopped, and the next transfer seems to time out at once.

use emb::prelude::*;

use crate::board::{DMA_LINE, Interrupt, noise, work_for};

static CLIENT: Thread = Thread::new(Priority::new(3));
static CLIENT_STACK: Stack<1024> = Stack::new();
static WATCHDOG: Timer = Timer::in_interrupt(time_out);
static DEVICE: Timer = Timer::in_interrupt(|| DMA.pend());
static DMA: Interrupt = Interrupt::new(DMA_LINE, 0, on_interrupt);
emb::bits! { DONE = 0, TIMED_OUT = 1 }

named! { CLIENT, WATCHDOG, DEVICE, DMA, DONE, TIMED_OUT }

/// Starts the scenario.
pub fn start() -> emb::Result {
    CLIENT.start(&CLIENT_STACK, client)
}

/// The handler of the interrupt that ends a transfer.
pub fn on_interrupt() {
    work_for(3);
    let _ = CLIENT.notify(DONE);
}

fn time_out() {
    let _ = CLIENT.notify(TIMED_OUT);
}

fn client(cx: &Context) {
    for transfer in (1..=u32::MAX).cycle() {
        let takes = match transfer % 8 {
            0 => 4_800,
            _ => 1_000 + noise(transfer, 2_000),
        };
        let _ = WATCHDOG.start(5.millis());
        let _ = DEVICE.start(takes.micros());
        if cx.wait_any(DONE | TIMED_OUT, Forever) == Ok(DONE) {
            work_for(400);
        } else {
            log!(Warn, "transfer {} timed out", transfer);
            DEVICE.stop();
        }
        // The fault: the timer may have fired by now, and nothing clears its bit.
        WATCHDOG.stop();
        let _ = cx.sleep(20.millis());
    }
}
