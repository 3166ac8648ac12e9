//! `work`: what each queue is running, what waits behind that, and what is delayed.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result};
use emb_decoder::snapshot::{Item, Queue, Timer};
use emb_decoder::units::{Ns, counted};
use emb_trace_format::descriptor::WorkState;
use serde::Serialize;

use super::{choose, parse_address, suppliers};
use crate::inspection::Inspection;
use crate::table::{Table, due, or_dash};

#[derive(Serialize)]
pub struct Work {
    queues: Vec<QueueRow>,
    delayed: Vec<DelayedRow>,
    /// False where ages count only up to the kernel's last reading of its clock.
    ages_are_current: bool,
}

#[derive(Serialize)]
struct QueueRow {
    name: String,
    priority: Option<u32>,
    thread_state: Option<&'static str>,
    running: Option<String>,
    handler: Option<Running>,
    length: u32,
    pending: Vec<PendingRow>,
    max_length: Option<u32>,
    max_latency_ns: Option<u64>,
    max_duration_ns: Option<u64>,
    longest_item: Option<String>,
}

/// An item's name and its handler's.
#[derive(Serialize)]
pub(super) struct Names {
    pub item: String,
    pub handler: Option<String>,
    pub source: Option<String>,
}

#[derive(Serialize)]
struct Running {
    #[serde(flatten)]
    names: Names,
    running_ns: Option<u64>,
    resubmitted: bool,
    resubmitted_ns: Option<u64>,
    blocked: Option<Blocked>,
}

#[derive(Serialize)]
struct Blocked {
    reason: &'static str,
    object: Option<String>,
    holder: Option<String>,
    timeout_in_ns: Option<i64>,
    site: Option<String>,
    description: String,
    /// A pending item of the same queue that was seen supplying what the handler waits for.
    supplier: Option<String>,
}

#[derive(Serialize)]
struct PendingRow {
    #[serde(flatten)]
    names: Names,
    age_ns: Option<u64>,
}

#[derive(Serialize)]
struct DelayedRow {
    #[serde(flatten)]
    names: Names,
    queue: Option<String>,
    due_in_ns: i64,
}

#[derive(Serialize)]
pub struct OneItem {
    #[serde(flatten)]
    names: Names,
    address: u64,
    state: &'static str,
    queue: Option<String>,
    /// Counted from 1.
    position: Option<usize>,
    age_ns: Option<u64>,
    running_ns: Option<u64>,
    due_in_ns: Option<i64>,
}

impl Names {
    pub(super) fn of(look: &mut Inspection<'_>, item: &Item) -> Self {
        let function = look.function(item.handler);
        Self {
            item: look.name(item.id),
            source: function
                .as_ref()
                .and_then(|f| Some(f.source.as_ref()?.to_string())),
            handler: function.map(|function| function.name),
        }
    }

    pub(super) fn handler_text(&self) -> String {
        match (&self.handler, &self.source) {
            (Some(handler), Some(source)) => format!("{handler} ({source})"),
            (handler, _) => or_dash(handler.as_ref()),
        }
    }
}

pub fn list(look: &mut Inspection<'_>) -> Work {
    let (mut queues, timers) = (look.snapshot.queues.clone(), look.snapshot.timers.clone());
    queues.sort_by_key(|queue| {
        (
            Reverse(look.snapshot.thread(queue.id).map(|t| t.base_priority)),
            queue.id,
        )
    });
    let delayed = timers.iter().filter(|timer| timer.delayed_work);
    Work {
        queues: queues.iter().map(|queue| queue_row(look, queue)).collect(),
        delayed: delayed.map(|timer| delayed_row(look, timer)).collect(),
        ages_are_current: look.snapshot.clock_was_read,
    }
}

fn queue_row(look: &mut Inspection<'_>, queue: &Queue) -> QueueRow {
    let thread = look.snapshot.thread(queue.id).cloned();
    let handler = queue.running.map(|(item, running_for)| Running {
        names: Names::of(look, &item),
        running_ns: look.nanos(running_for),
        resubmitted: item.state == WorkState::Resubmitted,
        resubmitted_ns: look.nanos(item.age),
        blocked: thread.as_ref().and_then(|thread| {
            let wait = thread.wait?;
            let suppliers =
                (!queue.pending.is_empty()).then(|| suppliers::of(look, thread.id, wait));
            let supplier = suppliers
                .and_then(|seen| queue.pending.iter().find(|item| seen.contains(&item.id)));
            Some(Blocked {
                supplier: supplier.map(|item| look.name(item.id)),
                reason: wait.reason.name(),
                object: wait.object.map(|id| look.name(id)),
                holder: wait.holder.map(|id| look.name(id)),
                timeout_in_ns: wait.timeout_in,
                site: look
                    .backtrace(thread)
                    .application_line()
                    .map(|line| line.to_string()),
                description: look.describe_wait(thread.id, &wait),
            })
        }),
    });
    let pending = queue.pending.iter().map(|item| PendingRow {
        names: Names::of(look, item),
        age_ns: look.nanos(item.age),
    });
    QueueRow {
        pending: pending.collect(),
        name: look.name(queue.id),
        priority: thread.as_ref().map(|thread| thread.priority),
        thread_state: thread.as_ref().map(|thread| look.state(thread)),
        running: handler.as_ref().map(|running| running.names.item.clone()),
        handler,
        length: queue.length,
        max_length: queue.max_length,
        max_latency_ns: look.nanos(queue.max_latency),
        max_duration_ns: look.nanos(queue.max_duration),
        longest_item: queue.longest_item.map(|id| look.name(id)),
    }
}

fn delayed_row(look: &mut Inspection<'_>, timer: &Timer) -> DelayedRow {
    DelayedRow {
        names: Names::of(look, &timer.item),
        queue: timer.queue.map(|id| look.name(id)),
        due_in_ns: timer.due_in,
    }
}

pub fn one(look: &mut Inspection<'_>, wanted: &str) -> Result<OneItem> {
    let (layout, snapshot) = (look.elf.layout(), look.snapshot.clone());
    let listed = (snapshot.queues.iter())
        .flat_map(|queue| {
            queue
                .pending
                .iter()
                .chain(queue.running.iter().map(|(item, _)| item))
        })
        .chain(snapshot.timers.iter().map(|timer| &timer.item))
        .map(|item| layout.address(item.id));
    let declared = (look.elf.kernel_objects().into_iter())
        .filter(|object| object.is_work_item())
        .map(|object| object.address);
    // An idle item on the heap is in no list and has no name, but has a handler in the firmware.
    let given = parse_address(wanted).map(|address| look.elf.kept_address(address));
    let given = given.filter(|&address| {
        let item = snapshot.read_item(&mut look.memory, layout, layout.id(address));
        address % 8 == 0 && item.is_some_and(|item| look.elf.starts_function(item.handler))
    });
    let addresses: BTreeSet<u64> = listed.chain(declared).chain(given).collect();
    let candidates = addresses
        .into_iter()
        .map(|address| layout.id(address))
        .map(|id| (look.name(id), look.address(id), id));
    let id = choose(wanted, "work item", candidates.collect())?;

    let item = (snapshot.read_item(&mut look.memory, layout, id))
        .with_context(|| format!("{} is overwritten, or missing from the dump", look.name(id)))?;
    let timer = snapshot.timers.iter().find(|timer| timer.item.id == id);
    let queue = snapshot
        .queues
        .iter()
        .find(|queue| Some(queue.id) == item.queue);
    let running = queue
        .and_then(|queue| queue.running)
        .filter(|(running, _)| running.id == id);
    Ok(OneItem {
        names: Names::of(look, &item),
        address: look.address(id),
        state: match (item.state, timer) {
            (WorkState::Idle, Some(_)) => "delayed",
            (state, _) => state.name(),
        },
        queue: item
            .queue
            .or(timer.and_then(|timer| timer.queue))
            .map(|id| look.name(id)),
        position: queue.and_then(|queue| Some(queue.pending.iter().position(|i| i.id == id)? + 1)),
        age_ns: look.nanos(item.age),
        running_ns: look.nanos(running.and_then(|(_, ticks)| ticks)),
        due_in_ns: timer.map(|timer| timer.due_in),
    })
}

impl QueueRow {
    fn heading(&self) -> String {
        let mut heading = match self.priority {
            Some(priority) => format!("{}: priority {priority}, ", self.name),
            None => format!("{}: never started, ", self.name),
        };
        heading += &match (&self.running, self.length) {
            (None, 0) => "idle".into(),
            (_, length) => format!("{length} pending"),
        };
        match self.thread_state {
            Some("suspended") => heading += ", suspended",
            Some("ready") => heading += ", waiting for the core",
            _ => {}
        }
        if let (Some(length), Some(latency), Some(longest), Some(item)) = (
            self.max_length,
            self.max_latency_ns,
            self.max_duration_ns,
            &self.longest_item,
        ) {
            let (latency, longest) = (Ns(latency), Ns(longest));
            heading += &format!(
                "\n  worst so far: {length} pending, latency {latency}, handler {longest} ({item})"
            );
        }
        heading
    }

    fn explain(&self, running: &Running, table: &mut Table) {
        if running.resubmitted {
            let ago = running.resubmitted_ns.map(|ns| format!(" {} ago", Ns(ns)));
            table.line(format!(
                "           resubmitted{}: it will run again",
                ago.unwrap_or_default()
            ));
        }
        let Some(blocked) = &running.blocked else {
            return;
        };
        let site = blocked
            .site
            .as_ref()
            .map(|site| format!(" at {site}"))
            .unwrap_or_default();
        table.line(format!(
            "           blocked{site}: waits {}",
            blocked.description
        ));
        if self.length == 0 {
            return;
        }
        let behind = counted(self.length.into(), "item");
        table.line(format!(
            "           {behind} behind it cannot start until it returns"
        ));
        let outlook = match blocked.timeout_in_ns {
            Some(_) => "until the timeout",
            None => "for good",
        };
        match &blocked.supplier {
            Some(item) => table.line(format!(
                "           {item}, below, supplied that before: if nothing else does, this queue is stuck {outlook}"
            )),
            None if blocked.timeout_in_ns.is_none() && blocked.holder.is_none() => table.line(format!(
                "           if only an item below can end that wait, this queue is stuck {outlook}"
            )),
            None => {}
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::default();
        let row = |label: String, names: &Names, time: String| {
            [
                format!("  {label:>7}"),
                names.item.clone(),
                time,
                names.handler_text(),
            ]
        };
        let since = |verb: &str, nanos: Option<u64>| {
            let bound = if self.ages_are_current { "" } else { ">=" };
            or_dash(nanos.map(|nanos| format!("{verb} {bound}{}", Ns(nanos))))
        };
        for queue in &self.queues {
            table.line(queue.heading());
            if let Some(running) = &queue.handler {
                table.row(row(
                    "running".into(),
                    &running.names,
                    since("for", running.running_ns),
                ));
                queue.explain(running, &mut table);
            }
            for (position, item) in (1..).zip(&queue.pending) {
                table.row(row(
                    position.to_string(),
                    &item.names,
                    since("age", item.age_ns),
                ));
            }
        }
        if self.queues.is_empty() {
            table.line("no work queue is running".into());
        }
        if !self.delayed.is_empty() {
            table.line("delayed:".into());
        }
        for item in &self.delayed {
            let mut cells = row(String::new(), &item.names, due(item.due_in_ns));
            cells[3] += &format!(", on {}", or_dash(item.queue.as_ref()));
            table.row(cells);
        }
        table.fmt(f)
    }
}

impl fmt::Display for OneItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at {:#x}: {}",
            self.names.item, self.address, self.state
        )?;
        let details = [
            self.queue.as_ref().map(|queue| format!(" on {queue}")),
            self.position
                .map(|position| format!(", number {position} in line")),
            self.running_ns
                .map(|nanos| format!(", started {} ago", Ns(nanos))),
            self.age_ns
                .map(|nanos| format!(", submitted {} ago", Ns(nanos))),
            self.due_in_ns.map(|nanos| format!(", due {}", due(nanos))),
        ];
        let details: String = details.into_iter().flatten().collect();
        writeln!(f, "{details}\n  handler {}", self.names.handler_text())
    }
}
