//! A parser runs away, and its budget keeps the control loop below it on time.
//!
//! Twice a second a malformed frame takes the parser 7 ms. It gets 2 ms in every 10, so only the
//! work behind it on its own queue is late.

use emb::prelude::*;
use emb::{Budget, Deadline, Overrun};

use crate::board::{Counter, Interrupt, UART0_LINE, noise, work_for};

const PERIOD: Duration = Duration::from_millis(10);
const FIFTH: Budget = Budget::new(Duration::from_millis(2), PERIOD, Overrun::Suspend);
const CYCLE: Deadline = Deadline::after(Duration::from_millis(4)).every(PERIOD);

static LINK_QUEUE: WorkQueue = WorkQueue::new(Priority::new(6)).with_budget(FIFTH);
static LINK_STACK: Stack<1024> = Stack::new();
static PARSE: Work = Work::new(parse);
static ACKNOWLEDGE: Work = Work::new(|_| work_for(40));

static CONTROL: Thread = Thread::new(Priority::new(4)).with_deadline(CYCLE);
static CONTROL_STACK: Stack<1024> = Stack::new();

static UART0: Interrupt = Interrupt::new(UART0_LINE, 0, on_interrupt);
static SENDER: Timer = Timer::in_interrupt(|| UART0.pend());
static FRAMES: Counter = Counter::new();

named! { LINK_QUEUE, PARSE, ACKNOWLEDGE, CONTROL, UART0, SENDER }

/// Starts the scenario.
pub fn start() -> emb::Result {
    FRAMES.reset();
    LINK_QUEUE.start(&LINK_STACK)?;
    CONTROL.start(&CONTROL_STACK, control)?;
    SENDER.start_periodic(49.millis(), 50.millis())
}

fn on_interrupt() {
    work_for(5);
    let _ = LINK_QUEUE.submit(&PARSE);
    let _ = LINK_QUEUE.submit(&ACKNOWLEDGE);
}

fn parse(_: &Context) {
    let frame = FRAMES.count();
    if frame % 10 == 3 {
        log!(Warn, "frame {} has no end; searching for the next", frame);
        work_for(7_000);
    } else {
        work_for(200 + noise(frame, 100));
    }
}

fn control(cx: &Context) {
    loop {
        work_for(900);
        if cx.next_period().is_err() {
            return;
        }
    }
}
