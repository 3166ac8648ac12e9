//! `priority-inversion`: a semaphore serves as a lock, and lends no priority to its holder.

use emb_trace_format::{ObjectType, WaitReason, WakeResult};

use super::finding::{Ledger, name_of};
use super::{Detector, Lint, Subject};
use crate::model::{
    Context, Model, ObjectIx, ObjectUsed, Observer, Operation, Per, Restraint, Site, ThreadIx,
    ThreadState, Wait, Woke,
};
use crate::units::Ns;

/// Middle threads must run for this long in one wait.
const INVERTED_NS: u64 = 1_000_000;

#[derive(Clone, Default)]
pub(super) struct Inversions {
    ledger: Ledger,
    locks: Per<ObjectIx, Lock>,
    /// At most one for each thread.
    waits: Vec<Contention>,
}

#[derive(Clone, Copy, Default)]
struct Lock {
    holder: Option<Holder>,
    /// The last give came from the thread that had taken it, as with a lock and unlike a signal.
    taker_gave: bool,
}

#[derive(Clone, Copy)]
struct Holder {
    thread: ThreadIx,
    since: u64,
    site: Site,
}

/// A thread waits for a semaphore that another has taken.
#[derive(Clone, Copy)]
struct Contention {
    waiter: ThreadIx,
    object: ObjectIx,
    since: u64,
    site: Site,
    holder: Holder,
    /// How long middle threads have run while the holder was ready.
    inverted_ns: u64,
    /// The last of them, and when.
    middle: (Context, u64),
}

impl Inversions {
    #[inline(never)]
    fn accrue(&mut self, model: &Model, ns: u64) {
        let (Context::Thread(_) | Context::Item(_), Some(running)) =
            (model.context(), model.running_thread())
        else {
            return;
        };
        for wait in &mut self.waits {
            let holder = &model[wait.holder.thread];
            let priorities = [holder, &model[running], &model[wait.waiter]].map(|t| t.priority);
            if let ([Some(low), Some(middle), Some(high)], ThreadState::Ready { .. }) =
                (priorities, holder.state)
                && holder.protection.restraint() != Some(Restraint::Suspended)
                && low < middle
                && middle < high
            {
                wait.inverted_ns += ns;
                wait.middle = (model.context(), model.now());
            }
        }
    }

    #[inline(always)]
    fn given(&mut self, model: &Model, object: ObjectIx, by: Context) {
        let giver = model
            .running_thread()
            .filter(|_| matches!(by, Context::Thread(_) | Context::Item(_)));
        let lock = self.locks.at(object);
        if let Some(holder) = lock.holder.take() {
            lock.taker_gave = giver == Some(holder.thread);
        }
    }

    #[inline(never)]
    fn end_wait(&mut self, model: &Model, woke: &Woke) {
        if let Some(position) = self
            .waits
            .iter()
            .position(|wait| wait.waiter == woke.thread)
        {
            let wait = self.waits.swap_remove(position);
            self.report(model, &wait, true);
        }
        // The others now wait for the new holder.
        for wait in self
            .waits
            .iter_mut()
            .filter(|wait| Some(wait.object) == woke.object)
        {
            wait.holder = self.locks.at(wait.object).holder.unwrap_or(wait.holder);
        }
    }

    fn report(&mut self, model: &Model, wait: &Contention, over: bool) {
        if wait.inverted_ns < INVERTED_NS || !self.locks.at(wait.object).taker_gave {
            return;
        }
        let tell = |report: &mut super::finding::Report<'_>| {
            let (high, low) = (&model[wait.waiter].name, &model[wait.holder.thread].name);
            let (lock, middle) = (&model[wait.object].name, name_of(model, wait.middle.0));
            report.fact(
                Some(wait.holder.since),
                wait.holder.site,
                format!("{low} took {lock}"),
            );
            report.fact(Some(wait.since), wait.site, format!("{high} blocked on it"));
            let text = format!("{middle} ran until now, while {low} was ready");
            report.fact(Some(wait.middle.1), Site::default(), text);
            let (waited, inverted) = (Ns(model.now() - wait.since), Ns(wait.inverted_ns));
            format!(
                "{high} waited {waited} for {lock}, while {middle} kept its holder {low} from running for {inverted}"
            )
        };
        let key = (Lint::PriorityInversion, Subject::Object(wait.object));
        self.ledger.note(model, key, (wait.inverted_ns, over), tell);
    }
}

impl Observer for Inversions {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if !self.waits.is_empty() && ns > 0 {
            self.accrue(model, ns);
        }
    }

    fn cut(&mut self, _: &Model) {
        self.waits.clear();
        for (_, lock) in self.locks.iter_mut() {
            lock.holder = None;
        }
    }

    fn exited(&mut self, _: &Model, thread: ThreadIx) {
        (self.waits).retain(|wait| wait.waiter != thread && wait.holder.thread != thread);
        for (_, lock) in self.locks.iter_mut() {
            lock.holder = lock.holder.filter(|holder| holder.thread != thread);
        }
    }

    #[inline(always)]
    fn object_used(&mut self, model: &Model, used: &ObjectUsed) {
        if used.level.of != ObjectType::Semaphore {
            return;
        }
        match (used.operation, used.context, model.running_thread()) {
            (Operation::Put, by, _) => self.given(model, used.object, by),
            (Operation::Get, Context::Thread(_) | Context::Item(_), Some(thread)) => {
                let (since, site) = (model.now(), used.site);
                self.locks.at(used.object).holder = Some(Holder {
                    thread,
                    since,
                    site,
                });
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn blocked(&mut self, model: &Model, waiter: ThreadIx, wait: &Wait) {
        if let (WaitReason::Take, Some(object)) = (wait.reason, wait.object)
            && let Some(holder) = self.locks.at(object).holder
            && holder.thread != waiter
        {
            self.waits.retain(|wait| wait.waiter != waiter);
            self.waits.push(Contention {
                waiter,
                object,
                since: model.now(),
                site: wait.site,
                holder,
                inverted_ns: 0,
                middle: (Context::Unknown, 0),
            });
        }
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        if let (Some(object), Some(wait), WakeResult::Satisfied) =
            (woke.object, &woke.wait, woke.result)
            && wait.reason == WaitReason::Take
        {
            self.given(model, object, woke.context);
            let (thread, since, site) = (woke.thread, model.now(), wait.site);
            self.locks.at(object).holder = Some(Holder {
                thread,
                since,
                site,
            });
        }
        if !self.waits.is_empty() {
            self.end_wait(model, woke);
        }
    }
}

impl Detector for Inversions {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        for wait in self.waits.clone() {
            self.report(model, &wait, false);
        }
    }
}
