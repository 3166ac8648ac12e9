//! The isolated profile on mps2-an505, with the MPU on.

mod builds;
mod seeded;

use emb_board::{Firmware, Image, Machine, PATIENCE, Qemu};

fn firmware(binary: &str) -> Firmware {
    Firmware::new(binary)
        .workspace("tests/isolation/firmware")
        .machine(Machine::Mps2An505)
}

fn is_long() -> bool {
    std::env::var_os("EMB_LONG").is_some()
}

fn output_of(image: &Image) -> String {
    let outcome = Qemu::new(image).run(PATIENCE * 3).unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);
    outcome.output
}

#[test]
fn one_partition_is_restarted_while_another_runs_on() {
    let output = output_of(&firmware("minimal").build().unwrap());
    // Three times 10, 11 and 12.
    assert!(output.starts_with("total Ok(99)\nrestarts 2"), "{output}");
}

/// Each trial asserts for itself, and the firmware ends by saying how many it has.
fn assert_all_pass(trials: &Image) {
    let output = output_of(trials);
    let passed = output.lines().filter(|it| it.starts_with("passed "));
    let (last, passed) = (output.lines().last().unwrap(), passed.count());
    assert!(passed > 0 && last == format!("{passed} trials"), "{output}");
}

/// [`builds`] runs them on a checked kernel.
#[test]
fn every_trial_is_contained() {
    assert_all_pass(&firmware("trials").build().unwrap());
}
