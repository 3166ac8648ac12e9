//! Walks a Cortex-M stack with the ELF's call frame information.

use std::ops::Range;

use gimli::{CfaRule, RegisterRule, UnwindSection};

use super::dwarf::{FIRST_REAL_ADDRESS, Reader};
use super::{Backtrace, Elf, Frame};
use crate::memory::Memory;

/// A backtrace stops after this many calls, so that runaway recursion still gives a short answer.
const MAX_CALLS: usize = 200;
const SP: usize = 13;
const LR: usize = 14;
const PC: usize = 15;
/// Return addresses from here up are `EXC_RETURN` values.
const FIRST_EXC_RETURN: u32 = 0xffff_ff00;

/// The core registers of a stopped context. `None` is a value that was not saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// r0 to r12, sp, lr and pc.
    pub core: [Option<u32>; 16],
    /// The program status word.
    pub xpsr: Option<u32>,
    /// The thread stack pointer, needed to leave an exception handler.
    pub psp: Option<u32>,
}

impl Registers {
    /// What debuggers call them, in the order of the fields.
    pub const NAMES: [&str; 18] = [
        "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp",
        "lr", "pc", "xpsr", "psp",
    ];

    /// Gathers them by their [names](Self::NAMES).
    pub fn by_name(value: impl FnMut(&'static str) -> Option<u32>) -> Self {
        let [core @ .., xpsr, psp] = Self::NAMES.map(value);
        // No stack is at zero, but a server that cannot read the register may say so.
        let psp = psp.filter(|&psp| psp != 0);
        Self { core, xpsr, psp }
    }

    /// Those that are known, with their [names](Self::NAMES).
    pub fn named(self) -> impl Iterator<Item = (&'static str, u32)> {
        let values = self.core.into_iter().chain([self.xpsr, self.psp]);
        (Self::NAMES.into_iter().zip(values)).filter_map(|(name, value)| Some((name, value?)))
    }

    /// The number of the active exception, or zero in a thread.
    pub fn exception(&self) -> Option<u32> {
        Some(self.xpsr? & 0x1ff)
    }

    /// The stack pointer.
    pub fn sp(&self) -> Option<u32> {
        self.core[SP]
    }

    /// The program counter.
    pub fn pc(&self) -> Option<u32> {
        self.core[PC]
    }

    /// After a return from a function that has nothing on the stack.
    fn returned(mut self) -> Self {
        self.core[PC] = self.core[LR];
        self
    }

    /// Whether the next instruction will execute, which inside an `it` block depends on the flags.
    fn passes_condition(&self) -> bool {
        const IN_BLOCK: u32 = 0b11 << 25 | 0b11 << 10;
        let Some(xpsr) = self.xpsr.filter(|xpsr| xpsr & IN_BLOCK != 0) else {
            return true;
        };
        let [n, z, c, v] = [31, 30, 29, 28].map(|flag| xpsr >> flag & 1 != 0);
        let holds = [z, c, n, v, c && !z, n == v, n == v && !z, true][(xpsr >> 13 & 7) as usize];
        holds != (xpsr >> 12 & 1 != 0)
    }

    /// Does what the core does when it returns through `exc_return` to the frame at `frame`.
    pub fn unstack(mut self, memory: &mut dyn Memory, frame: u32, exc_return: u32) -> Option<Self> {
        const BASIC_FRAME_BIT: u32 = 1 << 4;
        const PADDED_BIT: u32 = 1 << 9;
        let mut bytes = [0; 32];
        memory.read(frame.into(), &mut bytes).ok()?;
        let mut words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        for register in [0, 1, 2, 3, 12, LR, PC] {
            self.core[register] = words.next();
        }
        let xpsr = words.next()?;
        let size = if exc_return & BASIC_FRAME_BIT == 0 {
            104
        } else {
            32
        };
        let padding = if xpsr & PADDED_BIT == 0 { 0 } else { 4 };
        self.core[SP] = frame.checked_add(size + padding);
        self.xpsr = Some(xpsr & !PADDED_BIT);
        Some(self)
    }
}

pub(super) struct FrameTable {
    section: gimli::DebugFrame<Reader>,
    entries: Vec<(Range<u64>, gimli::FrameDescriptionEntry<Reader>)>,
}

impl FrameTable {
    pub fn new(reader: Reader) -> Self {
        let mut section = gimli::DebugFrame::from(reader);
        section.set_address_size(4);
        let bases = gimli::BaseAddresses::default();
        let mut entries = Vec::new();
        let mut unparsed = section.entries(&bases);
        while let Ok(Some(entry)) = unparsed.next() {
            if let gimli::CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(gimli::DebugFrame::cie_from_offset)
                && entry.initial_address() >= FIRST_REAL_ADDRESS
            {
                let start = entry.initial_address() & !1;
                entries.push((start..start.saturating_add(entry.len()), entry));
            }
        }
        Self { section, entries }
    }

    /// The caller's registers. Its `pc` is `None` where the function declares itself outermost.
    fn caller(
        &self,
        memory: &mut dyn Memory,
        callee: &Registers,
        address: u64,
    ) -> Result<Registers, &'static str> {
        const NO_RULES: &str = "no call frame information here";
        const UNREADABLE: &str = "the rest of the stack was not saved, or is not readable";
        let (_, entry) = (self.entries.iter())
            .find(|(range, _)| range.contains(&address))
            .ok_or(NO_RULES)?;
        let mut context = gimli::UnwindContext::new();
        let bases = gimli::BaseAddresses::default();
        let row = (entry.unwind_info_for_address(&self.section, &bases, &mut context, address))
            .map_err(|_| NO_RULES)?;
        let value = |register: gimli::Register| *callee.core.get(usize::from(register.0))?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return Err(NO_RULES);
        };
        let base = value(register).ok_or("a register that is needed here was not saved")?;
        let frame = base.wrapping_add(offset as u32);
        let mut caller = *callee;
        for (register, rule) in row.registers() {
            let Some(slot) = caller.core.get_mut(usize::from(register.0)) else {
                continue;
            };
            *slot = match *rule {
                RegisterRule::Offset(offset) => {
                    let mut bytes = [0; 4];
                    let address = frame.wrapping_add(offset as u32);
                    (memory.read(address.into(), &mut bytes)).map_err(|_| UNREADABLE)?;
                    Some(u32::from_le_bytes(bytes))
                }
                RegisterRule::Register(other) => value(other),
                RegisterRule::SameValue => *slot,
                _ => None,
            };
        }
        caller.core[SP] = Some(frame);
        caller.core[PC] = caller.core[LR];
        Ok(caller)
    }
}

impl Elf {
    /// The calls in progress in the context that has these registers, through any exceptions.
    pub fn backtrace(&self, memory: &mut dyn Memory, mut registers: Registers) -> Backtrace {
        let mut trace = Backtrace::default();
        let mut interrupted = false;
        for depth in 0..MAX_CALLS {
            let Some(pc) = registers.pc().map(|pc| pc & !1) else {
                return trace;
            };
            // A return address may belong to the line, or the function, after the call.
            let exact = depth == 0 || interrupted;
            let address = u64::from(if exact { pc } else { pc.saturating_sub(1) });
            let known = self.push_frames(&mut trace, pc, address, interrupted);
            if self
                .symbol_address("Reset")
                .is_some_and(|reset| self.same_function(reset, address))
            {
                return trace;
            }
            let mut caller = match self.frame_table().caller(memory, &registers, address) {
                _ if exact && self.has_left_its_frame(&registers) => registers.returned(),
                Ok(caller) => caller,
                // After a jump to a wild address, the link register still tells who jumped.
                Err(_) if exact && !known => registers.returned(),
                Err(cause) => return trace.cut_by(cause),
            };
            interrupted = false;
            match caller.pc() {
                None | Some(0 | 1 | u32::MAX) => return trace,
                Some(exc_return @ FIRST_EXC_RETURN..) => {
                    const THREAD_STACK_BIT: u32 = 1 << 2;
                    let on_thread_stack = exc_return & THREAD_STACK_BIT != 0;
                    let frame = if on_thread_stack {
                        caller.psp
                    } else {
                        caller.sp()
                    };
                    match frame.and_then(|frame| caller.unstack(memory, frame, exc_return)) {
                        Some(resumed) => caller = resumed,
                        None => return trace.cut_by("the interrupted code's stack is not known"),
                    }
                    interrupted = true;
                    trace.interrupted.push(caller);
                }
                Some(_)
                    if caller.sp() < registers.sp()
                        || (!exact && caller.sp() == registers.sp()) =>
                {
                    return trace.cut_by("the stack is corrupt beyond here");
                }
                Some(_) => {}
            }
            registers = caller;
        }
        trace.cut_by("there are too many calls to show")
    }

    /// Whether the core is between the `pop {.., lr}` and the branch of a tail call. The compiler
    /// describes no epilogues, so there the call frame information would skip a caller.
    fn has_left_its_frame(&self, registers: &Registers) -> bool {
        const POP_LR_MASK: u32 = 0xc000_ffff;
        const POP_LR: u32 = 0x4000_e8bd;
        let before = registers
            .pc()
            .and_then(|pc| self.word((pc & !1).checked_sub(4)?.into()));
        before.is_some_and(|code| code & POP_LR_MASK == POP_LR) && registers.passes_condition()
    }

    fn same_function(&self, start: u64, address: u64) -> bool {
        (self.0.symtab.functions_at(address).first()).is_some_and(|f| f.address == start & !1)
    }

    /// The function at `pc`, and those inlined into it there.
    pub(super) fn calls_at(&self, pc: u32) -> Backtrace {
        let mut trace = Backtrace::default();
        self.push_frames(&mut trace, pc, pc.into(), false);
        trace
    }

    /// Appends the calls at one address, and returns whether it lies in a function of the firmware.
    fn push_frames(&self, trace: &mut Backtrace, pc: u32, address: u64, interrupted: bool) -> bool {
        let symbol = self.0.symtab.functions_at(address).last();
        let mut calls: Vec<_> = (self.dwarf().calls(address).into_iter())
            .map(|call| (Some(call.name), call.source))
            .collect();
        if calls.is_empty() {
            calls.push((symbol.map(|symbol| symbol.path()), None));
        }
        let outermost = calls.len() - 1;
        for (index, (function, source)) in calls.into_iter().enumerate() {
            trace.frames.push(Frame {
                pc,
                function,
                source,
                inlined: index < outermost,
                interrupted: interrupted && index == 0,
            });
        }
        symbol.is_some()
    }
}
