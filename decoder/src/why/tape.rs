//! What ran lately, slice by slice, and what that means for a thread that was waiting.
//!
//! The tape has a fixed length. When it is full, the part that an open wait still needs is folded
//! into sums by cause: one sum from each pending submit or wake to the next.

use emb_trace_format::{PartitionRun, SiteId, WaitReason};

use super::cause::{Cause, Holder, PartKind, Shares, Tally};
use crate::model::{Context, ItemIx, Model, ObjectIx, Per, Restraint, ThreadIx, ThreadState};

/// With the chains, this many slices stay in a second-level cache.
const SLICES: usize = 8192;
/// The kernel switches in a few hundred instructions. Anything that takes longer than this, plus
/// the error of reading the clock twice, is something else.
const LONGEST_DISPATCH_NS: u64 = 200_000;

#[derive(Clone, Default)]
pub(super) struct Tape {
    /// Where the scheduler lock was taken, if the trace showed that.
    pub lock_site: SiteId,
    /// Where the application masked interrupts, while it has.
    pub masked_site: Option<SiteId>,
    /// When the first slice begins.
    start: u64,
    slices: Vec<Slice>,
    /// Zero at first, so that a tape which starts in the middle of a trace is set up as a full one is.
    length: usize,
    threads: Per<ThreadIx, Past>,
    open_holds: usize,
    /// The queues that wait to lock a mutex.
    lockers: Vec<ThreadIx>,
}

#[derive(Clone, Copy)]
struct Slice {
    end: u64,
    activity: Activity,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Activity {
    context: Context,
    thread: Option<ThreadIx>,
    priority: Option<u16>,
    guard: Guard,
}

/// What stands between the running thread and a switch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    None,
    Locked(SiteId),
    Masked(SiteId),
    /// It is a queue's thread that may be in a handler which the trace does not show.
    Inexact,
    /// It is the idle thread.
    Idle,
}

/// What concerns only one thread's waits.
#[derive(Clone, Default)]
struct Past {
    /// Sums for the time before the tape, each from the given time to that of the next.
    folded: Vec<(u64, Shares)>,
    /// When it could not have run, whatever else did, or only after less urgent threads.
    holds: Vec<Hold>,
    held: Option<Hold>,
}

#[derive(Clone, Copy)]
struct Hold {
    from: u64,
    until: u64,
    cause: Cause,
}

/// The thread from whose side the tape is read.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub thread: ThreadIx,
    pub build_id: u32,
    priority: Option<u32>,
    longest_dispatch: u64,
}

impl Waiter {
    pub fn new(model: &Model, thread: ThreadIx) -> Self {
        Self {
            thread,
            build_id: model.boot().build_id,
            priority: model[thread].base_priority,
            longest_dispatch: LONGEST_DISPATCH_NS + 2 * model.boot().clock.resolution_ns(),
        }
    }

    /// Why it was not served during `ns` of `activity`, though it was ready.
    /// `outranked` is why less urgent threads came first, if they did.
    #[inline]
    fn cause(&self, activity: Activity, ns: u64, outranked: Option<PartKind>) -> Cause {
        let of = |kind| Cause::of(kind, activity.context);
        let at = |kind, site| Cause { site, ..of(kind) };
        let own = activity.thread == Some(self.thread);
        let less_urgent = (activity.priority.zip(self.priority))
            .is_some_and(|(other, own)| u32::from(other) < own);
        match (activity.context, activity.guard) {
            (Context::Unknown, _) => Cause::UNKNOWN,
            (Context::Interrupt(_), _) => of(PartKind::Interrupt),
            (Context::Timer(_), _) => of(PartKind::Timer),
            (Context::Item(_), _) if own => of(PartKind::Handler),
            (_, Guard::Inexact) if own => of(PartKind::Unattributed),
            (_, Guard::Masked(site)) if !own => at(PartKind::CriticalSection, site),
            (_, Guard::Locked(site)) if !own => at(PartKind::SchedulerLock, site),
            (_, guard) if !own && !less_urgent && guard != Guard::Idle => of(PartKind::Thread),
            (_, guard)
                if !own
                    && guard != Guard::Idle
                    && let Some(kind) = outranked =>
            {
                of(kind)
            }
            _ if ns > self.longest_dispatch => of(PartKind::Unattributed),
            _ => Cause::of(PartKind::Dispatch, Context::Unknown),
        }
    }
}

impl Tape {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.slices.len() >= self.length
    }

    /// The last `ns` passed as the model stands.
    #[inline(always)]
    pub fn record(&mut self, model: &Model, ns: u64) {
        if ns == 0 {
            return;
        }
        let (context, thread) = (model.context(), model.running_thread());
        let running = thread.map(|thread| &model[thread]);
        let guard = match self.masked_site {
            Some(site) => Guard::Masked(site),
            None if model.scheduler_locked() == Some(true) => Guard::Locked(self.lock_site),
            None if running.is_some_and(|thread| thread.is_idle()) => Guard::Idle,
            None if running.is_some_and(|thread| thread.queue.running.is_none()) => Guard::Inexact,
            None => Guard::None,
        };
        let activity = Activity {
            context,
            thread,
            priority: running.and_then(|thread| Some(thread.priority? as u16)),
            guard,
        };
        let end = model.now();
        self.slices.push(Slice { end, activity });
    }

    /// Nothing before now can be explained any more.
    pub fn restart(&mut self, model: &Model) {
        self.slices.clear();
        (self.start, self.length) = (model.now(), SLICES);
        (self.threads, self.open_holds) = (Per::default(), 0);
        self.lockers.clear();
        if model.context() == Context::Unknown {
            (self.lock_site, self.masked_site) = (SiteId::NONE, None);
        }
        for &thread in model.restrained() {
            self.reassess(model, thread);
        }
    }

    /// A wait for `queue` begins, which may be held up by something from before the tape.
    #[inline(always)]
    pub fn submitted(&mut self, model: &Model, queue: ThreadIx) {
        match &model[queue].state {
            ThreadState::Ready { .. } => {}
            ThreadState::Blocked(wait) if wait.reason == WaitReason::Work => {}
            _ => self.reassess(model, queue),
        }
    }

    /// `thread` is known to be ready.
    #[inline(always)]
    pub fn release(&mut self, model: &Model, thread: ThreadIx) {
        if self.open_holds > 0 && self.threads.at(thread).held.is_some() {
            self.reassess(model, thread);
        }
    }

    /// A thread has blocked or woken, and it may own a mutex that a queue waits for.
    #[inline(always)]
    pub fn follow_owners(&mut self, model: &Model) {
        if !self.lockers.is_empty() {
            for queue in self.lockers.clone() {
                self.reassess(model, queue);
            }
        }
    }

    pub fn reassess_all(&mut self, model: &Model) {
        let queues = model.queues().map(|(queue, _)| queue);
        for thread in queues.chain(model.restrained().iter().copied()) {
            self.reassess(model, thread);
        }
    }

    /// What restrains `thread` has been as it is since `since`, which may put the past in a new light.
    pub fn restrained(&mut self, model: &Model, thread: ThreadIx, since: u64) {
        self.reassess(model, thread);
        let past = self.threads.at(thread);
        if let (Some(hold), true) = (&mut past.held, since < model.now()) {
            // A handler that was blocked meanwhile stays the cause for as long as it was.
            hold.from = past
                .holds
                .last()
                .map_or(since, |last| last.until)
                .min(hold.from);
            past.folded.clear();
        }
    }

    /// Notes whether `queue` could run now.
    pub fn reassess(&mut self, model: &Model, queue: ThreadIx) {
        let (cause, now) = (obstacle(model, queue), model.now());
        let past = self.threads.at(queue);
        if past.held.map(|hold| hold.cause) == cause {
            return;
        }
        if let Some(hold) = past.held {
            self.open_holds -= 1;
            if hold.from < now {
                past.holds.push(Hold { until: now, ..hold });
            }
        }
        self.open_holds += usize::from(cause.is_some());
        self.lockers.retain(|&locker| locker != queue);
        if cause.is_some_and(|cause| cause.reason == WaitReason::Lock) {
            self.lockers.push(queue);
        }
        past.held = cause.map(|cause| Hold {
            from: now,
            until: u64::MAX,
            cause,
        });
    }

    /// The causes of a wait that ended on the tape. They add up to less where the trace is silent.
    pub fn split(&self, waiter: Waiter, from: u64, until: u64) -> Shares {
        let mut tally = Tally::default();
        if let Some(past) = self.threads.get(waiter.thread) {
            for (_, shares) in past.folded.iter().filter(|&&(since, _)| since >= from) {
                tally.add_all(shares);
            }
        }
        self.tally(waiter, from, until, &mut tally);
        tally.finish()
    }

    /// Empties the tape into the sums of the waits that are open.
    pub fn fold(&mut self, model: &Model) {
        if self.length == 0 {
            self.restart(model);
            return self.reassess_all(model);
        }
        let end = self.slices.last().map_or(self.start, |slice| slice.end);
        for (thread, _) in model.threads().iter() {
            let waiter = Waiter::new(model, thread);
            let times = open_waits(model, thread)
                .chain(open_run(model, thread))
                .map(|(_, since)| since);
            let mut beginnings: Vec<u64> = times.filter(|&since| since < end).collect();
            beginnings.sort_unstable();
            beginnings.dedup();
            let old = std::mem::take(&mut self.threads.at(thread).folded);
            let mut old = old.into_iter().peekable();
            let mut folded = Vec::with_capacity(beginnings.len());
            for (index, &from) in beginnings.iter().enumerate() {
                let until = beginnings.get(index + 1).copied().unwrap_or(end);
                while old.next_if(|&(since, _)| since < from).is_some() {}
                let mut tally = Tally::default();
                while let Some((_, shares)) = old.next_if(|&(since, _)| since < until) {
                    tally.add_all(&shares);
                }
                self.tally(waiter, from, until, &mut tally);
                folded.push((from, tally.finish()));
            }
            let past = self.threads.at(thread);
            past.folded = folded;
            past.holds.clear();
        }
        self.slices.clear();
        self.start = end;
    }

    /// Adds the part of `from..until` that is on the tape.
    fn tally(&self, waiter: Waiter, from: u64, until: u64, tally: &mut Tally) {
        let mut reached = from.max(self.start);
        if let Some(past) = self.threads.get(waiter.thread) {
            let first = past.holds.partition_point(|hold| hold.until <= reached);
            let holds = past.holds[first..].iter().chain(&past.held);
            for hold in holds.take_while(|hold| hold.from < until) {
                let begin = hold.from.max(reached);
                let end = hold.until.min(until).max(begin);
                self.tally_ready(waiter, reached, begin, None, tally);
                match hold.cause.kind {
                    kind @ (PartKind::BudgetDemotion | PartKind::ShareThrottle) => {
                        self.tally_ready(waiter, begin, end, Some(kind), tally);
                    }
                    _ => tally.add(hold.cause, end - begin),
                }
                reached = end;
            }
        }
        self.tally_ready(waiter, reached, until, None, tally);
    }

    fn tally_ready(
        &self,
        waiter: Waiter,
        mut from: u64,
        until: u64,
        outranked: Option<PartKind>,
        tally: &mut Tally,
    ) {
        let first = self.slices.partition_point(|slice| slice.end <= from);
        let mut slices = self.slices[first..].iter().peekable();
        while from < until
            && let Some(mut slice) = slices.next()
        {
            while let Some(next) =
                slices.next_if(|next| slice.end < until && next.activity == slice.activity)
            {
                slice = next;
            }
            let ns = slice.end.min(until).saturating_sub(from);
            tally.add(waiter.cause(slice.activity, ns, outranked), ns);
            from += ns;
        }
    }
}

/// Why `queue` cannot run, or may not be able to.
fn obstacle(model: &Model, queue: ThreadIx) -> Option<Cause> {
    let thread = &model[queue];
    match thread.state {
        ThreadState::Ready { .. } => restraint(model, queue),
        ThreadState::Blocked(wait) if wait.reason == WaitReason::Work => restraint(model, queue),
        ThreadState::Blocked(wait) => Some(Cause {
            kind: PartKind::Blocked,
            context: (thread.queue.running_item()).map_or(Context::Thread(queue), Context::Item),
            site: wait.site.id,
            reason: wait.reason,
            object: wait.object,
            owner: (wait.object.filter(|_| wait.reason == WaitReason::Lock))
                .and_then(|mutex| holder(model, mutex)),
        }),
        ThreadState::Unstarted | ThreadState::Terminated => {
            let run = (thread.protection.partition.flatten()).and_then(|it| model[it].run);
            let kind = match run {
                Some(PartitionRun::Stopped) => PartKind::PartitionStopped,
                _ => PartKind::NotStarted,
            };
            Some(Cause::of(kind, Context::Thread(queue)))
        }
        ThreadState::Unknown if model.running_thread() == Some(queue) => restraint(model, queue),
        ThreadState::Unknown => Some(Cause::UNKNOWN),
    }
}

fn holder(model: &Model, mutex: ObjectIx) -> Option<Holder> {
    let thread = model[mutex].owner??;
    Some(Holder {
        thread,
        locked_at: model
            .locking(mutex)
            .map_or(SiteId::NONE, |locking| locking.site.id),
        wait: (model[thread].wait()).map(|wait| (wait.reason, wait.object, wait.site.id)),
    })
}

fn restraint(model: &Model, thread: ThreadIx) -> Option<Cause> {
    let protection = &model[thread].protection;
    let kind = match (protection.restraint(), protection.overrun) {
        (Some(Restraint::Suspended), _) => PartKind::BudgetSuspension,
        (_, Some(Some(overrun))) if overrun.policy.is_none() => return Some(Cause::UNKNOWN),
        (Some(Restraint::Demoted), _) => PartKind::BudgetDemotion,
        (Some(Restraint::Throttled), _) => PartKind::ShareThrottle,
        (None, _) => return None,
    };
    Some(Cause::of(kind, Context::Thread(thread)))
}

/// When each open wait for `thread` began: its own since a wake, or those of its queue's items.
pub(super) fn open_waits(
    model: &Model,
    thread: ThreadIx,
) -> impl Iterator<Item = (Option<ItemIx>, u64)> {
    let thread = &model[thread];
    let resubmitted = thread
        .queue
        .running
        .flatten()
        .and_then(|run| run.resubmitted);
    let woken = match thread.state {
        ThreadState::Ready { woken } if !thread.is_queue() && thread.suspended != Some(true) => {
            woken
        }
        _ => None,
    };
    (thread.queue.pending().copied().chain(resubmitted))
        .filter_map(|submit| Some((Some(submit.item), submit.time?)))
        .chain(woken.map(|time| (None, time)))
        .filter(|&(_, time)| model.since(time).is_some())
}

/// When the handler began that `queue` is in.
pub(super) fn open_run(model: &Model, queue: ThreadIx) -> Option<(Option<ItemIx>, u64)> {
    let run = model[queue].queue.running??;
    let since = run.since.filter(|&since| model.since(since).is_some())?;
    Some((Some(run.item), since))
}
