//! Stands in for a debug probe: it saves the trace as `trace.bin`, and ends QEMU.

use emb::prelude::*;
use semihosting::io::Write;
use semihosting::{eprintln, fs::File, println, process};

static SAVER: Thread = Thread::new(Priority::new(0));
static STACK: Stack<1024> = Stack::new();

/// Runs the kernel for `duration` of the board's time.
pub fn run_for(duration: Duration) -> ! {
    let save = move |cx: &Context| {
        let mut file = File::create(c"trace.bin").unwrap();
        let end = Instant::now() + duration;
        while Instant::now() < end {
            cx.sleep(50.millis()).unwrap();
            emb::trace::flush();
            emb::rtt::drain(|byte| file.write_all(&[byte]).is_ok());
        }
        println!("saved trace.bin");
        process::exit(0);
    };
    SAVER.spawn(&STACK, save).unwrap();
    // QEMU's instruction clock loses ticks while the core sleeps.
    emb::run_without_sleep()
}

/// Prints why the firmware crashed, saves the record for `embdbg crash --record`, and fails.
pub fn fail() -> ! {
    emb::crash::last(|record| {
        let (summary, file) = (record.summary(), record.file().unwrap_or("?"));
        let kind = summary.kind().map_or("fault", |kind| kind.name());
        let message = record.message().unwrap_or_default();
        eprintln!("{kind} at {file}:{} {message}", summary.line);
        semihosting::fs::write(c"crash.bin", record.bytes())
    });
    process::exit(1)
}
