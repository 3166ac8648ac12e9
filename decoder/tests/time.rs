//! Clocks that stop, drift or run on through a halt.

use std::sync::Arc;

use emb::prelude::*;
use emb::sim::{Options, Sim, busy};
use emb_decoder::input::Input;
use emb_decoder::model::{ClockFault, Model, Observer, Started};
use emb_decoder::session::Session;
use emb_decoder::symbols::NoSymbols;
use emb_trace_format::{Event, SubmitResult};
use serde_json::json;

use crate::script::*;
use crate::support::{cases, live};

/// The time and latency of each start.
#[derive(Default)]
struct Starts(Vec<(u64, Option<u64>)>);

impl Observer for Starts {
    fn started(&mut self, model: &Model, started: &Started) {
        self.0.push((model.now(), started.latency));
    }
}

#[test]
fn time_is_right_through_counter_wraps_for_months() {
    static ITEM: Work = Work::new(|_| {});
    static DAILY: Timer = Timer::in_interrupt(|| {
        SYSTEM_QUEUE.submit(&ITEM).unwrap();
        busy(7.micros());
    });
    const DAY: u64 = 86_400;
    let days = cases(2, 120);
    // The counter wraps every 172 s, and the first time within the first latency.
    let mut sim = Sim::with(Options {
        counter: u32::MAX - 25_100,
        ..Options::default()
    });
    DAILY
        .start_periodic(Instant::BOOT + 1.millis(), Duration::from_secs(DAY))
        .unwrap();
    sim.run_for(Duration::from_secs(days * DAY + 1)).unwrap();
    let (mut session, mut starts) = (Session::new(Arc::new(NoSymbols)), Starts::default());
    session.feed_trace(&sim.read_trace(usize::MAX), &mut starts);
    let expected = (0..=days).map(|day| (day * DAY * 1_000_000_000 + 1_007_000, Some(7000)));
    assert_eq!(starts.0, expected.collect::<Vec<_>>());
    assert_eq!(session.model().caveats(), [""; 0]);
}

#[test]
fn a_stopped_clock_is_reported_and_gives_no_zero_latencies() {
    let mut script = Script::new();
    script.frame(10).after(50).seal();
    for _ in 0..100 {
        script
            .submit(RX, SubmitResult::Queued)
            .switch(QUEUE)
            .start(RX, 0);
        script.event(Event::WorkEndIdle { next: IDLE });
    }
    script.after(50).seal().frame(20);
    let decoded = live(symbols(), &[script.seal().input()]);
    assert_eq!(decoded.health.clock_fault, Some(ClockFault::Stopped));
    let queue = &decoded.stats["queues"][0];
    assert_eq!(queue["starts"], 102);
    assert_eq!(queue["latency_ns"]["count"], 2);
    assert_eq!(queue["latency_ns"]["mean"], 15_000);
}

#[test]
fn a_clock_that_runs_backwards_is_reported() {
    let mut script = Script::new();
    script
        .after(5000)
        .begin_frame(10)
        .seal()
        .at(100)
        .end_frame();
    let decoded = live(symbols(), &[script.seal().input()]);
    assert_eq!(decoded.health.clock_fault, Some(ClockFault::Backwards));
    assert_eq!(decoded.column("work_end", "duration_ns"), json!([null]));
}

#[test]
fn a_clock_at_another_rate_than_declared_is_reported() {
    let fault_at = |ticks_in_100_ms: u64| {
        let mut script = Script::new();
        let inputs = (1..100).flat_map(|poll| {
            let trace = script.at(poll * ticks_in_100_ms).frame(10).seal().input();
            [
                trace,
                Input::HostTime(std::time::Duration::from_millis(poll * 100)),
            ]
        });
        live(symbols(), &inputs.collect::<Vec<_>>())
            .health
            .clock_fault
    };
    assert_eq!(fault_at(102_000), None, "an RC oscillator is a little off");
    for measured_hz in [250_000, 2_000_000] {
        let Some(ClockFault::Rate {
            measured_hz: hz, ..
        }) = fault_at(measured_hz / 10)
        else {
            panic!("{measured_hz} Hz passed for 1 MHz");
        };
        assert!(hz.abs_diff(measured_hz) < measured_hz / 100, "{hz}");
    }
}

#[test]
fn a_halt_is_not_the_firmwares_worst_latency() {
    const HALT: u64 = 60_000_000;
    for sealed in [false, true] {
        let mut script = Script::new();
        script
            .frame(10)
            .after(9)
            .submit(RX, SubmitResult::Queued)
            .switch(QUEUE);
        if sealed {
            script.seal();
        }
        let before = script.input();
        script.after(HALT).start(RX, HALT).end_frame().frame(30);
        let after = script.seal().input();

        let seen = live(
            symbols(),
            &[before.clone(), Input::Halted, Input::Resumed, after.clone()],
        );
        assert_eq!(
            seen.column("work_start", "latency_ns"),
            json!([10_000, null, 30_000])
        );
        assert!(seen.stats["covered_ns"].as_u64().unwrap() < 1_000_000);

        let passive = live(symbols(), &[before, after]);
        assert_eq!(passive.stats["queues"][0]["latency_ns"]["max"], HALT * 1000);
        assert_eq!(passive.stats["sees_halts"], false);
    }
}
