//! The walk-through of the sensor hub: its commands, and what it says that they print.

use emb_board::repository;

use crate::page::Page;
use crate::shell::Shell;

const ENTER: &str = "cd kernel/sensor-hub; ELF=target/thumbv7m-none-eabi/release/sensor-hub";

/// A line without its figures. Source lines, counts of findings and exit statuses must be right.
fn shape(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    let is_exact = |index: usize| {
        let next = words
            .get(index + 1)
            .map(|word| word.trim_matches([',', ';']));
        matches!(
            next,
            Some("findings" | "passed" | "breached" | "inconclusive" | "missed")
        ) || words[0] == "status"
    };
    let is_figure =
        |index: usize| words[index].starts_with(|it: char| it.is_ascii_digit() || it == '-');
    let kept = (0..words.len()).filter(|&index| !is_figure(index) || is_exact(index));
    kept.map(|index| words[index]).collect::<Vec<_>>().join(" ")
}

/// Runs a block's commands with `run`, and looks for the lines that it shows.
fn follow(block: &str, run: impl FnOnce(&str) -> String) {
    let commands: Vec<_> = block
        .lines()
        .filter_map(|line| line.strip_prefix("$ "))
        .collect();
    let output = run(&commands.join("\n"));
    for shown in block.lines().filter(|line| !line.starts_with("$ ")) {
        let is_it = |line| shape(line).contains(&shape(shown));
        assert!(output.lines().any(is_it), "no {shown:?} in:\n{output}");
    }
}

#[test]
fn the_page_finds_all_three_bugs_and_none_once_they_are_off() {
    let shell = Shell::new();
    let copy = shell.path("");
    let shell = (shell.export("EMB", copy).export("SOURCE", repository())).export(
        "CARGO_BUILD_BUILD_DIR",
        repository().join("target/template"),
    );
    shell.output(
        r#"git -C "$SOURCE" ls-files kernel/{sensor-hub,template} | tar -c -C "$SOURCE" -T - | tar -x
           sed -i "s|path = \"..\"|path = \"$SOURCE/kernel\"|" kernel/sensor-hub/Cargo.toml"#,
    );
    let run = |script: &str| shell.output(&format!("{ENTER}\n{script}"));
    let page = Page::open("docs/sensor-hub.md");
    let live = page.block_with("gdb-multiarch");
    for block in page
        .blocks_in("console")
        .into_iter()
        .filter(|&block| block != live)
    {
        follow(block, run);
    }
    let not_live = format!("{ENTER}\nembtop $ELF --qemu mps2-an385");
    shell.run(&not_live).assert(2, "feature `live`");
    let logs = |filter| {
        shell.run(&format!(
            "{ENTER}\nembtrace decode trace.bin --elf $ELF --event log {filter}"
        ))
    };
    logs("").assert(0, "has no log messages");
    logs("--thread CONSOLE").assert(2, "does not tell who logged it");
    // Where flash starts at zero, discarded library code must not be described there.
    let functions =
        "gdb-multiarch -batch $ELF -ex 'info line *Reset+2' -ex 'info line *BAROMETER+2'";
    let lines = run(functions);
    assert!(
        !lines.contains("compiler") && !lines.contains("rror"),
        "{lines}"
    );
    let broken = "cargo test --target host-tuple --features bugs";
    (shell.run(&format!("{ENTER}\n{broken}"))).assert(101, "1 passed; 2 failed");

    // The same run tries `stack-nearly-full` on a real stack: the console's, cut to what it needs and a little.
    let stats = run("embtrace stats trace.bin --elf $ELF --json");
    let stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
    let mut threads = stats["threads"].as_array().unwrap().iter();
    let console = threads
        .find(|thread| thread["name"] == "sensor_hub::CONSOLE")
        .unwrap();
    let tight = console["stack_used"].as_u64().unwrap().next_multiple_of(8) + 56;
    follow(live, |gdb| {
        run(&format!(
            r#"sed -i 's/3333/0/' .cargo/config.toml
               sed -i 's/CONSOLE_STACK: Stack<1024>/CONSOLE_STACK: Stack<{tight}>/' src/lib.rs
               cargo live --features bugs -- --record live.embt --duration 120s >log 2>&1 &
               trap 'kill $! && wait' EXIT
               until grep -q 'record 12:' log; do kill -0 $! || {{ cat log; exit 1; }}; sleep 0.1; done
               PORT=$(sed -n 's/GDB can attach.*://p' log)
               {}
               last=$(grep -c record log)
               until grep -q "record $((last + 5)):" log; do kill -0 $!; sleep 0.1; done"#,
            gdb.replace("3333'", "'$PORT").replace("3333", "$PORT")
        ))
    });
    let findings = run("embtrace lint live.embt");
    let full = findings
        .lines()
        .filter(|line| line.starts_with("stack-nearly-full"));
    let full: Vec<_> = full.filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(full, ["sensor_hub::CONSOLE"], "{findings}");
}
