//! The Common Trace Format 1.8, for babeltrace2 and Trace Compass.
//!
//! The metadata is written last, and describes each kind of event by the fields of the first one.
//! Log messages have a stream of their own, because they may arrive out of step with the events.

use std::fmt::Write;

use super::{Axis, Export};
use crate::listing::{self, Buffer, Field, Texts};
use crate::model::{Model, Notice, Observer, Step};
use crate::symbols::printable;

const MAGIC: u32 = 0xc1fc_1fc1;
const PREAMBLE: &str = r#"/* CTF 1.8 */

typealias integer { size = 8; align = 8; signed = false; } := u8;
typealias integer { size = 32; align = 8; signed = false; } := u32;
typealias integer { size = 32; align = 8; signed = false; base = 16; } := x32;
typealias integer { size = 64; align = 8; signed = true; } := i64;

trace {
    major = 1;
    minor = 8;
    byte_order = le;
    packet.header := struct { u32 magic; };
};

env { domain = "emb"; tracer_name = "embtrace"; };

clock { name = uptime; freq = 1000000000; };
typealias integer { size = 64; align = 8; signed = false; map = clock.uptime.value; } := stamp;

stream {
    event.header := struct { u8 id; stamp timestamp; };
    event.context := struct { string _context; u8 _verified; };
};
"#;

/// See the [module](self).
pub struct Ctf {
    events: Stream,
    logs: Stream,
    metadata: Buffer,
    axis: Axis,
    /// The name and declarations of each class of event. Its position is its id.
    classes: Vec<(&'static str, String)>,
    /// The class of each kind of record.
    by_kind: [Option<u8>; 256],
}

struct Stream {
    out: Buffer,
    texts: Texts,
    latest: u64,
}

/// An unknown time is -1. Any other value that can be unknown is text, and then `?`.
fn declaration(key: &str, field: Field<'_>) -> String {
    let of = match field {
        Field::Bits(..) | Field::Address(_) => "x32",
        Field::Number(_) | Field::Signed(_) => "i64",
        Field::Flag(_) => "u8",
        _ if key.ends_with("_ns") => "i64",
        _ => "string",
    };
    // Readers drop the underscore, which keeps a field from being taken for a keyword.
    format!(" {of} _{key};")
}

impl Stream {
    fn new() -> Self {
        let mut out = Buffer::default();
        out.put(&MAGIC.to_le_bytes());
        Self {
            out,
            texts: Texts::new(|text| format!("{text}\0")),
            latest: 0,
        }
    }

    #[inline]
    fn begin(&mut self, model: &Model, class: u8, time: u64, context: Field<'_>, verified: bool) {
        // Readers refuse a stream whose time goes back.
        self.latest = self.latest.max(time).min(i64::MAX as u64);
        self.out.put(&[class]);
        self.out.put(&self.latest.to_le_bytes());
        self.put(model, "context", context);
        self.out.put(&[verified.into()]);
    }

    #[inline]
    fn put(&mut self, model: &Model, key: &str, field: Field<'_>) {
        let out = &mut self.out;
        match field {
            Field::Name(id) => self.texts.name(model, id, out),
            Field::Site(id) => self.texts.site(model, id, out),
            Field::Label(id) => self.texts.label(model, id, out),
            Field::Variable(address) => self.texts.variable(model, address, out),
            Field::Bits(number, _) | Field::Address(number) => out.put(&number.to_le_bytes()),
            Field::Number(number) | Field::Nanos(number) => out.put(&number.to_le_bytes()),
            Field::Signed(number) => out.put(&i64::from(number).to_le_bytes()),
            Field::Flag(flag) => out.put(&[flag.into()]),
            Field::Word(word) => {
                out.put(word.as_bytes());
                out.put(b"\0");
            }
            Field::Text(text) => {
                out.put(printable(text).as_bytes());
                out.put(b"\0");
            }
            Field::Absent | Field::Unknown if key.ends_with("_ns") => {
                out.put(&(-1i64).to_le_bytes())
            }
            Field::Absent => out.put(b"\0"),
            Field::Unknown => out.put(b"?\0"),
        }
    }
}

impl Default for Ctf {
    fn default() -> Self {
        Self {
            events: Stream::new(),
            logs: Stream::new(),
            metadata: Buffer::default(),
            axis: Axis::default(),
            classes: Vec::new(),
            by_kind: [None; 256],
        }
    }
}

impl Ctf {
    fn class(&mut self, name: &'static str, declare: impl FnOnce(&mut String)) -> u8 {
        let known = self.classes.iter().position(|class| class.0 == name);
        known.unwrap_or_else(|| {
            let mut fields = String::new();
            declare(&mut fields);
            self.classes.push((name, fields));
            self.classes.len() - 1
        }) as u8
    }

    #[cold]
    fn class_of(&mut self, model: &Model, step: &Step) -> u8 {
        let class = self.class(listing::name(&step.event), |fields| {
            listing::fields(model, step, |key, field| {
                *fields += &declaration(key, field)
            });
        });
        self.by_kind[usize::from(step.event.first_kind() as u8)] = Some(class);
        class
    }

    #[inline(never)]
    fn step(&mut self, model: &Model, step: &Step, verified: bool) {
        let class = self.by_kind[usize::from(step.event.first_kind() as u8)];
        let class = class.unwrap_or_else(|| self.class_of(model, step));
        let (time, context) = (
            self.axis.place(model.now()),
            listing::context(model, step.context),
        );
        self.events.begin(model, class, time, context, verified);
        listing::fields(
            model,
            step,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |key, field| self.events.put(model, key, field),
        );
    }
}

impl Observer for Ctf {
    #[inline]
    fn advance(&mut self, model: &Model, _: u64) {
        self.axis.advance(model);
    }

    fn cut(&mut self, model: &Model) {
        self.axis.covered = self.axis.covered.max(self.events.latest);
        self.axis.cut(model);
    }

    #[inline]
    fn event(&mut self, model: &Model, step: &Step) {
        self.step(model, step, true);
    }

    fn unverified(&mut self, model: &Model, step: &Step) {
        self.step(model, step, false);
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let Some((name, time)) = listing::notice(model, notice) else {
            return;
        };
        let class = self.class(name, |fields| {
            listing::notice_fields(model, notice, |key, field| {
                *fields += &declaration(key, field)
            });
        });
        let stream = match notice {
            Notice::Log { .. } => &mut self.logs,
            _ => &mut self.events,
        };
        let time = self.axis.place(time.unwrap_or(model.now()));
        stream.begin(model, class, time, Field::Absent, true);
        listing::notice_fields(model, notice, |key, field| stream.put(model, key, field));
    }
}

impl Export for Ctf {
    const FILES: &[&str] = &["events", "logs", "metadata"];

    fn ready(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.events.out, &mut self.logs.out, &mut self.metadata].into_iter()
    }

    fn finish(&mut self, _: &Model) {
        let mut text = PREAMBLE.to_owned();
        for (id, (name, fields)) in self.classes.iter().enumerate() {
            let _ = writeln!(
                text,
                "\nevent {{ name = \"{name}\"; id = {id}; fields := struct {{{fields} }}; }};"
            );
        }
        self.metadata.put(text.as_bytes());
    }
}
