//! What a partition's threads and items may do, and how their code comes to run unprivileged.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr;

use emb_kernel_macros::gate;
use emb_trace_format::{DenialReason, Rights, ThreadRole};

use super::capability::{self, deny};
use super::foreign::Visit;
use super::gate::Caller;
use super::tables::Declared;
use super::{Partition, log, twin};
use crate::callback::Callback;
use crate::kernel::kernel;
use crate::list::Link;
use crate::lock::{Locked, masked};
use crate::stack::Region;
use crate::time::Duration;
use crate::trace::Site;
use crate::{Context, Result, Thread, Timer, Work, WorkQueue, config, port};

/// Where a thread or an item belongs.
pub(crate) struct Home {
    /// None for the kernel.
    pub(crate) partition: Link<Partition>,
    /// Zero unless it is a twin.
    handle: Cell<usize>,
    /// A thread stays in the list of threads through a reset, though that makes it unstarted.
    pub(crate) listed: Cell<bool>,
    pub(super) log: Cell<Option<&'static log::Buffer>>,
    pub(super) visit: Cell<Option<Visit>>,
}

impl Home {
    pub(crate) const fn new() -> Self {
        Self {
            partition: Cell::new(None),
            handle: Cell::new(0),
            listed: Cell::new(false),
            log: Cell::new(None),
            visit: Cell::new(None),
        }
    }

    pub(super) fn settle(&self, declared: &Declared) {
        self.partition.set(declared.owner);
        self.handle.set(declared.handle.expose_provenance());
    }

    /// What the application knows as `object`.
    ///
    /// # Safety
    ///
    /// This is the home of `object`.
    pub(super) unsafe fn handle_of<T>(&self, object: &'static T) -> &'static T {
        // SAFETY: a twin's handle is a static of the twin's type.
        unsafe { ptr::with_exposed_provenance::<T>(self.handle.get()).as_ref() }.unwrap_or(object)
    }
}

/// Runs a thread's entry function. A queue's is the kernel's own loop, which stays privileged.
pub(crate) fn run_entry(entry: fn(&Context), cx: &Context) {
    match masked(|lock| cx.thread().state(lock).role) {
        ThreadRole::Application => run(&Callback::in_thread(entry), cx),
        _ => entry(cx),
    }
}

/// Runs `callback` with the privilege of the running thread's partition.
#[inline(always)]
pub(crate) fn run(callback: &Callback, cx: &Context) {
    let thread = cx.thread();
    let handle = masked(|lock| {
        let home = &thread.state(lock).home;
        // SAFETY: it is this thread's home.
        home.partition
            .get()
            .map(|_| unsafe { home.handle_of(thread) })
    });
    match handle {
        Some(handle) => port::run_unprivileged(thread, (*callback, handle), unprivileged_main),
        None => callback.call(Some(cx)),
    }
}

extern "C" fn unprivileged_main(&(callback, thread): &(Callback, &'static Thread)) -> ! {
    callback.call(Some(&Context::new(thread)));
    loop {
        finish(Caller::NONE);
    }
}

/// Makes [`run`] return. A partition that calls it early only cuts its own code short.
#[gate]
fn finish(caller: Caller) {
    if caller.0.is_some() {
        // SAFETY: this is a system call, and it holds nothing.
        unsafe { port::end_unprivileged(masked(|lock| kernel(lock).current.get())) }
    }
}

impl Partition {
    pub(super) fn threads(&self) -> impl Iterator<Item = &'static Thread> {
        self.description.objects.iter().filter_map(|it| it.thread())
    }

    /// Whether its timers together would expire more often than once in the shortest period, if
    /// `timer` had `period`. The clock's interrupt is in no budget, so this is its only limit.
    fn would_flood(&self, lock: Locked<'_>, timer: &'static Timer, period: Duration) -> bool {
        const SHORTEST: u64 = Duration::from_micros(config::SHORTEST_PERIOD_US as u64).ticks();
        const WHOLE: u64 = 1 << 10;
        let load = |period: Duration| (SHORTEST * WHOLE).checked_div(period.ticks()).unwrap_or(0);
        let others = (self.description.objects.iter().filter_map(|it| it.timer()))
            .filter(|&other| !ptr::eq(other, timer) && other.deadline.is_armed(lock))
            .map(|other| load(other.state(lock).period.get()));
        period.ticks() < SHORTEST || load(period) + others.sum::<u64>() > WHOLE
    }

    /// Gives `stack` to `thread`, unless another of the partition's threads has any of it.
    pub(crate) fn claim_stack(
        &self,
        lock: Locked<'_>,
        thread: &'static Thread,
        stack: Region,
    ) -> Option<Region> {
        let is_taken = self.threads().any(|other| {
            let theirs = other.state(lock).stack.get();
            let overlaps = theirs.bottom < stack.top() && stack.bottom < theirs.top();
            overlaps && !ptr::eq(other, thread) && !other.is_reaped(lock)
        });
        (!is_taken).then(|| {
            thread.state(lock).stack.set(stack);
            stack
        })
    }
}

/// The scheduler lock holds up every other partition, so it is a grant.
pub(crate) fn check_scheduler_grant(
    lock: Locked<'_>,
    thread: &'static Thread,
    site: Site,
) -> Result {
    match thread.state(lock).home.partition.get() {
        Some(partition) if !partition.description.locks_scheduler => Err(deny(
            Some(partition),
            0,
            DenialReason::NotGranted,
            Rights::NONE,
            site,
        )),
        _ => Ok(()),
    }
}

/// The queue that runs `work` when `queue` is named. It is always one of the item's own partition.
#[inline(always)]
pub(crate) fn queue_for(
    lock: Locked<'_>,
    queue: &'static WorkQueue,
    work: &'static Work,
    site: Site,
) -> Result<&'static WorkQueue> {
    let address = |home: &Home| home.partition.get().map(ptr::from_ref);
    let home = &work.item(lock).home;
    if address(home) == address(&queue.thread.state(lock).home) {
        return Ok(queue);
    }
    #[cfg(emb_system_queue)]
    if ptr::eq(queue, &crate::SYSTEM_QUEUE)
        && let Some(own) = home
            .partition
            .get()
            .and_then(|it| it.description.system_queue?.queue())
    {
        return Ok(own);
    }
    Err(refuse(lock, work, DenialReason::NotGranted, site))
}

/// Keeps a partition's code out of the clock's interrupt, by giving such a timer the partition's
/// system queue. Refuses a period that would flood that interrupt.
pub(crate) fn check_timer(
    lock: Locked<'_>,
    timer: &'static Timer,
    period: Duration,
    site: Site,
) -> Result {
    let (named, work) = (&timer.state(lock).queue, &timer.work);
    let queue = match named.get() {
        Some(queue) if twin::is_exposed(queue) => {
            let declared = capability::declared(lock, ptr::from_ref(queue).addr());
            let twin = declared.and_then(Declared::queue);
            Some(twin.ok_or_else(|| refuse(lock, work, DenialReason::NoCapability, site))?)
        }
        None if let Some(partition) = work.item(lock).home.partition.get() => {
            let own = partition.description.system_queue.and_then(Declared::queue);
            Some(own.ok_or_else(|| refuse(lock, work, DenialReason::NotGranted, site))?)
        }
        queue => queue,
    };
    if period != Duration::ZERO
        && calling_partition(lock).is_some_and(|it| it.would_flood(lock, timer, period))
    {
        return Err(refuse(lock, work, DenialReason::BadArgument, site));
    }
    named.set(
        queue
            .map(|queue| queue_for(lock, queue, work, site))
            .transpose()?,
    );
    Ok(())
}

#[cold]
fn refuse(lock: Locked<'_>, work: &'static Work, reason: DenialReason, site: Site) -> crate::Error {
    // SAFETY: it is this item's home.
    let handle = unsafe { work.item(lock).home.handle_of(work) };
    deny(
        calling_partition(lock),
        ptr::from_ref(handle).addr(),
        reason,
        Rights::SUBMIT,
        site,
    )
}

/// The partition for which the kernel is running, if it is not in a handler.
pub(super) fn calling_partition(lock: Locked<'_>) -> Option<&'static Partition> {
    let home = &kernel(lock).current.get().state(lock).home;
    home.partition.get().filter(|_| port::exception() == 0)
}
