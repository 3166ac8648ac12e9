//! Building the suite for kernels other than the one that this test is linked with.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use emb_board::repository;

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub const SLICED: (&str, &str) = ("EMB_TIMESLICE_US", "8000");

/// Optimised, because the explorer runs on it. It differs from the default in every option.
pub static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let settings = [
        ("EMB_CHECKED", "0"),
        ("EMB_PRIORITIES", "40"),
        ("EMB_NOTIFY_BITS", "16"),
        ("EMB_BUDGETS", "0"),
        SLICED,
    ];
    simulator(repository(), "release", &["--release"], &settings)
});

pub fn is_long() -> bool {
    std::env::var_os("EMB_LONG").is_some()
}

/// Builds the `simulate` binary of `workspace`, and returns a copy that other builds leave alone.
pub fn simulator(workspace: &Path, name: &str, arguments: &[&str], settings: Settings) -> PathBuf {
    let target = repository().join("target/simulate");
    fs::create_dir_all(&target).unwrap();
    let lock = File::create(target.join("lock")).unwrap();
    lock.lock().unwrap();
    let output = Command::new(env!("CARGO"))
        .current_dir(workspace)
        .args([
            "build",
            "--offline",
            "--package",
            "emb-conformance",
            "--bin",
            "simulate",
            "--target-dir",
        ])
        .arg(&target)
        .args(arguments)
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let profile = if arguments.contains(&"--release") {
        "release"
    } else {
        "debug"
    };
    // A link, since a file that was just written may still be open in a child of another test.
    let copy = target.join(format!("simulate-{name}"));
    _ = fs::remove_file(&copy);
    fs::hard_link(target.join(profile).join("simulate"), &copy).unwrap();
    copy
}

/// What a program prints: its results, and then its panics.
pub fn output(command: &mut Command) -> String {
    let output = command.env("RUST_BACKTRACE", "0").output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// Asserts that `output` shows every case passing, but for those that the build leaves out.
#[track_caller]
pub fn assert_all_passed(output: &str, left_out: &[&str]) {
    assert_passed(output, |subject| subject != "temporal", left_out);
}

/// Asserts the same of the cases that only a build with budgets has.
#[track_caller]
pub fn assert_budgets_passed(output: &str) {
    assert_passed(output, |subject| subject == "temporal", &[]);
}

#[track_caller]
fn assert_passed(output: &str, subjects: fn(&str) -> bool, left_out: &[&str]) {
    let missing: Vec<_> = emb_conformance::cases()
        .filter(|case| subjects(case.subject))
        .filter(|case| {
            !output
                .lines()
                .any(|line| line == format!("passed {}::{}", case.subject, case.name))
        })
        .map(|case| case.name)
        .collect();
    let rest: Vec<_> = output
        .lines()
        .filter(|line| !line.starts_with("passed"))
        .collect();
    assert!(
        missing == left_out,
        "{missing:?} did not pass:\n{}",
        rest.join("\n")
    );
}

/// The cases that need the system queue.
pub const NOT_IN_TINY: [&str; 2] = [
    "the_system_queue_is_second_most_urgent",
    "callbacks_run_on_the_system_queue",
];
