//! Fills in the debug descriptor from the kernel's own types, so that it cannot fall out of step.
#![allow(unsafe_code)]

use core::mem::offset_of;
use core::panic::Location;
use core::ptr;

use emb_trace_format::descriptor::{Entry, Header, Place, Pointer};

use crate::kernel::{KERNEL, Kernel};
use crate::object::ObjectState;
use crate::temporal::{Limits, Refill, Share, ShareState};
use crate::thread::ThreadState;
use crate::time::deadline::DeadlineState;
use crate::timer::TimerState;
use crate::wait::Outcome;
use crate::work::item::Item;
use crate::work::queue::QueueState;
use crate::{Bits, Thread, Timer, Work, WorkQueue, config, port, trace};

/// The table ends after the last row that this build has, so that what is left out costs no flash.
const LAST_ENTRY: Entry = cfg_select! {
    emb_isolated => Entry::WorkPartition,
    emb_budgets => Entry::ShareThrottled,
    emb_accounting => Entry::ThreadCpuTime,
    _ => Entry::RecorderLastCounter,
};
const ENTRIES: usize = LAST_ENTRY as usize + 1;

#[repr(C)]
pub(crate) struct Descriptor {
    header: Header,
    pointers: [*const (); Pointer::ALL.len()],
    entries: [u16; ENTRIES],
}

// SAFETY: it never changes, and the kernel does not follow its pointers.
unsafe impl Sync for Descriptor {}

#[cfg_attr(target_os = "none", unsafe(no_mangle), used)]
pub(crate) static EMB_DESCRIPTOR: Descriptor = {
    let mut descriptor = Descriptor {
        header: Header::new(LAST_ENTRY),
        pointers: [ptr::null(); _],
        entries: [0; _],
    };
    let mut row = 0;
    while row < Pointer::ALL.len() {
        descriptor.pointers[row] = pointer(Pointer::ALL[row]);
        row += 1;
    }
    let mut row = 0;
    while row < ENTRIES {
        descriptor.entries[row] = entry(Entry::ALL[row]);
        row += 1;
    }
    descriptor
};

const SAMPLE: &Location<'static> = Location::caller();

const fn pointer(row: Pointer) -> *const () {
    match row {
        Pointer::Kernel => (&raw const KERNEL).cast(),
        Pointer::SampleLocation => ptr::from_ref(SAMPLE).cast(),
        #[cfg(feature = "trace")]
        Pointer::Spill => (&raw const trace::SPILL).cast(),
        _ => port::pointer(row),
    }
}

const fn entry(row: Entry) -> u16 {
    match row {
        Entry::Profile if cfg!(emb_isolated) => 2,
        Entry::Profile => config::TINY as u16,
        Entry::Checked => config::CHECKED as u16,
        Entry::Classes => trace::COMPILED.bits() as u16,
        Entry::Priorities => config::PRIORITIES as u16,
        Entry::ApplicationBits => Bits::APPLICATION_COUNT as u16,
        Entry::SpillWords if cfg!(feature = "trace") => (config::SPILL_BYTES / 4) as u16,
        Entry::SavedRegisters => port::SAVED_REGISTERS,
        Entry::SampleLine => SAMPLE.line() as u16,
        Entry::SampleColumn => SAMPLE.column() as u16,
        #[cfg(feature = "trace")]
        Entry::SetterSize => size_of::<trace::Setter>() as u16,
        _ => place(row).0,
    }
}

/// The place of a field, or of one inside the `Shared` or structure that the part before `/` names.
macro_rules! field {
    ($of:ty: $($outer:ident).+ / $($inner:tt)+) => {
        field!($($inner)+).within(offset_of!($of, $($outer).+))
    };
    ($of:ty: embedded $($name:ident).+) => {
        Place::new(offset_of!($of, $($name).+), 1)
    };
    ($of:ty: $($name:ident).+) => {
        Place::new(offset_of!($of, $($name).+), size_of_field(|it: &$of| &it.$($name).+))
    };
}

const fn size_of_field<T, Field>(_: fn(&T) -> &Field) -> usize {
    size_of::<Field>()
}

#[rustfmt::skip]
const fn place(row: Entry) -> Place {
    match row {
        Entry::KernelBusy => field!(Kernel: busy),
        Entry::KernelStarted => field!(Kernel: started),
        Entry::KernelCurrent => field!(Kernel: current),
        Entry::KernelNext => field!(Kernel: ready.top),
        Entry::KernelSchedulerLock => field!(Kernel: ready.locks),
        Entry::KernelThreads => field!(Kernel: threads),
        Entry::KernelObjects => field!(Kernel: objects),
        Entry::KernelDeadlines => field!(Kernel: deadlines),
        Entry::KernelStamp => field!(Kernel: time.stamp),
        Entry::KernelStampCounter => field!(Kernel: time.stamp_counter),
        Entry::KernelTicks => field!(Kernel: time.stamp_ticks),
        Entry::KernelLastCounter => field!(Kernel: time.last_counter),

        Entry::ThreadNextStarted => field!(Thread: state / ThreadState: next_started),
        Entry::ThreadNextWaiter => field!(Thread: state / ThreadState: links.next),
        Entry::ThreadRole => field!(Thread: state / ThreadState: role),
        Entry::ThreadLifecycle => field!(Thread: state / ThreadState: lifecycle),
        Entry::ThreadSuspended => field!(Thread: state / ThreadState: suspended),
        Entry::ThreadBasePriority => field!(Thread: state / ThreadState: base_priority),
        Entry::ThreadPriority => field!(Thread: state / ThreadState: priority),
        Entry::ThreadWait => field!(Thread: outcome / Outcome: status),
        Entry::ThreadWaitObject => field!(Thread: state / ThreadState: waits_on),
        Entry::ThreadDeadline => field!(Thread: embedded deadline),
        Entry::ThreadObject => field!(Thread: embedded object),
        Entry::ThreadPending => field!(Thread: state / ThreadState: notifications.pending),
        Entry::ThreadAwaited => field!(Thread: state / ThreadState: notifications.awaited),
        Entry::ThreadWaitMode => field!(Thread: state / ThreadState: notifications.mode),
        Entry::ThreadSets => field!(Thread: state / ThreadState: notifications.sets),
        Entry::ThreadEntry => field!(Thread: state / ThreadState: entry),
        Entry::ThreadStackBottom => field!(Thread: state / ThreadState: stack / crate::stack::Region: bottom),
        Entry::ThreadStackSize => field!(Thread: state / ThreadState: stack / crate::stack::Region: bytes),
        Entry::ThreadStackPointer => field!(Thread: state / ThreadState: saved),
        Entry::ThreadRunningItem => field!(Thread: state / ThreadState: running_item),
        Entry::ThreadOwned => field!(Thread: state / ThreadState: owned),

        Entry::QueueItems => field!(WorkQueue: state / QueueState: items),
        Entry::QueueLength => field!(WorkQueue: state / QueueState: length),
        Entry::QueueStartedAt => field!(WorkQueue: state / QueueState: started_at),
        Entry::QueueMaxLength => field!(WorkQueue: state / QueueState: max_length),
        Entry::QueueMaxLatency => field!(WorkQueue: state / QueueState: max_latency),
        Entry::QueueMaxDuration => field!(WorkQueue: state / QueueState: max_duration),
        Entry::QueueLongestItem => field!(WorkQueue: state / QueueState: longest_item),

        Entry::WorkNext => field!(Work: item / Item: links.next),
        Entry::WorkState => field!(Work: item / Item: state),
        Entry::WorkQueue => field!(Work: item / Item: queue),
        Entry::WorkHandler => field!(Work: callback.function),
        Entry::WorkSubmittedAt => field!(Work: item / Item: submitted_at),

        Entry::TimerDeadline => field!(Timer: embedded deadline),
        Entry::TimerQueue => field!(Timer: state / TimerState: queue),
        Entry::TimerPeriod => field!(Timer: state / TimerState: period),
        Entry::TimerOverruns => field!(Timer: state / TimerState: overruns),

        Entry::DeadlineNext => field!(DeadlineState: links.next),
        Entry::DeadlineAt => field!(DeadlineState: at),
        Entry::DeadlineKind => field!(DeadlineState: kind),

        Entry::ObjectNext => field!(ObjectState: next_listed),
        Entry::ObjectType => field!(ObjectState: of),
        Entry::ObjectDestroyed => field!(ObjectState: destroyed),
        Entry::ObjectLevel => field!(ObjectState: level),
        Entry::ObjectCapacity => field!(ObjectState: capacity),
        Entry::ObjectWaiters => field!(ObjectState: waiters),
        Entry::ObjectOwner => field!(ObjectState: owner),
        Entry::ObjectNextOwned => field!(ObjectState: next_owned),
        Entry::ObjectBoundThread => field!(ObjectState: bound),
        Entry::ObjectBoundBit => field!(ObjectState: bound_bit),

        Entry::ThreadCpuTime if config::ACCOUNTING => Place::new(offset_of!(Thread, account.cpu_time), 8),
        #[cfg(emb_isolated)]
        _ if let Some(place) = partition_place(row) => place,
        _ if !config::BUDGETS && row as u16 > Entry::ThreadCpuTime as u16 => Place::ABSENT,
        Entry::ThreadBudgetCapacity => field!(Thread: account.limits / Limits: budget.server.capacity),
        Entry::ThreadBudgetPeriod => field!(Thread: account.limits / Limits: budget.server.period),
        Entry::ThreadBudgetLeft => field!(Thread: account.limits / Limits: budget.server.left),
        Entry::ThreadBudgetPolicy => field!(Thread: account.limits / Limits: budget.policy),
        Entry::ThreadBudgetExhausted => field!(Thread: account.limits / Limits: budget.exhausted),
        Entry::ThreadBudgetRefillAt => field!(Thread: account.limits / Limits: budget.server.refills / Refill: at),
        Entry::ThreadOverruns => field!(Thread: account.limits / Limits: budget.overruns),
        Entry::ThreadMisses => field!(Thread: account.limits / Limits: jobs.misses),
        Entry::ThreadShare => field!(Thread: account.limits / Limits: share),
        Entry::ThreadThrottled => field!(Thread: account.limits / Limits: throttled),
        Entry::SharePercent => field!(Share: state / ShareState: percent),
        Entry::ShareWindow => field!(Share: state / ShareState: window.length),
        Entry::ShareUsed => field!(Share: state / ShareState: window.used.total),
        Entry::ShareThrottled => field!(Share: state / ShareState: throttled),

        _ => traced_place(row),
    }
}

#[cfg(emb_isolated)]
#[rustfmt::skip]
const fn partition_place(row: Entry) -> Option<Place> {
    use crate::partition::{Partition, PartitionState, Report};
    Some(match row {
        Entry::KernelPartitions => field!(Kernel: partitions),
        Entry::ThreadPartition => field!(Thread: state / ThreadState: home.partition),
        Entry::WorkPartition => field!(Work: item / Item: home.partition),
        Entry::PartitionNext => field!(Partition: state / PartitionState: next),
        Entry::PartitionRun => field!(Partition: state / PartitionState: run),
        Entry::PartitionGeneration => field!(Partition: state / PartitionState: generation),
        Entry::PartitionFaults => field!(Partition: state / PartitionState: faults),
        Entry::PartitionDenials => field!(Partition: state / PartitionState: denials),
        Entry::PartitionFaultKind => field!(Partition: state / PartitionState: last_fault / Report: kind),
        Entry::PartitionFaultThread => field!(Partition: state / PartitionState: last_fault / Report: thread),
        Entry::PartitionFaultPc => field!(Partition: state / PartitionState: last_fault / Report: pc),
        Entry::PartitionFaultAddress => field!(Partition: state / PartitionState: last_fault / Report: address),
        Entry::PartitionFaultConsumed => field!(Partition: state / PartitionState: last_fault / Report: consumed_ns),
        Entry::PartitionFaultSite => field!(Partition: state / PartitionState: last_fault / Report: site_id),
        _ => return None,
    })
}

#[cfg(feature = "trace")]
#[rustfmt::skip]
const fn traced_place(row: Entry) -> Place {
    use trace::Setter;
    match row {
        Entry::KernelRecorder => field!(Kernel: embedded trace.recorder),
        Entry::ThreadSetters => field!(Thread: state / ThreadState: embedded notifications.setters),
        Entry::SetterContext => field!(Setter: context),
        Entry::SetterVia => field!(Setter: via),
        Entry::SetterSite => field!(Setter: site),
        _ => emb_trace_format::recorder::Recorder::place(row),
    }
}

#[cfg(not(feature = "trace"))]
const fn traced_place(_: Entry) -> Place {
    Place::ABSENT
}
