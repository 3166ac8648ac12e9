//! A crash, told with names: from a crash record, or from a core that is still in its fault handler.

mod status;

use std::fmt;

use emb_trace_format::crash::{HEADER_BYTES, NoCrashRecord, Record, SYMBOL};
use emb_trace_format::{FaultKind, ObjectId};
use serde::Serialize;

use crate::elf::{Backtrace, Elf, Registers};
use crate::memory::{Memory, MemoryError};
use crate::model::Clock;
use crate::snapshot::Snapshot;
use crate::symbols::{NoSymbols, SourceLine, Symbols, printable};
use crate::units::Ns;
pub use status::FaultStatus;

/// HardFault, the three configurable faults and SecureFault.
const FAULTS: std::ops::RangeInclusive<u32> = 3..=7;

/// Why a firmware stopped, and what it was doing. It displays as a report of many lines.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Crash {
    /// The name of a [`FaultKind`], or `unknown`.
    pub cause: &'static str,
    /// The panic's message.
    pub message: Option<String>,
    /// The line at fault.
    pub site: Option<String>,
    /// The last log message and its line, unless it is the panic's.
    pub last_log: Option<String>,
    /// The processor time that the thread had used, if the cause is an overrun.
    pub consumed_ns: Option<u64>,
    /// What the core's fault status registers say, a phrase for each flag.
    pub reasons: Vec<String>,
    /// The thread at fault.
    pub thread: Option<String>,
    /// The item whose handler that thread was in.
    pub item: Option<String>,
    /// The exception whose handler faulted.
    pub exception: Option<String>,
    /// The time since boot.
    pub uptime_ns: Option<u64>,
    /// The build that faulted, as eight hex digits.
    pub build_id: String,
    /// The application's number for its release, if it gave one.
    pub firmware_version: Option<u32>,
    /// The application's code for the reset, if it gave one.
    pub reset_reason: Option<u32>,
    /// The registers of the code at fault, as far as they are known.
    #[serde(serialize_with = "as_map")]
    pub registers: Vec<(&'static str, u32)>,
    /// From the code at fault outwards.
    pub backtrace: Backtrace,
    /// The queues that had work.
    pub queues: Vec<Queue>,
}

fn as_map<S: serde::Serializer>(pairs: &[(&str, u32)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}

/// A queue that had work at a crash.
#[derive(Clone, Debug, Serialize)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// The item whose handler was running.
    pub running: Option<String>,
    /// For how long it had been.
    pub running_ns: Option<u64>,
    /// The number of pending items, which may be more than are listed.
    pub length: u32,
    /// In the order in which they would have run.
    pub pending: Vec<Pending>,
}

/// An item that never ran.
#[derive(Clone, Debug, Serialize)]
pub struct Pending {
    /// Its name.
    pub item: String,
    /// Its handler's name.
    pub handler: Option<String>,
    /// The time since its submit.
    pub age_ns: Option<u64>,
}

/// The bytes of the record in retained RAM, for [`Record::parse`]. Empty if this build keeps none.
pub fn read_record(memory: &mut dyn Memory, elf: &Elf) -> Result<Vec<u8>, MemoryError> {
    let Some(address) = elf.symbol_address(SYMBOL) else {
        return Ok(Vec::new());
    };
    let mut bytes = vec![0; HEADER_BYTES];
    memory.read(address, &mut bytes)?;
    if let Err(NoCrashRecord::Cut { expected, .. }) = Record::parse(&bytes) {
        bytes.resize(expected, 0);
        memory.read(address, &mut bytes)?;
    }
    Ok(bytes)
}

impl Crash {
    /// Tells a record. With the ELF of another build it has numbers in place of names.
    pub fn from_record(record: &Record<'_>, elf: &Elf) -> Self {
        let summary = record.summary();
        let elf = Some(elf).filter(|elf| elf.build_id() == Some(summary.build_id));
        let symbols = elf.map_or(&NoSymbols as &dyn Symbols, |elf| elf);
        let name = |id: ObjectId| Some(symbols.label(id.some()?.0));
        let nanos = |ticks| (summary.hz != 0).then(|| Clock::new(summary.hz).ns(ticks));
        let queue = |queue: emb_trace_format::crash::Queue<'_>| Queue {
            name: symbols.label(queue.head.queue.0),
            running: name(queue.head.running),
            running_ns: queue
                .head
                .running
                .some()
                .and(nanos(queue.head.running_for.0)),
            length: queue.head.length,
            pending: (queue.pending())
                .map(|pending| Pending {
                    item: symbols.label(pending.item.0),
                    handler: symbols.handler(pending.item.0).map(|handler| handler.name),
                    age_ns: nanos(pending.age.0),
                })
                .collect(),
        };
        let mut crash = Self {
            cause: summary.kind().map_or("unknown", FaultKind::name),
            message: record
                .message()
                .map(|message| printable(message).into_owned()),
            site: (record.file().filter(|_| summary.line != 0))
                .map(|file| SourceLine::new(file, summary.line).to_string()),
            consumed_ns: record.consumed().map(|consumed| consumed.0),
            thread: name(summary.thread),
            item: name(summary.item),
            exception: name(summary.exception),
            uptime_ns: nanos(summary.uptime.0),
            build_id: format!("{:08x}", summary.build_id),
            firmware_version: Some(summary.firmware_version).filter(|&version| version != 0),
            reset_reason: Some(summary.reset_reason).filter(|&reason| reason != 0),
            queues: record.queues().map(queue).collect(),
            ..Self::default()
        };
        if let Some((text, line)) = elf.and_then(|elf| elf.kept_log(record.log()?)) {
            crash.learn_log(&text, line);
        }
        let Some(saved) = record.registers() else {
            crash.backtrace.cut = Some("no handler ran, so no registers were saved");
            return crash;
        };
        let registers = Registers {
            core: std::array::from_fn(|number| saved.get(number)),
            xpsr: Some(saved.xpsr),
            psp: Some(saved.psp).filter(|&psp| psp != 0),
        };
        let backtrace = match elf {
            Some(elf) => elf.backtrace(&mut Stacks(record), registers),
            None => Backtrace::default().cut_by("that takes the ELF of the build that crashed"),
        };
        let (cfsr, hfsr, mmfar, bfar) = (saved.cfsr, saved.hfsr, saved.mmfar, saved.bfar);
        crash.locate(
            registers,
            FaultStatus {
                cfsr,
                hfsr,
                mmfar,
                bfar,
            },
            backtrace,
        );
        crash
    }

    /// `defmt::panic!` logs its text, and then panics in defmt's own source with none.
    fn learn_log(&mut self, text: &str, line: Option<SourceLine>) {
        let is_defmt_panic = self.message.as_deref() == Some("explicit panic")
            && self
                .site
                .as_deref()
                .is_some_and(|site| site.contains("defmt-"));
        let line = line.map(|line| line.to_string());
        match text
            .strip_prefix("panicked at '")
            .filter(|_| is_defmt_panic)
        {
            Some(quoted) => {
                self.message = Some(quoted.strip_suffix('\'').unwrap_or(quoted).into());
                self.site = line;
            }
            None => {
                let line = line.map_or(String::new(), |line| format!(" ({line})"));
                self.last_log = Some(format!("{text}{line}"));
            }
        }
    }

    /// Tells the crash of a stopped core that is in a fault handler or a panic. `None` if it is not.
    pub fn from_core(
        elf: &Elf,
        memory: &mut dyn Memory,
        core: Registers,
        snapshot: Option<&Snapshot>,
    ) -> Option<Self> {
        let in_fault = |registers: &Registers| {
            registers
                .exception()
                .is_some_and(|number| FAULTS.contains(&number))
        };
        let mut backtrace = elf.backtrace(memory, core);
        // A panic handler may end in a fault on purpose, and a fault handler in a panic.
        let faulted = (backtrace.interrupted.first().copied()).filter(|_| in_fault(&core));
        if let Some(faulted) = faulted {
            backtrace = elf.backtrace(memory, faulted);
        }
        let (kind, status) = match backtrace.start_at_panic() {
            true => (FaultKind::Panic, FaultStatus::default()),
            false if in_fault(&core) => (
                FaultKind::HardFault,
                FaultStatus::read(memory).unwrap_or_default(),
            ),
            false => return None,
        };
        let registers = faulted.unwrap_or(core);
        let mut crash = Self {
            cause: kind.name(),
            build_id: format!("{:08x}", elf.build_id().unwrap_or_default()),
            exception: (registers
                .exception()
                .filter(|&number| number != 0 && !in_fault(&registers)))
            .map(|number| elf.label(number)),
            ..Self::default()
        };
        if let Some(snapshot) = snapshot {
            crash.add_kernel_state(elf, snapshot);
        }
        crash.locate(registers, status, backtrace);
        if in_fault(&registers) {
            // These calls are the handler's own, since the way out of it is unknown.
            crash.site = None;
        }
        Some(crash)
    }

    fn add_kernel_state(&mut self, elf: &Elf, snapshot: &Snapshot) {
        let nanos = |ticks: Option<u64>| ticks.map(|ticks| snapshot.nanos(ticks));
        self.uptime_ns = nanos(Some(snapshot.now));
        self.thread = Some(elf.label(snapshot.current.0));
        for queue in snapshot
            .queues
            .iter()
            .filter(|queue| queue.running.is_some() || queue.length > 0)
        {
            let running = queue.running.map(|(item, _)| elf.label(item.id.0));
            if queue.id == snapshot.current {
                self.item.clone_from(&running);
            }
            let pending = queue.pending.iter().map(|item| Pending {
                item: elf.label(item.id.0),
                handler: elf.function(item.handler).map(|handler| handler.name),
                age_ns: nanos(item.age),
            });
            self.queues.push(Queue {
                name: elf.label(queue.id.0),
                running,
                running_ns: nanos(queue.running.and_then(|(_, ticks)| ticks)),
                length: queue.length,
                pending: pending.collect(),
            });
        }
    }

    fn locate(&mut self, registers: Registers, status: FaultStatus, mut backtrace: Backtrace) {
        backtrace.start_at_panic();
        self.site = self
            .site
            .take()
            .or_else(|| backtrace.application_line().map(SourceLine::to_string));
        self.registers = registers.named().chain(status.named()).collect();
        self.reasons = status.reasons();
        self.backtrace = backtrace;
    }

    fn write_headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |before: &str, text: &Option<String>| {
            text.as_ref()
                .map(|text| format!("{before}{text}"))
                .unwrap_or_default()
        };
        writeln!(
            f,
            "{}{}{}",
            self.cause.replace('_', " "),
            part(" at ", &self.site),
            part(": ", &self.message)
        )?;
        if let Some(consumed) = self.consumed_ns {
            writeln!(f, "  after running for {}", Ns(consumed))?;
        }
        self.reasons
            .iter()
            .try_for_each(|reason| writeln!(f, "  {reason}"))?;
        match (&self.exception, &self.thread) {
            (Some(exception), thread) => writeln!(
                f,
                "  in the handler of {exception}{}",
                part(", which interrupted ", thread)
            )?,
            (None, Some(thread)) => writeln!(f, "  in {thread}{}", part(", running ", &self.item))?,
            (None, None) => {}
        }
        let facts = [
            self.uptime_ns
                .map(|uptime| format!("{} after boot", Ns(uptime))),
            Some(format!("build {}", self.build_id)),
            self.firmware_version
                .map(|version| format!("firmware version {version}")),
            self.reset_reason
                .map(|reason| format!("reset reason {reason:#x}")),
        ];
        writeln!(
            f,
            "  {}",
            facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_headline(f)?;
        (self.last_log.iter()).try_for_each(|log| writeln!(f, "  last log: {log}"))?;
        write!(f, "backtrace:\n{}", self.backtrace)?;
        if !self.registers.is_empty() {
            writeln!(f, "registers:")?;
        }
        for row in self.registers.chunks(4) {
            let cells = row
                .iter()
                .map(|(name, value)| format!("  {name:>5} {value:08x}"));
            writeln!(f, "{}", cells.collect::<String>())?;
        }
        self.queues.iter().try_for_each(|queue| queue.fmt(f))
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |verb: &str, nanos: Option<u64>| {
            nanos
                .map(|nanos| format!(", {verb} {}", Ns(nanos)))
                .unwrap_or_default()
        };
        writeln!(f, "{}: {} pending", self.name, self.length)?;
        if let Some(item) = &self.running {
            writeln!(f, "  running  {item}{}", time("for", self.running_ns))?;
        }
        for (
            position,
            Pending {
                item,
                handler,
                age_ns,
            },
        ) in (1..).zip(&self.pending)
        {
            let handler = handler.as_ref().map(|handler| format!(" ({handler})"));
            writeln!(
                f,
                "  {position:>7}  {item}{}{}",
                handler.unwrap_or_default(),
                time("age", *age_ns)
            )?;
        }
        match (self.length as usize).saturating_sub(self.pending.len()) {
            0 => Ok(()),
            more => writeln!(f, "           and {more} more"),
        }
    }
}

/// The slices of stack that a record holds.
struct Stacks<'a>(&'a Record<'a>);

impl Memory for Stacks<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        let found = self.0.stacks().find_map(|(start, stack)| {
            stack
                .get(usize::try_from(address.checked_sub(start.into())?).ok()?..)?
                .get(..length)
        });
        bytes.copy_from_slice(found.ok_or(MemoryError::Unreadable { address, length })?);
        Ok(())
    }
}
