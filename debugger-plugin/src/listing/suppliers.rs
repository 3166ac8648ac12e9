//! Which work items the flight recorder shows supplying what a blocked handler waits for.

use std::collections::BTreeSet;

use emb_decoder::model::{BitsSet, Context, Model, ObjectUsed, Observer, Operation, Woke};
use emb_decoder::snapshot::Wait;
use emb_trace_format::{ObjectId, WaitReason};

use super::trace;
use crate::inspection::Inspection;

struct Suppliers {
    thread: ObjectId,
    wait: Wait,
    items: BTreeSet<ObjectId>,
}

/// The items that were seen doing what would end this wait. Empty where nothing is recorded.
pub fn of(look: &mut Inspection<'_>, thread: ObjectId, wait: Wait) -> BTreeSet<ObjectId> {
    let mut suppliers = Suppliers {
        thread,
        wait,
        items: BTreeSet::new(),
    };
    trace::replay(
        trace::stream(look).unwrap_or_default(),
        look.elf,
        &mut suppliers,
    );
    suppliers.items
}

impl Suppliers {
    fn note(&mut self, model: &Model, context: Context) {
        if let Context::Item(item) | Context::Timer(item) = context {
            self.items.insert(model[item].id);
        }
    }
}

impl Observer for Suppliers {
    fn object_used(&mut self, model: &Model, used: &ObjectUsed) {
        let helpful = match self.wait.reason {
            WaitReason::Room => Operation::Get,
            _ => Operation::Put,
        };
        if Some(model[used.object].id) == self.wait.object && used.operation == helpful {
            self.note(model, used.context);
        }
    }

    fn woke(&mut self, model: &Model, woke: &Woke) {
        let is_same_wait = woke
            .wait
            .is_some_and(|wait| wait.reason == self.wait.reason);
        if is_same_wait
            && woke
                .object
                .is_some_and(|object| Some(model[object].id) == self.wait.object)
        {
            self.note(model, woke.context);
        }
    }

    fn bits_set(&mut self, model: &Model, set: &BitsSet) {
        if model[set.thread].id == self.thread
            && self.wait.bits.is_some_and(|(mask, _)| mask & set.bits != 0)
        {
            self.note(model, set.setter.context);
        }
    }
}
