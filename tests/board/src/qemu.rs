//! Starting QEMU.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::board::{OUTPUT_FILE, Process};
use crate::bus::Bus;
use crate::{Board, Image, Machine, Outcome, wait_for};

/// How the guest's time relates to the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Each instruction takes 2^`shift` ns and idle time is skipped. Runs repeat exactly, and
    /// outrun real time.
    Exact {
        /// 5 suits most firmware; the benchmarks use 6.
        shift: u8,
    },
    /// Each instruction takes 32 ns, and the guest is held back to real time.
    Live,
    /// The guest's clock is the host's, so a busy host shows as latency.
    Free,
}

/// A run of QEMU, yet to start.
#[derive(Clone, Debug)]
pub struct Qemu {
    machine: Machine,
    elf: Option<PathBuf>,
    timing: Option<Timing>,
    paused: bool,
    serial: String,
    arguments: Vec<OsString>,
}

impl Qemu {
    /// Runs `image`. QEMU loads it again at every reset, and leaves the rest of RAM as it was.
    pub fn new(image: &Image) -> Self {
        Self {
            elf: Some(image.elf.clone()),
            paused: false,
            ..Self::blank(image.machine)
        }
    }

    /// A machine with nothing in its flash, paused until a debugger has put something there.
    pub fn blank(machine: Machine) -> Self {
        let serial = "null".to_owned();
        Self {
            machine,
            elf: None,
            timing: None,
            paused: true,
            serial,
            arguments: Vec::new(),
        }
    }

    /// The default is `Exact { shift: 5 }` for [`Qemu::run`], and `Live` for [`Qemu::start`].
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = Some(timing);
        self
    }

    /// Waits at the reset vector until GDB or the virtual probe resumes the core.
    pub fn paused(mut self) -> Self {
        self.paused = true;
        self
    }

    /// Connects the first UART to a QEMU character device, such as `pty` or `file:uart.bin`.
    pub fn serial(mut self, device: &str) -> Self {
        self.serial = device.to_owned();
        self
    }

    /// Adds to QEMU's command line.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Runs the firmware to its semihosting exit. Taking longer than `timeout` is an error.
    pub fn run(mut self, timeout: Duration) -> Result<Outcome> {
        self.timing.get_or_insert(Timing::Exact { shift: 5 });
        self.start()?.wait_for_exit(timeout)
    }

    /// Starts the firmware and leaves it running.
    pub fn start(self) -> Result<Board> {
        let directory = tempfile::Builder::new().prefix("emb-board-").tempdir()?;
        let qtest = UnixListener::bind(directory.path().join("qtest"))?;
        qtest.set_nonblocking(true)?;
        // QEMU inherits the listening socket, so no other test can take the port in between.
        let gdb = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let gdb_address = gdb.local_addr()?;
        let output = File::create(directory.path().join(OUTPUT_FILE))?;

        let mut command = self.command();
        command.current_dir(directory.path());
        command
            .stdin(OwnedFd::from(gdb))
            .stdout(output.try_clone()?)
            .stderr(output);
        let mut process = Process::spawn(command, directory)
            .context("cannot start qemu-system-arm; tests/run installs it")?;

        let stream = wait_for("QEMU to start", || {
            let exited = process.exit_code()?.is_some();
            match qtest.accept() {
                Ok((stream, _)) => Ok(Some(stream)),
                Err(_) if exited => bail!("QEMU did not start:\n{}", process.output()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
                Err(error) => Err(error.into()),
            }
        })?;
        Ok(Board::new(
            process,
            self.machine,
            Bus::new(stream)?,
            gdb_address,
            self.paused,
        ))
    }

    fn command(&self) -> Command {
        let mut command = Command::new("qemu-system-arm");
        command.args(["-machine", self.machine.name(), "-accel", "tcg"]);
        command.args([
            "-display",
            "none",
            "-monitor",
            "none",
            "-serial",
            &self.serial,
        ]);
        command.args([
            "-semihosting-config",
            "enable=on,target=native,userspace=on",
        ]);
        command.args(["-qtest", "unix:qtest", "-qtest-log", "none"]);
        command.args([
            "-chardev",
            "socket,id=gdb,fd=0,server=on,wait=off,nodelay=on",
        ]);
        command.args(["-gdb", "chardev:gdb"]);
        match self.timing.unwrap_or(Timing::Live) {
            Timing::Exact { shift } => {
                command.args(["-icount", &format!("shift={shift},sleep=off")])
            }
            Timing::Live => command.args(["-icount", "shift=5,align=on"]),
            Timing::Free => &mut command,
        };
        if let Some(elf) = &self.elf {
            command.arg("-kernel").arg(elf);
        }
        command
            .args(self.paused.then_some("-S"))
            .args(&self.arguments);
        command
    }
}
