//! The report's charts, as inline SVG.

use std::fmt::{self, Write};

use super::lengths::Lengths;
use crate::histogram::Histogram;
use crate::model::ThreadIx;
use crate::units::{Ns, counted, grouped};

const LEFT: f64 = 52.0;
const RIGHT: f64 = 500.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 132.0;
const BARS_IN_A_DECADE: f64 = 8.0;

fn across(share: f64) -> f64 {
    LEFT + share.clamp(0.0, 1.0) * (RIGHT - LEFT)
}

fn up(share: f64) -> f64 {
    BOTTOM - share * (BOTTOM - TOP)
}

fn open(page: &mut String, caption: &str) -> fmt::Result {
    write!(
        page,
        r#"<figure><figcaption>{caption}</figcaption><svg viewBox="0 0 530 156" role="img" aria-label="{caption}">"#
    )
}

fn level(page: &mut String, share: f64, text: &str) -> fmt::Result {
    let y = up(share);
    write!(
        page,
        r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/><text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#,
        LEFT - 6.0,
        y + 4.0
    )
}

fn tick(page: &mut String, share: f64, text: Ns) -> fmt::Result {
    let x = across(share);
    write!(
        page,
        r#"<path class="grid" d="M{x:.1} {BOTTOM}v5"/><text x="{x:.1}" y="{}" text-anchor="middle">{text}</text>"#,
        BOTTOM + 18.0
    )
}

fn bar(
    page: &mut String,
    class: &str,
    (from, to): (f64, f64),
    height: f64,
    title: &str,
) -> fmt::Result {
    let (x, y) = (across(from), up(height).min(BOTTOM - 1.5));
    let (width, height) = ((across(to) - x).max(1.0), BOTTOM - y);
    write!(
        page,
        r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"><title>{title}</title></rect>"#
    )
}

/// Both axes are logarithmic, so that the one worst start shows beside a million prompt ones.
pub fn histogram(page: &mut String, times: &Histogram) -> fmt::Result {
    let Some(max) = times.max() else {
        return Ok(());
    };
    let nonzero = times
        .buckets()
        .map(|(values, _)| *values.start())
        .find(|&ns| ns > 0);
    let has_zero = times
        .buckets()
        .next()
        .is_some_and(|(values, _)| *values.start() == 0);
    let first_decade = nonzero
        .unwrap_or(1000)
        .ilog10()
        .saturating_sub(has_zero.into());
    let decades = (max.max(1).ilog10() + 1)
        .saturating_sub(first_decade)
        .max(2);
    let mut bars = vec![0; (f64::from(decades) * BARS_IN_A_DECADE) as usize];
    for (values, count) in times.buckets() {
        let place = ((*values.end()).min(max) as f64).log10() - f64::from(first_decade);
        let index = ((place * BARS_IN_A_DECADE) as usize).min(bars.len() - 1);
        bars[index] += count;
    }
    let powers = bars
        .iter()
        .max()
        .map_or(0, |&most: &u64| most.max(1).ilog10())
        + 1;
    let height = |count: u64| ((count as f64).log10() + 0.3) / (f64::from(powers) + 0.3);

    open(page, "Starts by latency")?;
    for power in (0..=powers).step_by(powers as usize / 5 + 1) {
        let count = 10u64.saturating_pow(power);
        level(
            page,
            height(count),
            &if power < 5 {
                grouped(count)
            } else {
                format!("1e{power}")
            },
        )?;
    }
    for decade in 0..=decades {
        let ns = if decade == 0 && has_zero {
            0
        } else {
            10u64.saturating_pow(first_decade + decade)
        };
        tick(page, f64::from(decade) / f64::from(decades), Ns(ns))?;
    }
    for (index, &count) in bars.iter().enumerate().filter(|&(_, &count)| count > 0) {
        let edge = |index: usize| {
            Ns(10f64.powf(f64::from(first_decade) + index as f64 / BARS_IN_A_DECADE) as u64)
        };
        let title = format!("{} up to {}", counted(count, "start"), edge(index + 1));
        let share = |offset: f64| (index as f64 + offset) / bars.len() as f64;
        bar(
            page,
            "bar",
            (share(0.06), share(0.94)),
            height(count),
            &title,
        )?;
    }
    page.write_str("</svg></figure>")
}

pub fn lengths(page: &mut String, lengths: &Lengths, queue: ThreadIx) -> fmt::Result {
    let ((start, end), peaks) = (lengths.span(), lengths.peaks(queue));
    let highest = peaks.iter().flatten().max().map_or(1, |&most| most.max(1));
    let share = |column: usize| column as f64 * lengths.column_ns() as f64 / (end - start) as f64;

    open(
        page,
        &format!("Greatest length in each {}", Ns(lengths.column_ns())),
    )?;
    for length in (0..=highest).step_by(highest.div_ceil(4) as usize) {
        level(
            page,
            f64::from(length) / f64::from(highest),
            &grouped(length.into()),
        )?;
    }
    for quarter in 0..=4 {
        tick(
            page,
            quarter as f64 / 4.0,
            Ns(start + (end - start) / 4 * quarter),
        )?;
    }
    let lost = |column: usize| lengths.gaps().get(column) == Some(&true);
    let columns: Vec<_> = (peaks.iter().enumerate())
        .map(|(column, &peak)| (peak, lost(column)))
        .collect();
    let mut first = 0;
    for run in columns.chunk_by(|a, b| a == b) {
        let edges = (share(first), share(first + run.len()));
        first += run.len();
        match run[0] {
            (_, true) => bar(page, "lost", edges, 1.0, "events lost")?,
            (None, false) => bar(page, "unknown", edges, 1.0, "length unknown")?,
            _ => {}
        }
        if let (Some(peak @ 1..), _) = run[0] {
            bar(
                page,
                "area",
                edges,
                f64::from(peak) / f64::from(highest),
                &format!("{peak} pending"),
            )?;
        }
    }
    page.write_str("</svg></figure>")
}
