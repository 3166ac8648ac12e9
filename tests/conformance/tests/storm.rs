//! The interrupt storm on QEMU. The firmware audits itself, and panics at the first loss.

use emb_board::{Firmware, PATIENCE, Qemu};

use crate::support::is_long;

#[test]
fn no_wake_or_work_item_is_lost() {
    let (argument, goal, patience) = match is_long() {
        true => ("arg=long", 10_000_000, PATIENCE * 30),
        false => ("arg=short", 100_000, PATIENCE),
    };
    let qemu = Qemu::new(&Firmware::new("storm").build().unwrap());
    let outcome = qemu
        .args(["-semihosting-config", argument])
        .run(patience)
        .unwrap();
    assert_eq!(outcome.code, 0, "{}", outcome.output);
    println!("{}", outcome.output);
    let count = |name: &str| -> u32 {
        let found = outcome
            .output
            .lines()
            .find_map(|line| line.strip_prefix(name));
        found.unwrap().trim().parse().unwrap()
    };
    assert!(count("operations") >= goal);
    for name in ["audits", "timeouts", "nested"] {
        assert!(count(name) > goal / 200, "the storm had too few {name}");
    }
}
