//! Passive links, which only carry bytes: an RTT server's socket, or a serial port.

use std::io::{ErrorKind, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use emb_decoder::input::{Attachment, Input};
use emb_trace_format::stretch::{MAGIC, MAX_STRETCH_WORDS};

use super::server::{Server, Wanted};
use super::{Condition, HOST_TIME_PERIOD, Outlet, Request, Starting};
use crate::LinkError;

/// How often a blocked read looks up.
const TICK: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(200);
/// A link is quiet after this long without a byte.
const SILENCE: Duration = Duration::from_secs(1);
/// Every stretch starts with a sync, so more than this without one is something else.
const MAX_UNSYNCED_BYTES: usize = MAX_STRETCH_WORDS * 4;

type Stream = Box<dyn Read + Send>;

pub(super) fn run_tcp(
    address: &str,
    log_address: Option<&str>,
    channel: Option<u8>,
    report: &dyn Fn(Starting),
    outlet: &Outlet,
    requests: &Receiver<Request>,
) {
    let connect =
        |address, channel| Ok(Box::new(Server::connect(address, channel, TICK)?) as Stream);
    let trace = || connect(address, Wanted::Trace(channel));
    let log = log_address.map(|address| move || connect(address, Wanted::Log));
    let (first, first_log) = match (trace(), log.map(|open| open()).transpose()) {
        (Ok(trace), Ok(log)) => (trace, log),
        (Err(error), _) | (_, Err(error)) => return report(Starting::Done(Err(error))),
    };
    outlet.status().target = address.to_owned();
    report(Starting::Done(Ok(())));
    let stopping = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        if let (Some(first), Some(open)) = (first_log, log) {
            scope.spawn(move || {
                let should_stop = |wait| {
                    std::thread::sleep(wait);
                    stopping.load(Ordering::Relaxed)
                };
                pump(first, &open, &should_stop, &mut |news| {
                    if let News::Bytes(bytes @ [_, ..]) = news {
                        outlet.send(Input::LogBytes(bytes.to_vec()));
                    }
                });
            });
        }
        pump_trace(first, &trace, None, outlet, requests);
        stopping.store(true, Ordering::Relaxed);
    });
}

pub(super) fn run_serial(
    port: &str,
    baud: u32,
    report: &dyn Fn(Starting),
    outlet: &Outlet,
    requests: &Receiver<Request>,
) {
    let open = || match serialport::new(port, baud).timeout(TICK).open() {
        Ok(port) => Ok(Box::new(port) as Stream),
        Err(error) => Err(LinkError::because(
            format!("cannot open {port}"),
            &error,
            &serial_advice(&error),
        )),
    };
    let first = match open() {
        Ok(first) => first,
        Err(error) => return report(Starting::Done(Err(error))),
    };
    outlet.status().target = port.to_owned();
    report(Starting::Done(Ok(())));
    // A start bit and a stop bit go with each byte.
    pump_trace(first, &open, Some(baud / 10), outlet, requests);
}

fn serial_advice(error: &serialport::Error) -> String {
    if error.kind() == serialport::ErrorKind::Io(ErrorKind::PermissionDenied) {
        return "Join the group that owns it, often dialout, and log in again.".into();
    }
    let ports = serialport::available_ports()
        .unwrap_or_default()
        .into_iter();
    let usb = ports.filter(|port| matches!(port.port_type, serialport::SerialPortType::UsbPort(_)));
    match usb
        .map(|port| port.port_name)
        .collect::<Vec<_>>()
        .join(", ")
    {
        names if names.is_empty() => {
            "Check its name, and that no other program has it open.".into()
        }
        names => {
            format!("Check that no other program has it open. The USB ports here are {names}.")
        }
    }
}

enum News<'a> {
    Connected,
    /// Empty when a tick has passed with nothing.
    Bytes(&'a [u8]),
    Lost(String),
}

/// Reads until `should_stop`, which also does the waiting, and connects again whenever it must.
fn pump(
    first: Stream,
    open: &dyn Fn() -> Result<Stream, LinkError>,
    should_stop: &dyn Fn(Duration) -> bool,
    tell: &mut dyn FnMut(News<'_>),
) {
    let mut buffer = vec![0; 16 << 10];
    let mut connection = Ok(first);
    loop {
        let cause = match connection {
            Ok(mut stream) => {
                tell(News::Connected);
                loop {
                    if should_stop(Duration::ZERO) {
                        return;
                    }
                    match stream.read(&mut buffer) {
                        Ok(0) => break "the other end closed the connection".to_owned(),
                        Ok(length) => tell(News::Bytes(&buffer[..length])),
                        Err(error) => match error.kind() {
                            ErrorKind::WouldBlock
                            | ErrorKind::TimedOut
                            | ErrorKind::Interrupted => tell(News::Bytes(&[])),
                            _ => break error.to_string(),
                        },
                    }
                }
            }
            Err(LinkError { cause, .. }) => cause,
        };
        tell(News::Lost(cause));
        if should_stop(RETRY) {
            return;
        }
        connection = open();
    }
}

fn pump_trace(
    first: Stream,
    open: &dyn Fn() -> Result<Stream, LinkError>,
    bytes_per_second: Option<u32>,
    outlet: &Outlet,
    requests: &Receiver<Request>,
) {
    let should_stop = |wait| !matches!(requests.recv_timeout(wait), Err(RecvTimeoutError::Timeout));
    let mut flow = Flow::new();
    let (started, mut next_host_time) = (Instant::now(), Duration::ZERO);
    pump(first, open, &should_stop, &mut |news| match news {
        News::Connected => {
            flow = Flow::new();
            outlet.send(Input::Attached(Attachment::default()));
        }
        News::Bytes(bytes) => {
            let condition = flow.observe(bytes);
            let mut status = outlet.status();
            status.condition = condition;
            status.bytes += bytes.len() as u64;
            status.fullness =
                bytes_per_second.map(|most| (flow.rate / most.max(1) as f32).min(1.0));
            drop(status);
            if !bytes.is_empty() {
                outlet.send(Input::Trace(bytes.to_vec()));
                // What comes first may have waited in the ring for hours.
                if flow.opened.elapsed() > SILENCE && started.elapsed() >= next_host_time {
                    next_host_time = started.elapsed() + HOST_TIME_PERIOD;
                    outlet.send(Input::HostTime(started.elapsed()));
                }
            }
        }
        News::Lost(cause) => outlet.status().condition = Condition::Reconnecting(cause),
    });
}

/// What one connection has carried.
struct Flow {
    opened: Instant,
    /// The last three bytes, as a sync's magic may be split.
    recent: [u8; 3],
    has_synced: bool,
    unsynced_bytes: usize,
    last_byte: Instant,
    second: (Instant, usize),
    rate: f32,
}

impl Flow {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            opened: now,
            recent: [0; 3],
            has_synced: false,
            unsynced_bytes: 0,
            last_byte: now,
            second: (now, 0),
            rate: 0.0,
        }
    }

    fn observe(&mut self, bytes: &[u8]) -> Condition {
        let now = Instant::now();
        self.unsynced_bytes += bytes.len();
        self.second.1 += bytes.len();
        if now - self.second.0 >= Duration::from_secs(1) {
            self.rate = self.second.1 as f32 / (now - self.second.0).as_secs_f32();
            self.second = (now, 0);
        }
        for &byte in bytes {
            self.last_byte = now;
            self.recent = [self.recent[1], self.recent[2], byte];
            if self.recent == MAGIC {
                (self.has_synced, self.unsynced_bytes) = (true, 0);
            }
        }
        match (self.has_synced, now - self.last_byte > SILENCE) {
            _ if self.unsynced_bytes > MAX_UNSYNCED_BYTES => Condition::NotATrace,
            (true, false) => Condition::Flowing,
            (true, true) => Condition::Quiet,
            (false, false) => Condition::Connecting,
            (false, true) => Condition::Silent,
        }
    }
}
