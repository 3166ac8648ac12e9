//! The statistics as text.

use std::fmt;

use super::{Cpu, DeniedReport, Overload, Report};
use crate::histogram::Summary;
use crate::model::Known;
use crate::table::TextTable;
use crate::units::{Ns, counted, grouped};

const UNKNOWN: &str = "?";
const NOT_RECORDED: &str = "not recorded";
const SPREAD: [&str; 4] = [">p99", ">p99.9", ">max", "at"];

fn known(value: Known<impl ToString>) -> String {
    value.map_or(UNKNOWN.into(), |value| value.to_string())
}

fn count(count: Known<u64>) -> String {
    count.map_or(NOT_RECORDED.into(), grouped)
}

/// A figure that needs samples.
fn sampled(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// One of the kernel's own counts, which may have grown where the trace does not reach.
fn at_least(total: Known<u64>, exact: bool) -> String {
    let mark = if exact || total.is_none() { "" } else { ">=" };
    format!("{mark}{}", count(total))
}

fn rate(rate: Known<f64>) -> String {
    sampled(rate.map(|rate| format!("{rate:.1}")))
}

fn cpu(cpu: Cpu) -> String {
    sampled(cpu.cpu_share.map(|share| format!("{:.2}%", share * 100.0)))
}

fn spread(summary: &Summary) -> impl Iterator<Item = String> {
    let times = [summary.p50, summary.p99, summary.p999, summary.max];
    let at = match summary.max {
        Some(_) => known(summary.max_at),
        None => "-".into(),
    };
    (times.into_iter().map(|ns| sampled(ns.map(Ns)))).chain([at])
}

/// A table whose last heading is that of a median, with the rest of the distribution after it.
fn with_spread(headings: &[&str]) -> TextTable {
    TextTable::new(&[headings, &SPREAD].concat())
}

impl fmt::Display for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} raised {:.0}% of the events; a trace ring of {} bytes, not {}, would hold the worst burst",
            self.noisiest,
            self.share * 100.0,
            grouped(self.ring_bytes_needed),
            grouped(self.ring_bytes.into()),
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.overview(f)?;
        let tables = [
            self.queue_table(),
            self.time_table(),
            self.item_table(),
            self.timer_table(),
            self.thread_table(),
            self.interrupt_table(),
            self.object_table(),
        ];
        let tables = tables.into_iter().chain(self.protection_tables());
        for table in tables.filter(|table| !table.is_empty()) {
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}

impl Report {
    fn overview(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = if self.simulated {
            "simulated"
        } else {
            "target"
        };
        writeln!(
            f,
            "{} in {} of {time} time, {} lost, {}, {}",
            counted(self.events, "event"),
            Ns(self.covered_ns),
            grouped(self.lost),
            counted(self.damaged_bytes, "damaged byte"),
            counted(self.boots, "boot"),
        )?;
        if let (Some(build), Some(hz)) = (&self.build_id, self.clock_hz) {
            let tick = Ns(crate::model::Clock::new(hz).resolution_ns());
            writeln!(f, "Build {build}, clock resolution {tick}")?;
        }
        if self.before_attach > 0 {
            let events = counted(self.before_attach, "event");
            writeln!(f, "{events} came before the capture began")?;
        }
        if self.unverified > 0 {
            let events = counted(self.unverified, "unverified event");
            writeln!(f, "{events} at the end left out")?;
        }
        if self.halts > 0 {
            writeln!(f, "{} left out of all times", counted(self.halts, "halt"))?;
        } else if !self.sees_halts && !self.simulated {
            writeln!(
                f,
                "This link cannot see halts: a stop at a breakpoint counts as time"
            )?;
        }
        if !self.not_recorded.is_empty() {
            writeln!(f, "Classes not recorded: {}", self.not_recorded.join(", "))?;
        }
        if let Some(overload) = &self.overload {
            writeln!(f, "Overload: {overload}")?;
        }
        Ok(())
    }

    fn queue_table(&self) -> TextTable {
        let mut table = TextTable::new(&[
            "Queue",
            ">submits",
            ">coalesced",
            ">starts",
            ">per s",
            ">CPU",
            ">length",
            ">max",
            "kernel's maxima since boot",
        ]);
        for queue in &self.queues {
            let kernel = queue.kernel.as_ref().map(|kernel| {
                let longest = kernel
                    .longest_item
                    .as_ref()
                    .map(|item| format!(" ({item})"));
                format!(
                    "length {}, latency {}, duration {}{}",
                    kernel.max_length,
                    Ns(kernel.max_latency_ns),
                    Ns(kernel.max_duration_ns),
                    longest.unwrap_or_default(),
                )
            });
            table.row([
                queue.name.clone(),
                count(queue.work.submits),
                count(queue.work.coalesced),
                count(queue.work.starts),
                rate(queue.work.starts_per_s),
                cpu(queue.cpu),
                known(queue.length),
                known(queue.max_length),
                known(kernel),
            ]);
        }
        table
    }

    fn time_table(&self) -> TextTable {
        let mut table = with_spread(&["Queue", "time", ">samples", ">p50"]);
        for queue in &self.queues {
            let work = &queue.work;
            for (what, times) in [
                ("latency", &work.latency_ns),
                ("duration", &work.duration_ns),
            ] {
                let cells = [queue.name.clone(), what.into(), count(times.count)];
                table.row(cells.into_iter().chain(spread(times)));
            }
        }
        table
    }

    fn item_table(&self) -> TextTable {
        let mut table = with_spread(&[
            "Item",
            ">starts",
            ">coalesced",
            ">per s",
            ">CPU",
            "time",
            ">p50",
        ]);
        for item in self.items.iter().filter(|item| item.queue.is_some()) {
            let work = &item.work;
            let cells = [
                item.name.clone(),
                count(work.starts),
                count(work.coalesced),
                rate(work.starts_per_s),
                cpu(item.cpu),
                "latency".into(),
            ];
            table.row(cells.into_iter().chain(spread(&work.latency_ns)));
            let cells = ["", "", "", "", "", "duration"].map(String::from);
            table.row(cells.into_iter().chain(spread(&work.duration_ns)));
        }
        table
    }

    fn timer_table(&self) -> TextTable {
        let mut table = with_spread(&[
            "Timer",
            ">period",
            ">armed",
            ">expiries",
            ">overruns",
            ">late p50",
        ]);
        for timer in &self.timers {
            let cells = [
                timer.name.clone(),
                sampled(timer.period_ns.map(Ns)),
                grouped(timer.schedules),
                grouped(timer.expiries),
                grouped(timer.overruns),
            ];
            table.row(cells.into_iter().chain(spread(&timer.lateness_ns)));
        }
        table
    }

    fn thread_table(&self) -> TextTable {
        let mut table = with_spread(&[
            "Thread",
            ">priority",
            ">runs",
            ">per s",
            ">CPU",
            ">stack",
            ">wake to run p50",
        ]);
        for thread in &self.threads {
            let cells = [
                thread.name.clone(),
                known(thread.priority),
                count(thread.runs),
                rate(thread.runs_per_s),
                cpu(thread.cpu),
                format!("{}/{}", known(thread.stack_used), known(thread.stack_size)),
            ];
            table.row(cells.into_iter().chain(spread(&thread.wake_to_run_ns)));
        }
        table
    }

    fn interrupt_table(&self) -> TextTable {
        let mut table = with_spread(&["Interrupt", ">count", ">per s", ">CPU", ">duration p50"]);
        for interrupt in &self.interrupts {
            let cells = [
                interrupt.name.clone(),
                count(interrupt.count),
                rate(interrupt.per_s),
                cpu(interrupt.cpu),
            ];
            table.row(cells.into_iter().chain(spread(&interrupt.duration_ns)));
        }
        table
    }

    fn object_table(&self) -> TextTable {
        let mut table = with_spread(&[
            "Object",
            "kind",
            ">puts",
            ">gets",
            ">gave up",
            ">waits",
            ">timeouts",
            ">blocked p50",
        ]);
        for object in &self.objects {
            let cells = [
                object.name.clone(),
                known(object.kind),
                count(object.puts),
                count(object.gets),
                count(object.misses),
                grouped(object.waits),
                grouped(object.timeouts),
            ];
            table.row(cells.into_iter().chain(spread(&object.blocked_ns)));
        }
        table
    }

    pub(crate) fn protection_tables(&self) -> [TextTable; 4] {
        [
            self.partition_table(),
            self.denial_table(),
            self.budget_table(),
            self.share_table(),
        ]
    }

    fn partition_table(&self) -> TextTable {
        let mut table = TextTable::new(&[
            "Partition",
            "state",
            ">threads",
            ">CPU",
            ">faults",
            ">restarts",
            ">denials",
            "last fault",
        ]);
        for partition in &self.partitions {
            let last_fault = match (&partition.last_fault, partition.exact) {
                (None, false) => UNKNOWN.into(),
                (fault, _) => sampled(fault.as_ref()),
            };
            table.row([
                partition.name.clone(),
                known(partition.state),
                partition.threads.len().to_string(),
                cpu(partition.cpu),
                at_least(partition.faults, partition.exact),
                at_least(partition.restarts, partition.exact),
                at_least(partition.denials, partition.exact),
                last_fault,
            ]);
        }
        table
    }

    fn denial_table(&self) -> TextTable {
        let mut table = TextTable::new(&["Denied to", ">count", "reason", "handle", "needs", "at"]);
        for partition in &self.partitions {
            for DeniedReport { denial, count } in &partition.denied {
                table.row([
                    partition.name.clone(),
                    grouped(*count),
                    denial.reason.into(),
                    sampled(denial.handle.as_ref()),
                    sampled(denial.right.as_ref()),
                    sampled(denial.site.as_ref()),
                ]);
            }
        }
        table
    }

    fn budget_table(&self) -> TextTable {
        let mut table = TextTable::new(&[
            "Budget of",
            "policy",
            ">capacity",
            ">period",
            ">overruns",
            ">suspended",
            ">demoted",
            ">throttled",
            ">misses",
            ">worst",
        ]);
        for budget in &self.budgets {
            let time = |ns| sampled(Some(Ns(ns)).filter(|_| ns > 0));
            table.row([
                budget.thread.clone(),
                sampled(budget.policy),
                sampled(budget.capacity_ns.map(Ns)),
                sampled(budget.policy.map(|_| known(budget.period_ns.map(Ns)))),
                sampled(
                    budget
                        .policy
                        .map(|_| at_least(budget.overruns, budget.exact)),
                ),
                time(budget.suspended_ns),
                time(budget.demoted_ns),
                time(budget.throttled_ns),
                at_least(budget.misses, budget.exact),
                sampled(budget.worst_miss_ns.map(Ns)),
            ]);
        }
        table
    }

    fn share_table(&self) -> TextTable {
        let mut table = TextTable::new(&["Share", ">allowed", ">window", ">CPU", ">throttles"]);
        for share in &self.shares {
            table.row([
                share.name.clone(),
                known(share.percent.map(|percent| format!("{percent}%"))),
                known(share.window_ns.map(Ns)),
                cpu(share.cpu),
                grouped(share.throttles),
            ]);
        }
        table
    }
}
