//! The machine's address space, through QEMU's qtest protocol, which does not stop the guest.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};

use crate::PATIENCE;

pub(crate) const AIRCR: u32 = 0xE000_ED0C;
pub(crate) const RESET_REQUEST: u32 = 0x05FA_0004;

#[derive(Clone)]
pub(crate) struct Bus(Arc<Mutex<BufReader<UnixStream>>>);

impl Bus {
    pub(crate) fn new(stream: UnixStream) -> Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(Arc::new(Mutex::new(BufReader::new(stream)))))
    }

    pub(crate) fn read(&self, address: u32, length: usize) -> Result<Vec<u8>> {
        if length == 0 {
            return Ok(Vec::new());
        }
        Ok(hex::decode(
            self.request(&format!("read {address:#x} {length}\n"))?,
        )?)
    }

    pub(crate) fn read_word(&self, address: u32) -> Result<u32> {
        Ok(u32::from_str_radix(
            &self.request(&format!("readl {address:#x}\n"))?,
            16,
        )?)
    }

    pub(crate) fn write(&self, address: u32, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.request(&format!(
                "write {address:#x} {} 0x{}\n",
                bytes.len(),
                hex::encode(bytes)
            ))?;
        }
        Ok(())
    }

    pub(crate) fn reset(&self) -> Result<()> {
        self.write(AIRCR, &RESET_REQUEST.to_le_bytes())?;
        // QEMU resets between two turns of its main loop, so the next answer comes after it.
        self.read_word(AIRCR).map(drop)
    }

    /// Returns the answer's hexadecimal digits, if it has any.
    fn request(&self, line: &str) -> Result<String> {
        let mut stream = self.0.lock().expect("nothing panics under this lock");
        stream
            .get_mut()
            .write_all(line.as_bytes())
            .context("QEMU has ended")?;
        let mut answer = String::new();
        stream
            .read_line(&mut answer)
            .context("QEMU does not answer")?;
        match answer.trim_end().strip_prefix("OK") {
            Some(value) => Ok(value.trim_start_matches(" 0x").to_owned()),
            None if answer.is_empty() => bail!("QEMU has ended"),
            None => bail!("QEMU answered {answer:?} to {line:?}"),
        }
    }
}
