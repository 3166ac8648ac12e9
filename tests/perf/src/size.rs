//! Flash and RAM of a small firmware on Cortex-M0, at opt-level "s".

use anyhow::{Context, Result};
use emb_board::{Firmware, Machine, Profile};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::figures::Figures;

/// For each profile: the whole untraced firmware, and what tracing adds to it besides its rings.
pub fn figures() -> Result<Figures> {
    let mut figures = Figures::new();
    for (name, profile) in [("tiny", Profile::Tiny), ("base", Profile::Base)] {
        let firmware = Firmware::new("size")
            .machine(Machine::Microbit)
            .profile(profile)
            .opt_level("s");
        let (plain, traced) = (measure(&firmware.clone().untraced())?, measure(&firmware)?);
        for (row, bytes) in [
            ("flash", plain.flash),
            ("ram", plain.ram),
            ("trace_flash", traced.flash - plain.flash),
            ("trace_ram", traced.ram - plain.ram - traced.rings),
        ] {
            figures.insert(format!("{name}_{row}"), bytes as f64);
        }
    }
    Ok(figures)
}

struct Size {
    flash: u64,
    ram: u64,
    /// The RTT block with its ring, and the flight recorder's ring.
    rings: u64,
}

fn measure(firmware: &Firmware) -> Result<Size> {
    let bytes = std::fs::read(firmware.build()?.elf)?;
    let elf = object::File::parse(&*bytes)?;
    let section = |name| {
        elf.section_by_name(name)
            .with_context(|| format!("no section {name}"))
    };
    let (constants, data) = (section(".rodata")?, section(".data")?.size());
    let is_ring = |name: &str| name == "_SEGGER_RTT" || name.contains("5SPILL");
    let rings = elf
        .symbols()
        .filter(|symbol| symbol.name().is_ok_and(is_ring));
    Ok(Size {
        // Flash starts at zero, so this counts the padding between sections too.
        flash: constants.address() + constants.size() + data,
        ram: data + section(".bss")?.size() + section(".uninit")?.size(),
        rings: rings.map(|symbol| symbol.size()).sum(),
    })
}
