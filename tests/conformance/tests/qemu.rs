//! The suite on the four QEMU machines. The options are spread over the builds, to keep those few.

use emb_board::{Firmware, Machine, PATIENCE, Qemu};

use crate::support::{
    NOT_IN_TINY, SLICED, Settings, assert_all_passed, assert_budgets_passed, is_long,
};

const CHECKED: (&str, &str) = ("EMB_CHECKED", "1");
const BUDGETS: (&str, &str) = ("EMB_BUDGETS", "1");
const CEILING: (&str, &str) = ("EMB_CEILING", "64");
const TINY: (&str, &str) = ("EMB_PROFILE", "tiny");
const TICKED: (&str, &str) = ("CONFORMANCE_TICKED", "1");
const SYSTICK: (&str, &str) = ("CONFORMANCE_SYSTICK", "1");
/// The suite's threads take most of the smallest machine's RAM, as its code does of the flash.
const SMALL: [(&str, &str); 2] = [
    ("EMB_SYSTEM_QUEUE_STACK", "768"),
    ("EMB_SPILL_BYTES", "288"),
];

/// Runs the first build, and in a long run the second too.
fn conforms(machine: Machine, builds: [Settings; 2]) {
    for settings in builds.iter().take(1 + usize::from(is_long())) {
        let mut firmware = Firmware::new("conformance")
            .features(&["conformance"])
            .machine(machine);
        let mut left_out = Vec::new();
        if settings.contains(&TINY) {
            left_out.extend(NOT_IN_TINY);
        }
        if machine == Machine::Microbit {
            firmware = SMALL.iter().fold(firmware, |firmware, (name, value)| {
                firmware.env(name, value)
            });
            firmware = firmware.opt_level("s");
            left_out.push("the_heap_merges_what_is_freed");
        }
        let firmware = settings.iter().fold(firmware, |firmware, (name, value)| {
            firmware.env(name, value)
        });
        let outcome = Qemu::new(&firmware.build().unwrap())
            .run(PATIENCE * 3)
            .unwrap();
        assert_all_passed(&outcome.output, &left_out);
        if settings.contains(&BUDGETS) {
            assert_budgets_passed(&outcome.output);
        }
    }
}

#[test]
fn cortex_m0() {
    conforms(Machine::Microbit, [&[CHECKED, SYSTICK], &[TICKED]]);
}

#[test]
fn cortex_m0_tiny() {
    conforms(
        Machine::Microbit,
        [&[TINY, ("EMB_TICK_NS", "1")], &[TINY, CHECKED]],
    );
}

#[test]
fn cortex_m3() {
    conforms(
        Machine::Mps2An385,
        [&[("EMB_PRIORITIES", "256"), SLICED, BUDGETS], &[CHECKED]],
    );
}

#[test]
fn cortex_m4f() {
    conforms(
        Machine::Mps2An386,
        [
            &[
                CHECKED,
                TICKED,
                CEILING,
                BUDGETS,
                ("EMB_INHERITANCE_DEPTH", "3"),
            ],
            &[CEILING],
        ],
    );
}

#[test]
fn cortex_m33() {
    conforms(
        Machine::Mps2An505,
        [&[], &[CHECKED, SLICED, ("EMB_NOTIFY_BITS", "16")]],
    );
}

/// What a partition cannot do: mask interrupts, run in a handler, or use the heap.
const NOT_IN_A_PARTITION: [&str; 6] = [
    "set_keeps_interrupts_masked",
    "wait_with_interrupts_masked",
    "suspend_with_interrupts_masked",
    "the_scheduler_lock_nests_and_masks_nothing",
    "the_lock_holds_off_a_switch_already_asked_for",
    "the_heap_merges_what_is_freed",
];

#[test]
fn an_unprivileged_partition() {
    for checked in [true, false].into_iter().take(1 + usize::from(is_long())) {
        let firmware = Firmware::new("partitioned-conformance")
            .workspace("tests/isolation/firmware")
            .machine(Machine::Mps2An505)
            .checked(checked);
        let outcome = Qemu::new(&firmware.build().unwrap()).run(PATIENCE * 3);
        assert_all_passed(&outcome.unwrap().output, &NOT_IN_A_PARTITION);
    }
}
