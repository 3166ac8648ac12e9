//! Files of version 1, which every later release must still read.
//!
//! They are `stalled` on the microbit, tiny and traced, after a panic: its ELF with the debug
//! information reduced to call frames, a dump, and a raw image of RAM. Never regenerate them.

use emb_board::repository;

use crate::rig::*;

fn fixture(extension: &str) -> String {
    let path = repository()
        .join("debugger-plugin/tests/fixtures/version-1")
        .with_extension(extension);
    path.to_str().unwrap().into()
}

#[test]
fn a_version_1_descriptor_and_dump_are_read() {
    let elf = fixture("elf");
    for memory in ["embd", "ram"] {
        let via = Via::new(&elf, &["--dump", &fixture(memory)]);
        let work = via.json(&["work"]);
        let stuck = pending(&work, "stalled::STUCK");
        assert_eq!((stuck.len(), &*stuck[2]), (4, "stalled::OPENER"));
        assert_eq!(column(&work["delayed"], "item"), ["stalled::RETRY"]);
        assert_eq!(
            row(&work["queues"], "name", "stalled::FAST")["running"],
            "stalled::FAULTY"
        );
        holds(
            &via.text(&["bits"]),
            &[
                "stalled::WAITER",
                "ARMED",
                "set by stalled::DIRECTOR at src/bin/stalled.rs:",
            ],
        );
        holds(
            &via.text(&["threads", "RIVAL"]),
            &["stalled::rival", "deadlock:", "held by stalled::OWNER"],
        );
        holds(&via.text(&["timers"]), &["stalled::HEARTBEAT", "2.00 s"]);
        holds(
            &via.text(&["crash"]),
            &[
                "panic at src/bin/stalled.rs:",
                "command 2",
                "work_start",
                "stalled::FAULTY",
            ],
        );
    }
}

#[test]
fn saving_never_replaces_an_input_or_spoils_an_earlier_file() {
    let directory = tempfile::tempdir().unwrap();
    let [elf, dump, old] = ["elf", "embd", "embd"].map(fixture);
    let [elf, dump, old] =
        [(elf, "a.elf"), (dump, "a.embd"), (old, "old.embd")].map(|(from, to)| {
            let to = directory.path().join(to);
            std::fs::copy(from, &to).unwrap();
            to.to_str().unwrap().to_owned()
        });
    let via = Via::new(&elf, &["--dump", &dump]);
    for (command, input) in [("dump", &elf), ("dump", &dump), ("trace", &elf)] {
        (via.run(&[command, "-o", input, "--force"])).refuses(&["is an input"]);
    }
    let of_nothing = Via::new(&elf, &["--dump", &elf]);
    (of_nothing.run(&["dump", "-o", &old, "--force"])).refuses(&["is an ELF file"]);
    assert_eq!(std::fs::read(old).unwrap(), std::fs::read(dump).unwrap());
    assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 3);
}
