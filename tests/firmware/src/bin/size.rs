//! The firmware that the size budgets are for: two threads that notify each other.
#![no_std]
#![no_main]

use emb::prelude::*;

emb::systick!(emb_firmware::HZ);

static PING: Thread = Thread::new(Priority::new(1));
static PONG: Thread = Thread::new(Priority::new(2));
static PING_STACK: Stack<512> = Stack::new();
static PONG_STACK: Stack<512> = Stack::new();
emb::bits! { BALL = 0 }

fn ping(cx: &Context) {
    loop {
        let _ = PONG.notify(BALL);
        let _ = cx.wait_any(BALL, Forever);
    }
}

fn pong(cx: &Context) {
    loop {
        let _ = cx.wait_any(BALL, Forever);
        let _ = PING.notify(BALL);
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    #[cfg(feature = "trace")]
    emb::rtt::init!(trace: 1024, log: off);
    let _ = PING.start(&PING_STACK, ping);
    let _ = PONG.start(&PONG_STACK, pong);
    emb::run()
}

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {
        cortex_m::asm::wfi();
    }
}
