//! The fast path for a core without Thumb-2. Such cores have little flash, so all kinds share it.

use super::{Recorder, Source};
use crate::wire::{self, DELTA_BITS, FIELD_BITS};
use crate::{Event, ObjectId};

impl Recorder<'_> {
    /// Records an event of at most four stored words. With no `now`, it reads the counter.
    #[inline(always)]
    pub(super) fn record_few<S: Source>(
        &self,
        source: S,
        now: Option<u32>,
        event: &Event,
        kind: u32,
        [a, b, c, d]: [u32; 4],
    ) {
        if event.first_kind() >= wire::TIME || d != 0 {
            let now = now.unwrap_or_else(|| source.counter());
            self.record_fields(source, now, kind, &[a, b, c, d]);
        } else if let Some(now) = now {
            self.record_at(source, now, kind, a, b, c);
        } else {
            self.record_three(source, kind, a, b, c);
        }
    }

    /// Records [`Event::IsrExit`] to `thread`.
    #[inline(always)]
    pub fn record_exit_to<S: Source>(&self, source: S, thread: ObjectId) {
        self.record_now(source, Event::IsrExit { resumed: thread });
    }

    #[inline(never)]
    fn record_three<S: Source>(&self, source: S, kind: u32, a: u32, b: u32, c: u32) {
        self.record_at(source, source.counter(), kind, a, b, c);
    }

    fn record_at<S: Source>(&self, source: S, now: u32, kind: u32, a: u32, b: u32, c: u32) {
        if (a | b | c) >> FIELD_BITS != 0 {
            self.record_fields(source, now, kind, &[a, b, c]);
            return;
        }
        let (head, first, second) = (&self.head, wire::header(kind, a), b | c << FIELD_BITS);
        let delta = now.wrapping_sub(head.last.get());
        let expected = match kind {
            wire::SWITCH | wire::ISR_ENTER => self.traced_exception().0,
            _ => source.exception(),
        };
        let rest = (kind >= wire::FIRST_TWO_WORD_KIND).then_some(second);
        let prefix = (delta >> DELTA_BITS != 0).then(|| wire::time_prefix(delta));
        if head.gate.get() != expected
            || !head.write_event(prefix, wire::timed(first, delta), rest, S::STORES_IN_ORDER)
        {
            return self.record_unusual(source, now, first, second);
        }
        head.last.set(now);
        if let wire::ISR_ENTER | wire::ISR_EXIT = kind {
            head.gate.set(ObjectId(a).exception().unwrap_or(0));
        }
    }
}
