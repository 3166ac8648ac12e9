//! The compiler refuses the misuse in `refused/main.rs`.

use std::collections::BTreeSet;
use std::process::Command;

use emb_board::repository;

use crate::support::output;

#[test]
fn misuse_does_not_compile() {
    let lines = (1..).zip(include_str!("../refused/main.rs").lines());
    let expected: BTreeSet<(u32, &str)> = lines
        .filter_map(|(number, line)| Some((number, line.split_once("//~ ")?.1)))
        .collect();

    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(repository())
        .args(["check", "--offline", "--package", "emb-conformance"]);
    cargo.args([
        "--bin",
        "refused",
        "--features",
        "refused",
        "--message-format",
        "short",
    ]);
    let output = output(cargo.args(["--color", "never", "--target-dir", "target/simulate"]));
    let errors = output.lines().filter_map(|line| {
        let (place, message) = line.split_once(": error")?;
        let code = message
            .split(['[', ']', ':', ' '])
            .find(|word| !word.is_empty())?;
        Some((place.split(':').nth(1)?.parse().ok()?, code))
    });
    assert_eq!(errors.collect::<BTreeSet<_>>(), expected, "{output}");
}
