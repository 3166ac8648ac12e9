//! A handler waits for something that only a later item on its queue gives.
//!
//! Sending needs the radio to be awake. That works while `WAKE_RADIO` is submitted first, and stops
//! the queue for good the first time that an urgent packet jumps ahead of it.

use emb::prelude::*;

use crate::board::work_for;

static RADIO_QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static RADIO_STACK: Stack<1024> = Stack::new();
static SEND_PACKET: Work = Work::new(send_packet);
static WAKE_RADIO: Work = Work::new(wake_radio);
static READ_RSSI: Work = Work::new(read_rssi);
static RADIO_AWAKE: Semaphore = Semaphore::new(0);

static APP: Thread = Thread::new(Priority::new(5));
static APP_STACK: Stack<1024> = Stack::new();

named! { RADIO_QUEUE, SEND_PACKET, WAKE_RADIO, READ_RSSI, RADIO_AWAKE, APP }

/// Starts the scenario.
pub fn start() -> emb::Result {
    RADIO_QUEUE.start(&RADIO_STACK)?;
    APP.start(&APP_STACK, app)
}

fn app(cx: &Context) {
    for packet in (1..=u32::MAX).cycle() {
        let order = if packet == 5 {
            log!(Info, "packet {} is urgent, and goes first", packet);
            [&SEND_PACKET, &WAKE_RADIO, &READ_RSSI]
        } else {
            [&WAKE_RADIO, &SEND_PACKET, &READ_RSSI]
        };
        for work in order {
            let _ = RADIO_QUEUE.submit(work);
        }
        let _ = cx.sleep(50.millis());
    }
}

fn wake_radio(_: &Context) {
    work_for(150);
    let _ = RADIO_AWAKE.give();
}

fn send_packet(cx: &Context) {
    // The fault: the item that gives this may be behind this one.
    let _ = RADIO_AWAKE.take(cx, Forever);
    work_for(400);
}

fn read_rssi(_: &Context) {
    work_for(40);
}
