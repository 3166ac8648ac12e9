//! `blocked-with-mutex`: inheritance cannot hurry an owner that is not ready.

use emb_trace_format::WaitReason;

use super::finding::{Ledger, Report};
use super::{Detector, Lint, Subject};
use crate::model::{Locking, Model, ObjectIx, Observer, ThreadIx, Wait, Woke};
use crate::names;
use crate::units::Ns;

/// A less urgent owner must be blocked for this long in one wait.
const STALLED_NS: u64 = 1_000_000;

#[derive(Clone, Default)]
pub(super) struct Mutexes {
    ledger: Ledger,
    /// At most one for each thread.
    waits: Vec<Contention>,
}

#[derive(Clone, Copy)]
struct Contention {
    waiter: ThreadIx,
    mutex: ObjectIx,
    wait: Wait,
    stalled_ns: u64,
    /// The last owner that was blocked meanwhile.
    stall: Option<(ThreadIx, Option<Locking>, Wait)>,
}

impl Mutexes {
    #[inline(never)]
    fn accrue(&mut self, model: &Model, ns: u64) {
        for contention in &mut self.waits {
            let mutex = &model[contention.mutex];
            if let Some(Some(owner)) = mutex.owner
                && let Some(&wait) = model[owner].wait()
                // Inheritance goes on through a second mutex, which is judged by itself.
                && wait.reason != WaitReason::Lock
                && let (Some(low), Some(high)) =
                    (model[owner].base_priority, model[contention.waiter].priority)
                && low < high
            {
                contention.stalled_ns += ns;
                contention.stall = Some((owner, model.locking(contention.mutex), wait));
            }
        }
    }

    fn report(&mut self, model: &Model, contention: &Contention, is_over: bool) {
        let (Some((owner, locking, stall)), STALLED_NS..) =
            (contention.stall, contention.stalled_ns)
        else {
            return;
        };
        let tell = |report: &mut Report<'_>| {
            let (high, low) = (&model[contention.waiter].name, &model[owner].name);
            let mutex = &model[contention.mutex].name;
            let doing = names::wait(model, stall.reason, stall.object);
            if let Some(Locking { time, site, .. }) = locking {
                report.fact(Some(time), site, format!("{low} locked {mutex}"));
            }
            let Wait { since, site, .. } = contention.wait;
            report.fact(since, site, format!("{high} blocked on it"));
            report.fact(stall.since, stall.site, format!("{low} was {doing}"));
            report.victim = Some(contention.waiter);
            let stalled = Ns(contention.stalled_ns);
            format!("{high} waited {stalled} for {mutex} while its owner {low} was {doing}")
        };
        let key = (Lint::BlockedWithMutex, Subject::Object(contention.mutex));
        // The most urgent waiter matters most, however long the others waited.
        let urgency = u64::from(
            model[contention.waiter]
                .base_priority
                .unwrap_or(0)
                .min(0xffff),
        );
        let gravity = urgency << 48 | contention.stalled_ns.min((1 << 48) - 1);
        self.ledger.note(model, key, (gravity, is_over), tell);
    }
}

impl Observer for Mutexes {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if !self.waits.is_empty() && ns > 0 {
            self.accrue(model, ns);
        }
    }

    fn cut(&mut self, _: &Model) {
        self.waits.clear();
    }

    #[inline(always)]
    fn blocked(&mut self, _: &Model, waiter: ThreadIx, &wait: &Wait) {
        if let (WaitReason::Lock, Some(mutex)) = (wait.reason, wait.object) {
            self.waits.retain(|contention| contention.waiter != waiter);
            self.waits.push(Contention {
                waiter,
                mutex,
                wait,
                stalled_ns: 0,
                stall: None,
            });
        }
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        if let Some(position) = self.waits.iter().position(|it| it.waiter == woke.thread) {
            let contention = self.waits.swap_remove(position);
            self.report(model, &contention, true);
        }
    }
}

impl Detector for Mutexes {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        for contention in self.waits.clone() {
            self.report(model, &contention, false);
        }
    }
}
