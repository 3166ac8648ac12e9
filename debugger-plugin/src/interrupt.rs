//! Ctrl-C, which must not leave the target halted or with our breakpoints in it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use emb_decoder::elf::Registers;
use emb_decoder::memory::{Memory, MemoryError};

use crate::debuggee::Debuggee;

/// How long a probe or server that does not answer can delay the end.
const GRACE: Duration = Duration::from_secs(3);
/// What a shell reports for a program that SIGINT ended.
const STATUS: i32 = 130;

static ASKED: AtomicBool = AtomicBool::new(false);

/// From now on, a signal asks the program to end instead of ending it.
pub fn defer() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        ASKED.store(true, Ordering::Relaxed);
        std::thread::sleep(GRACE);
        std::process::exit(STATUS);
    })?)
}

/// Whether it has been asked to end.
pub fn is_asked() -> bool {
    ASKED.load(Ordering::Relaxed)
}

/// A live target whose reads fail once the program is asked to end.
pub(crate) struct Interruptible<'a>(pub &'a mut dyn Debuggee);

impl Memory for Interruptible<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        match is_asked() {
            true => Err(MemoryError::Link("interrupted".into())),
            false => self.0.read(address, bytes),
        }
    }
}

impl Debuggee for Interruptible<'_> {
    fn registers(&mut self) -> Result<Option<Registers>> {
        self.0.registers()
    }

    fn has_been_reset(&mut self) -> bool {
        self.0.has_been_reset()
    }
}
