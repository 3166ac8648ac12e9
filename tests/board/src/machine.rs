//! The emulated boards.

use std::ops::Range;

/// A QEMU machine. Each has a core of its own kind, so the Rust target follows from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Machine {
    /// Cortex-M0: an nRF51822 with 16 KiB of RAM and programmable flash.
    Microbit,
    /// Cortex-M3.
    #[default]
    Mps2An385,
    /// Cortex-M4F.
    Mps2An386,
    /// Cortex-M33.
    Mps2An505,
}

impl Machine {
    /// Every machine, smallest core first.
    pub const ALL: [Self; 4] = [
        Self::Microbit,
        Self::Mps2An385,
        Self::Mps2An386,
        Self::Mps2An505,
    ];

    /// QEMU's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Microbit => "microbit",
            Self::Mps2An385 => "mps2-an385",
            Self::Mps2An386 => "mps2-an386",
            Self::Mps2An505 => "mps2-an505",
        }
    }

    /// The Rust target that its firmware is built for.
    pub fn triple(self) -> &'static str {
        match self {
            Self::Microbit => "thumbv6m-none-eabi",
            Self::Mps2An385 => "thumbv7m-none-eabi",
            Self::Mps2An386 => "thumbv7em-none-eabihf",
            Self::Mps2An505 => "thumbv8m.main-none-eabihf",
        }
    }

    /// The name to give probe-rs.
    pub fn chip(self) -> &'static str {
        match self {
            Self::Microbit => "nRF51822_xxAA",
            Self::Mps2An385 => "Cortex-M3",
            Self::Mps2An386 => "Cortex-M4",
            Self::Mps2An505 => "Cortex-M33",
        }
    }

    /// The RAM that firmware is linked to.
    pub fn ram(self) -> Range<u32> {
        match self {
            Self::Microbit => 0x2000_0000..0x2000_4000,
            Self::Mps2An385 | Self::Mps2An386 => 0x2000_0000..0x2040_0000,
            Self::Mps2An505 => 0x3800_0000..0x3840_0000,
        }
    }

    /// Whether anything answers at `address`. QEMU reads 0 elsewhere, where a chip would fault.
    pub(crate) fn is_mapped(self, address: u32) -> bool {
        let code = match self {
            Self::Microbit => matches!(address, 0..0x4_0000 | 0x1000_0000..0x1000_2000),
            Self::Mps2An385 | Self::Mps2An386 => matches!(address, 0..0x40_0000),
            Self::Mps2An505 => matches!(address, 0x1000_0000..0x1040_0000),
        };
        let registers = matches!(address, 0x4000_0000..0x6000_0000 | 0xE000_0000..0xE010_0000);
        code || registers || self.ram().contains(&address)
    }
}
