//! Keeps its own panic handler, HardFault handler, SysTick, defmt timestamp and critical section.
#![no_std]
#![no_main]

use core::panic::PanicInfo;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m_rt::{ExceptionFrame, exception};
use emb::prelude::*;
use emb_field_firmware::{HZ, argument, exit, println, save_trace, upload_crash};

type Clock = emb::time::SysTick<HZ, 1000>;
emb::clock!(Clock);

static MILLIS: AtomicU32 = AtomicU32::new(0);
defmt::timestamp!("{=u32:ms}", MILLIS.load(Relaxed));

static APP: Thread = Thread::new(Priority::new(3));
static STACK: Stack<1024> = Stack::new();
static DELAYED: Work = Work::new(|_| defmt::info!("at last"));

#[exception]
fn SysTick() {
    MILLIS.fetch_add(1, Relaxed);
    Clock::tick();
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    emb::fault::record_panic(info);
    println!("own panic handler: {}", info.message());
    cortex_m::asm::udf()
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    emb::fault::record_hard_fault(frame);
    println!("own HardFault handler");
    cortex_m::peripheral::SCB::sys_reset()
}

fn app(cx: &Context) {
    cx.sleep(10.millis()).unwrap();
    assert_eq!(
        u64::from(MILLIS.load(Relaxed)),
        (Instant::now() - Instant::BOOT).as_millis()
    );
    if argument("panic") {
        panic!("out of paper");
    } else if argument("hard-fault") {
        // SAFETY: none; it is an undefined instruction.
        unsafe { core::arch::asm!("udf #7") };
    } else if argument("blocking") {
        critical_section::with(|_| cx.sleep(1.millis())).unwrap();
    }
    emb::trace::critical(|_| {
        SYSTEM_QUEUE.submit(&DELAYED).unwrap();
        let start = Instant::now();
        while start.elapsed() < 500.micros() {}
    });
    save_trace(cx);
    exit(0);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    upload_crash();
    emb::rtt::init!(timestamp: off);
    APP.start(&STACK, app).unwrap();
    emb::run_without_sleep()
}
