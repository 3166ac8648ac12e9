//! The explorer on the real kernel, and on a copy with bugs planted in it.

use std::fs;
use std::path::Path;
use std::process::Command;

use emb_board::repository;
use emb_conformance::explorer::SCENARIOS;

use crate::support::{RELEASE, is_long, output, simulator};

#[test]
fn no_schedule_breaks_a_rule() {
    let depth = if is_long() { "3" } else { "2" };
    let output = output(Command::new(&*RELEASE).arg(depth));
    let counts = output
        .lines()
        .filter_map(|line| line.strip_prefix("passed ")?.split(' ').nth(1));
    let counts: Vec<u64> = counts.map(|count| count.parse().unwrap()).collect();
    assert_eq!(counts.len(), SCENARIOS.len(), "{output}");
    println!("{output}{} schedules", counts.iter().sum::<u64>());
}

struct Bug {
    name: &'static str,
    scenario: &'static str,
    file: &'static str,
    /// Text that occurs once in the file, and what replaces it. `BUG` is true in this bug's run.
    sound: &'static str,
    broken: &'static str,
}

const BUGS: [Bug; 8] = [
    Bug {
        name: "a wake between arming and blocking is lost",
        scenario: "notify_set_in_window",
        file: "wait.rs",
        sound: "Some(result) = call.attempt(lock, thread, site)",
        broken: "Some(result) = if BUG && timed { None } else { call.attempt(lock, thread, site) }",
    },
    Bug {
        name: "a timeout between arming and blocking is lost",
        scenario: "notify_set_in_window",
        file: "wait.rs",
        sound: "timed && !thread.deadline.is_armed(lock)",
        broken: "!BUG && timed && !thread.deadline.is_armed(lock)",
    },
    Bug {
        name: "a satisfied wait leaves its deadline armed",
        scenario: "wake_timeout_cancel_destroy",
        file: "wait.rs",
        sound: "thread.deadline.disarm(lock)",
        broken: "!BUG && thread.deadline.disarm(lock)",
    },
    Bug {
        name: "a cancel of a thread that is not blocked is lost",
        scenario: "wake_timeout_cancel_destroy",
        file: "control.rs",
        sound: "WakeResult::Canceled, site)",
        broken: "WakeResult::Canceled, site) && !BUG",
    },
    Bug {
        name: "an owner keeps the priority of a waiter that has left",
        scenario: "inheritance_chain",
        file: "sync/ownership.rs",
        sound: "Change::WaiterLeft =>",
        broken: "Change::WaiterLeft if BUG => {} Change::WaiterLeft =>",
    },
    Bug {
        name: "cancelling the last item leaves a flush waiting",
        scenario: "submit_cancel_flush",
        file: "work/item.rs",
        sound: "queue.wake_completed(lock, site);",
        broken: "if !BUG { queue.wake_completed(lock, site); }",
    },
    Bug {
        name: "a cancel leaves a resubmit in force",
        scenario: "submit_cancel_flush",
        file: "work/item.rs",
        sound: "item.state.set(left);",
        broken: "if !BUG || found != Canceled::Running { item.state.set(left); }",
    },
    Bug {
        name: "a delayed item that has just expired cannot be cancelled",
        scenario: "reschedule_cancel_expiry",
        file: "timer.rs",
        sound: "return self.work.withdraw(lock, site);",
        broken: "return if BUG { Canceled::Idle } else { self.work.withdraw(lock, site) };",
    },
];

/// All the bugs are in one build, and an environment variable chooses which is live.
#[test]
fn every_planted_bug_is_caught() {
    let copy = repository().join("target/planted");
    for directory in ["kernel", "trace-format", "tests/conformance"] {
        plant(&repository().join(directory), &copy.join(directory));
    }
    let manifest = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let shared = &manifest[manifest.find("[workspace.package]").unwrap()..];
    let members = "[workspace]\nresolver = '3'\nmembers = ['tests/conformance']\n";
    fs::write(copy.join("Cargo.toml"), [members, shared].concat()).unwrap();
    fs::copy(repository().join("Cargo.lock"), copy.join("Cargo.lock")).unwrap();

    let planted = simulator(&copy, "planted", &[], &[]);
    let sound = output(Command::new(&planted).arg("1"));
    assert_eq!(sound.matches("passed").count(), SCENARIOS.len(), "{sound}");
    for bug in &BUGS {
        let output = output(
            Command::new(&planted)
                .args(["2", bug.scenario])
                .env("PLANTED", bug.name),
        );
        assert!(output.starts_with("FAILED"), "missed: {}", bug.name);
        println!("{}: {output}", bug.name);
    }
}

/// Copies a tree, with the bugs but without what only this test needs.
fn plant(from: &Path, to: &Path) {
    if from.is_dir() {
        let is_package = from.join("Cargo.toml").exists();
        fs::create_dir_all(to).unwrap();
        for name in fs::read_dir(from)
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
        {
            if !is_package
                || ["src", "macros", "build.rs", "Cargo.toml"]
                    .map(Into::into)
                    .contains(&name)
            {
                plant(&from.join(&name), &to.join(&name));
            }
        }
        return;
    }
    let mut text = fs::read_to_string(from).unwrap();
    if from.ends_with("Cargo.toml") {
        text.truncate(text.find("[dev-dependencies]").unwrap_or(text.len()));
    }
    for bug in BUGS
        .iter()
        .filter(|bug| from.ends_with(Path::new("kernel/src").join(bug.file)))
    {
        assert_eq!(
            text.matches(bug.sound).count(),
            1,
            "{} has changed; update this bug: {}",
            bug.file,
            bug.name
        );
        let live = format!(
            "std::env::var(\"PLANTED\").is_ok_and(|name| name == {:?})",
            bug.name
        );
        text = text.replace(bug.sound, &bug.broken.replace("BUG", &live));
    }
    if !fs::read_to_string(to).is_ok_and(|old| old == text) {
        fs::write(to, text).unwrap();
    }
}
