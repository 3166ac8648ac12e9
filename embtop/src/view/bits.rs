//! Each thread's notification bits, who set them, and what became of them.

use emb_decoder::model::{Known, Model, Setter, ThreadIx, bit_numbers};
use emb_decoder::units::{Ns, grouped};
use emb_trace_format::{Classes, SetOutcome};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::{Cell, Column, Listing, Record};
use super::look::{AMBER, BLUE, BOLD, GREEN, PLAIN};
use super::text::{self, age, bit_name, count, duration, faint, fit_name, known, none, timestamp};
use super::{Canvas, inset, split};
use crate::app::{Cursor, Link, Page};
use crate::state::{Change, Kind, State};

const COLUMNS: &[Column] = &[
    Column::name("THREAD", 9),
    Column::text("BIT", 12),
    Column::text("STATE", 7),
    Column::text("LAST SET BY", 14),
    Column::name("AT", 10),
    Column::figure("AGE"),
    Column::tally("SETS").only_from(100),
    Column::name("BOUND TO", 8).only_from(110),
];
const HISTORY_COLUMNS: &[Column] = &[
    Column::figure("TIME"),
    Column::text("WHAT", 16),
    Column::name("AT", 10),
    Column::text("SET BY", 14),
    Column::figure("AGE"),
];

/// The bits of each thread that the firmware is seen to use.
pub fn used_bits(state: &State) -> Vec<(ThreadIx, u32)> {
    let model = state.model();
    let bindings: Vec<_> = model
        .objects()
        .iter()
        .filter_map(|(_, object)| object.binding?)
        .collect();
    let used = model.threads().iter().map(|(index, thread)| {
        let bound = bindings
            .iter()
            .filter(|binding| binding.thread == index)
            .map(|binding| binding.bit);
        let seen = (0..u32::BITS).filter(|&bit| {
            thread.bits.setter(bit).is_some() || state.bit_log().of(index, bit).next().is_some()
        });
        let mask = bound
            .chain(seen)
            .fold(0, |mask, bit| mask | 1u32.unbounded_shl(bit));
        (index, mask | thread.bits.pending | awaited(model, index))
    });
    used.filter(|&(_, mask)| mask != 0).collect()
}

fn awaited(model: &Model, thread: ThreadIx) -> u32 {
    model[thread].wait().map_or(0, |wait| wait.mask)
}

/// The bit's symbol in the grid, and its state in a word.
fn state_of(model: &Model, thread: ThreadIx, bit: u32) -> [Span<'static>; 2] {
    let has = |mask: u32| mask >> bit & 1 != 0;
    let bits = &model[thread].bits;
    let (symbol, word, style) = match (
        has(bits.known),
        has(bits.pending),
        has(awaited(model, thread)),
    ) {
        (true, true, true) => ("◉", "both", GREEN),
        (true, true, false) => ("●", "pending", GREEN),
        (_, _, true) => ("○", "awaited", BLUE),
        (true, ..) => ("-", "clear", PLAIN),
        (false, ..) => ("?", "?", AMBER),
    };
    [symbol, word].map(|text| Span::styled(text, style))
}

fn bound_to(model: &Model, thread: ThreadIx, bit: u32) -> Known<Option<String>> {
    let bound = model.objects().iter().filter(|(_, object)| {
        (object.binding.flatten())
            .is_some_and(|binding| (binding.thread, binding.bit) == (thread, bit))
    });
    let names: Vec<_> = bound.map(|(_, object)| object.name.as_str()).collect();
    match names.is_empty() {
        true => model.is_complete().then_some(None),
        false => Some(Some(names.join(", "))),
    }
}

fn site(model: &Model, setter: &Setter) -> Span<'static> {
    model.site_label(setter.site).map_or_else(none, Span::from)
}

/// The first `most` of the `used` bits.
pub fn listing(state: &State, used: &[(ThreadIx, u32)], most: usize) -> Listing {
    let model = state.model();
    let switched_off = text::switched_off(model, Classes::NOTIFY, "Notification bits");
    let bits = used
        .iter()
        .flat_map(|&(thread, mask)| bit_numbers(mask).map(move |bit| (thread, bit)));
    let bits = bits.take(if switched_off.is_some() { 0 } else { most });
    Listing {
        columns: COLUMNS,
        records: bits
            .map(|(thread, bit)| record(state, thread, bit))
            .collect(),
        empty: switched_off.unwrap_or_else(|| text::nothing_yet(model, "notification bits in use")),
    }
}

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor) {
    let (state, model) = (canvas.state, canvas.state.model());
    let used = used_bits(state);
    let listing = listing(state, &used, usize::MAX);
    let grid_lines = (used.len() as u16 + 5).min(area.height / 2);
    let (Some(Link::Page(Page::Bit(thread, bit))), rest) =
        canvas.table(area, grid_lines, listing, cursor)
    else {
        return;
    };
    let [detail, rest] = split(split(rest, 1)[1], 1);
    let mut spans = vec![
        Span::styled(bit_name(model, thread, bit), BOLD),
        faint(": bound to "),
    ];
    spans.push(
        bound_to(model, thread, bit).map_or_else(text::unknown, |name| {
            name.unwrap_or("nothing".into()).into()
        }),
    );
    if let Some(setter) = model[thread].bits.setter(bit) {
        spans.extend([faint(", set at "), site(model, setter)]);
    }
    canvas.lines(inset(detail), [spans.into()]);
    grid(canvas, rest, &used, (thread, bit));
}

fn record(state: &State, thread: ThreadIx, bit: u32) -> Record {
    let model = state.model();
    let [_, word] = state_of(model, thread, bit);
    let sets = state
        .who()
        .bit(thread, bit)
        .map(|stats| stats.setters.values().map(|counts| counts.count).sum());
    // Only a trace that is whole since boot shows that nobody has set it.
    let health = model.health();
    let is_whole = (health.before_attach, health.lost) == (0, 0)
        && !health.not_recorded.contains(Classes::NOTIFY);
    let [by, at, age] = match model[thread].bits.setter(bit) {
        Some(setter) => [
            text::setter(model, setter).into(),
            site(model, setter).into(),
            duration(age(model, setter.time)),
        ],
        None => [(); 3].map(|()| if is_whole { none() } else { text::unknown() }.into()),
    };
    let name = model.bit_name(thread, bit).unwrap_or_default();
    Record {
        link: Link::Page(Page::Bit(thread, bit)),
        cells: vec![
            model[thread].name.clone().into(),
            Line::from(vec![faint(format!("{bit} ")), name.into()]).into(),
            word.into(),
            by,
            at,
            age,
            count(sets.or(Some(0))),
            bound_to(model, thread, bit)
                .map_or_else(text::unknown, |name| name.map_or_else(none, Span::from))
                .into(),
        ],
    }
}

/// Threads by bits, with the selected thread in sight.
fn grid(canvas: &mut Canvas<'_>, area: Rect, used: &[(ThreadIx, u32)], selected: (ThreadIx, u32)) {
    let model = canvas.state.model();
    let inner = canvas.pane(area, "● pending  ○ awaited  ◉ both  - clear");
    let names = (inner.width / 4).min(32);
    let each = if inner.width >= names + 3 * 32 { 3 } else { 1 };
    let gap = |bit: u32| if bit.is_multiple_of(4) { " " } else { "" };
    let numbers = (0..u32::BITS)
        .step_by(4)
        .map(|bit| format!(" {bit:<0$}", 4 * each));
    let heading = faint(format!(
        "{:1$}{2}",
        "",
        usize::from(names),
        numbers.collect::<String>()
    ));
    let place = used
        .iter()
        .position(|&(thread, _)| thread == selected.0)
        .unwrap_or(0);
    let first = (place + 2).saturating_sub(inner.height.into()).min(place);
    let rows = used[first..].iter().map(|&(thread, mask)| {
        let mut line = fit_name(Line::from(model[thread].name.clone()), names);
        line.push_span(" ".repeat(usize::from(names).saturating_sub(line.width())));
        for bit in 0..u32::BITS {
            let [symbol, _] = state_of(model, thread, bit);
            let symbol = if mask >> bit & 1 == 0 && symbol.content == "-" {
                faint("·")
            } else {
                symbol
            };
            let style = if (thread, bit) == selected {
                super::look::REVERSED
            } else {
                PLAIN
            };
            line.extend([
                gap(bit).into(),
                symbol.patch_style(style),
                " ".repeat(each - 1).into(),
            ]);
        }
        line
    });
    canvas.lines(inner, [heading.into()].into_iter().chain(rows));
}

/// One bit: all who have set it, and the last things that happened to it.
pub fn draw_one(
    canvas: &mut Canvas<'_>,
    area: Rect,
    cursor: &mut Cursor,
    thread: ThreadIx,
    bit: u32,
) {
    let (state, model) = (canvas.state, canvas.state.model());
    let mut setters =
        (state.who().bit(thread, bit)).map_or(Vec::new(), |stats| Vec::from_iter(&stats.setters));
    setters.sort_by_key(|&(source, counts)| (std::cmp::Reverse(counts.count), source));
    let [top, rest] = split(
        area,
        (setters.len().max(1) as u16)
            .saturating_add(1)
            .min(area.height / 3),
    );
    let inner = canvas.pane(top, "Set by");
    let least = if canvas.is_partial { "≥" } else { "" };
    let lines = setters.iter().map(|(source, counts)| {
        let setter = Setter {
            context: source.context,
            via: source.via,
            site: source.site,
            time: None,
        };
        let mut line = Line::from(format!(
            "{:>10}×  ",
            format!("{least}{}", grouped(counts.count))
        ));
        line.extend(text::setter(model, &setter));
        line.extend([faint(" at "), site(model, &setter)]);
        line.extend(
            (counts.coalesced > 0)
                .then(|| faint(format!(", {} while pending", grouped(counts.coalesced)))),
        );
        line
    });
    canvas.lines(
        inner,
        lines.chain(
            setters
                .is_empty()
                .then(|| faint("No set has been seen.").into()),
        ),
    );

    canvas.pane(rest, "History, latest first");
    let records = state.bit_log().of(thread, bit).map(|change| Record {
        link: Link::Change(thread, change.at, change.number),
        cells: history(model, change),
    });
    let listing = Listing {
        columns: HISTORY_COLUMNS,
        records: records.collect(),
        empty: "Nothing has been seen to happen to it.".into(),
    };
    canvas.table(split(rest, 1)[1], 0, listing, cursor);
}

fn history(model: &Model, change: &Change) -> Vec<Cell> {
    let (what, site, age) = match change.kind {
        Kind::Set {
            outcome,
            was_pending,
        } => {
            let what = match outcome {
                SetOutcome::Woke => "set, woke it",
                SetOutcome::Dropped => "set, but it had ended",
                SetOutcome::Pending if was_pending => "set again",
                SetOutcome::Pending => "set",
            };
            (
                Span::styled(what, GREEN),
                change.setter.map(|setter| setter.site),
                none().into(),
            )
        }
        Kind::Taken { by_wait, site, age } => {
            let what = if by_wait { "ended the wait" } else { "cleared" };
            (
                Span::styled(what, BLUE),
                Some(site),
                Cell::figure(known(age.map(Ns)), age),
            )
        }
    };
    vec![
        Cell::figure(timestamp(change.at.time_ns), Some(change.number)),
        what.into(),
        site.and_then(|site| model.site_label(site))
            .map_or_else(none, Span::from)
            .into(),
        change.setter.map_or(text::unknown().into(), |setter| {
            text::setter(model, &setter).into()
        }),
        age,
    ]
}
