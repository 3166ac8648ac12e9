//! Parses the records of a stretch.

use crate::wire::{self, DELTA_BITS, DELTA_SHIFT, FIELD_BITS, KIND_MASK};
use crate::{Event, Seal, State};

/// One word as it lies in a capture, which need not be aligned.
pub type Word = [u8; 4];

/// One record, with its prefixes applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Ticks since the record before, or since the sync.
    pub delta: u64,
    /// Who raised it, if not the innermost traced handler: an exception number, or zero for the thread.
    pub exception: Option<u32>,
    /// Its kind.
    pub kind: u32,
    fields: Fields<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fields<'a> {
    Short(u64),
    Long(&'a [u8]),
}

/// Why there is no record at the front of some words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRecord {
    /// The stretch ends here. The next word after this one is its checksum.
    Seal(Seal),
    /// The words end before the record does.
    Incomplete,
    /// No recorder writes this, or a sync begins here.
    Invalid,
}

impl<'a> Record<'a> {
    /// Takes the record at the front of `words`. After an error they are left as they were.
    #[inline(always)]
    pub fn take(words: &mut &'a [Word]) -> Result<Self, NoRecord> {
        let mut rest = *words;
        let mut next = || {
            let word = rest.split_off_first().ok_or(NoRecord::Incomplete)?;
            Ok(u32::from_le_bytes(*word))
        };
        let mut first = next()?;
        let (mut delta, mut exception) = (0, None);
        if first & KIND_MASK >= wire::TIME {
            if let Some(seal) = Seal::decode(first) {
                return Err(NoRecord::Seal(seal));
            }
            if first & KIND_MASK == wire::TIME {
                delta = u64::from(first >> DELTA_SHIFT) << DELTA_BITS;
                first = next()?;
            }
            if first & KIND_MASK == wire::EXCEPTION {
                exception = Some(first >> DELTA_SHIFT);
                first = next()?;
            }
        }
        delta |= u64::from(first as u16 >> DELTA_SHIFT);
        let a = u64::from(first >> FIELD_BITS);
        let (kind, fields) = match first & KIND_MASK {
            kind @ 1..wire::FIRST_TWO_WORD_KIND => (kind, Fields::Short(a)),
            kind @ wire::FIRST_TWO_WORD_KIND..wire::TIME => {
                (kind, Fields::Short(a | u64::from(next()?) << FIELD_BITS))
            }
            wire::LONG => {
                let [.., kind, length] = first.to_le_bytes();
                let body = rest
                    .split_off(..usize::from(length))
                    .ok_or(NoRecord::Incomplete)?;
                (u32::from(kind), Fields::Long(body.as_flattened()))
            }
            _ => return Err(NoRecord::Invalid),
        };
        *words = rest;
        Ok(Self {
            delta,
            exception,
            kind,
            fields,
        })
    }

    /// Whether it adds one to the event count, known to this version or not.
    #[inline(always)]
    pub fn is_counted(&self) -> bool {
        self.kind < wire::FIRST_STATE_KIND
    }

    /// The event, if it is one that this version knows.
    #[inline(always)]
    pub fn event(&self) -> Option<Event> {
        #[inline(never)]
        fn long(kind: u32, mut bytes: &[u8]) -> Option<Event> {
            Event::decode(kind, &mut || wire::unpack(&mut bytes))
        }
        match self.fields {
            // Apart from the long form, so that the common case has no branch for each field.
            Fields::Short(mut halves) => Event::decode(self.kind, &mut || next_half(&mut halves)),
            Fields::Long(bytes) => long(self.kind, bytes),
        }
    }

    /// The state, if it is one that this version knows.
    pub fn state(&self) -> Option<State> {
        let mut fields = self.fields;
        State::decode(self.kind, &mut || fields.next())
    }
}

impl Fields<'_> {
    fn next(&mut self) -> u32 {
        match self {
            Self::Short(halves) => next_half(halves),
            Self::Long(bytes) => wire::unpack(bytes),
        }
    }
}

#[inline(always)]
fn next_half(halves: &mut u64) -> u32 {
    let half = *halves as u16;
    *halves >>= FIELD_BITS;
    u32::from(half)
}
