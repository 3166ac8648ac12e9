//! `threads`: every thread, any deadlock among them, and backtraces.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;

use anyhow::Result;
use emb_decoder::snapshot::Thread;
use emb_trace_format::{ObjectId, ThreadRole, WaitReason};
use serde::Serialize;

use super::choose;
use crate::inspection::Inspection;
use crate::table::{Table, or_dash};
use emb_decoder::elf::Backtrace;

#[derive(Serialize)]
pub struct Threads {
    threads: Vec<ThreadRow>,
    /// The exception whose handler the core is stopped in.
    exception: Option<String>,
    scheduler_locked: bool,
    deadlocks: Vec<Vec<Step>>,
}

#[derive(Serialize)]
struct ThreadRow {
    name: String,
    address: u64,
    role: &'static str,
    partition: Option<String>,
    state: &'static str,
    current: bool,
    throttled: bool,
    priority: u32,
    base_priority: u32,
    wait: Option<WaitRow>,
    running_item: Option<String>,
    entry: Option<String>,
    stack_size: Option<u64>,
    stack_used: Option<u64>,
    mutexes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backtrace: Option<Backtrace>,
}

#[derive(Serialize)]
struct WaitRow {
    reason: &'static str,
    object: Option<String>,
    holder: Option<String>,
    timeout_in_ns: Option<i64>,
    description: String,
}

/// One thread of a cycle. It waits for the next, and the last for the first.
#[derive(Serialize)]
struct Step {
    thread: String,
    waits: String,
}

pub fn list(look: &mut Inspection<'_>, only: Option<&str>, backtraces: bool) -> Result<Threads> {
    let mut threads = look.snapshot.threads.clone();
    threads.sort_by_key(|t| (t.role == ThreadRole::Idle, Reverse(t.base_priority), t.id));
    let deadlocks = cycles(&threads).into_iter().map(|cycle| {
        let step = |thread: &Thread| Step {
            thread: look.name(thread.id),
            waits: thread
                .wait
                .map(|wait| look.describe_wait(thread.id, &wait))
                .unwrap_or_default(),
        };
        cycle.into_iter().map(step).collect()
    });
    let deadlocks = deadlocks.collect();
    if let Some(wanted) = only {
        let candidates = threads
            .into_iter()
            .map(|t| (look.name(t.id), look.address(t.id), t));
        threads = vec![choose(wanted, "started thread", candidates.collect())?];
    }
    Ok(Threads {
        threads: threads
            .iter()
            .map(|t| row(look, t, backtraces || only.is_some()))
            .collect(),
        exception: look
            .exception()
            .filter(|&number| number != 0)
            .map(|n| look.name(ObjectId(n))),
        scheduler_locked: look.snapshot.scheduler_locked,
        deadlocks,
    })
}

fn row(look: &mut Inspection<'_>, thread: &Thread, backtrace: bool) -> ThreadRow {
    let queue = look
        .snapshot
        .queues
        .iter()
        .find(|queue| queue.id == thread.id);
    ThreadRow {
        running_item: queue
            .and_then(|queue| queue.running)
            .map(|(item, _)| look.name(item.id)),
        name: look.name(thread.id),
        address: look.address(thread.id),
        role: thread.role.name(),
        partition: (!look.snapshot.partitions.is_empty())
            .then(|| look.partition_name(thread.partition)),
        throttled: thread.account.is_some_and(|account| account.throttled),
        state: look.state(thread),
        current: thread.id == look.snapshot.current,
        priority: thread.priority,
        base_priority: thread.base_priority,
        wait: thread.wait.map(|wait| WaitRow {
            reason: wait.reason.name(),
            object: wait.object.map(|id| look.name(id)),
            holder: wait.holder.map(|id| look.name(id)),
            timeout_in_ns: wait.timeout_in,
            description: look.describe_wait(thread.id, &wait),
        }),
        entry: look.function(thread.entry).map(|function| function.name),
        stack_size: Some(thread.stack.end - thread.stack.start).filter(|&size| size > 0),
        stack_used: thread.stack_used(&mut look.memory, look.elf.layout()),
        mutexes: thread.owned.iter().map(|&id| look.name(id)).collect(),
        backtrace: backtrace.then(|| look.backtrace(thread)),
    }
}

/// The cycles of threads that wait for one another: for a mutex, a join, a flush or a cancel.
fn cycles(threads: &[Thread]) -> Vec<Vec<&Thread>> {
    let by_id: HashMap<_, _> = threads.iter().map(|thread| (thread.id, thread)).collect();
    let awaited = |thread: &Thread| {
        let wait = thread.wait?;
        let other = match wait.reason {
            WaitReason::Join | WaitReason::Flush | WaitReason::Cancel => wait.object,
            _ => wait.holder,
        };
        by_id.get(&other?).copied()
    };
    let (mut found, mut visited) = (Vec::new(), HashSet::new());
    for start in threads {
        let mut path: Vec<&Thread> = Vec::new();
        let mut next = Some(start);
        while let Some(thread) = next.filter(|thread| visited.insert(thread.id)) {
            path.push(thread);
            next = awaited(thread);
        }
        if let Some(first) = next.and_then(|again| path.iter().position(|t| t.id == again.id)) {
            found.push(path.split_off(first));
        }
    }
    found
}

impl ThreadRow {
    fn cells(&self) -> [String; 5] {
        let priority = match (self.priority, self.base_priority) {
            _ if self.role == ThreadRole::Idle.name() => "idle".into(),
            (now, base) if now != base => format!("{now} (own {base})"),
            (now, _) => now.to_string(),
        };
        let details = [
            self.partition.as_ref().map(|name| format!("in {name}")),
            self.throttled.then(|| "throttled".into()),
            self.running_item
                .as_ref()
                .map(|item| format!("runs {item}")),
            self.wait
                .as_ref()
                .map(|wait| format!("waits {}", wait.description)),
            (!self.mutexes.is_empty()).then(|| format!("owns {}", self.mutexes.join(", "))),
        ];
        [
            format!("{} {}", if self.current { '*' } else { ' ' }, self.name),
            self.state.into(),
            priority,
            or_dash(
                self.stack_size
                    .map(|size| format!("{}/{size}", or_dash(self.stack_used))),
            ),
            details.into_iter().flatten().collect::<Vec<_>>().join("; "),
        ]
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::with_headings(&["  thread", "state", "priority", "stack", ""]);
        for thread in &self.threads {
            table.row(thread.cells());
            if let Some(calls) = &thread.backtrace {
                calls
                    .to_string()
                    .lines()
                    .for_each(|line| table.line(format!("  {line}")));
            }
        }
        table.fmt(f)?;
        if let Some(exception) = &self.exception {
            writeln!(f, "the core is in the handler of {exception}")?;
        }
        if self.scheduler_locked {
            writeln!(f, "the scheduler is locked")?;
        }
        for cycle in &self.deadlocks {
            writeln!(f, "deadlock:")?;
            for Step { thread, waits } in cycle {
                writeln!(f, "  {thread} waits {waits}")?;
            }
        }
        Ok(())
    }
}
