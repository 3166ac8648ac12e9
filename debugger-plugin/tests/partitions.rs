//! The `partitions` scenario, whose objects the kernel knows only by their twins.

use emb_board::{Firmware, repository};
use emb_decoder::elf::Elf;
use emb_decoder::symbols::Symbols;
use serde_json::json;

use crate::rig::*;

fn line_in(workspace: &str, file: &str, text: &str) -> String {
    let source = std::fs::read_to_string(repository().join(workspace).join(file)).unwrap();
    let index = source.lines().position(|line| line.contains(text));
    format!("{file}:{}", index.expect(text) + 1)
}

fn line_of(text: &str) -> String {
    line_in(
        "tests/isolation/firmware",
        "src/bin/partitions/main.rs",
        text,
    )
}

/// Boots the board under GDB, through the probe, and runs `commands` at the `count`th time at `place`.
fn at(place: &str, count: u32, commands: &[&str]) -> (Rig, Said) {
    let rig = Rig::with(&Firmware::partitioned("partitions"), |qemu| qemu);
    let probe = rig.board.probe().unwrap();
    let server = rig.probe(&probe).serve();
    let (set, skip) = (format!("break {place}"), format!("ignore 1 {}", count - 1));
    let arrive = ["monitor reset halt", &set, &skip, "continue", "delete"];
    let said = rig.gdb(
        &server.address,
        &[&arrive, commands, &["disconnect"]].concat(),
    );
    holds(&said.output, &["Breakpoint 1,"]);
    (rig, said)
}

#[test]
fn the_listings_show_a_partition_on_its_way_to_a_second_fault() {
    let commands = [
        "monitor emb partitions --json",
        "monitor emb work --json",
        "monitor emb work ADC.filter --json",
        "monitor emb budgets --json",
        "monitor emb partitions",
        "monitor emb work SAMPLER",
        "monitor emb objects",
    ];
    let (rig, said) = at("partitions::sensor::calibrate", 2, &commands);
    let [partitions, work, filter, budgets] = &said.listings()[..] else {
        panic!("{}", said.all())
    };
    let counts = |name| {
        let row = row(&partitions["partitions"], "name", name);
        json!([row["state"], row["faults"], row["restarts"], row["denials"]])
    };
    assert_eq!(counts("system::SENSOR"), json!(["running", 1, 1, 0]));
    assert_eq!(counts("system::CONTROL"), json!(["running", 0, 0, 0]));
    // One send in each flood, which are 0.5 s apart; and one stale handle, after the restart.
    assert_eq!(counts("system::NETWORK"), json!(["running", 0, 0, 3]));
    assert_eq!(counts("system::LOGGER"), json!(["running", 0, 0, 1]));
    holds(
        &said.all(),
        &[
            "last fault: memory access in sensor::QUEUE, touching control::GAIN, in sensor::calibrate",
            &line_of("GAIN.store"),
            "sensor::SAMPLER at",
            "sensor::sample",
            "control::SETPOINTS",
            "0/2",
        ],
    );

    assert_eq!(pending(work, "sensor::QUEUE"), ["sensor::ADC.filter"]);
    let adc = rig.elf.statics().find(|(name, _)| *name == "sensor::ADC");
    assert!(
        adc.unwrap()
            .1
            .contains(&filter["address"].as_u64().unwrap())
    );
    assert_eq!(filter["state"], "pending");

    let network = row(&budgets["threads"], "name", "network::QUEUE");
    let limit = ["policy", "capacity_ns", "period_ns"].map(|key| &network["budget"][key]);
    assert_eq!(json!(limit), json!(["suspend", 4_000_000, 10_000_000]));
    assert!(network["overruns"].as_u64() >= Some(3));
}

#[test]
fn bits_names_the_partition_of_a_setter_and_gdb_unwinds_through_system_calls() {
    // The handler's first call sets the bit, and its second finds it pending.
    let commands = [
        "thread apply all bt",
        "break emb_serve",
        "continue",
        "continue",
        "monitor emb threads sensor::QUEUE",
        "monitor emb bits",
    ];
    let (_, said) = at("partitions::sensor::filter", 1, &commands);
    for (thread, partition, entry, waits) in [
        ("control::LOOP", "CONTROL", "control::run", "cx.next_period"),
        ("network::RADIO", "NETWORK", "network::listen", "cx.sleep"),
    ] {
        let calls = crate::server::about(&said.output, thread);
        holds(calls, &[partition, "emb_trap", entry, &line_of(waits)]);
    }
    let calls = &said.output;
    assert!(
        !calls.contains("corrupt stack") && !calls.contains("?? ()"),
        "{calls}"
    );
    let listings = said.all();
    holds(
        &listings,
        &["* sensor::QUEUE", "emb_serve", "emb_trap", "sensor::filter"],
    );
    let set = "set by sensor::ADC.filter in system::SENSOR at";
    holds(
        &listings,
        &[
            "control::LOOP: pending",
            "READING",
            set,
            &line_of(".notify("),
        ],
    );
}

#[test]
fn a_partition_in_the_middle_of_its_restart_has_no_threads_and_breaks_no_list() {
    let after_the_resets = line_in("kernel", "src/partition/restart.rs", "self.fill_table()");
    let (_, said) = at(&after_the_resets, 1, &["monitor emb partitions --json"]);
    let listing = &said.listings()[0];
    let sensor = row(&listing["partitions"], "name", "system::SENSOR");
    assert_eq!(
        json!([sensor["state"], sensor["threads"]]),
        json!(["stopped", []])
    );
    assert_eq!(sensor["last_fault"]["touched"], "control::GAIN");
    assert!(
        !listing["notes"].to_string().contains("broken"),
        "{listing}"
    );
}

#[test]
fn a_server_that_the_mpu_keeps_out_is_named_as_the_cause() {
    let rig = Rig::with(&Firmware::partitioned("partitions"), |qemu| qemu.paused());
    let commands = ["break partitions::sensor::set_up", "continue", "disconnect"];
    (rig.gdb(&rig.board.gdb_address().to_string(), &commands)).success();
    rig.stub()
        .run(&["threads"])
        .refuses(&["QEMU's stub", "privileged code"]);
}

#[test]
fn a_probe_halts_it_anywhere_without_harm() {
    let rig = Rig::with(&Firmware::partitioned("partitions"), |qemu| qemu);
    let probe = rig.board.probe().unwrap();
    let via = rig.probe(&probe);
    emb_board::wait_for("a restart", || {
        let run = via.run(&["partitions", "--halt", "--json"]);
        let listings = run.listings();
        let restarted = |it: &serde_json::Value| it["partitions"][3]["restarts"].as_u64() > Some(0);
        Ok(listings.first().is_some_and(restarted).then_some(()))
    })
    .unwrap();
    // The probe cannot read this board's counter, which must not make the timer seem long overdue.
    let timers = via.json(&["timers", "--halt"]);
    let dues = timers["timers"].as_array().unwrap().iter();
    let earliest = dues.filter_map(|timer| timer["due_in_ns"].as_i64()).min();
    assert!(earliest > Some(-100_000_000), "{timers}");
    assert!(!timers["notes"].to_string().contains("crashed"), "{timers}");
}

#[test]
fn a_number_from_a_partition_is_named_only_if_it_is_what_it_claims() {
    let image = Firmware::partitioned("partitions").build().unwrap();
    let elf = Elf::open(&image.elf).unwrap();
    let readings = elf.statics().find(|(name, _)| *name == "sensor::READINGS");
    let declared = readings.unwrap().1.start;
    let twin = elf.kept_address(declared);
    let name = |address| elf.variable(address as u32);
    assert_eq!(elf.object_at(twin).as_deref(), Some("sensor::READINGS"));
    assert_eq!(name(declared).as_deref(), Some("sensor::READINGS"));
    assert_ne!(name(twin), name(declared));
    assert_eq!([0, 1, 2, 0x4000_0000].map(name), [None, None, None, None]);
    // The firmware has no labels, so no constant may pass for one.
    assert_eq!((0..20_000).find_map(|id| elf.label_text(id)), None);
}
