//! One queue: its items, what is waiting now, and how its latencies are spread.

use std::cmp::Reverse;
use std::collections::HashMap;

use emb_decoder::model::{ItemIx, Model, Submission, ThreadIx};
use emb_decoder::units::Ns;
use emb_trace_format::Classes;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::{Column, Listing, Record};
use super::look::{AMBER, GREEN, RED};
use super::text::{self, age, count, faint, known, name_of, percent, sampled};
use super::{Canvas, side_by_side, split, threads, why};
use crate::app::{Cursor, Link, Page};

const COLUMNS: &[Column] = &[
    Column::name("ITEM", 14),
    Column::text("NOW", 7),
    Column::tally("STARTS").only_from(70),
    Column::average("P50").only_from(76),
    Column::average("P99"),
    Column::tally("MAX"),
    Column::average("RUN P50").only_from(100),
    Column::tally("RUN MAX"),
    Column::average("CPU").only_from(90),
    Column::tally("MERGED").only_from(110),
    Column::tally("EXPIRY LATE").only_from(130),
];
const DETAIL_LINES: u16 = 9;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor, queue: ThreadIx) {
    let listing = items(canvas, queue, usize::MAX);
    let (_, rest) = canvas.table(area, DETAIL_LINES.max(area.height / 3), listing, cursor);
    let [left, right] = side_by_side(split(rest, 1)[1]);
    let inner = canvas.pane(left, "Now, in order");
    let lines = contents(canvas.state.model(), queue, inner.height.into());
    canvas.lines(inner, lines);
    let work = canvas.stats().queues.get(queue).map(|stats| &stats.work);
    let rest = why::histogram(canvas, right, "Latency", work.map(|work| &work.latency));
    if rest.height > 4 {
        why::histogram(
            canvas,
            split(rest, 1)[1],
            "Run time",
            work.map(|work| &work.duration),
        );
    }
}

/// The `most` items that have waited longest, whether or not the wait is over.
pub fn items(canvas: &Canvas<'_>, queue: ThreadIx, most: usize) -> Listing {
    let (model, stats) = (canvas.state.model(), canvas.stats());
    let pending: HashMap<_, _> = (model[queue].queue.pending())
        .map(|submit| (submit.item, submit.time))
        .collect();
    let switched_off = text::switched_off(model, Classes::WORK, "Work items");
    let is_own = |own: Option<ThreadIx>| own == Some(queue) && switched_off.is_none();
    let own = model.items().iter().filter(|(_, item)| {
        is_own(
            item.queue
                .or(item.timer.flatten().and_then(|armed| armed.queue)),
        )
    });
    let untouched = Default::default();
    let figures = |item| stats.items.get(item).unwrap_or(&untouched);
    let mut own: Vec<_> = own.collect();
    own.sort_by_cached_key(|&(index, _)| {
        let waiting = pending.get(&index).and_then(|&since| age(model, since));
        Reverse(figures(index).work.latency.max().max(waiting))
    });
    let covered = stats.covered_by(Classes::WORK);
    let records = own.into_iter().take(most).map(|(index, item)| {
        let (figures, work) = (figures(index), &figures(index).work);
        let cells = vec![
            item.name.clone().into(),
            doing(model, queue, index, pending.contains_key(&index)).into(),
            count(Some(work.starts)),
            sampled(work.latency.percentile(50.0)),
            sampled(work.latency.percentile(99.0)),
            sampled(work.latency.max()),
            sampled(work.duration.percentile(50.0)),
            sampled(work.duration.max()),
            percent((covered > 0).then(|| figures.cpu as f64 / covered as f64)),
            count(Some(work.coalesced)),
            sampled(figures.lateness.max()),
        ];
        let link = Link::Page(Page::Item(queue, index));
        Record { link, cells }
    });
    Listing {
        columns: COLUMNS,
        records: records.collect(),
        empty: switched_off.unwrap_or_else(|| "No item has been seen on this queue.".into()),
    }
}

fn doing(model: &Model, index: ThreadIx, item: ItemIx, is_pending: bool) -> Span<'static> {
    let (thread, queue) = (&model[index], &model[index].queue);
    let is_listed = queue.running.is_some() && queue.unlisted().0 == Some(0);
    match (queue.running_item() == Some(item), model[item].timer) {
        (true, _) if thread.wait().is_some() => Span::styled("blocked", RED),
        (true, _) => Span::styled("running", GREEN),
        _ if is_pending => Span::styled("pending", AMBER),
        _ if !is_listed => text::unknown(),
        (_, Some(Some(armed))) => {
            format!("in {}", Ns(armed.due.saturating_sub(model.now()))).into()
        }
        _ => faint("idle"),
    }
}

/// The running handler and the pending items, in at most `most` lines.
fn contents(model: &Model, index: ThreadIx, most: usize) -> Vec<Line<'static>> {
    let (thread, queue) = (&model[index], &model[index].queue);
    let aged = |since| Span::from(format!("{:>8} ", known(age(model, since).map(Ns)).content));
    let mut lines: Vec<Line<'_>> = match queue.running {
        Some(Some(running)) => {
            let name = Span::styled(model[running.item].name.clone(), GREEN);
            let blocked = thread.wait().map(|wait| {
                Line::styled(
                    format!("{:9}blocked: {}", "", threads::awaited(model, index, wait)),
                    RED,
                )
            });
            [vec![aged(running.since), name, faint(" running")].into()]
                .into_iter()
                .chain(blocked)
                .collect()
        }
        Some(None) => vec![faint("No handler is running.").into()],
        None => vec![vec!["Running: ".into(), text::unknown()].into()],
    };
    let line = |submit: &Submission| {
        let by = model.name(submit.context).map(|_| {
            let site = model
                .site_label(submit.site)
                .map(|site| format!(" at {site}"));
            faint(format!(
                " by {}{}",
                name_of(model, submit.context),
                site.unwrap_or_default()
            ))
        });
        [aged(submit.time), model[submit.item].name.clone().into()]
            .into_iter()
            .chain(by)
            .collect()
    };
    let (unlisted, front) = queue.unlisted();
    let listed = queue.pending().len();
    let first = lines.len();
    lines.extend(queue.pending().take(most).map(line));
    if unlisted != Some(0) {
        let middle = vec![known(unlisted), faint(" pending here are not known")];
        lines.insert(lines.len().min(first + front), middle.into());
    }
    if lines.len() > most && most > first {
        lines.truncate(most - 1);
        let length = queue
            .length()
            .map_or(format!("at least {listed}"), |length| length.to_string());
        lines.push(faint(format!("… {length} pending in all")).into());
    } else if let (Some(maxima), true) = (queue.maxima, lines.len() + 4 <= most) {
        let longest = maxima
            .longest
            .map(|item| format!(" ({})", model[item].name));
        lines.extend([
            Line::default(),
            faint("The kernel's own maxima since boot").into(),
            format!("length {}, latency {}", maxima.length, Ns(maxima.latency)).into(),
            format!("run {}{}", Ns(maxima.duration), longest.unwrap_or_default()).into(),
        ]);
    }
    lines
}
