//! `endless-resubmit` and `always-rescheduled`: items that always run, or never do.

use emb_trace_format::{CancelFound, SubmitResult};

use super::finding::{Ledger, name_of};
use super::{Detector, Lint, Subject};
use crate::model::{Context, Ended, ItemIx, Known, Model, Observer, Per, Site, Submitted};
use crate::units::Ns;

/// A job done in steps ends before it has taken both this many runs and this long.
const RESUBMITS: u64 = 100;
const RESUBMITTING_NS: u64 = 500_000_000;
/// A burst that is being debounced ends before it has both this many reschedules,
const RESCHEDULES: u64 = 20;
/// and has lasted this many times the delay.
const POSTPONED_DELAYS: u64 = 10;

#[derive(Clone, Default)]
pub(super) struct Items {
    ledger: Ledger,
    items: Per<ItemIx, Habits>,
}

#[derive(Clone, Default)]
struct Habits {
    /// Where the current run submitted its own item.
    resubmit: Option<Site>,
    resubmits: Streak,
    reschedules: Streak,
    has_expired: bool,
}

#[derive(Clone, Copy, Default)]
struct Streak {
    length: u64,
    since: u64,
}

impl Streak {
    /// Returns how long the streak has lasted.
    #[inline(always)]
    fn extend(&mut self, model: &Model) -> u64 {
        if self.length == 0 || model.since(self.since).is_none() {
            (self.length, self.since) = (0, model.now());
        }
        self.length += 1;
        model.now().saturating_sub(self.since)
    }
}

impl Items {
    #[inline(never)]
    fn resubmitted(&mut self, model: &Model, item: ItemIx, site: Site) {
        let streak = &mut self.items.at(item).resubmits;
        let (lasted, Streak { length, since }) = (streak.extend(model), *streak);
        if length >= RESUBMITS && lasted >= RESUBMITTING_NS {
            let key = (Lint::EndlessResubmit, Subject::item(item));
            self.ledger.state(model, key, length.ilog2().into(), |report| {
                report.fact(Some(since), site, "its handler submitted it again");
                report.now(site, "it still did");
                let (name, lasted) = (&model[item].name, Ns(lasted));
                format!("{name} has submitted itself on every run for {lasted} or more, {length} runs in a row")
            });
        }
    }
}

impl Observer for Items {
    #[inline(always)]
    fn submitted(&mut self, _: &Model, submitted: &Submitted) {
        if submitted.context == Context::Item(submitted.item)
            && submitted.result != SubmitResult::Busy
        {
            self.items.at(submitted.item).resubmit = Some(submitted.site);
        }
    }

    #[inline(always)]
    fn ended(&mut self, model: &Model, ended: &Ended) {
        let Some(item) = ended.item else { return };
        let habits = self.items.at(item);
        match habits.resubmit.take().filter(|_| ended.requeued) {
            Some(site) => self.resubmitted(model, item, site),
            None if habits.resubmits.length > 0 => {
                habits.resubmits.length = 0;
                (self.ledger).withdraw(model, (Lint::EndlessResubmit, Subject::item(item)));
            }
            None => {}
        }
    }

    fn scheduled(&mut self, model: &Model, item: ItemIx, replaced: bool, site: Site) {
        let habits = self.items.at(item);
        let streak = &mut habits.reschedules;
        if !replaced {
            streak.length = 0;
        }
        let (lasted, Streak { length, since }) = (streak.extend(model), *streak);
        let Some(Some(armed)) = model[item].timer else {
            return;
        };
        let delay = armed.due.saturating_sub(model.now());
        if habits.has_expired || length <= RESCHEDULES || lasted / POSTPONED_DELAYS < delay {
            return;
        }
        let key = (Lint::AlwaysRescheduled, Subject::item(item));
        self.ledger
            .state(model, key, length.ilog2().into(), |report| {
                let (name, who) = (&model[item].name, name_of(model, model.context()));
                report.fact(Some(since), Site::default(), format!("{name} was armed"));
                report.now(
                    site,
                    format!("{who} put it off once more, by {}", Ns(delay)),
                );
                format!(
                    "{name} has never run: it was rescheduled {} times or more, for {}",
                    length - 1,
                    Ns(lasted)
                )
            });
    }

    fn cancelled(&mut self, model: &Model, item: ItemIx, found: CancelFound, _: Site) {
        if found == CancelFound::Delayed {
            (self.ledger).withdraw(model, (Lint::AlwaysRescheduled, Subject::item(item)));
        }
    }

    fn expired(&mut self, model: &Model, item: ItemIx, _: Known<u64>) {
        self.items.at(item).has_expired = true;
        (self.ledger).withdraw(model, (Lint::AlwaysRescheduled, Subject::item(item)));
    }
}

impl Detector for Items {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}
