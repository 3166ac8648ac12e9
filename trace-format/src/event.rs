//! Every event, defined once.
//!
//! An event is raised by the running exception if there is one, else by the running thread.
//! One pass through a work queue looks like this:
//!
//! ```text
//!          WorkSubmit(queued)           WorkStart, WorkStartPrompt
//!   idle ---------------------> pending --------------------------> running
//!    ^  <--- WorkCancel -------    ^                                 |  |
//!    |                             +------- WorkEnd(requeued) -------+  |
//!    +----------------------------- WorkEnd, WorkEndIdle ---------------+
//! ```
//!
//! Kinds and fields are never renumbered or reordered. New fields go at the end of a record.

use crate::field::*;
use crate::{DenialReason, Rights};

records! {
    /// Something that happened on the target.
    Event {
        /// `thread` runs from now on. The thread before it is still ready, unless it has blocked.
        Switch "switch" = 1 in THREAD { thread: ObjectId }
        /// The handler of `exception` begins.
        IsrEnter "isr_enter" = 2 in INTERRUPT { exception: ObjectId }
        /// The innermost handler ends. `resumed` is the traced exception beneath it, if any.
        /// It can also be a thread, which then runs as after a [`Self::Switch`].
        IsrExit "isr_exit" = 3 in INTERRUPT { resumed: ObjectId }
        /// A [`Self::WorkStart`] on the running thread's queue, so soon after the accepted submit
        /// that the latency is left out: it is the time between the two events.
        WorkStartPrompt "work_start_prompt" = 4 in WORK { item: ObjectId }
        /// The handler of `item` returned. If `requeued`, the item was appended again.
        WorkEnd "work_end" = 5..=6 in WORK [requeued: bool] { item: ObjectId }
        /// The running handler returned, its queue is empty and blocks, and `next` runs.
        WorkEndIdle "work_end_idle" = 7 in WORK { next: ObjectId }
        /// The running thread's queue is empty and blocks, and `next` runs.
        QueueIdle "queue_idle" = 8 in THREAD { next: ObjectId }
        /// The outermost scheduler lock was taken.
        SchedulerLock "scheduler_lock" = 9 in THREAD { site: SiteId }
        /// The outermost scheduler lock was released.
        SchedulerUnlock "scheduler_unlock" = 10 in THREAD {}
        /// A span of the application's begins.
        SpanBegin "span_begin" = 11 in USER { label: LabelId }
        /// It ends.
        SpanEnd "span_end" = 12 in USER { label: LabelId }
        /// The application masked interrupts.
        CriticalBegin "critical_begin" = 13 in INTERRUPT { site: SiteId }
        /// It is about to unmask them.
        CriticalEnd "critical_end" = 14 in INTERRUPT {}
        /// The callback that a [`Self::TimerExpire`] called has returned.
        TimerReturn "timer_return" = 15 in TIMER { timer: ObjectId }

        /// `bits` were set on `target`.
        NotifySet "notify_set" = 16..=18 in NOTIFY [outcome: SetOutcome]
            { target: ObjectId, bits: BitMask, site: SiteId }
        /// The running thread blocks for `mask`, and `next` runs.
        NotifyBlock "notify_block" = 19..=22 in NOTIFY [mode: WaitMode]
            { next: ObjectId, mask: BitMask, site: SiteId }
        /// A wait for `mask` returned `got` without blocking. Zero means that it gave up.
        NotifyWait "notify_wait" = 23..=26 in NOTIFY [mode: WaitMode]
            { got: BitMask, mask: BitMask, site: SiteId }
        /// The running thread cleared `bits` of its own.
        NotifyClear "notify_clear" = 27 in NOTIFY { bits: BitMask, site: SiteId }
        /// `object` became ready and set bit number `bit` of `thread`. The event before made it ready.
        BindSignal "bind_signal" = 28..=30 in NOTIFY [outcome: SetOutcome]
            { object: ObjectId, thread: ObjectId, bit: u32 }
        /// A give, send, write, free or unlock left `object` at `level`.
        /// One that goes straight to a waiter is only a [`Self::Wake`].
        Put "put" = 31 in SYNC { object: ObjectId, level: Level, site: SiteId }
        /// A take, receive, read, allocation or lock left `object` at `level`.
        Get "get" = 32 in SYNC { object: ObjectId, level: Level, site: SiteId }
        /// An operation gave up without blocking, because `object` was at `level`.
        Miss "miss" = 33 in SYNC { object: ObjectId, level: Level, site: SiteId }
        /// The running thread blocks on `object`, if any. A [`Self::Switch`] follows.
        Block "block" = 34 in THREAD { object: ObjectId, reason: WaitReason, site: SiteId }
        /// The wait of `thread` on `object`, if any, ended. A set or a submit wakes without this event.
        Wake "wake" = 35..=38 in THREAD [result: WakeResult]
            { thread: ObjectId, object: ObjectId, site: SiteId }
        /// `item` was submitted to `queue`, whose thread becomes ready if it was waiting for work.
        WorkSubmit "work_submit" = 39..=42 in WORK [result: SubmitResult]
            { item: ObjectId, queue: ObjectId, site: SiteId }
        /// The handler of `item` begins, `latency` after the accepted submit.
        WorkStart "work_start" = 43 in WORK { item: ObjectId, queue: ObjectId, latency: Ticks }
        /// `item`, which may be a timer, was cancelled.
        WorkCancel "work_cancel" = 44..=47 in WORK [state: CancelFound]
            { item: ObjectId, site: SiteId }
        /// A timer or delayed item expired, `late` after its deadline. If `calls`, its callback runs
        /// here, up to a [`Self::TimerReturn`]; otherwise its [`Self::WorkSubmit`] comes next.
        /// A periodic timer is armed again for the first whole period after that deadline that is still ahead.
        TimerExpire "timer_expire" = 48..=49 in TIMER [calls: bool] { timer: ObjectId, late: Nanos }
        /// The application reported a value.
        Value "value" = 50 in USER { label: LabelId, value: i32 }
        /// The priority of `thread` changed. A higher number is more urgent.
        ThreadPriority "thread_priority" = 51 in THREAD { thread: ObjectId, base: u32, effective: u32 }

        /// `object`, now at `level`, was bound to bit number `bit` of `thread`.
        /// `ready` tells that it was ready already, which sets no bit.
        Bind "bind" = 64 in NOTIFY
            { object: ObjectId, thread: ObjectId, bit: u32, level: Level, ready: bool, site: SiteId }
        /// The binding of `object` was removed.
        Unbind "unbind" = 65 in NOTIFY { object: ObjectId, site: SiteId }
        /// A delayed item or timer was armed; if `replaced`, it was armed before. `period` is zero
        /// unless it repeats, and `queue` is none for a timer that runs in interrupt context.
        DworkSchedule "dwork_schedule" = 66..=67 in TIMER [replaced: bool]
            { item: ObjectId, queue: ObjectId, due_in: Nanos, period: Nanos, site: SiteId }
        /// `thread` is ready to run its entry function. A restarted thread has no bits pending.
        ThreadStart "thread_start" = 68 in THREAD
            { thread: ObjectId, role: ThreadRole, priority: u32, stack_size: u32, site: SiteId }
        /// `thread` terminated, and its bits are gone.
        ThreadExit "thread_exit" = 69 in THREAD { thread: ObjectId }
        /// `thread` may not run until it is resumed. A wait of its own goes on meanwhile.
        ThreadSuspend "thread_suspend" = 71 in THREAD { thread: ObjectId, site: SiteId }
        /// `thread` may run again.
        ThreadResume "thread_resume" = 72 in THREAD { thread: ObjectId, site: SiteId }
        /// `object` was destroyed, and lost its binding.
        Destroy "destroy" = 73 in THREAD { object: ObjectId, site: SiteId }
        /// The kernel stopped. `address` is the faulting instruction, or zero.
        Fault "fault" = 74 in THREAD { kind: FaultKind, address: u32, site: SiteId }

        /// `thread` has used up its budget: `consumed`, of `capacity`. `policy` applies until its
        /// [`Self::BudgetReplenish`], which is due in `refill_in`, or until it exits.
        BudgetOverrun "budget_overrun" = 75 in THREAD {
            thread: ObjectId, policy: OverrunPolicy, consumed: Ticks, capacity: Ticks, refill_in: Ticks,
        }
        /// The overrun of `thread` is over, and it may use `left`. Other replenishments leave no event.
        BudgetReplenish "budget_replenish" = 76 in THREAD { thread: ObjectId, left: Ticks }
        /// A job of `thread` ended `late` after its deadline. On a queue, the job is `item`.
        DeadlineMiss "deadline_miss" = 77 in THREAD { thread: ObjectId, item: ObjectId, late: Nanos }
        /// The processor is overloaded, and `share` has `used` what it is `allowed` in a window.
        ShareThrottle "share_throttle" = 78 in THREAD { share: ObjectId, used: Ticks, allowed: Ticks }
        /// `share`, which has `used` this much of its window, is no longer throttled.
        ShareRelease "share_release" = 79 in THREAD { share: ObjectId, used: Ticks }
        /// If `throttled`, every thread that is not outranks `thread` from now on, whatever its priority.
        ThreadThrottle "thread_throttle" = 80..=81 in THREAD [throttled: bool]
            { thread: ObjectId, share: ObjectId }
        /// The critical threads of `share` have `consumed` its critical capacity. A fault of `thread` follows.
        CriticalOverrun "critical_overrun" = 82 in THREAD
            { thread: ObjectId, share: ObjectId, consumed: Ticks }

        /// `thread` belongs to `partition`. Its [`Self::ThreadStart`] comes next.
        PartitionThread "partition_thread" = 85 in THREAD { partition: ObjectId, thread: ObjectId }
        /// `thread` faulted at `pc`, touching `address`; each is zero if unknown. `partition` is stopped,
        /// and each of its threads exits next. After an overrun, `consumed` is the time that it had used.
        PartitionFault "partition_fault" = 86 in THREAD {
            partition: ObjectId, thread: ObjectId, kind: FaultKind,
            pc: u32, address: u32, consumed: Nanos, site: SiteId,
        }
        /// `partition` was stopped without a fault. Each of its threads exits next.
        PartitionStop "partition_stop" = 87 in THREAD { partition: ObjectId, site: SiteId }
        /// `partition` has been reset and runs again, as `generation`. Its entry threads start next.
        PartitionRestart "partition_restart" = 88 in THREAD
            { partition: ObjectId, generation: u32, site: SiteId }
        /// `object` is as it was at boot, at `level`: unbound, unowned, with no waiters and not destroyed.
        /// An item or timer is in no queue and not armed; a queue has no items.
        ObjectReset "object_reset" = 89 in THREAD { object: ObjectId, level: Level }
        /// A call of `partition`, or else of privileged code, was refused. `handle` is the address that it
        /// passed, and `right` what the call needs. The caller chose `handle` and `site`, so they may be anything.
        Denial "denial" = 90 in THREAD
            { partition: ObjectId, handle: u32, reason: DenialReason, right: Rights, site: SiteId }
        /// A [`Self::Wake`] whose result is [`WakeResult::Stale`], for which that record has no kind.
        WakeStale "wake_stale" = 91 in THREAD { thread: ObjectId, object: ObjectId, site: SiteId }
    }
}

impl Event {
    /// The thread that runs after this event, if the event stands for a [`Self::Switch`] as well.
    #[inline(always)]
    pub const fn implied_switch(&self) -> Option<ObjectId> {
        match *self {
            Self::WorkEndIdle { next }
            | Self::QueueIdle { next }
            | Self::NotifyBlock { next, .. } => Some(next),
            Self::IsrExit { resumed } if resumed.0 >= ObjectId::FIRST_OBJECT => Some(resumed),
            _ => None,
        }
    }
}
