//! What time it is on a target, from its counter or else from the kernel's last reading of that.

use emb_trace_format::descriptor::{Entry, Pointer};

use super::layout::little_endian;
use super::{Layout, Pages, SnapshotError};
use crate::memory::Memory;
use crate::model::Clock;

/// What the core is doing, which decides whether the clock's counter tells the present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Core {
    Running,
    Stopped,
    Crashed,
}

pub(super) struct Present {
    pub hz: u32,
    pub tick_ns: u32,
    pub now: u64,
    pub was_read: bool,
    pub runs_in_halts: bool,
    /// The kernel time at the kernel's last stamp, and the nanoseconds since.
    pub ticks: u64,
    pub since_ticks: u64,
}

impl Present {
    pub fn read(
        memory: &mut Pages<'_>,
        layout: &Layout,
        core: Core,
    ) -> Result<Self, SnapshotError> {
        let kernel = layout.pointer(Pointer::Kernel);
        let mut info = [0; 12];
        memory.read(layout.pointer(Pointer::Clock), &mut info)?;
        let [hz, tick_ns, register] = std::array::from_fn(|n| little_endian(&info[4 * n..][..4]));
        if hz == 0 {
            return Err(SnapshotError::Garbage);
        }
        let stamp = layout
            .field(memory, kernel, Entry::KernelStamp)?
            .unwrap_or(0);
        let mut counter = || {
            let mut bytes = [0; 4];
            let read = register != 0 && memory.uncached().read(register, &mut bytes).is_ok();
            // A register that is kept from the debugger, as by TrustZone, reads as zero.
            Some(u32::from_le_bytes(bytes)).filter(|&reading| read && reading != 0)
        };
        // A counter that runs on beside a halted core would add the halt to every age.
        let first = (core != Core::Crashed).then(&mut counter).flatten();
        let runs_in_halts = core == Core::Stopped && first.is_some() && counter() != first;
        let reading = first.filter(|_| !runs_in_halts);
        let base = layout
            .field(memory, kernel, Entry::KernelStampCounter)?
            .unwrap_or(0) as u32;
        let elapsed = match reading {
            Some(reading) => u64::from(reading.wrapping_sub(base)),
            None => {
                let recorded = match layout.recorder() {
                    Some(recorder) => layout.field(memory, recorder, Entry::RecorderLastCounter)?,
                    None => None,
                };
                // Alarms come within half a wrap, so a reading that seems further on is older.
                let readings = [
                    layout.field(memory, kernel, Entry::KernelLastCounter)?,
                    recorded,
                ];
                let since = |reading| signed_difference(reading, base.into(), 4);
                readings.into_iter().flatten().map(since).fold(0, i64::max) as u64
            }
        };
        Ok(Self {
            hz: hz as u32,
            tick_ns: tick_ns as u32,
            now: stamp.wrapping_add(elapsed),
            was_read: reading.is_some(),
            runs_in_halts,
            ticks: layout
                .field(memory, kernel, Entry::KernelTicks)?
                .unwrap_or(0),
            since_ticks: Clock::new(hz as u32).ns(elapsed),
        })
    }
}

/// `a - b` for counters that wrap at `size` bytes.
pub(super) fn signed_difference(a: u64, b: u64, size: usize) -> i64 {
    let unused = 64 - 8 * size.max(1) as u32;
    (a.wrapping_sub(b) << unused) as i64 >> unused
}
