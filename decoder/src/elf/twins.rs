//! An object in a partition's memory has a twin in the kernel's, which is the one that has an id.

use emb_trace_format::descriptor::TWINS_SECTION;
use object::{Object, ObjectSection};

/// Empty unless the firmware has partitions.
pub(super) struct Twins {
    by_declared: Vec<Pair>,
    by_twin: Vec<Pair>,
}

/// `bytes` from one address stand for as many from the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    from: u64,
    bytes: u64,
    to: u64,
}

impl Twins {
    pub fn new(file: &object::File<'_>) -> Self {
        let section = file.section_by_name(TWINS_SECTION);
        Self::parse(section.and_then(|it| it.data().ok()).unwrap_or_default())
    }

    fn parse(section: &[u8]) -> Self {
        let records = section.as_chunks::<4>().0.as_chunks::<3>().0.iter();
        let records = records.map(|words| words.map(|word| u32::from_le_bytes(word).into()));
        let (mut by_declared, mut by_twin): (Vec<_>, Vec<_>) = records
            .map(|[declared, twin, bytes]| {
                let pair = |from, to| Pair { from, bytes, to };
                (pair(declared, twin), pair(twin, declared))
            })
            .unzip();
        by_declared.sort_unstable();
        by_twin.sort_unstable();
        Self {
            by_declared,
            by_twin,
        }
    }

    /// Where the firmware's source has what lies at `address`.
    pub fn declared(&self, address: u64) -> u64 {
        translate(&self.by_twin, address)
    }

    /// Where the kernel keeps what the source has at `address`.
    pub fn kept(&self, address: u64) -> u64 {
        translate(&self.by_declared, address)
    }

    /// The address of each twin.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.by_twin.iter().map(|pair| pair.from)
    }
}

fn translate(pairs: &[Pair], address: u64) -> u64 {
    let before = &pairs[..pairs.partition_point(|pair| pair.from <= address)];
    match before.last() {
        Some(pair) if address - pair.from < pair.bytes => pair.to + (address - pair.from),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_in_a_twin_is_the_same_offset_in_its_object() {
        let words: [u32; 7] = [0x2040, 0x1000, 0x18, 0x2000, 0x1018, 8, 0xdead];
        let twins = Twins::parse(words.map(u32::to_le_bytes).as_flattened());
        let declared = [0xfff, 0x1000, 0x1017, 0x1018, 0x1020].map(|at| twins.declared(at));
        assert_eq!(declared, [0xfff, 0x2040, 0x2057, 0x2000, 0x1020]);
        let kept = [0x2000, 0x2008, 0x2048].map(|at| twins.kept(at));
        assert_eq!(kept, [0x1018, 0x2008, 0x1008]);
    }
}
