//! The tracks of a Perfetto trace, and the slices that are open on each.

use emb_trace_format::{Event, LabelId};

use super::packets::{Mark, Packets};
use crate::model::{Context, Interner, IrqIx, Ix, Model, PartitionIx, Step, ThreadIx};
use crate::symbols::printable;

/// Only a false trace has more tracks than this. Further ones are drawn on the first.
const MAX_TRACKS: usize = 200_000;

#[derive(Clone, Copy)]
pub enum Track {
    /// Boots, gaps and halts, and events whose context is unknown.
    Trace,
    Log,
    Group(Group),
    /// When a thread runs.
    Thread(ThreadIx),
    Interrupt(IrqIx),
    /// The handlers of a queue.
    Queue(ThreadIx),
    Length(ThreadIx),
    /// Spans may end in any order, so each label has a track in each context.
    Span(Context, LabelId),
    Value(LabelId),
    /// A partition's faults and denials, and when it is stopped.
    Partition(PartitionIx),
    /// A thread's overruns and misses, and when its budget or share holds it back.
    Restraint(ThreadIx),
}

#[derive(Clone, Copy)]
pub enum Group {
    Interrupts,
    Threads,
    Queues,
    Application,
    Protection,
}

pub fn label(model: &Model, id: LabelId) -> String {
    let text = model.symbols().label_text(id.0);
    printable(&text.unwrap_or_else(|| format!("label#{:#x}", id.0))).into_owned()
}

impl Track {
    /// Where the events of `context` are drawn.
    #[inline]
    pub fn of(model: &Model, context: Context) -> Self {
        match context {
            Context::Unknown | Context::Main | Context::Kernel => Self::Trace,
            Context::Thread(thread) => Self::Thread(thread),
            Context::Item(item) => model[item].queue.map_or(Self::Trace, Self::Queue),
            Context::Interrupt(irq) => Self::Interrupt(irq),
            Context::Timer(_) => model
                .running_interrupt()
                .map_or(Self::Trace, Self::Interrupt),
        }
    }

    /// Where an event is drawn: with what it protects against, or else with who raised it.
    #[inline]
    pub fn of_event(model: &Model, step: &Step) -> Self {
        let subject = match step.event {
            Event::PartitionFault { partition, .. }
            | Event::PartitionStop { partition, .. }
            | Event::PartitionRestart { partition, .. }
            | Event::Denial { partition, .. } => {
                model.partitions().find(partition).map(Self::Partition)
            }
            Event::BudgetOverrun { thread, .. }
            | Event::BudgetReplenish { thread, .. }
            | Event::DeadlineMiss { thread, .. }
            | Event::ThreadThrottle { thread, .. }
            | Event::CriticalOverrun { thread, .. } => {
                model.threads().find(thread).map(Self::Restraint)
            }
            _ => None,
        };
        subject.unwrap_or_else(|| Self::of(model, step.context))
    }

    #[inline]
    fn key(self) -> u64 {
        let (kind, which) = match self {
            Self::Trace => (0, 0),
            Self::Log => (1, 0),
            Self::Group(group) => (2, group as u64),
            Self::Thread(thread) => (3, thread.index() as u64),
            Self::Interrupt(irq) => (4, irq.index() as u64),
            Self::Queue(queue) => (5, queue.index() as u64),
            Self::Length(queue) => (6, queue.index() as u64),
            Self::Span(context, label) => (7, u64::from(context.key()) << 32 | u64::from(label.0)),
            Self::Value(label) => (8, label.0.into()),
            Self::Partition(partition) => (9, partition.index() as u64),
            Self::Restraint(thread) => (10, thread.index() as u64),
        };
        which << 4 | kind
    }

    fn describe(self, model: &Model) -> (Option<Group>, String) {
        match self {
            Self::Trace => (None, "Trace".into()),
            Self::Log => (None, "Log".into()),
            Self::Group(Group::Interrupts) => (None, "Interrupts".into()),
            Self::Group(Group::Threads) => (None, "Threads".into()),
            Self::Group(Group::Queues) => (None, "Work queues".into()),
            Self::Group(Group::Application) => (None, "Spans and values".into()),
            Self::Group(Group::Protection) => (None, "Partitions and budgets".into()),
            Self::Partition(it) => (Some(Group::Protection), model[it].name.clone()),
            Self::Restraint(it) => (
                Some(Group::Protection),
                format!("{} budget", model[it].name),
            ),
            Self::Thread(thread) => (Some(Group::Threads), model[thread].name.clone()),
            Self::Interrupt(irq) => (Some(Group::Interrupts), model[irq].name.clone()),
            Self::Queue(queue) => (Some(Group::Queues), model[queue].name.clone()),
            Self::Length(queue) => (Some(Group::Queues), format!("{} length", model[queue].name)),
            Self::Span(context, id) => {
                let owner = model.name(context).unwrap_or("unknown code");
                (
                    Some(Group::Application),
                    format!("{} in {owner}", label(model, id)),
                )
            }
            Self::Value(id) => (Some(Group::Application), label(model, id)),
        }
    }
}

/// A track's uuid is its position plus one.
pub struct Tracks {
    pub packets: Packets,
    positions: Interner,
    open_slices: Vec<u32>,
}

impl Tracks {
    pub fn new() -> Self {
        Self {
            packets: Packets::new(),
            positions: Interner::default(),
            open_slices: Vec::new(),
        }
    }

    #[inline]
    fn position(&mut self, model: &Model, track: Track) -> usize {
        (self.positions.get(track.key())).unwrap_or_else(|| self.declare(model, track))
    }

    #[cold]
    #[inline(never)]
    fn declare(&mut self, model: &Model, track: Track) -> usize {
        if self.open_slices.len() >= MAX_TRACKS {
            return 0;
        }
        let (group, name) = track.describe(model);
        let parent = group.map(|group| self.position(model, Track::Group(group)) as u64 + 1);
        let position = self.open_slices.len();
        self.open_slices.push(0);
        self.positions.insert(track.key(), position);
        let is_counter = matches!(track, Track::Length(_) | Track::Value(_));
        self.packets
            .track(position as u64 + 1, parent, &name, is_counter);
        position
    }

    /// Opens an event that is no end of a slice.
    #[inline]
    pub fn mark(&mut self, model: &Model, mark: Mark, track: Track, time: u64) -> &mut Packets {
        let position = self.position(model, track);
        self.open_slices[position] += u32::from(matches!(mark, Mark::Begin));
        self.packets.begin(mark, position as u64 + 1, time)
    }

    pub fn is_open(&self, track: Track) -> bool {
        (self.positions.get(track.key())).is_some_and(|position| self.open_slices[position] > 0)
    }

    /// Ends the innermost slice, unless its beginning was not seen.
    #[inline]
    pub fn end_slice(&mut self, track: Track, time: u64) {
        if let Some(position) = self.positions.get(track.key())
            && let Some(open) = self.open_slices[position].checked_sub(1)
        {
            self.open_slices[position] = open;
            self.packets
                .begin(Mark::End, position as u64 + 1, time)
                .end();
        }
    }

    pub fn end_all_slices(&mut self, time: u64) {
        for (uuid, open) in (1..).zip(&mut self.open_slices) {
            for _ in 0..std::mem::take(open) {
                self.packets.begin(Mark::End, uuid, time).end();
            }
        }
    }
}
