//! The `emb` commands in real GDB and real LLDB.

use std::process::Command;

use crate::rig::*;

const LISTINGS: [&str; 7] = [
    "work", "bits", "threads", "timers", "objects", "trace", "crash",
];

#[test]
fn gdb_lists_what_the_firmware_submitted_and_changes_nothing() {
    let rig = Rig::start(&stalled());
    rig.set_up("gdb");
    rig.set_up("gdb");
    let init = std::fs::read_to_string(rig.file(".gdbinit")).unwrap();
    assert_eq!(init.lines().count(), 1, "{init}");

    let listings = LISTINGS.map(|listing| format!("emb {listing}"));
    let mut commands = vec![
        "break one_round",
        "continue",
        "set debug remote 1",
        "emb work --json",
    ];
    commands.extend(listings.iter().map(String::as_str));
    commands.extend(["emb threads -b", "set debug remote 0", "detach"]);
    let said = rig.gdb(&rig.board.gdb_address().to_string(), &commands);
    assert_eq!(
        pending(&said.listings()[0], "stalled::STUCK"),
        rig.submitted()
    );
    let blocked = format!(
        "blocked at {}: waits on semaphore stalled::GATE",
        line("stalled", "GATE.take")
    );
    holds(
        &said.output,
        &[
            "stalled::STUCK: priority 5, 4 pending",
            "running",
            "stalled::BLOCKER",
            &blocked,
            "delayed:",
        ],
    );
    holds(
        &said.output,
        &["* stalled::DIRECTOR", "one_round", "stalled::director"],
    );

    let sent: Vec<_> = said.errors.split("Sending packet: $").skip(1).collect();
    assert!(!sent.is_empty());
    let writes: Vec<_> = sent
        .iter()
        .filter(|packet| !packet.starts_with(['m', 'g', 'p']))
        .collect();
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn gdb_has_help_and_completion_and_explains_mistakes() {
    let rig = Rig::start(&stalled());
    rig.set_up("gdb");
    let commands = [
        "help emb",
        "help emb threads",
        "complete emb ti",
        "complete emb threads --b",
        "emb wrok",
        "emb work --jsno",
        "detach",
        "emb work",
    ];
    let said = rig.gdb(&rig.board.gdb_address().to_string(), &commands);
    for listing in LISTINGS {
        holds(&said.output, &[&format!("emb {listing} -- ")]);
    }
    holds(
        &said.output,
        &[
            "Usage: emb threads",
            "\nemb timers\n",
            "emb threads --backtrace\n",
        ],
    );
    holds(
        &said.errors,
        &[
            "there is no `emb wrok`",
            "--jsno",
            "--json",
            "no target is connected",
        ],
    );
    assert!(!said.errors.contains("Python"), "{}", said.errors);
}

/// Debian's LLDB looks for its own Python package in the wrong place.
fn lldb(rig: &Rig) -> Command {
    let program = std::fs::canonicalize("/usr/bin/lldb").unwrap();
    let libraries = std::fs::read_dir(program.parent().unwrap().with_file_name("lib")).unwrap();
    let packages = libraries.map(|entry| entry.unwrap().path().join("dist-packages"));
    let mut lldb = patient(program);
    lldb.env(
        "PYTHONPATH",
        std::env::join_paths(packages.filter(|path| path.is_dir())).unwrap(),
    );
    lldb.env("PATH", "/usr/bin:/bin")
        .env("HOME", rig.board.directory());
    lldb.args(["--batch", rig.elf_path()]);
    lldb
}

#[test]
fn lldb_lists_what_the_firmware_submitted() {
    // LLDB cannot connect to a running QEMU, which opens with a stop reply.
    let rig = Rig::halted();
    rig.set_up("lldb");
    let connect = format!("gdb-remote {}", rig.board.gdb_address());
    let completion = "script m = lldb.SBStringList(); lldb.debugger.GetCommandInterpreter().HandleCompletion('emb ob', 6, 0, -1, m); print('completed', list(m)[1:])";
    let commands = [
        &connect,
        "emb work --json",
        "emb threads DIRECTOR",
        "help emb",
        completion,
    ];
    let said = Said::by(lldb(&rig).args(commands.iter().flat_map(|command| ["-o", command])));
    holds(&said.all(), &["{\"queues\""]);
    assert_eq!(
        pending(&said.listings()[0], "stalled::STUCK"),
        rig.submitted()
    );
    holds(
        &said.output,
        &[
            "* stalled::DIRECTOR",
            "one_round",
            "stalled::director",
            "Running, pending and delayed work",
            "completed ['objects']",
        ],
    );
}

#[test]
fn lldb_unwinds_the_kernels_threads_through_our_server() {
    let rig = Rig::start(&stalled());
    let server = rig.stub().serve();
    let connect = format!("gdb-remote {}", server.address);
    let commands = [
        &connect,
        "breakpoint set -n one_round",
        "continue",
        "thread backtrace all",
        "process detach",
    ];
    let said = Said::by(lldb(&rig).args(commands.iter().flat_map(|command| ["-o", command])));
    for function in ["one_round", "waiter", "floater", "owner", "rival"] {
        holds(&said.all(), &["thread backtrace all", function]);
    }
}
