//! The least that shows a port alive: an interrupt, a work item, a binding and a timeout.
#![no_std]
#![no_main]

use emb::prelude::*;
use emb_firmware::{exit, interrupt, println};

emb_firmware::clock!();
emb_firmware::exit_on_panic!();

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<1024> = Stack::new();
static FRAMES: Semaphore = Semaphore::new(0);
static RX_WORK: Work = Work::new(|_| FRAMES.give().unwrap());
emb::bits! { FRAME_READY = 0 }

#[emb::interrupt]
fn UART0() {
    SYSTEM_QUEUE.submit(&RX_WORK).unwrap();
}

fn app(cx: &Context) {
    FRAMES.bind(&APP, FRAME_READY).unwrap();
    for frame in 0..50 {
        interrupt::UART0.pend();
        assert_eq!(cx.wait_any(FRAME_READY, 1.millis()), Ok(FRAME_READY));
        FRAMES.try_take().unwrap();
        let before = Instant::now();
        assert!(cx.wait_any(FRAME_READY, 5.millis()).is_err());
        assert!(before.elapsed() >= 5.millis() && before.elapsed() < 6.millis());
        defmt::info!("frame {}", frame);
    }
    println!("ok");
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    emb::rtt::init!();
    interrupt::UART0.enable();
    APP.start(&APP_STACK, app).unwrap();
    emb::run_without_sleep()
}
