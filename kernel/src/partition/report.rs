//! A partition's fault: how it is raised, and the record that the supervisor gets.

use core::fmt::{self, Write as _};
use core::panic::{Location, PanicInfo};
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{Event, FaultKind, Nanos, SiteId};

use super::gate::Answer;
use super::threads::calling_partition;
use super::{Partition, capability, system};
use crate::kernel::kernel;
use crate::list::is;
use crate::lock::{Locked, locked, masked};
use crate::time::Duration;
use crate::trace::{self, Site, Traced};
use crate::{Bits, Thread, fault, port};

const MESSAGE_BYTES: usize = 64;

/// A fault as the kernel keeps it. Zero stands for what is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Report {
    pub(crate) kind: FaultKind,
    pub(crate) thread: Option<&'static Thread>,
    pub(crate) pc: u32,
    pub(crate) address: u32,
    pub(crate) status: u32,
    pub(crate) consumed_ns: u64,
    pub(crate) site: Site,
    pub(crate) site_id: SiteId,
    pub(crate) message: Message,
}

/// The start of a panic's text.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    bytes: [u8; MESSAGE_BYTES],
    length: usize,
}

impl Message {
    const EMPTY: Self = Self {
        bytes: [0; _],
        length: 0,
    };

    fn append(&mut self, text: &[u8]) {
        for (slot, &byte) in self.bytes.iter_mut().skip(self.length).zip(text) {
            *slot = byte;
            self.length += 1;
        }
    }
}

impl fmt::Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.append(text.as_bytes());
        Ok(())
    }
}

impl Report {
    pub(crate) const fn of(kind: FaultKind) -> Self {
        Self {
            kind,
            thread: None,
            pc: 0,
            address: 0,
            status: 0,
            consumed_ns: 0,
            site: Site::NONE,
            site_id: SiteId(0),
            message: Message::EMPTY,
        }
    }
}

/// Why a partition stopped. What the partition said of itself, as in a panic, may be untrue.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PartitionFault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The thread that did it.
    pub thread: &'static Thread,
    /// The instruction that the core faulted on.
    pub pc: Option<u32>,
    /// The address that it touched.
    pub address: Option<u32>,
    /// The core's fault status register, CFSR, or zero.
    pub status: u32,
    /// After an overrun, the processor time that it had used.
    pub consumed: Option<Duration>,
    /// The file and line of the panic, or of the call that was misused.
    pub location: Option<(&'static str, u32)>,
    message: Message,
}

impl PartitionFault {
    /// The first 64 bytes of a panic's message.
    pub fn message(&self) -> &str {
        let bytes = &self.message.bytes[..self.message.length];
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Display for PartitionFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        if let Some(address) = self.address {
            write!(f, " of {address:#010x}")?;
        }
        if let Some(pc) = self.pc {
            write!(f, " at {pc:#010x}")?;
        }
        if let Some((file, line)) = self.location {
            write!(f, " at {file}:{line}")?;
        }
        if let Some(consumed) = self.consumed {
            write!(f, " after {} us", consumed.as_micros())?;
        }
        match self.message() {
            "" => Ok(()),
            message => write!(f, ": {message}"),
        }
    }
}

impl Partition {
    /// Its latest fault, once.
    pub fn take_fault(&'static self) -> Option<PartitionFault> {
        let report = masked(|lock| {
            let state = self.state(lock);
            (state.fault_is_unread.take()).then(|| state.last_fault.get())
        })?;
        Some(PartitionFault {
            kind: report.kind,
            thread: report.thread.with_handles()?,
            pc: Some(report.pc).filter(|&it| it != 0),
            address: Some(report.address).filter(|_| port::has_fault_address(report.status)),
            status: report.status,
            consumed: (report.consumed_ns != 0).then(|| Duration::from_nanos(report.consumed_ns)),
            location: report.site.location().and_then(file_and_line),
            message: report.message,
        })
    }
}

/// A partition may have passed any of the image's constants as a location.
fn file_and_line(location: &'static Location<'static>) -> Option<(&'static str, u32)> {
    let file = location.file().as_bytes();
    let file = (system().code.holds(file.as_ptr().addr(), file.len())).then_some(file)?;
    Some((str::from_utf8(file).ok()?, location.line()))
}

/// Stops the partition of `thread`, and tells the supervisor. Returns false if it is the kernel's,
/// and does not return if the caller was one of the threads that it ended.
pub(crate) fn fault_thread(lock: Locked<'_>, thread: &'static Thread, mut report: Report) -> bool {
    let Some(partition) = thread.state(lock).home.partition.get() else {
        return false;
    };
    if partition.runs(lock) {
        (report.thread, report.site_id) = (Some(thread), report.site.id(lock));
        let state = partition.state(lock);
        state.last_fault.set(report);
        state.fault_is_unread.set(true);
        state.faults.update(|count| count.saturating_add(1));
        trace::record(lock, || Event::PartitionFault {
            partition: partition.id(lock),
            thread: thread.id(lock),
            kind: report.kind,
            pc: report.pc,
            address: report.address,
            consumed: Nanos(report.consumed_ns),
            site: report.site_id,
        });
        partition.halt(lock);
        (system().supervisor).set_traced(lock, Bits::K_FAULT.mask(), Site::NONE);
    }
    if is(calling_partition(lock), partition) {
        kernel(lock).busy.set(0);
        port::abandon();
    }
    true
}

/// [`fault_thread`] for a thread in a partition's memory.
pub(crate) fn blame_owner(thread: &'static Thread, kind: FaultKind, site: Site) {
    locked(|lock| {
        let declared = capability::declared(lock, ptr::from_ref(thread).addr());
        let report = Report {
            site,
            ..Report::of(kind)
        };
        if !declared
            .and_then(|it| it.thread())
            .is_some_and(|twin| fault_thread(lock, twin, report))
        {
            fault::blame(kind, None, site);
        }
    });
}

/// Faults the calling partition. Returns if the caller is not one, or the kernel serving one.
pub(crate) fn fault_caller(kind: FaultKind, site: Site) {
    if port::exception() == 0 {
        fault_self(kind, &[], site);
    }
}

/// Makes a partition's panic its fault. A panic in the kernel stays the kernel's.
pub(crate) fn panic_caller(info: &PanicInfo<'_>, site: Site) {
    if port::is_unprivileged() {
        let mut message = Message::EMPTY;
        let _ = write!(message, "{}", info.message());
        fault_self(FaultKind::Panic, &message.bytes[..message.length], site);
    }
}

#[gate]
fn fault_self(kind: FaultKind, message: &[u8], site: Site) {
    let mut report = Report {
        site,
        ..Report::of(kind)
    };
    report.message.append(message);
    locked(|lock| fault_thread(lock, kernel(lock).current.get(), report));
}
