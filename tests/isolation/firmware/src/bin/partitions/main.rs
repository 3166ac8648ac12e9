//! The `partitions` scenario: four partitions, of which two misbehave and the others carry on.
//!
//! - `sensor` writes to `control`'s memory once a second. It is stopped, and restarted.
//! - `network` is flooded twice a second and runs out of budget. It also sends where it may not.
//! - `logger` has the lowest priority, and is late during a flood.
//! - `control` misses no deadline through all this.
#![no_std]
#![no_main]

use emb::prelude::*;

emb::system!();
emb::fault_handlers!();
emb_firmware::clock!();

static SUPERVISOR: Thread = Thread::new(Priority::new(9));
static SUPERVISOR_STACK: Stack<2048> = Stack::new();

/// Stands for code that takes this long. On QEMU an instruction takes 32 ns, and a turn is two.
fn work_for(micros: u32) {
    cortex_m::asm::delay(micros * 1000 / 64);
}

mod control {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use emb::{Deadline, prelude::*};

    const CYCLE: Deadline =
        Deadline::after(Duration::from_millis(1)).every(Duration::from_millis(10));
    pub static LOOP: Thread = Thread::new(Priority::new(7)).with_deadline(CYCLE);
    pub static STACK: Stack<1024> = Stack::new();
    pub static SETPOINTS: MessageQueue<u32, 2> = MessageQueue::new();
    pub static GAIN: AtomicU32 = AtomicU32::new(3);
    emb::bits! { pub READING = 0 }

    pub fn run(cx: &Context) {
        loop {
            if cx.wait_any(READING, NoWait).is_ok() {
                crate::work_for(100 * GAIN.load(Relaxed));
            }
            cx.next_period().unwrap();
        }
    }
}

mod sensor {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use emb::prelude::*;

    pub static SETUP: Thread = Thread::new(Priority::new(5));
    pub static SETUP_STACK: Stack<1024> = Stack::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(5));
    pub static QUEUE_STACK: Stack<1024> = Stack::new();
    pub static SAMPLER: Timer = Timer::new(sample);
    pub static READINGS: MessageQueue<u32, 4> = MessageQueue::new();
    static SAMPLES: AtomicU32 = AtomicU32::new(0);

    pub struct Adc {
        pub filter: Work,
        pub calibrate: Work,
    }

    pub static ADC: Adc = Adc {
        filter: Work::new(filter),
        calibrate: Work::new(calibrate),
    };

    pub fn set_up(_: &Context) {
        defmt::info!("sensor starts");
        SAMPLER.start_periodic(20.millis(), 20.millis()).unwrap();
    }

    fn sample(_: &Context) {
        if SAMPLES.fetch_add(1, Relaxed) == 49 {
            QUEUE.submit(&ADC.calibrate).unwrap();
        }
        QUEUE.submit(&ADC.filter).unwrap();
    }

    fn filter(_: &Context) {
        crate::work_for(150);
        crate::control::LOOP
            .notify(crate::control::READING)
            .unwrap();
        // A reading is dropped if the logger is behind.
        let _ = READINGS.try_send(SAMPLES.load(Relaxed));
    }

    fn calibrate(_: &Context) {
        crate::control::GAIN.store(40, Relaxed); // Not this partition's memory.
    }
}

mod network {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use emb::{Budget, Overrun, prelude::*};

    const AIRTIME: Budget = Budget::new(
        Duration::from_millis(4),
        Duration::from_millis(10),
        Overrun::Suspend,
    );
    pub static RADIO: Thread = Thread::new(Priority::new(4));
    pub static RADIO_STACK: Stack<1024> = Stack::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(3)).with_budget(AIRTIME);
    pub static QUEUE_STACK: Stack<1024> = Stack::new();
    pub static PARSE: Work = Work::new(parse);
    pub static REPLY: Work = Work::new(reply);
    static PACKETS: AtomicU32 = AtomicU32::new(0);

    pub fn listen(cx: &Context) {
        for round in 1u32.. {
            cx.sleep(50.millis()).unwrap();
            PACKETS.store(if round % 10 == 0 { 60 } else { 2 }, Relaxed);
            QUEUE.submit(&PARSE).unwrap();
            QUEUE.submit(&REPLY).unwrap();
        }
    }

    fn parse(_: &Context) {
        crate::work_for(100 * PACKETS.load(Relaxed));
    }

    fn reply(_: &Context) {
        if PACKETS.load(Relaxed) > 2 {
            // The description lets this partition look at the queue, and no more.
            let _ = crate::control::SETPOINTS.try_send(99);
        }
        crate::work_for(50);
    }
}

mod logger {
    use crate::sensor::READINGS;
    use emb::{Deadline, Error, prelude::*};

    const CYCLE: Deadline =
        Deadline::after(Duration::from_millis(2)).every(Duration::from_millis(5));
    pub static WRITER: Thread = Thread::new(Priority::new(2)).with_deadline(CYCLE);
    pub static STACK: Stack<1024> = Stack::new();

    pub fn run(cx: &Context) {
        loop {
            match READINGS.try_receive() {
                Ok(_) => crate::work_for(200),
                Err(Error::Stale) => reconnect(),
                Err(_) => {}
            }
            cx.next_period().unwrap();
        }
    }

    fn reconnect() {
        if emb::partition::renew(&READINGS).is_ok() {
            defmt::warn!("the sensor was restarted");
        }
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!(trace: emb_firmware::RING_BYTES);
    SUPERVISOR
        .start(&SUPERVISOR_STACK, emb::partition::supervise)
        .unwrap();
    emb::run_without_sleep()
}
