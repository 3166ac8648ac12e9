//! Partitions: groups of threads that run unprivileged, in memory of their own, and can be restarted.
//!
//! They exist with `EMB_PROFILE=isolated`, and are declared in a `system.toml` that the `emb-system`
//! crate reads. Code in a partition uses the kernel as any other does. Each call becomes a system
//! call, which checks that the partition holds a capability for each object that it names.
//!
//! A fault stops the partition and sets [`Bits::K_FAULT`](crate::Bits::K_FAULT) on the supervisor,
//! a privileged thread. What follows is the supervisor's choice; [`supervise`] is a ready-made one.

mod arguments;
mod boot;
mod capability;
mod foreign;
pub(crate) mod gate;
mod interrupts;
mod kinds;
pub(crate) mod log;
pub(crate) mod needs;
mod report;
mod restart;
mod section;
mod stop;
mod supervisor;
#[doc(hidden)]
pub mod tables;
#[doc(hidden)]
pub mod testing;
mod threads;
mod twin;

use core::cell::Cell;

pub use emb_trace_format::Rights;
use emb_trace_format::{Level, PartitionRun};

pub(crate) use boot::{boot, start_all, system};
pub use capability::{renew, restrict};
pub(crate) use foreign::{break_deadlock, check_visit, is_foreign};
pub use interrupts::unmask_interrupt;
pub use kinds::KernelObject;
pub use report::PartitionFault;
pub(crate) use report::{Report, blame_owner, fault_caller, fault_thread, panic_caller};
pub use supervisor::{Policy, supervise};
pub(crate) use threads::{Home, check_scheduler_grant, check_timer, queue_for, run, run_entry};
pub(crate) use twin::{is_exposed, is_handle};

use crate::Priority;
use crate::list::Link;
use crate::lock::{Locked, Shared, masked};
use crate::object::Object;
use crate::sync::ownership;
use crate::time::Instant;
use tables::Description;

/// One partition. Its methods are for privileged code; a partition that calls them faults.
#[repr(C, align(8))]
pub struct Partition {
    pub(crate) state: Shared<PartitionState>,
    pub(crate) description: Description,
    /// The mutex that is its critical section.
    section: Object,
}

pub(crate) struct PartitionState {
    pub(crate) run: Cell<PartitionRun>,
    /// A restart has begun. The partition is stopped until it ends.
    restarting: Cell<bool>,
    fault_is_unread: Cell<bool>,
    highest_priority: Cell<Priority>,
    pub(crate) generation: Cell<u32>,
    pub(crate) faults: Cell<u32>,
    pub(crate) denials: Cell<u32>,
    pub(crate) next: Link<Partition>,
    restarted_at: Cell<Option<Instant>>,
    pub(crate) last_fault: Cell<Report>,
}

/// Every partition, in the order of the description.
pub fn all() -> &'static [&'static Partition] {
    system().partitions
}

impl Partition {
    /// # Safety
    ///
    /// The description is true to the linker's layout, and its memory holds nothing of the kernel's.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub const unsafe fn new(description: Description) -> Self {
        Self {
            state: Shared::new(PartitionState {
                run: Cell::new(PartitionRun::Running),
                restarting: Cell::new(false),
                fault_is_unread: Cell::new(false),
                highest_priority: Cell::new(Priority::new(0)),
                generation: Cell::new(0),
                faults: Cell::new(0),
                denials: Cell::new(0),
                next: Cell::new(None),
                restarted_at: Cell::new(None),
                last_fault: Cell::new(Report::of(crate::fault::FaultKind::Panic)),
            }),
            description,
            section: ownership::mutex(Level::MAX),
        }
    }

    /// Its name in the description.
    pub fn name(&self) -> &'static str {
        self.description.name
    }

    /// What the description asks the supervisor to do when it faults.
    pub fn policy(&self) -> Policy {
        self.description.on_fault
    }

    /// False from a fault or a stop until the end of the next restart.
    pub fn is_running(&'static self) -> bool {
        masked(|lock| self.runs(lock))
    }

    /// How many times it has been restarted.
    pub fn generation(&'static self) -> u32 {
        masked(|lock| self.state(lock).generation.get())
    }

    #[inline(always)]
    pub(crate) fn runs(&'static self, lock: Locked<'_>) -> bool {
        self.state(lock).run.get() == PartitionRun::Running
    }

    #[inline(always)]
    pub(crate) fn state<'l>(&'static self, lock: Locked<'l>) -> &'l PartitionState {
        self.state.get(lock)
    }
}

/// Includes the tables that `emb-system` made of this firmware's `system.toml`, as the module `system`.
#[macro_export]
macro_rules! system {
    () => {
        ::core::include!(::core::concat!(
            ::core::env!("OUT_DIR"),
            "/",
            ::core::env!("CARGO_CRATE_NAME"),
            ".system.rs"
        ));
    };
}
