//! Percentiles, and numbers as text.

use emb_decoder::histogram::Histogram;
use emb_decoder::listing::Buffer;
use emb_decoder::model::{Clock, Moment};
use emb_decoder::units::{Ns, parse_ns};
use fastrand::Rng;

fn any_size(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u32(..64)
}

#[test]
fn percentiles_are_within_one_percent_and_the_maximum_is_exact() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (floor, spread) = (any_size(&mut rng) / 2, any_size(&mut rng) >> rng.u32(1..64));
        let mut samples: Vec<_> = (0..rng.usize(1..3000))
            .map(|_| floor + (rng.u64(..=spread) >> rng.u32(..8)))
            .collect();
        let mut halves = [Histogram::default(), Histogram::default()];
        for &sample in &samples {
            let time_ns = sample;
            halves[rng.usize(..2)].record_at(sample, || Moment { boot: 1, time_ns });
        }
        let [mut histogram, rest] = halves;
        histogram.merge(&rest);

        samples.sort_unstable();
        let summary = histogram.summary();
        assert_eq!(summary.count, Some(samples.len() as u64));
        assert_eq!(summary.max, samples.last().copied());
        assert_eq!(summary.max_at.map(|at| at.time_ns), summary.max);
        for (per_mille, found) in [(500, summary.p50), (990, summary.p99), (999, summary.p999)] {
            let exact = samples[(samples.len() * per_mille).div_ceil(1000) - 1];
            assert!(found.unwrap().abs_diff(exact) <= exact / 100, "seed {seed}");
        }
    }
    assert_eq!(Histogram::default().summary().p50, None);
}

#[test]
fn a_buffer_writes_numbers_as_the_standard_library_does() {
    let mut rng = Rng::with_seed(1);
    let edges = (0..20).flat_map(|power| [10u64.pow(power) - 1, 10u64.pow(power)]);
    let (mut buffer, mut expected) = (Buffer::default(), String::new());
    for number in edges
        .chain([u64::MAX])
        .chain((0..20_000).map(|_| any_size(&mut rng)))
    {
        buffer.decimal(number);
        buffer.signed(number as i32);
        buffer.hex(number as u32);
        expected += &format!("{number}{}{:#x}", number as i32, number as u32);
    }
    assert!(buffer.as_bytes() == expected.as_bytes());
}

#[test]
fn ticks_convert_exactly_for_a_year() {
    let mut rng = Rng::with_seed(2);
    for hz in [
        32_768,
        1_000_000,
        25_000_000,
        72_000_000,
        168_000_000,
        480_000_000,
    ] {
        for _ in 0..2000 {
            let ticks = rng.u64(..u64::from(hz) * 86_400 * 366) >> rng.u32(..40);
            let exact = (u128::from(ticks) * 1_000_000_000 / u128::from(hz)) as u64;
            assert!(Clock::new(hz).ns(ticks).abs_diff(exact) <= u64::from(ticks > 1 << 32));
        }
    }
}

#[test]
fn times_are_read_as_typed_and_shown_with_three_digits() {
    for (text, ns) in [
        ("500us", 500_000),
        ("500 \u{b5}s", 500_000),
        (" 1.5S ", 1_500_000_000),
        (".25ms", 250_000),
        ("1_000ns", 1000),
        ("1.000000001s", 1_000_000_001),
        ("10min", 600_000_000_000),
        ("0", 0),
    ] {
        assert_eq!(parse_ns(text), Ok(ns), "{text}");
    }
    for text in [
        "", "500", "ms", "-1s", "1,5s", "1.2.3s", "1e3us", "9999999h",
    ] {
        assert!(parse_ns(text).unwrap_err().contains(&format!("{text:?}")));
    }
    let shown = [999, 1250, 9996, 999_499, 999_500, 12_345_000_000].map(|ns| Ns(ns).to_string());
    assert_eq!(
        shown,
        [
            "999 ns", "1.25 us", "10.0 us", "999 us", "1.00 ms", "12.3 s"
        ]
    );
}

#[test]
fn what_goes_straight_to_a_waiter_is_counted() {
    use emb::prelude::*;
    static UNITS: Semaphore = Semaphore::new(0);
    static MAIL: MessageQueue<u8, 1> = MessageQueue::new();
    static BYTES: Pipe<1> = Pipe::new();
    static SHARED: Mutex<()> = Mutex::new(());
    static THREADS: [Thread; 2] = [const { Thread::new(Priority::new(2)) }; 2];
    static STACKS: [Stack<1024>; 2] = [const { Stack::new() }; 2];
    // It waits for each object to have something, and then for room in two.
    let waiter = |cx: &Context| {
        UNITS.take(cx, Forever).unwrap();
        MAIL.receive(cx, Forever).unwrap();
        BYTES.read(cx, &mut [0], Forever).unwrap();
        drop(SHARED.lock(cx, Forever).unwrap());
        (0..2).for_each(|_| MAIL.send(cx, 0, Forever).unwrap());
        (0..2).for_each(|_| _ = BYTES.write(cx, &[0], Forever).unwrap());
    };
    let helper = |cx: &Context| {
        let guard = SHARED.lock(cx, Forever).unwrap();
        let later = || cx.sleep(1.millis()).unwrap();
        UNITS.give().unwrap();
        later();
        MAIL.try_send(0).unwrap();
        later();
        BYTES.try_write(&[0]).unwrap();
        later();
        drop(guard);
        later();
        MAIL.try_receive().unwrap();
        later();
        BYTES.try_read(&mut [0]).unwrap();
    };
    let sim = emb::sim::Sim::new();
    emb::names!(sim, UNITS, MAIL, BYTES, SHARED);
    THREADS[0].start(&STACKS[0], waiter).unwrap();
    THREADS[1].start(&STACKS[1], helper).unwrap();
    let mut stats = emb_decoder::stats::Stats::default();
    let session = crate::simulated::Recording::of(sim, 20).show(&mut stats);
    let report = stats.report(session.model());
    let mut counts: Vec<_> = (report.objects.iter())
        .map(|it| format!("{} {} {}", it.name, it.puts.unwrap(), it.gets.unwrap()))
        .collect();
    counts.sort();
    let expected = ["BYTES 3 2", "MAIL 3 2", "SHARED 2 2", "UNITS 1 1"];
    assert_eq!(counts, expected.map(|counts| format!("numbers::{counts}")));
}
