//! The statistics by name, as `embtrace stats --json` prints them. `None` is unknown or not recorded.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use emb_trace_format::{Classes, ThreadRole};
use serde::Serialize;

use super::{BudgetReport, ItemStats, PartitionReport, ShareReport, Stats, WorkStats};
use crate::histogram::{Histogram, Summary};
use crate::model::{Context, IrqIx, ItemIx, Known, Model, ObjectIx, ThreadIx, class_names};

/// It displays as the text of `embtrace stats`, with styles for `anstream`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub events: u64,
    pub lost: u64,
    pub damaged_bytes: u64,
    pub boots: u64,
    pub gaps: u64,
    pub before_attach: u64,
    pub unverified: u64,
    pub halts: u64,
    pub sees_halts: bool,
    pub covered_ns: u64,
    pub unattributed_ns: u64,
    pub build_id: Known<String>,
    pub clock_hz: Known<u32>,
    pub simulated: bool,
    pub not_recorded: Vec<&'static str>,
    pub warnings: Vec<String>,
    pub overload: Option<Overload>,
    pub queues: Vec<QueueReport>,
    pub items: Vec<ItemReport>,
    pub timers: Vec<TimerReport>,
    pub threads: Vec<ThreadReport>,
    pub interrupts: Vec<InterruptReport>,
    pub objects: Vec<ObjectReport>,
    pub partitions: Vec<PartitionReport>,
    pub budgets: Vec<BudgetReport>,
    pub shares: Vec<ShareReport>,
}

/// What to change after the ring overflowed.
#[derive(Clone, Debug, Serialize)]
pub struct Overload {
    pub noisiest: String,
    pub share: f64,
    pub ring_bytes: u32,
    pub ring_bytes_needed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkReport {
    pub submits: Known<u64>,
    pub coalesced: Known<u64>,
    pub busy: Known<u64>,
    pub starts: Known<u64>,
    pub starts_per_s: Known<f64>,
    pub latency_ns: Summary,
    pub duration_ns: Summary,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cpu {
    pub cpu_ns: Known<u64>,
    pub cpu_share: Known<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct QueueReport {
    pub name: String,
    pub length: Known<u32>,
    pub max_length: Known<u64>,
    pub lengths: Summary,
    #[serde(flatten)]
    pub work: WorkReport,
    #[serde(flatten)]
    pub cpu: Cpu,
    pub kernel: Known<KernelMaxima>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelMaxima {
    pub max_length: u32,
    pub max_latency_ns: u64,
    pub max_duration_ns: u64,
    pub longest_item: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ItemReport {
    pub name: String,
    pub handler: Known<String>,
    pub queue: Known<String>,
    pub cancels: Known<u64>,
    #[serde(flatten)]
    pub work: WorkReport,
    #[serde(flatten)]
    pub cpu: Cpu,
}

#[derive(Clone, Debug, Serialize)]
pub struct TimerReport {
    pub name: String,
    pub period_ns: Option<u64>,
    pub schedules: u64,
    pub expiries: u64,
    pub overruns: u64,
    pub lateness_ns: Summary,
}

#[derive(Clone, Debug, Serialize)]
pub struct ThreadReport {
    pub name: String,
    pub role: Known<&'static str>,
    pub partition: Known<String>,
    pub priority: Known<u32>,
    pub runs: Known<u64>,
    pub runs_per_s: Known<f64>,
    pub waits: Known<u64>,
    #[serde(flatten)]
    pub cpu: Cpu,
    pub wake_to_run_ns: Summary,
    pub stack_size: Known<u32>,
    pub stack_used: Known<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct InterruptReport {
    pub name: String,
    pub exception: u32,
    pub traced: bool,
    pub events: u64,
    pub count: Known<u64>,
    pub per_s: Known<f64>,
    #[serde(flatten)]
    pub cpu: Cpu,
    pub duration_ns: Summary,
}

#[derive(Clone, Debug, Serialize)]
pub struct ObjectReport {
    pub name: String,
    pub kind: Known<&'static str>,
    pub level: Known<u32>,
    pub puts: Known<u64>,
    pub gets: Known<u64>,
    pub misses: Known<u64>,
    pub waits: u64,
    pub timeouts: u64,
    pub blocked_ns: Summary,
}

/// Turns the figures of one class into unknowns if it was never recorded.
#[derive(Clone, Copy)]
struct Gate {
    open: bool,
    covered: u64,
}

impl Gate {
    fn count(self, count: u64) -> Known<u64> {
        self.open.then_some(count)
    }

    fn share(self, part: u64) -> Known<f64> {
        (self.open && self.covered > 0).then(|| part as f64 / self.covered as f64)
    }

    fn rate(self, count: u64) -> Known<f64> {
        self.share(count).map(|per_ns| per_ns * 1e9)
    }

    fn cpu(self, ns: u64) -> Cpu {
        Cpu {
            cpu_ns: self.count(ns),
            cpu_share: self.share(ns),
        }
    }

    fn summary(self, histogram: &Histogram) -> Summary {
        match self.open {
            true => histogram.summary(),
            false => Summary::default(),
        }
    }

    fn work(self, work: &WorkStats) -> WorkReport {
        WorkReport {
            submits: self.count(work.accepted + work.coalesced + work.busy),
            coalesced: self.count(work.coalesced),
            busy: self.count(work.busy),
            starts: self.count(work.starts),
            starts_per_s: self.rate(work.starts),
            latency_ns: self.summary(&work.latency),
            duration_ns: self.summary(&work.duration),
        }
    }
}

impl Stats {
    /// The figures so far, in the order in which the trace first named things.
    pub fn report(&self, model: &Model) -> Report {
        let (health, boot) = (model.health(), model.boot());
        let threads = || model.threads().of_all_builds();
        let is_work = |(index, item): &(ItemIx, &ItemStats)| {
            model[*index].queue.is_some() || item.work.coalesced + item.work.busy + item.cpu > 0
        };
        Report {
            events: health.events,
            lost: health.lost,
            damaged_bytes: health.damaged_bytes,
            boots: health.boots,
            gaps: health.gaps,
            before_attach: health.before_attach,
            unverified: health.unverified,
            halts: health.halts,
            sees_halts: health.sees_halts,
            covered_ns: self.covered,
            unattributed_ns: self.unattributed,
            build_id: (health.boots > 0).then(|| format!("{:08x}", boot.build_id)),
            clock_hz: (health.boots > 0).then(|| boot.clock.hz()),
            simulated: boot.simulated,
            not_recorded: class_names(health.not_recorded),
            warnings: model.caveats(),
            overload: self.overload(model),
            queues: (threads().filter(|(_, thread)| thread.is_queue()))
                .map(|(index, _)| self.queue(model, index))
                .collect(),
            items: (self.items.iter().filter(is_work))
                .map(|(index, item)| self.item(model, index, item))
                .collect(),
            timers: (self.items.iter())
                .filter(|(_, item)| item.schedules + item.expiries > 0)
                .map(|(index, item)| timer(model, index, item))
                .collect(),
            threads: (threads().map(|(index, _)| self.thread(model, index))).collect(),
            interrupts: (model.irqs().of_all_builds())
                .map(|(index, _)| self.interrupt(model, index))
                .collect(),
            objects: (model.objects().of_all_builds())
                .map(|(index, _)| self.object(model, index))
                .collect(),
            partitions: (model.partitions().of_all_builds())
                .map(|(index, _)| self.partition(model, index))
                .collect(),
            budgets: (threads().filter(|(_, thread)| thread.protection.is_watched))
                .map(|(index, _)| self.budget(model, index))
                .collect(),
            shares: (model.shares().of_all_builds())
                .map(|(index, _)| self.share(model, index))
                .collect(),
        }
    }

    /// Who raised the most events, and a ring that would have held the worst burst, if one overflowed.
    pub fn overload(&self, model: &Model) -> Option<Overload> {
        let threads = (model.threads().of_all_builds()).map(|(index, _)| Context::Thread(index));
        let items = (model.items().of_all_builds())
            .flat_map(|(index, _)| [Context::Item(index), Context::Timer(index)]);
        let irqs = (model.irqs().of_all_builds()).map(|(index, _)| Context::Interrupt(index));
        let noisiest = (threads.chain(items).chain(irqs)).max_by_key(|&c| self.raised_by(c))?;
        let most = self.raised_by(noisiest);
        let ring_bytes = model.boot().ring_bytes;
        (self.worst_overflow > 0 && most > 0).then(|| Overload {
            noisiest: model.name(noisiest).unwrap_or_default().into(),
            share: most as f64 / self.raised.iter().sum::<u64>() as f64,
            ring_bytes,
            ring_bytes_needed: model.ring_bytes_needed(self.worst_overflow),
        })
    }

    fn gate(&self, model: &Model, class: Classes) -> Gate {
        Gate {
            open: model.health().recorded.contains(class),
            covered: self.covered_by(class),
        }
    }

    /// The figures of one queue.
    pub fn queue(&self, model: &Model, index: ThreadIx) -> QueueReport {
        let untouched = Default::default();
        let stats = self.queues.get(index).unwrap_or(&untouched);
        let gate = self.gate(model, Classes::WORK);
        let length = model[index].queue.length();
        let mut work = gate.work(&stats.work);
        let mut max_length =
            (stats.length.max()).max(stats.restated_length.max(length).map(u64::from));
        // The worst case is the likeliest to have been dropped.
        if let Some(kernel) = stats.kernel.filter(|_| model.health().lost > 0) {
            max_length = max_length.max(Some(kernel.length.into()));
            if model.health().halts == 0 {
                raise(&mut work.latency_ns, kernel.latency, model);
                raise(&mut work.duration_ns, kernel.duration, model);
            }
        }
        QueueReport {
            name: model[index].name.clone(),
            length,
            max_length,
            lengths: gate.summary(&stats.length),
            work,
            cpu: self.cpu_of(model, [index]),
            kernel: stats.kernel.map(|kernel| KernelMaxima {
                max_length: kernel.length,
                max_latency_ns: kernel.latency,
                max_duration_ns: kernel.duration,
                longest_item: kernel.longest.map(|item| model[item].name.clone()),
            }),
        }
    }

    fn item(&self, model: &Model, index: ItemIx, stats: &ItemStats) -> ItemReport {
        let gate = self.gate(model, Classes::WORK);
        ItemReport {
            name: model[index].name.clone(),
            handler: model.handler(index).map(|handler| handler.to_string()),
            queue: model[index].queue.map(|queue| model[queue].name.clone()),
            cancels: gate.count(stats.cancels),
            work: gate.work(&stats.work),
            cpu: gate.cpu(stats.cpu),
        }
    }

    /// The processor time of some threads together.
    pub fn cpu_of(&self, model: &Model, threads: impl IntoIterator<Item = ThreadIx>) -> Cpu {
        let times = (threads.into_iter()).filter_map(|thread| Some(self.threads.get(thread)?.cpu));
        self.gate(model, Classes::THREAD).cpu(times.sum())
    }

    /// The figures of one thread.
    pub fn thread(&self, model: &Model, index: ThreadIx) -> ThreadReport {
        let untouched = Default::default();
        let stats = self.threads.get(index).unwrap_or(&untouched);
        let (thread, gate) = (&model[index], self.gate(model, Classes::THREAD));
        ThreadReport {
            name: thread.name.clone(),
            role: thread.role.map(ThreadRole::name),
            partition: (model.partition_name(Context::Thread(index))).map(String::from),
            priority: thread.base_priority,
            runs: gate.count(stats.runs),
            runs_per_s: gate.rate(stats.runs),
            // A wait for bits is an event of the notify class.
            waits: self.gate(model, Classes::NOTIFY).count(stats.waits),
            cpu: self.cpu_of(model, [index]),
            wake_to_run_ns: gate.summary(&stats.wake_to_run),
            stack_size: thread.stack_size,
            stack_used: thread.stack_used,
        }
    }

    /// The figures of one interrupt.
    pub fn interrupt(&self, model: &Model, index: IrqIx) -> InterruptReport {
        let untouched = Default::default();
        let stats = self.interrupts.get(index).unwrap_or(&untouched);
        let mut gate = self.gate(model, Classes::INTERRUPT);
        gate.open &= stats.entries > 0 || !model[index].untraced;
        InterruptReport {
            name: model[index].name.clone(),
            exception: model[index].id.0,
            traced: gate.open,
            events: self.raised_by(Context::Interrupt(index)),
            count: gate.count(stats.entries),
            per_s: gate.rate(stats.entries),
            cpu: gate.cpu(stats.cpu),
            duration_ns: gate.summary(&stats.duration),
        }
    }

    fn object(&self, model: &Model, index: ObjectIx) -> ObjectReport {
        let untouched = Default::default();
        let stats = self.objects.get(index).unwrap_or(&untouched);
        let gate = self.gate(model, Classes::SYNC);
        // A pipe's writer has an event of its own, whoever is waiting.
        let is_pipe = model[index].kind == Some(emb_trace_format::ObjectType::Pipe);
        ObjectReport {
            name: model[index].name.clone(),
            kind: model[index].kind.map(|kind| kind.name()),
            level: model[index].level,
            puts: gate.count(stats.puts + if is_pipe { 0 } else { stats.handed }),
            gets: gate.count(stats.gets + stats.handed),
            misses: gate.count(stats.misses),
            waits: stats.waits,
            timeouts: stats.timeouts,
            blocked_ns: stats.blocked.summary(),
        }
    }
}

fn timer(model: &Model, index: ItemIx, stats: &ItemStats) -> TimerReport {
    let period = model[index].timer.flatten().map(|armed| armed.period);
    TimerReport {
        name: model[index].name.clone(),
        period_ns: period.filter(|&period| period != 0),
        schedules: stats.schedules,
        expiries: stats.expiries,
        overruns: stats.overruns,
        lateness_ns: stats.lateness.summary(),
    }
}

/// Takes the kernel's maximum where it is above the samples' by more than rounding.
fn raise(summary: &mut Summary, kernel: u64, model: &Model) {
    let seen = summary.max.unwrap_or(0);
    if kernel > seen + model.boot().clock.resolution_ns() {
        (summary.max, summary.max_at) = (Some(kernel), None);
    }
}
