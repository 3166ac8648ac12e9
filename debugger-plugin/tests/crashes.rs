//! Explaining a stuck queue and a crash, and reading the flight recorder.

use emb_board::{Firmware, wait_for};
use emb_decoder::capture::Reader;
use emb_decoder::symbols::Symbols;
use serde_json::Value;

use crate::rig::*;

const BUS_FAULT: u32 = 1;
const PANIC: u32 = 2;

/// Lists until the firmware has crashed, and has finished recording that.
fn await_crash(via: &Via<'_>, words: &[&str]) -> Value {
    let mut before = Value::Null;
    wait_for("the crash", || {
        let crash = via.json(words);
        let is_final =
            crash["crashed"] == true && std::mem::replace(&mut before, crash.clone()) == crash;
        Ok(is_final.then_some(crash))
    })
    .unwrap()
}

fn check_crash(rig: &Rig, crash: &Value, site: &str, traced: bool) {
    assert_eq!(crash["site"], site, "{crash}");
    assert_eq!(
        (&crash["thread"], &crash["item"]),
        (&"stalled::FAST".into(), &"stalled::FAULTY".into())
    );
    holds(
        &column(&crash["backtrace"]["frames"], "function").join(" "),
        &["stalled::obey", "WorkQueue::serve"],
    );
    assert_eq!(pending(crash, "stalled::FAST"), ["stalled::PING"]);
    assert_eq!(pending(crash, "stalled::STUCK"), rig.submitted());
    let events = crash["events"].as_array().unwrap().iter();
    let events: Vec<_> = events
        .map(|event| format!("{} {}", event["event"], event["item"]))
        .collect();
    let expected = [
        r#""work_submit" "stalled::FAULTY""#,
        r#""work_submit" "stalled::PING""#,
        r#""work_start" "stalled::FAULTY""#,
    ];
    match traced {
        true => holds(&events.join("\n"), &expected),
        false => assert!(events.is_empty()),
    }
}

#[test]
fn a_fault_is_told_on_every_core_and_configuration() {
    for (firmware, configuration) in configurations() {
        println!("{firmware:?}");
        let rig = Rig::start(&firmware);
        rig.command(BUS_FAULT);
        let probe = rig.board.probe().unwrap();
        let crash = await_crash(&rig.probe(&probe), &["crash"]);
        assert!(probe.log().left_undisturbed());
        assert_eq!(crash["cause"], "hard_fault");
        check_crash(
            &rig,
            &crash,
            &line("stalled", "read_volatile"),
            configuration.traced,
        );
        if configuration.machine != emb_board::Machine::Microbit {
            assert_eq!(crash["registers"]["bfar"], 0xdead_bee0_u32);
            holds(
                crash["reasons"][0].as_str().unwrap(),
                &["0xdeadbee0", "PRECISERR"],
            );
        }
    }
}

#[test]
fn a_panic_is_told_from_the_board_from_a_dump_after_a_reset_and_from_an_upload() {
    let rig = Rig::start(&stalled());
    assert_eq!(rig.stub().text(&["crash"]), "no crash is recorded\n");
    rig.command(PANIC);
    let site = line("stalled", "assert!(command");
    let crash = await_crash(&rig.stub(), &["crash"]);
    check_crash(&rig, &crash, &site, true);
    // The firmware's escape sequence stays text.
    let headline = format!("panic at {site}: command 2 \\u{{1b}}[2Jis unknown\n");
    holds(
        &rig.stub().text(&["crash"]),
        &[
            &headline,
            "in stalled::FAST, running stalled::FAULTY",
            "backtrace:",
            "registers:",
            "last events:",
        ],
    );

    holds(&rig.stub().run(&["work"]).errors, &["has crashed"]);

    let (dump, record) = (rig.file("unit.embd"), rig.file("record.bin"));
    rig.stub().text(&["dump", "-o", &dump]);
    rig.board.reset().unwrap();
    rig.board.wait_for_output("ready\nsubmitted").unwrap();
    check_crash(
        &rig,
        &rig.via(&["--dump", &dump]).json(&["crash"]),
        &site,
        true,
    );
    let after = rig.stub().json(&["crash"]);
    check_crash(&rig, &after, &site, true);
    holds(after["notes"][0].as_str().unwrap(), &["started again"]);

    rig.stub().text(&["crash", "-o", &record]);
    let mut upload = rig.via(&["--record", &record]);
    check_crash(&rig, &upload.json(&["crash"]), &site, true);

    let (releases, other) = (rig.file("releases"), rig.file("releases/v2/firmware"));
    std::fs::create_dir_all(rig.file("releases/v2")).unwrap();
    std::fs::copy(Firmware::new("crowded").build().unwrap().elf, &other).unwrap();
    std::fs::write(rig.file("releases/notes.txt"), "two releases").unwrap();
    let build = format!("{:08x}", rig.elf.build_id().unwrap());
    upload.elf = &other;
    upload
        .run(&["crash"])
        .refuses(&[&format!("build {build} crashed"), "pass that ELF"]);
    upload.elf = &releases;
    upload
        .run(&["crash"])
        .refuses(&["1 other emb ELF file", &build]);
    std::fs::create_dir(rig.file("releases/v1")).unwrap();
    std::fs::copy(rig.elf_path(), rig.file("releases/v1/firmware")).unwrap();
    check_crash(&rig, &upload.json(&["crash"]), &site, true);

    let whole = std::fs::read(&record).unwrap();
    std::fs::write(&record, &whole[..100]).unwrap();
    upload.run(&["crash"]).refuses(&["ends after 100 of"]);
}

#[test]
fn a_fault_with_no_record_is_told_from_the_core() {
    let rig = Rig::start(&Firmware::new("crowded"));
    rig.command(BUS_FAULT);
    let probe = rig.board.probe().unwrap();
    let live = await_crash(&rig.probe(&probe), &["crash", "--halt"]);
    holds(
        &rig.probe(&probe).run(&["crash"]).errors,
        &["fault_handlers", "--halt"],
    );
    let dump = rig.file("unit.embd");
    rig.probe(&probe).text(&["dump", "-o", &dump]);
    for crash in [live, rig.via(&["--dump", &dump]).json(&["crash"])] {
        assert_eq!(crash["site"], line("crowded", "read_volatile"), "{crash}");
        assert_eq!(
            (&crash["cause"], &crash["item"]),
            (&"hard_fault".into(), &"crowded::FILLER".into())
        );
        assert_eq!(crash["registers"]["bfar"], 0xdead_bee0_u32);
        assert_eq!(pending(&crash, "emb::SYSTEM_QUEUE").len(), 1000);
        assert_eq!(crash["events"].as_array().unwrap().len(), 20);
    }
}

#[test]
fn the_flight_recorder_ends_at_the_breakpoint_and_saves_as_a_capture() {
    let rig = Rig::start(&stalled());
    rig.set_up("gdb");
    let capture = rig.file("last.embt");
    let save = format!("emb trace -o {capture}");
    // By then the trace ring has long been full, as no host reads it.
    let commands = [
        "break stalled::ping",
        "ignore 1 100",
        "continue",
        "emb trace --json",
        &save,
        &save,
        "detach",
    ];
    let said = rig.gdb(&rig.board.gdb_address().to_string(), &commands);
    let events = said.listings()[0]["events"].as_array().unwrap().clone();
    let [.., submit, start] = &events
        .iter()
        .filter(|event| event["item"].is_string())
        .collect::<Vec<_>>()[..]
    else {
        panic!("{events:?}");
    };
    assert_eq!(
        (&submit["event"], &submit["context"]),
        (&"work_submit".into(), &"stalled::DIRECTOR".into())
    );
    assert_eq!(
        (&start["event"], &start["item"]),
        (&"work_start".into(), &"stalled::PING".into())
    );
    assert_eq!(events.last(), Some(*start));
    holds(&said.errors, &["--force"]);

    let mut reader = Reader::open(capture.as_ref(), None).unwrap();
    let session = reader.read_all(&mut ()).unwrap();
    let model = session.model();
    let health = model.health();
    assert!(
        health.events > 20 && (health.lost, health.damaged_bytes) == (0, 0),
        "{health:?}"
    );
    assert!(
        model
            .items()
            .of_all_builds()
            .any(|(_, item)| &*item.name == "uart::DRIVER.rx_work")
    );

    let server = rig.stub().serve();
    let said = rig.gdb(
        &server.address,
        &[&format!("monitor {save} --force"), "detach"],
    );
    holds(&said.all(), &["opens no files"]);
}

#[test]
fn the_blocked_queue_scenario_is_explained_by_one_command() {
    let rig = Rig::with(&Firmware::new("blocked-queue"), |qemu| qemu);
    let stuck =
        || {
            Ok(Some(rig.stub().run(&["work"]).output)
                .filter(|work| work.contains("2 items behind it")))
        };
    let work = wait_for("the queue to stick", stuck).unwrap();
    holds(
        &work,
        &[
            "running",
            "blocked at ",
            "blocked_queue.rs:",
            "waits on semaphore",
            "no timeout",
            "blocked_queue::WAKE_RADIO, below, supplied that before",
            "stuck for good",
        ],
    );
}

#[test]
fn the_crash_scenario_is_told_with_no_host_attached_beforehand() {
    let rig = Rig::with(&Firmware::new("crash"), |qemu| qemu);
    let record = rig
        .elf
        .symbol_address(emb_trace_format::crash::SYMBOL)
        .unwrap() as u32;
    wait_for("the crash", || {
        Ok((rig.board.read_word(record)? != 0).then_some(()))
    })
    .unwrap();
    let crash = await_crash(&rig.probe(&rig.board.probe().unwrap()), &["crash"]);
    holds(crash["site"].as_str().unwrap(), &["src/crash.rs:"]);
    assert_eq!(crash["backtrace"]["frames"][0]["source"], crash["site"]);
    assert_eq!(pending(&crash, crash["thread"].as_str().unwrap()).len(), 2);
    let mut starts = crash["events"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["event"] == "work_start");
    assert_eq!(starts.next_back().unwrap()["item"], crash["item"]);
}
