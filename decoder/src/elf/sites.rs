//! Call sites and labels, which are constants in the image.

use emb_trace_format::descriptor::{Entry, Pointer};

use super::Elf;
use crate::symbols::{SourceLine, printable};

/// Longer text is taken for a wrong address.
const MAX_TEXT: usize = 4096;

/// Which word of a `core::panic::Location` holds what. The compiler is free to order them.
pub(super) struct LocationFields {
    file: usize,
    length: usize,
    line: usize,
}

impl Elf {
    pub(super) fn location(&self, id: u32) -> Option<SourceLine> {
        let fields = self
            .0
            .location_fields
            .get_or_init(|| self.location_fields())
            .as_ref()?;
        let words = self.location_words(self.layout().site_address(id))?;
        let file = self.text(words[fields.file].into(), words[fields.length])?;
        file.ends_with(".rs")
            .then(|| SourceLine::new(file, words[fields.line]))
    }

    pub(super) fn label_at(&self, id: u32) -> Option<String> {
        let address = self.layout().site_address(id);
        // A partition may pass any number, and most constants would read as some text.
        let (symbol, _) = self.0.symtab.static_at(address)?;
        (symbol.address == address && symbol.raw.contains("LABEL")).then_some(())?;
        Some(printable(self.text(address + 4, self.word(address)?)?).into_owned())
    }

    fn location_fields(&self) -> Option<LocationFields> {
        let layout = self.layout();
        let words = self.location_words(layout.pointer(Pointer::SampleLocation))?;
        let (line, column) = (
            layout.number(Entry::SampleLine),
            layout.number(Entry::SampleColumn),
        );
        // The file name is a pointer and a length side by side, and the other two words are known.
        (0..3)
            .flat_map(|n| [(n, n + 1), (n + 1, n)])
            .find_map(|(file, length)| {
                let others = || (0..4).filter(|n| ![file, length].contains(n));
                let line = others().find(|&n| words[n] == line)?;
                others().find(|&n| n != line && words[n] == column)?;
                let name = self.text(words[file].into(), words[length])?;
                name.ends_with(".rs")
                    .then_some(LocationFields { file, length, line })
            })
    }

    fn location_words(&self, address: u64) -> Option<[u32; 4]> {
        let words = self.0.image.tail(address)?.as_chunks().0.first_chunk()?;
        Some(words.map(u32::from_le_bytes))
    }

    fn text(&self, address: u64, length: u32) -> Option<&str> {
        let length = Some(length as usize).filter(|&length| length <= MAX_TEXT)?;
        str::from_utf8(self.0.image.tail(address)?.get(..length)?).ok()
    }
}
