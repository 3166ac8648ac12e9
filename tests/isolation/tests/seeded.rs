//! Arbitrary system calls and restarts. The firmware checks the kernel as it goes, and at the end.

use std::fs;
use std::path::Path;

use emb_board::{PATIENCE, Qemu, repository};

use crate::{firmware, is_long};

/// The kernel's system calls, counted in its source.
fn gates(path: &Path) -> u32 {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|it| gates(&it.unwrap().path())).sum();
    }
    let source = fs::read_to_string(path).unwrap();
    let attributes = source.lines().filter_map(|it| it.trim().strip_prefix("#["));
    let names = attributes.filter_map(|it| it.split(['(', ']']).next());
    names.filter(|name| name.ends_with("gate")).count() as u32
}

fn survives(checked: bool, seed: u32) {
    let [calls, restarts] = if is_long() {
        [100_000, 1000]
    } else {
        [10_000, 100]
    };
    // Arbitrary code must not reach the host through semihosting.
    let config = format!("userspace=off,arg={seed},arg={calls},arg={restarts}");
    let outcome = Qemu::new(&firmware("fuzz").checked(checked).build().unwrap())
        .args(["-semihosting-config", &config])
        .run(PATIENCE * 10)
        .unwrap();
    let output = outcome.output;
    println!("{output}");
    assert_eq!(outcome.code, 0);
    let figure = |name: &str| -> u32 {
        let value = output.lines().find_map(|it| it.strip_prefix(name));
        value.unwrap().trim_start_matches(": ").parse().unwrap()
    };
    assert!(figure("raw calls") >= calls && figure("restarts at arbitrary moments") >= restarts);
    let functions = figure("functions in the table");
    assert_eq!(
        functions,
        gates(&repository().join("kernel/src")),
        "a system call is not linked; make it in firmware/src/bin/fuzz/typed.rs"
    );
    assert!(figure("functions that took raw arguments") >= functions / 2);
}

#[test]
fn a_release_kernel_survives_arbitrary_calls_and_restarts() {
    survives(false, 1);
}

#[test]
fn a_checked_kernel_survives_arbitrary_calls_and_restarts() {
    survives(true, 2);
}
