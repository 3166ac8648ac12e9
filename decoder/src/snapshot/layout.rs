//! The parsed descriptor.

use std::ops::Range;

use emb_trace_format::descriptor::{Entry, Header, MAGIC, Place, Pointer, VERSION};
use emb_trace_format::stretch::CHECKSUM_SEED;
use emb_trace_format::{Classes, ObjectId, SiteId, checksum};

use super::SnapshotError;
use crate::memory::{Memory, MemoryError};

/// No Cortex-M maps more flash than this.
const MAX_IMAGE_RANGE: u64 = 256 << 20;
const IMAGE_CHUNK: u64 = 16 << 10;

/// Where one build of the kernel keeps its state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pointer_bytes: usize,
    pointers: Vec<u64>,
    entries: Vec<u16>,
}

impl Layout {
    /// Reads the descriptor at `address`.
    pub fn read(memory: &mut dyn Memory, address: u64) -> Result<Self, SnapshotError> {
        let mut header = [0; size_of::<Header>()];
        memory.read(address, &mut header)?;
        let (magic, numbers) = header.split_at(MAGIC.len());
        if magic != MAGIC {
            return Err(SnapshotError::NoDescriptor { address });
        }
        let [version, pointer_bytes, pointers, entries] =
            std::array::from_fn(|index| little_endian(&numbers[2 * index..][..2]) as usize);
        if version != usize::from(VERSION) {
            return Err(SnapshotError::Version {
                found: version as u16,
            });
        }
        if pointer_bytes != 4 && pointer_bytes != 8 {
            return Err(SnapshotError::Damaged(
                "its pointers are neither 32 nor 64 bits wide",
            ));
        }
        let mut tables = vec![0; pointers * pointer_bytes + entries * 2];
        memory.read(address.wrapping_add(header.len() as u64), &mut tables)?;
        let (pointers, entries) = tables.split_at(pointers * pointer_bytes);
        let layout = Self {
            pointer_bytes,
            pointers: pointers.chunks(pointer_bytes).map(little_endian).collect(),
            entries: entries.chunks(2).map(|e| little_endian(e) as u16).collect(),
        };
        let mut places = Entry::ALL.iter().skip(Entry::KernelBusy as usize);
        if places.any(|&entry| layout.place(entry).size() > 8) {
            return Err(SnapshotError::Damaged("a field is wider than 64 bits"));
        }
        Ok(layout)
    }

    /// The size of the target's pointers.
    pub fn pointer_bytes(&self) -> usize {
        self.pointer_bytes
    }

    /// A row of the pointer table; zero if it is absent.
    pub fn pointer(&self, row: Pointer) -> u64 {
        self.pointers.get(row as usize).copied().unwrap_or(0)
    }

    /// A row of the entry table that is a number; zero if it is absent.
    pub fn number(&self, row: Entry) -> u32 {
        self.entries.get(row as usize).copied().unwrap_or(0).into()
    }

    /// A row of the entry table that is a field.
    pub fn place(&self, row: Entry) -> Place {
        Place(self.number(row) as u16)
    }

    /// The address of a field of the structure at `base`, if this build has the field.
    pub fn field_address(&self, base: u64, row: Entry) -> Option<u64> {
        let place = self.place(row);
        (place.size() > 0).then(|| base.wrapping_add(place.offset() as u64))
    }

    /// Reads a field of the structure at `base`, if this build has the field.
    pub fn field(
        &self,
        memory: &mut dyn Memory,
        base: u64,
        row: Entry,
    ) -> Result<Option<u64>, MemoryError> {
        let Some(address) = self.field_address(base, row) else {
            return Ok(None);
        };
        let mut bytes = [0; 8];
        memory.read(address, &mut bytes[..self.place(row).size()])?;
        Ok(Some(u64::from_le_bytes(bytes)))
    }

    /// The address of the recorder, unless tracing is compiled out.
    pub fn recorder(&self) -> Option<u64> {
        (self.field_address(self.pointer(Pointer::Kernel), Entry::KernelRecorder))
            .filter(|_| self.classes() != Classes::NONE)
    }

    /// The event classes that are compiled in.
    pub fn classes(&self) -> Classes {
        Classes::from_bits(self.number(Entry::Classes))
    }

    /// The id of the object at `address`.
    pub fn id(&self, address: u64) -> ObjectId {
        ObjectId::at(address, self.pointer(Pointer::ObjectBase))
    }

    /// The address of an object. On the sim port it can lie below the base.
    pub fn address(&self, id: ObjectId) -> u64 {
        self.offset_from(
            Pointer::ObjectBase,
            (i64::from(id.0.cast_signed()) << ObjectId::SHIFT).cast_unsigned(),
        )
    }

    /// The address of the location or label with this id.
    pub(crate) fn site_address(&self, id: u32) -> u64 {
        self.offset_from(Pointer::SiteBase, u64::from(id) << SiteId::SHIFT)
    }

    fn offset_from(&self, base: Pointer, offset: u64) -> u64 {
        self.pointer(base).wrapping_add(offset) & u64::MAX >> (64 - 8 * self.pointer_bytes)
    }

    /// The parts of flash that the build id covers.
    pub fn image_ranges(&self) -> [Range<u64>; 3] {
        let range = |start, end| self.pointer(start)..self.pointer(end);
        let data = range(Pointer::DataStart, Pointer::DataEnd);
        let image = self.pointer(Pointer::DataImage);
        [
            range(Pointer::CodeStart, Pointer::CodeEnd),
            range(Pointer::ConstantsStart, Pointer::ConstantsEnd),
            image..image.saturating_add(data.end.saturating_sub(data.start)),
        ]
    }

    /// Computes the build id from the image itself.
    pub fn build_id(&self, memory: &mut dyn Memory) -> Result<u32, SnapshotError> {
        let mut sum = CHECKSUM_SEED;
        for range in self.image_ranges() {
            if range.end.saturating_sub(range.start) > MAX_IMAGE_RANGE {
                return Err(SnapshotError::Damaged("its image is larger than any flash"));
            }
            for start in range.clone().step_by(IMAGE_CHUNK as usize) {
                let mut bytes = vec![0; IMAGE_CHUNK.min(range.end - start) as usize];
                memory.read(start, &mut bytes)?;
                let words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                sum = words.fold(sum, checksum);
            }
        }
        Ok(sum)
    }

    /// Whether a pointer found in RAM may be followed. On Cortex-M, reading a peripheral can
    /// change it, so a wild pointer must not lead there.
    pub(super) fn may_follow(&self, address: u64) -> bool {
        let is_cortex_m = self.number(Entry::SavedRegisters) != 0;
        !is_cortex_m || !matches!(address, 0x3fff_f000..0x6000_0000 | 0xdfff_f000..)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    (bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte))
}
