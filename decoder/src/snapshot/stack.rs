//! What a thread's stack tells: how much of it was ever used, and the registers saved on it.

use emb_trace_format::descriptor::{Entry, STACK_FILL};

use super::{Layout, Thread};
use crate::elf::Registers;
use crate::memory::Memory;

/// A larger stack is taken for a corrupt size.
const MAX_STACK: u64 = 16 << 20;
const CHUNK: u64 = 1024;

/// The registers of a thread that is not executing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedContext {
    /// The core registers.
    pub registers: Registers,
    /// s0 to s31 and then FPSCR, if the thread has used the floating-point unit.
    pub floating_point: Option<[u32; 33]>,
}

impl Thread {
    /// The most bytes of its stack that it has used, judged by the fill pattern that is left.
    pub fn stack_used(&self, memory: &mut dyn Memory, layout: &Layout) -> Option<u64> {
        let size = self.stack.end - self.stack.start;
        let in_ram = layout.may_follow(self.stack.start) && layout.may_follow(self.stack.end);
        if !(1..=MAX_STACK).contains(&size) || !in_ram {
            return None;
        }
        for start in self.stack.clone().step_by(CHUNK as usize) {
            let mut bytes = vec![0; CHUNK.min(self.stack.end - start) as usize];
            memory.read(start, &mut bytes).ok()?;
            let mut words = bytes.as_chunks().0.iter();
            if let Some(index) = words.position(|word| *word != STACK_FILL.to_le_bytes()) {
                return Some(self.stack.end - start - 4 * index as u64);
            }
        }
        Some(0)
    }

    /// The registers with which it will resume. Only meaningful while it is switched out.
    pub fn saved_context(&self, memory: &mut dyn Memory, layout: &Layout) -> Option<SavedContext> {
        const BASIC_THREAD_FRAME: u32 = 0xffff_fffd;
        const BASIC_FRAME_BIT: u32 = 1 << 4;
        let mut next = u32::try_from(self.stack_pointer).ok()?;
        if next == 0 || !layout.may_follow(next.into()) {
            return None;
        }
        let mut registers = Registers::default();
        let callee_saved: [u32; 8] = pop(memory, &mut next)?;
        registers.core[4..12].copy_from_slice(&callee_saved.map(Some));
        let [exc_return] = match layout.number(Entry::SavedRegisters) {
            1 => [BASIC_THREAD_FRAME],
            2 => pop(memory, &mut next)?,
            _ => return None,
        };
        let mut floating_point = None;
        if exc_return & BASIC_FRAME_BIT == 0 {
            let high: [u32; 16] = pop(memory, &mut next)?;
            let stacked: [u32; 25] = pop(memory, &mut next.clone())?;
            floating_point = [&stacked[8..24], &high, &stacked[24..]]
                .concat()
                .try_into()
                .ok();
        }
        Some(SavedContext {
            registers: registers.unstack(memory, next, exc_return)?,
            floating_point,
        })
    }
}

fn pop<const WORDS: usize>(memory: &mut dyn Memory, address: &mut u32) -> Option<[u32; WORDS]> {
    let mut words = [[0; 4]; WORDS];
    memory
        .read((*address).into(), words.as_flattened_mut())
        .ok()?;
    *address = address.checked_add(4 * WORDS as u32)?;
    Some(words.map(u32::from_le_bytes))
}
