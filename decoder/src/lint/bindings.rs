//! `undrained-binding` and `bound-while-ready`: a thread waits for an edge that has passed.

use emb_trace_format::{ObjectType, WaitReason};

use super::finding::{Ledger, name_of};
use super::{Detector, Lint, Subject};
use crate::model::{
    Binding, Context, Model, Notice, ObjectIx, ObjectUsed, Observer, Operation, Per, Site,
    ThreadIx, Wait,
};
use crate::names;

#[derive(Clone, Default)]
pub(super) struct Bindings {
    ledger: Ledger,
    /// The objects that each thread may have left ready since its last wait for their bits.
    suspects: Per<ThreadIx, Vec<ObjectIx>>,
    objects: Per<ObjectIx, Option<LeftReady>>,
}

/// The take or bind after which an object was still ready.
#[derive(Clone, Copy)]
struct LeftReady {
    by_binding: bool,
    context: Context,
    time: u64,
    site: Site,
}

impl Bindings {
    #[inline]
    fn suspect(&mut self, model: &Model, object: ObjectIx, left: LeftReady) {
        if let Some(Some(binding)) = model[object].binding {
            *self.objects.at(object) = Some(left);
            let suspects = self.suspects.at(binding.thread);
            if !suspects.contains(&object) {
                suspects.push(object);
            }
        }
    }

    /// Reports `object` if its thread is blocked for a signal that it will not send.
    fn check(&mut self, model: &Model, index: ObjectIx, is_new_wait: bool) {
        let object = &model[index];
        let (Some(Some(Binding { thread, bit })), Some(level @ 1..)) =
            (object.binding, object.level)
        else {
            return;
        };
        let (bits, mask) = (&model[thread].bits, 1u32.unbounded_shl(bit));
        let Some(wait) = model[thread].wait() else {
            return;
        };
        let left = *self.objects.at(index);
        let by_binding = left.is_some_and(|left| left.by_binding);
        // The other kinds may signal again while they are ready.
        let signals_once = matches!(
            object.kind,
            Some(ObjectType::Semaphore | ObjectType::MessageQueue)
        );
        if wait.mask & mask & bits.known & !bits.pending == 0 || !(by_binding || signals_once) {
            return;
        }
        let lint = match by_binding {
            true => Lint::BoundWhileReady,
            false => Lint::UndrainedBinding,
        };
        let tell = |report: &mut super::finding::Report<'_>| {
            let (name, waiter) = (&object.name, &model[thread].name);
            let label = names::bit(model, thread, bit);
            if let Some(left) = left {
                let who = name_of(model, left.context);
                let text = match by_binding {
                    true => format!("{who} bound {name}, which was ready already"),
                    false => format!("{who} took from {name} and left it ready"),
                };
                report.fact(Some(left.time), left.site, text);
            }
            report.fact(
                wait.since,
                wait.site,
                format!("{waiter} blocked for {label}"),
            );
            format!(
                "{waiter} waits for {label} while {name} still holds {level}, so no signal will come"
            )
        };
        let key = (lint, Subject::Object(index));
        if is_new_wait {
            self.ledger.count(model, key, 0, tell);
        } else {
            self.ledger.state(model, key, 0, tell);
        }
    }

    #[inline(never)]
    fn check_suspects(&mut self, model: &Model, thread: ThreadIx) {
        let mut suspects = std::mem::take(self.suspects.at(thread));
        suspects.retain(|&object| {
            let left_ready = self.objects.at(object).is_some();
            if left_ready {
                self.check(model, object, true);
            }
            left_ready
        });
        *self.suspects.at(thread) = suspects;
    }
}

impl Observer for Bindings {
    fn cut(&mut self, _: &Model) {
        (self.suspects, self.objects) = Default::default();
    }

    /// The stall may have begun in a gap, or before the link was made.
    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        if let Notice::Restated = notice {
            for (object, _) in model.objects().iter() {
                self.check(model, object, false);
            }
        }
    }

    fn bound(&mut self, model: &Model, object: ObjectIx, ready: bool, site: Site) {
        *self.objects.at(object) = None;
        if ready {
            let left = LeftReady {
                by_binding: true,
                context: model.context(),
                time: model.now(),
                site,
            };
            self.suspect(model, object, left);
            self.check(model, object, true);
        }
    }

    #[inline(always)]
    fn object_used(&mut self, model: &Model, used: &ObjectUsed) {
        match (used.operation, used.level.value) {
            (Operation::Put, _) => {}
            (Operation::Get, 1..) => {
                let left = LeftReady {
                    by_binding: false,
                    context: used.context,
                    time: model.now(),
                    site: used.site,
                };
                self.suspect(model, used.object, left);
            }
            _ => *self.objects.at(used.object) = None,
        }
    }

    #[inline(always)]
    fn blocked(&mut self, model: &Model, thread: ThreadIx, wait: &Wait) {
        if wait.reason == WaitReason::Notify && !self.suspects.at(thread).is_empty() {
            self.check_suspects(model, thread);
        }
    }
}

impl Detector for Bindings {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
