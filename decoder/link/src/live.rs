//! A link to a running target, kept up by a thread of its own so that nothing delays its polling.

mod kernel;
mod memory;
mod pace;
mod remote;
mod server;
mod status;
mod stream;
mod watch;

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_trace_format::Classes;

pub use remote::Remote;
pub use status::{Condition, Status};
pub use watch::Watcher;

use crate::{FlashProgress, LinkError, ProbeArgs, Startup};

/// Inputs that may wait for the consumer. Past this the link waits, and the target counts drops.
const QUEUE_LENGTH: usize = 4096;
/// How often the decoder is told the host's time, while data flows.
const HOST_TIME_PERIOD: Duration = Duration::from_millis(100);
/// How long quitting waits for a probe that does not answer.
const FAREWELL: Duration = Duration::from_secs(2);

/// Where a live trace comes from.
#[derive(Clone, Debug)]
pub enum Source {
    /// The target's RTT rings, through a probe.
    Probe {
        /// Which probe and chip.
        probe: ProbeArgs,
        /// The firmware on it.
        elf: Elf,
        /// Whether to flash or reset it first.
        startup: Startup,
    },
    /// The RTT rings of firmware that QEMU runs for as long as the link lasts.
    Qemu {
        /// QEMU's name for the board.
        machine: String,
        /// The firmware.
        elf: Elf,
        /// More of QEMU's command line.
        options: Vec<OsString>,
    },
    /// An RTT server: OpenOCD, pyOCD or J-Link.
    Tcp {
        /// `HOST:PORT` of the trace channel.
        address: String,
        /// `HOST:PORT` of the defmt channel.
        log_address: Option<String>,
        /// The channel to ask J-Link for. With none, a server that is known as J-Link is asked for 1.
        channel: Option<u8>,
    },
    /// A UART that the firmware drains its ring to.
    Serial {
        /// The device.
        port: String,
        /// Its rate.
        baud: u32,
    },
}

enum Request {
    Access(remote::Access),
    Classes(Classes),
    Stop,
}

/// The link thread's ends of the channels.
#[derive(Clone)]
struct Outlet {
    inputs: SyncSender<Input>,
    status: Arc<Mutex<Status>>,
}

impl Outlet {
    fn send(&self, input: Input) {
        // With no consumer left, a request to stop is on its way.
        let _ = self.inputs.send(input);
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Starting {
    Progress(FlashProgress),
    Done(Result<(), LinkError>),
}

/// A running link. It reconnects by itself. Dropping it leaves the target running and frees the probe.
pub struct Live {
    inputs: Receiver<Input>,
    requests: Sender<Request>,
    status: Arc<Mutex<Status>>,
    reads_memory: bool,
}

impl Live {
    /// Connects, and fails if that first attempt does. Firmware that has not started is waited for.
    pub fn start(
        source: Source,
        progress: &mut dyn FnMut(FlashProgress),
    ) -> Result<Self, LinkError> {
        let (input_sender, inputs) = mpsc::sync_channel(QUEUE_LENGTH);
        let (requests, request_receiver) = mpsc::channel();
        let (starting, started) = mpsc::channel();
        let status = Arc::new(Mutex::new(Status::default()));
        let outlet = Outlet {
            inputs: input_sender,
            status: Arc::clone(&status),
        };
        let reads_memory = matches!(source, Source::Probe { .. } | Source::Qemu { .. });
        let thread = std::thread::Builder::new()
            .name("link".into())
            .spawn(move || {
                let report = |news| drop(starting.send(news));
                match source {
                    Source::Probe {
                        probe,
                        elf,
                        startup,
                    } => {
                        let started = memory::start_probe(&probe, &elf, startup, &report);
                        memory::run(started, &report, &outlet, &request_receiver);
                    }
                    Source::Qemu {
                        machine,
                        elf,
                        options,
                    } => {
                        let started = memory::start_qemu(&machine, &elf, &options);
                        memory::run(started, &report, &outlet, &request_receiver);
                    }
                    Source::Tcp {
                        address,
                        log_address,
                        channel,
                    } => stream::run_tcp(
                        &address,
                        log_address.as_deref(),
                        channel,
                        &report,
                        &outlet,
                        &request_receiver,
                    ),
                    Source::Serial { port, baud } => {
                        stream::run_serial(&port, baud, &report, &outlet, &request_receiver)
                    }
                }
            });
        thread
            .map_err(|error| LinkError::because("cannot start a thread", &error, "Try again."))?;
        for news in started {
            match news {
                Starting::Progress(step) => progress(step),
                Starting::Done(result) => {
                    return result.map(|()| Self {
                        inputs,
                        requests,
                        status,
                        reads_memory,
                    });
                }
            }
        }
        Err(LinkError::new(
            "the probe's driver crashed",
            "Replug the probe and try again.",
        ))
    }

    /// The next input, if one comes in time.
    pub fn recv_timeout(&self, timeout: Duration) -> Option<Input> {
        match self.inputs.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => {
                let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
                if !matches!(status.condition, Condition::Ended(_)) {
                    status.condition = Condition::Ended(None);
                }
                drop(status);
                std::thread::sleep(timeout);
                None
            }
            result => result.ok(),
        }
    }

    /// How the link is doing, and why nothing arrives if nothing does.
    pub fn status(&self) -> Status {
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The target's memory, for a debugger on another thread. A passive link has none.
    pub fn remote(&self) -> Option<Remote> {
        self.reads_memory
            .then(|| Remote::new(self.requests.clone()))
    }

    /// Has the target record only `classes`, in this boot and later ones, until the link ends.
    /// False means that this link cannot write to the target.
    pub fn set_classes(&self, classes: Classes) -> bool {
        self.reads_memory && self.requests.send(Request::Classes(classes)).is_ok()
    }

    /// Ends the link, and returns the inputs not yet received, which a recording needs.
    pub fn finish(mut self) -> Vec<Input> {
        self.stop()
    }

    fn stop(&mut self) -> Vec<Input> {
        let _ = self.requests.send(Request::Stop);
        let deadline = Instant::now() + FAREWELL;
        let next = || {
            self.inputs
                .recv_timeout(deadline.checked_duration_since(Instant::now())?)
                .ok()
        };
        let rest = std::iter::from_fn(next).collect();
        self.inputs = mpsc::sync_channel(0).1;
        rest
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.stop();
    }
}
