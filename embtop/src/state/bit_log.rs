//! The last things that happened to each notification bit.

use std::collections::VecDeque;

use emb_decoder::model::{
    BitsSet, BitsTaken, Known, Model, Moment, Observer, Per, Setter, Site, ThreadIx, bit_numbers,
};
use emb_trace_format::SetOutcome;

const KEPT: usize = 32;

#[derive(Clone, Copy)]
pub struct Change {
    /// Its place among all changes.
    pub number: u64,
    pub at: Moment,
    /// Who set the bit, now or before.
    pub setter: Known<Setter>,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Set {
        outcome: SetOutcome,
        was_pending: bool,
    },
    /// It ended the wait at `site`, or was cleared there, `age` after it was raised.
    Taken {
        by_wait: bool,
        site: Site,
        age: Known<u64>,
    },
}

#[derive(Clone, Default)]
pub struct BitLog {
    threads: Per<ThreadIx, Vec<VecDeque<Change>>>,
    count: u64,
}

impl BitLog {
    /// The latest first.
    pub fn of(&self, thread: ThreadIx, bit: u32) -> impl Iterator<Item = &Change> {
        let changes = (self.threads.get(thread)).and_then(|bits| bits.get(bit as usize));
        changes.into_iter().flatten().rev()
    }

    #[inline]
    fn push(
        &mut self,
        model: &Model,
        thread: ThreadIx,
        bit: u32,
        setter: Known<Setter>,
        kind: Kind,
    ) {
        let bits = self.threads.at(thread);
        if bits.len() <= bit as usize {
            bits.resize(bit as usize + 1, VecDeque::new());
        }
        let changes = &mut bits[bit as usize];
        if changes.len() == KEPT {
            changes.pop_front();
        }
        self.count += 1;
        changes.push_back(Change {
            number: self.count,
            at: model.moment(),
            setter,
            kind,
        });
    }
}

impl Observer for BitLog {
    #[inline]
    fn bits_set(&mut self, model: &Model, set: &BitsSet) {
        for bit in bit_numbers(set.bits) {
            let kind = Kind::Set {
                outcome: set.outcome,
                was_pending: set.coalesced >> bit & 1 != 0,
            };
            self.push(model, set.thread, bit, Some(set.setter), kind);
        }
    }

    #[inline]
    fn bits_taken(&mut self, model: &Model, taken: &BitsTaken) {
        let bits = &model[taken.thread].bits;
        for bit in bit_numbers(taken.bits) {
            let kind = Kind::Taken {
                by_wait: taken.mode.is_some(),
                site: taken.site,
                age: bits.raised(bit).and_then(|raised| model.since(raised)),
            };
            self.push(model, taken.thread, bit, bits.setter(bit).copied(), kind);
        }
    }
}
