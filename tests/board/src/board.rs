//! A running machine.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::bus::Bus;
use crate::probe::Chip;
use crate::{Machine, VirtualProbe, wait_for};

pub(crate) const OUTPUT_FILE: &str = "output";

/// How a firmware ended.
#[derive(Debug)]
pub struct Outcome {
    /// QEMU's exit status: 0 for a semihosting success, and -1 if a signal ended it, as on lockup.
    pub code: i32,
    /// The semihosting console, and anything that QEMU had to say.
    pub output: String,
    directory: TempDir,
}

impl Outcome {
    /// The contents of a file that the firmware wrote through semihosting.
    pub fn file(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.directory.path().join(name))
    }
}

/// QEMU, and a shell that ends it if this process dies without running destructors.
pub(crate) struct Process {
    qemu: Child,
    guard: Child,
    directory: Option<TempDir>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, directory: TempDir) -> io::Result<Self> {
        let mut qemu = command.spawn()?;
        let guard = Command::new("sh")
            .args([
                "-c",
                r#"trap '' INT TERM HUP; read _; kill -9 "$0"; rm -rf "$1""#,
            ])
            .arg(qemu.id().to_string())
            .arg(directory.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .inspect_err(|_| drop(qemu.kill()))?;
        Ok(Self {
            qemu,
            guard,
            directory: Some(directory),
        })
    }

    pub(crate) fn exit_code(&mut self) -> io::Result<Option<i32>> {
        let Some(status) = self.qemu.try_wait()? else {
            return Ok(None);
        };
        // The process id is free for reuse now.
        self.guard.kill()?;
        Ok(Some(status.code().unwrap_or(-1)))
    }

    fn directory(&self) -> &Path {
        self.directory
            .as_ref()
            .expect("taken only as the board ends")
            .path()
    }

    pub(crate) fn output(&self) -> String {
        let bytes = fs::read(self.directory().join(OUTPUT_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .split_inclusive('\n')
            .filter(|line| !is_qemu_chatter(line))
            .collect()
    }
}

fn is_qemu_chatter(line: &str) -> bool {
    ["Warning: The guest is now late", "Timer with period zero"]
        .iter()
        .any(|start| line.starts_with(start))
        || line.contains("warning: icount sleep disabled")
}

impl Drop for Process {
    fn drop(&mut self) {
        for child in [&mut self.guard, &mut self.qemu] {
            // Failure means that it has ended already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Firmware running on QEMU. Dropping it ends QEMU.
pub struct Board {
    process: Mutex<Process>,
    directory: Box<Path>,
    machine: Machine,
    bus: Bus,
    gdb_address: SocketAddr,
    started_paused: bool,
}

impl Board {
    pub(crate) fn new(
        process: Process,
        machine: Machine,
        bus: Bus,
        gdb_address: SocketAddr,
        started_paused: bool,
    ) -> Self {
        let directory = process.directory().into();
        Self {
            process: Mutex::new(process),
            directory,
            machine,
            bus,
            gdb_address,
            started_paused,
        }
    }

    /// The name to give probe-rs.
    pub fn chip(&self) -> &'static str {
        self.machine.chip()
    }

    /// QEMU's GDB stub. It serves one client, and connecting halts the core. The virtual probe
    /// becomes that client when it is first asked to halt.
    pub fn gdb_address(&self) -> SocketAddr {
        self.gdb_address
    }

    /// QEMU's working directory, which holds the files written through semihosting. It is removed
    /// with the board, so it suits a test's own files too.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Attaches a virtual probe.
    pub fn probe(&self) -> Result<VirtualProbe> {
        self.probe_at(&self.directory.join("probe"))
    }

    /// Attaches a virtual probe that listens on `socket`.
    pub fn probe_at(&self, socket: &Path) -> Result<VirtualProbe> {
        let chip = Chip::new(
            self.machine,
            self.bus.clone(),
            self.gdb_address,
            self.started_paused,
        );
        VirtualProbe::listen(chip, socket)
    }

    /// Reads memory without halting the core.
    pub fn read(&self, address: u32, length: usize) -> Result<Vec<u8>> {
        self.bus.read(address, length)
    }

    /// Reads one word without halting the core.
    pub fn read_word(&self, address: u32) -> Result<u32> {
        self.bus.read_word(address)
    }

    /// Writes memory without halting the core.
    pub fn write(&self, address: u32, bytes: &[u8]) -> Result<()> {
        self.bus.write(address, bytes)
    }

    /// A warm reset, as from a watchdog: RAM keeps its contents.
    pub fn reset(&self) -> Result<()> {
        self.bus.reset()
    }

    /// The semihosting console so far.
    pub fn output(&self) -> String {
        self.process().output()
    }

    /// QEMU's exit status, once it has ended.
    pub fn exit_code(&self) -> Result<Option<i32>> {
        Ok(self.process().exit_code()?)
    }

    /// Waits until the console holds `text`, and returns all of the console.
    pub fn wait_for_output(&self, text: &str) -> Result<String> {
        wait_for(&format!("the firmware to print {text:?}"), || {
            let exited = self.exit_code()?.is_some();
            let output = self.output();
            let found = output.contains(text);
            ensure!(
                found || !exited,
                "the firmware ended without printing {text:?}:\n{output}"
            );
            Ok(found.then_some(output))
        })
    }

    /// Waits for the firmware's semihosting exit.
    pub fn wait_for_exit(self, timeout: Duration) -> Result<Outcome> {
        let start = Instant::now();
        let mut process = self.process();
        loop {
            if let Some(code) = process.exit_code()? {
                let output = process.output();
                let directory = process.directory.take().expect("a board ends once");
                return Ok(Outcome {
                    code,
                    output,
                    directory,
                });
            }
            if start.elapsed() > timeout {
                bail!(
                    "the firmware did not end within {timeout:?}:\n{}",
                    process.output()
                );
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn process(&self) -> std::sync::MutexGuard<'_, Process> {
        self.process.lock().expect("nothing panics under this lock")
    }
}
