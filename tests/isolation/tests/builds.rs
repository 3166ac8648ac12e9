//! What the compiler refuses of a description, and other ways to link one.

use crate::{assert_all_pass, firmware, is_long};

#[test]
fn what_depends_on_a_type_is_refused_with_the_objects_name() {
    let build = firmware("refused").features(&["refused"]).build();
    let output = build.unwrap_err().to_string();
    let errors: Vec<_> = output.split("\nerror[").skip(1).collect();
    for (object, reason) in [
        ("first_OWN_LOCK", "own mutex cannot be granted"),
        ("common_THREAD", "there or in a partition's"),
        ("NOT_A_MUTEX", "only a mutex has users"),
        ("SECOND", "a right that the object's type does not"),
    ] {
        let explains = |error: &&str| error.contains(object) && error.contains(reason);
        assert!(errors.iter().any(explains), "{object}:\n{output}");
    }
}

/// Another mangling or linker means building every dependency again, so a short run has only the
/// checked kernel.
#[test]
fn the_trials_pass_checked_and_however_they_are_linked() {
    if !is_long() {
        return assert_all_pass(&firmware("trials").checked(true).build().unwrap());
    }
    const TARGET: &str = "CARGO_TARGET_THUMBV8M_MAIN_NONE_EABIHF";
    let firmware = firmware("trials")
        .env(
            &format!("{TARGET}_RUSTFLAGS"),
            "-Csymbol-mangling-version=v0",
        )
        .env(&format!("{TARGET}_LINKER"), "flip-link")
        .env("CARGO_PROFILE_RELEASE_LTO", "false")
        .checked(true);
    let image = firmware.build().unwrap();
    let elf = std::fs::read(&image.elf).unwrap();
    assert!(elf.windows(7).any(|bytes| bytes == b"\0_RNvNt"));
    assert_all_pass(&image);
}
