//! The getting-started page, followed outside the workspace with its own commands.

use std::path::Path;
use std::process::Command;

use emb_board::repository;

use crate::support::{Run, run};

/// The page's code blocks in `language`.
fn blocks(language: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join("docs/getting-started.md")).unwrap();
    let blocks = page
        .split("```")
        .filter_map(|block| block.strip_prefix(language));
    blocks.map(str::to_owned).collect()
}

fn shell(directory: &Path, script: &str) -> Run {
    let tools = Path::new(env!("CARGO_BIN_EXE_embtrace")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.current_dir(directory);
    shell
        .args(["-ec", &format!("PATH=\"$0:$PATH\"; exec 2>&1; {script}")])
        .arg(tools);
    shell
        .env("EMB", repository())
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_TARGET_DIR");
    // Dependencies are built once, and not again in each new directory.
    shell.env(
        "CARGO_BUILD_BUILD_DIR",
        repository().join("target/template"),
    );
    let piped = std::process::Stdio::piped;
    run(shell.stdin(piped()).stdout(piped()), &[])
}

#[track_caller]
fn assert_says(ran: &Run, status: i32, text: &str) {
    assert!(
        ran.status == status && ran.stdout.contains(text),
        "{}: {}",
        ran.status,
        ran.stdout
    );
}

#[test]
fn a_stranger_can_follow_the_page() {
    let directory = tempfile::tempdir().unwrap();
    let project = &directory.path().join("firmware");
    let [start, unit_test, gate] = &blocks("sh\n")[..] else {
        panic!("the page has three scripts");
    };
    assert_says(&shell(directory.path(), start), 0, "firmware::FILTER");
    assert_says(&shell(project, unit_test), 0, "1 passed");
    assert_says(&shell(project, gate), 0, "saved trace.bin");

    let with = |file: &str, text: &str, replacement: &str, script: &str| {
        let (path, original) = (
            project.join(file),
            std::fs::read_to_string(project.join(file)).unwrap(),
        );
        assert!(original.contains(text), "{text}");
        std::fs::write(&path, original.replace(text, replacement)).unwrap();
        let ran = shell(project, script);
        std::fs::write(&path, original).unwrap();
        ran
    };
    let submit = "let _ = SYSTEM_QUEUE.submit(&FILTER);";
    let slow = format!("{submit} cortex_m::asm::delay(10_000);");
    assert_says(
        &with("src/lib.rs", submit, &slow, gate),
        1,
        "firmware::FILTER",
    );
    let crashed = with(
        "src/lib.rs",
        submit,
        "assert!(sample < 20, \"too hot\");",
        gate,
    );
    assert_says(&crashed, 1, "panic at src/lib.rs:");
    assert!(project.join("crash.bin").exists());

    let build = "cargo build --release";
    let forgotten = with("src/main.rs", "emb::systick!", "// ", build);
    assert_says(&forgotten, 101, "emb_needs_a_clock");
    for flag in ["-Tlink.x", "-Tdefmt.x"] {
        let message = format!("emb_needs_the_linker_flag__add_{flag}");
        assert_says(
            &with("build.rs", flag, "--gc-sections", build),
            101,
            &message,
        );
    }

    let least = &blocks("rust\n")[0];
    assert!(least.matches("; // ").count() < 10);
    std::fs::write(project.join("src/main.rs"), least).unwrap();
    assert_says(&shell(project, build), 0, "Finished");
    assert_blinks(&project.join("target/thumbv7m-none-eabi/release/firmware"));
}

/// Reads the trace ring as a probe would, until it shows the timer's callback.
fn assert_blinks(path: &Path) {
    let image = emb_board::Image {
        elf: path.into(),
        machine: Default::default(),
    };
    let board = emb_board::Qemu::new(&image).start().unwrap();
    let block = emb_decoder::elf::Elf::open(path)
        .unwrap()
        .rtt_address()
        .unwrap() as u32;
    let (buffer, write) = (block + 48 + 4, block + 48 + 12);
    emb_board::wait_for("the timer's callback", || {
        let ring = board.read(board.read_word(buffer)?, board.read_word(write)? as usize)?;
        let decoded =
            crate::support::embtrace(&["decode", "-", "--elf", path.to_str().unwrap()], &ring);
        let is_start = |line: &str| line.contains("work_start") && line.contains("firmware::BLINK");
        Ok(decoded.stdout.lines().any(is_start).then_some(()))
    })
    .unwrap();
}
