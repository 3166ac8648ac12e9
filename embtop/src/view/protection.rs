//! Partitions, budgets and shares: what the kernel has contained, and whom it holds back.

use emb_decoder::incident::FaultReport;
use emb_decoder::model::{Count, Model, PartitionIx, Restraint, ShareIx, ThreadIx};
use emb_decoder::units::{Ns, counted};
use emb_trace_format::{Classes, PartitionRun};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::listing::{Cell, Column, Listing, Record};
use super::look::{ALARM, AMBER, GREEN, PLAIN};
use super::text::{self, faint, known, none, percent, timestamp, unknown};
use super::{Canvas, split};
use crate::app::{Cursor, Link};

const COLUMNS: &[Column] = &[
    Column::name("NAME", 12),
    Column::text("STATE", 9),
    Column::text("LIMIT", 10).only_from(100),
    Column::average("CPU"),
    Column::figure("FAULTS"),
    Column::figure("RESTARTS").only_from(112),
    Column::figure("DENIED"),
    Column::figure("OVERRUNS"),
    Column::figure("MISSES"),
];
const DETAIL_LINES: u16 = 8;

/// The word for what holds a thread back.
pub fn restraint(restraint: Restraint) -> Span<'static> {
    let word = match restraint {
        Restraint::Suspended => "no budget",
        Restraint::Demoted => "demoted",
        Restraint::Throttled => "throttled",
    };
    Span::styled(word, AMBER)
}

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor) {
    let model = canvas.state.model();
    let mut partitions: Vec<_> = model.partitions().iter().collect();
    partitions.sort_by_key(|(_, partition)| &partition.name);
    let partitions = (partitions.into_iter()).map(|(index, _)| partition(canvas, index));
    let shares = (model.shares().iter()).map(|(index, _)| share(canvas, index));
    let threads = (model.threads().iter())
        .filter(|(_, thread)| thread.protection.is_watched)
        .map(|(index, _)| thread(canvas, index));
    let listing = Listing {
        columns: COLUMNS,
        records: partitions.chain(shares).chain(threads).collect(),
        empty: text::switched_off(model, Classes::THREAD, "Partitions and budgets")
            .unwrap_or_else(|| text::nothing_yet(model, "partitions or budgets")),
    };
    let (selected, rest) = canvas.table(area, DETAIL_LINES, listing, cursor);
    let (name, lines) = match selected {
        Some(Link::Partition(index)) => (&model[index].name, about_partition(canvas, index)),
        Some(Link::Share(index)) => (&model[index].name, about_share(canvas, index)),
        Some(Link::Thread(index)) => (&model[index].name, about_thread(canvas, index)),
        _ => return,
    };
    let rest = canvas.pane(split(rest, 1)[1], name);
    canvas.paragraph(rest, lines);
}

/// The sum of some of the kernel's own counts, which are since boot whatever the window.
fn since_boot(counts: impl IntoIterator<Item = Count>) -> Cell {
    let figures = (counts.into_iter()).map(|count| (count.this_boot(), count.is_exact));
    match figures.reduce(|a, b| (a.0 + b.0, a.1 && b.1)) {
        None => none().into(),
        Some((0, false)) => Cell::figure(unknown(), None),
        Some((sum, exact)) => {
            let text = format!("{}{sum}", if exact { "" } else { "≥" });
            Cell::figure(
                Span::styled(text, if sum > 0 { ALARM } else { PLAIN }),
                Some(sum),
            )
        }
    }
}

fn overruns_and_misses(model: &Model, threads: impl Iterator<Item = ThreadIx>) -> [Cell; 2] {
    let threads = threads.map(|thread| &model[thread].protection);
    let watched: Vec<_> = threads.filter(|thread| thread.is_watched).collect();
    let with_budget = watched.iter().filter(|thread| thread.budget.is_some());
    [
        since_boot(with_budget.map(|thread| thread.overruns)),
        since_boot(watched.iter().map(|thread| thread.misses)),
    ]
}

fn record(
    link: Link,
    first: [Cell; 4],
    of_partition: Option<[Count; 3]>,
    last: [Cell; 2],
) -> Record {
    let counts = (0..3).map(|index| since_boot(of_partition.map(|counts| counts[index])));
    let cells = first.into_iter().chain(counts).chain(last).collect();
    Record { link, cells }
}

fn partition(canvas: &Canvas<'_>, index: PartitionIx) -> Record {
    let model = canvas.state.model();
    let partition = &model[index];
    let state = match partition.run {
        Some(run @ PartitionRun::Running) => Span::styled(run.name(), GREEN),
        Some(run @ PartitionRun::Stopped) => Span::styled(run.name(), ALARM),
        None => unknown(),
    };
    let cpu = percent(
        canvas
            .stats()
            .cpu_of(model, model.threads_of(index))
            .cpu_share,
    );
    record(
        Link::Partition(index),
        [
            partition.name.clone().into(),
            state.into(),
            faint("partition").into(),
            cpu,
        ],
        Some([partition.faults, partition.restarts, partition.denials]),
        overruns_and_misses(model, model.threads_of(index)),
    )
}

fn share_limit(model: &Model, index: ShareIx) -> String {
    let share = &model[index];
    format!(
        "{}% of {}",
        known(share.percent),
        known(share.window.map(Ns))
    )
}

fn share(canvas: &Canvas<'_>, index: ShareIx) -> Record {
    let model = canvas.state.model();
    let report = canvas.stats().share(model, index);
    let state = match report.throttled {
        Some(true) => restraint(Restraint::Throttled),
        Some(false) => "free".into(),
        None => unknown(),
    };
    let (limit, cpu) = (share_limit(model, index), percent(report.cpu.cpu_share));
    record(
        Link::Share(index),
        [report.name.into(), state.into(), limit.into(), cpu],
        None,
        [none().into(), none().into()],
    )
}

fn budget_limit(model: &Model, thread: ThreadIx) -> Option<String> {
    let budget = model[thread].protection.budget?;
    Some(format!(
        "{} in {}",
        Ns(budget.capacity),
        known(budget.period.map(Ns))
    ))
}

fn thread(canvas: &Canvas<'_>, index: ThreadIx) -> Record {
    let model = canvas.state.model();
    let protection = &model[index].protection;
    let state = match (protection.restraint(), protection.overrun) {
        (Some(held), _) => restraint(held),
        (None, Some(Some(_))) => Span::styled("overrun", AMBER),
        (None, Some(None)) if protection.throttled.is_some() => "free".into(),
        _ => unknown(),
    };
    let limit = budget_limit(model, index).map_or_else(none, Span::from);
    let cpu = percent(canvas.stats().cpu_of(model, [index]).cpu_share);
    record(
        Link::Thread(index),
        [
            model[index].name.clone().into(),
            state.into(),
            limit.into(),
            cpu,
        ],
        None,
        overruns_and_misses(model, [index].into_iter()),
    )
}

fn fact(label: &str, text: String) -> Line<'static> {
    vec![faint(format!("{label:11}")), text.into()].into()
}

fn names(model: &Model, threads: impl Iterator<Item = ThreadIx>) -> String {
    let names: Vec<_> = threads.map(|thread| model[thread].name.as_str()).collect();
    names.join(", ")
}

fn about_partition(canvas: &Canvas<'_>, index: PartitionIx) -> Vec<Line<'static>> {
    let model = canvas.state.model();
    let partition = &model[index];
    let mut lines = vec![fact("Threads", names(model, model.threads_of(index)))];
    if let Some(Some(fault)) = partition.last_fault {
        let when = fault.time.map(|time| format!("at {} s: ", timestamp(time)));
        let told = FaultReport::new(model, &fault);
        lines.push(fact(
            "Last fault",
            format!("{}{told}", when.unwrap_or_default()),
        ));
    }
    let age = text::age(model, partition.since).map(Ns);
    match (partition.run, partition.restarts.this_boot()) {
        (Some(PartitionRun::Stopped), _) => {
            lines.push(fact("Stopped", format!("for {}", known(age))))
        }
        (_, restarts @ 1..) => {
            let last = age
                .map(|age| format!(", last {age} ago"))
                .unwrap_or_default();
            lines.push(fact(
                "Restarted",
                format!("{}{last}", counted(restarts, "time")),
            ));
        }
        _ => {}
    }
    for denied in canvas.stats().partition(model, index).denied {
        let site = denied
            .denial
            .site
            .as_ref()
            .map(|site| format!(" at {site}"));
        let (times, site) = (counted(denied.count, "time"), site.unwrap_or_default());
        lines.push(fact("Denied", format!("{times}: {}{site}", denied.denial)));
    }
    lines
}

fn about_share(canvas: &Canvas<'_>, index: ShareIx) -> Vec<Line<'static>> {
    let model = canvas.state.model();
    let members = (model.threads().iter()).filter(|(_, it)| it.protection.share == Some(index));
    let throttles = canvas.stats().share(model, index).throttles;
    vec![
        fact("Share", share_limit(model, index)),
        fact("Threads", names(model, members.map(|(thread, _)| thread))),
        fact(
            "Throttled",
            format!("{} in the trace", counted(throttles, "time")),
        ),
    ]
}

fn about_thread(canvas: &Canvas<'_>, index: ThreadIx) -> Vec<Line<'static>> {
    let model = canvas.state.model();
    let report = canvas.stats().budget(model, index);
    let budget = (budget_limit(model, index).zip(report.policy))
        .map(|(limit, policy)| format!("{limit}, then {policy}"));
    let refill = (model[index].protection.overrun.flatten())
        .and_then(|overrun| overrun.until)
        .map(|until| format!("in {}", Ns(until.saturating_sub(model.now()))));
    let in_all = |ns| (ns > 0).then(|| format!("for {} in the trace", Ns(ns)));
    let partition = model[index].protection.partition.flatten();
    let facts = [
        ("Partition", partition.map(|it| model[it].name.clone())),
        ("Budget", budget),
        ("Share", report.share),
        ("Suspended", in_all(report.suspended_ns)),
        ("Demoted", in_all(report.demoted_ns)),
        ("Throttled", in_all(report.throttled_ns)),
        (
            "Worst miss",
            report.worst_miss_ns.map(|ns| format!("{} late", Ns(ns))),
        ),
        ("Refill", refill),
    ];
    (facts
        .into_iter()
        .filter_map(|(label, text)| Some(fact(label, text?))))
    .collect()
}
