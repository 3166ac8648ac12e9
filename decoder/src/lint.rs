//! Finds the mistakes that event-driven firmware is prone to, with evidence and a remedy.
//!
//! Each detector watches for a few related lints. It reports what the trace proves and nothing
//! that spans a gap. A finding about something that never ends is withdrawn if it does end.

mod bindings;
mod bits;
mod catalogue;
mod finding;
mod handlers;
mod inversion;
mod items;
mod mutexes;
mod protection;
mod system;
mod timing;

use emb_trace_format::CancelFound;

pub use catalogue::{Lint, UnknownLint};
pub use finding::{Allowance, Evidence, Finding, Subject};

use crate::model::{
    BitsSet, BitsTaken, Ended, Incident, IrqIx, ItemIx, Known, Model, Notice, ObjectIx, ObjectUsed,
    Observer, Site, Started, Step, Submitted, ThreadIx, Wait, Woke,
};
use finding::Ledger;

/// How often, in target time, lasting conditions are looked for, so that a reset cannot hide them.
const SWEEP_NS: u64 = 100_000_000;

/// Watches for some lints.
trait Detector: Observer {
    fn ledger(&mut self) -> &mut Ledger;

    /// Reports the conditions that hold now and that no event announces.
    fn sweep(&mut self, _model: &Model) {}
}

/// All lints.
#[derive(Clone, Default)]
pub struct Lints {
    bits: bits::BitUse,
    bindings: bindings::Bindings,
    handlers: handlers::Handlers,
    items: items::Items,
    inversion: inversion::Inversions,
    mutexes: mutexes::Mutexes,
    timing: timing::Timing,
    incidents: protection::Incidents,
    system: system::System,
    next_sweep: u64,
}

impl Lints {
    /// What has been found so far, the gravest lints first.
    pub fn findings(&self, model: &Model) -> Vec<Finding> {
        let mut swept = self.clone();
        swept.sweep(model);
        let mut findings = Vec::new();
        for detector in swept.detectors() {
            findings.extend(std::mem::take(detector.ledger()).into_findings());
        }
        findings.sort_by_key(|finding| finding.lint);
        findings
    }

    fn detectors(&mut self) -> [&mut dyn Detector; 9] {
        [
            &mut self.bits,
            &mut self.bindings,
            &mut self.handlers,
            &mut self.items,
            &mut self.inversion,
            &mut self.mutexes,
            &mut self.timing,
            &mut self.incidents,
            &mut self.system,
        ]
    }

    #[cold]
    fn sweep(&mut self, model: &Model) {
        self.next_sweep = model.now() + SWEEP_NS;
        for detector in self.detectors() {
            detector.sweep(model);
        }
    }

    #[inline(always)]
    fn all(&mut self) -> impl Observer {
        let work = (&mut self.handlers, &mut self.items);
        let threads = ((&mut self.bits, &mut self.bindings), &mut self.inversion);
        let time = (&mut self.mutexes, &mut self.timing);
        (
            (work, threads),
            (time, (&mut self.incidents, &mut self.system)),
        )
    }
}

macro_rules! pass_on {
    ($($method:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[inline(always)]
        fn $method(&mut self, model: &Model, $($argument: $type),*) {
            self.all().$method(model, $($argument),*);
        }
    )+};
}

impl Observer for Lints {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        self.all().advance(model, ns);
        if model.now() >= self.next_sweep {
            self.sweep(model);
        }
    }

    fn cut(&mut self, model: &Model) {
        self.all().cut(model);
        self.next_sweep = self.next_sweep.min(model.now() + SWEEP_NS);
    }

    pass_on! {
        notice(notice: &Notice<'_>);
        event(step: &Step);
        blocked(thread: ThreadIx, wait: &Wait);
        woke(woke: &Woke);
        interrupt_entered(irq: IrqIx);
        interrupt_left(irq: IrqIx, duration: Known<u64>);
        bits_set(set: &BitsSet);
        bits_taken(taken: &BitsTaken);
        bound(object: ObjectIx, ready: bool, site: Site);
        object_used(used: &ObjectUsed);
        submitted(submitted: &Submitted);
        started(started: &Started);
        ended(ended: &Ended);
        cancelled(item: ItemIx, found: CancelFound, site: Site);
        scheduled(item: ItemIx, replaced: bool, site: Site);
        expired(item: ItemIx, late: Known<u64>);
        exited(thread: ThreadIx);
        incident(incident: &Incident);
    }
}
