//! The fault status registers of Armv7-M and Armv8-M, in words.

use std::ops::Range;

use crate::memory::Memory;

const MEMORY_ADDRESS_VALID: u32 = 1 << 7;
const BUS_ADDRESS_VALID: u32 = 1 << 15;

/// The flags of CFSR that give a cause: the bit, its name in the architecture, and its meaning.
const CAUSES: [(u32, &str, &str); 18] = [
    (0, "IACCVIOL", "a jump to memory that may not be executed"),
    (1, "DACCVIOL", "an access that the MPU forbids"),
    (
        3,
        "MUNSTKERR",
        "the MPU forbade unstacking, so the stack pointer is wrong",
    ),
    (
        4,
        "MSTKERR",
        "the MPU forbade stacking, as on a stack overflow",
    ),
    (
        5,
        "MLSPERR",
        "the MPU forbade saving the floating-point registers",
    ),
    (8, "IBUSERR", "a jump to where there is no memory"),
    (9, "PRECISERR", "an access to where nothing answers"),
    (
        10,
        "IMPRECISERR",
        "a write to where nothing answers, some instructions before this one",
    ),
    (
        11,
        "UNSTKERR",
        "a bus error while unstacking, so the stack pointer is wrong",
    ),
    (
        12,
        "STKERR",
        "a bus error while stacking, as on a stack overflow",
    ),
    (
        13,
        "LSPERR",
        "a bus error while saving the floating-point registers",
    ),
    (16, "UNDEFINSTR", "an undefined instruction"),
    (
        17,
        "INVSTATE",
        "a jump to an even address, as through a null or corrupt function pointer",
    ),
    (18, "INVPC", "an invalid exception return"),
    (
        19,
        "NOCP",
        "a floating-point instruction while the unit is off",
    ),
    (20, "STKOF", "a stack overflow"),
    (24, "UNALIGNED", "an unaligned access"),
    (25, "DIVBYZERO", "a division by zero"),
];

/// The same for HFSR.
const HARD_CAUSES: [(u32, &str, &str); 2] = [
    (1, "VECTTBL", "the vector table could not be read"),
    (
        31,
        "DEBUGEVT",
        "a breakpoint or a semihosting call with no debugger attached",
    ),
];

/// Why the core faulted. Armv6-M does not tell, so there all are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultStatus {
    pub(super) cfsr: u32,
    pub(super) hfsr: u32,
    pub(super) mmfar: u32,
    pub(super) bfar: u32,
}

impl FaultStatus {
    /// Where the registers lie. Reading them changes nothing.
    pub const ADDRESSES: Range<u64> = 0xe000_ed28..0xe000_ed3c;

    pub(super) fn read(memory: &mut dyn Memory) -> Option<Self> {
        let mut words = [[0; 4]; 5];
        memory
            .read(Self::ADDRESSES.start, words.as_flattened_mut())
            .ok()?;
        let [cfsr, hfsr, _, mmfar, bfar] = words.map(u32::from_le_bytes);
        Some(Self {
            cfsr,
            hfsr,
            mmfar,
            bfar,
        })
    }

    /// The registers that have something to say.
    pub(super) fn named(self) -> impl Iterator<Item = (&'static str, u32)> {
        let all = [
            ("cfsr", Some(self.cfsr).filter(|&flags| flags != 0)),
            ("hfsr", Some(self.hfsr).filter(|&flags| flags != 0)),
            ("mmfar", self.memory_address()),
            ("bfar", self.bus_address()),
        ];
        all.into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }

    pub(super) fn reasons(self) -> Vec<String> {
        let causes = CAUSES.iter().filter(|(bit, ..)| self.cfsr >> bit & 1 != 0);
        let hard_causes = HARD_CAUSES
            .iter()
            .filter(|(bit, ..)| self.hfsr >> bit & 1 != 0);
        let describe = |&(_, name, meaning): &(u32, &str, &str)| {
            let address = match name {
                "DACCVIOL" => self.memory_address(),
                "PRECISERR" => self.bus_address(),
                _ => None,
            };
            let place = address.map(|address| format!(", at {address:#010x}"));
            format!("{meaning}{} ({name})", place.unwrap_or_default())
        };
        causes.chain(hard_causes).map(describe).collect()
    }

    fn memory_address(self) -> Option<u32> {
        (self.cfsr & MEMORY_ADDRESS_VALID != 0).then_some(self.mmfar)
    }

    fn bus_address(self) -> Option<u32> {
        (self.cfsr & BUS_ADDRESS_VALID != 0).then_some(self.bfar)
    }
}
