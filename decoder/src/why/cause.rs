//! What a share of a delay is charged to.

use emb_trace_format::{SiteId, WaitReason};
use serde::Serialize;

use crate::model::{Context, Interner, Ix, ObjectIx, ThreadIx};

/// What kept a handler from starting, or a thread from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// A handler ahead on the same queue was running.
    Handler,
    /// A handler ahead on the same queue was blocked.
    Blocked,
    /// An interrupt handler was running.
    Interrupt,
    /// A timer's callback was running, in the timer interrupt.
    Timer,
    /// Another thread of the same or a higher priority was running.
    Thread,
    /// Another thread held the scheduler lock.
    SchedulerLock,
    /// Another thread had interrupts masked.
    CriticalSection,
    /// The queue had not been started.
    NotStarted,
    /// The queue's partition was stopped.
    PartitionStopped,
    /// The thread had used up its budget, and was suspended until its refill.
    BudgetSuspension,
    /// The thread had used up its budget and was demoted, so a less urgent one was running.
    BudgetDemotion,
    /// The thread's share was throttled, so a less urgent thread was running.
    ShareThrottle,
    /// The kernel was switching threads, or between two handlers.
    Dispatch,
    /// The trace does not say.
    Unattributed,
}

impl PartKind {
    /// The words that the tools print.
    pub fn name(self) -> &'static str {
        match self {
            Self::Handler => "handler",
            Self::Blocked => "blocked",
            Self::Interrupt => "interrupt",
            Self::Timer => "timer",
            Self::Thread => "thread",
            Self::SchedulerLock => "scheduler lock",
            Self::CriticalSection => "critical section",
            Self::NotStarted => "not started",
            Self::PartitionStopped => "stopped partition",
            Self::BudgetSuspension => "budget suspension",
            Self::BudgetDemotion => "budget demotion",
            Self::ShareThrottle => "share throttle",
            Self::Dispatch => "dispatch",
            Self::Unattributed => "unattributed",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cause {
    pub kind: PartKind,
    /// Who ran or was blocked. For unattributed time, whom the trace last showed running.
    pub context: Context,
    /// Where it blocked, or took the lock.
    pub site: SiteId,
    pub reason: WaitReason,
    pub object: Option<ObjectIx>,
    /// Who had the mutex that it waited for.
    pub owner: Option<Holder>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Holder {
    pub thread: ThreadIx,
    pub locked_at: SiteId,
    /// Its own wait, if it was blocked too.
    pub wait: Option<(WaitReason, Option<ObjectIx>, SiteId)>,
}

impl Cause {
    pub const UNKNOWN: Self = Self::of(PartKind::Unattributed, Context::Unknown);

    pub const fn of(kind: PartKind, context: Context) -> Self {
        Self {
            kind,
            context,
            site: SiteId::NONE,
            reason: WaitReason::None,
            object: None,
            owner: None,
        }
    }

    /// Different for each cause without an owner, short of two sites 128 MiB apart. A site implies its reason.
    fn key(self) -> u64 {
        let object = self.object.map_or(0, |object| object.index() as u64 + 1);
        let who = u64::from(self.context.key());
        self.kind as u64 | who << 4 | object << 23 | u64::from(self.site.0) << 39
    }
}

/// Nanoseconds by cause.
pub(super) type Shares = Box<[(Cause, u64)]>;

/// Adds up [`Shares`].
#[derive(Default)]
pub(super) struct Tally {
    positions: Interner,
    shares: Vec<(Cause, u64)>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, cause: Cause, ns: u64) {
        if cause.owner.is_some() {
            return self.add_owned(cause, ns);
        }
        match self.positions.get(cause.key()) {
            Some(position) => self.shares[position].1 += ns,
            None if ns == 0 => {}
            None => {
                self.positions.insert(cause.key(), self.shares.len());
                self.shares.push((cause, ns));
            }
        }
    }

    /// There are few of these, and a key has no room for them.
    #[cold]
    fn add_owned(&mut self, cause: Cause, ns: u64) {
        match self.shares.iter_mut().find(|share| share.0 == cause) {
            Some(share) => share.1 += ns,
            None => self.shares.push((cause, ns)),
        }
    }

    pub fn add_all(&mut self, shares: &Shares) {
        for &(cause, ns) in shares {
            self.add(cause, ns);
        }
    }

    pub fn finish(self) -> Shares {
        self.shares.into()
    }
}
