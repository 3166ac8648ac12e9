//! `slow-interrupt` and `timer-drift`: time that is lost with no item left waiting.

use super::finding::Ledger;
use super::{Detector, Lint, Subject};
use crate::model::{Context, IrqIx, ItemIx, Known, Model, Observer, Per, Site};
use crate::units::Ns;

/// A handler is slow from this long, nested handlers aside.
const SLOW_INTERRUPT_NS: u64 = 1_000_000;
/// Drift is judged over this many periods in a row.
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
    /// The time in all handlers that have returned, and what that was at each one's entry.
    in_handlers: u64,
    at_entry: Per<IrqIx, u64>,
    cycles: Per<ItemIx, Option<Cycle>>,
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
        self.ledger.count(model, key, own, |report| {
            let (name, nowhere) = (&model[irq].name, Site::default());
            report.fact(Some(model.now() - duration), nowhere, format!("{name} began"));
            report.now(nowhere, "it returned");
            format!(
                "{name} ran for {}, holding off every thread and every interrupt that is no more urgent",
                Ns(own)
            )
        });
    }

    fn judge(&mut self, model: &Model, item: ItemIx, cycle: Cycle, site: Site) {
        let (delay, period) = (
            cycle.delays.most,
            (cycle.last_due - cycle.first_due) / PERIODS,
        );
        let noise = cycle.delays.width() + TICK_NS + model.boot().clock.resolution_ns();
        let late = period.saturating_sub(delay);
        if cycle.periods.width() < noise.saturating_mul(UNSTEADINESS) || late < delay / DRIFT_SHARE
        {
            return;
        }
        let key = (Lint::TimerDrift, Subject::item(item));
        self.ledger.state(model, key, late, |report| {
            let (name, delay, period) = (&model[item].name, Ns(delay), Ns(period));
            report.fact(
                Some(cycle.first_due),
                Site::default(),
                format!("{name} was due"),
            );
            let behind = Ns(late * PERIODS);
            report.now(
                site,
                format!("{PERIODS} runs on, and {behind} behind, it armed itself again"),
            );
            format!("{name} arms itself for {delay} on every run, but runs every {period}")
        });
    }
}

impl Observer for Timing {
    fn cut(&mut self, _: &Model) {
        self.cycles = Per::default();
    }

    #[inline(always)]
    fn interrupt_entered(&mut self, _: &Model, irq: IrqIx) {
        *self.at_entry.at(irq) = self.in_handlers;
    }

    #[inline(always)]
    fn interrupt_left(&mut self, model: &Model, irq: IrqIx, duration: Known<u64>) {
        let Some(duration) = duration else { return };
        let own = duration.saturating_sub(self.in_handlers.wrapping_sub(*self.at_entry.at(irq)));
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
            match longer.count {
                PERIODS => self.judge(model, item, longer, site),
                _ => cycle = longer,
            }
        }
        *self.cycles.at(item) = Some(cycle);
    }
}

impl Detector for Timing {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
