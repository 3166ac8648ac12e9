//! Random workloads on the sim port, through random links, against the kernel's true state.
//!
//! `EMB_SEED=n` runs one case, and prints its trace.

mod checker;
mod workload;

use std::ops::Range;
use std::sync::Arc;

use emb::sim::{Options, Sim};
use emb::time::{Duration, TimeUnits};
use emb_decoder::input::Input;
use emb_decoder::listing::{Format, Lines};
use emb_decoder::model::{Model, Observer, Step};
use emb_decoder::session::Session;
use emb_decoder::snapshot::Snapshot;
use emb_decoder::stream::Framer;
use emb_decoder::symbols::NoSymbols;
use emb_demo::Demo;
use emb_trace_format::{Event, ObjectId};
use fastrand::Rng;

use crate::support::cases;
use checker::Checker;
use workload::Witness;

const MOST_FAILURES: usize = 12;
const POLLS: u32 = 40;
const RINGS: [usize; 7] = [288, 300, 512, 772, 1024, 2048, 4096];

/// What the target did, and what left its ring.
struct Run {
    bytes: Vec<u8>,
    /// The link is healthy, and the workload calm, from this offset and this time on.
    calm: (usize, u64),
    /// Memory read at some polls, with the time and with how many bytes had come by then.
    snapshots: Vec<(u64, Snapshot)>,
    offsets: Vec<usize>,
    witness: Witness,
    whole: bool,
}

impl Run {
    fn new(rng: &mut Rng) -> Self {
        let whole = rng.u8(..8) == 0;
        let mut sim = Sim::with(Options {
            ring_bytes: (!whole).then(|| RINGS[rng.usize(..RINGS.len())]),
            boot: rng.u16(..),
            counter: u32::MAX - rng.u32(..20_000_000),
        });
        let (pace, filters) = (rng.u32(1..40) * 1000, !whole && rng.u8(..4) == 0);
        workload::start(&mut sim, rng, pace, filters);
        let mut demo = Demo::new(sim);
        let mut run = Self {
            bytes: Vec::new(),
            calm: (0, 0),
            snapshots: Vec::new(),
            offsets: Vec::new(),
            witness: Witness::default(),
            whole,
        };
        let mut stalled = rng.bool();
        for _ in 0..POLLS {
            stalled ^= rng.u8(..8) == 0;
            let limit = [rng.usize(..200), usize::MAX, usize::MAX][rng.usize(..3)];
            let time = Duration::from_micros(rng.u32(1..pace).into());
            run.poll(&mut demo, time, if stalled { 0 } else { limit });
            if rng.u8(..4) == 0 {
                run.look(&demo);
            }
        }
        workload::calm_down();
        run.poll(
            &mut demo,
            Duration::from_micros(u64::from(pace) * 3),
            usize::MAX,
        );
        run.calm = (run.bytes.len(), workload::now());
        run.look(&demo);
        for _ in 0..100 {
            run.poll(&mut demo, 4.millis(), usize::MAX);
        }
        // Only an event that gets through can tell of those dropped before it.
        for last in [false, true] {
            emb::value!("last", last.into());
            demo.sim.seal_trace();
            run.bytes.extend(demo.sim.read_trace(usize::MAX));
        }
        run.look(&demo);
        run.witness = workload::witness();
        run
    }

    fn poll(&mut self, demo: &mut Demo, time: Duration, limit: usize) {
        demo.sim.run_for(time).unwrap();
        self.bytes.extend(demo.sim.read_trace(limit));
    }

    fn look(&mut self, demo: &Demo) {
        let mut snapshot = demo.snapshot().unwrap();
        if workload::IN_INTERRUPT.get() {
            // The handler may have come between a block and its switch.
            snapshot.current = ObjectId::NONE;
        }
        self.snapshots.push((workload::now(), snapshot));
        self.offsets.push(self.bytes.len());
    }

    /// The bytes as the decoder gets them, with or without snapshots, and the parts that were spoilt.
    fn deliver(&self, rng: &mut Rng) -> (Vec<Input>, Vec<Range<usize>>) {
        let (mut inputs, mut spoilt, mut at) = (Vec::new(), Vec::new(), 0);
        let (noisy, reads_memory) = (!self.whole && rng.bool(), rng.u8(..3) == 0);
        if !self.whole && rng.u8(..4) == 0 {
            at = rng.usize(..=self.calm.0);
            spoilt.push(0..at);
        }
        let mut snapshots = self.offsets.iter().zip(&self.snapshots).peekable();
        while at < self.bytes.len() {
            while let Some((_, (_, snapshot))) = snapshots.next_if(|(offset, _)| **offset <= at) {
                inputs.extend(
                    snapshot
                        .restatement()
                        .filter(|_| reads_memory)
                        .map(Input::Snapshot),
                );
            }
            let most = 1 << rng.u8(..11);
            let end = self.bytes.len().min(at + rng.usize(1..=most));
            let mut chunk = self.bytes[at..end].to_vec();
            match rng.u8(..24) {
                _ if !noisy || end > self.calm.0 => {}
                0 => {
                    let index = rng.usize(..chunk.len());
                    chunk[index] ^= rng.u8(1..);
                    spoilt.push(at + index..at + index + 1);
                }
                1 => {
                    chunk.clear();
                    spoilt.push(at..end);
                }
                2 => {
                    chunk.extend_from_within(..);
                    spoilt.push(end..end);
                }
                _ => {}
            }
            inputs.push(Input::Trace(chunk));
            at = end;
        }
        (inputs, spoilt)
    }
}

/// The number, time and content of each event in undamaged bytes.
#[derive(Default)]
struct Sent(Vec<(u64, u64, Event)>);

impl Observer for Sent {
    fn event(&mut self, model: &Model, step: &Step) {
        self.0.push((model.event_count(), model.now(), step.event));
    }
}

fn decode(inputs: &[Input], observer: &mut impl Observer) -> Session {
    let mut session = Session::new(Arc::new(NoSymbols));
    inputs
        .iter()
        .for_each(|input| session.feed(input, observer));
    session.finish(observer).unwrap();
    session
}

fn check_every_intact_stretch_decodes(run: &Run, spoilt: &[Range<usize>], checker: &Checker<'_>) {
    let mut sent = Sent::default();
    decode(&[Input::Trace(run.bytes.clone())], &mut sent);
    assert!(checker.events.is_sorted_by(|a, b| a.0 < b.0 && a.1 <= b.1));
    for event in &checker.events {
        let found = sent.0.binary_search_by_key(&event.0, |sent| sent.0);
        assert_eq!(
            found.map(|index| &sent.0[index]),
            Ok(event),
            "it was invented"
        );
    }
    let mut framed = 0;
    Framer::default().push(&run.bytes, |_, stretch| {
        let bytes = framed..framed + stretch.bytes() as usize;
        framed = bytes.end;
        if !spoilt
            .iter()
            .any(|part| part.start < bytes.end && bytes.start < part.end)
        {
            for number in stretch.sync.count + 1..=stretch.count_at(u64::MAX) {
                let found = checker
                    .events
                    .binary_search_by_key(&number, |event| event.0);
                assert!(found.is_ok(), "event {number} was intact");
            }
        }
    });
    assert_eq!(
        framed,
        run.bytes.len(),
        "the target sent bytes outside a stretch"
    );
}

fn check(seed: u64, print: bool) -> bool {
    let mut rng = Rng::with_seed(seed);
    let run = Run::new(&mut rng);
    let (inputs, spoilt) = run.deliver(&mut rng);
    if print {
        let mut lines = Lines::new(Format::Text);
        decode(&inputs, &mut lines);
        println!("{}", String::from_utf8_lossy(lines.out.as_bytes()));
    }
    let mut checker = Checker::new(&run.witness, &run.snapshots, run.whole, run.calm.1);
    let session = decode(&inputs, &mut checker);
    let (model, health) = (session.model(), session.model().health());
    check_every_intact_stretch_decodes(&run, &spoilt, &checker);

    let [.., (_, calm), (_, last)] = &run.snapshots[..] else {
        unreachable!("a run ends with two snapshots");
    };
    let emitted = last.recorder.unwrap().count;
    assert_eq!(health.events + health.lost + health.before_attach, emitted);
    assert_eq!(
        (health.boots, health.contradictions, health.clock_fault),
        (1, 0, None)
    );
    assert!(health.damaged_bytes == 0 || !spoilt.is_empty());
    if run.whole {
        let Witness {
            sets, starts, ends, ..
        } = &run.witness;
        assert_eq!(health.events, emitted);
        let seen = (checker.sets, checker.starts, checker.ends);
        assert_eq!(seen, (sets.len(), starts.len(), ends.len()));
    }

    assert!(checker.last_known > run.calm.1, "it was never restated");
    for (calm, last) in calm.queues.iter().zip(&last.queues) {
        let maxima = model[model.threads().find(last.id).unwrap()]
            .queue
            .maxima
            .unwrap();
        assert!((calm.max_length..=last.max_length).contains(&Some(maxima.length)));
        let [least, most] = [calm, last].map(|queue| queue.max_latency.unwrap());
        let ns = |ticks| model.boot().clock.ns(ticks);
        assert!((ns(least)..=ns(most)).contains(&maxima.latency));
    }
    health.lost > 0
}

#[test]
fn every_value_is_right_or_unknown_and_is_known_again() {
    if let Ok(seed) = std::env::var("EMB_SEED") {
        check(seed.parse().unwrap(), true);
        return;
    }
    let count = cases(500, 100_000);
    let (mut lossy, mut failed) = (0, Vec::new());
    for seed in 0..count {
        match std::panic::catch_unwind(|| check(seed, false)) {
            Ok(lost) => lossy += u64::from(lost),
            Err(_) => failed.push(seed),
        }
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(
        failed.is_empty(),
        "run these again with EMB_SEED: {failed:?}"
    );
    assert!(lossy > count / 3, "only {lossy} cases lose events");
}
