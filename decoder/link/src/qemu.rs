//! A board that QEMU emulates. Its memory is read through the qtest protocol, which does not stop it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::symbols::printable;

use crate::{LinkError, Target};

const PROGRAM: &str = "qemu-system-arm";
const PATIENCE: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(5);
/// Each instruction takes 32 ns, so a busy host does not show as latency; and no faster than real time.
const TIMING: &str = "shift=5,align=on";

/// A running QEMU. Dropping it ends that.
pub(crate) struct Qemu {
    bus: BufReader<TcpStream>,
    process: Process,
}

struct Process {
    child: Child,
    /// Gives the last error that QEMU printed, once it has ended.
    complaint: Option<JoinHandle<Option<String>>>,
}

impl Qemu {
    /// Starts `elf` on `machine`. Semihosting, which would open the host's files to it, is off.
    pub fn start(machine: &str, elf: &Path, arguments: &[OsString]) -> Result<Self, LinkError> {
        let failed = |error| LinkError::because("cannot talk to QEMU", &error, "Try again.");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let qtest = format!("tcp:{},nodelay=on", listener.local_addr().map_err(failed)?);
        let mut command = Command::new(PROGRAM);
        command.args(["-machine", machine, "-accel", "tcg", "-icount", TIMING]);
        command.args(["-display", "none", "-qtest", &qtest, "-qtest-log", "none"]);
        let mut process = Process::spawn(command.arg("-kernel").arg(elf).args(arguments))?;

        let deadline = Instant::now() + PATIENCE;
        let stream = loop {
            match listener.accept() {
                Ok((stream, _)) => break stream,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failed(error)),
                Err(_) if process.has_ended() || Instant::now() > deadline => {
                    return Err(process.failure());
                }
                Err(_) => std::thread::sleep(START_POLL),
            }
        };
        (stream.set_nonblocking(false))
            .and_then(|()| stream.set_nodelay(true))
            .and_then(|()| stream.set_read_timeout(Some(PATIENCE)))
            .map_err(failed)?;
        let bus = BufReader::new(stream);
        let mut qemu = Self { bus, process };
        // QEMU connects before it has looked at all its options.
        match qemu.request("endianness") {
            Ok(_) => Ok(qemu),
            Err(_) => Err(qemu.process.failure()),
        }
    }

    /// Why QEMU has ended, if it has.
    pub fn cause_of_end(&mut self) -> Option<String> {
        let complaint = self
            .process
            .has_ended()
            .then(|| self.process.last_words())?;
        // With semihosting off, a call is a fault. From a fault handler, that locks the core up.
        Some(match complaint.contains("Lockup") {
            true => {
                "The core locked up, which ends QEMU. If the firmware uses semihosting, build it \
                     without (the template's feature `live`), or add `-- -semihosting`."
                    .into()
            }
            false => format!("QEMU has ended: {complaint}."),
        })
    }

    /// Returns what follows the answer's `OK`.
    fn request(&mut self, line: &str) -> Result<String, MemoryError> {
        let lost = |error: io::Error| MemoryError::Link(format!("QEMU does not answer: {error}"));
        let (request, mut answer) = (format!("{line}\n"), String::new());
        (self.bus.get_mut().write_all(request.as_bytes())).map_err(lost)?;
        self.bus.read_line(&mut answer).map_err(lost)?;
        match answer.trim_end().strip_prefix("OK") {
            Some(value) => Ok(value.trim_start_matches(" 0x").into()),
            None => Err(MemoryError::Link("QEMU has ended".into())),
        }
    }
}

impl Memory for Qemu {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        if length == 0 {
            return Ok(());
        }
        let digits = self.request(&format!("read {address:#x} {length}"))?;
        hex::decode_to_slice(digits, bytes).map_err(|_| MemoryError::Unreadable { address, length })
    }
}

impl Target for Qemu {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        if !bytes.is_empty() {
            let (length, digits) = (bytes.len(), hex::encode(bytes));
            self.request(&format!("write {address:#x} {length} 0x{digits}"))?;
        }
        Ok(())
    }
}

impl Process {
    fn spawn(command: &mut Command) -> Result<Self, LinkError> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().map_err(|error| {
            let advice = "Install QEMU's Arm system emulator, and put it on the PATH.";
            LinkError::because(format_args!("cannot start {PROGRAM}"), &error, advice)
        })?;
        let complaint = child.stderr.take().map(|errors| {
            std::thread::spawn(|| {
                let lines = BufReader::new(errors).split(b'\n').map_while(Result::ok);
                let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
                lines.filter(|line| line.starts_with("qemu")).last()
            })
        });
        Ok(Self { child, complaint })
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn end(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn last_words(&mut self) -> String {
        self.end();
        let complaint = self.complaint.take().and_then(|thread| thread.join().ok()?);
        complaint.map_or("it gave no reason".into(), |line| printable(&line).into())
    }

    fn failure(&mut self) -> LinkError {
        LinkError::new(
            format!("QEMU did not start: {}", self.last_words()),
            format!(
                "Check that the ELF is for that machine; `{PROGRAM} -machine help` lists them."
            ),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
