//! Each lint on the mistake that it is for, and on the nearest thing that is no mistake.
//!
//! A workload reads [`faulty`] at the one place where the two differ.

use std::cell::Cell;

use emb::WaitMode;
use emb::prelude::*;
use emb::sim::{Interrupt, Options, Sim, busy};
use emb_decoder::input::Input;
use emb_decoder::lint::{Finding, Lint, Lints};
use emb_decoder::session::Session;
use emb_demo::Demo;
use emb_trace_format::{self as format, State};

use crate::script::{self, Script};
use crate::simulated::{Recording, scenario};
use crate::support::{cases, embtrace};

static STACKS: [Stack<1024>; 4] = [const { Stack::new() }; 4];
static QUEUE: WorkQueue = WorkQueue::new(Priority::new(4));
static APP: Thread = Thread::new(Priority::new(5));
static MIDDLE: Thread = Thread::new(Priority::new(3));
static LOW: Thread = Thread::new(Priority::new(1));
static UNITS: Semaphore = Semaphore::new(0);
static QUICK: Work = Work::new(|_| busy(20.micros()));
emb::bits! { READY = 0, OTHER = 1 }

thread_local! {
    static FAULTY: Cell<bool> = const { Cell::new(false) };
}

fn faulty() -> bool {
    FAULTY.get()
}

fn findings(recording: &Recording) -> Vec<Finding> {
    let mut lints = Lints::default();
    let session = recording.show(&mut lints);
    lints.findings(session.model())
}

/// Runs `app` both ways, and returns the one finding of the faulty way.
#[track_caller]
fn both_ways(lint: Lint, subject: &str, app: fn(&Context), name: fn(&Sim)) -> Finding {
    let [near_miss, mut found] = [false, true].map(|faulty| {
        FAULTY.set(faulty);
        let sim = Sim::new();
        emb::names!(sim, QUEUE, APP, MIDDLE, LOW, UNITS, QUICK, READY, OTHER);
        name(&sim);
        QUEUE.start(&STACKS[0]).unwrap();
        APP.start(&STACKS[1], app).unwrap();
        let recording = Recording::of(sim, 2000);
        assert!(recording.show(&mut ()).model().fault().is_none());
        findings(&recording)
    });
    // A wait that holds up a queue for long, and then ends, was not stuck but was slow.
    let instead = (lint == Lint::StuckQueue).then_some(Lint::SlowHandler);
    let kinds: Vec<_> = near_miss.iter().map(|it| it.lint).collect();
    assert_eq!(kinds, instead.as_slice(), "{near_miss:#?}");
    let kinds: Vec<_> = found.iter().map(|it| (it.lint, &*it.subject)).collect();
    assert_eq!(kinds, [(lint, subject)], "{found:#?}");
    let finding = found.remove(0);
    let has_line =
        |site: &Option<String>| site.as_ref().is_some_and(|site| site.contains("lints.rs:"));
    assert!(
        (finding.evidence.iter()).any(|it| it.time_ns.is_some() && has_line(&it.site)),
        "{finding}"
    );
    finding
}

#[test]
fn stale_bit_from_a_timer() {
    static TIMEOUT: Timer = Timer::in_interrupt(|| APP.notify(OTHER).unwrap());
    let app = |cx: &Context| {
        TIMEOUT.start(1.millis()).unwrap();
        busy(2.millis());
        TIMEOUT.stop();
        if !faulty() {
            cx.clear(OTHER);
        }
        TIMEOUT.start(1.millis()).unwrap();
        cx.wait_any(READY | OTHER, Forever).unwrap();
    };
    both_ways(Lint::StaleBit, "lints::APP.OTHER", app, |_| {});
}

#[test]
fn stale_bit_from_a_late_completion_but_not_in_an_event_loop() {
    static DONE: Interrupt = Interrupt::new(1, 1, || APP.notify(READY).unwrap());
    fn poll(cx: &Context) {
        let _ = cx.wait_any(READY, 1.millis());
    }
    let app = |cx: &Context| {
        DONE.pend_after(1500.micros());
        poll(cx);
        busy(1.millis());
        match faulty() {
            true => _ = cx.wait_any(READY, 1.millis()),
            false => poll(cx),
        }
    };
    both_ways(Lint::StaleBit, "lints::APP.READY", app, |_| {});
}

#[test]
fn stuck_queue_but_not_a_long_wait_that_ends() {
    static WAITS: Work = Work::new(|cx| UNITS.take(cx, Forever).unwrap());
    let app = |cx: &Context| {
        QUEUE.submit(&WAITS).unwrap();
        QUEUE.submit(&QUICK).unwrap();
        cx.sleep(1500.millis()).unwrap();
        if !faulty() {
            UNITS.give().unwrap();
        }
    };
    let finding = both_ways(Lint::StuckQueue, "lints::WAITS", app, |sim| {
        emb::names!(sim, WAITS)
    });
    assert!(
        finding
            .message
            .contains("for 2.00 s, waiting for lints::UNITS"),
        "{finding}"
    );
    assert!(finding.to_string().contains("lints::QUICK is left waiting"));
}

#[test]
fn slow_handler_but_not_one_that_was_preempted() {
    static SUSPECT: Work = Work::new(|_| {
        APP.notify(READY).unwrap();
        busy(if faulty() { 5.millis() } else { 20.micros() });
    });
    let app = |cx: &Context| {
        QUEUE.submit(&QUICK).unwrap();
        QUEUE.submit(&SUSPECT).unwrap();
        cx.wait_any(READY, Forever).unwrap();
        QUEUE.submit(&QUICK).unwrap();
        busy(8.millis());
    };
    let finding = both_ways(Lint::SlowHandler, "lints::SUSPECT", app, |sim| {
        emb::names!(sim, SUSPECT)
    });
    assert!(finding.message.contains("took 5.00 ms"), "{finding}");
}

#[test]
fn slow_handler_on_its_first_run_but_not_among_its_like() {
    static FIRST: Work = Work::new(|_| busy(5.millis()));
    static SECOND: Work = Work::new(|_| busy(if faulty() { 20.micros() } else { 4.millis() }));
    let app = |cx: &Context| {
        while QUEUE.submit(&FIRST).and(QUEUE.submit(&SECOND)).is_ok() {
            cx.sleep(210.millis()).unwrap();
        }
    };
    let finding = both_ways(Lint::SlowHandler, "lints::FIRST", app, |sim| {
        emb::names!(sim, FIRST)
    });
    assert_eq!(finding.count, 10);
}

fn take_units() {
    while UNITS.try_take().is_ok() && !faulty() {}
}

#[test]
fn undrained_binding_but_not_the_spurious_pass() {
    let app = |cx: &Context| {
        UNITS.bind(&APP, READY).unwrap();
        UNITS.give().unwrap();
        UNITS.give().unwrap();
        take_units();
        while cx.wait_any(READY, Forever).is_ok() {
            let _ = faulty() || UNITS.try_take().is_ok();
        }
    };
    both_ways(Lint::UndrainedBinding, "lints::UNITS", app, |_| {});
}

#[test]
fn bound_while_ready_but_not_if_it_is_drained_first() {
    let app = |cx: &Context| {
        UNITS.give().unwrap();
        UNITS.bind(&APP, READY).unwrap();
        if !faulty() {
            take_units();
        }
        let _ = cx.wait_any(READY, Forever);
    };
    both_ways(Lint::BoundWhileReady, "lints::UNITS", app, |_| {});
}

#[test]
fn priority_inversion_but_not_with_a_mutex_or_a_signal() {
    static MUTEX: emb::Mutex<()> = emb::Mutex::new(());
    fn use_bus(cx: &Context) {
        if faulty() {
            UNITS.take(cx, Forever).unwrap();
            busy(2.millis());
            UNITS.give().unwrap();
        } else {
            let _guard = MUTEX.lock(cx, Forever);
            busy(2.millis());
        }
    }
    let app = |cx: &Context| {
        UNITS.give().unwrap();
        LOW.start(&STACKS[2], |cx| {
            use_bus(cx);
            // As a signal, it is given by another thread than takes it.
            if !faulty() {
                busy(2.millis());
                UNITS.give().unwrap();
            }
        })
        .unwrap();
        cx.sleep(500.micros()).unwrap();
        MIDDLE.start(&STACKS[3], |_| busy(6.millis())).unwrap();
        use_bus(cx);
        while !faulty() && UNITS.take(cx, Forever).is_ok() {}
    };
    let finding = both_ways(Lint::PriorityInversion, "lints::UNITS", app, |_| {});
    let blame = "lints::MIDDLE kept its holder lints::LOW from running for 6.00 ms";
    assert!(finding.message.ends_with(blame), "{finding}");
}

#[test]
fn spinning_wait_but_not_a_bit_that_is_cleared_afterwards() {
    let app = |cx: &Context| {
        APP.notify(READY).unwrap();
        for _ in 0..300 {
            cx.wait(READY, WaitMode::Any, Forever).unwrap();
            if !faulty() {
                cx.clear(READY);
                APP.notify(READY).unwrap();
            }
        }
    };
    both_ways(Lint::SpinningWait, "lints::APP.READY", app, |_| {});
}

#[test]
fn unconsumed_bit_but_not_one_that_is_consumed_late() {
    let app = |cx: &Context| {
        APP.notify(OTHER).unwrap();
        let _ = cx.wait_any(READY, 1500.millis());
        while cx
            .wait_any(if faulty() { READY } else { OTHER }, Forever)
            .is_ok()
        {}
    };
    both_ways(Lint::UnconsumedBit, "lints::APP.OTHER", app, |_| {});
}

#[test]
fn shared_bit_but_not_one_function_called_from_two_places() {
    fn signal() {
        APP.notify(READY).unwrap();
    }
    static FIRST: Work = Work::new(|_| signal());
    static SECOND: Interrupt = Interrupt::new(1, 1, || match faulty() {
        true => APP.notify(READY).unwrap(),
        false => signal(),
    });
    let app = |cx: &Context| {
        QUEUE.submit(&FIRST).unwrap();
        SECOND.pend_after(1.millis());
        while cx.wait_any(READY, Forever).is_ok() {}
    };
    let finding = both_ways(Lint::SharedBit, "lints::APP.READY", app, |sim| {
        emb::names!(sim, FIRST, SECOND)
    });
    assert!(
        finding.message.ends_with("both lints::FIRST and SECOND"),
        "{finding}"
    );
}

#[test]
fn shared_bit_of_two_objects_but_not_two_givers_of_one() {
    static SECOND: Semaphore = Semaphore::new(0);
    static GIVER: Work = Work::new(|_| if faulty() { &SECOND } else { &UNITS }.give().unwrap());
    let app = |cx: &Context| {
        UNITS.bind(&APP, READY).unwrap();
        SECOND.bind(&APP, READY).unwrap();
        UNITS.give().unwrap();
        QUEUE.submit(&GIVER).unwrap();
        while cx.wait_any(READY, Forever).is_ok() {
            while UNITS.try_take().or(SECOND.try_take()).is_ok() {}
        }
    };
    both_ways(Lint::SharedBit, "lints::APP.READY", app, |_| {});
}

#[test]
fn endless_resubmit_but_not_a_long_job_in_steps() {
    static STEP: Work = Work::new(|_| {
        busy(1.millis());
        if faulty() || Instant::now().ticks() < 1_500.millis().ticks() {
            QUEUE.submit(&STEP).unwrap();
        }
    });
    let app = |_: &Context| QUEUE.submit(&STEP).unwrap();
    both_ways(Lint::EndlessResubmit, "lints::STEP", app, |sim| {
        emb::names!(sim, STEP)
    });
}

#[test]
fn always_rescheduled_but_not_a_debounce_that_fires() {
    static SAVE: DelayedWork = DelayedWork::new(|_| {});
    let app = |cx: &Context| {
        while faulty() || Instant::now().ticks() < 1_500.millis().ticks() {
            SAVE.reschedule(&QUEUE, 20.millis()).unwrap();
            cx.sleep(10.millis()).unwrap();
        }
    };
    both_ways(Lint::AlwaysRescheduled, "lints::SAVE", app, |sim| {
        emb::names!(sim, SAVE)
    });
}

#[test]
fn system_queue_blocked_but_not_briefly_or_another_queue() {
    static NAP: Work = Work::new(|cx| cx.sleep(10.millis()).unwrap());
    static BLINK: Work = Work::new(|cx| cx.sleep(100.micros()).unwrap());
    let app = |_: &Context| {
        SYSTEM_QUEUE.submit(&BLINK).unwrap();
        if faulty() { &SYSTEM_QUEUE } else { &QUEUE }
            .submit(&NAP)
            .unwrap();
    };
    both_ways(Lint::SystemQueueBlocked, "lints::NAP", app, |sim| {
        emb::names!(sim, NAP)
    });
}

/// The sim port's threads run on the host's stacks, so this restates a board's by hand.
#[test]
fn stack_nearly_full_from_nine_tenths() {
    let found = [899, 900].map(|stack_used| {
        let mut script = Script::new();
        script.state(State::Thread {
            thread: script::APP,
            role: format::ThreadRole::Application,
            lifecycle: format::Lifecycle::Started,
            suspended: false,
            base: 1,
            effective: 1,
            reason: format::WaitReason::Notify,
            object: format::ObjectId::NONE,
            holder: format::ObjectId::NONE,
            pending: format::BitMask(0),
            awaited: format::BitMask(3),
            mode: WaitMode::AnyClear,
            stack_size: 1000,
            stack_used,
        });
        let inputs = vec![script.seal().input()];
        let found = findings(&Recording {
            symbols: script::symbols(),
            inputs,
        });
        found.into_iter().map(|it| it.message).collect::<Vec<_>>()
    });
    assert_eq!(
        found,
        [
            vec![],
            vec!["uart::APP has used 900 of its 1000 bytes of stack"]
        ]
    );
}

#[test]
fn trace_loss_but_not_what_was_dropped_before_attach() {
    static CHATTER: Timer = Timer::in_interrupt(|| {});
    let mut sim = Sim::with(Options {
        ring_bytes: Some(4096),
        ..Options::default()
    });
    CHATTER.start_periodic(1.millis(), 1.millis()).unwrap();
    sim.run_for(1.secs()).unwrap();
    let mut lints = Lints::default();
    let session = Demo::new(sim).decode(300.millis(), &mut lints);
    assert!(session.model().health().before_attach > 1000);
    assert_eq!(lints.findings(session.model()), []);
}

#[test]
fn fault_but_not_a_thread_that_ends() {
    let sim = Sim::new();
    APP.start(&STACKS[0], |_| {}).unwrap();
    assert_eq!(findings(&Recording::of(sim, 10)), []);
}

#[test]
fn each_scenario_yields_its_finding_and_names_the_guilty() {
    let expected = [
        (
            "stale-bit",
            "stale-bit",
            "stale_bit::CLIENT.TIMED_OUT",
            "stale_bit::WATCHDOG",
        ),
        (
            "blocked-queue",
            "stuck-queue",
            "blocked_queue::SEND_PACKET",
            "only blocked_queue::WAKE_RADIO",
        ),
        (
            "slow-handler",
            "slow-handler",
            "slow_handler::ERASE_PAGE",
            "12.0 ms",
        ),
        (
            "undrained",
            "undrained-binding",
            "undrained::SAMPLES",
            "undrained::CONSUMER",
        ),
        (
            "inversion",
            "priority-inversion",
            "inversion::BUS",
            "inversion::DISPLAY",
        ),
        ("overload", "trace-loss", "trace", "ADC raised"),
        ("crash", "fault", "crash::DECODE", "panic"),
    ];
    for (name, lint, subject, mention) in expected {
        assert_eq!(emb_scenarios::find(name).unwrap().lint, Some(lint));
        let found = embtrace(&["lint", "-", "--json"], scenario(name)).json();
        assert!(
            found[0]["lint"] == lint && found[0]["subject"] == subject && found[1].is_null(),
            "{found:#}"
        );
        assert!(
            found[0]["message"].as_str().unwrap().contains(mention),
            "{found:#}"
        );
    }
}

#[test]
fn the_runaway_is_slow_and_overruns_but_makes_nothing_miss_a_deadline() {
    let json = embtrace(&["lint", "-", "--json"], scenario("runaway")).json();
    let found = json.as_array().unwrap().iter();
    let found = Vec::from_iter(
        found.map(|it| [&it["lint"], &it["subject"]].map(|it| it.as_str().unwrap())),
    );
    let overrun = emb_scenarios::find("runaway").unwrap().lint.unwrap();
    let slow = ["slow-handler", "runaway::PARSE"];
    assert_eq!(found, [[overrun, "runaway::LINK_QUEUE"], slow]);
}

#[test]
fn uart_yields_nothing_in_ten_minutes() {
    let mut demo = Demo::new(emb_scenarios::find("uart").unwrap().boot());
    let (mut session, mut lints) = (Session::new(demo.symbols()), Lints::default());
    for _ in 0..600 {
        for input in demo.run_for(1.secs()) {
            session.feed(&input, &mut lints);
        }
        assert_eq!(lints.findings(session.model()), []);
    }
    assert!(session.model().now() > 599_000_000_000);
}

#[test]
fn uart_yields_only_loss_when_cut_or_full_of_gaps() {
    let whole = Recording::of_scenario("uart", 4000);
    let raw = whole.raw();
    for seed in 0..cases(40, 5000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes =
            raw[random.usize(..raw.len() / 3)..random.usize(raw.len() / 2..raw.len())].to_vec();
        for _ in 0..random.usize(..20) {
            let start = random.usize(..bytes.len());
            bytes.drain(start..bytes.len().min(start + random.usize(..500)));
        }
        let (symbols, inputs) = (whole.symbols.clone(), vec![Input::Trace(bytes)]);
        for finding in findings(&Recording { symbols, inputs }) {
            assert_eq!(finding.lint, Lint::TraceLoss, "seed {seed}: {finding}");
        }
    }
}

#[test]
fn a_stall_is_found_by_a_reader_that_came_later() {
    for name in ["blocked-queue", "undrained"] {
        let scenario = emb_scenarios::find(name).unwrap();
        let mut demo = Demo::new(scenario.boot());
        demo.run_for(2.secs());
        let mut lints = Lints::default();
        let session = demo.decode(300.millis(), &mut lints);
        let found = lints.findings(session.model());
        assert_eq!(
            found
                .iter()
                .map(|it| Some(it.lint.name()))
                .collect::<Vec<_>>(),
            [scenario.lint]
        );
    }
}

#[test]
fn findings_can_be_denied_and_allowed_by_name() {
    let status = |options: &[&str]| {
        embtrace(&[&["lint", "-"], options].concat(), scenario("inversion")).status
    };
    assert_eq!(status(&[]), 0);
    assert_eq!(status(&["--deny"]), 1);
    assert_eq!(
        status(&["--deny", "--allow", "fault,priority-inversion"]),
        0
    );
    assert_eq!(status(&["--deny", "--allow", "priority-inversion=BUS"]), 0);
    assert_eq!(status(&["--deny", "--allow", "priority-inversion=SPI"]), 1);
    assert_eq!(status(&["--deny", "--allow", "inversion"]), 2);
}

#[test]
fn blocked_with_mutex_but_not_a_long_computation_with_one() {
    static SHARED: Mutex<()> = Mutex::new(());
    let app = |cx: &Context| {
        let low = |cx: &Context| {
            let _guard = SHARED.lock(cx, Forever).unwrap();
            match faulty() {
                true => cx.sleep(5.millis()).unwrap(),
                false => busy(5.millis()),
            }
        };
        LOW.start(&STACKS[2], low).unwrap();
        cx.sleep(1.millis()).unwrap();
        drop(SHARED.lock(cx, Forever).unwrap());
    };
    let name = |sim: &Sim| emb::names!(sim, SHARED);
    let finding = both_ways(Lint::BlockedWithMutex, "lints::SHARED", app, name);
    let told =
        "lints::APP waited 4.00 ms for lints::SHARED while its owner lints::LOW was sleeping";
    assert_eq!((&*finding.message, finding.evidence.len()), (told, 3));
}

#[test]
fn timer_drift_but_not_a_deadline_that_moves_by_the_period() {
    static RUNS: Semaphore = Semaphore::new(0);
    static POLL: DelayedWork = DelayedWork::new(|_| {
        RUNS.give().unwrap();
        busy((400 + RUNS.count() % 2 * 200).micros());
        let next = Instant::BOOT + 10.millis() * RUNS.count();
        match faulty() {
            true => POLL.schedule(&QUEUE, 10.millis()).unwrap(),
            false => POLL.schedule_at(&QUEUE, next).unwrap(),
        }
    });
    let app = |_: &Context| QUEUE.submit(POLL.work()).unwrap();
    let finding = both_ways(Lint::TimerDrift, "lints::POLL", app, |sim| {
        emb::names!(sim, POLL)
    });
    assert!(
        finding
            .message
            .ends_with("for 10.0 ms on every run, but runs every 10.5 ms on average"),
        "{finding}"
    );
}

#[test]
fn slow_interrupt_but_not_the_one_that_it_interrupted() {
    static INNER: Interrupt = Interrupt::new(2, 2, || busy(1500.micros()));
    static OUTER: Interrupt = Interrupt::new(1, 1, || {
        busy(900.micros());
        INNER.pend();
    });
    let sim = Sim::new();
    emb::names!(sim, INNER, OUTER);
    OUTER.pend_after(1.millis());
    let found = findings(&Recording::of(sim, 10));
    let kinds: Vec<_> = found.iter().map(|it| (it.lint, &*it.subject)).collect();
    assert_eq!(kinds, [(Lint::SlowInterrupt, "INNER")]);
    assert!(found[0].message.starts_with("INNER ran for 1.50 ms"));
}
