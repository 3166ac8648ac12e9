//! What the link needs to know of the kernel, read through its descriptor.

use emb_decoder::elf::Elf;
use emb_decoder::input::Restatement;
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::snapshot::{Layout, Snapshot, SnapshotError};
use emb_decoder::symbols::Symbols;
use emb_trace_format::Classes;
use emb_trace_format::descriptor::{Entry, Pointer};

use crate::cortex_m::Core;
use crate::rtt::TraceRing;
use crate::{LinkError, Target};

const FLASH_ADVICE: &str = "Pass the ELF that was flashed, or add --flash to run this one.";

/// How the target's flash and RAM compare with the ELF.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Firmware {
    /// It is this build, running or on its way to.
    Same,
    /// The flash is this build's, but RAM is as an earlier run left it.
    Stale,
    /// It is another build.
    Other(LinkError),
}

pub(crate) struct Kernel {
    elf: Elf,
    recorder: u64,
    pub rtt_address: u64,
    /// An id in RAM that was not the ELF's, and the flash's id then. Reading all of it is slow.
    flash_id: Option<(u32, u32)>,
}

impl Kernel {
    pub(crate) fn new(elf: &Elf) -> Result<Self, LinkError> {
        let path = elf.path().display();
        let recorder = elf.layout().recorder().ok_or_else(|| {
            LinkError::new(
                format!("{path} has tracing compiled out"),
                "Enable the trace feature of emb-kernel. embdbg works without it.",
            )
        })?;
        let rtt_address = elf.rtt_address().ok_or_else(|| {
            LinkError::new(
                format!("{path} has no RTT control block"),
                "Call emb::rtt::init!() at the start of main.",
            )
        })?;
        Ok(Self {
            elf: elf.clone(),
            recorder,
            rtt_address,
            flash_id: None,
        })
    }

    pub(crate) fn identify(&mut self, target: &mut dyn Target) -> Result<Firmware, MemoryError> {
        let layout = or_none(Layout::read(target, self.elf.descriptor_address()))?;
        if layout.as_ref() != Some(self.elf.layout()) {
            let id = self.elf.find_other_build(target);
            return Ok(Firmware::Other(self.mismatch(id)));
        }
        // The ring is looked at first: only a recorder that has a build id writes to it.
        let ring = TraceRing::find(target, self.rtt_address)?;
        let running = self.recorder_field(target, Entry::RecorderBuildId)? as u32;
        if running == 0 && ring.is_ok_and(|ring| ring.write | ring.read != 0) {
            // Start-up code has cleared the kernel, but leaves the rings for the crash recorder.
            return Ok(Firmware::Stale);
        }
        if running == 0 || Some(running) == self.elf.build_id() {
            return Ok(if self.is_left_over(target)? {
                Firmware::Stale
            } else {
                Firmware::Same
            });
        }
        let flashed = match self.flash_id {
            Some((then, flashed)) if then == running => flashed,
            _ => or_none(self.elf.layout().build_id(target))?.unwrap_or(running),
        };
        self.flash_id = Some((running, flashed));
        Ok(match Some(flashed) == self.elf.build_id() {
            true => Firmware::Stale,
            false => Firmware::Other(self.mismatch(Some(flashed))),
        })
    }

    fn mismatch(&self, target: Option<u32>) -> LinkError {
        let (path, id) = (
            self.elf.path().display(),
            self.elf.build_id().unwrap_or_default(),
        );
        let cause = match target {
            Some(target) => {
                format!("{path} is build {id:08x}, but the target runs build {target:08x}")
            }
            None => {
                format!("{path} is build {id:08x}, but the target holds other firmware, or none")
            }
        };
        LinkError::new(cause, FLASH_ADVICE)
    }

    /// RAM survives a reset, so it can show a started kernel when none is running.
    pub(crate) fn is_left_over(&self, target: &mut dyn Target) -> Result<bool, MemoryError> {
        Ok(self.has_started(target)? && Core::new(target).pendsv_is_as_reset()?)
    }

    pub(crate) fn has_started(&self, memory: &mut dyn Memory) -> Result<bool, MemoryError> {
        let layout = self.elf.layout();
        Ok(layout.field(
            memory,
            layout.pointer(Pointer::Kernel),
            Entry::KernelStarted,
        )? != Some(0))
    }

    /// The classes that the firmware or a host has asked for.
    pub(crate) fn classes(&self, memory: &mut dyn Memory) -> Result<Classes, MemoryError> {
        let muted = self.recorder_field(memory, Entry::RecorderMuteRequest)?;
        Ok(Classes::ALL.without(Classes::from_bits(muted as u32)))
    }

    pub(crate) fn set_classes(
        &self,
        target: &mut dyn Target,
        classes: Classes,
    ) -> Result<(), MemoryError> {
        match self
            .elf
            .layout()
            .field_address(self.recorder, Entry::RecorderMuteRequest)
        {
            Some(address) => target.store(address, Classes::ALL.without(classes).bits()),
            None => Ok(()),
        }
    }

    /// The kernel's whole state, if it can be caught between updates.
    pub(crate) fn restate(
        &self,
        memory: &mut dyn Memory,
        halted: bool,
    ) -> Result<Option<Restatement>, MemoryError> {
        let read = if halted {
            Snapshot::read_stopped
        } else {
            Snapshot::read
        };
        let snapshot = or_none(read(memory, self.elf.layout()))?;
        Ok(snapshot.and_then(|snapshot| snapshot.restatement()))
    }

    fn recorder_field(&self, memory: &mut dyn Memory, entry: Entry) -> Result<u64, MemoryError> {
        Ok(self
            .elf
            .layout()
            .field(memory, self.recorder, entry)?
            .unwrap_or(0))
    }
}

/// Only a broken link is an error. Anything else may pass by the next try.
fn or_none<T>(result: Result<T, SnapshotError>) -> Result<Option<T>, MemoryError> {
    match result {
        Err(SnapshotError::Link(cause)) => Err(MemoryError::Link(cause)),
        result => Ok(result.ok()),
    }
}
