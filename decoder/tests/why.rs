//! `why` against workloads whose timings are known because they were built that way.

use emb::prelude::*;
use emb::sim::{Interrupt, Sim, busy};
use emb_board::{Firmware, PATIENCE, Qemu};
use emb_decoder::input::Input;
use emb_decoder::session::Session;
use emb_decoder::why::{Explanation, HopKind, PartKind, Selection, Why};
use serde_json::Value;

use crate::simulated::{Recording, scenario};
use crate::support::{cases, embtrace};

static STACKS: [Stack<1024>; 4] = [const { Stack::new() }; 4];
static QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static LOW: Thread = Thread::new(Priority::new(1));
static HIGH: Thread = Thread::new(Priority::new(6));
static LATE: Work = Work::new(|_| busy(10.micros()));

fn boot() -> Sim {
    let sim = Sim::new();
    emb::names!(sim, QUEUE, LOW, HIGH, LATE);
    QUEUE.start(&STACKS[0]).unwrap();
    sim
}

fn worst_start(recording: &Recording) -> Explanation {
    let mut why = Why::default();
    let session = recording.show(&mut why);
    why.worst_starts(session.model(), |_| true).remove(0)
}

/// In microseconds, which must be whole.
fn parts(case: &Explanation) -> Vec<(PartKind, &str, u64)> {
    assert_eq!(
        case.parts.iter().map(|part| part.ns).sum::<u64>(),
        case.latency_ns
    );
    assert!(case.parts.iter().all(|part| part.ns % 1000 == 0), "{case}");
    (case
        .parts
        .iter()
        .map(|part| (part.kind, &*part.name, part.ns / 1000)))
    .collect()
}

fn hops(case: &Explanation) -> Vec<(HopKind, &str, u64)> {
    (case
        .chain
        .iter()
        .map(|hop| (hop.kind, &*hop.name, hop.time_ns / 1000)))
    .collect()
}

#[test]
fn every_kind_of_part_is_exact() {
    static SLOW: Work = Work::new(|_| {
        SPI.pend_after(100.micros());
        TICK.start(500.micros()).unwrap();
        HIGH.notify(Bits::at(0)).unwrap();
        busy(3000.micros());
    });
    static WAITS: Work = Work::new(|cx| {
        DMA.pend_after(1500.micros());
        REPLY.take(cx, Forever).unwrap();
        busy(70.micros());
    });
    static REPLY: Semaphore = Semaphore::new(0);
    static SPI: Interrupt = Interrupt::new(1, 1, || {
        busy(200.micros());
        NESTED.pend();
    });
    static NESTED: Interrupt = Interrupt::new(2, 2, || busy(30.micros()));
    static DMA: Interrupt = Interrupt::new(3, 1, || {
        REPLY.give().unwrap();
        busy(20.micros());
    });
    static TICK: Timer = Timer::in_interrupt(|| busy(55.micros()));

    let sim = boot();
    emb::names!(sim, SLOW, WAITS, REPLY, SPI, NESTED, DMA, TICK);
    HIGH.start(&STACKS[1], |cx| {
        cx.wait_any(Bits::at(0), Forever).unwrap();
        busy(800.micros());
    })
    .unwrap();
    LOW.start(&STACKS[2], |cx| {
        let lock = cx.lock_scheduler().unwrap();
        for work in [&SLOW, &WAITS, &LATE] {
            QUEUE.submit(work).unwrap();
        }
        busy(400.micros());
        drop(lock);
        // This runs while the handler is blocked, and is not to blame.
        busy(5.millis());
    })
    .unwrap();

    let case = worst_start(&Recording::of(sim, 20));
    assert_eq!(case.item.as_deref(), Some("why::LATE"));
    let expected = [
        (PartKind::Handler, "why::SLOW", 3000),
        (PartKind::Blocked, "why::WAITS", 1500),
        (PartKind::Thread, "why::HIGH", 800),
        (PartKind::SchedulerLock, "why::LOW", 400),
        (PartKind::Interrupt, "SPI", 200),
        (PartKind::Handler, "why::WAITS", 70),
        (PartKind::Timer, "why::TICK", 55),
        (PartKind::Interrupt, "NESTED", 30),
        (PartKind::Interrupt, "DMA", 20),
    ];
    assert_eq!(parts(&case), expected);
    assert_eq!(
        case.parts[1].detail.as_deref(),
        Some("waiting for why::REPLY")
    );
    for part in [&case.parts[1], &case.parts[3]] {
        assert!(part.site.as_ref().unwrap().contains("tests/why.rs:"));
    }
}

fn long_interrupt(interrupt: &'static Interrupt) -> Explanation {
    static AHEAD: Work = Work::new(|_| busy(100.micros()));
    let sim = boot();
    emb::names!(sim, AHEAD);
    sim.names().add(emb::sim::Named::of(interrupt), "HAL");
    interrupt.pend_after(50.micros());
    QUEUE.submit(&AHEAD).unwrap();
    QUEUE.submit(&LATE).unwrap();
    worst_start(&Recording::of(sim, 200))
}

#[test]
fn an_interrupt_that_never_calls_the_kernel_is_not_blamed_on_the_handler() {
    static TRACED: Interrupt = Interrupt::new(1, 1, || busy(2.millis()));
    let expected = [
        (PartKind::Interrupt, "HAL", 2000),
        (PartKind::Handler, "why::AHEAD", 100),
    ];
    assert_eq!(parts(&long_interrupt(&TRACED)), expected);

    static UNTRACED: Interrupt = Interrupt::new(1, 1, || busy(2.millis())).untraced();
    let case = long_interrupt(&UNTRACED);
    assert_eq!(
        parts(&case),
        [(PartKind::Unattributed, "unattributed", 2100)]
    );
    let detail = case.parts[0].detail.as_deref();
    assert_eq!(detail, Some("why::AHEAD or an untraced interrupt (HAL)"));
}

#[test]
fn the_chain_runs_from_the_interrupt_to_the_thread() {
    static UART: Interrupt = Interrupt::new(1, 1, || {
        busy(5.micros());
        QUEUE.submit(&PARSE).unwrap();
        busy(7.micros());
    });
    static PARSE: Work = Work::new(|_| {
        busy(100.micros());
        FRAMES.give().unwrap();
        busy(30.micros());
    });
    static FRAMES: Semaphore = Semaphore::new(0);
    emb::bits! { FRAME_READY = 3 }

    let sim = boot();
    emb::names!(sim, UART, PARSE, FRAMES, FRAME_READY);
    FRAMES.bind(&LOW, FRAME_READY).unwrap();
    LOW.start(&STACKS[1], |cx| _ = cx.wait_any(FRAME_READY, Forever))
        .unwrap();
    UART.pend_after(1.millis());
    let mut why = Why::default();
    let session = Recording::of(sim, 5).show(&mut why);

    let start = why.worst_starts(session.model(), |_| true).remove(0);
    let wake = why.worst_wakes(session.model(), |_| true).remove(0);
    assert_eq!(parts(&start), [(PartKind::Interrupt, "UART", 7)]);
    assert_eq!(parts(&wake), [(PartKind::Thread, "why::QUEUE", 30)]);
    let expected = [
        (HopKind::Interrupt, "UART", 1000),
        (HopKind::Submit, "why::PARSE", 1005),
        (HopKind::Handler, "why::PARSE", 1012),
        (HopKind::Object, "why::FRAMES", 1112),
        (HopKind::Bit, "FRAME_READY", 1112),
        (HopKind::Thread, "why::LOW", 1142),
    ];
    for case in [start, wake] {
        assert_eq!(hops(&case), expected);
        assert_eq!(case.end_to_end_ns, Some(142_000));
    }
}

#[test]
fn latency_runs_from_the_resubmit_and_from_the_expiry() {
    static AGAIN: Work = Work::new(|_| {
        if Instant::now().ticks() == 0 {
            busy(900.micros());
            QUEUE.submit(&AGAIN).unwrap();
            busy(250.micros());
        }
    });
    let sim = boot();
    emb::names!(sim, AGAIN);
    QUEUE.submit(&AGAIN).unwrap();
    let case = worst_start(&Recording::of(sim, 5));
    assert_eq!(parts(&case), [(PartKind::Handler, "why::AGAIN", 250)]);

    static DELAYED: DelayedWork = DelayedWork::new(|_| {});
    let sim = boot();
    emb::names!(sim, DELAYED);
    HIGH.start(&STACKS[1], |_| {
        DELAYED
            .schedule_at(&QUEUE, Instant::now() + 1.millis())
            .unwrap();
        emb::trace::critical(|_| busy(1300.micros()));
        busy(60.micros());
    })
    .unwrap();
    let case = worst_start(&Recording::of(sim, 5));
    assert_eq!(parts(&case), [(PartKind::Thread, "why::HIGH", 60)]);
    let timer = case.chain.iter().find(|hop| hop.kind == HopKind::Timer);
    assert_eq!(
        timer.unwrap().detail.as_deref(),
        Some("300 us after its deadline")
    );
}

#[test]
fn masked_interrupts_and_a_late_queue_are_named() {
    let sim = boot();
    LOW.start(&STACKS[1], |_| {
        emb::trace::critical(|_| {
            QUEUE.submit(&LATE).unwrap();
            busy(700.micros());
        });
    })
    .unwrap();
    let case = worst_start(&Recording::of(sim, 5));
    assert_eq!(parts(&case), [(PartKind::CriticalSection, "why::LOW", 700)]);

    let sim = Sim::new();
    emb::names!(sim, QUEUE);
    HIGH.start(&STACKS[1], |_| {
        QUEUE.submit(&LATE).unwrap();
        busy(900.micros());
        QUEUE.start(&STACKS[0]).unwrap();
    })
    .unwrap();
    let case = worst_start(&Recording::of(sim, 5));
    assert_eq!(parts(&case), [(PartKind::NotStarted, "why::QUEUE", 900)]);
}

/// The waits outlast the tape many times over, and one between them is cancelled.
#[test]
fn a_wait_of_many_thousand_events_is_still_exact() {
    const ROUNDS: u64 = 12_000;
    static NOISE: Interrupt = Interrupt::new(1, 1, || busy(3.micros()));
    static ORIGIN: Interrupt = Interrupt::new(2, 1, || QUEUE.submit(&LATE).unwrap());
    static DOOMED: Work = Work::new(|_| {});
    static LATER: Work = Work::new(|_| {});
    static POLL: Work = Work::new(|cx| {
        ORIGIN.pend();
        for round in 0..ROUNDS {
            match round {
                2_000 => QUEUE.submit(&DOOMED).unwrap(),
                5_000 => QUEUE.submit(&LATER).unwrap(),
                9_000 => _ = DOOMED.cancel(),
                _ => {}
            }
            busy(5.micros());
            NOISE.pend();
            if round % 10 == 0 {
                cx.sleep_until(Instant::now() + 20.micros()).unwrap();
            }
        }
    });
    let sim = boot();
    emb::names!(sim, NOISE, ORIGIN, LATER, POLL);
    QUEUE.submit(&POLL).unwrap();
    let mut why = Why::default();
    let mut durations = Why::new(Selection {
        durations: true,
        ..Selection::default()
    });
    let session = Recording::of(sim, 200).show(&mut (&mut why, &mut durations));
    let cases = why.worst_starts(session.model(), |_| true);
    let longest_run = durations.worst_starts(session.model(), |_| true).remove(0);

    let of = |rounds: u64| {
        vec![
            (PartKind::Handler, "why::POLL", 5 * rounds),
            (PartKind::Interrupt, "NOISE", 3 * rounds),
            (PartKind::Blocked, "why::POLL", 2 * rounds),
        ]
    };
    assert_eq!(parts(&cases[0]), of(ROUNDS));
    assert_eq!(parts(&longest_run), of(ROUNDS));
    assert_eq!(hops(&cases[0])[0], (HopKind::Interrupt, "ORIGIN", 0));
    let behind_late = vec![(PartKind::Handler, "why::LATE", 10)];
    assert_eq!(parts(&cases[1]), [of(ROUNDS - 5_000), behind_late].concat());
}

/// As after a reset of embtop's figures.
#[test]
fn an_analysis_that_starts_late_blames_nobody_for_what_it_missed() {
    let recording = Recording::of_scenario("blocked-queue", 1000);
    let (before, after) = recording.inputs.split_at(recording.inputs.len() / 2);
    let (mut session, mut why) = (Session::new(recording.symbols.clone()), Why::default());
    before.iter().for_each(|input| session.feed(input, &mut ()));
    after.iter().for_each(|input| session.feed(input, &mut why));
    let case = why.still_waiting(session.model(), |_, _| true).remove(0);
    let mut kinds: Vec<_> = parts(&case).iter().map(|part| part.0).collect();
    kinds.sort();
    assert_eq!(kinds, [PartKind::Blocked, PartKind::Unattributed]);
}

#[test]
fn parts_add_up_and_no_latency_spans_a_gap() {
    let whole = Recording::of_scenario("slow-handler", 2000);
    let raw = whole.raw();
    for seed in 0..cases(20, 2000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = raw.clone();
        for _ in 0..random.usize(..6) {
            let start = random.usize(..bytes.len() - 3000);
            bytes.drain(start..start + random.usize(..3000));
        }
        let (symbols, inputs) = (whole.symbols.clone(), vec![Input::Trace(bytes)]);
        let mut why = Why::new(Selection {
            count: 50,
            ..Selection::default()
        });
        let session = Recording { symbols, inputs }.show(&mut why);
        for case in why.worst_starts(session.model(), |_| true) {
            // A page takes 12 ms to erase, and nothing else takes more than 0.2 ms.
            assert!(case.latency_ns < 12_400_000, "seed {seed}: {case}");
            let mut long = parts(&case).into_iter().filter(|part| part.2 > 200);
            let is_true = |name: &str| name.ends_with("ERASE_PAGE") || name == "unattributed";
            assert!(long.all(|part| is_true(part.1)), "seed {seed}: {case}");
        }
    }
}

#[test]
fn the_command_prints_the_worst_first_and_takes_filters() {
    let capture = scenario("slow-handler");
    let cases = embtrace(&["why", "-", "--json", "--top", "4"], capture).json();
    let latencies: Vec<_> = (0..4)
        .map(|n| cases[n]["latency_ns"].as_u64().unwrap())
        .collect();
    assert!(latencies.is_sorted_by(|a, b| a >= b) && cases[4].is_null());
    assert_eq!(cases[0]["queue"], "slow_handler::SENSOR_QUEUE");
    assert_eq!(cases[0]["parts"][0]["kind"], "handler");
    assert_eq!(cases[0]["parts"][0]["name"], "slow_handler::ERASE_PAGE");

    let arguments = ["why", "-", "--json", "--item", "erase_page", "--from", "1s"];
    let cases = embtrace(&arguments, capture).json();
    assert_eq!(cases[0]["item"], "slow_handler::ERASE_PAGE");
    assert!(cases[0]["time_ns"].as_u64() > Some(1_000_000_000) && cases[1].is_null());
    embtrace(&["why", "-", "--item", "erase"], capture).assert_refused("no item named");

    let text = embtrace(&["why", "-", "--thread", "APP"], scenario("uart")).stdout;
    assert!(
        text.starts_with("uart::APP ran ") && text.contains("(simulated)"),
        "{text}"
    );
}

#[test]
fn a_start_that_never_came_is_shown_first() {
    let text = embtrace(&["why", "-"], scenario("blocked-queue")).stdout;
    assert!(
        text.starts_with("blocked_queue::WAKE_RADIO was still waiting 1.30 s"),
        "{text}"
    );
    let part = "blocked blocked_queue::SEND_PACKET: waiting for blocked_queue::RADIO_AWAKE at";
    assert!(text.lines().nth(1).unwrap().contains(part), "{text}");
}

fn on_qemu(firmware: Firmware) -> Value {
    let image = firmware.build().unwrap();
    let outcome = Qemu::new(&image).run(PATIENCE).unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);
    let arguments = ["why", "-", "--json", "--elf", image.elf.to_str().unwrap()];
    let case = embtrace(&arguments, &outcome.file("trace").unwrap()).json()[0].take();
    assert_eq!(case["item"], "latency::LATE");
    let parts = case["parts"].as_array().unwrap().iter();
    assert_eq!(
        case["latency_ns"],
        parts.map(|part| part["ns"].as_u64().unwrap()).sum::<u64>()
    );
    case
}

/// A part holds up to five switches or kernel calls, each of up to 300 instructions of 32 ns.
const OVERHEAD_US: u64 = 48;

#[test]
fn each_part_is_right_on_qemu() {
    let case = on_qemu(Firmware::new("latency"));
    let mut expected = vec![
        ("handler", "latency::SLOW", 3000),
        ("interrupt", "SPI0", 2000),
        ("blocked", "latency::WAITS", 1500),
        ("thread", "latency::HIGH", 800),
        ("scheduler_lock", "latency::LOW", 400),
    ];
    for part in case["parts"].as_array().unwrap() {
        let is_it = |it: &(&str, &str, u64)| part["kind"] == it.0 && part["name"] == it.1;
        let built = expected
            .iter()
            .position(is_it)
            .map_or(0, |at| expected.remove(at).2);
        let micros = part["ns"].as_u64().unwrap() / 1000;
        assert!((built..=built + OVERHEAD_US).contains(&micros), "{case:#}");
        assert_ne!(part["kind"], "unattributed");
    }
    assert_eq!(expected, []);
}

#[test]
fn without_the_trampoline_no_code_is_blamed_on_qemu() {
    let case = on_qemu(Firmware::new("latency").env("EMB_INTERRUPTS", "0"));
    for part in case["parts"].as_array().unwrap() {
        assert!(
            part["kind"] == "unattributed" || part["kind"] == "blocked",
            "{case:#}"
        );
    }
    assert_eq!(
        case["parts"][0]["detail"],
        "latency::SLOW or an untraced interrupt (SPI0)"
    );
}

#[test]
fn a_wait_for_a_mutex_is_split_by_what_its_owner_did() {
    static SHARED: Mutex<()> = Mutex::new(());
    static LOCKS: Work = Work::new(|cx| drop(SHARED.lock(cx, Forever).unwrap()));
    const FIRST_LINE: u32 = line!() + 2;
    let owner = |cx: &Context| {
        let _guard = SHARED.lock(cx, Forever).unwrap();
        QUEUE.submit(&LOCKS).unwrap();
        QUEUE.submit(&LATE).unwrap();
        cx.sleep_until(Instant::BOOT + 3.millis()).unwrap();
        busy(200.micros());
    };
    let sim = boot();
    emb::names!(sim, SHARED, LOCKS);
    LOW.start(&STACKS[1], owner).unwrap();
    let case = worst_start(&Recording::of(sim, 10));
    let blocked = |micros| (PartKind::Blocked, "why::LOCKS", micros);
    assert_eq!(parts(&case), [blocked(3000), blocked(200)]);
    let owners = case
        .parts
        .iter()
        .map(|part| part.owner.as_ref().unwrap().to_string());
    let line = |offset| format!("{}:{}", file!(), FIRST_LINE + offset);
    let locked = format!("why::LOW had locked it at {}", line(0));
    let slept = format!("{locked}, and was sleeping at {}", line(3));
    assert_eq!(owners.collect::<Vec<_>>(), [slept.as_str(), &locked]);
    assert!(case.to_string().contains(&slept));
}

#[test]
fn a_long_interrupt_is_split_at_its_spans_and_calls_and_a_breach_says_so() {
    static INNER: Interrupt = Interrupt::new(2, 2, || busy(70.micros()));
    static OUTER: Interrupt = Interrupt::new(1, 1, || {
        busy(300.micros());
        QUEUE.submit(&LATE).unwrap();
        let span = emb::span!("checksum");
        INNER.pend_after(100.micros());
        busy(900.micros());
        drop(span);
        busy(5.micros());
    });
    let sim = boot();
    emb::names!(sim, INNER, OUTER);
    OUTER.pend_after(1.millis());
    let capture = Recording::of(sim, 10).capture();
    let json = |command: &str| -> Value {
        let arguments: Vec<_> = command.split(' ').chain(["-", "--json"]).collect();
        serde_json::from_str(&embtrace(&arguments, &capture).stdout).unwrap()
    };
    let told = |case: &Value| -> Vec<String> {
        let parts = case["parts"].as_array().unwrap().iter();
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let tell =
            |it: &Value| format!("{} {} {}", it["ns"], text(&it["name"]), text(&it["detail"]));
        parts.map(tell).collect()
    };
    let case = &json("why --interrupt outer")[0];
    let expected = [
        "900000 OUTER in the span \"checksum\"",
        "300000 OUTER up to its work_submit",
        "70000 INNER -",
        "5000 OUTER up to its return",
    ];
    assert_eq!(told(case), expected);
    assert!(
        case["parts"][1]["site"]
            .as_str()
            .unwrap()
            .contains("why.rs:")
    );
    assert_eq!(
        json("check --max-duration OUTER=1ms")["results"][0]["why"],
        *case
    );
    assert_eq!(
        embtrace(&["why", "-", "--interrupt", "absent"], &capture).status,
        2
    );

    let expected = [
        "1205000 OUTER 1 run of 1.21 ms on average",
        "70000 INNER 1 run of 70.0 us on average",
        "10000 why::LATE 1 run of 10.0 us on average",
    ];
    let usage = |limit| told(&json(&format!("check --max-cpu {limit}"))["results"][0]["why"]);
    assert_eq!(usage("0.1%"), expected);
    assert_eq!(usage("QUEUE=0.001%"), expected[2..]);
}
