//! Notification bits and bindings.

use emb_trace_format::{
    Classes, Level, ObjectId, SetOutcome, SiteId, WaitMode, WaitReason, WakeResult,
};

use super::{
    Binding, BitsSet, BitsTaken, Context, Model, ObjectIx, Observer, Setter, Site, ThreadIx, Wait,
    bit_numbers,
};

impl Model {
    #[inline(always)]
    pub(super) fn set_directly(
        &mut self,
        target: ObjectId,
        bits: u32,
        outcome: SetOutcome,
        context: Context,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let setter = Setter {
            context,
            via: None,
            site: self.site(site),
            time: Some(self.now),
        };
        let thread = self.thread_ix(target);
        self.set(thread, bits, setter, outcome, observer);
    }

    #[inline(always)]
    pub(super) fn signal(
        &mut self,
        object: ObjectId,
        thread: ObjectId,
        bit: u32,
        outcome: SetOutcome,
        context: Context,
        observer: &mut impl Observer,
    ) {
        let (object, thread) = (self.object_ix(object), self.thread_ix(thread));
        self.objects[object].binding = Some(Some(Binding { thread, bit }));
        let site = match self.last_use {
            Some((used, site)) if used == object && self.records(Classes::SYNC) => site,
            _ => Site::default(),
        };
        let setter = Setter {
            context,
            via: Some(object),
            site,
            time: Some(self.now),
        };
        self.set(thread, 1u32.unbounded_shl(bit), setter, outcome, observer);
    }

    #[inline(always)]
    fn set(
        &mut self,
        thread: ThreadIx,
        bits: u32,
        setter: Setter,
        outcome: SetOutcome,
        observer: &mut impl Observer,
    ) {
        let word = &mut self.threads[thread].bits;
        let coalesced = word.pending & bits;
        if outcome != SetOutcome::Dropped {
            let (known, with_setter) = (word.known, word.with_setter);
            for bit in bit_numbers(bits) {
                let history = word.remember(bit);
                history.setter = setter;
                if coalesced >> bit & 1 == 0 {
                    history.raised = setter.time.filter(|_| known >> bit & 1 != 0);
                } else if with_setter >> bit & 1 == 0 {
                    history.raised = None;
                }
            }
            word.learn(bits, bits);
        }
        let set = BitsSet {
            thread,
            bits,
            coalesced,
            setter,
            outcome,
        };
        observer.bits_set(self, &set);
        if outcome == SetOutcome::Woke {
            self.end_wait(thread, bits, observer);
            let (via, result) = (setter.via, WakeResult::Satisfied);
            self.wake(thread, via, result, setter.context, setter.site, observer);
        }
    }

    /// Setting `bits` has satisfied the wait that `thread` was blocked in.
    #[inline(always)]
    fn end_wait(&mut self, thread: ThreadIx, bits: u32, observer: &mut impl Observer) {
        let Some(&Wait {
            mask: mask @ 1..,
            mode,
            site,
            ..
        }) = self[thread].wait()
        else {
            // The wait began in a gap, and may have cleared any bit that was pending.
            let word = &mut self.threads[thread].bits;
            word.known &= !word.pending;
            word.pending = 0;
            return;
        };
        let got = if mode.needs_all() { mask } else { bits & mask };
        self.satisfy(thread, got, mask, mode, true, site, observer);
    }

    #[inline(always)]
    #[allow(clippy::too_many_arguments, reason = "they are the fields of one fact")]
    fn satisfy(
        &mut self,
        thread: ThreadIx,
        got: u32,
        mask: u32,
        mode: WaitMode,
        blocked: bool,
        site: Site,
        observer: &mut impl Observer,
    ) {
        if got != 0 || !mode.needs_all() {
            let left = if mode.clears() { 0 } else { got };
            self.threads[thread].bits.learn(mask, left);
        }
        let taken = BitsTaken {
            thread,
            bits: got,
            mask,
            mode: Some(mode),
            blocked,
            site,
        };
        observer.bits_taken(self, &taken);
    }

    #[inline(always)]
    pub(super) fn take_bits(
        &mut self,
        got: u32,
        mask: u32,
        mode: WaitMode,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        if let Some(thread) = self.thread {
            self.satisfy(thread, got, mask, mode, false, self.site(site), observer);
        }
    }

    #[inline(always)]
    pub(super) fn block_for_bits(
        &mut self,
        mask: u32,
        mode: WaitMode,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        if let (Some(thread), false) = (self.thread, mode.needs_all()) {
            self.threads[thread].bits.learn(mask, 0);
        }
        let wait = Wait {
            mask,
            mode,
            ..self.wait_from_now(WaitReason::Notify, site)
        };
        self.block(wait, observer);
    }

    #[inline(always)]
    pub(super) fn clear_bits(&mut self, mask: u32, site: SiteId, observer: &mut impl Observer) {
        let Some(thread) = self.thread else { return };
        let taken = BitsTaken {
            thread,
            bits: self[thread].bits.pending & mask,
            mask,
            mode: None,
            blocked: false,
            site: self.site(site),
        };
        self.threads[thread].bits.learn(mask, 0);
        observer.bits_taken(self, &taken);
    }

    pub(super) fn bind(
        &mut self,
        object: ObjectId,
        thread: ObjectId,
        bit: u32,
        level: Level,
    ) -> ObjectIx {
        let index = self.object_ix(object);
        let thread = thread.some().map(|id| self.thread_ix(id));
        let classes = self.boot.classes;
        let object = &mut self.objects[index];
        object.kind = Some(level.of);
        if classes.contains(Classes::SYNC) {
            object.learn(level);
        }
        if classes.contains(Classes::NOTIFY) {
            object.binding = Some(thread.map(|thread| Binding { thread, bit }));
        }
        index
    }
}
