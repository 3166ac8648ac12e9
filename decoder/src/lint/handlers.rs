//! `stuck-queue`, `slow-handler` and `system-queue-blocked`: handlers that hold up their queue.

use emb_trace_format::{WaitReason, WakeResult};

use super::finding::{Ledger, Report};
use super::{Detector, Lint, Subject};
use crate::model::{
    BitsSet, Context, Ended, ItemIx, Model, ObjectIx, ObjectUsed, Observer, Operation, Per, Site,
    Started, ThreadIx, Wait, Woke,
};
use crate::names;
use crate::units::Ns;

/// A handler that has kept an item waiting for this long, and is still blocked, is stuck.
const STUCK_NS: u64 = 500_000_000;
/// A handler is slow from this much running and blocking of its own,
const SLOW_NS: u64 = 2_000_000;
/// if that is this many times the mean of the other runs on its queue,
const SLOW_RATIO: u64 = 10;
/// and another item waited behind it for this long.
const DELAY_NS: u64 = 1_000_000;
/// A short wait for a mutex is no harm, even on the system queue.
const SYSTEM_BLOCK_NS: u64 = 1_000_000;

#[derive(Clone, Default)]
pub(super) struct Handlers {
    ledger: Ledger,
    queues: Per<ThreadIx, QueueRuns>,
    givers: Per<ObjectIx, Giver>,
}

#[derive(Clone, Default)]
struct QueueRuns {
    /// The time of the current run so far, without preemption.
    running_ns: u64,
    blocked_ns: u64,
    /// The runs that were not found slow.
    runs: u64,
    total_ns: u64,
    /// A first run that was found slow with nothing to compare it with, and its time.
    on_trial: Option<(ItemIx, u64)>,
    /// Who sets the bits of the queue's thread.
    notifier: Giver,
}

/// Who has been seen to make something ready.
#[derive(Clone, Copy, Default, PartialEq)]
enum Giver {
    #[default]
    Nobody,
    Only(ItemIx, Site),
    Various,
}

impl Giver {
    #[inline(always)]
    fn saw(&mut self, context: Context, site: Site) {
        *self = match (*self, context) {
            (Self::Nobody, Context::Item(item)) => Self::Only(item, site),
            (Self::Only(only, _), Context::Item(item)) if only == item => return,
            _ => Self::Various,
        };
    }
}

fn tell_wait(report: &mut Report<'_>, model: &Model, item: ItemIx, wait: &Wait) -> String {
    let what = names::wait(model, wait.reason, wait.object);
    report.fact(
        wait.since,
        wait.site,
        format!("{} began {what}", model[item].name),
    );
    what
}

impl Handlers {
    /// The only item that has ever ended such a wait, if it is pending behind the waiter.
    fn giver_behind(
        &mut self,
        model: &Model,
        queue: ThreadIx,
        wait: &Wait,
    ) -> Option<(ItemIx, Site)> {
        let giver = match (wait.reason, wait.object) {
            (WaitReason::Notify, _) => self.queues.at(queue).notifier,
            (WaitReason::Take | WaitReason::Signal, Some(object)) => *self.givers.at(object),
            _ => Giver::Nobody,
        };
        let Giver::Only(item, site) = giver else {
            return None;
        };
        (model[queue]
            .queue
            .pending()
            .any(|behind| behind.item == item))
        .then_some((item, site))
    }

    /// `item` is blocked in `wait` on `queue`, or has just given that up.
    fn check_stuck(&mut self, model: &Model, queue: ThreadIx, item: ItemIx, wait: &Wait) {
        let fifo = &model[queue].queue;
        let Some(submitted) = fifo.pending().filter_map(|behind| behind.time).min() else {
            return;
        };
        let held_up = match (wait.since, fifo.running.flatten().and_then(|run| run.since)) {
            (Some(since), _) => model.since(since.max(submitted)),
            // The kernel's own ages are all there is, and they count a halt as time.
            (None, Some(started)) if !model.boot().was_halted => {
                Some(model.now().saturating_sub(started.max(submitted)))
            }
            (None, _) => None,
        };
        let (Some(held_up), giver) = (held_up, self.giver_behind(model, queue, wait)) else {
            return;
        };
        if wait.reason == WaitReason::Sleep || giver.is_none() && held_up < STUCK_NS {
            return;
        }
        let key = (Lint::StuckQueue, Subject::item(item));
        self.ledger.state(model, key, held_up, |report| {
            let what = tell_wait(report, model, item, wait);
            report.pending(queue);
            let (name, queue, held_up) = (&model[item].name, &model[queue].name, Ns(held_up));
            let mut message = format!("{name} has held up {queue} for {held_up}, {what}");
            if let Some((giver, site)) = giver {
                let giver = &model[giver].name;
                report.fact(
                    None,
                    site,
                    format!("only {giver} has ever ended such a wait"),
                );
                message += &format!(", which only {giver} ends, and that is queued behind it");
            }
            message
        });
    }

    fn check_system(
        &mut self,
        model: &Model,
        queue: ThreadIx,
        item: ItemIx,
        wait: &Wait,
        over: bool,
    ) {
        let blocked = wait.since.and_then(|since| model.since(since)).unwrap_or(0);
        if blocked < SYSTEM_BLOCK_NS || !names::is_named(&model[queue].name, "SYSTEM_QUEUE") {
            return;
        }
        let key = (Lint::SystemQueueBlocked, Subject::item(item));
        let tell = |report: &mut Report<'_>| {
            let what = tell_wait(report, model, item, wait);
            report.pending(queue);
            format!(
                "{} blocked the system queue for {}, {what}",
                model[item].name,
                Ns(blocked)
            )
        };
        if over {
            self.ledger.count(model, key, blocked, tell);
        } else {
            self.ledger.state(model, key, blocked, tell);
        }
    }

    #[inline(never)]
    fn handler_woke(&mut self, model: &Model, item: ItemIx, wait: &Wait, woke: &Woke) {
        let blocked = wait.since.and_then(|since| model.since(since));
        self.queues.at(woke.thread).blocked_ns += blocked.unwrap_or(0);
        self.check_system(model, woke.thread, item, wait, true);
        if woke.result == WakeResult::Satisfied {
            (self.ledger).withdraw(model, (Lint::StuckQueue, Subject::item(item)));
        } else {
            self.check_stuck(model, woke.thread, item, wait);
        }
    }

    #[cold]
    fn check_slow(&mut self, model: &Model, queue: ThreadIx, item: ItemIx, duration: u64) -> bool {
        let runs = self.queues.at(queue);
        let own = runs.running_ns + runs.blocked_ns;
        let started = model.now() - duration;
        let others = model[queue]
            .queue
            .pending()
            .filter(|behind| behind.item != item);
        let delay = (others.filter_map(|behind| model.since(behind.time?.max(started)))).max();
        let usual = runs.total_ns.checked_div(runs.runs);
        let is_outlier = usual.is_none_or(|usual| own / SLOW_RATIO >= usual);
        let (Some(delay @ DELAY_NS..), true) = (delay, is_outlier) else {
            return false;
        };
        runs.on_trial = usual.is_none().then_some((item, own));
        let key = (Lint::SlowHandler, Subject::item(item));
        self.ledger.count(model, key, own, |report| {
            let (name, nowhere) = (&model[item].name, Site::default());
            let text = match model.handler(item) {
                Some(handler) => format!("{name} started, in {handler}"),
                None => format!("{name} started"),
            };
            report.fact(Some(started), nowhere, text);
            report.pending(queue);
            let (running, blocked) = (Ns(runs.running_ns), Ns(runs.blocked_ns));
            report.now(
                nowhere,
                format!("it returned, having run for {running} and blocked for {blocked}"),
            );
            let (own, delay, queue) = (Ns(own), Ns(delay), &model[queue].name);
            let usual = usual.map(|usual| format!(", where other runs average {}", Ns(usual)));
            let who = match crate::why::unseen_interrupts(model, model.boot().build_id) {
                Some(unseen) => format!("{name} or {unseen}"),
                None => name.clone(),
            };
            format!(
                "{who} took {own} on {queue}{}, and delayed others by {delay}",
                usual.unwrap_or_default()
            )
        });
        true
    }
}

impl Observer for Handlers {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if let (Context::Item(_), Some(queue)) = (model.context(), model.running_thread()) {
            self.queues.at(queue).running_ns += ns;
        }
    }

    #[inline(always)]
    fn started(&mut self, _: &Model, started: &Started) {
        let runs = self.queues.at(started.queue);
        (runs.running_ns, runs.blocked_ns) = (0, 0);
    }

    #[inline(always)]
    fn ended(&mut self, model: &Model, ended: &Ended) {
        let (Some(item), Some(duration)) = (ended.item, ended.duration) else {
            return;
        };
        let runs = self.queues.at(ended.queue);
        let own = runs.running_ns + runs.blocked_ns;
        if let Some((first, its_own)) = runs.on_trial.take()
            && its_own / SLOW_RATIO < own
        {
            (runs.runs, runs.total_ns) = (1, its_own);
            self.ledger
                .withdraw(model, (Lint::SlowHandler, Subject::item(first)));
        }
        if own >= SLOW_NS && self.check_slow(model, ended.queue, item, duration) {
            return;
        }
        let runs = self.queues.at(ended.queue);
        runs.runs += 1;
        runs.total_ns = runs.total_ns.saturating_add(own);
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        if let (Some(object), WakeResult::Satisfied) = (woke.object, woke.result) {
            self.givers.at(object).saw(woke.context, woke.site);
        }
        if let (Some(item), Some(wait)) = (model[woke.thread].queue.running_item(), &woke.wait) {
            self.handler_woke(model, item, wait, woke);
        }
    }

    #[inline(always)]
    fn object_used(&mut self, _: &Model, used: &ObjectUsed) {
        if used.operation == Operation::Put {
            self.givers.at(used.object).saw(used.context, used.site);
        }
    }

    #[inline(always)]
    fn bits_set(&mut self, model: &Model, set: &BitsSet) {
        if model[set.thread].is_queue() {
            let notifier = &mut self.queues.at(set.thread).notifier;
            notifier.saw(set.setter.context, set.setter.site);
        }
    }
}

impl Detector for Handlers {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        for (queue, thread) in model.queues() {
            if let (Some(item), Some(wait)) = (thread.queue.running_item(), thread.wait()) {
                self.check_stuck(model, queue, item, wait);
                self.check_system(model, queue, item, wait, false);
            }
        }
    }
}
