//! One row for each event, as RFC 4180 has it.

use super::Export;
use crate::listing::{self, Buffer, Field, Texts};
use crate::model::{Known, Model, Notice, Observer, Step};
use crate::symbols::printable;

const HEADER: &[u8] = b"boot,time_ns,event,context,queue,item,thread,object,bits,result,latency_ns,duration_ns,site,details\r\n";
/// How many of those columns are fields. Any other field goes into `details`.
const COLUMNS: usize = 9;

#[inline]
fn column(key: &str) -> Option<usize> {
    Some(match key {
        "queue" => 0,
        "item" | "timer" => 1,
        "thread" | "target" => 2,
        "object" | "exception" | "handle" => 3,
        "bits" | "mask" => 4,
        "result" => 5,
        "latency_ns" => 6,
        "duration_ns" => 7,
        "site" => 8,
        _ => return None,
    })
}

/// A spreadsheet would run a cell that starts like a formula, so an apostrophe keeps it text.
fn cell(text: &str) -> String {
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    match (formula, text.contains([',', '"', ';'])) {
        (false, false) => text.into(),
        (false, true) => format!("\"{}\"", quoted(text)),
        (true, _) => format!("\"'{}\"", quoted(text)),
    }
}

/// Text within quotation marks.
fn quoted(text: &str) -> String {
    text.replace('"', "\"\"")
}

/// See the [module](self).
pub struct Csv {
    cells: Values,
    details: Values,
}

struct Values {
    out: Buffer,
    texts: Texts,
    escape: fn(&str) -> String,
}

impl Values {
    fn new(escape: fn(&str) -> String) -> Self {
        Self {
            out: Buffer::default(),
            texts: Texts::new(escape),
            escape,
        }
    }

    #[inline]
    fn put(&mut self, model: &Model, field: Field<'_>) {
        let out = &mut self.out;
        match field {
            Field::Name(id) => self.texts.name(model, id, out),
            Field::Site(id) => self.texts.site(model, id, out),
            Field::Label(id) => self.texts.label(model, id, out),
            Field::Variable(address) => self.texts.variable(model, address, out),
            Field::Bits(number, _) | Field::Address(number) => out.decimal(number.into()),
            Field::Number(number) | Field::Nanos(number) => out.decimal(number),
            Field::Signed(number) => out.signed(number),
            Field::Flag(true) => out.put(b"true"),
            Field::Flag(false) => out.put(b"false"),
            Field::Word(word) => out.put(word.as_bytes()),
            Field::Text(text) => out.put((self.escape)(&printable(text)).as_bytes()),
            Field::Absent | Field::Unknown => {}
        }
    }

    #[inline(never)]
    fn put_detail(&mut self, model: &Model, key: &str, field: Field<'_>) {
        if !matches!(field, Field::Absent | Field::Unknown) {
            self.out.put(b" ");
            self.out.put(key.as_bytes());
            self.out.put(b"=");
            self.put(model, field);
        }
    }
}

impl Default for Csv {
    fn default() -> Self {
        let mut cells = Values::new(cell);
        cells.out.put(HEADER);
        Self {
            cells,
            details: Values::new(quoted),
        }
    }
}

impl Csv {
    #[inline]
    fn row(
        &mut self,
        model: &Model,
        (name, time): (&str, Known<u64>),
        context: Field<'_>,
        columns: &[Field<'_>; COLUMNS],
    ) {
        let cells = &mut self.cells;
        cells.out.decimal(model.health().boots);
        cells.out.put(b",");
        cells.put(model, time.map_or(Field::Unknown, Field::Nanos));
        cells.out.put(b",");
        cells.out.put(name.as_bytes());
        cells.out.put(b",");
        cells.put(model, context);
        for field in columns {
            cells.out.put(b",");
            if !matches!(field, Field::Absent) {
                cells.put(model, *field);
            }
        }
        if let Some((_space, details)) = self.details.out.as_bytes().split_first() {
            cells.out.put(b",\"");
            cells.out.put(details);
            cells.out.put(b"\"\r\n");
            self.details.out.clear();
        } else {
            cells.out.put(b",\r\n");
        }
    }

    #[inline(never)]
    fn step(&mut self, model: &Model, step: &Step) {
        let mut columns = [Field::Absent; COLUMNS];
        listing::fields(
            model,
            step,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |key, field| match column(key) {
                Some(column) => columns[column] = field,
                None => self.details.put_detail(model, key, field),
            },
        );
        let heading = (listing::name(&step.event), Some(model.now()));
        self.row(
            model,
            heading,
            listing::context(model, step.context),
            &columns,
        );
    }
}

impl Observer for Csv {
    #[inline]
    fn event(&mut self, model: &Model, step: &Step) {
        self.step(model, step);
    }

    fn unverified(&mut self, model: &Model, step: &Step) {
        self.details
            .put_detail(model, "unverified", Field::Flag(true));
        self.step(model, step);
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let Some(heading) = listing::notice(model, notice) else {
            return;
        };
        let mut site = None;
        listing::notice_fields(model, notice, |key, field| match (key, field) {
            ("site", Field::Text(text)) => site = Some(text.to_owned()),
            _ => self.details.put_detail(model, key, field),
        });
        let mut columns = [Field::Absent; COLUMNS];
        columns[COLUMNS - 1] = site.as_deref().map_or(Field::Absent, Field::Text);
        self.row(model, heading, Field::Absent, &columns);
    }
}

impl Export for Csv {
    fn ready(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.cells.out].into_iter()
    }
}
