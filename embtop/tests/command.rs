//! The binary without a terminal.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use emb_decoder::capture::{Piece, Reader};
use tempfile::TempDir;

use crate::support::{command, outcome, report};

fn run(directory: &TempDir, arguments: &str) -> (i32, String, String) {
    outcome(&mut command(directory.path(), arguments))
}

fn files(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn the_demo_records_for_a_duration_and_the_capture_replays_the_same() {
    let directory = TempDir::new().unwrap();
    let (status, summary, warnings) = run(
        &directory,
        "--demo --headless --duration 2s --record a.embt",
    );
    assert_eq!((status, warnings.as_str()), (0, ""));
    assert!(
        summary.contains("simulated") && summary.contains("uart::DRIVER.rx_work"),
        "{summary}"
    );
    let recorded = report(&directory.path().join("a.embt"));
    assert_eq!(
        (recorded.covered_ns, recorded.unverified),
        (2_000_000_000, 0)
    );
    assert_eq!((recorded.lost, recorded.damaged_bytes), (0, 0));

    let (status, replayed, _) = run(&directory, "a.embt --headless --record copy.embt");
    assert_eq!((status, replayed.as_str()), (0, summary.as_str()));
    let copy = fs::File::open(directory.path().join("copy.embt")).unwrap();
    let (status, piped, _) = outcome(command(directory.path(), "- --headless").stdin(copy));
    assert_eq!((status, piped), (0, summary));
}

#[test]
fn raw_bytes_replay_with_numbers_for_names() {
    let directory = TempDir::new().unwrap();
    run(
        &directory,
        "--demo --headless --duration 1s --record a.embt",
    );
    let (mut reader, mut raw) = (
        Reader::open(&directory.path().join("a.embt"), None).unwrap(),
        Vec::new(),
    );
    while let Some(piece) = reader.next_piece(usize::MAX).unwrap() {
        if let Piece::Trace(bytes) = piece {
            raw.extend(bytes);
        }
    }
    fs::write(directory.path().join("raw.bin"), raw).unwrap();
    let (status, summary, _) = run(&directory, "raw.bin --headless");
    assert!(
        status == 0 && summary.contains("#0x") && !summary.contains("uart::"),
        "{summary}"
    );
}

#[test]
fn bad_input_gets_a_cause_a_next_step_and_status_2() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("empty.embt"), "").unwrap();
    fs::write(
        directory.path().join("notes.txt"),
        "no trace here\n".repeat(200),
    )
    .unwrap();
    fs::write(directory.path().join("app.hex"), ":020000040000FA\n").unwrap();
    let not_firmware = format!("{} --chip Cortex-M3", env!("CARGO_BIN_EXE_embtop"));
    for (arguments, cause, next_step) in [
        ("missing.embt", "cannot read missing.embt", "pass a file"),
        (
            "missing.elf --chip Cortex-M3",
            "cannot read missing.elf",
            "check the path",
        ),
        ("app.hex --chip Cortex-M3", "Intel HEX", "pass the file"),
        (
            &not_firmware,
            "not linked Cortex-M firmware",
            "target/thumb",
        ),
        (
            "--chip Cortex-M3",
            "needs the firmware's ELF",
            "embtop FIRMWARE.elf",
        ),
        ("empty.embt", "is empty", "record again"),
        (
            "notes.txt --record out.embt",
            "not a trace",
            "embtop --record",
        ),
        ("- --headless", "standard input is empty", "record again"),
        ("--headless", "nothing to show", "--demo"),
        ("--demo slow", "no scenario named", "slow-handler"),
        ("--demo", "not a terminal", "--headless"),
        ("--demo --duration 5", "not a time", "500us"),
        (
            "--demo --headless --record notes.txt",
            "already exists",
            "--force",
        ),
        (
            "--demo --headless --record no/a.embt",
            "cannot create",
            "directory",
        ),
        (
            "notes.txt --headless --record notes.txt --force",
            "is being read",
            "another name",
        ),
        (
            "--demo --headless --trigger --save-dir no",
            "not a directory",
            "create it",
        ),
        (
            "--demo --headless --budgets no.toml",
            "no.toml",
            "budget file",
        ),
    ] {
        let (status, output, error) = run(&directory, arguments);
        assert_eq!((status, output.as_str()), (2, ""), "{arguments}: {error}");
        assert!(
            error.contains(cause) && error.contains(next_step),
            "{arguments}: {error}"
        );
    }
    assert_eq!(
        files(directory.path()),
        ["app.hex", "empty.embt", "notes.txt"]
    );
    assert_eq!(
        fs::metadata(directory.path().join("notes.txt"))
            .unwrap()
            .len(),
        2800
    );
}

#[test]
fn a_chip_in_the_environment_does_not_turn_a_capture_into_firmware() {
    let directory = TempDir::new().unwrap();
    for arguments in [
        "--demo --headless --duration 300ms --record a.embt",
        "a.embt --headless",
    ] {
        let (status, _, error) =
            outcome(command(directory.path(), arguments).env("PROBE_RS_CHIP", "nRF52840_xxAA"));
        assert_eq!(status, 0, "{error}");
    }
}

#[test]
fn a_killed_recording_is_valid() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("a.embt");
    let mut child = command(directory.path(), "--demo --headless --record a.embt")
        .spawn()
        .unwrap();
    let is_long = || {
        Ok(fs::metadata(&path)
            .is_ok_and(|file| file.len() > 50_000)
            .then_some(()))
    };
    let waited = emb_board::wait_for("a recording", is_long);
    child.kill().unwrap();
    child.wait().unwrap();
    waited.unwrap();
    let recorded = report(&path);
    assert!(recorded.events > 1000);
    assert_eq!((recorded.lost, recorded.damaged_bytes), (0, 0));
}

#[test]
fn a_full_disk_ends_a_headless_recording_with_status_2() {
    let directory = TempDir::new().unwrap();
    // With the signal ignored, a write past the limit fails as on a full disk.
    let script = "trap '' XFSZ; ulimit -f 40; exec \"$0\" --demo --headless --record a.embt";
    let mut shell = std::process::Command::new("sh");
    let (status, _, error) =
        outcome(
            shell
                .current_dir(&directory)
                .args(["-c", script, env!("CARGO_BIN_EXE_embtop")]),
        );
    assert!(
        status == 2 && error.contains("cannot write a.embt"),
        "{error}"
    );
    assert!(report(&directory.path().join("a.embt")).events > 100);
}

#[test]
fn log_mode_prints_logs_and_fails_on_a_fault() {
    let directory = TempDir::new().unwrap();
    run(
        &directory,
        "--demo --headless --duration 1200ms --record a.embt",
    );
    let (status, logs, _) = run(&directory, "a.embt --log");
    assert_eq!(status, 0);
    assert!(
        logs.trim_start()
            .starts_with("0.000000 INFO  listening on UART0  (kernel/scenarios/src/uart.rs:"),
        "{logs}"
    );
    assert_eq!(logs.matches("chunks received").count(), 2);

    let (status, _, error) = run(&directory, "--demo crash --log");
    assert!(
        status == 1 && error.contains("The kernel stopped: panic in crash::"),
        "{error}"
    );
}

#[test]
fn a_closed_pipe_ends_log_mode_quietly() {
    let directory = TempDir::new().unwrap();
    let mut command = command(directory.path(), "--demo --log --headless");
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(0), &b""[..])
    );
}

#[test]
fn the_trigger_saves_once_for_a_breach_or_a_fault_and_never_otherwise() {
    let saved = |arguments: &str| {
        let directory = TempDir::new().unwrap();
        let (status, _, news) = run(
            &directory,
            &format!("--headless --trigger --duration 2s --demo {arguments}"),
        );
        assert_eq!(status, 0, "{news}");
        let names = files(directory.path());
        assert!(names.iter().all(|name| news.contains(name)), "{news}");
        let reports: Vec<_> = names
            .iter()
            .map(|name| report(&directory.path().join(name)))
            .collect();
        (names, reports)
    };
    assert!(saved("slow-handler --max-latency 20ms").0.is_empty());

    let (names, reports) = saved("slow-handler --max-latency 5ms");
    assert_eq!(names, ["embtop-breach-1.embt"]);
    assert!(
        reports[0]
            .queues
            .iter()
            .any(|queue| queue.work.latency_ns.max > Some(5_000_000))
    );

    // Its items never start, so no sample shows the breach.
    assert_eq!(
        saved("blocked-queue --max-latency 1s").0[0],
        "embtop-breach-1.embt"
    );
    assert_eq!(saved("crash").0, ["embtop-fault-1.embt"]);
}
