//! The install page. Installing takes minutes, so a short run tries the workspace's tools instead.

use std::path::Path;

use emb_board::{Order, Puppet, repository};

use crate::is_long;
use crate::page::Page;
use crate::shell::{Shell, TOOLS, source_files};

/// Has Cargo verify every package, and runs the template with the packaged kernel.
const USE_PACKAGES: &str = r#"
    cargo package --locked --workspace --manifest-path "$EMB/Cargo.toml" --target-dir verified
    cp -r "$EMB/kernel/template" firmware && cd firmware
    sed -i 's/{ path = ".." }/"*"/' Cargo.toml
    cargo run --release --config ../siblings.toml && test -s trace.bin"#;

#[test]
fn the_tools_work_however_they_were_installed() {
    let page = Page::open("docs/install.md");
    assert_all_works(&page, Shell::new());
    if is_long() {
        let from_packages = [page.block_with("cargo package"), USE_PACKAGES].concat();
        for script in [page.block_with("--git"), &from_packages] {
            let root = tempfile::tempdir().unwrap();
            install(script, root.path());
            assert_all_works(&page, Shell::with_tools(&root.path().join("bin")));
        }
    }
}

/// Runs `script` on a copy of the source tree, which is gone afterwards.
fn install(script: &str, root: &Path) {
    let shell = Shell::new();
    let (copy, target) = (shell.path("emb"), repository().join("target/install"));
    let files: Vec<_> = source_files()
        .map(|file| file.display().to_string())
        .collect();
    std::fs::write(shell.path("files"), files.join("\n")).unwrap();
    let shell = (shell.export("SOURCE", repository()).export("EMB", copy))
        .export("CARGO_INSTALL_ROOT", root)
        .export("CARGO_TARGET_DIR", target);
    shell.output(
        r#"mkdir -p emb "$CARGO_TARGET_DIR" && rm -rf "$CARGO_TARGET_DIR/package"
        tar -c -C "$SOURCE" -T files | tar -x -C emb
        cd emb && git init -q && git add -A && git -c user.name=test -c user.email= commit -qm copy
        ln -s "$CARGO_TARGET_DIR" target && echo /target >>.git/info/exclude"#,
    );
    shell.output(&script.replace("cargo install", "cargo install --debug"));
    assert!(
        TOOLS
            .iter()
            .all(|tool| root.join("bin").join(tool).exists())
    );
}

fn assert_all_works(page: &Page, shell: Shell) {
    let shell = shell.at_home();
    for tool in TOOLS {
        let version = format!("{tool} {}\n", env!("CARGO_PKG_VERSION"));
        assert_eq!(shell.output(&format!("{tool} --version")), version);
    }

    let why = shell.output(
        "embtop --demo slow-handler --headless --duration 2s --record slow.embt >summary
         embtrace why slow.embt -n 1",
    );
    assert!(why.contains("handler slow_handler::ERASE_PAGE"), "{why}");
    assert!(why.contains("src/slow_handler.rs:"), "{why}");

    shell.output(page.block_with("--completions bash"));
    for (typed, completed) in [
        ("embtop --demo stal", "stale-bit"),
        ("embtrace export --format perf", "perfetto"),
        ("embdbg threads --back", "--backtrace"),
    ] {
        let complete = format!(
            r#"COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            source ~/.local/share/bash-completion/completions/$COMP_WORDS
            _$COMP_WORDS $COMP_WORDS "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            printf %s "${{COMPREPLY[*]}}""#
        );
        assert_eq!(shell.output(&complete), completed);
    }

    shell.output(page.block_with("embdbg setup"));
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Stick).unwrap();
    let (elf, stub) = (puppet.image.elf.display(), puppet.board.gdb_address());
    // LLDB cannot connect to a running QEMU, and GDB leaves this one halted.
    let mend_lldb = page.block_with("PYTHONPATH");
    for debugger in [
        format!(
            "gdb-multiarch -batch '{elf}' -ex 'target remote {stub}' -ex 'emb threads' -ex disconnect"
        ),
        format!(
            "{mend_lldb} PATH=/usr/bin:/bin lldb --batch '{elf}' -o 'gdb-remote {stub}' -o 'emb threads'"
        ),
    ] {
        shell.run(&debugger).assert(0, "emb::IDLE");
    }
}
