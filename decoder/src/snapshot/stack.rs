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
    /// In a system call, they are those of the application's side of it.
    pub fn saved_context(&self, memory: &mut dyn Memory, layout: &Layout) -> Option<SavedContext> {
        self.context(memory, layout, false)
    }

    /// The registers of the application's side of a system call, which the thread is known to be in.
    pub fn caller_context(&self, memory: &mut dyn Memory, layout: &Layout) -> Option<SavedContext> {
        self.context(memory, layout, true)
    }

    fn context(
        &self,
        memory: &mut dyn Memory,
        layout: &Layout,
        in_call: bool,
    ) -> Option<SavedContext> {
        const BASIC_THREAD_FRAME: u32 = 0xffff_fffd;
        const BASIC_FRAME_BIT: u32 = 1 << 4;
        const UNPRIVILEGED_BIT: u32 = 1;
        let mut next = u32::try_from(self.stack_pointer).ok()?;
        if next == 0 || !layout.may_follow(next.into()) {
            return None;
        }
        let (callee_saved, exc_return, frame) = match layout.number(Entry::SavedRegisters) {
            1 => (Some(pop(memory, &mut next)?), BASIC_THREAD_FRAME, None),
            2 => {
                let [saved @ .., exc_return] = pop::<9>(memory, &mut next)?;
                (Some(saved), exc_return, None)
            }
            3 => match pop::<14>(memory, &mut next)? {
                // The trap has pushed the caller's r4 to r11, where unwinding finds them.
                [_, _, control, .., frame @ 1..=u32::MAX, exc_return]
                    if in_call || control & UNPRIVILEGED_BIT == 0 =>
                {
                    (None, exc_return, Some(frame))
                }
                [frame, _, _, saved @ .., exc_return, _, _] => {
                    (Some(saved), exc_return, Some(frame))
                }
            },
            _ => return None,
        };
        let high: Option<[u32; 16]> = match exc_return & BASIC_FRAME_BIT {
            0 => Some(pop(memory, &mut next)?),
            _ => None,
        };
        // A partition chooses its own stack pointer.
        let frame = Some(frame.unwrap_or(next)).filter(|&it| layout.may_follow(it.into()))?;
        let floating_point = high.and_then(|high| {
            let stacked: [u32; 25] = pop(memory, &mut frame.clone())?;
            [&stacked[8..24], &high, &stacked[24..]]
                .concat()
                .try_into()
                .ok()
        });
        let mut registers = Registers::default();
        if let Some(saved) = callee_saved {
            registers.core[4..12].copy_from_slice(&saved.map(Some));
        }
        Some(SavedContext {
            registers: registers.unstack(memory, frame, exc_return)?,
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
