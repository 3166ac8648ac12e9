//! The getting-started page, followed outside the workspace with its own commands.

use std::fs;

use emb_board::repository;

use crate::is_long;
use crate::page::Page;
use crate::shell::{Ran, Shell};

const BUILD: &str = "cargo build --release";

fn shell() -> Shell {
    // Dependencies are built once, and not again in each new directory.
    (Shell::new().export("EMB", repository())).export(
        "CARGO_BUILD_BUILD_DIR",
        repository().join("target/template"),
    )
}

/// Runs `script` in the project, with one of its files edited meanwhile.
fn with_edit(shell: &Shell, file: &str, text: &str, replacement: &str, script: &str) -> Ran {
    let path = shell.path("firmware").join(file);
    let original = fs::read_to_string(&path).unwrap();
    assert!(original.contains(text), "{text}");
    fs::write(&path, original.replace(text, replacement)).unwrap();
    let ran = shell.run(&format!("cd firmware\n{script}"));
    fs::write(&path, original).unwrap();
    ran
}

#[test]
fn a_stranger_can_follow_the_page() {
    let (page, shell) = (Page::open("docs/getting-started.md"), shell());
    let [start, unit_test, gate] = page.blocks_in("sh")[..] else {
        panic!("the page has three scripts");
    };
    let in_project = |script: &str| shell.run(&format!("cd firmware\n{script}"));
    shell.run(start).assert(0, "firmware::FILTER");
    in_project(unit_test).assert(0, "1 passed");
    in_project("cargo test --release").assert(101, "error: these tests run on the host");
    in_project(gate).assert(0, "saved trace.bin");
    let submit = "let _ = SYSTEM_QUEUE.submit(&FILTER);";
    let slow = format!("{submit} cortex_m::asm::delay(10_000);");
    with_edit(&shell, "src/lib.rs", submit, &slow, gate).assert(1, "firmware::FILTER");
    let panic = "assert!(sample < 20, \"too hot\");";
    with_edit(&shell, "src/lib.rs", submit, panic, gate).assert(1, "panic at src/lib.rs:");
    in_project("embdbg crash target/thumbv7m-none-eabi/release/firmware --record crash.bin")
        .assert(0, "too hot");

    with_edit(&shell, "src/main.rs", "emb::systick!", "// ", BUILD)
        .assert(101, "emb_needs_a_clock");
    for flag in ["-Tlink.x", "-Tdefmt.x"] {
        let message = format!("emb_needs_the_linker_flag__add_{flag}");
        with_edit(&shell, "build.rs", flag, "--gc-sections", BUILD).assert(101, &message);
    }

    if !is_long() {
        return;
    }
    let live = "cargo live -- --log --duration 100ms";
    with_edit(&shell, ".cargo/config.toml", " --gdb-port 3333", "", live).assert(0, "reading 21");

    let as_for_a_board = "
        sed -i -e '/^mod qemu;/d' -e 's/(qemu::fail)/()/' -e 's/qemu::run_for.*/emb::run()/' src/main.rs
        sed -i '/^semihosting/d' Cargo.toml && rm src/qemu.rs
        sed -i 's/^runner.*/runner = \"embtop --qemu mps2-an385\"/' .cargo/config.toml
        cargo run --release -- --log --duration 100ms";
    in_project(as_for_a_board).assert(0, "reading 21");
}

/// One side of a diff: its context, and the lines that start with `mark`.
fn side(diff: &str, mark: char) -> String {
    let lines = diff
        .lines()
        .filter_map(|line| line.strip_prefix([' ', mark]));
    lines.map(|line| format!("{line}\n")).collect()
}

#[test]
fn ten_lines_give_an_ordinary_program_its_first_trace() {
    let (page, shell) = (Page::open("docs/getting-started.md"), shell());
    let [manifest, main] = page.blocks_in("diff")[..] else {
        panic!("the page has two diffs");
    };
    let lines = manifest.lines().chain(main.lines());
    assert!(lines.filter(|line| line.starts_with('+')).count() <= 10);

    // What any cortex-m-rt program has, and the template's versions of the dependencies.
    shell.output(r#"mkdir src && cp "$EMB"/kernel/template/{memory.x,Cargo.lock} ."#);
    let build = "cargo rustc --release --target thumbv7m-none-eabi -- -Clink-arg=-Tlink.x";
    for mark in is_long().then_some('-').into_iter().chain(['+']) {
        let package = "[package]\nname = 'blinky'\nedition = '2024'\n";
        let manifest = side(manifest, mark).replace("path/to/emb", repository().to_str().unwrap());
        fs::write(shell.path("Cargo.toml"), [package, &manifest].concat()).unwrap();
        fs::write(shell.path("src/main.rs"), side(main, mark)).unwrap();
        shell.output(build);
    }

    let elf = "target/thumbv7m-none-eabi/release/blinky";
    shell
        .run(&format!(
            "embtop {elf} --qemu mps2-an385 --headless --duration 300ms"
        ))
        .assert(0, "blinky::BLINK");
}
