//! The text of each id, looked up and escaped once.

use emb_trace_format::{LabelId, ObjectId, SiteId};

use super::buffer::{Buffer, CHUNK};
use crate::model::{Interner, Model};
use crate::symbols::printable;

/// Only a false trace has more ids than this; then they are looked up again.
const MAX_TEXTS: usize = 100_000;

/// Appends names, source lines and labels to a [`Buffer`], in one format's escaping.
#[derive(Clone, Debug)]
pub struct Texts {
    escape: fn(&str) -> String,
    /// The build that the texts are of.
    build_id: u32,
    positions: Interner,
    texts: Vec<Text>,
}

#[derive(Clone, Debug)]
struct Text {
    /// The start of `whole`, with zeros after it.
    start: [u8; 2 * CHUNK],
    whole: Box<[u8]>,
}

#[derive(Clone, Copy)]
enum Of {
    Name,
    Site,
    Label,
    Variable,
    Bit,
}

impl Texts {
    /// `escape` turns printable text into what is to be written, quotes included.
    pub fn new(escape: fn(&str) -> String) -> Self {
        Self {
            escape,
            build_id: 0,
            positions: Interner::default(),
            texts: Vec::new(),
        }
    }

    /// Appends the name of a thread, item, object or interrupt.
    #[inline(never)]
    pub fn name(&mut self, model: &Model, id: ObjectId, out: &mut Buffer) {
        self.get(model, Of::Name, id.0, 0).put(out);
    }

    /// Appends a source line.
    #[inline(never)]
    pub fn site(&mut self, model: &Model, id: SiteId, out: &mut Buffer) {
        self.get(model, Of::Site, id.0, 0).put(out);
    }

    /// Appends the name of a span or value.
    #[inline(never)]
    pub fn label(&mut self, model: &Model, id: LabelId, out: &mut Buffer) {
        self.get(model, Of::Label, id.0, 0).put(out);
    }

    /// Appends the name of what lies at an address, or else the address.
    #[inline(never)]
    pub fn variable(&mut self, model: &Model, address: u32, out: &mut Buffer) {
        self.get(model, Of::Variable, address, 0).put(out);
    }

    /// Appends text that has no id.
    #[inline(never)]
    pub fn text(&self, text: &str, out: &mut Buffer) {
        out.put((self.escape)(&printable(text)).as_bytes());
    }

    /// Appends `prefix` and the name of a bit, and tells whether it has one.
    #[inline(always)]
    pub(super) fn bit(
        &mut self,
        model: &Model,
        thread: ObjectId,
        bit: u32,
        prefix: u8,
        out: &mut Buffer,
    ) -> bool {
        let text = self.get(model, Of::Bit, thread.0, bit as u8);
        if !text.whole.is_empty() {
            out.put(&[prefix]);
            text.put(out);
        }
        !text.whole.is_empty()
    }

    #[inline(always)]
    fn get(&mut self, model: &Model, of: Of, id: u32, bit: u8) -> &Text {
        let key = u64::from(id) | (of as u64) << 48 | u64::from(bit) << 56;
        let position = (self.positions.get(key))
            .filter(|_| self.build_id == model.boot().build_id)
            .unwrap_or_else(|| self.add(model, key, of, id, bit));
        &self.texts[position]
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, model: &Model, key: u64, of: Of, id: u32, bit: u8) -> usize {
        if self.texts.len() == MAX_TEXTS || self.build_id != model.boot().build_id {
            *self = Self::new(self.escape);
            self.build_id = model.boot().build_id;
        }
        let text = match of {
            Of::Name => Some(model.label(ObjectId(id))),
            Of::Site => model.site_label(model.site(SiteId(id))),
            Of::Label => Some((model.symbols().label_text(id)).unwrap_or(format!("label#{id:#x}"))),
            Of::Variable => Some(model.symbols().variable_label(id)),
            Of::Bit => model.symbols().bit(id, bit),
        };
        let text = text.map(|text| (self.escape)(&printable(&text)));
        let whole: Box<[u8]> = text.unwrap_or_default().into_bytes().into();
        let start = std::array::from_fn(|index| whole.get(index).copied().unwrap_or(0));
        self.positions.insert(key, self.texts.len());
        self.texts.push(Text { start, whole });
        self.texts.len() - 1
    }
}

impl Text {
    #[inline(always)]
    fn put(&self, out: &mut Buffer) {
        match self.whole.len() <= self.start.len() {
            true => out.put_first(&self.start, self.whole.len()),
            false => out.put(&self.whole),
        }
    }
}
