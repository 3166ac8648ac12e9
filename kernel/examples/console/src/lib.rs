//! Echoes a UART through an async driver, and counts its lines on the system queue.
#![no_std]
#![forbid(unsafe_code)]

use emb::prelude::*;
use embassy_time::{Duration, with_timeout};
use embedded_io_async::{Read, Write};

/// The thread that owns the UART.
pub static CONSOLE: Thread = Thread::new(Priority::new(3));
/// Its stack, which also holds the driver's buffers and futures.
pub static STACK: Stack<4096> = Stack::new();

static LINE: Work = Work::new(|_| defmt::info!("a line came in"));

/// The body of [`CONSOLE`]. It sleeps until the driver's interrupt or a timer wakes it.
pub fn serve(cx: &Context, mut uart: impl Read + Write) {
    if let Some(kind) = emb::crash::last(|record| record.summary().kind()).flatten() {
        defmt::warn!("the last run ended with: {=str}", kind.name());
    }
    while let Ok(result) = cx.block_on(echo(&mut uart), Forever) {
        if result.is_err() {
            defmt::warn!("the UART reported an error");
        }
    }
}

async fn echo<Uart: Read + Write>(uart: &mut Uart) -> Result<(), Uart::Error> {
    let mut buffer = [0; 16];
    let Ok(length) = with_timeout(Duration::from_secs(5), uart.read(&mut buffer)).await else {
        return uart.write_all(b"type something\r\n").await;
    };
    let bytes = &buffer[..length?];
    if bytes.contains(&b'\r') {
        // It fails only if the item is pending already.
        let _ = SYSTEM_QUEUE.submit(&LINE);
    }
    uart.write_all(bytes).await
}
