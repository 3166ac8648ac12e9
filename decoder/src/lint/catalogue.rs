//! The name and remedy of each lint.

use std::fmt;
use std::str::FromStr;

macro_rules! lints {
    ($($(#[doc = $doc:literal])+ $lint:ident $name:literal $remedy:literal)+) => {
        /// A kind of finding. The gravest come first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Lint {
            $($(#[doc = $doc])+ $lint,)+
        }

        impl Lint {
            /// Every lint.
            pub const ALL: &[Self] = &[$(Self::$lint),+];

            /// The name that users type.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$lint => $name,)+
                }
            }

            /// What it finds, in one sentence.
            pub fn summary(self) -> &'static str {
                match self {
                    $(Self::$lint => concat!($($doc),+).trim_ascii(),)+
                }
            }

            /// What to do about it.
            pub fn remedy(self) -> &'static str {
                match self {
                    $(Self::$lint => $remedy,)+
                }
            }
        }
    };
}

lints! {
    /// The kernel stopped.
    Fault "fault"
    "Run `embdbg crash` for the registers and the backtrace."

    /// A partition faulted, and the kernel stopped it.
    PartitionFault "partition-fault"
    "Mend the code at that place, or grant the partition the memory, stack or budget that it needs."

    /// The kernel refused a partition's system call.
    DeniedCall "denied-call"
    "Grant the partition that object and right in system.toml, or remove the call. After a \
     restart, renew a handle that is stale."

    /// A thread's job ended after its deadline.
    DeadlineMiss "deadline-miss"
    "`embtrace why` shows what delayed it. Raise its priority, or give what ran instead a budget."

    /// A thread used up its budget.
    BudgetOverrun "budget-overrun"
    "Shorten its work or enlarge its budget. If the budget is there to pace it, allow this finding."

    /// A handler stays blocked while items wait behind it.
    StuckQueue "stuck-queue"
    "Do not wait in a handler for work on its own queue: split the handler in two, or move one \
     of the items to another queue."

    /// A thread waits for a bound bit while the object is still ready.
    UndrainedBinding "undrained-binding"
    "A binding signals only when the object becomes ready. After each wake, take until the \
     object is empty."

    /// An object was ready when it was bound, and the thread waited without draining it.
    BoundWhileReady "bound-while-ready"
    "Binding does not signal an object that is ready already. Bind before the producers start, \
     or drain the object before the first wait."

    /// A middle thread runs while a high one waits for a semaphore that a low one holds.
    PriorityInversion "priority-inversion"
    "Use a mutex, which lends the waiter's priority to its owner."

    /// A bit left from an earlier request satisfies a later wait.
    StaleBit "stale-bit"
    "Clear the bit after stopping its source and before the next request, or use the wait's own \
     timeout in place of a timeout bit."

    /// A thread has used nearly all of its stack.
    StackNearlyFull "stack-nearly-full"
    "Give the thread a larger stack."

    /// A wait returns at once, again and again, on a bit that nothing clears.
    SpinningWait "spinning-wait"
    "Use a wait that clears the bits, or clear them once they are handled."

    /// An item submits itself on every run, so its queue never rests.
    EndlessResubmit "endless-resubmit"
    "Threads of lower priority cannot run meanwhile. Submit from the event itself, or poll with \
     delayed work."

    /// Delayed work is rescheduled before every deadline, so it never runs.
    AlwaysRescheduled "always-rescheduled"
    "Use `schedule`, which keeps the first deadline, or limit how long it may be put off. If it \
     is a timeout that should never fire, allow this finding."

    /// One handler takes far longer than the rest on its queue, and delays them.
    SlowHandler "slow-handler"
    "Move it to a queue of lower priority, or split it into short steps."

    /// A thread waits for a mutex whose less urgent owner is blocked.
    BlockedWithMutex "blocked-with-mutex"
    "Copy the data out, and drop the guard before blocking: a guard that is a temporary lasts \
     to the end of its statement. If the mutex guards a bus, and must be held, allow this finding."

    /// An interrupt handler runs for a millisecond or more.
    SlowInterrupt "slow-interrupt"
    "Move the long part to a work item. `embtrace why --interrupts` shows which part that is."

    /// A timer is armed again with the same delay on each run, so it falls behind.
    TimerDrift "timer-drift"
    "A delay counts from the call, so each run's lateness and length are added to the period. Use \
     `start_periodic`, or add the period to the last deadline and use `schedule_at`."

    /// A handler blocks on the system queue.
    SystemQueueBlocked "system-queue-blocked"
    "Timer callbacks and drivers share this queue. Move the item to a queue of its own, or use \
     delayed work in place of the wait."

    /// A bit is set, and its thread never waits for it or clears it.
    UnconsumedBit "unconsumed-bit"
    "Add the bit to the thread's wait, or check that the setter names the right thread and bit."

    /// Unrelated code sets the same bit.
    SharedBit "shared-bit"
    "The thread cannot tell the sources apart, and their sets merge. Give each its own bit."

    /// Events are missing from the trace.
    TraceLoss "trace-loss"
    "Enlarge the trace ring, switch off the noisiest class of events, or use a faster link."
}

/// A name that no lint has.
#[derive(Debug, thiserror::Error)]
#[error("there is no lint named {0:?}; the lints are {all}", all = all_names())]
pub struct UnknownLint(String);

fn all_names() -> String {
    let names: Vec<&str> = Lint::ALL.iter().map(|lint| lint.name()).collect();
    names.join(", ")
}

impl FromStr for Lint {
    type Err = UnknownLint;

    fn from_str(name: &str) -> Result<Self, UnknownLint> {
        let typed = name.trim().to_lowercase().replace('_', "-");
        (Self::ALL.iter().copied())
            .find(|lint| lint.name() == typed)
            .ok_or_else(|| UnknownLint(name.into()))
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for Lint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
