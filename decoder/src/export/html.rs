//! One page with the findings, the latencies and the worst cases. It has no script and loads nothing.

mod charts;
mod lengths;

use std::fmt::{self, Display, Write};

use crate::histogram::Summary;
use crate::lint::{Finding, Lints};
use crate::model::{Model, Observer};
use crate::stats::{Cpu, Report, Stats};
use crate::units::{Ns, Time, counted, grouped};
use crate::why::{Explanation, Selection, Why};
use lengths::Lengths;

const STYLE: &str = include_str!("html/style.css");
const WORST_CASES: usize = 5;
const LISTED_PARTS: usize = 8;

/// The analyses behind the page.
pub struct Html {
    stats: Stats,
    why: Why,
    lints: Lints,
    lengths: Lengths,
}

/// Displays as text, whatever it holds.
struct Text<T>(T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .to_string()
            .chars()
            .try_for_each(|character| match character {
                '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
                _ => f.write_char(character),
            })
    }
}

impl Default for Html {
    fn default() -> Self {
        Self {
            stats: Stats::default(),
            why: Why::new(Selection {
                count: WORST_CASES,
                per_item: 0,
                ..Selection::default()
            }),
            lints: Lints::default(),
            lengths: Lengths::default(),
        }
    }
}

impl Html {
    /// What must follow the trace.
    pub fn observer(&mut self) -> impl Observer {
        (
            (&mut self.stats, &mut self.why),
            (&mut self.lints, &mut self.lengths),
        )
    }

    /// The page for the trace so far.
    pub fn page(&self, model: &Model, title: &str) -> String {
        let mut page = String::new();
        (self.write(&mut page, model, Text(title))).expect("writing to a string cannot fail");
        page
    }

    fn write(&self, page: &mut String, model: &Model, title: Text<&str>) -> fmt::Result {
        let report = self.stats.report(model);
        writeln!(
            page,
            r#"<!doctype html><html lang="en"><head><meta charset="utf-8">"#
        )?;
        writeln!(
            page,
            r#"<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"#
        )?;
        writeln!(
            page,
            r#"<meta name="viewport" content="width=device-width, initial-scale=1">"#
        )?;
        writeln!(
            page,
            "<title>{title}</title><style>\n{STYLE}</style></head><body><h1>{title}</h1>"
        )?;
        overview(page, &report)?;

        writeln!(page, "<h2>Findings</h2>")?;
        let findings = self.lints.findings(model);
        if findings.is_empty() {
            writeln!(page, "<section>None.</section>")?;
        }
        findings.iter().try_for_each(|found| finding(page, found))?;

        writeln!(page, "<h2>Queues</h2>")?;
        let queues = model
            .threads()
            .of_all_builds()
            .filter(|(_, thread)| thread.is_queue());
        for ((index, _), queue) in queues.zip(&report.queues) {
            let [p50, p99, max] = spread(&queue.work.latency_ns);
            write!(page, "<section><h3>{}</h3>", Text(&queue.name))?;
            match self
                .stats
                .queues
                .get(index)
                .filter(|_| queue.max_length > Some(0))
            {
                Some(stats) => {
                    let starts = counted(stats.work.starts, "start");
                    write!(
                        page,
                        r#"<p>{starts}; latency p50 {p50}, p99 {p99}, max {max}</p><div class="pair">"#
                    )?;
                    charts::histogram(page, &stats.work.latency)?;
                    charts::lengths(page, &self.lengths, index)?;
                    writeln!(page, "</div></section>")?;
                }
                None => writeln!(
                    page,
                    r#"<p class="faint">The trace shows no item on it.</p></section>"#
                )?,
            }
        }

        let waiting = self.why.still_waiting(model, |_, _| true);
        let starts = self.why.worst_starts(model, |_| true);
        let worst = starts.first().map_or(0, |case| case.latency_ns);
        let overdue = waiting.into_iter().filter(|case| case.latency_ns > worst);
        for (heading, cases) in [
            ("Still waiting at the end", overdue.collect()),
            ("Worst starts", starts),
            (
                "Worst times from wake to run",
                self.why.worst_wakes(model, |_| true),
            ),
        ] {
            let mut late = cases.iter().filter(|case| case.latency_ns > 0).peekable();
            if late.peek().is_some() {
                writeln!(page, "<h2>{heading}</h2>")?;
            }
            late.try_for_each(|late| case(page, late))?;
        }
        protection(page, &report)?;
        tables(page, &report)?;
        writeln!(page, "</body></html>")
    }
}

fn overview(page: &mut String, report: &Report) -> fmt::Result {
    let (events, boots) = (
        counted(report.events, "event"),
        counted(report.boots, "boot"),
    );
    write!(
        page,
        r#"<p class="faint">{events} in {}, {boots}, {} lost"#,
        Ns(report.covered_ns),
        grouped(report.lost)
    )?;
    match (&report.build_id, report.simulated) {
        (_, true) => write!(page, ". Simulated: these times say nothing about a board")?,
        (Some(build), false) => write!(page, ". Build {build}")?,
        (None, false) => {}
    }
    writeln!(page, ".</p>")?;
    (report.warnings.iter()).try_for_each(|warning| {
        writeln!(
            page,
            r#"<section class="warning">{}</section>"#,
            Text(warning)
        )
    })
}

fn finding(page: &mut String, finding: &Finding) -> fmt::Result {
    write!(
        page,
        r#"<section class="finding"><h3>{}: {}"#,
        finding.lint,
        Text(&finding.subject)
    )?;
    if finding.count > 1 {
        write!(
            page,
            r#" <span class="faint">{} times</span>"#,
            grouped(finding.count)
        )?;
    }
    write!(page, "</h3><p>{}</p><table>", Text(&finding.message))?;
    for evidence in &finding.evidence {
        let time = evidence
            .time_ns
            .map(|time| format!("{} s", Time(time)))
            .unwrap_or_default();
        let (text, site) = (
            Text(&evidence.text),
            Text(evidence.site.as_deref().unwrap_or_default()),
        );
        write!(
            page,
            r#"<tr><td class="number faint">{time}<td>{text}<td class="faint">{site}"#
        )?;
    }
    writeln!(
        page,
        "</table><p><b>Remedy:</b> {}</p></section>",
        Text(finding.remedy)
    )
}

fn case(page: &mut String, case: &Explanation) -> fmt::Result {
    write!(
        page,
        r#"<section><h3>{}</h3><div class="stack">"#,
        Text(case.headline())
    )?;
    for part in &case.parts {
        let share = part.ns as f64 / case.latency_ns as f64 * 100.0;
        write!(
            page,
            r#"<i class="{}" style="width:{share:.2}%" title="{}"></i>"#,
            part.kind.name(),
            Text(part)
        )?;
    }
    write!(page, r#"</div><div class="pair"><table>"#)?;
    let (listed, rest) = case.parts.split_at(case.parts.len().min(LISTED_PARTS));
    for part in listed {
        let (ns, kind) = (Ns(part.ns), part.kind.name());
        write!(
            page,
            r#"<tr><td class="number">{ns}<td><i class="key {kind}"></i>{}"#,
            Text(part)
        )?;
    }
    if !rest.is_empty() {
        let ns = Ns(rest.iter().map(|part| part.ns).sum());
        write!(
            page,
            r#"<tr><td class="number">{ns}<td>{}"#,
            counted(rest.len() as u64, "smaller part")
        )?;
    }
    write!(page, r#"</table><table class="faint">"#)?;
    for hop in &case.chain {
        let offset = Ns(hop.time_ns.saturating_sub(case.chain[0].time_ns));
        write!(page, r#"<tr><td class="number">+{offset}<td>{}"#, Text(hop))?;
    }
    writeln!(page, "</table></div></section>")
}

fn known(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn spread(summary: &Summary) -> [String; 3] {
    [summary.p50, summary.p99, summary.max].map(|ns| known(ns.map(Ns)))
}

fn protection(page: &mut String, report: &Report) -> fmt::Result {
    let names = [
        "Partitions",
        "Denied calls",
        "Budgets and deadlines",
        "Shares",
    ];
    for (heading, table) in names.into_iter().zip(report.protection_tables()) {
        if table.is_empty() {
            continue;
        }
        write!(
            page,
            r#"<h2>{heading}</h2><section><table class="figures">"#
        )?;
        for (index, mut row) in table.rows().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            write!(page, "\n<tr>")?;
            row.try_for_each(|cell| write!(page, "<{tag}>{}", Text(cell)))?;
        }
        writeln!(page, "</table></section>")?;
    }
    Ok(())
}

fn tables(page: &mut String, report: &Report) -> fmt::Result {
    let row = |name: &str, count: Option<u64>, cpu: Cpu, times: &[&Summary]| {
        let share = cpu.cpu_share.map(|share| format!("{:.2}%", share * 100.0));
        let cells = [
            Text(name).to_string(),
            known(count.map(grouped)),
            known(share),
        ];
        let times = times.iter().flat_map(|times| spread(times));
        cells
            .into_iter()
            .chain(times)
            .map(|cell| format!("<td>{cell}"))
            .collect::<String>()
    };
    let items = (report.items.iter()).map(|i| {
        row(
            &i.name,
            i.work.starts,
            i.cpu,
            &[&i.work.latency_ns, &i.work.duration_ns],
        )
    });
    let threads =
        (report.threads.iter()).map(|t| row(&t.name, t.runs, t.cpu, &[&t.wake_to_run_ns]));
    let interrupts =
        (report.interrupts.iter()).map(|i| row(&i.name, i.count, i.cpu, &[&i.duration_ns]));
    let tables: [(&str, &[&str], Vec<String>); 3] = [
        (
            "Items and timers",
            &["latency", "duration"],
            items.collect(),
        ),
        ("Threads", &["wake to run"], threads.collect()),
        ("Interrupts", &["duration"], interrupts.collect()),
    ];
    for (heading, times, rows) in tables.iter().filter(|table| !table.2.is_empty()) {
        write!(
            page,
            r#"<h2>{heading}</h2><section><table class="figures"><tr><th>Name<th>runs<th>CPU"#
        )?;
        times
            .iter()
            .try_for_each(|time| write!(page, "<th>{time} p50<th>p99<th>max"))?;
        rows.iter()
            .try_for_each(|row| write!(page, "\n<tr>{row}"))?;
        writeln!(page, "</table></section>")?;
    }
    Ok(())
}
