//! What the firmware keeps in RAM, as far as the ELF tells.

use std::ops::Range;

use emb_trace_format::descriptor::{Entry, Pointer};
use emb_trace_format::{ObjectId, ObjectType, ThreadRole};
use object::{Object, ObjectSection, SectionFlags};

use super::{Elf, fields};
use crate::memory::Memory;

/// A kernel object that is a static, or part of one.
#[derive(Clone, Debug)]
pub struct Declared {
    /// Where the kernel keeps it.
    pub address: u64,
    /// Its type, the type of its first field, and so on.
    types: Vec<String>,
}

impl Declared {
    /// Whether it is a work item, a delayed item or a timer.
    pub fn is_work_item(&self) -> bool {
        self.types.iter().any(|name| name == "Work")
    }

    /// Whether threads can wait on it.
    pub fn is_waitable(&self) -> bool {
        self.types.iter().any(|name| name == "Object")
    }
}

impl Elf {
    /// The RAM that the firmware is linked to, in address order: variables, heap and main stack.
    pub fn ram(&self) -> &[Range<u64>] {
        self.0.ram.get_or_init(|| {
            const VARIABLES: u64 = (object::elf::SHF_ALLOC | object::elf::SHF_WRITE) as u64;
            let file = self.file();
            let sections = (file.sections())
                .filter(|section| matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & VARIABLES == VARIABLES))
                .map(|section| section.address()..section.address() + section.size());
            let linked = [("_ram_start", "_ram_end"), ("_stack_end", "_stack_start")]
                .map(|(start, end)| Some(self.symbol_address(start)?..self.symbol_address(end)?));
            let mut pieces: Vec<_> = sections.chain(linked.into_iter().flatten()).filter(|piece| !piece.is_empty()).collect();
            pieces.sort_by_key(|piece| piece.start);
            pieces.dedup_by(|next, kept| {
                let touches = next.start <= kept.end;
                if touches {
                    kept.end = kept.end.max(next.end);
                }
                touches
            });
            pieces
        })
    }

    /// Reads code or constants. `None` for RAM, of which the ELF has only the initial values.
    pub fn read_flash(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let end = address.checked_add(bytes.len() as u64)?;
        if self
            .ram()
            .iter()
            .any(|ram| ram.start < end && address < ram.end)
        {
            return None;
        }
        (&self.0.image).read(address, bytes).ok()
    }

    /// The kernel objects among the statics. This reads the debug information of them all.
    pub fn kernel_objects(&self) -> Vec<Declared> {
        let in_ram = |address: &u64| self.ram().iter().any(|ram| ram.contains(address));
        let starts = self.0.symtab.statics().map(|(symbol, _)| symbol.address);
        let mut found = Vec::new();
        for start in starts.filter(in_ram) {
            let inside = self
                .dwarf()
                .static_at(start)
                .map(|variable| fields::kernel_objects(&variable));
            found.extend(
                inside
                    .into_iter()
                    .flatten()
                    .map(|(offset, types)| Declared {
                        address: self.kept_address(start.saturating_add(offset)),
                        types,
                    }),
            );
        }
        found
    }

    /// The places whose initial values are those of a work queue. Other data may look alike.
    pub fn declared_queues(&self) -> impl Iterator<Item = ObjectId> {
        let layout = self.layout();
        let holds = move |base, row, value: u64| matches!(layout.field(&mut &self.0.image, base, row), Ok(Some(found)) if found == value);
        let embedded = layout.place(Entry::ThreadObject).offset() as u64;
        let start = layout.pointer(Pointer::DataStart);
        let initialised = self.0.image.tail(start).map_or(0, <[u8]>::len) as u64;
        let in_partitions = self.0.twins.addresses().map(|it| self.declared_address(it));
        (start.next_multiple_of(8)..start + initialised)
            .step_by(8)
            .chain(in_partitions)
            .filter(move |&queue| holds(queue, Entry::ThreadRole, ThreadRole::Queue as u64))
            .filter(move |&queue| {
                holds(
                    queue + embedded,
                    Entry::ObjectType,
                    ObjectType::WorkQueue as u64,
                )
            })
            .map(|queue| layout.id(self.kept_address(queue)))
    }
}
