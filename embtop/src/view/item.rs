//! One item: its worst starts, and why the selected one was late.

use emb_decoder::model::{ItemIx, Moment, ThreadIx};
use emb_decoder::symbols::printable;
use emb_decoder::why::Explanation;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::listing::{Cell, Column, Listing, Record};
use super::text::{duration, faint, none, percent, timestamp};
use super::{Canvas, inset, side_by_side, split, why};
use crate::app::{Cursor, Link};
use crate::state::Start;

const COLUMNS: &[Column] = &[
    Column::figure("LATENCY"),
    Column::figure("STARTED AT"),
    Column::figure("SHARE"),
    Column::text("LARGEST PART", 12),
];
/// Around the parts and the chain: a blank line, the title, the bar and the chain's heading.
const FRAME_LINES: usize = 4;
const LEAST_PARTS: usize = 5;

pub fn draw(
    canvas: &mut Canvas<'_>,
    area: Rect,
    cursor: &mut Cursor,
    queue: ThreadIx,
    item: ItemIx,
) {
    let (analysis, model) = (canvas.state.why(), canvas.state.model());
    let handler = model.handler(item);
    let [heading, area] = split(area, handler.is_some().into());
    if let Some(handler) = handler {
        canvas.lines(
            inset(heading),
            [Line::from(vec![
                faint("handler "),
                printable(&handler.to_string()).into_owned().into(),
            ])],
        );
    }

    let mut delays = analysis.still_waiting(model, |thread, waiting| {
        (thread, waiting) == (queue, Some(item))
    });
    delays.extend(analysis.worst_starts_of(model, item));
    delays.sort_by_key(|delay| std::cmp::Reverse(delay.latency_ns));
    let link = |delay: &Explanation| {
        let at = Moment {
            boot: delay.boot,
            time_ns: delay.time_ns,
        };
        Link::Start(Start {
            item,
            at,
            latency: delay.latency_ns,
        })
    };
    let records = delays.iter().map(|delay| Record {
        link: link(delay),
        cells: cells(delay, model.health().boots > 1),
    });
    let listing = Listing {
        columns: COLUMNS,
        records: records.collect(),
        empty: "No start of this item with a known latency has been seen.".into(),
    };
    let lines =
        |delay: &Explanation| FRAME_LINES + delay.parts.len().min(LEAST_PARTS) + delay.chain.len();
    let spared = delays.iter().map(lines).max().unwrap_or(0) as u16;
    let (selected, rest) = canvas.table(area, spared, listing, cursor);
    let mut rest = split(rest, 1)[1];
    if let Some(delay) = delays.iter().find(|delay| Some(link(delay)) == selected) {
        rest = why::explain(canvas, rest, delay);
    }
    if rest.height > 5 {
        let [left, right] = side_by_side(split(rest, 1)[1]);
        let work = canvas.stats().items.get(item).map(|stats| &stats.work);
        why::histogram(canvas, left, "Latency", work.map(|work| &work.latency));
        why::histogram(canvas, right, "Run time", work.map(|work| &work.duration));
    }
}

fn cells(delay: &Explanation, has_boots: bool) -> Vec<Cell> {
    let when = match (delay.ended, has_boots) {
        (false, _) => "not yet".into(),
        (true, false) => format!("{} s", timestamp(delay.time_ns)),
        (true, true) => format!("{} s, boot {}", timestamp(delay.time_ns), delay.boot),
    };
    let (share, part) = match delay.parts.first() {
        Some(part) => (
            percent(Some(part.ns as f64 / delay.latency_ns as f64)),
            part.to_string().into(),
        ),
        None => (none().into(), none().into()),
    };
    vec![
        duration(Some(delay.latency_ns)),
        Cell::figure(when, Some(delay.time_ns)),
        share,
        part,
    ]
}
