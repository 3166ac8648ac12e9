//! One event, log or notice as a line.

use std::fmt::Write;

use emb_decoder::listing::{self, Field};
use emb_decoder::model::{Context, Model, Notice, Step, bit_numbers, class_names};
use emb_decoder::symbols::{Level, Symbols, printable};
use emb_decoder::units::{Ns, Time, counted};
use emb_trace_format::Event;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::WIDE;
use super::look::{ALARM, AMBER, BLUE, GREEN, PLAIN, PURPLE, RED, TEAL};
use super::text::{faint, fit, fit_name, name_of, timestamp, without_paths};
use crate::state::{Block, Entry, Row};

/// What a notice means to the user, unless it is of no interest.
pub fn describe(notice: &Notice<'_>, boot: u64) -> Option<String> {
    Some(match *notice {
        Notice::Boot => format!("boot {boot} is traced from here"),
        Notice::BeforeAttach(count) => format!("{} came before attach", counted(count, "event")),
        Notice::Lost {
            count, overflowed, ..
        } => {
            let cause = if overflowed {
                ": the ring was full"
            } else {
                ""
            };
            format!("{} lost{cause}", counted(count, "event"))
        }
        Notice::Damage { bytes } => format!("{} left out", counted(bytes, "damaged byte")),
        Notice::Classes(classes) => format!("recording only: {}", class_names(classes).join(", ")),
        Notice::Halted => "the core is halted".into(),
        Notice::Resumed => "the core runs again".into(),
        Notice::Clock(fault) => fault.to_string(),
        Notice::Restated | Notice::Log { .. } => return None,
    })
}

/// Who, what and the details.
fn parts(model: &Model, block: &Block, row: &Row) -> [Span<'static>; 3] {
    match &row.entry {
        Entry::Event(step) => [
            name_of(model, step.context).patch_style(colour(step.context)),
            Span::styled(listing::name(&step.event), gravity(&step.event)),
            fields(model, model.symbols_of(block.boot.build_id), step).into(),
        ],
        Entry::Log(stamped) => {
            let log = &stamped.1;
            let style = match log.level {
                Some(Level::Error) => RED,
                Some(Level::Warn) => AMBER,
                _ => TEAL,
            };
            let level = log
                .level
                .map_or("log".into(), |level| format!("log {level}"));
            let source = log.source.as_ref().map(|source| source.to_string());
            [
                faint(printable(&source.unwrap_or_default())),
                Span::styled(level, style),
                Span::styled(printable(&log.text).into_owned(), style),
            ]
        }
        Entry::Notice(notice) => {
            let is_loss = matches!(notice, Notice::Lost { .. } | Notice::Damage { .. });
            let text = describe(notice, block.ordinal).unwrap_or_default();
            [
                "".into(),
                faint("──"),
                Span::styled(text, if is_loss { ALARM } else { AMBER }),
            ]
        }
        Entry::Handover => Default::default(),
    }
}

pub fn line(model: &Model, block: &Block, row: &Row, width: u16) -> Line<'static> {
    let time = match &row.entry {
        Entry::Log(stamped) => stamped.0,
        _ => Some(row.time),
    };
    let stamp = |ns| match width >= WIDE {
        true => Time(ns).to_string(),
        false => timestamp(ns),
    };
    let (time, time_width) = (time.map_or("?".into(), stamp), stamp(model.now()).len());
    let [who, what, mut details] = parts(model, block, row);
    if width < WIDE && matches!(row.entry, Entry::Event(_)) {
        details.content = without_paths(&details.content).into();
    }
    let who_width = (width / 5).min(32);
    let mut line = fit(
        Line::from(vec![faint(format!("{time:>time_width$} "))]),
        width,
    );
    let who = fit_name(who.into(), who_width);
    let padding = usize::from(who_width) + 1 - who.width().min(who_width.into());
    line.extend(who);
    line.extend([
        " ".repeat(padding).into(),
        Span::styled(format!("{:13} ", what.content), what.style),
        details,
    ]);
    line
}

pub fn in_full(model: &Model, block: &Block, row: &Row) -> String {
    let [who, what, details] = parts(model, block, row);
    format!("{who} {what} {details}")
}

fn gravity(event: &Event) -> Style {
    match event {
        Event::Fault { .. } | Event::PartitionFault { .. } => ALARM,
        Event::Denial { .. }
        | Event::BudgetOverrun { .. }
        | Event::CriticalOverrun { .. }
        | Event::DeadlineMiss { .. } => AMBER,
        _ => PLAIN,
    }
}

fn colour(context: Context) -> Style {
    match context {
        Context::Interrupt(_) | Context::Timer(_) => PURPLE,
        Context::Item(_) => GREEN,
        Context::Thread(_) => BLUE,
        Context::Unknown | Context::Main | Context::Kernel => PLAIN,
    }
}

/// `symbols` are those of the event's own build, which may not be the one that runs now.
fn fields(model: &Model, symbols: &dyn Symbols, step: &Step) -> String {
    let mut text = String::new();
    listing::fields(model, step, |key, field| {
        let value = match field {
            Field::Absent | Field::Flag(false) => return,
            Field::Flag(true) => return text.extend([key, " "]),
            Field::Name(id) => symbols.label(id.0),
            Field::Site(id) => symbols
                .site(id.0)
                .map_or(format!("#{:#x}", id.0), |site| site.to_string()),
            Field::Label(id) => symbols.label_text(id.0).unwrap_or(format!("#{:#x}", id.0)),
            Field::Bits(0, _) => "none".into(),
            Field::Bits(mask, thread) => {
                let name = |bit| {
                    symbols
                        .bit(thread.0, bit as u8)
                        .unwrap_or(format!("bit{bit}"))
                };
                bit_numbers(mask).map(name).collect::<Vec<_>>().join("|")
            }
            Field::Address(address) => format!("{address:#x}"),
            Field::Variable(address) => symbols.variable_label(address),
            Field::Nanos(ns) => Ns(ns).to_string().replace(' ', ""),
            Field::Number(number) => number.to_string(),
            Field::Signed(number) => number.to_string(),
            Field::Word(word) | Field::Text(word) => word.into(),
            Field::Unknown => "?".into(),
        };
        let _ = write!(
            text,
            "{}={} ",
            key.trim_end_matches("_ns"),
            printable(&value)
        );
    });
    text.pop();
    text
}
