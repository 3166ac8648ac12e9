//! The recorder's slow path: long records, prefixes, and events whose class is off.

use core::sync::atomic::Ordering;

use super::head::HIGH_HALF;
use super::{CLASS_OF, IMPLIES_SWITCH, Recorder, Source};
use crate::wire::{self, DELTA_BITS, DELTA_SHIFT, FIELD_BITS, MAX_FIELDS, MAX_RECORD_WORDS};
use crate::{ObjectId, State};

/// A record is built after room for its two prefixes.
const HEADER: usize = 2;

impl Recorder<'_> {
    /// Records `state` if the ring has room for it, and tells whether it had.
    #[inline(always)]
    pub fn restate<S: Source>(&self, source: S, now: u32, state: State) -> bool {
        let (mut fields, mut length) = ([0; MAX_FIELDS], 0);
        let kind = state.encode(&mut |word| {
            fields[length] = word;
            length += 1;
        });
        self.record_fields(source, now, kind, &fields[..length])
    }

    /// Records a short event that the fast path turned down.
    #[inline(never)]
    pub(super) fn record_unusual<S: Source>(&self, source: S, now: u32, first: u32, second: u32) {
        let kind = first & wire::KIND_MASK;
        let mut words = [0, 0, first, second];
        let length = if kind < wire::FIRST_TWO_WORD_KIND {
            3
        } else {
            4
        };
        self.append(source, now, kind, first >> FIELD_BITS, &mut words[..length]);
    }

    /// Like [`Self::record_fields`], with no array for each caller to build.
    #[inline(never)]
    pub(super) fn record_three<S: Source>(
        &self,
        source: S,
        now: u32,
        kind: u32,
        a: u32,
        b: u32,
        c: u32,
    ) {
        self.record_fields(source, now, kind, &[a, b, c]);
    }

    /// Records anything in the long form, and tells whether it was written.
    #[inline(never)]
    pub(super) fn record_fields<S: Source>(
        &self,
        source: S,
        now: u32,
        kind: u32,
        fields: &[u32],
    ) -> bool {
        let mut words = [0; MAX_RECORD_WORDS];
        let body = wire::pack(fields, &mut words[HEADER + 1..]);
        words[HEADER] = wire::header(wire::LONG, 0, kind | (body as u32) << 8);
        let (a, end) = (fields.first().copied().unwrap_or(0), HEADER + 1 + body);
        self.append(
            source,
            now,
            kind,
            a,
            &mut words[..end.min(MAX_RECORD_WORDS)],
        )
    }

    /// Times and writes the record that starts at `words[HEADER]`. `a` is its first field.
    #[inline]
    fn append<S: Source>(&self, source: S, now: u32, kind: u32, a: u32, words: &mut [u32]) -> bool {
        let request = self.mute_request.load(Ordering::Relaxed);
        if request != self.adopted_request.get() {
            self.adopt_classes(source, now, request);
        }
        // State records have no class, and are not counted.
        let class = CLASS_OF.get(kind as usize).copied().unwrap_or(0);
        let is_traced = source.exception() == self.traced_exception().0;
        let is_off = u32::from(class & !IMPLIES_SWITCH) & !self.classes::<S>().bits() != 0;
        // An exit needs its entry, which is missing if its class was off then.
        if is_off || kind == wire::ISR_EXIT && !is_traced {
            if class & IMPLIES_SWITCH != 0 || kind == wire::ISR_EXIT && a >= ObjectId::FIRST_OBJECT
            {
                self.record_three(source, now, wire::SWITCH, a, 0, 0);
            }
            return false;
        }

        let (head, counted) = (&self.head, class != 0);
        let room = self.make_room(source, now, words.len() as u32 * 4, counted);
        if let wire::ISR_ENTER | wire::ISR_EXIT = kind {
            let exception = ObjectId(a).exception().unwrap_or(0);
            head.gate
                .update(|gate| gate >> HIGH_HALF << HIGH_HALF | exception);
        }
        let (Some(room), [_, _, header, ..]) = (room, &mut *words) else {
            head.open(counted.into(), 0);
            return false;
        };
        let delta = now.wrapping_sub(head.last.replace(now));
        *header |= (delta % (1 << DELTA_BITS)) << DELTA_SHIFT;
        let mut first = HEADER;
        if counted && kind > wire::LAST_CONTEXT_KIND && !is_traced {
            first -= 1;
            words[first] = wire::EXCEPTION | source.exception() << DELTA_SHIFT;
        }
        if delta >> DELTA_BITS != 0 {
            first -= 1;
            words[first] = wire::TIME | delta >> DELTA_BITS << DELTA_SHIFT;
        }
        let record = &words[first..];
        head.write(record, S::STORES_IN_ORDER);
        head.open(counted.into(), room - record.len() as u32 * 4);
        true
    }
}
