//! `timers`: everything that the kernel will do when time passes.

use std::fmt;

use emb_decoder::units::Ns;
use serde::Serialize;

use super::work::Names;
use crate::inspection::Inspection;
use crate::table::{Table, due, or_dash};

#[derive(Serialize)]
pub struct Timers {
    timers: Vec<TimerRow>,
}

#[derive(Serialize)]
struct TimerRow {
    name: String,
    kind: &'static str,
    due_in_ns: i64,
    period_ns: Option<u64>,
    overruns: Option<u64>,
    queue: Option<String>,
    handler: Option<String>,
    source: Option<String>,
    #[serde(skip)]
    action: String,
}

pub fn list(look: &mut Inspection<'_>) -> Timers {
    let mut timers = Vec::new();
    for timer in look.snapshot.timers.clone() {
        let names = Names::of(look, &timer.item);
        let queue = timer.queue.map(|id| look.name(id));
        let place = queue
            .as_ref()
            .map_or("in the interrupt".into(), |queue| format!("on {queue}"));
        timers.push(TimerRow {
            action: format!("runs {} {place}", names.handler_text()),
            name: names.item,
            kind: if timer.delayed_work {
                "delayed_work"
            } else {
                "timer"
            },
            due_in_ns: timer.due_in,
            period_ns: timer.period,
            overruns: timer.overruns,
            queue,
            handler: names.handler,
            source: names.source,
        });
    }
    timers.extend(look.snapshot.threads.iter().filter_map(|thread| {
        let wait = thread.wait?;
        Some(TimerRow {
            due_in_ns: wait.timeout_in?,
            name: look.name(thread.id),
            kind: "timeout",
            period_ns: None,
            overruns: None,
            queue: None,
            handler: None,
            source: None,
            action: format!(
                "wakes it; it waits {}",
                look.describe_wait(thread.id, &wait)
            ),
        })
    }));
    timers.sort_by_key(|timer| timer.due_in_ns);
    Timers { timers }
}

impl fmt::Display for Timers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.timers.is_empty() {
            return writeln!(f, "no timer, delayed item or timeout is armed");
        }
        let mut table = Table::with_headings(&["due", "name", "kind", "period", "overruns", ""]);
        for timer in &self.timers {
            table.row([
                due(timer.due_in_ns),
                timer.name.clone(),
                timer.kind.replace('_', " "),
                or_dash(timer.period_ns.map(Ns)),
                or_dash(timer.overruns),
                timer.action.clone(),
            ]);
        }
        table.fmt(f)
    }
}
