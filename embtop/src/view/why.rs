//! One delay as a bar of its parts, with its causal chain; and a histogram of many.

use emb_decoder::histogram::Histogram;
use emb_decoder::units::{Ns, grouped};
use emb_decoder::why::{Explanation, Hop, PartKind};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::look::{AMBER, BLUE, BOLD, FAINT, GREEN, PURPLE, RED, TEAL};
use super::text::{faint, timestamp};
use super::{Canvas, split};

/// Neighbours in the bar differ without colour too.
const FILLS: [&str; 4] = ["█", "▒", "▓", "░"];
const MICROSECOND_OCTAVE: u32 = 10;
const HISTOGRAM_LABELS: u16 = 23;

fn colour(kind: PartKind) -> Style {
    match kind {
        PartKind::Handler => GREEN,
        PartKind::Blocked
        | PartKind::NotStarted
        | PartKind::PartitionStopped
        | PartKind::BudgetSuspension
        | PartKind::BudgetDemotion
        | PartKind::ShareThrottle => RED,
        PartKind::Interrupt | PartKind::Timer => PURPLE,
        PartKind::Thread => BLUE,
        PartKind::SchedulerLock | PartKind::CriticalSection => AMBER,
        PartKind::Dispatch => TEAL,
        PartKind::Unattributed => FAINT,
    }
}

/// Draws as much as fits, and returns the room beneath.
pub fn explain(canvas: &mut Canvas<'_>, area: Rect, why: &Explanation) -> Rect {
    let (item, latency) = (why.item.as_deref().unwrap_or_default(), Ns(why.latency_ns));
    let title = match why.ended {
        true => format!(
            "Why {item} waited {latency}, at {} s",
            timestamp(why.time_ns)
        ),
        false => format!("Why {item} has been waiting for {latency}"),
    };
    let inner = canvas.pane(area, &title);
    let room = usize::from(inner.height.saturating_sub(1));
    let mut chain = chain(why);
    // The largest parts come first, then the chain, then the other parts.
    let parts = parts(why, room.saturating_sub(chain.len()).max(room.min(3)));
    let excess = (chain.len() + parts.len()).saturating_sub(room);
    if excess > 0 && chain.len() > excess + 3 {
        // Its origin and its end say most.
        chain.splice(
            2..excess + 3,
            [faint(format!("{:>10} {} more steps", "…", excess + 1)).into()],
        );
    }
    let lines: Vec<_> = [bar(why, inner.width)]
        .into_iter()
        .chain(parts)
        .chain(chain)
        .collect();
    let used = lines.len() as u16 + 1;
    canvas.lines(inner, lines);
    split(area, used)[1]
}

fn bar(why: &Explanation, width: u16) -> Line<'static> {
    let column = |ns: u64| (ns as f64 / why.latency_ns as f64 * f64::from(width)).round() as usize;
    let mut reached = 0;
    let spans = why
        .parts
        .iter()
        .zip(FILLS.iter().cycle())
        .map(|(part, fill)| {
            reached += part.ns;
            let columns = column(reached) - column(reached - part.ns);
            Span::styled(fill.repeat(columns), colour(part.kind))
        });
    spans.collect()
}

fn parts(why: &Explanation, most: usize) -> Vec<Line<'static>> {
    let share = |ns: u64| {
        format!(
            " {:>8} {:>5.1}%  ",
            Ns(ns),
            100.0 * ns as f64 / why.latency_ns as f64
        )
    };
    let listed = if why.parts.len() > most && most > 1 {
        most - 1
    } else {
        most
    };
    let (listed, rest) = why.parts.split_at(listed.min(why.parts.len()));
    let lines = listed
        .iter()
        .zip(FILLS.iter().cycle())
        .enumerate()
        .flat_map(|(index, (part, fill))| {
            let text = Span::styled(
                part.to_string(),
                if index == 0 { BOLD } else { Style::new() },
            );
            let line = Line::from(vec![
                Span::styled(*fill, colour(part.kind)),
                share(part.ns).into(),
                text,
            ]);
            let owner = part.owner.as_ref().filter(|_| index == 0);
            [line]
                .into_iter()
                .chain(owner.map(|owner| format!("{:19}{owner}", "").into()))
        });
    let rest_ns = rest.iter().map(|part| part.ns).sum();
    let rest = (!rest.is_empty())
        .then(|| faint(format!(" {}{} smaller parts", share(rest_ns), rest.len())).into());
    lines.chain(rest).collect()
}

fn chain(why: &Explanation) -> Vec<Line<'static>> {
    let (Some(total), Some(first)) = (why.end_to_end_ns, why.chain.first()) else {
        return Vec::new();
    };
    let line = |hop: &Hop| {
        let offset = format!("+{}", Ns(hop.time_ns.saturating_sub(first.time_ns)));
        Line::from(vec![
            format!("{offset:>10}").into(),
            faint(" → "),
            hop.to_string().into(),
        ])
    };
    let heading = faint(match why.ended {
        true => format!("Causal chain, {} end to end", Ns(total)),
        false => "Causal chain so far".into(),
    });
    [heading.into()]
        .into_iter()
        .chain(why.chain.iter().map(line))
        .collect()
}

/// Draws a bar for each range of values, and returns the room beneath.
pub fn histogram(
    canvas: &mut Canvas<'_>,
    area: Rect,
    title: &str,
    samples: Option<&Histogram>,
) -> Rect {
    let inner = canvas.pane(area, title);
    // Powers of two are edges of buckets, so each bucket lies in one range.
    let octave = |ns: u64| (u64::BITS - ns.leading_zeros()).max(MICROSECOND_OCTAVE);
    let buckets = samples.into_iter().flat_map(Histogram::buckets);
    let octaves: Vec<(u32, u64)> = buckets
        .map(|(values, count)| (octave(*values.start()), count))
        .collect();
    let (Some(&(lowest, _)), Some(&(highest, _))) = (octaves.first(), octaves.last()) else {
        canvas.line(inner, faint("No samples."));
        return split(area, 2)[1];
    };
    // The first bar takes in all that is small enough to crowd the rest out.
    let most = u32::from(inner.height).clamp(1, 16);
    let each = (highest - lowest + 1).div_ceil(most).min(2);
    let bars = (highest - lowest + 1).div_ceil(each).min(most);
    let mut counts = vec![0u64; bars as usize];
    for (octave, count) in octaves {
        counts[((highest - octave) / each).min(bars - 1) as usize] += count;
    }
    let fullest = counts.iter().copied().max().unwrap_or(1) as f64;
    let width = f64::from(inner.width.saturating_sub(HISTOGRAM_LABELS));
    let lines = counts.iter().zip(0..bars).rev().map(|(&count, from_top)| {
        let below = Ns(1 << (highest - from_top * each).min(63));
        // The scale is logarithmic, as the rare samples are the ones that matter.
        let length = ((count as f64).ln_1p() / fullest.ln_1p() * width).ceil() as usize;
        Line::from(vec![
            format!("< {below:>7} {:>11} ", grouped(count)).into(),
            Span::styled("█".repeat(length), TEAL),
        ])
    });
    canvas.lines(inner, lines);
    split(area, bars as u16 + 1)[1]
}
