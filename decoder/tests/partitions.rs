//! Partitions in scripted traces, where every time and count is known.

use std::sync::Arc;

use emb_decoder::input::Input;
use emb_decoder::lint::{Lint, Lints};
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use emb_decoder::symbols::{Function, SourceLine, SymbolTable};
use emb_decoder::why::{PartKind, Why};
use emb_trace_format::*;
use serde_json::json;

use crate::script::{self, APP, FRAMES, IDLE, QUEUE, RX, Script, TX};
use crate::support::{decode, embtrace, record};

const SENSOR: ObjectId = ObjectId(700);
const WORKER: ObjectId = ObjectId(710);
const PC: u32 = 0x1000_0400;
const GAINS: u32 = 0x3800_0040;
const MEM_MANAGE: u32 = 4;

fn symbols() -> Arc<SymbolTable> {
    let mut symbols = (*script::symbols()).clone();
    (symbols.objects).extend([(SENSOR.0, "SENSOR".into()), (WORKER.0, "WORKER".into())]);
    symbols.variables.insert(GAINS, "control::GAINS".into());
    let function = Function {
        name: "sensor::poll".into(),
        source: Some(SourceLine::new("src/sensor.rs", 9)),
    };
    symbols.instructions.insert(PC, function);
    Arc::new(symbols)
}

fn start_worker(script: &mut Script) -> &mut Script {
    script.event(Event::PartitionThread {
        partition: SENSOR,
        thread: WORKER,
    });
    script.event(Event::ThreadStart {
        thread: WORKER,
        role: ThreadRole::Queue,
        priority: 3,
        stack_size: 1024,
        site: SiteId(1),
    })
}

fn submit(script: &mut Script, item: ObjectId) -> &mut Script {
    script.event(Event::WorkSubmit {
        item,
        queue: WORKER,
        site: SiteId(10),
        result: SubmitResult::Queued,
    })
}

fn start(script: &mut Script, item: ObjectId, latency: u64) -> &mut Script {
    script.switch(WORKER).event(Event::WorkStart {
        item,
        queue: WORKER,
        latency: Ticks(latency),
    })
}

fn deny(script: &mut Script, handle: u32, site: u32) -> &mut Script {
    script.event(Event::Denial {
        partition: SENSOR,
        handle,
        reason: DenialReason::MissingRight,
        right: Rights::BIND | Rights::NOTIFY,
        site: SiteId(site),
    })
}

/// At 100 us `RX` starts in `SENSOR`, with `TX` behind it. It sets a bit, is denied three calls,
/// and faults at 130 us.
fn crash() -> Script {
    let mut script = Script::new();
    start_worker(&mut script).at(100);
    submit(submit(&mut script, RX), TX);
    start(&mut script, RX, 0).set(4, 40, SetOutcome::Pending);
    deny(
        deny(deny(&mut script, GAINS, 41), GAINS, 41),
        0xdead_beef,
        0xbad_f00d,
    );
    script.at(130).in_exception(MEM_MANAGE, |script| {
        script.event(Event::PartitionFault {
            partition: SENSOR,
            thread: WORKER,
            kind: FaultKind::MemoryAccess,
            pc: PC,
            address: GAINS,
            consumed: Nanos(0),
            site: SiteId::NONE,
        });
        script.event(Event::ThreadExit { thread: WORKER });
    });
    script.switch(IDLE);
    script
}

/// At 1130 us, and `RX` starts again at 1200 us.
fn restart(script: &mut Script) -> &mut Script {
    script.at(1130);
    for (object, of) in [
        (WORKER, ObjectType::WorkQueue),
        (RX, ObjectType::Work),
        (TX, ObjectType::Work),
    ] {
        let level = Level { of, value: 0 };
        script.event(Event::ObjectReset { object, level });
    }
    script.event(Event::PartitionRestart {
        partition: SENSOR,
        generation: 1,
        site: SiteId(50),
    });
    start_worker(script).at(1200);
    start(submit(script, RX), RX, 0).after(10);
    script.event(Event::WorkEndIdle { next: IDLE })
}

pub fn crash_and_restart() -> Vec<u8> {
    record(symbols(), &[restart(&mut crash()).seal().input()])
}

fn show(inputs: &[Input], observer: &mut impl Observer) -> Session {
    let mut session = Session::new(symbols());
    inputs.iter().for_each(|it| session.feed(it, observer));
    session
}

fn restated(faults: u32) -> State {
    State::Partition {
        partition: SENSOR,
        state: PartitionRun::Stopped,
        generation: faults - 1,
        faults,
        denials: 7,
        thread: WORKER,
        kind: FaultKind::Overrun,
        pc: 0,
        address: 0,
        consumed: Nanos(2_000_000),
        site: SiteId::NONE,
    }
}

#[test]
fn a_capture_names_the_fault_and_the_denials_without_the_elf() {
    let decoded = decode(&crash_and_restart()).unwrap();
    assert_eq!(decoded.health.contradictions, 0);
    assert_eq!(
        *decoded.named("partition_fault")[0],
        json!({
            "time_ns": 130_000, "event": "partition_fault", "context": "kernel",
            "partition": "SENSOR", "thread": "WORKER", "kind": "memory_access", "pc": PC,
            "address": "control::GAINS", "consumed_ns": null, "site": null,
        })
    );
    let denials = |field| decoded.column("denial", field);
    assert_eq!(
        denials("handle"),
        json!(["control::GAINS", "control::GAINS", "0xdeadbeef"])
    );
    assert_eq!(
        denials("site"),
        json!(["src/uart.rs:41", "src/uart.rs:41", "site#0xbadf00d"])
    );
    assert_eq!(denials("right")[0], "notify+bind");

    let sensor = &decoded.stats["partitions"][0];
    let figures = ["state", "faults", "restarts", "denials", "exact", "cpu_ns"];
    assert_eq!(
        json!(figures.map(|key| &sensor[key])),
        json!(["running", 1, 1, 3, true, 40_000])
    );
    assert_eq!(sensor["last_fault"]["item"], "uart::DRIVER.rx");
    assert_eq!(
        sensor["last_fault"]["function"],
        "sensor::poll (src/sensor.rs:9)"
    );
    assert_eq!(sensor["denied"][0]["count"], 2);
    // The handler that was cut short has no duration, and the item behind it never started.
    let queue = &decoded.stats["queues"][1];
    assert_eq!((&queue["length"], &queue["starts"]), (&json!(0), &json!(2)));
    assert_eq!(queue["duration_ns"]["count"], 1);
    assert_eq!(decoded.stats["interrupts"], json!([]));
}

#[test]
fn who_names_the_partition_of_each_setter() {
    let mut script = crash();
    script.set(4, 60, SetOutcome::Pending);
    let capture = record(symbols(), &[script.seal().input()]);
    let setters = &decode(&capture).unwrap().who[0]["setters"];
    let pair = |at: usize| json!([setters[at]["context"], setters[at]["partition"]]);
    let mut found = [pair(0).to_string(), pair(1).to_string()];
    found.sort();
    assert_eq!(
        found,
        [r#"["idle","kernel"]"#, r#"["uart::DRIVER.rx","SENSOR"]"#]
    );
    let text = embtrace(&["who", "-"], &capture).stdout;
    assert!(
        text.contains("work in SENSOR") && text.contains("thread in kernel"),
        "{text}"
    );
}

#[test]
fn a_thread_whose_partition_may_have_been_lost_is_not_taken_for_the_kernels() {
    let mut script = Script::new();
    let before = script.seal().input();
    script.event(Event::PartitionThread {
        partition: SENSOR,
        thread: WORKER,
    });
    script.seal().bytes();
    script.event(Event::ThreadStart {
        thread: WORKER,
        role: ThreadRole::Application,
        priority: 3,
        stack_size: 1024,
        site: SiteId(1),
    });
    let stats = decode(&record(symbols(), &[before, script.seal().input()]))
        .unwrap()
        .stats;
    let partitions: Vec<_> = (0..4)
        .map(|at| &stats["threads"][at]["partition"])
        .collect();
    assert_eq!(
        json!(partitions),
        json!(["kernel", "kernel", "kernel", null])
    );
}

#[test]
fn a_gap_leaves_lower_bounds_until_the_kernel_restates_its_counts() {
    let mut script = crash();
    let before = script.seal().input();
    restart(&mut script).seal().bytes();
    let after = script.value(1).seal().input();
    script.state(State::Begin {
        scheduler_locked: false,
    });
    let round = script
        .state(restated(3))
        .state(State::End {})
        .seal()
        .input();
    let inputs = [before, after, round];
    let figures = |inputs| {
        let stats = decode(&record(symbols(), inputs)).unwrap().stats;
        let sensor = &stats["partitions"][0];
        let kind = &sensor["last_fault"]["kind"];
        json!([
            sensor["state"],
            sensor["faults"],
            sensor["restarts"],
            sensor["exact"],
            kind
        ])
    };
    assert_eq!(figures(&inputs[..2]), json!([null, 1, 0, false, null]));
    assert_eq!(figures(&inputs), json!(["stopped", 3, 2, true, "overrun"]));
    let status = |inputs| {
        embtrace(
            &["check", "-", "--max-faults", "2"],
            &record(symbols(), inputs),
        )
        .status
    };
    assert_eq!(
        [status(&inputs[..1]), status(&inputs[..2]), status(&inputs)],
        [0, 3, 1]
    );
}

#[test]
fn lint_tells_a_fault_that_it_saw_and_one_from_before_attach() {
    let mut lints = Lints::default();
    let session = show(&[restart(&mut crash()).seal().input()], &mut lints);
    let found = lints.findings(session.model());
    let told: Vec<_> = found
        .iter()
        .map(|it| (it.lint, &*it.message, it.count))
        .collect();
    assert_eq!(
        told,
        [
            (
                Lint::PartitionFault,
                "SENSOR faulted: memory access in uart::DRIVER.rx, touching control::GAINS, in sensor::poll (src/sensor.rs:9)",
                1
            ),
            (
                Lint::DeniedCall,
                "SENSOR was denied a call: missing right on control::GAINS (needs notify+bind)",
                3
            ),
        ]
    );
    assert!(
        found[0]
            .to_string()
            .contains("uart::DRIVER.tx is left waiting on WORKER")
    );

    let mut script = crash();
    script.seal().bytes();
    let mut lints = Lints::default();
    let session = show(&[script.state(restated(2)).seal().input()], &mut lints);
    let found = lints.findings(session.model());
    let told: Vec<_> = found.iter().map(|it| (&*it.message, it.count)).collect();
    assert_eq!(
        told,
        [
            (
                "SENSOR faulted: overrun in WORKER, after running for 2.00 ms",
                2
            ),
            ("SENSOR has had 7 denied calls", 7)
        ]
    );
}

#[test]
fn why_charges_a_wait_to_the_stopped_partition() {
    let mut why = Why::default();
    let session = show(&[crash().at(630).value(1).seal().input()], &mut why);
    let waiting = why.still_waiting(session.model(), |_, item| item.is_some());
    let parts = waiting[0]
        .parts
        .iter()
        .map(|it| (it.kind, &*it.name, it.ns));
    assert_eq!(
        parts.collect::<Vec<_>>(),
        [
            (PartKind::PartitionStopped, "SENSOR", 500_000),
            (PartKind::Handler, "uart::DRIVER.rx", 30_000)
        ]
    );
}

#[test]
fn a_reset_object_is_unbound_and_its_waiter_wakes_stale() {
    let mut script = crash();
    script.switch(QUEUE).event(Event::Block {
        object: FRAMES,
        reason: WaitReason::Take,
        site: SiteId(3),
    });
    script.switch(IDLE).after(5).event(Event::WakeStale {
        thread: QUEUE,
        object: FRAMES,
        site: SiteId(50),
    });
    script.event(Event::ObjectReset {
        object: FRAMES,
        level: Level {
            of: ObjectType::Semaphore,
            value: 2,
        },
    });
    let inputs = [script.seal().input()];
    let session = show(&inputs, &mut ());
    let model = session.model();
    let frames = &model[model.objects().find(FRAMES).unwrap()];
    assert_eq!((frames.level, frames.binding), (Some(2), Some(None)));
    let wait = |thread| {
        model[model.threads().find(thread).unwrap()]
            .wait()
            .is_some()
    };
    assert_eq!((wait(QUEUE), wait(APP)), (false, true));
    let decoded = decode(&record(symbols(), &inputs)).unwrap();
    assert_eq!(decoded.column("wake", "result"), json!(["stale"]));
}

#[test]
fn check_limits_each_count_and_needs_something_to_count() {
    let capture = crash_and_restart();
    let status = |option, limit| embtrace(&["check", "-", option, limit], &capture).status;
    for (option, count) in [
        ("--max-faults", 1),
        ("--max-restarts", 1),
        ("--max-denials", 3),
    ] {
        let limits = [count.to_string(), format!("sensor={}", count - 1)];
        let statuses = limits
            .each_ref()
            .map(|it| embtrace(&["check", "-", option, it], &capture).status);
        assert_eq!(statuses, [0, 1], "{option}");
    }
    assert_eq!(status("--max-cpu", "SENSOR=1%"), 1);
    assert_eq!(status("--max-faults", "OTHER=0"), 3);
    assert_eq!(status("--max-overruns", "0"), 3);
    assert_eq!(status("--max-faults", "none"), 2);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[partition.SENSOR]\nmax_denials = 2\n").unwrap();
    let run = embtrace(
        &["check", "-", "--budgets", file.path().to_str().unwrap()],
        &capture,
    );
    assert!(
        run.stdout
            .contains("breach: max_denials of partition SENSOR is 3, over 2"),
        "{}",
        run.stdout
    );
}

#[test]
fn endless_kinds_of_denial_are_counted_but_not_all_kept() {
    let mut script = crash();
    for handle in 1..=1000 {
        deny(&mut script, handle, handle << 20);
    }
    let stats = decode(&record(symbols(), &[script.seal().input()]))
        .unwrap()
        .stats;
    assert_eq!(stats["partitions"][0]["denials"], 1003);
    assert_eq!(
        stats["partitions"][0]["denied"].as_array().unwrap().len(),
        32
    );
}
