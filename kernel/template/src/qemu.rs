//! Stands in for a debug probe: it saves the trace as `trace.bin`, and ends QEMU.
//! With the feature `live`, embtop is the probe, and this does neither.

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
            cx.sleep(25.millis()).unwrap();
            emb::trace::flush();
            while !save_piece(&mut file) {}
        }
        println!("saved trace.bin");
        process::exit(0);
    };
    if !cfg!(feature = "live") {
        SAVER.spawn(&STACK, save).unwrap();
    }
    // QEMU's instruction clock loses ticks while the core sleeps.
    emb::run_without_sleep()
}

/// Returns whether that was the last of the trace so far.
fn save_piece(file: &mut File) -> bool {
    let (mut piece, mut length) = ([0; 256], 0);
    let is_last = emb::rtt::drain(|byte| {
        let has_room = length < piece.len();
        if has_room {
            piece[length] = byte;
            length += 1;
        }
        has_room
    });
    file.write_all(&piece[..length]).unwrap();
    is_last
}

/// Prints why the firmware crashed, saves the record for `embdbg crash --record`, and fails.
pub fn fail() -> ! {
    if cfg!(feature = "live") {
        emb::fault::halt();
    }
    emb::crash::last(|record| {
        let (summary, file) = (record.summary(), record.file().unwrap_or("?"));
        let kind = summary.kind().map_or("fault", |kind| kind.name());
        let message = record.message().unwrap_or_default();
        eprintln!("{kind} at {file}:{} {message}", summary.line);
        eprintln!("For the whole story: embdbg crash ELF --record crash.bin");
        semihosting::fs::write(c"crash.bin", record.bytes())
    });
    process::exit(1)
}
