//! Flash and RAM of a small firmware on Cortex-M0, at opt-level "s".

use anyhow::{Context, Result};
use emb_board::{Firmware, Machine, Profile};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::Figures;

/// The trace ring that `size.rs` in the firmware asks for.
const RING_BYTES: u64 = 1024;

/// For each profile: the whole untraced firmware, and what tracing adds to it besides its rings.
pub fn figures() -> Result<Figures> {
    let mut figures = Figures::new();
    for (name, profile) in [("tiny", Profile::Tiny), ("base", Profile::Base)] {
        let firmware = Firmware::new("size")
            .machine(Machine::Microbit)
            .profile(profile)
            .opt_level("s");
        let (plain, traced) = (measure(&firmware.clone().untraced())?, measure(&firmware)?);
        let spill = traced
            .spill
            .context("the traced firmware has no spill ring")?;
        for (row, bytes) in [
            ("flash", plain.flash),
            ("ram", plain.ram),
            ("trace_flash", traced.flash - plain.flash),
            ("trace_ram", traced.ram - plain.ram - RING_BYTES - spill),
        ] {
            figures.insert(format!("{name}_{row}"), bytes as f64);
        }
    }
    Ok(figures)
}

struct Size {
    flash: u64,
    ram: u64,
    spill: Option<u64>,
}

fn measure(firmware: &Firmware) -> Result<Size> {
    let bytes = std::fs::read(firmware.build()?.elf)?;
    let elf = object::File::parse(&*bytes)?;
    let section = |name| {
        elf.section_by_name(name)
            .with_context(|| format!("no section {name}"))
    };
    let (constants, data) = (section(".rodata")?, section(".data")?.size());
    let spill = elf
        .symbols()
        .find(|symbol| symbol.name().is_ok_and(|name| name.contains("5SPILL")));
    Ok(Size {
        // Flash starts at zero, so this counts the padding between sections too.
        flash: constants.address() + constants.size() + data,
        ram: data + section(".bss")?.size() + section(".uninit")?.size(),
        spill: spill.map(|symbol| symbol.size()),
    })
}
