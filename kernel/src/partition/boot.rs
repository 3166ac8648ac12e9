//! Bringing the partitions up, and the checks on the description that only a linked image allows.
#![allow(unsafe_code)]

use core::ptr;

use emb_trace_format::Rights;

use super::tables::{Declared, System};
use super::{Partition, capability, twin};
use crate::kernel::kernel;
use crate::lock::{Locked, masked};
use crate::trace::Site;
use crate::{Bits, Priority, Thread, port, temporal};

unsafe extern "Rust" {
    #[link_name = "emb_needs_a_system__add_emb_system_to_your_firmware"]
    safe static SYSTEM: System;
}

#[inline(always)]
pub(crate) fn system() -> &'static System {
    &SYSTEM
}

/// Makes the twins. It comes before any call that could use one.
pub(crate) fn boot(lock: Locked<'_>) {
    assert!(
        !twin::is_exposed(system().supervisor),
        "system.toml: the supervisor is in a partition's memory"
    );
    temporal::SUPERVISOR
        .get(lock)
        .set(Some(system().supervisor));
    for &object in system().objects {
        check_place(lock, object);
        capability::grant(
            lock,
            system().slots,
            object.handle.addr(),
            object,
            Rights::ALL,
        );
        // SAFETY: no partition has run, and the twin is not yet in use.
        unsafe { object.copy_to_twin(lock, 0..object.twin_bytes) };
        object.settle(lock);
        if let Some(waitable) = object.waitable() {
            // Listed from the start, so that a reset always finds it so.
            let _ = waitable.admit(lock);
        }
    }
    system().objects.iter().for_each(|it| it.set_ceiling(lock));
    for &partition in system().partitions.iter().rev() {
        partition.check(lock);
        partition.fill_table();
        // Never a share that a thread names itself, which could be in the partition's memory.
        (partition.threads())
            .for_each(|it| temporal::attach(lock, it, partition.description.share));
        (partition.state(lock).next).set(kernel(lock).partitions.replace(Some(partition)));
    }
}

/// Turns the MPU on, and starts every partition's entry threads.
pub(crate) fn start_all() {
    super::section::check_is_ours();
    let windows = |it: &&Partition| it.description.windows.len();
    port::start_protection(system().partitions.iter().map(windows).max().unwrap_or(0));
    for partition in system().partitions {
        partition.prepare_entries();
        masked(|lock| partition.start_entries(lock, Site::NONE));
    }
}

fn check_place(lock: Locked<'_>, object: &'static Declared) {
    let (address, owner) = (object.handle.addr(), object.owner);
    let is_exposed = twin::is_exposed_address(address);
    let is_in = |it: &&Partition| it.description.memory.holds(address, 1);
    let problem = if capability::declared(lock, address).is_some() {
        "is declared twice"
    } else if owner.is_some_and(|owner| !is_in(&owner)) {
        "is not in one of the partition's modules"
    } else if owner.is_none()
        && (system().partitions.iter().any(is_in) || is_exposed && object.twin_bytes == 0)
    {
        "is in memory that a partition can write"
    } else {
        return;
    };
    let owner = owner.map_or("the kernel", Partition::name);
    panic!("system.toml: the object of {owner} at {address:#x} {problem}");
}

impl Partition {
    fn check(&'static self, lock: Locked<'_>) {
        let (description, name) = (&self.description, self.name());
        let owns = |thread: &'static Thread| {
            capability::declared(lock, ptr::from_ref(thread).addr())
                .is_some_and(|it| crate::list::is(it.owner, self))
        };
        for entry in description.entries {
            let stack = entry.stack.region;
            assert!(
                owns(entry.thread) && description.memory.holds(stack.bottom.addr(), stack.bytes),
                "system.toml: a thread that {name} starts, or its stack, is not its own"
            );
        }
        for line in description.interrupts {
            assert!(
                owns(line.thread) && Bits::APPLICATION.contains(line.bits),
                "system.toml: interrupt {} must go to the application's bits of a thread of {name}",
                line.number
            );
        }
        let priorities = self.threads().map(|it| it.state(lock).base_priority.get());
        let ceilings = (description.objects.iter().filter_map(|it| it.waitable()))
            .map(|it| it.state(lock).options.ceiling.get());
        let used = Priority::new(priorities.chain(ceilings).max().unwrap_or(0));
        let highest = description.highest_priority.unwrap_or(used);
        assert!(
            used <= highest,
            "system.toml: a thread or mutex of {name} has priority {}, above the partition's highest",
            used.level()
        );
        self.state(lock).highest_priority.set(highest);
    }
}
