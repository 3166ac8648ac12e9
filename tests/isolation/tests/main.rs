//! The isolated profile on mps2-an505, with the MPU on.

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
#[test]
fn every_trial_is_contained() {
    for checked in [false, true].into_iter().take(1 + usize::from(is_long())) {
        let output = output_of(&firmware("trials").checked(checked).build().unwrap());
        let passed = output.lines().filter(|it| it.starts_with("passed "));
        let (last, passed) = (output.lines().last().unwrap(), passed.count());
        assert!(passed > 0 && last == format!("{passed} trials"), "{output}");
    }
}
