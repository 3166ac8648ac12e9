//! One line for each event, as text or JSON.

use anstyle::{AnsiColor, Style};
use emb_trace_format::ObjectId;

use super::{Buffer, Field, Texts};
use crate::model::{Known, Model, Notice, Observer, Step, bit_numbers};
use crate::symbols::Level;

const SECOND: u64 = 1_000_000_000;
const SECONDS_WIDTH: usize = 5;
const CONTEXT_WIDTH: usize = 24;
const NAME_WIDTH: usize = 14;

/// How [`Lines`] are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Time, context, event and `field=value`, in columns.
    Text,
    /// That, with logs and trouble in colour.
    Coloured,
    /// One JSON object.
    Json,
}

/// Lists every event and notice that it sees.
#[derive(Clone, Debug)]
pub struct Lines {
    /// The lines so far. Clear it once they have been written.
    pub out: Buffer,
    format: Format,
    texts: Texts,
}

/// The name and fields of one event as text, for a view that shows time and context its own way.
pub fn line(model: &Model, step: &Step) -> String {
    let mut lines = Lines::new(Format::Text);
    lines.out.put(super::name(&step.event).as_bytes());
    super::fields(model, step, |key, field| {
        lines.plain_field(model, key, field)
    });
    String::from_utf8_lossy(lines.out.as_bytes()).into_owned()
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[inline(never)]
fn microseconds(out: &mut Buffer, ns: u64) {
    out.decimal(ns / 1000);
    out.put(b".");
    out.last_digits(ns % 1000, 3);
    out.put(b"us");
}

impl Lines {
    /// No lines yet.
    pub fn new(format: Format) -> Self {
        let escape = match format {
            Format::Json => json_string,
            Format::Text | Format::Coloured => str::to_owned,
        };
        Self {
            out: Buffer::default(),
            format,
            texts: Texts::new(escape),
        }
    }

    #[inline(always)]
    fn begin_text(&mut self, model: &Model, time: Known<u64>, context: Field<'_>, name: &str) {
        let out = &mut self.out;
        if let Some(time) = time {
            let (seconds, fraction) = (time / SECOND, time % SECOND);
            let digits = (seconds | 1).ilog10() as usize + 1;
            out.put_first(&[b' '; 8], SECONDS_WIDTH.saturating_sub(digits));
            out.decimal(seconds);
            out.put(&[b'.', b'0' + (fraction / (SECOND / 10)) as u8]);
            out.last_digits(fraction % (SECOND / 10), 8);
            out.put(b"  ");
        } else {
            out.put(b"    ?            ");
        }
        let column = out.position() + CONTEXT_WIDTH;
        self.text_value(model, context);
        self.out.pad_to(column);
        self.out.put(name.as_bytes());
        // Each field brings a space of its own.
        (self.out).put_first(&[b' '; 16], (NAME_WIDTH - 1).saturating_sub(name.len()));
    }

    // Unoptimised, a copy for each field of each event would overflow the stack.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn text_field(&mut self, model: &Model, key: &'static str, field: Field<'_>) {
        let key = match field {
            Field::Absent | Field::Flag(false) => return,
            _ => key.strip_suffix("_ns").unwrap_or(key),
        };
        self.out.put(b" ");
        self.out.put(key.as_bytes());
        if field != Field::Flag(true) {
            self.out.put(b"=");
            self.text_value(model, field);
        }
    }

    #[inline(always)]
    fn text_value(&mut self, model: &Model, field: Field<'_>) {
        let out = &mut self.out;
        match field {
            Field::Bits(mask, thread) => self.named_bits(model, mask, thread),
            Field::Address(address) => out.hex(address),
            Field::Nanos(ns) => microseconds(out, ns),
            Field::Word(word) => out.put(word.as_bytes()),
            Field::Text(text) => self.texts.text(text, out),
            Field::Absent => out.put(b"-"),
            Field::Unknown => out.put(b"?"),
            _ => self.common_value(model, field),
        }
    }

    #[inline(never)]
    fn named_bits(&mut self, model: &Model, mask: u32, thread: ObjectId) {
        let out = &mut self.out;
        out.hex(mask);
        let mut prefix = b'(';
        for bit in bit_numbers(mask) {
            if self.texts.bit(model, thread, bit, prefix, out) {
                prefix = b'|';
            }
        }
        out.put_first(b")", usize::from(prefix == b'|'));
    }

    #[inline(always)]
    fn begin_json(&mut self, model: &Model, time: Known<u64>, context: Field<'_>, name: &str) {
        self.out.put(b"{\"time_ns\":");
        self.json_value(model, time.map_or(Field::Unknown, Field::Nanos));
        self.out.put(b",\"event\":\"");
        self.out.put(name.as_bytes());
        self.out.put(b"\",\"context\":");
        self.json_value(model, context);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn json_field(&mut self, model: &Model, key: &'static str, field: Field<'_>) {
        self.out.put(b",\"");
        self.out.put(key.as_bytes());
        self.out.put(b"\":");
        self.json_value(model, field);
    }

    #[inline(always)]
    fn json_value(&mut self, model: &Model, field: Field<'_>) {
        let out = &mut self.out;
        match field {
            Field::Bits(number, _) | Field::Address(number) => out.decimal(number.into()),
            Field::Word(word) => {
                out.put(b"\"");
                out.put(word.as_bytes());
                out.put(b"\"");
            }
            Field::Text(text) => self.texts.text(text, out),
            _ => self.common_value(model, field),
        }
    }

    #[inline(always)]
    fn common_value(&mut self, model: &Model, field: Field<'_>) {
        let out = &mut self.out;
        match field {
            Field::Name(id) => self.texts.name(model, id, out),
            Field::Site(id) => self.texts.site(model, id, out),
            Field::Label(id) => self.texts.label(model, id, out),
            Field::Variable(address) => self.texts.variable(model, address, out),
            Field::Number(number) | Field::Nanos(number) => out.decimal(number),
            Field::Signed(number) => out.signed(number),
            Field::Flag(true) => out.put(b"true"),
            Field::Flag(false) => out.put(b"false"),
            _ => out.put(b"null"),
        }
    }

    /// One copy of the field writers, for the lines whose speed does not matter.
    #[inline(never)]
    fn plain_field(&mut self, model: &Model, key: &'static str, field: Field<'_>) {
        match self.format {
            Format::Json => self.json_field(model, key, field),
            Format::Text | Format::Coloured => self.text_field(model, key, field),
        }
    }

    #[inline(never)]
    fn plain_line(
        &mut self,
        model: &Model,
        (name, time): (&str, Known<u64>),
        context: Field<'_>,
        style: Style,
        fields: &dyn Fn(&mut Self),
    ) {
        if self.format == Format::Json {
            self.begin_json(model, time, context, name);
            fields(self);
            return self.out.put(b"}\n");
        }
        let style = Some(style).filter(|_| self.format == Format::Coloured);
        let style = style.unwrap_or_default();
        self.out.put(style.to_string().as_bytes());
        self.begin_text(model, time, context, name);
        fields(self);
        self.out.put(format!("{style:#}\n").as_bytes());
    }

    #[inline(never)]
    fn text_event(&mut self, model: &Model, step: &Step) {
        let context = super::context(model, step.context);
        self.begin_text(model, Some(model.now()), context, super::name(&step.event));
        super::fields(
            model,
            step,
            #[inline(always)]
            |key, field| self.text_field(model, key, field),
        );
        self.out.put(b"\n");
    }

    #[inline(never)]
    fn json_event(&mut self, model: &Model, step: &Step) {
        let context = super::context(model, step.context);
        self.begin_json(model, Some(model.now()), context, super::name(&step.event));
        super::fields(
            model,
            step,
            #[inline(always)]
            |key, field| self.json_field(model, key, field),
        );
        self.out.put(b"}\n");
    }
}

impl Observer for Lines {
    #[inline(always)]
    fn event(&mut self, model: &Model, step: &Step) {
        match self.format {
            Format::Json => self.json_event(model, step),
            Format::Text | Format::Coloured => self.text_event(model, step),
        }
    }

    fn unverified(&mut self, model: &Model, step: &Step) {
        let heading = (super::name(&step.event), Some(model.now()));
        let context = super::context(model, step.context);
        self.plain_line(model, heading, context, Style::new().dimmed(), &|lines| {
            super::fields(model, step, |key, field| {
                lines.plain_field(model, key, field)
            });
            lines.plain_field(model, "unverified", Field::Flag(true));
        });
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let Some(heading) = super::notice(model, notice) else {
            return;
        };
        let colour = match notice {
            Notice::Lost { .. } | Notice::Damage { .. } | Notice::Clock(_) => AnsiColor::Red,
            Notice::Log { log, .. } => match log.level {
                Some(Level::Error) => AnsiColor::Red,
                Some(Level::Warn) => AnsiColor::Yellow,
                _ => AnsiColor::Green,
            },
            _ => AnsiColor::Magenta,
        };
        self.plain_line(
            model,
            heading,
            Field::Absent,
            colour.on_default(),
            &|lines| {
                super::notice_fields(model, notice, |key, field| {
                    lines.plain_field(model, key, field)
                });
            },
        );
    }
}
