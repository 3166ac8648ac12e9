//! The recorder's slow path: long records, prefixes, and events whose class is off.

use core::sync::atomic::Ordering;

use super::head::HIGH_HALF;
use super::{CLASS_OF, IMPLIES_SWITCH, Recorder, Source, packed};
use crate::wire::{self, DELTA_BITS, DELTA_SHIFT, FIELD_BITS, MAX_FIELDS};
use crate::{ObjectId, State};

/// A header and its two prefixes.
const HEAD_WORDS: usize = 3;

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
    #[inline]
    pub(super) fn record_unusual<S: Source>(&self, source: S, now: u32, first: u32, second: u32) {
        let kind = first & wire::KIND_MASK;
        let body = &[second][..usize::from(kind >= wire::FIRST_TWO_WORD_KIND)];
        self.append(source, now, kind, first >> FIELD_BITS, first, body);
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
        let mut buffer = packed::Buffer::uninit();
        let body = packed::pack(fields, &mut buffer);
        let header = wire::header(wire::LONG, kind | (body.len() as u32) << 8);
        self.append(
            source,
            now,
            kind,
            fields.first().copied().unwrap_or(0),
            header,
            body,
        )
    }

    /// Times and writes a record whose first field is `a`.
    #[cfg_attr(thumb2, inline(always))]
    fn append<S: Source>(
        &self,
        source: S,
        now: u32,
        kind: u32,
        a: u32,
        header: u32,
        body: &[u32],
    ) -> bool {
        let request = self.mute_request.load(Ordering::Relaxed);
        if request != self.adopted_request.get() {
            self.adopt_classes(source, now, request);
        }
        // Optional events have tested their own class. State records have none, and are not counted.
        let class = CLASS_OF.get(kind as usize).copied().unwrap_or(0);
        let is_traced = source.exception() == self.traced_exception().0;
        let is_off = u32::from(class & !IMPLIES_SWITCH) & !self.classes::<S>().bits() != 0;
        // An exit needs its entry, which is missing if its class was off then.
        if is_off || kind == wire::ISR_EXIT && !is_traced {
            if class & IMPLIES_SWITCH != 0 || kind == wire::ISR_EXIT && a >= ObjectId::FIRST_OBJECT
            {
                self.record_fields(source, now, wire::SWITCH, &[a]);
            }
            return false;
        }

        let (head, counted) = (&self.head, kind < wire::FIRST_STATE_KIND);
        let bytes = (HEAD_WORDS + body.len()) as u32 * 4;
        // After a pause a reader may have come, and a state record must not go to the spill ring.
        let is_prompt = counted && now.wrapping_sub(head.last.get()) >> DELTA_BITS == 0;
        let room = match head.room() {
            room if is_prompt && room >= bytes => Some(room),
            _ => self.make_room(source, now, bytes, counted),
        };
        if let wire::ISR_ENTER | wire::ISR_EXIT = kind {
            let exception = ObjectId(a).exception().unwrap_or(0);
            head.gate
                .update(|gate| gate >> HIGH_HALF << HIGH_HALF | exception);
        }
        let Some(mut room) = room else {
            head.open(counted.into(), 0);
            return false;
        };
        let delta = now.wrapping_sub(head.last.replace(now));
        let mut prefix = |word| {
            head.write(&[word], S::STORES_IN_ORDER);
            room -= 4;
        };
        if delta >> DELTA_BITS != 0 {
            prefix(wire::time_prefix(delta));
        }
        if counted && kind > wire::LAST_CONTEXT_KIND && !is_traced {
            prefix(wire::EXCEPTION | source.exception() << DELTA_SHIFT);
        }
        let header = wire::timed(header, delta);
        if let (true, &[second]) = (cfg!(thumb2), body) {
            head.write_array([header, second], S::STORES_IN_ORDER);
        } else {
            head.write_array([header], S::STORES_IN_ORDER);
            head.write(body, S::STORES_IN_ORDER);
        }
        head.open(counted.into(), room - 4 - body.len() as u32 * 4);
        true
    }
}
