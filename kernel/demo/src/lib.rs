//! Connects the kernel's sim port to the decoder, as a probe connects a board.
//!
//! ```
//! use emb::prelude::*;
//! use emb_decoder::stats::Stats;
//!
//! static SLOW: Work = Work::new(|_| emb::sim::busy(3.millis()));
//! static LATE: Work = Work::new(|_| {});
//!
//! let sim = emb::sim::Sim::new();
//! emb::names!(sim, SLOW, LATE);
//! SYSTEM_QUEUE.submit(&SLOW).unwrap();
//! SYSTEM_QUEUE.submit(&LATE).unwrap();
//!
//! let mut stats = Stats::default();
//! let session = emb_demo::Demo::new(sim).decode(1.secs(), &mut stats);
//! let report = stats.report(session.model());
//! assert_eq!(report.queues[0].name, "SYSTEM_QUEUE");
//! assert_eq!(report.queues[0].work.latency_ns.max, Some(3_000_000));
//! assert_eq!(report.lost, 0);
//! ```
#![forbid(unsafe_code)]

use std::sync::Arc;

use emb::fault::Fault;
use emb::sim::{self, Names, Sim};
use emb::time::Duration;
use emb_decoder::input::{Attachment, Input};
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use emb_decoder::snapshot::{Layout, Snapshot, SnapshotError};
use emb_decoder::symbols::{Level, Log, SourceLine, Symbols, kernel_bit_name};

/// How often the link empties the ring.
const POLL_NS: u64 = 1_000_000;
/// A target that sends nothing for this long is read through its memory, so that time goes on.
const SILENCE_NS: u64 = 250_000_000;

/// A simulation with a link attached since boot.
pub struct Demo {
    /// The simulation.
    pub sim: Sim,
    layout: Layout,
    bytes_a_poll: usize,
    silent_ns: u64,
    fault: Option<Fault>,
    inputs: Vec<Input>,
}

impl Demo {
    /// Attaches to `sim`, whose threads may have been started, with a link of unlimited speed.
    pub fn new(sim: Sim) -> Self {
        let layout = Layout::read(&mut SimMemory(&sim), sim.descriptor_address());
        Self {
            layout: layout.expect("the kernel and the decoder are of one release"),
            sim,
            bytes_a_poll: usize::MAX,
            silent_ns: 0,
            fault: None,
            inputs: vec![Input::Attached(Attachment {
                sees_halts: true,
                marks_backlog: false,
            })],
        }
    }

    /// Slows the link, which loses events if [`sim::Options::ring_bytes`] is set too.
    pub fn bytes_per_second(self, rate: usize) -> Self {
        Self {
            bytes_a_poll: rate.div_ceil((1_000_000_000 / POLL_NS) as usize),
            ..self
        }
    }

    /// The names of this run. They keep learning while it goes on.
    pub fn symbols(&self) -> Arc<dyn Symbols> {
        Arc::new(SimSymbols(self.sim.names()))
    }

    /// Why the kernel has stopped, if it has.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// The kernel's true state, read through its descriptor.
    pub fn snapshot(&self) -> Result<Snapshot, SnapshotError> {
        Snapshot::read_stopped(&mut SimMemory(&self.sim), &self.layout)
    }

    /// Lets `duration` pass, and returns what the link saw meanwhile.
    pub fn run_for(&mut self, duration: Duration) -> Vec<Input> {
        let (mut left, mut trace) = (duration.as_nanos(), Vec::new());
        while left > 0 && self.fault.is_none() {
            let ns = left.min(POLL_NS);
            self.fault = self.sim.run_for(Duration::from_nanos(ns)).err();
            trace.extend(self.sim.read_trace(self.bytes_a_poll));
            left -= ns;
        }
        if self.fault.is_some() {
            trace.extend(self.sim.read_trace(usize::MAX));
        }
        self.silent_ns = match trace.is_empty() {
            true => self.silent_ns + duration.as_nanos(),
            false => 0,
        };
        self.deliver(trace);
        if self.silent_ns >= SILENCE_NS && self.fault.is_none() {
            self.restate();
        }
        std::mem::take(&mut self.inputs)
    }

    /// What the link sees if it empties the ring now. It verifies every event so far.
    pub fn flush(&mut self) -> Vec<Input> {
        let mut trace = self.sim.read_trace(usize::MAX);
        self.sim.seal_trace();
        trace.extend(self.sim.read_trace(usize::MAX));
        self.deliver(trace);
        self.restate();
        std::mem::take(&mut self.inputs)
    }

    /// Runs for `duration`, and shows the whole trace to `observer`.
    pub fn decode(&mut self, duration: Duration, observer: &mut impl Observer) -> Session {
        let mut session = Session::new(self.symbols());
        for input in self.run_for(duration).into_iter().chain(self.flush()) {
            session.feed(&input, observer);
        }
        session
    }

    fn deliver(&mut self, trace: Vec<u8>) {
        let logs = self.sim.take_logs().into_iter();
        self.inputs.extend(logs.map(|log| Input::Log(convert(log))));
        (self.inputs).extend((!trace.is_empty()).then_some(Input::Trace(trace)));
    }

    fn restate(&mut self) {
        self.silent_ns = 0;
        let restatement = self.snapshot().ok().and_then(|all| all.restatement());
        self.inputs.extend(restatement.map(Input::Snapshot));
    }
}

/// The memory of a simulation.
pub struct SimMemory<'a>(pub &'a Sim);

impl Memory for SimMemory<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.0.read_memory(address, bytes);
        Ok(())
    }
}

/// The names of a simulation.
pub struct SimSymbols(pub Names);

impl Symbols for SimSymbols {
    fn object(&self, id: u32) -> Option<String> {
        self.0.object(id)
    }

    fn interrupt(&self, exception: u32) -> Option<String> {
        self.0.object(exception)
    }

    fn site(&self, id: u32) -> Option<SourceLine> {
        self.0.site(id).map(source_line)
    }

    fn label_text(&self, id: u32) -> Option<String> {
        self.0.label(id).map(str::to_owned)
    }

    /// The simulation names bits for all threads at once, so a number with two names has none.
    fn bit(&self, _thread: u32, index: u8) -> Option<String> {
        if let Some(name) = kernel_bit_name(emb::Bits::APPLICATION_COUNT, index.into()) {
            return Some(name.into());
        }
        let mut names = (self.0.bits().into_iter()).filter(|&(bit, _)| bit == u32::from(index));
        let (_, name) = names.next()?;
        names.all(|(_, other)| other == name).then_some(name)
    }
}

fn source_line(location: &std::panic::Location<'_>) -> SourceLine {
    SourceLine::new(location.file(), location.line())
}

fn convert(log: sim::Log) -> Log {
    Log {
        ticks: Some(log.ticks),
        level: Some(match log.level {
            sim::Level::Trace => Level::Trace,
            sim::Level::Debug => Level::Debug,
            sim::Level::Info => Level::Info,
            sim::Level::Warn => Level::Warn,
            sim::Level::Error => Level::Error,
        }),
        text: log.text,
        source: Some(source_line(log.location)),
    }
}
