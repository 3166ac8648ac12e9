//! Records that restate the kernel's state, for a reader that joined late or lost events.
//!
//! Each is true at its own place in the stream, and events may come between them. They are not
//! events, and are not counted. A snapshot of target memory yields the same records.

use crate::PartitionRun;
use crate::field::*;

/// The most [`State::PendingItem`] records that a target sends for one queue.
pub const MAX_RESTATED_ITEMS: usize = 32;

records! {
    /// A fact about the kernel's state.
    State {
        /// A round begins. Up to its end it names every thread, queue, binding and armed timer.
        Begin "restate_begin" = 128 in THREAD { scheduler_locked: bool }
        /// The round is complete.
        End "restate_end" = 129 in THREAD {}
        /// A thread. Unless `reason` is none it is blocked: on `object`, which `holder` owns, or for
        /// the bits `awaited`. `stack_used` is the most that it has been seen to use, or zero if unknown.
        Thread "thread_state" = 130 in THREAD {
            thread: ObjectId, role: ThreadRole, lifecycle: Lifecycle, suspended: bool,
            base: u32, effective: u32, reason: WaitReason, object: ObjectId, holder: ObjectId,
            pending: BitMask, awaited: BitMask, mode: WaitMode, stack_size: u32, stack_used: u32,
        }
        /// Who last set the pending bit number `bit` of `thread`: an exception, a work item or a
        /// thread, through the bound object `via` if any. Follows that thread's record.
        BitSetter "bit_setter" = 131 in NOTIFY
            { thread: ObjectId, bit: u32, context: ObjectId, via: ObjectId, site: SiteId }
        /// A queue with `length` items pending. `running`, if any, started `running_for` ago, and if
        /// `resubmitted` was submitted again `resubmitted_for` ago. The maxima are exact since boot.
        Queue "queue_state" = 132 in WORK {
            queue: ObjectId, length: u32, running: ObjectId, running_for: Ticks,
            resubmitted: bool, resubmitted_for: Ticks,
            max_length: u32, max_latency: Ticks, max_duration: Ticks, longest_item: ObjectId,
        }
        /// The next pending item of the queue just restated, submitted `age` ago.
        PendingItem "pending_item" = 133 in WORK { item: ObjectId, age: Ticks }
        /// An object that has been bound or waited on. If `thread` is an id, it is bound to bit number `bit`.
        Object "object_state" = 134 in THREAD
            { object: ObjectId, level: Level, owner: ObjectId, thread: ObjectId, bit: u32 }
        /// An armed timer or delayed item.
        Timer "timer_state" = 135 in TIMER
            { item: ObjectId, queue: ObjectId, due_in: Nanos, period: Nanos }
        /// Enabled interrupts whose entry and exit are not traced: bit 0 of `mask` is exception `first`.
        UntracedInterrupts "untraced_interrupts" = 136 in THREAD { first: u32, mask: u32 }

        /// The budget of `thread`, which had `left` when it was last charged. While it is `exhausted`,
        /// `policy` applies, and a refill is due in `refill_in`. Follows that thread's record.
        Budget "budget_state" = 137 in THREAD {
            thread: ObjectId, policy: OverrunPolicy, exhausted: bool, overruns: u32,
            capacity: Ticks, period: Ticks, left: Ticks, refill_in: Ticks,
        }
        /// A thread that has a budget, a deadline or a share, and has run for `cpu` since boot.
        /// Follows that thread's record.
        Usage "usage_state" = 138 in THREAD
            { thread: ObjectId, share: ObjectId, throttled: bool, misses: u32, cpu: Ticks }
        /// A share, which had `used` this much of its window when it was last charged.
        /// Follows the record of each of its threads.
        Share "share_state" = 139 in THREAD
            { share: ObjectId, percent: u32, throttled: bool, window: Ticks, used: Ticks }

        /// A partition, with its counts since boot. Unless `faults` is zero, the rest is its last fault.
        Partition "partition_state" = 144 in THREAD {
            partition: ObjectId, state: PartitionRun, generation: u32, faults: u32, denials: u32,
            thread: ObjectId, kind: FaultKind, pc: u32, address: u32, consumed: Nanos, site: SiteId,
        }
        /// `thread` belongs to `partition`. It comes just before that thread's record, and only then.
        ThreadPartition "thread_partition" = 145 in THREAD { thread: ObjectId, partition: ObjectId }
    }
}
