//! `slow-interrupt` and `timer-drift`: time that is lost with no item left waiting.

use emb_trace_format::{Event, LabelId};

use super::finding::Ledger;
use super::{Detector, Lint, Subject};
use crate::model::{Context, IrqIx, ItemIx, Known, Model, Observer, Per, Site, Step};
use crate::names;
use crate::units::Ns;

/// A handler is slow from this long, nested handlers aside.
const SLOW_INTERRUPT_NS: u64 = 1_000_000;
/// Drift is judged after each this many periods in a row.
const PERIODS: u64 = 8;
/// The periods must be longer than the delay by one part in this,
const DRIFT_SHARE: u64 = 100;
/// and vary this many times as much as the delays do. With a fixed deadline it is the delays that vary.
const UNSTEADINESS: u64 = 4;
/// Deadlines are rounded to the kernel's tick, which is this by default.
const TICK_NS: u64 = 1_000;

#[derive(Clone, Default)]
pub(super) struct Timing {
    ledger: Ledger,
    /// The time in all handlers that have returned.
    in_handlers: u64,
    handlers: Per<IrqIx, Handler>,
    cycles: Per<ItemIx, Option<Cycle>>,
}

#[derive(Clone, Copy, Default)]
struct Handler {
    /// What `in_handlers` was at its last entry.
    at_entry: u64,
    entries: u64,
    first_entry: u64,
    last_entry: u64,
    /// Of this run: the outermost open span and its start, and the longest with its start and length.
    open_span: Option<(LabelId, u64)>,
    longest_span: Option<(LabelId, u64, u64)>,
}

impl Handler {
    /// The mean time between its entries, once there have been enough.
    fn interval(&self) -> Option<u64> {
        (self.entries > PERIODS)
            .then(|| self.last_entry.saturating_sub(self.first_entry) / (self.entries - 1))
    }
}

/// Runs in a row that each armed their own timer.
#[derive(Clone, Copy)]
struct Cycle {
    first_due: u64,
    last_due: u64,
    count: u64,
    delays: Spread,
    periods: Spread,
}

#[derive(Clone, Copy)]
struct Spread {
    least: u64,
    most: u64,
}

impl Spread {
    const EMPTY: Self = Self {
        least: u64::MAX,
        most: 0,
    };

    fn with(self, value: u64) -> Self {
        Self {
            least: self.least.min(value),
            most: self.most.max(value),
        }
    }

    fn width(self) -> u64 {
        self.most.saturating_sub(self.least)
    }
}

impl Timing {
    #[cold]
    fn report_slow(&mut self, model: &Model, irq: IrqIx, duration: u64, own: u64) {
        let key = (Lint::SlowInterrupt, Subject::Code(Context::Interrupt(irq)));
        let (handlers, began) = (&self.handlers, model.now() - duration);
        self.ledger.count(model, key, own, |report| {
            let (name, nowhere) = (&model[irq].name, Site::default());
            report.fact(Some(began), nowhere, format!("{name} began"));
            if let Some((label, since, ns)) = handlers.get(irq).and_then(|own| own.longest_span) {
                let (span, line) = names::span(model, model.boot().build_id, label);
                report.fact_at(Some(since), line, format!("it spent {} in {span}", Ns(ns)));
            }
            for (other, history) in handlers.iter().filter(|(_, it)| it.last_entry < began) {
                if let Some(every) = history.interval().filter(|&every| every <= duration / 2) {
                    let (other, every) = (&model[other].name, Ns(every));
                    let text = format!("{other}, which had come every {every} on average, did not run meanwhile");
                    report.now(nowhere, text);
                }
            }
            report.now(nowhere, format!("{name} returned"));
            format!(
                "{name} ran for {}, holding off every thread and every interrupt that is no more urgent",
                Ns(own)
            )
        });
    }

    #[inline(never)]
    fn follow_span(&mut self, model: &Model, irq: IrqIx, label: LabelId, begins: bool) {
        let handler = self.handlers.at(irq);
        match (handler.open_span, begins) {
            (None, true) => handler.open_span = Some((label, model.now())),
            (Some((open, since)), false) if open == label => {
                let ended = (label, since, model.now().saturating_sub(since));
                handler.longest_span = handler
                    .longest_span
                    .into_iter()
                    .chain([ended])
                    .max_by_key(|span| span.2);
                handler.open_span = None;
            }
            _ => {}
        }
    }

    fn judge(&mut self, model: &Model, item: ItemIx, cycle: Cycle, site: Site) {
        let (delay, period) = (
            cycle.delays.most,
            (cycle.last_due - cycle.first_due) / cycle.count,
        );
        let noise = cycle.delays.width() + TICK_NS + model.boot().clock.resolution_ns();
        let late = period.saturating_sub(delay);
        if cycle.periods.width() < noise.saturating_mul(UNSTEADINESS) || late < delay / DRIFT_SHARE
        {
            return;
        }
        let key = (Lint::TimerDrift, Subject::item(item));
        let finding = self.ledger.state(model, key, cycle.count, |report| {
            let (name, delay, period) = (&model[item].name, Ns(delay), Ns(period));
            report.fact(
                Some(cycle.first_due),
                Site::default(),
                format!("{name} was due"),
            );
            let (runs, behind) = (cycle.count, Ns(late * cycle.count));
            let run = model[item]
                .queue
                .and_then(|queue| model[queue].queue.running?);
            let into = run.and_then(|run| model.since(run.since?));
            let into = into.map_or(String::new(), |ns| format!(", {} into its run", Ns(ns)));
            report.now(
                site,
                format!("{runs} runs on, and {behind} behind, it armed itself again{into}"),
            );
            format!(
                "{name} arms itself for {delay} on every run, but runs every {period} on average"
            )
        });
        finding.count = finding.count.max(cycle.count);
    }
}

impl Observer for Timing {
    fn cut(&mut self, _: &Model) {
        (self.cycles, self.handlers) = Default::default();
    }

    #[inline(always)]
    fn event(&mut self, model: &Model, step: &Step) {
        if let (Event::SpanBegin { label } | Event::SpanEnd { label }, Context::Interrupt(irq)) =
            (step.event, step.context)
        {
            self.follow_span(
                model,
                irq,
                label,
                matches!(step.event, Event::SpanBegin { .. }),
            );
        }
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, model: &Model, irq: IrqIx) {
        let handler = self.handlers.at(irq);
        *handler = Handler {
            at_entry: self.in_handlers,
            entries: handler.entries + 1,
            first_entry: if handler.entries == 0 {
                model.now()
            } else {
                handler.first_entry
            },
            last_entry: model.now(),
            open_span: None,
            longest_span: None,
        };
    }

    #[inline(always)]
    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        let Some(duration) = duration else { return };
        let own = duration.saturating_sub(
            self.in_handlers
                .wrapping_sub(self.handlers.at(irq).at_entry),
        );
        self.in_handlers = self.in_handlers.wrapping_add(own);
        if own >= SLOW_INTERRUPT_NS && !model[irq].is_kernel_service() {
            self.report_slow(model, irq, duration, own);
        }
    }

    fn scheduled(&mut self, model: &Model, item: ItemIx, replaced: bool, site: Site) {
        let before = self.cycles.at(item).take();
        let is_own =
            matches!(model.context(), Context::Item(own) | Context::Timer(own) if own == item);
        let Some(armed) =
            (model[item].timer.flatten()).filter(|it| is_own && !replaced && it.period == 0)
        else {
            return;
        };
        let delay = armed.due.saturating_sub(model.now());
        let mut cycle = Cycle {
            first_due: armed.due,
            last_due: armed.due,
            count: 0,
            delays: Spread::EMPTY.with(delay),
            periods: Spread::EMPTY,
        };
        if let Some(before) = before.filter(|before| before.last_due < armed.due) {
            let longer = Cycle {
                last_due: armed.due,
                count: before.count + 1,
                delays: before.delays.with(delay),
                periods: before.periods.with(armed.due - before.last_due),
                ..before
            };
            // Another delay starts another cycle.
            if longer.delays.width() <= delay / DRIFT_SHARE {
                cycle = longer;
            }
        }
        if cycle.count > 0 && cycle.count.is_multiple_of(PERIODS) {
            self.judge(model, item, cycle, site);
        }
        *self.cycles.at(item) = Some(cycle);
    }
}

impl Detector for Timing {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
