//! A debug probe made of software, which unmodified probe-rs and OpenOCD attach to.
//!
//! ```text
//! probe-rs -> glasgow (SWD) --+                 +-> bus: memory, through qtest
//!                             +-> dap -> chip --+
//! OpenOCD  -> jtag -----------+                 +-> core: halting debug, through the GDB stub
//! ```

mod chip;
mod core;
mod dap;
mod glasgow;
mod jtag;

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

pub(crate) use chip::Chip;

/// How often a quiet connection checks whether it should end.
const TICK: Duration = Duration::from_millis(20);

/// Something that goes wrong between a host and a chip. A count is of round trips;
/// [`VirtualProbe::heal`] ends a fault early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// RAM reads as zeros and ignores writes, as on a sleeping chip.
    ZeroReads(u32),
    /// RAM reads as it was when this fault was injected, for its first 64 KiB, and ignores writes.
    OldReads(u32),
    /// The access port answers WAIT.
    Wait(u32),
    /// The access port answers FAULT, and its sticky error flag stays set until cleared.
    BusFault(u32),
    /// The cable is pulled: the connection breaks, and new ones fail until healed.
    Disconnect,
    /// A warm reset.
    Reset,
    /// A reset after which the firmware does not start until healed, so that the last run's RTT
    /// block is still in RAM.
    StaleBlock,
    /// Writes this value to the read offset of every RTT up channel.
    WildReadOffset(u32),
    /// Every round trip takes this much longer, until healed.
    Delay(Duration),
}

/// Something that a host did, which a target or its user could notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// A host connected.
    Connected,
    /// A host went away.
    Disconnected,
    /// The core entered debug state.
    Halted,
    /// The core executed one instruction.
    Stepped,
    /// The core left debug state.
    Resumed,
    /// The host reset the chip.
    Reset,
    /// The host wrote to a register of the core or of a peripheral.
    RegisterWrite {
        /// The register.
        address: u32,
        /// What was written.
        value: u32,
    },
}

/// What hosts have done through a probe.
#[derive(Clone, Debug, Default)]
pub struct Log {
    /// In order. It stops growing at 100,000 entries.
    pub activity: Vec<Activity>,
    /// Requests that a host waited on.
    pub round_trips: u64,
}

impl Log {
    /// Whether hosts touched nothing but memory: no halt, no reset and no register write.
    pub fn left_undisturbed(&self) -> bool {
        self.activity
            .iter()
            .all(|entry| matches!(entry, Activity::Connected | Activity::Disconnected))
    }

    fn record(&mut self, activity: Activity) {
        if self.activity.len() < 100_000 {
            self.activity.push(activity);
        }
    }
}

struct Shared {
    chip: Mutex<Chip>,
    stopping: AtomicBool,
}

impl Shared {
    fn chip(&self) -> MutexGuard<'_, Chip> {
        self.chip.lock().expect("the probe does not panic")
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Waits for bytes from the host. Zero means that the connection is over.
    fn receive(&self, stream: &mut UnixStream, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_stopping() && !self.chip().faults.unplugged {
            match io::Read::read(stream, buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
        Ok(0)
    }
}

/// A probe attached to a [`Board`](crate::Board). Like a USB probe, it serves one host at a time.
pub struct VirtualProbe {
    shared: Arc<Shared>,
    servers: Vec<(PathBuf, JoinHandle<()>)>,
}

impl VirtualProbe {
    pub(crate) fn listen(chip: Chip, socket: &Path) -> Result<Self> {
        let shared = Arc::new(Shared {
            chip: Mutex::new(chip),
            stopping: AtomicBool::new(false),
        });
        let mut probe = Self {
            shared,
            servers: Vec::new(),
        };
        probe.serve(socket, glasgow::serve)?;
        Ok(probe)
    }

    /// The value for `--probe`.
    pub fn selector(&self) -> String {
        format!("20b7:9db1:unix:{}", self.servers[0].0.display())
    }

    /// Also serves OpenOCD's `remote_bitbang` adapter, and returns the commands that attach to it.
    pub fn openocd_commands(&mut self) -> Result<String> {
        let socket = self.servers[0].0.with_extension("jtag");
        self.serve(&socket, jtag::serve)?;
        Ok(format!(
            "adapter driver remote_bitbang; remote_bitbang port 0; remote_bitbang host {}; \
             transport select jtag; jtag newtap board cpu -irlen 4 -expected-id {:#x}; \
             dap create board.dap -chain-position board.cpu; \
             target create board.cpu cortex_m -dap board.dap",
            socket.display(),
            jtag::IDCODE
        ))
    }

    /// Makes something go wrong, from the next round trip on.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.shared.chip().inject(fault)
    }

    /// Ends every fault.
    pub fn heal(&self) -> Result<()> {
        self.shared.chip().heal()
    }

    /// Whether a counted fault has round trips left to spoil.
    pub fn is_faulty(&self) -> bool {
        self.shared.chip().faults.counted.is_some()
    }

    /// Halts the core as a breakpoint or a second debugger would. This is not logged.
    pub fn halt(&self) -> Result<()> {
        self.shared.chip().core.halt()
    }

    /// Resumes the core. This is not logged.
    pub fn resume(&self) -> Result<()> {
        self.shared.chip().core.resume()
    }

    /// What hosts have done so far.
    pub fn log(&self) -> Log {
        self.shared.chip().log.clone()
    }

    fn serve(&mut self, socket: &Path, serve: fn(&Shared, UnixStream) -> Result<()>) -> Result<()> {
        let socket = std::path::absolute(socket)?;
        let is_socket = socket
            .metadata()
            .is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(&socket).is_err() {
            // Left by a board that was killed.
            std::fs::remove_file(&socket)?;
        }
        let listener = UnixListener::bind(&socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        let shared = Arc::clone(&self.shared);
        let server = thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.is_stopping() {
                    break;
                }
                shared.chip().log.record(Activity::Connected);
                if stream.set_read_timeout(Some(TICK)).is_ok() {
                    // The host sees a broken connection, which is all that a real probe shows.
                    let _ = serve(&shared, stream);
                }
                shared.chip().log.record(Activity::Disconnected);
            }
        });
        self.servers.push((socket, server));
        Ok(())
    }
}

impl Drop for VirtualProbe {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        for (socket, server) in self.servers.drain(..) {
            // The connection wakes the listener. It fails if the socket went with its board.
            if UnixStream::connect(&socket).is_ok() {
                let _ = server.join();
                let _ = std::fs::remove_file(socket);
            }
        }
    }
}
