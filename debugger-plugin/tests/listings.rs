//! What each listing says of a firmware whose state is known from its source.

use std::time::Duration;

use emb_board::{Activity, Fault, Firmware, wait_for};
use emb_debugger_plugin::debuggee::Debuggee;
use emb_debugger_plugin::listing::{Typist, run_typed};
use emb_decoder::elf::Registers;
use emb_decoder::memory::{Memory, MemoryError};
use emb_decoder::snapshot::Snapshot;
use serde_json::{Value, json};

use crate::rig::*;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;

fn site(text: &str) -> String {
    line("stalled", text)
}

fn check_work(rig: &Rig, work: &Value) {
    assert_eq!(pending(work, "stalled::STUCK"), rig.submitted());
    let stuck = row(&work["queues"], "name", "stalled::STUCK");
    assert_eq!(stuck["running"], "stalled::BLOCKER");
    let handler = &stuck["handler"];
    assert_eq!(handler["handler"], "stalled::block");
    assert_eq!(handler["resubmitted"], true);
    assert_eq!(handler["blocked"]["object"], "stalled::GATE");
    assert_eq!(handler["blocked"]["site"], site("GATE.take"));
    let parser = row(&stuck["pending"], "item", "uart::DRIVER.rx_work");
    assert_eq!(parser["handler"], "uart::parse_frames");
    assert_eq!(parser["source"], site("fn parse_frames"));

    // The firmware sleeps for 10 ms before each submit, and counts time in instructions.
    let ages = stuck["pending"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| &item["age_ns"]);
    let ages: Vec<_> = [&handler["running_ns"]]
        .into_iter()
        .chain(ages)
        .map(|age| age.as_u64().unwrap())
        .collect();
    assert!(
        ages.is_sorted_by(|older, newer| *older >= newer + 10 * MILLISECOND),
        "{ages:?}"
    );
    let now = work["time_ns"].as_u64().unwrap();
    assert!(ages[0] <= now, "{work}");

    assert_eq!(pending(work, "stalled::FORGOTTEN"), ["stalled::ORPHAN"]);
    assert_eq!(column(&work["delayed"], "item"), ["stalled::RETRY"]);
    // It was scheduled for 1500 s just after the last submit.
    let delay = work["delayed"][0]["due_in_ns"].as_u64().unwrap() + ages[4];
    assert!(
        (1500 * SECOND - MILLISECOND..1501 * SECOND).contains(&delay),
        "{delay}"
    );
}

fn check_bits(bits: &Value, traced: bool) {
    let waiter = row(&bits["threads"], "thread", "stalled::WAITER");
    assert_eq!(
        (&waiter["pending"], &waiter["awaited"]),
        (&json!(0b011), &json!(0b110))
    );
    assert_eq!(
        column(&waiter["bits"], "name"),
        ["FRAME_READY", "ARMED", "GO"]
    );
    assert_eq!(waiter["bits"][0]["bound"], json!(["uart::DRIVER.frames"]));
    let setters = [
        json!({"context": "stalled::DIRECTOR", "partition": null, "via": "uart::DRIVER.frames", "site": site("frames.give()")}),
        json!({"context": "stalled::DIRECTOR", "partition": null, "via": null, "site": site("notify(ARMED)")}),
    ];
    for (bit, setter) in setters.into_iter().enumerate() {
        assert_eq!(
            waiter["bits"][bit]["setter"],
            if traced { setter } else { Value::Null }
        );
    }
}

fn check_threads(threads: &Value) {
    for (name, entry) in ENTRIES {
        let thread = row(&threads["threads"], "name", name);
        let calls = column(&thread["backtrace"]["frames"], "function");
        assert!(calls.iter().any(|call| call.ends_with(entry)), "{thread}");
        assert_eq!(thread["backtrace"]["cut"], Value::Null, "{thread}");
        assert_eq!(thread["stack_size"], 768);
        assert!(
            (64..768).contains(&thread["stack_used"].as_u64().unwrap()),
            "{thread}"
        );
    }
    let owner = row(&threads["threads"], "name", "stalled::OWNER");
    assert_eq!(
        (&owner["base_priority"], &owner["priority"]),
        (&json!(2), &json!(4))
    );
    assert_eq!(owner["mutexes"], json!(["stalled::LOCK"]));
    let [cycle] = &threads["deadlocks"].as_array().unwrap()[..] else {
        panic!("{threads}")
    };
    assert_eq!(
        column(cycle, "thread"),
        ["stalled::RIVAL", "stalled::OWNER"]
    );
    holds(
        &column(cycle, "waits").join(" "),
        &[
            "to lock stalled::LOCK, held by stalled::OWNER",
            "for stalled::RIVAL to end",
        ],
    );
    let floater = row(&threads["threads"], "name", "stalled::FLOATER");
    assert_eq!(
        (&floater["state"], &floater["priority"]),
        (&json!("blocked"), &json!(2))
    );
    assert_eq!(floater["wait"]["reason"], "sleep");
    assert_eq!(
        row(
            &floater["backtrace"]["frames"],
            "function",
            "stalled::scale"
        )["source"],
        site("1800.secs()")
    );
}

fn check_timers_and_objects(timers: &Value, objects: &Value) {
    let mut names = column(&timers["timers"], "name");
    names.retain(|name| name != "stalled::DIRECTOR");
    assert_eq!(
        names,
        ["stalled::HEARTBEAT", "stalled::RETRY", "stalled::FLOATER"]
    );
    assert_eq!(
        row(&timers["timers"], "name", "stalled::HEARTBEAT")["period_ns"],
        2 * SECOND
    );

    let object = |name| row(&objects["objects"], "name", name);
    assert_eq!(
        object("stalled::GATE")["waiters"],
        json!(["stalled::STUCK"])
    );
    assert_eq!(
        object("stalled::SPARE")["level"],
        3,
        "it was never waited on"
    );
    assert_eq!(object("stalled::LOCK")["owner"], "stalled::OWNER");
    let frames = object("uart::DRIVER.frames");
    assert_eq!(
        (&frames["level"], &frames["capacity"]),
        (&json!(1), &json!(4))
    );
    assert_eq!(frames["binding"]["bit_name"], "FRAME_READY");
}

#[test]
fn one_binary_lists_every_core_and_configuration() {
    for (firmware, configuration) in configurations() {
        println!("{firmware:?}");
        let rig = Rig::start(&firmware);
        let probe = rig.board.probe().unwrap();
        let via = rig.probe(&probe);
        check_work(&rig, &via.settled(&["work", "--halt"]));
        check_bits(&via.settled(&["bits", "--halt"]), configuration.traced);
        check_threads(&via.settled(&["threads", "--backtrace", "--halt"]));
        check_timers_and_objects(
            &via.settled(&["timers", "--halt"]),
            &via.settled(&["objects", "--halt"]),
        );
        rig.assert_runs();
    }
}

#[test]
fn a_gdb_server_a_dump_and_a_raw_image_give_the_same_listings() {
    let rig = Rig::start(&stalled());
    check_work(&rig, &rig.stub().settled(&["work"]));
    rig.assert_runs();

    let (dump, raw) = (rig.file("unit.embd"), rig.file("ram.bin"));
    let ram = &rig.elf.ram()[0];
    let copy = format!(
        "dump binary memory {raw} {:#x} {:#x}",
        ram.start,
        ram.start + 0x8000
    );
    // With no `detach`, QEMU stays halted at the breakpoint.
    rig.gdb(
        &rig.board.gdb_address().to_string(),
        &["break one_round", "continue", &copy, "delete", "disconnect"],
    )
    .success();
    rig.stub().text(&["dump", "-o", &dump]);
    rig.stub()
        .run(&["dump", "-o", &dump])
        .refuses(&["exists", "--force"]);
    for listing in [
        &["work"][..],
        &["bits"],
        &["threads", "-b"],
        &["timers"],
        &["objects"],
    ] {
        assert_eq!(
            rig.via(&["--dump", &dump]).json(listing),
            rig.stub().json(listing)
        );
    }
    check_threads(&rig.via(&["--dump", &dump]).json(&["threads", "-b"]));
    check_work(&rig, &rig.via(&["--dump", &raw]).json(&["work"]));
    check_bits(&rig.via(&["--dump", &raw]).json(&["bits"]), true);
}

#[test]
fn a_probe_lists_a_running_target_without_touching_it() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    // A slow host would never get a whole listing in between two rounds.
    const END_ROUNDS: u32 = 3;
    rig.command(END_ROUNDS);
    check_work(&rig, &rig.probe(&probe).settled(&["work"]));
    assert!(probe.log().left_undisturbed(), "{:?}", probe.log());
    rig.probe(&probe).text(&["work", "--halt"]);
    let mut runs = probe.log().activity;
    runs.retain(|activity| matches!(activity, Activity::Halted | Activity::Resumed));
    assert_eq!(runs, [Activity::Halted, Activity::Resumed]);
}

#[test]
fn a_listing_during_which_the_kernel_moved_says_so() {
    /// Lets the firmware go round its loop between any two reads.
    struct Slow<'a>(&'a Rig);
    impl Memory for Slow<'_> {
        fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
            self.0.assert_runs();
            bytes.copy_from_slice(&self.0.board.read(address as u32, bytes.len()).unwrap());
            Ok(())
        }
    }
    let rig = Rig::start(&stalled());
    assert!(
        !Snapshot::read(&mut Slow(&rig), rig.elf.layout())
            .unwrap()
            .is_sound()
    );

    // Without an event count, nothing can prove that it stood still.
    let (untraced, _) = configurations()
        .into_iter()
        .find(|(_, c)| !c.traced)
        .unwrap();
    let rig = Rig::start(&untraced);
    let said = rig.probe(&rig.board.probe().unwrap()).run(&["work"]);
    holds(&said.errors, &["may mix several moments", "--halt"]);
}

#[test]
fn one_item_is_found_by_name_or_address() {
    let rig = Rig::start(&stalled());
    let state = |item: &str| {
        let found = rig.stub().settled(&["work", item]);
        (
            found["state"].as_str().unwrap().to_owned(),
            found["position"].as_u64(),
        )
    };
    assert_eq!(state("DRIVER.rx_work"), ("pending".into(), Some(2)));
    assert_eq!(
        state(&format!("{:#x}", rig.address("stalled::OPENER"))),
        ("pending".into(), Some(3))
    );
    assert_eq!(state("BLOCKER"), ("resubmitted".into(), None));
    assert_eq!(state("stalled::RETRY"), ("delayed".into(), None));
    assert_eq!(state("FAULTY"), ("idle".into(), None));
    rig.stub()
        .run(&["work", "flush"])
        .refuses(&["fits several", "ports[0]", "ports[1]"]);
    rig.stub()
        .run(&["work", "GATE"])
        .refuses(&["no work item called"]);
    rig.stub()
        .run(&["work", "0x40000000"])
        .refuses(&["no work item called"]);
}

#[test]
fn a_thousand_items_are_read_in_few_round_trips() {
    let rig = Rig::start(&Firmware::new("crowded"));
    let expected: Vec<_> = (0..1000)
        .map(|step| format!("crowded::ITEMS[{}]", step * 337 % 1000))
        .collect();
    rig.set_up("gdb");
    let said = rig.gdb(
        &rig.board.gdb_address().to_string(),
        &[
            "set debug remote 1",
            "emb work --json",
            "set debug remote 0",
            "detach",
        ],
    );
    assert_eq!(pending(&said.listings()[0], "emb::SYSTEM_QUEUE"), expected);
    let packets = said.errors.matches("Sending packet").count();
    assert!((1..100).contains(&packets), "{packets} packets");

    let probe = rig.board.probe().unwrap();
    assert_eq!(
        pending(
            &rig.probe(&probe).json(&["work", "--halt"]),
            "emb::SYSTEM_QUEUE"
        ),
        expected
    );
    // At a millisecond each, attaching included.
    assert!(probe.log().round_trips < 500, "{}", probe.log().round_trips);
}

#[test]
fn ctrl_c_during_a_dump_leaves_the_target_running_and_no_file() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    probe
        .inject(Fault::Delay(Duration::from_millis(5)))
        .unwrap();
    let mut dump = rig
        .probe(&probe)
        .spawn(&["dump", "-o", &rig.file("unit.embd")]);
    wait_for("the halt", || {
        Ok(probe
            .log()
            .activity
            .contains(&Activity::Halted)
            .then_some(()))
    })
    .unwrap();
    Said::by(patient("sh").args(["-c", &format!("kill -INT {}", dump.0.id())])).success();
    assert!(!dump.0.wait().unwrap().success());
    rig.assert_runs();
    assert!(!std::fs::exists(rig.file("unit.embd")).unwrap());
}

#[test]
fn what_a_reset_left_in_ram_is_not_shown_as_the_present() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    probe.inject(Fault::StaleBlock).unwrap();
    holds(
        &rig.probe(&probe).run(&["work"]).errors,
        &["what the last boot left"],
    );
}

#[test]
fn a_clock_that_runs_during_halts_is_said_to_be_in_the_ages() {
    /// A halted core whose counter moves by this much at each read.
    struct Halted<'a>(&'a Rig, u32);
    impl Memory for Halted<'_> {
        fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
            const COUNTER: u32 = 0x4002_8018;
            let Self(Rig { board, .. }, step) = *self;
            if address == u64::from(COUNTER) {
                let later = board.read_word(COUNTER).unwrap().wrapping_add(step);
                board.write(COUNTER, &later.to_le_bytes()).unwrap();
            }
            bytes.copy_from_slice(&board.read(address as u32, bytes.len()).unwrap());
            Ok(())
        }
    }
    impl Debuggee for Halted<'_> {
        fn registers(&mut self) -> anyhow::Result<Option<Registers>> {
            Ok(Some(Registers::default()))
        }
    }
    let rig = Rig::halted();
    let [frozen, running] = [0, 1000].map(|step| {
        run_typed(
            &["work".into()],
            Typist::Owner,
            &rig.elf,
            &mut Halted(&rig, step),
        )
        .unwrap()
    });
    assert!(!frozen.contains("earlier halt"), "{frozen}");
    holds(&running, &["age >=", "include any earlier halt"]);
}
