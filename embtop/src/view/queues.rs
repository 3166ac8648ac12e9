//! The first screen: every queue, the one in most trouble first, and why the selected one was late.

use std::cmp::Reverse;

use emb_decoder::lint::{Finding, Subject};
use emb_decoder::model::{Context, Known, Model, ThreadIx};
use emb_decoder::units::Ns;
use emb_decoder::why::Explanation;
use emb_trace_format::Classes;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::{Cell, Column, Listing, Record};
use super::look::{ALARM, AMBER, RED, TEAL};
use super::text::{
    self, age, count, duration, faint, known, level, none, percent, rounded, sampled,
};
use super::{Canvas, WIDE, bits, findings, inset, queue, side_by_side, split, why};
use crate::app::{Cursor, Link, Page};
use crate::state::{State, Window};

const COLUMNS: &[Column] = &[
    Column::name("QUEUE", 14),
    Column::figure("LEN"),
    Column::text("HISTORY", 64).only_from(76),
    Column::name("RUNNING", 8),
    Column::figure("AGE"),
    Column::average("P50").only_from(64),
    Column::average("P99"),
    Column::tally("MAX"),
    Column::figure("OLDEST").only_from(110),
    Column::tally("MAX LEN").only_from(120),
    Column::average("STARTS/S").only_from(130),
    Column::average("CPU").only_from(100),
];
const DETAIL_LINES: u16 = 8;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor) {
    let (state, model) = (canvas.state, canvas.state.model());
    let mut queues: Vec<_> = model
        .queues()
        .map(|(queue, _)| record(canvas, queue, area.width))
        .collect();
    queues.sort_by_key(|&(trouble, _)| Reverse(trouble));
    let switched_off = text::switched_off(model, Classes::WORK, "Work queues");
    queues.retain(|_| switched_off.is_none());
    let listing = Listing {
        columns: COLUMNS,
        records: queues.into_iter().map(|(_, record)| record).collect(),
        empty: switched_off.unwrap_or_else(|| text::nothing_yet(model, "work queues")),
    };
    let (selected, rest) = canvas.table(area, DETAIL_LINES, listing, cursor);

    let warnings: Vec<_> = state
        .findings()
        .iter()
        .take(usize::from(rest.height / 6))
        .map(findings::headline)
        .collect();
    let [warning_rows, rest] = split(rest, warnings.len() as u16 + 1);
    canvas.lines(
        inset(split(warning_rows, u16::from(!warnings.is_empty()))[1]),
        warnings,
    );

    let Some(Link::Page(Page::Queue(queue))) = selected else {
        return;
    };
    let samples = canvas
        .stats()
        .queues
        .get(queue)
        .map(|stats| &stats.work.latency);
    let explain = |canvas: &mut Canvas<'_>, area| match worst(state, queue) {
        Some(worst) => why::explain(canvas, area, &worst),
        None => area,
    };
    let [note, mut rest] = split(rest, canvas.is_partial.into());
    canvas.line(
        inset(note),
        Span::styled(
            "Events are missing, so the longest wait may be among them.",
            AMBER,
        ),
    );
    if area.width >= WIDE {
        let [left, right] = side_by_side(split(rest, rest.height / 2)[0]);
        let ends = [
            explain(canvas, left).y,
            why::histogram(canvas, right, "Latency", samples).y,
        ];
        rest = split(rest, ends[0].max(ends[1]) - rest.y + 1)[1];
    } else {
        rest = explain(canvas, rest);
    }
    if rest.height > 3 {
        let title = format!("Items of {}", model[queue].name);
        rest = queue::items(canvas, queue, rest.height.into()).draw_inert(canvas, rest, &title);
    }
    if rest.height > 3 {
        canvas.is_partial = state.is_partial(Window::AllTime, Classes::NOTIFY);
        let bits = bits::listing(state, &bits::used_bits(state), rest.height.into());
        if !bits.records.is_empty() {
            bits.draw_inert(canvas, rest, "Bits");
        }
    }
}

/// The longest wait on `queue`, whether or not it is over.
fn worst(state: &State, queue: ThreadIx) -> Option<Explanation> {
    let (why, model) = (state.why(), state.model());
    let waiting = why.still_waiting(model, |thread, item| thread == queue && item.is_some());
    let started = why.worst_starts(model, |thread| thread == queue);
    let candidates = waiting
        .into_iter()
        .take(1)
        .chain(started.into_iter().take(1));
    candidates.max_by_key(|why| why.latency_ns)
}

fn concerns(model: &Model, finding: &Finding, queue: ThreadIx) -> bool {
    match finding.guilty {
        _ if finding.victim == Some(queue) => true,
        Subject::Code(Context::Item(item)) => model[item].queue == Some(queue),
        subject => subject == Subject::Code(Context::Thread(queue)),
    }
}

/// How long the next item has been pending, if there is one.
pub fn oldest(model: &Model, queue: ThreadIx) -> Known<Option<u64>> {
    let queue = &model[queue].queue;
    match (queue.unlisted(), queue.pending().next()) {
        ((Some(0), _), None) => Some(None),
        ((Some(0), _) | (_, 1..), Some(first)) => age(model, first.time).map(Some),
        _ => None,
    }
}

/// The row of `index`, and how much trouble it is in.
fn record(canvas: &Canvas<'_>, index: ThreadIx, width: u16) -> ((bool, u64), Record) {
    let (state, model) = (canvas.state, canvas.state.model());
    let (thread, mut report) = (&model[index], canvas.stats().queue(model, index));
    if state.part_covered(canvas.window).is_some() {
        // The kernel's own maxima go back to boot.
        let seen = canvas.stats().queues.get(index);
        report.work.latency_ns = seen
            .map(|seen| seen.work.latency.summary())
            .unwrap_or_default();
        report.max_length = seen.and_then(|seen| seen.length.max());
    }
    let latency = report.work.latency_ns;
    let is_blamed = state
        .findings()
        .iter()
        .any(|finding| concerns(model, finding, index));
    let (running, running_for) = match thread.queue.running {
        Some(Some(running)) => (
            model[running.item].name.clone().into(),
            duration(age(model, running.since)),
        ),
        Some(None) => (none(), none().into()),
        None => (text::unknown(), duration(None)),
    };
    let running_for = match (thread.queue.running_item(), thread.wait()) {
        (Some(_), Some(_)) => running_for.styled(RED),
        _ => running_for,
    };
    let max = match (latency.max, latency.max_at) {
        (Some(max), None) => Cell::figure(format!("{}*", Ns(max)), Some(max)),
        (max, _) => sampled(max),
    };
    // After loss the report has the kernel's maxima once they are restated, unless a halt may be in them.
    let is_exact = report.kernel.is_some()
        && model.is_complete()
        && state.part_covered(canvas.window).is_none()
        && model.health().lost > 0
        && model.health().halts == 0;
    let maximum = |cell: Cell| if is_exact { cell.exact() } else { cell };
    let oldest = oldest(model, index);
    let name = match is_blamed {
        true => Span::styled(format!("{} !", thread.name), ALARM),
        false => thread.name.clone().into(),
    };
    let rate = report.work.starts_per_s;
    let cells = vec![
        name.into(),
        count(report.length.map(u64::from)),
        sparkline(
            &state.pulse().lengths(index),
            usize::from(width / 8).clamp(8, 40) - 2,
        )
        .into(),
        running.into(),
        running_for,
        sampled(latency.p50),
        sampled(latency.p99),
        maximum(max),
        oldest.map_or_else(|| duration(None), sampled),
        maximum(count(report.max_length)),
        Cell::figure(known(rate.map(rounded)), rate.map(|rate| rate as u64)),
        percent(report.cpu.cpu_share),
    ];
    let link = Link::Page(Page::Queue(index));
    let delay = latency.max.max(oldest.flatten()).unwrap_or(0);
    ((is_blamed, delay), Record { link, cells })
}

/// The latest `width` of `lengths`, at the right.
fn sparkline(lengths: &[Known<u32>], width: usize) -> Line<'static> {
    /// One pending item should not look like a full queue.
    const LEAST_SCALE: u32 = 8;
    let lengths = &lengths[lengths.len().saturating_sub(width)..];
    let most = lengths
        .iter()
        .flatten()
        .copied()
        .fold(LEAST_SCALE, u32::max);
    let bars = lengths.iter().map(|length| match *length {
        None => text::unknown(),
        Some(0) => faint("·"),
        Some(length) => Span::styled(level(length.into(), most.into()).to_string(), TEAL),
    });
    [" ".repeat(width - lengths.len()).into()]
        .into_iter()
        .chain(bars)
        .collect()
}
