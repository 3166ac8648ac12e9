//! A healthy UART driver.
//!
//! The receive interrupt submits the driver's work item. Its handler parses frames and gives a
//! semaphore that is bound to the application's thread, whose one wait also covers commands and
//! errors. Slower work goes to a second queue.

use emb::prelude::*;

use crate::board::{Counter, Interrupt, UART0_LINE, noise, work_for};

struct Driver {
    rx_work: Work,
    idle_timeout: DelayedWork,
    frames: Semaphore,
    chunks: Counter,
    parsed: Counter,
}

static DRIVER: Driver = Driver {
    rx_work: Work::with(&DRIVER, parse_frames),
    idle_timeout: DelayedWork::new(end_burst),
    frames: Semaphore::new(0),
    chunks: Counter::new(),
    parsed: Counter::new(),
};
static UART0: Interrupt = Interrupt::new(UART0_LINE, 0, on_interrupt);
static WIRE: Timer = Timer::in_interrupt(send_chunk);

static APP: Thread = Thread::new(Priority::new(3));
static APP_STACK: Stack<1024> = Stack::new();
emb::bits! { FRAME_READY = 0, COMMAND = 1, RX_ERROR = 2 }

static STORAGE_QUEUE: WorkQueue = WorkQueue::new(Priority::new(2));
static STORAGE_STACK: Stack<1024> = Stack::new();
static CHECKSUM: Work = Work::new(checksum);
static STORE: Work = Work::new(store);
static FLUSH: DelayedWork = DelayedWork::new(flush);
static REPORT: DelayedWork = DelayedWork::new(report);

/// The tiny profile has no system queue, so there the driver brings its own.
mod driver_queue {
    use emb::{Priority, WorkQueue};

    #[allow(dead_code, reason = "the kernel's hides it in the base profile")]
    pub static SYSTEM_QUEUE: WorkQueue = WorkQueue::new(Priority::new(6));

    pub fn get() -> &'static WorkQueue {
        #[allow(unused_imports, reason = "it lacks the queue in the tiny profile")]
        use emb::prelude::*;
        &SYSTEM_QUEUE
    }
}

named! {
    DRIVER.rx_work, DRIVER.idle_timeout, DRIVER.frames, UART0, WIRE, APP, STORAGE_QUEUE,
    CHECKSUM, STORE, FLUSH, REPORT, FRAME_READY, COMMAND, RX_ERROR,
}

/// Starts the scenario.
pub fn start() -> emb::Result {
    DRIVER.chunks.reset();
    DRIVER.parsed.reset();
    if emb::config::TINY {
        static STACK: Stack<1024> = Stack::new();
        driver_queue::get().start(&STACK)?;
    }
    DRIVER.frames.bind(&APP, FRAME_READY)?;
    STORAGE_QUEUE.start(&STORAGE_STACK)?;
    APP.start(&APP_STACK, app)?;
    REPORT.schedule(&STORAGE_QUEUE, 500.millis())?;
    WIRE.start(1.millis())
}

/// The other end of the line, which sends in bursts.
fn send_chunk() {
    UART0.pend();
    let chunk = DRIVER.chunks.get();
    let pause = match noise(chunk, 4) {
        0 => 12_000 + noise(!chunk, 24_000),
        _ => 250 + noise(!chunk, 1_500),
    };
    let _ = WIRE.start(pause.micros());
}

/// The handler of the UART's receive interrupt.
pub fn on_interrupt() {
    work_for(4);
    if DRIVER.chunks.count() % 40 == 7 {
        let _ = APP.notify(RX_ERROR);
    }
    // If it is pending already, that run will see these bytes too.
    let _ = driver_queue::get().submit(&DRIVER.rx_work);
}

fn parse_frames(driver: &'static Driver, _: &Context) {
    let chunk = driver.parsed.count();
    work_for(30 + noise(chunk, 90));
    let _ = match chunk % 8 {
        0 => APP.notify(COMMAND),
        1 | 3 | 4 | 6 => driver.frames.give(),
        _ => Ok(()),
    };
    let _ = (driver.idle_timeout).reschedule(driver_queue::get(), 8.millis());
}

fn end_burst(_: &Context) {
    work_for(15);
}

fn app(cx: &Context) {
    log!(Info, "listening on UART0");
    loop {
        let Ok(got) = cx.wait_any(FRAME_READY | COMMAND | RX_ERROR, 100.millis()) else {
            log!(Warn, "the line is silent");
            continue;
        };
        while DRIVER.frames.try_take().is_ok() {
            handle_frame();
        }
        if got.contains(COMMAND) {
            work_for(220);
        }
        if got.contains(RX_ERROR) {
            log!(Warn, "parity error in chunk {}", DRIVER.chunks.get());
        }
    }
}

fn handle_frame() {
    let _span = emb::span!("handle_frame");
    work_for(80);
    let _ = STORAGE_QUEUE.submit(&CHECKSUM);
    let _ = STORAGE_QUEUE.submit(&STORE);
    // Unlike a reschedule, this keeps the first deadline, so steady traffic cannot put it off.
    let _ = FLUSH.schedule(&STORAGE_QUEUE, 50.millis());
    work_for(40);
}

fn checksum(_: &Context) {
    work_for(60);
}

fn store(_: &Context) {
    work_for(150 + noise(DRIVER.parsed.get(), 200));
}

fn flush(_: &Context) {
    work_for(900);
}

fn report(_: &Context) {
    let chunks = DRIVER.chunks.get();
    log!(Info, "{} chunks received", chunks);
    emb::value!("chunks", chunks.cast_signed());
    let _ = REPORT.schedule(&STORAGE_QUEUE, 500.millis());
}
