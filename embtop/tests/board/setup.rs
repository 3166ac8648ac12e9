//! A set-up that is wrong gets a cause, a next step and exit status 2; `--doctor` finds it too.

use std::process::Command;
use std::time::Duration;

use emb_board::{Fault, Firmware, Order, Puppet};
use emb_decoder::elf::Elf;
use emb_decoder::symbols::Symbols;
use emb_trace_format::descriptor::SYMBOL;

use super::flash::guest;
use super::rig::{Watch, embtop, on_probe};
use crate::support::outcome;

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str, next_step: &str) {
    let (status, output, message) = outcome(command.arg("--headless"));
    assert_eq!(status, 2, "{message}");
    let first_line = message.lines().next().unwrap_or_default();
    assert!(
        first_line.contains(cause) && message.contains(next_step),
        "{message}"
    );
    assert!(
        message.lines().count() <= 2 && output.is_empty(),
        "{message}"
    );
}

#[test]
fn each_usual_mistake_gets_a_cause_and_a_next_step() {
    let elf = Firmware::new("puppet").build().unwrap().elf;
    let directory = tempfile::tempdir().unwrap();
    let [missing, foreign, socket] =
        ["missing.elf", "foreign.elf", "probe"].map(|name| directory.path().join(name));
    let mut bytes = std::fs::read(&elf).unwrap();
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(SYMBOL.as_bytes()) {
            bytes[start] = b'x';
        }
    }
    std::fs::write(&foreign, bytes).unwrap();

    // A selector is always given, so that no test opens a developer's real probe.
    let gone = format!("20b7:9db1:unix:{}", socket.display());
    for (elf, chip, probe, cause, next_step) in [
        (&missing, "Cortex-M3", &*gone, "missing.elf", "path"),
        (&foreign, "Cortex-M3", &gone, SYMBOL, "pass firmware"),
        (
            &elf,
            "nRF52480_xxAA",
            &gone,
            "no chip is called",
            "nRF52840_xxAA",
        ),
        (
            &elf,
            "Cortex-M3",
            "0000:0000:none",
            "no probe matches",
            "--list-probes",
        ),
        (
            &elf,
            "Cortex-M3",
            &gone,
            "cannot open the probe",
            "cargo board",
        ),
    ] {
        assert_refused(
            embtop().arg(elf).args(["--chip", chip, "--probe", probe]),
            cause,
            next_step,
        );
    }
}

#[test]
fn another_builds_elf_is_refused_with_both_ids() {
    let puppet = Puppet::start().unwrap();
    let other = Firmware::new("puppet")
        .env("PUPPET_SMALL_RING", "1")
        .build()
        .unwrap();
    let [running, given] =
        [&puppet.image, &other].map(|image| Elf::open(&image.elf).unwrap().build_id().unwrap());
    let mut command = embtop();
    command
        .arg(&other.elf)
        .args(["--chip", "Cortex-M3", "--probe", &puppet.probe.selector()]);
    let cause = format!("is build {given:08x}, but the target runs build {running:08x}");
    assert_refused(&mut command, &cause, "--flash");
    assert_refused(
        on_probe(&puppet).arg("--flash"),
        "does not know how to flash",
        "--chip",
    );
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn the_variables_of_probe_rs_are_honoured() {
    let puppet = Puppet::start().unwrap();
    let mut command = embtop();
    command.arg(&puppet.image.elf).env("PROBE_RS_SPEED", "1000");
    command
        .env("PROBE_RS_CHIP", "cortex-m3")
        .env("PROBE_RS_PROBE", puppet.probe.selector());
    let mut watch = Watch::start(&mut command);
    watch.catch_up(&puppet);
    watch.quit().assert_whole(&[3]);
}

/// Runs the doctor, and returns its exit status and the line about each of `subjects`.
fn doctor<const N: usize>(command: &mut Command, subjects: [&str; N]) -> (i32, [String; N]) {
    let (status, report, _) = outcome(command.arg("--doctor"));
    let line = |subject: &str| {
        let mut lines = report.lines();
        let line = lines.find(|line| line.get(5..).is_some_and(|rest| rest.starts_with(subject)));
        line.unwrap_or_else(|| panic!("nothing on {subject}:\n{report}"))
            .to_owned()
    };
    (status, subjects.map(line))
}

#[test]
fn the_doctor_passes_a_sound_set_up_and_disturbs_nothing() {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Tick).unwrap();
    let (_, lines) = doctor(
        on_probe(&puppet).args(["--speed", "1000"]),
        ["mutexes", "probe", "chip", "build id", "trace"],
    );
    assert!(lines[2].ends_with("at 1000 kHz"), "{lines:#?}");
    assert!(
        lines.iter().all(|line| line.starts_with("ok")),
        "{lines:#?}"
    );
    assert!(puppet.probe.log().left_undisturbed());
}

#[test]
fn the_doctor_finds_a_link_that_is_too_slow() {
    let puppet = Puppet::start().unwrap();
    puppet
        .probe
        .inject(Fault::Delay(Duration::from_millis(10)))
        .unwrap();
    puppet.order(Order::Flood).unwrap();
    let (status, [line]) = doctor(&mut on_probe(&puppet), ["bandwidth"]);
    assert!(status == 2 && line.starts_with("FAIL"), "{line}");
}

#[test]
fn the_doctor_finds_a_halted_core() {
    let puppet = Puppet::start().unwrap();
    puppet.probe.halt().unwrap();
    let (status, [line]) = doctor(&mut on_probe(&puppet), ["trace"]);
    assert!(status == 2 && line.contains("halted"), "{line}");
}

#[test]
fn the_doctor_finds_embassys_thread_mode_mutex() {
    let image = guest().build().unwrap();
    let mut command = embtop();
    command
        .arg(&image.elf)
        .args(["--chip", "Cortex-M0", "--probe", "0000:0000:none"]);
    let (status, [line]) = doctor(&mut command, ["mutexes"]);
    assert!(
        status == 2 && line.starts_with("FAIL") && line.contains("ThreadModeRawMutex"),
        "{line}"
    );
}

#[test]
fn probes_are_listed_by_selector_or_their_absence_is_explained() {
    let (status, listing, advice) = outcome(embtop().arg("--list-probes"));
    assert_eq!(status, 0);
    assert_eq!(listing.is_empty(), advice.contains("Plug one in"));
    assert!(
        listing.lines().all(|line| line.get(4..5) == Some(":")),
        "{listing}"
    );
}
