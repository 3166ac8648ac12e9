//! How values are written.

use emb_decoder::model::{Context, Known, Model, Setter, ThreadIx, bit_numbers};
use emb_decoder::units::Ns;
use emb_trace_format::Classes;
use ratatui::text::{Line, Span};

use super::listing::Cell;
use super::look::{AMBER, FAINT};

pub const NOT_RECORDED: &str = "not recorded";

pub fn unknown() -> Span<'static> {
    Span::styled("?", AMBER)
}

/// Known to be absent.
pub fn none() -> Span<'static> {
    faint("-")
}

pub fn faint(text: impl Into<String>) -> Span<'static> {
    Span::styled(text.into(), FAINT)
}

pub fn known(text: Known<impl ToString>) -> Span<'static> {
    text.map_or_else(unknown, |text| text.to_string().into())
}

/// What to say in place of a view, if what it shows is switched off.
pub fn switched_off(model: &Model, class: Classes, what: &str) -> Option<String> {
    let name = Classes::NAMED.iter().find(|named| named.1 == class)?.0;
    (model.health().boots > 0 && !model.records(class)).then(|| {
        format!("{what}: {NOT_RECORDED}. The {name} class is switched off; pass --classes all.")
    })
}

/// What to say in place of an empty table.
pub fn nothing_yet(model: &Model, what: &str) -> String {
    match (model.health().boots, model.is_complete()) {
        (0, _) => "Waiting for the trace.".into(),
        (_, false) => format!("No {what} have been seen yet."),
        (_, true) => format!("The firmware has no {what}."),
    }
}

pub fn duration(ns: Known<u64>) -> Cell {
    Cell::figure(known(ns.map(Ns)), ns)
}

/// A figure from samples, of which there may be none.
pub fn sampled(ns: Option<u64>) -> Cell {
    ns.map_or_else(|| Cell::figure(none(), None), |ns| duration(Some(ns)))
}

pub fn age(model: &Model, since: Known<u64>) -> Known<u64> {
    model.since(since?)
}

pub fn count(number: Known<u64>) -> Cell {
    Cell::figure(known(number), number)
}

pub fn percent(share: Known<f64>) -> Cell {
    let text = share.map(|share| format!("{:.1}%", share * 100.0));
    Cell::figure(known(text), share.map(|share| (share * 1e9) as u64))
}

/// A large number in four or five characters.
pub fn rounded(number: f64) -> String {
    match number {
        ..9_999.5 => format!("{number:.0}"),
        ..999_500.0 => format!("{:.0}k", number / 1e3),
        ..999_950_000.0 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}G", number / 1e9),
    }
}

/// Seconds since boot, to the microsecond.
pub fn timestamp(ns: u64) -> String {
    format!("{}.{:06}", ns / 1_000_000_000, ns / 1_000 % 1_000_000)
}

pub fn uptime(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3_600 % 24, seconds / 60 % 60);
    match seconds {
        ..60 => format!("{seconds}.{} s", ns / 100_000_000 % 10),
        60..86_400 => format!("{hours}:{minutes:02}:{:02}", seconds % 60),
        _ => format!("{days}d {hours}:{minutes:02}"),
    }
}

pub fn name_of(model: &Model, context: Context) -> Span<'static> {
    known(model.name(context))
}

/// Who set a bit, and through what.
pub fn setter(model: &Model, setter: &Setter) -> Line<'static> {
    let via = setter
        .via
        .map(|object| faint(format!(" via {}", model[object].name)));
    let partition = (model.partition_of(setter.context).flatten())
        .map(|partition| faint(format!(" in {}", model[partition].name)));
    [name_of(model, setter.context)]
        .into_iter()
        .chain(partition)
        .chain(via)
        .collect()
}

pub fn bit_name(model: &Model, thread: ThreadIx, bit: u32) -> String {
    (model.bit_name(thread, bit)).unwrap_or_else(|| format!("bit {bit}"))
}

pub fn bit_names(model: &Model, thread: ThreadIx, mask: u32, between: &str) -> String {
    let names = bit_numbers(mask).map(|bit| bit_name(model, thread, bit));
    names.collect::<Vec<_>>().join(between)
}

/// A block whose height is the share that `part` is of `whole`, and never nothing.
pub fn level(part: u64, whole: u64) -> char {
    let eighths = (u128::from(part) * 8).div_ceil(whole.max(1).into());
    ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths.clamp(1, 8) as usize - 1]
}

/// `text` with only the last part of each module path and file path.
pub fn without_paths(text: &str) -> String {
    let words = text.split_inclusive([' ', '=', '(']).map(|word| {
        let name = word.rsplit("::").next().unwrap_or(word);
        let file = name.rsplit('/').next().filter(|file| file.contains(".rs:"));
        file.unwrap_or(name)
    });
    words.collect()
}

/// Drops the paths from a line of names that is wider than `width`.
pub fn brief(mut line: Line<'_>, width: u16) -> Line<'_> {
    if line.width() > width.into() {
        for span in &mut line.spans {
            span.content = without_paths(&span.content).into();
        }
    }
    fit(line, width)
}

/// Cuts the start off a name that is wider than `width`, at a part of its path if it can.
pub fn fit_name(mut line: Line<'_>, width: u16) -> Line<'_> {
    let is_too_wide = line.width() > width.into();
    if let (true, [name]) = (is_too_wide, &mut line.spans[..]) {
        let text = &name.content;
        let parts = text
            .match_indices([':', '/'])
            .filter(|&(at, mark)| mark == "/" || text[..at].ends_with(':'));
        let starts = parts
            .map(|(at, _)| at + 1)
            .chain(text.char_indices().map(|(at, _)| at));
        let end = starts
            .map(|at| &text[at..])
            .find(|end| Span::raw(*end).width() < width.into());
        name.content = format!("…{}", end.unwrap_or_default()).into();
    }
    fit(line, width)
}

/// Cuts `line` to `width`, and marks the cut.
pub fn fit(mut line: Line<'_>, width: u16) -> Line<'_> {
    if line.width() <= width.into() {
        return line;
    }
    let mut room = usize::from(width.saturating_sub(1));
    let mut spans = Vec::new();
    for span in line.spans {
        if let Some(left) = room.checked_sub(span.width()) {
            room = left;
            spans.push(span);
            continue;
        }
        let graphemes = span.styled_graphemes(span.style).map_while(|grapheme| {
            room = room.checked_sub(Span::raw(grapheme.symbol).width())?;
            Some(grapheme.symbol)
        });
        spans.push(Span::styled(
            graphemes.chain(["…"]).collect::<String>(),
            span.style,
        ));
        break;
    }
    line.spans = spans;
    line
}
