//! The binary in a real terminal.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use emb_board::{Firmware, Qemu, wait_for};
use emb_decoder::capture::Piece;
use emb_decoder::symbols::{SourceLine, Symbols};
use embtop::{App, Look, Origin, State};

use crate::support::{Tmux, command, outcome, plant, report, signal};

/// A process whose parent has gone may stay a zombie, where nothing reaps it.
fn has_ended(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .unwrap();
    matches!(state.stdout.trim_ascii().first(), None | Some(b'Z'))
}

fn assert_whole(capture: &Path) {
    let recorded = report(capture);
    assert!(recorded.events > 100 && recorded.damaged_bytes == 0);
}

#[test]
fn on_a_board_two_keys_reach_the_guilty_handler_and_closing_the_terminal_frees_the_probe() {
    let image = Firmware::new("slow-handler").build().unwrap();
    let board = Qemu::new(&image).start().unwrap();
    let probe = board.probe().unwrap();
    let link = format!(
        "{} --chip {} --probe {}",
        image.elf.display(),
        board.chip(),
        probe.selector()
    );
    let tmux = Tmux::embtop(&format!("{link} --record a.embt"));
    tmux.wait_for("SENSOR_QUEUE !");
    tmux.press("Enter").wait_for("Queues › ");
    let screen = tmux.press("Enter").wait_for("Causal chain");
    let largest = screen.lines().find(|line| line.starts_with(" █ ")).unwrap();
    assert!(
        largest.contains("handler slow_handler::ERASE_PAGE"),
        "{screen}"
    );

    tmux.command(&["kill-server"]);
    wait_for("embtop to end", || Ok(has_ended(&tmux.pid()).then_some(()))).unwrap();
    assert_whole(&tmux.path("a.embt"));
    let again = format!("{link} --headless --duration 300ms");
    let (status, summary, error) = outcome(&mut command(tmux.directory.path(), &again));
    assert!(status == 0 && summary.contains("SENSOR_QUEUE"), "{error}");
}

#[test]
fn as_a_runner_it_prints_a_backtrace_and_fails() {
    let image = Firmware::new("crash").build().unwrap();
    let board = Qemu::new(&image).start().unwrap();
    let probe = board.probe().unwrap();
    let arguments = format!(
        "--log --reset --chip {} --probe {}",
        board.chip(),
        probe.selector()
    );
    let (status, _, error) = outcome(command(board.directory(), &arguments).arg(&image.elf));
    assert_eq!(status, 1, "{error}");
    let frames = error
        .lines()
        .filter(|line| line.contains("scenarios/src/crash.rs:"));
    assert!(error.contains("panic") && frames.count() >= 2, "{error}");
}

#[test]
fn a_key_or_a_signal_ends_it_with_the_terminal_restored_and_the_capture_whole() {
    for ending in ["q", "C-c", "TERM", "INT", "HUP"] {
        let tmux = Tmux::embtop("--demo --record a.embt");
        tmux.wait_for("DRIVER.rx_work");
        let screen = tmux
            .press("> > >")
            .wait_until("a second of trace", |screen| !screen.contains(" up 0."));
        assert!(
            screen.contains("(simulated)") && screen.contains("● rec"),
            "{screen}"
        );
        match ending {
            "q" | "C-c" => drop(tmux.press(ending)),
            name => assert!(signal(name, &tmux.pid())),
        }
        tmux.expect_exit(0);
        assert_whole(&tmux.path("a.embt"));
    }
}

#[test]
fn a_panic_restores_the_terminal_and_shows_its_message() {
    struct Broken;
    impl Symbols for Broken {
        fn site(&self, _: u32) -> Option<SourceLine> {
            assert!(
                !crossterm::terminal::is_raw_mode_enabled().unwrap(),
                "broken on purpose"
            );
            None
        }
    }

    const IN_TERMINAL: &str = "EMBTOP_TEST_IN_TERMINAL";
    if std::env::var_os(IN_TERMINAL).is_some() {
        let mut state = State::new(Arc::new(Broken), Origin::default());
        let mut demo = emb_demo::Demo::new(plant::boot(Default::default()));
        for input in demo.run_for(emb::time::Duration::from_millis(300)) {
            state.feed(Piece::Input(input), &mut ());
        }
        let (app, stop) = (App::new(Look::default()), AtomicBool::new(false));
        return embtop::show(app, &state.into(), Path::new("."), &stop).unwrap();
    }
    let this = std::env::current_exe().unwrap();
    let test = "a_panic_restores --nocapture";
    let tmux = Tmux::run(&format!(
        "env RUST_BACKTRACE=0 {IN_TERMINAL}=1 '{}' {test}",
        this.display()
    ));
    assert!(tmux.expect_exit(101).contains("broken on purpose"));
}

#[test]
fn no_color_and_an_ascii_locale_are_followed() {
    let embtop = env!("CARGO_BIN_EXE_embtop");
    let tmux = Tmux::run(&format!("env NO_COLOR=1 LC_ALL=C '{embtop}' --demo"));
    assert!(tmux.wait_for("Causal chain").is_ascii());
    let styled = tmux.command(&["capture-pane", "-p", "-e"]);
    assert!(
        !styled.contains("38;5;") && styled.contains("7m"),
        "{styled}"
    );
}

#[test]
fn a_replay_pauses_seeks_both_ways_changes_speed_and_saves() {
    let directory = tempfile::TempDir::new().unwrap();
    outcome(&mut command(
        directory.path(),
        "--demo slow-handler --headless --duration 20s --record a.embt",
    ));
    let tmux = Tmux::embtop(&format!("'{}'", directory.path().join("a.embt").display()));
    tmux.wait_for("/ 20.");
    tmux.press("Space").wait_for("paused");
    for (keys, second) in [
        (": 15s Enter", 15),
        ("[ [", 13),
        (": 3s Enter", 3),
        ("]", 4),
    ] {
        let screen = tmux.press(keys).wait_for(&format!("paused {:>3}.", second));
        assert!(screen.contains(&format!("up {second}.")), "{screen}");
    }
    tmux.press("s")
        .wait_for("Saved ./embtop-worst-slow_handler-SENSOR_QUEUE-1.embt");
    let saved = report(&tmux.path("embtop-worst-slow_handler-SENSOR_QUEUE-1.embt"));
    assert!(
        saved
            .queues
            .iter()
            .any(|queue| queue.name == "slow_handler::SENSOR_QUEUE")
    );

    tmux.press("> > > > > > Space").wait_for("64×");
    tmux.wait_for("ended");
    // ERASE_PAGE runs twice a second, and no seek has counted a run twice.
    let screen = tmux.press("Enter").wait_for("Queues › ");
    let is_counted = |line: &str| line.contains("ERASE_PAGE") && line.contains(" 40 ");
    assert!(screen.lines().any(is_counted), "{screen}");
    tmux.press("q").expect_exit(0);
}

#[test]
fn ctrl_z_gives_the_shell_its_terminal_and_ctrl_l_redraws() {
    let tmux = Tmux::run("bash --norc");
    let line = format!("'{}' --demo", env!("CARGO_BIN_EXE_embtop"));
    tmux.command(&["send-keys", &line, "Enter"]);
    tmux.wait_for("DRIVER.rx_work");
    tmux.press("Space C-z").wait_for("Stopped");
    let flags = ["display", "-p", "#{alternate_on} #{mouse_any_flag}"];
    assert_eq!(tmux.command(&flags).trim(), "0 0");
    tmux.press("fg Enter").wait_for("DRIVER.rx_work");
    assert_eq!(tmux.command(&flags).trim(), "1 1");

    let terminal = tmux.command(&["display", "-p", "#{pane_tty}"]);
    std::fs::write(terminal.trim(), "\x1b[2J\x1b[Hstray text").unwrap();
    tmux.wait_for("stray text");
    let is_whole = |screen: &str| screen.contains("DRIVER.rx_work") && !screen.contains("stray");
    tmux.press("C-l").wait_until("a whole screen", is_whole);
}

#[test]
fn it_runs_a_firmware_on_qemu_and_says_why_if_that_fails() {
    let image = Firmware::new("crash").build().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let run = |options: &str| {
        let arguments = format!("{} {options}", image.elf.display());
        outcome(&mut command(directory.path(), &arguments))
    };
    let (status, _, error) = run("--qemu mps2-an385 --record a.embt -- -pidfile pid");
    assert!(
        status == 1 && error.contains("index out of bounds"),
        "{error}"
    );
    assert_whole(&directory.path().join("a.embt"));
    let pid = std::fs::read_to_string(directory.path().join("pid")).unwrap();
    assert!(has_ended(pid.trim()));

    for (options, cause) in [
        ("--qemu no-such-board", "unsupported machine type"),
        (
            "--qemu mps2-an385 -- -device no-such-device",
            "no-such-device",
        ),
        ("--qemu mps2-an385 --flash", "cannot be used with"),
    ] {
        let (status, _, error) = run(options);
        assert!(status == 2 && error.contains(cause), "{error}");
    }
}
