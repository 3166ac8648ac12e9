//! The board examples link, with flip-link, and their ELFs hold what the tools need. None is run.

use std::path::PathBuf;
use std::process::Command;

use emb_board::repository;
use emb_decoder::elf::Elf;
use emb_decoder::symbols::Symbols;
use emb_trace_format::crash;

/// Builds a package of `kernel/examples` with no warning, and returns the target directory.
fn build(package: &str, arguments: &[&str]) -> PathBuf {
    let target = repository().join("target/examples");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository().join("kernel/examples").join(package));
    cargo
        .args(["build", "--locked", "--release", "--target-dir"])
        .arg(&target)
        .args(arguments);
    // Linting in the same pass saves going through each chip's register crate twice.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver");
    let built = cargo.env_remove("RUSTFLAGS").output().unwrap();
    let said = String::from_utf8_lossy(&built.stderr);
    assert!(
        built.status.success() && !said.contains("warning"),
        "{said}"
    );

    target
}

#[test]
fn the_manuals_snippets_compile() {
    build("manual", &["--lib", "--bins", "--examples"]);
}

#[test]
fn each_board_example_links_and_passes_clippy() {
    // The exception numbers are 16 more than the interrupt numbers in each chip's manual.
    for (board, triple, exception, handler) in [
        ("nrf52840", "thumbv7em-none-eabihf", 18, "UARTE0"),
        ("stm32f4", "thumbv7em-none-eabihf", 54, "USART2"),
        ("rp2040", "thumbv6m-none-eabi", 36, "UART0_IRQ"),
    ] {
        let target = build(board, &[]);
        let elf = Elf::open(target.join(triple).join("release").join(board)).unwrap();
        assert_eq!(elf.interrupt(exception).as_deref(), Some(handler));
        assert!(elf.rtt_address().is_some() && elf.symbol_address(crash::SYMBOL).is_some());
        let (_, thread) = elf
            .statics()
            .find(|(name, _)| *name == "console::CONSOLE")
            .unwrap();
        assert!(
            thread.start > 0x2001_0000,
            "flip-link left the variables below the stack"
        );
    }
}
