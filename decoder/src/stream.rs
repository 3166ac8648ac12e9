//! Finds the undamaged stretches in bytes that may start, end and be cut anywhere.

mod refusal;

use emb_trace_format::reader::{NoRecord, Record, Word};
use emb_trace_format::stretch::{CHECKSUM_SEED, MAGIC, MAX_STRETCH_WORDS};
use emb_trace_format::{Seal, Sync, checksum};

pub use refusal::Refusal;

const MAX_STRETCH_BYTES: usize = MAX_STRETCH_WORDS * 4;
const SYNC_BYTES: usize = Sync::WORDS * 4;
/// How much of an input without a stretch is kept, to tell what it is instead.
const SAMPLE_BYTES: usize = 64 * 1024;

/// A stretch, or the start of one.
#[derive(Clone, Copy, Debug)]
pub struct Stretch<'a> {
    /// Its sync record.
    pub sync: Sync,
    /// The words between the sync and the seal.
    pub records: &'a [Word],
    /// Its seal and checksum, if it has got that far.
    pub seal: Option<(Seal, u32)>,
    /// Where it starts among all the bytes pushed.
    pub offset: u64,
}

impl<'a> Stretch<'a> {
    /// Its length.
    pub fn bytes(&self) -> u64 {
        let seal = self.seal.map_or(0, |_| Seal::WORDS);
        (Sync::WORDS + self.records.len() + seal) as u64 * 4
    }

    /// Its records, up to the first that is cut or malformed.
    pub fn iter(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        let mut words = self.records;
        std::iter::from_fn(move || Record::take(&mut words).ok())
    }

    /// The event count at byte `offset` of the input.
    pub fn count_at(&self, offset: u64) -> u64 {
        let words = offset.saturating_sub(self.offset + SYNC_BYTES as u64) / 4;
        let records = &self.records[..self.records.len().min(words as usize)];
        let before = Self { records, ..*self };
        self.sync.count + before.iter().filter(Record::is_counted).count() as u64
    }

    /// The unsealed stretch that `bytes` hold from first to last, if they can be one.
    fn unsealed(bytes: &'a [u8], offset: u64) -> Option<Self> {
        let (sync, records) = split_sync(bytes.as_chunks().0)?;
        let mut rest = records;
        loop {
            match Record::take(&mut rest) {
                Ok(_) => {}
                Err(NoRecord::Incomplete) => break,
                Err(NoRecord::Seal(_)) if rest.len() < Seal::WORDS => break,
                Err(_) => return None,
            }
        }
        Some(Self {
            sync,
            records: &records[..records.len() - rest.len()],
            seal: None,
            offset,
        })
    }
}

/// A run of bytes that belong to no verified stretch.
#[derive(Clone, Debug, Default)]
pub struct Skipped {
    /// Its length.
    pub bytes: u64,
    /// How many of them come before the first that looks like a sync.
    pub before_sync: u64,
    last: Vec<u8>,
}

impl Skipped {
    /// The length of the stretch that was cut short at the end of this run, and as much of it as
    /// can be read. Nothing shows that it is undamaged.
    pub fn tail(&self) -> (u64, Option<Stretch<'_>>) {
        for start in 0..self.last.len() {
            let bytes = &self.last[start..];
            if may_start_sync(bytes) {
                let stretch = Stretch::unsealed(bytes, 0);
                if stretch.is_some() || bytes.len() < SYNC_BYTES {
                    return (bytes.len() as u64, stretch);
                }
            }
        }
        // The start of a note, in a capture that ends there.
        (if self.bytes < 8 { self.bytes } else { 0 }, None)
    }

    fn extend(&mut self, bytes: &[u8]) {
        if self.before_sync == self.bytes {
            let sync = bytes.windows(MAGIC.len()).position(|word| word == MAGIC);
            self.before_sync += sync.unwrap_or(bytes.len()) as u64;
        }
        self.bytes += bytes.len() as u64;
        self.last
            .extend_from_slice(&bytes[bytes.len().saturating_sub(MAX_STRETCH_BYTES)..]);
        self.last
            .drain(..self.last.len().saturating_sub(MAX_STRETCH_BYTES));
    }
}

/// Splits a byte stream into verified stretches. The result does not depend on how it is chunked.
#[derive(Clone, Debug, Default)]
pub struct Framer {
    /// Bytes that may yet turn out to begin a stretch.
    held: Vec<u8>,
    /// The offset of the first of them.
    offset: u64,
    skipped: Skipped,
    found_any: bool,
    sample: Vec<u8>,
}

enum Check<'a> {
    Sealed(Stretch<'a>),
    Incomplete,
    Bad,
}

impl Framer {
    /// Takes the next bytes, and passes on each stretch that they complete, with what was skipped before it.
    pub fn push(&mut self, bytes: &[u8], mut each: impl FnMut(&Skipped, &Stretch<'_>)) {
        if !self.found_any {
            let room = SAMPLE_BYTES - self.sample.len();
            self.sample.extend(&bytes[..room.min(bytes.len())]);
        }
        self.held.extend_from_slice(bytes);
        let (mut done, mut next) = (0, 0);
        // The search goes on past an incomplete stretch: a whole one after it shows that it was cut.
        let mut incomplete = None;
        while let Some(start) = (next..self.held.len()).find(|&at| may_start_sync(&self.held[at..]))
        {
            next = start + 1;
            match check(&self.held[start..], self.offset + start as u64) {
                Check::Sealed(stretch) => {
                    if start > done {
                        self.skipped.extend(&self.held[done..start]);
                    }
                    each(&self.skipped, &stretch);
                    if self.skipped.bytes > 0 {
                        self.skipped = Skipped::default();
                    }
                    done = start + stretch.bytes() as usize;
                    (next, incomplete, self.found_any) = (done, None, true);
                }
                Check::Incomplete => incomplete = incomplete.or(Some(start)),
                Check::Bad => {}
            }
        }
        let keep = incomplete.unwrap_or(self.held.len());
        self.skipped.extend(&self.held[done..keep]);
        self.held.drain(..keep);
        self.offset += keep as u64;
    }

    /// Ends the stream here, and returns all that follows its last verified stretch.
    pub fn cut(&mut self) -> Skipped {
        self.skipped.extend(&self.held);
        self.offset += self.held.len() as u64;
        self.held.clear();
        std::mem::take(&mut self.skipped)
    }

    /// How many bytes have been pushed.
    pub fn position(&self) -> u64 {
        self.offset + self.held.len() as u64
    }

    /// Whether a stretch has begun and awaits its seal.
    pub fn is_open(&self) -> bool {
        !self.held.is_empty()
    }

    /// The stretch that awaits its seal.
    pub fn open(&self) -> Option<Stretch<'_>> {
        Stretch::unsealed(&self.held, self.offset)
    }

    /// The open stretch as far as the recorder's running checksum, read from memory, vouches for it.
    pub(crate) fn open_up_to(&self, running_checksum: u32) -> Option<Stretch<'_>> {
        let mut sum = CHECKSUM_SEED;
        let last = self.held.as_chunks().0.iter().position(|word| {
            sum = checksum(sum, u32::from_le_bytes(*word));
            sum == running_checksum
        })?;
        Stretch::unsealed(&self.held[..(last + 1) * 4], self.offset)
    }

    /// What the input seems to be instead, if no stretch has been found in it.
    pub fn refusal(&self) -> Option<Refusal> {
        (!self.found_any).then(|| Refusal::diagnose(&self.sample))
    }
}

fn may_start_sync(bytes: &[u8]) -> bool {
    match bytes.first_chunk() {
        Some(first) => *first == MAGIC,
        None => MAGIC.starts_with(bytes),
    }
}

fn split_sync(words: &[Word]) -> Option<(Sync, &[Word])> {
    let (sync, rest) = words.split_first_chunk::<{ Sync::WORDS }>()?;
    let sync = Sync::decode(&sync.map(u32::from_le_bytes)).ok()?;
    (sync.hz != 0).then_some((sync, rest))
}

/// The seal is the first word that looks like one and is followed by the right checksum, so
/// verifying needs no walk over the records.
fn check(bytes: &[u8], offset: u64) -> Check<'_> {
    let words = bytes[..bytes.len().min(MAX_STRETCH_BYTES)].as_chunks().0;
    if words.len() < Sync::WORDS {
        return Check::Incomplete;
    }
    let Some((sync, rest)) = split_sync(words) else {
        return Check::Bad;
    };
    let add = |sum, word: &Word| checksum(sum, u32::from_le_bytes(*word));
    let mut sum = words[..Sync::WORDS].iter().fold(CHECKSUM_SEED, add);
    for (index, pair) in rest.windows(2).enumerate() {
        sum = add(sum, &pair[0]);
        if sum == u32::from_le_bytes(pair[1])
            && let Some(seal) = Seal::decode(u32::from_le_bytes(pair[0]))
        {
            return Check::Sealed(Stretch {
                sync,
                records: &rest[..index],
                seal: Some((seal, sum)),
                offset,
            });
        }
    }
    if words.len() < MAX_STRETCH_WORDS {
        Check::Incomplete
    } else {
        Check::Bad
    }
}
