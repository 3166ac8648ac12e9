//! A supervisor that does what the description says. The kernel itself only stops a partition.

use super::{Partition, all};
use crate::lock::masked;
use crate::time::{Duration, Instant, Timeout};
use crate::{Bits, Context};

/// A partition that faults as it starts must not take the processor from those below it.
const RESTART_INTERVAL: Duration = Duration::from_millis(10);

/// What [`supervise`] does about a partition's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Restarts it, though not within 10 ms of its last restart.
    Restart,
    /// Quiesces it, and leaves it stopped.
    Halt,
    /// Quiesces it and panics, which makes the fault the whole system's.
    Escalate,
    /// Leaves the fault for the application to [take](Partition::take_fault).
    Notify,
}

/// An entry function for the supervisor, which applies each partition's [`Policy`].
pub fn supervise(cx: &Context) {
    loop {
        let later = all().iter().filter_map(|partition| apply(cx, partition));
        let soonest = later.reduce(|soonest, at| if at < soonest { at } else { soonest });
        if cx.wait_any(
            Bits::K_FAULT,
            soonest.map_or(Timeout::Forever, Timeout::Until),
        ) == Err(crate::Error::Canceled)
        {
            return;
        }
    }
}

/// Returns when to try again, if it is too soon to restart.
fn apply(cx: &Context, partition: &'static Partition) -> Option<Instant> {
    let (policy, restarted_at) = masked(|lock| {
        let state = partition.state(lock);
        (state.fault_is_unread.get()).then(|| (partition.policy(), state.restarted_at.get()))
    })?;
    let allowed_at = restarted_at.map(|at| at + RESTART_INTERVAL);
    match policy {
        Policy::Notify => {}
        Policy::Restart if allowed_at.is_some_and(|at| at > Instant::now()) => return allowed_at,
        Policy::Restart => {
            partition.take_fault()?;
            // It fails only if another thread is doing the same.
            let _ = partition.restart(cx);
        }
        Policy::Halt | Policy::Escalate => {
            let fault = partition.take_fault()?;
            partition.stop(cx);
            assert!(
                policy == Policy::Halt,
                "partition {}: {fault}",
                partition.name()
            );
        }
    }
    None
}
