//! Each way to fail, on each core: the record that the next boot reads, and the action (FLT-001, FLT-003).

use std::sync::Arc;
use std::time::Duration;

use emb_board::{Firmware, Machine, Profile, repository, wait_for};
use emb_decoder::crash::Crash;
use emb_decoder::elf::Elf;
use emb_decoder::listing::{Format, Lines};
use emb_decoder::session::Session;
use emb_link::{Live, ProbeArgs, Source, Startup};
use emb_trace_format::FaultKind;
use emb_trace_format::crash::{Record, Registers};
use serde_json::Value;

use crate::rig::{self, Run, assert_calls, json_lines, with_arguments};

fn faults() -> Firmware {
    Firmware::new("faults")
}

pub fn on_every_core(words: &[&str]) -> impl Iterator<Item = (Machine, Run)> {
    Machine::ALL.into_iter().map(move |machine| {
        println!("{machine:?}: {words:?}");
        (machine, Run::of(&faults().machine(machine), words))
    })
}

fn line(text: &str) -> Option<String> {
    Some(rig::line("tests/firmware", "faults", text))
}

fn register(crash: &Crash, name: &str) -> u32 {
    let found = crash.registers.iter().find(|(found, _)| *found == name);
    found.expect(name).1
}

/// `FAULTY` was running, and both of `BEHIND` had waited for the millisecond that `app` spins.
fn assert_pending_work(crash: &Crash) {
    assert_eq!(crash.thread.as_deref(), Some("faults::QUEUE"));
    assert_eq!(crash.item.as_deref(), Some("faults::FAULTY"));
    let [queue] = &crash.queues[..] else {
        panic!("{:?}", crash.queues);
    };
    let pending = Vec::from_iter(queue.pending.iter().map(|pending| &pending.item));
    assert_eq!(pending, ["faults::BEHIND[0]", "faults::BEHIND[1]"]);
    for pending in &queue.pending {
        assert!((1_000_000..3_000_000).contains(&pending.age_ns.unwrap()));
    }
}

fn assert_ends_in_fault(events: &[Value], kind: &str) {
    let start = events.iter().rfind(|event| event["event"] == "work_start");
    assert_eq!(start.unwrap()["item"], "faults::FAULTY");
    let faults = Vec::from_iter(events.iter().filter(|event| event["event"] == "fault"));
    assert_eq!(faults, [events.last().unwrap()]);
    assert_eq!(faults[0]["kind"], kind);
}

#[test]
fn a_panic_is_recorded_before_the_safe_state_and_read_after_the_reboot() {
    for words in [&["panic"][..], &["panic", "busy"]] {
        for (_, run) in on_every_core(words) {
            assert_eq!(run.outcome.output, "safe state, recorded: true, feeds: 0\n");
            let crash = run.crash();
            assert_eq!((crash.cause, &crash.site), ("panic", &line("is gone")));
            assert_eq!(crash.message.as_deref(), Some("sensor 7 is gone"));
            assert_eq!(
                (crash.firmware_version, crash.reset_reason),
                (Some(0x0102), Some(4))
            );
            assert_calls(&crash, &["faults::faulty", "WorkQueue::serve"]);
            assert_pending_work(&crash);
            let events = run.last_events();
            assert_ends_in_fault(&events, "panic");
            assert_eq!(
                events.last().unwrap()["site"].as_str(),
                crash.site.as_deref()
            );
            assert!(events.len() > if words.len() == 1 { 8 } else { 40 });
        }
    }
}

#[test]
fn a_hard_fault_is_recorded_with_its_registers() {
    for case in ["hard-fault", "masked-hard-fault"] {
        for (machine, run) in on_every_core(&[case]) {
            let crash = run.crash();
            assert_eq!((crash.cause, &crash.site), ("hard_fault", &line("asm!(")));
            let registers = ["r0", "r1", "r5"].map(|name| register(&crash, name));
            assert_eq!(registers, [0xdead_bee0, 0x1111, 0x5555]);
            if machine != Machine::Microbit {
                assert_eq!(register(&crash, "bfar"), 0xdead_bee0);
            }
            assert_calls(&crash, &["wild_read", "faults::faulty", "WorkQueue::serve"]);
            assert_pending_work(&crash);
            let events = run.last_events();
            assert_ends_in_fault(&events, "hard_fault");
        }
    }
}

#[test]
fn a_fault_in_an_interrupt_is_traced_back_into_the_thread() {
    for (_, run) in on_every_core(&["in-interrupt"]) {
        let crash = run.crash();
        assert_eq!(crash.exception.as_deref(), Some("UART0"));
        assert_calls(
            &crash,
            &["wild_read", "UART0", "faults::faulty", "WorkQueue::serve"],
        );
    }
}

#[test]
fn blocking_in_a_critical_section_is_a_kernel_fault_at_that_line() {
    for (_, run) in on_every_core(&["blocking-in-critical"]) {
        let crash = run.crash();
        assert_eq!(
            (crash.cause, &crash.site),
            ("api_context", &line("|_| cx.sleep"))
        );
        assert_calls(&crash, &["faults::faulty"]);
        assert_ends_in_fault(&run.last_events(), "api_context");
    }
}

#[test]
fn a_stack_overflow_names_its_thread() {
    for (machine, run) in on_every_core(&["overflow"]) {
        let crash = run.crash();
        assert_eq!(crash.cause, "stack_overflow");
        assert_eq!(crash.thread.as_deref(), Some("faults::DEEP"));
        if machine == Machine::Mps2An505 {
            const STACK_LIMIT_HIT: u32 = 1 << 20;
            assert_ne!(register(&crash, "cfsr") & STACK_LIMIT_HIT, 0);
        } else {
            assert_calls(&crash, &["recurse"; 3]);
        }
    }
}

#[test]
fn a_missed_check_in_stops_the_feeding_and_shows_where_the_thread_was() {
    for case in ["stuck", "stuck-busy"] {
        for (_, run) in on_every_core(&[case]) {
            let crash = run.crash();
            assert_eq!(
                (crash.cause, crash.thread.as_deref()),
                ("watchdog", Some("faults::APP"))
            );
            assert_calls(&crash, &["stop_checking_in", "faults::app"]);
            // Ten sleeps of 4 ms and one window of 5, with a feed each millisecond.
            let feeds = run.outcome.output.trim().rsplit(' ').next().unwrap();
            assert!(
                (45..=48).contains(&feeds.parse::<u32>().unwrap()),
                "{feeds}"
            );
        }
    }
}

#[test]
fn a_second_failure_keeps_the_first_record_and_still_reboots() {
    for (_, run) in on_every_core(&["failing-message"]) {
        assert_eq!(run.crash().site, line("about {Unprintable}"));
        assert_ends_in_fault(&run.last_events(), "panic");
    }
    for (_, run) in on_every_core(&["failing-action"]) {
        assert_eq!(run.crash().message.as_deref(), Some("sensor 7 is gone"));
        assert_eq!(run.outcome.output.lines().count(), 1);
    }
}

#[test]
fn a_panic_before_the_kernel_has_started_is_recorded() {
    for (_, run) in on_every_core(&["before-boot"]) {
        let crash = run.crash();
        assert_eq!(
            (crash.message.as_deref(), &crash.thread),
            (Some("too early"), &None)
        );
        assert_calls(&crash, &["main"]);
    }
}

#[test]
fn a_report_is_written_by_firmware_that_runs_on() {
    for (_, run) in on_every_core(&["report"]) {
        let crash = run.crash();
        assert_eq!(
            (crash.cause, &crash.site),
            ("report", &line("the queue is slow"))
        );
        assert_calls(&crash, &["faults::faulty", "WorkQueue::serve"]);
        assert_pending_work(&crash);
        assert_eq!(run.outcome.output, "");
    }
}

#[test]
fn the_flight_recorder_survives_a_reset_that_ran_no_handler() {
    for words in [&["reset", "busy"][..], &["reset"]] {
        for (_, run) in on_every_core(words) {
            assert_eq!(run.crash().cause, "reset");
            let events = run.last_events();
            let last = events
                .iter()
                .rfind(|event| event["event"] == "value")
                .unwrap();
            assert_eq!(
                (&last["label"], &last["value"]),
                (&"last words".into(), &42.into())
            );
        }
    }
}

#[test]
fn a_breached_latency_limit_freezes_the_flight_recorder() {
    for words in [&["late", "busy"][..], &["late"]] {
        for (_, run) in on_every_core(words) {
            let events = run.last_events();
            let last = events.last().unwrap();
            assert_eq!(
                (&last["event"], &last["item"]),
                (&"work_start".into(), &"faults::BEHIND[0]".into())
            );
            assert!(last["latency_ns"].as_u64().unwrap() >= 3_000_000);
        }
    }
}

#[test]
fn the_tiny_untraced_kernel_writes_a_record_too() {
    let tiny = faults()
        .machine(Machine::Microbit)
        .profile(Profile::Tiny)
        .untraced();
    let run = Run::of(&tiny, &["panic"]);
    let crash = run.crash();
    assert_eq!(crash.message.as_deref(), Some("sensor 7 is gone"));
    assert_calls(&crash, &["faults::faulty"]);
    assert_pending_work(&crash);
    assert!(run.record_bytes().len() <= 640);
}

#[test]
fn a_reader_that_attaches_to_a_halted_board_is_told_of_the_fault() {
    let image = faults().build().unwrap();
    let board = with_arguments(&image, &["busy", "halt"]).start().unwrap();
    board.wait_for_output("safe state").unwrap();
    let (probe, elf) = (board.probe().unwrap(), Elf::open(&image.elf).unwrap());
    let source = Source::Probe {
        probe: ProbeArgs::new(board.chip(), &probe.selector()),
        elf: elf.clone(),
        startup: Startup::default(),
    };
    let live = Live::start(source, &mut |_| {}).unwrap();
    let (mut session, mut lines) = (Session::new(Arc::new(elf)), Lines::new(Format::Json));
    let fault = wait_for("the fault's event", || {
        while let Some(input) = live.recv_timeout(Duration::ZERO) {
            session.feed(&input, &mut lines);
        }
        Ok(json_lines(&lines)
            .into_iter()
            .find(|event| event["event"] == "fault"))
    })
    .unwrap();
    assert_eq!(fault["site"].as_str(), line("is gone").as_deref());

    let boots = session.model().health().boots;
    assert_eq!((boots, board.exit_code().unwrap()), (1, None));
}

/// The fixture is what `faults panic` wrote on mps2-an385. It is never replaced.
#[test]
fn a_version_1_record_stays_readable() {
    let bytes = std::fs::read(repository().join("tests/field/fixtures/crash-v1.bin")).unwrap();
    let record = Record::parse(&bytes).unwrap();
    let summary = record.summary();
    assert_eq!(summary.kind(), Some(FaultKind::Panic));
    assert_eq!((summary.hz, summary.stack_size), (25_000_000, 768));
    assert_eq!(
        (summary.firmware_version, summary.reset_reason),
        (0x0102, 4)
    );
    assert_eq!(record.file(), Some("src/bin/faults.rs"));
    assert_eq!(record.message(), Some("sensor 7 is gone"));
    let queue = record.queues().next().unwrap();
    assert_eq!((queue.head.running, queue.head.length), (summary.item, 2));
    assert!(queue.pending().map(|item| item.age.0 / 25_000).eq([1, 1]));
    let (address, stack) = record.stacks().next().unwrap();
    assert_eq!(
        record.registers().unwrap().get(Registers::SP),
        Some(address)
    );
    assert_eq!(address + stack.len() as u32, summary.stack_bottom + 768);
    assert!(!emb_decoder::snapshot::events_before(&record).is_empty());
}
