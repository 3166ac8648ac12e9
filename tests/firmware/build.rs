//! Writes the linker scripts for the QEMU machine that has this target's core.

use std::{env, fs, path::PathBuf};

const INTERRUPTS: [&str; 8] = [
    "TIMER",
    "STOPWATCH",
    "UART0",
    "SPI0",
    "ADC",
    "DMA",
    "GPIO",
    "RADIO",
];

fn main() {
    let target = env::var("TARGET").expect("cargo sets TARGET");
    // The benchmarks run Cortex-M0 code on the M3, which executes the same instructions and has more RAM.
    println!("cargo::rerun-if-env-changed=ON_AN385");
    let (machine, flash, ram) = match target.split('-').next() {
        Some("thumbv6m") if env::var_os("ON_AN385").is_none() => {
            ("microbit", "0, LENGTH = 256K", "0x20000000, LENGTH = 16K")
        }
        Some("thumbv8m.main") => (
            "an505",
            "0x10000000, LENGTH = 4M",
            "0x38000000, LENGTH = 2M",
        ),
        _ => ("an385", "0, LENGTH = 4M", "0x20000000, LENGTH = 4M"),
    };
    // Leaves room for a bootloader.
    println!("cargo::rerun-if-env-changed=FLASH_START");
    let flash = env::var("FLASH_START").map_or(flash.into(), |at| format!("{at}, LENGTH = 128K"));
    let memory = format!("MEMORY {{\n  FLASH : ORIGIN = {flash}\n  RAM : ORIGIN = {ram}\n}}\n");
    let device = INTERRUPTS.map(|name| format!("PROVIDE({name} = DefaultHandler);\n"));
    let out = PathBuf::from(env::var("OUT_DIR").expect("cargo sets OUT_DIR"));
    // A partitioned firmware's memory.x comes from its description.
    println!("cargo::rerun-if-env-changed=EMB_PROFILE");
    if env::var("EMB_PROFILE").is_ok_and(|profile| profile == "isolated") {
        _ = fs::remove_file(out.join("memory.x"));
    } else {
        fs::write(out.join("memory.x"), memory).expect("OUT_DIR is writable");
    }
    fs::write(out.join("device.x"), device.concat()).expect("OUT_DIR is writable");
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg=-Tlink.x");
    println!("cargo::rustc-link-arg=-Tdefmt.x");
    println!("cargo::rustc-check-cfg=cfg(machine, values(\"microbit\", \"an385\", \"an505\"))");
    println!("cargo::rustc-cfg=machine=\"{machine}\"");
    println!("cargo::rerun-if-changed=build.rs");
}
