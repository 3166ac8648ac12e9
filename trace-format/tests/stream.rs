//! Holds the recorder to `docs/trace-format.md`.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use emb_board::{Firmware, Machine, Qemu};
use emb_trace_format::reader::{NoRecord, Record};
use emb_trace_format::recorder::{Identity, Recorder, Ring, Source, Spill};
use emb_trace_format::*;

/// Written from the page, not from the crate.
fn documented_checksum(words: impl IntoIterator<Item = u32>) -> u32 {
    let step = |sum: u64, word| ((sum ^ (sum >> 15)) * 0x9e35 + u64::from(word)) % (1 << 32);
    words.into_iter().fold(1, step) as u32
}

#[derive(Clone, Copy)]
struct InException(u32);

impl Source for InException {
    fn counter(self) -> u32 {
        0
    }

    fn time(self, counter: u32) -> u64 {
        1 << 32 | u64::from(counter)
    }

    fn exception(self) -> u32 {
        self.0
    }

    fn thread(self) -> ObjectId {
        ObjectId(0x300)
    }

    fn opened(self) {}
}

const THREAD: InException = InException(0);

/// Lets `test` record through a ring of 100 words, whose read offset it is given. Returns what was sent.
fn recorded(test: impl FnOnce(&Recorder, &AtomicU32)) -> Vec<u32> {
    let words = [const { AtomicU32::new(0) }; 100];
    let (write, read, spill) = (
        AtomicU32::new(0),
        AtomicU32::new(0),
        Spill::<[_; 72]>::new(),
    );
    let recorder = Recorder::new();
    recorder.start(
        THREAD,
        Identity {
            build_id: 0xb111_d1d0,
            hz: 64_000_000,
            boot: 7,
            simulated: false,
        },
        &spill,
    );
    recorder.attach(0, Ring::new(&words, &write, &read).unwrap());
    test(&recorder, &read);
    let sent = &words[..write.load(Relaxed) as usize / 4];
    sent.iter().map(|word| word.load(Relaxed)).collect()
}

#[test]
fn the_words_are_the_documented_ones() {
    let set = |bits| Event::NotifySet {
        target: ObjectId(0x201),
        bits: BitMask(bits),
        site: SiteId(9),
        outcome: SetOutcome::Woke,
    };
    let words = recorded(|recorder, _| {
        recorder.record(
            THREAD,
            100,
            Event::Switch {
                thread: ObjectId(0x234),
            },
        );
        recorder.record(THREAD, 105, set(0x10));
        recorder.record(InException(22), 105 + 3 * 1024 + 1, set(0x10));
        recorder.record(THREAD, 3180, set(0x1_0000));
        recorder.seal(3190);
    });
    #[rustfmt::skip]
    let expected = [
        0x0165_0abf, 0xb111_d1d0, 0x007f_0007, 64_000_000, 100, 1, 0, 0, 0x300, 400 << 4,
        0x0234_0001,
        0x0201_0000 | 5 << 6 | 17, 0x0009_0010,
        3 << 6 | 60, 22 << 6 | 61, 0x0201_0000 | 1 << 6 | 17, 0x0009_0010,
        0x0211_0000 | 2 << 6 | 62, 0x8080_0481, 0x0000_0904,
        10 << 9 | 0xff,
    ];
    assert_eq!(
        words,
        [&expected[..], &[documented_checksum(expected)]].concat()
    );
}

#[test]
fn a_wild_read_offset_stops_the_ring_and_not_the_count() {
    for wild in [400, 401, u32::MAX] {
        let words = recorded(|recorder, read| {
            read.store(wild, Relaxed);
            (0..200_000).for_each(|now| recorder.record(THREAD, now, Event::SchedulerUnlock {}));
            assert_eq!(recorder.count(), 200_000);
        });
        assert_eq!(words, []);
    }
}

#[test]
fn the_count_outlives_its_low_bits_while_nothing_can_be_written() {
    recorded(|recorder, _| {
        recorder.freeze(0, true);
        (0..200_000).for_each(|now| recorder.record(THREAD, now, Event::SchedulerUnlock {}));
        assert_eq!(recorder.count(), 200_000);
    });
}

#[test]
fn the_spill_ring_gives_its_newest_stretch_however_full_that_is() {
    let thread = ObjectId(0x201);
    let set = Event::NotifySet {
        target: thread,
        bits: BitMask(1),
        site: SiteId(9),
        outcome: SetOutcome::Woke,
    };
    // With time prefixes these take two words and three, and some mix of them fills a half exactly.
    for (events, every) in (1..200).flat_map(|events| (1..8).map(move |every| (events, every))) {
        let (spill, recorder) = (Spill::<[_; 72]>::new(), Recorder::new());
        recorder.start(THREAD, Identity::default(), &spill);
        for index in 0..events {
            let event = match index % every {
                0 => Event::Switch { thread },
                _ => set,
            };
            recorder.record(THREAD, index << 10, event);
        }
        recorder.seal(events << 10);
        let [newer, _] = (&spill as &Spill).halves(spill.write.load(Relaxed));
        let words: Vec<u32> = newer.iter().map(|word| word.load(Relaxed)).collect();
        let (&sum, rest) = words.split_last().expect("the newer half has a stretch");
        assert_eq!(sum, documented_checksum(rest.iter().copied()));
    }
}

#[test]
fn no_two_flipped_bits_or_swapped_words_keep_the_checksum() {
    let words: Vec<u32> = (0..12).map(|index| 0x0201_0011 + (index << 6)).collect();
    let sum = |words: &[u32]| {
        words
            .iter()
            .fold(stretch::CHECKSUM_SEED, |sum, &word| checksum(sum, word))
    };
    for (first, second) in
        (0..words.len() * 32).flat_map(|first| (0..first).map(move |second| (first, second)))
    {
        let (mut flipped, mut swapped) = (words.clone(), words.clone());
        flipped[first / 32] ^= 1 << (first % 32);
        flipped[second / 32] ^= 1 << (second % 32);
        swapped.swap(first / 32, second / 32);
        assert_ne!(sum(&flipped), sum(&words), "bits {first} and {second}");
        assert!(swapped == words || sum(&swapped) != sum(&words));
    }
}

#[test]
fn the_page_lists_every_kind() {
    let page = include_str!("../../docs/trace-format.md");
    for &(first, last, name) in Event::KINDS.iter().chain(State::KINDS) {
        let kinds = if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        };
        assert!(
            page.contains(&format!("| {kinds} | `{name}` |")),
            "{name} is missing"
        );
    }
}

/// Each event as `TIME EXCEPTION EVENT`. The exception is left out where the stream does not tell it.
fn events_in(stream: &[u8]) -> Vec<(u64, Option<u32>, String)> {
    let (mut words, mut events) = (stream.as_chunks().0, Vec::new());
    while let Some((sync, mut rest)) = words.split_first_chunk() {
        let sync = Sync::decode(&sync.map(u32::from_le_bytes)).unwrap();
        assert_eq!(sync.count, events.len() as u64);
        let (mut time, mut traced) = (sync.time, sync.exception);
        let end = loop {
            let record = match Record::take(&mut rest) {
                Err(NoRecord::Seal(_)) => break words.len() - rest.len() + 1,
                record => record.unwrap(),
            };
            time += record.delta;
            let event = record.event().unwrap();
            let raiser =
                (record.kind > wire::LAST_CONTEXT_KIND).then(|| record.exception.unwrap_or(traced));
            match event {
                Event::IsrEnter { exception } => traced = exception.0,
                Event::IsrExit { .. } => traced = 0,
                _ => {}
            }
            events.push((time, raiser, format!("{event:?}")));
        };
        assert_eq!(
            documented_checksum(words[..end].iter().copied().map(u32::from_le_bytes)),
            u32::from_le_bytes(words[end])
        );
        words = &words[end + 1..];
    }
    events
}

#[test]
fn the_assembly_and_the_portable_path_record_what_was_raised() {
    for machine in [Machine::Mps2An385, Machine::Microbit] {
        let image = Firmware::new("recorder").machine(machine).build().unwrap();
        let outcome = Qemu::new(&image).run(Duration::from_secs(300)).unwrap();
        assert_eq!(outcome.code, 0, "{}", outcome.output);
        let raised = String::from_utf8(outcome.file("raised").unwrap()).unwrap();
        let found = events_in(&outcome.file("stream").unwrap());
        assert!(
            found.len() > 5000 && found.len() == raised.lines().count(),
            "{} events",
            found.len()
        );
        for ((time, raiser, event), line) in found.into_iter().zip(raised.lines()) {
            let exception = line.split(' ').nth(1).unwrap().parse().unwrap();
            assert_eq!(
                format!("{time} {} {event}", raiser.unwrap_or(exception)),
                line,
                "{machine:?}"
            );
        }
    }
}
