//! Threads and interrupts: what each is doing, and what it costs.

use std::cmp::Reverse;

use emb_decoder::model::{IrqIx, Model, ThreadIx, ThreadState, Wait};
use emb_decoder::units::grouped;
use emb_trace_format::{Classes, WaitReason};
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::Canvas;
use super::listing::{Cell, Column, Listing, Record};
use super::look::{ALARM, AMBER, GREEN, PURPLE};
use super::text::{
    self, NOT_RECORDED, age, bit_names, duration, faint, known, none, percent, rounded, sampled,
};
use crate::app::{Cursor, Link};

const COLUMNS: &[Column] = &[
    Column::name("THREAD", 12),
    Column::text("STATE", 9),
    Column::text("WAITS ON", 16),
    Column::figure("FOR").only_from(90),
    Column::figure("PRIO"),
    Column::average("CPU"),
    Column::figure("STACK"),
    Column::average("RUNS/S").only_from(100),
    Column::tally("WAKE MAX").only_from(112),
    Column::tally("RUN MAX").only_from(124),
    Column::name("AT", 12).only_from(150),
];
const NEARLY_FULL_PERCENT: u64 = 90;

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, cursor: &mut Cursor) {
    let model = canvas.state.model();
    let mut threads: Vec<_> = model.threads().iter().collect();
    threads.sort_by_key(|(_, thread)| (thread.is_idle(), Reverse(thread.base_priority)));
    let threads = threads.into_iter().map(|(index, _)| thread(canvas, index));
    let interrupts = model
        .irqs()
        .iter()
        .map(|(index, _)| interrupt(canvas, index));
    let switched_off = text::switched_off(model, Classes::THREAD, "Threads");
    let listing = Listing {
        columns: COLUMNS,
        records: threads
            .chain(interrupts)
            .filter(|_| switched_off.is_none())
            .collect(),
        empty: switched_off.unwrap_or_else(|| text::nothing_yet(model, "threads")),
    };
    canvas.table(area, 0, listing, cursor);
}

/// What a thread waits for, and who holds that.
pub fn awaited(model: &Model, thread: ThreadIx, wait: &Wait) -> String {
    let object = wait.object.map(|object| &model[object]);
    let name = object.map_or("?", |object| &object.name);
    match wait.reason {
        WaitReason::Notify => bit_names(
            model,
            thread,
            wait.mask,
            if wait.mode.needs_all() { " & " } else { " | " },
        ),
        WaitReason::Lock => {
            let holder = object.and_then(|object| object.owner.flatten());
            format!(
                "{name}, held by {}",
                holder.map_or("?", |holder| &model[holder].name)
            )
        }
        WaitReason::None => "?".into(),
        WaitReason::Work => "work".into(),
        WaitReason::Sleep => "time".into(),
        WaitReason::Take | WaitReason::Signal => name.into(),
        WaitReason::Room => format!("room in {name}"),
        WaitReason::Join | WaitReason::Flush | WaitReason::Cancel => {
            format!("{} {name}", wait.reason.name())
        }
    }
}

fn rate(per_second: Option<f64>) -> Cell {
    Cell::figure(
        known(per_second.map(rounded)),
        per_second.map(|rate| rate as u64),
    )
}

fn thread(canvas: &Canvas<'_>, index: ThreadIx) -> Record {
    let model = canvas.state.model();
    let (thread, report) = (&model[index], canvas.stats().thread(model, index));
    let state = match thread.state {
        _ if thread.suspended == Some(true) => Span::styled("suspended", AMBER),
        ThreadState::Ready { .. } if let Some(held) = thread.protection.restraint() => {
            super::protection::restraint(held)
        }
        ThreadState::Unknown => text::unknown(),
        ThreadState::Unstarted => faint("unstarted"),
        ThreadState::Terminated => faint("ended"),
        ThreadState::Ready { .. } if model.running_thread() == Some(index) => {
            Span::styled("running", GREEN)
        }
        ThreadState::Ready { .. } => "ready".into(),
        ThreadState::Blocked(_) => "blocked".into(),
    };
    let (waits_on, waited, site) = match &thread.state {
        ThreadState::Blocked(wait) => (
            awaited(model, index, wait).into(),
            duration(age(model, wait.since)),
            match model.site_label(wait.site) {
                Some(site) => faint(site),
                None if wait.reason == WaitReason::Work => none(),
                None => text::unknown(),
            },
        ),
        ThreadState::Unknown => (text::unknown(), duration(None), text::unknown()),
        _ => (none(), none().into(), none()),
    };
    let priority = match (thread.base_priority, thread.priority) {
        (Some(base), Some(effective)) if base != effective => {
            Span::styled(format!("{base}→{effective}"), AMBER)
        }
        (_, effective) => known(effective),
    };
    let used = thread
        .stack_used
        .zip(thread.stack_size.filter(|&size| size > 0));
    let used_percent = used.map(|(used, size)| u64::from(used) * 100 / u64::from(size));
    let stack = match thread.stack_size {
        Some(0) => none(),
        size => format!("{}/{}", known(thread.stack_used), known(size)).into(),
    };
    let stack = match used_percent {
        Some(NEARLY_FULL_PERCENT..) => stack.style(ALARM),
        _ => stack,
    };
    let longest = (canvas.stats().queues.get(index)).and_then(|queue| queue.work.duration.max());
    Record {
        link: Link::Thread(index),
        cells: vec![
            thread.name.clone().into(),
            state.into(),
            waits_on.into(),
            waited,
            Cell::figure(priority, thread.priority.map(u64::from)),
            percent(report.cpu.cpu_share),
            Cell::figure(stack, used_percent),
            rate(report.runs_per_s),
            sampled(report.wake_to_run_ns.max),
            if thread.is_queue() {
                sampled(longest)
            } else {
                none().into()
            },
            site.into(),
        ],
    }
}

fn interrupt(canvas: &Canvas<'_>, index: IrqIx) -> Record {
    let model = canvas.state.model();
    let report = canvas.stats().interrupt(model, index);
    let remark = match report.count {
        _ if !model.records(Classes::INTERRUPT) => Span::styled(NOT_RECORDED, AMBER),
        Some(count) if canvas.state.is_partial(canvas.window, Classes::INTERRUPT) => {
            faint(format!("ran ≥{} times", grouped(count)))
        }
        Some(count) => faint(format!("ran {} times", grouped(count))),
        None => Span::styled("not traced", AMBER),
    };
    Record {
        link: Link::Interrupt(index),
        cells: vec![
            report.name.into(),
            Span::styled("interrupt", PURPLE).into(),
            remark.into(),
            none().into(),
            none().into(),
            percent(report.cpu.cpu_share),
            none().into(),
            rate(report.per_s),
            none().into(),
            if report.traced {
                sampled(report.duration_ns.max)
            } else {
                duration(None)
            },
            none().into(),
        ],
    }
}
