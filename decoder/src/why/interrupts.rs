//! Where the time of the longest interrupt handlers went.
//!
//! A handler's run is cut at each event. The pieces are told by the span that was open, or else by
//! the event that ended them, which is as near to a line as a trace comes.

use std::cmp::Reverse;

use emb_trace_format::{Event, LabelId, SiteId};

use super::{Explanation, Part, PartKind, Selection, unseen_interrupts};
use crate::model::{Context, IrqIx, Known, Model, Moment, Observer, Per, Site, Step};
use crate::names;

/// A run's time is told apart by no more places than this.
const MOST_PLACES: usize = 64;

/// The longest runs of each interrupt's handler, with their parts.
#[derive(Clone, Default)]
pub struct LongInterrupts {
    selection: Selection,
    /// The handlers that have not returned, the innermost last.
    open: Vec<Open>,
    /// The pieces of all of those, in the same order.
    pieces: Vec<Piece>,
    worst: Per<IrqIx, Vec<Run>>,
}

#[derive(Clone, Copy)]
struct Open {
    irq: IrqIx,
    first_piece: usize,
    /// Its own time since its last event.
    loose_ns: u64,
    /// The outermost of its open spans, and their number.
    span: (LabelId, u32),
}

#[derive(Clone, Copy)]
struct Piece {
    context: Context,
    place: Place,
    ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// A nested handler, or a timer's callback.
    Anywhere,
    In(LabelId),
    Before(&'static str, SiteId),
    BeforeReturn,
}

#[derive(Clone)]
struct Run {
    end: Moment,
    ns: u64,
    build_id: u32,
    simulated: bool,
    pieces: Vec<Piece>,
}

impl LongInterrupts {
    /// Keeps the count and the window that `selection` says.
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            ..Self::default()
        }
    }

    /// The longest runs of the interrupts that `chosen` accepts. They are ranked without the time
    /// of nested handlers, so that a culprit comes before those that it interrupted.
    pub fn longest(&self, model: &Model, chosen: impl Fn(IrqIx) -> bool) -> Vec<Explanation> {
        let lists = self.worst.iter().filter(|&(irq, _)| chosen(irq));
        let mut runs: Vec<_> = lists
            .flat_map(|(irq, runs)| runs.iter().map(move |run| (irq, run)))
            .collect();
        runs.sort_by_key(|&(irq, run)| (Reverse(run.own_ns(irq)), run.end.boot, run.end.time_ns));
        let longest = runs.into_iter().take(self.selection.count);
        longest.map(|(irq, run)| run.explain(model, irq)).collect()
    }

    /// Adds to the innermost handler's pieces.
    fn add(&mut self, mut piece: Piece) {
        let (Some(open), 1..) = (self.open.last(), piece.ns) else {
            return;
        };
        if self.pieces.len() - open.first_piece > MOST_PLACES {
            piece.place = Place::Anywhere;
        }
        let is_same = |it: &&mut Piece| (it.context, it.place) == (piece.context, piece.place);
        match self.pieces[open.first_piece..].iter_mut().find(is_same) {
            Some(same) => same.ns += piece.ns,
            None => self.pieces.push(piece),
        }
    }

    /// The time since the last event has ended at `place`.
    fn settle(&mut self, place: Place) {
        let Some(open) = self.open.last_mut() else {
            return;
        };
        let (context, ns) = (
            Context::Interrupt(open.irq),
            std::mem::take(&mut open.loose_ns),
        );
        let place = match open.span {
            (label, 1..) => Place::In(label),
            _ => place,
        };
        self.add(Piece { context, place, ns });
    }

    fn keep(&mut self, model: &Model, open: Open, ns: u64) {
        let Selection { count, window, .. } = &self.selection;
        let runs = self.worst.at(open.irq);
        let rank = runs.partition_point(|run| run.ns >= ns);
        if rank < *count && window.as_ref().is_none_or(|it| it.contains(model.moment())) {
            let run = Run {
                end: model.moment(),
                ns,
                build_id: model.boot().build_id,
                simulated: model.boot().simulated,
                pieces: self.pieces[open.first_piece..].to_vec(),
            };
            runs.insert(rank, run);
            runs.truncate(*count);
        }
    }
}

impl Run {
    fn own_ns(&self, irq: IrqIx) -> u64 {
        let is_own =
            |piece: &&Piece| !matches!(piece.context, Context::Interrupt(other) if other != irq);
        self.pieces
            .iter()
            .filter(is_own)
            .map(|piece| piece.ns)
            .sum()
    }

    fn explain(&self, model: &Model, irq: IrqIx) -> Explanation {
        let build_id = self.build_id;
        let unseen = unseen_interrupts(model, build_id);
        let part = |&Piece { context, place, ns }| {
            let (detail, site) = match place {
                Place::Anywhere => (None, None),
                Place::In(label) => {
                    let (span, line) = names::span(model, build_id, label);
                    (Some(format!("in {span}")), line)
                }
                Place::Before(event, id) => (
                    Some(format!("up to its {event}")),
                    model.site_label(Site { build_id, id }),
                ),
                Place::BeforeReturn => (Some("up to its return".into()), None),
            };
            let kind = match context {
                Context::Timer(_) => PartKind::Timer,
                _ => PartKind::Interrupt,
            };
            let doubt = unseen.iter().map(|unseen| format!("perhaps with {unseen}"));
            Part {
                detail: detail
                    .into_iter()
                    .chain(doubt)
                    .reduce(|a, b| format!("{a}, {b}")),
                site,
                ..Part::of(kind, model.name(context).unwrap_or(kind.name()), ns)
            }
        };
        let parts = self.pieces.iter().map(part).collect();
        Explanation {
            interrupt: Some(model[irq].name.clone()),
            is_duration: true,
            ..Explanation::of_parts(self.end, self.simulated, self.ns, parts)
        }
    }
}

impl Observer for LongInterrupts {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        match (self.open.last_mut(), model.context()) {
            (None, _) => {}
            (_, context @ Context::Timer(_)) => {
                let place = Place::Anywhere;
                self.add(Piece { context, place, ns });
            }
            (Some(open), _) => open.loose_ns += ns,
        }
    }

    fn cut(&mut self, _: &Model) {
        self.open.clear();
        self.pieces.clear();
    }

    #[inline(always)]
    fn event(&mut self, _: &Model, step: &Step) {
        if self.open.is_empty() {
            return;
        }
        let site = match step.event {
            Event::Put { site, .. }
            | Event::Get { site, .. }
            | Event::Miss { site, .. }
            | Event::Wake { site, .. }
            | Event::NotifySet { site, .. }
            | Event::WorkSubmit { site, .. }
            | Event::WorkCancel { site, .. }
            | Event::DworkSchedule { site, .. } => site,
            Event::SpanBegin { .. } | Event::SpanEnd { .. } => SiteId::NONE,
            _ => return,
        };
        self.settle(Place::Before(step.event.name(), site));
        match (step.event, self.open.last_mut().map(|open| &mut open.span)) {
            (Event::SpanBegin { label }, Some(span @ (_, 0))) => *span = (label, 1),
            (Event::SpanBegin { .. }, Some((_, depth))) => *depth += 1,
            (Event::SpanEnd { .. }, Some((_, depth))) => *depth = depth.saturating_sub(1),
            _ => {}
        }
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, model: &Model, irq: IrqIx) {
        // No handler interrupts itself, so the trace has missed an exit.
        if self.open.iter().any(|open| open.irq == irq) {
            self.cut(model);
        }
        self.open.push(Open {
            irq,
            loose_ns: 0,
            first_piece: self.pieces.len(),
            span: (LabelId(0), 0),
        });
    }

    #[inline(always)]
    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        self.settle(Place::BeforeReturn);
        let (Some(open), Some(ns)) = (self.open.pop().filter(|it| it.irq == irq), duration) else {
            return self.cut(model);
        };
        self.keep(model, open, ns);
        self.pieces.truncate(open.first_piece);
        let (context, place) = (Context::Interrupt(irq), Place::Anywhere);
        self.add(Piece { context, place, ns });
    }
}
