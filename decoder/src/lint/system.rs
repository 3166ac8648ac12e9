//! `fault`, `trace-loss` and `stack-nearly-full`.

use std::collections::BTreeMap;

use emb_trace_format::Event;

use super::finding::{Ledger, name_of};
use super::{Detector, Lint, Subject};
use crate::model::{Context, Model, Notice, Observer, Site, Step};
use crate::units::counted;

/// A stack is nearly full from this share of its size.
const FULL_PERCENT: u64 = 90;
/// The noisiest source is sought among this many events before each overflow.
const RECENT_EVENTS: usize = 128;

#[derive(Clone)]
pub(super) struct System {
    ledger: Ledger,
    recent: [Context; RECENT_EVENTS],
    /// How many of the events before overflows each context raised.
    noise: BTreeMap<Context, u64>,
    largest_gap: Option<Gap>,
    largest_overflow: u64,
}

#[derive(Clone, Copy)]
struct Gap {
    count: u64,
    since: u64,
    until: u64,
}

impl Default for System {
    fn default() -> Self {
        Self {
            ledger: Ledger::default(),
            recent: [Context::Unknown; RECENT_EVENTS],
            noise: BTreeMap::new(),
            largest_gap: None,
            largest_overflow: 0,
        }
    }
}

impl System {
    #[cold]
    fn report_fault(&mut self, model: &Model) {
        let Some(fault) = model.fault() else { return };
        let key = (Lint::Fault, Subject::Code(fault.context));
        self.ledger.count(model, key, 0, |report| {
            let (kind, who) = (
                fault.kind.name().replace('_', " "),
                name_of(model, fault.context),
            );
            let text = match model.symbols().function(fault.address.into()) {
                _ if fault.address == 0 => format!("{kind} in {who}"),
                Some(function) => format!("{kind} at {:#010x}, in {function}", fault.address),
                None => format!("{kind} at {:#010x}", fault.address),
            };
            report.now(fault.site, text);
            for (queue, _) in model.queues() {
                report.pending(queue);
            }
            format!("the kernel stopped: {kind} in {who}")
        });
    }

    fn check_stacks(&mut self, model: &Model) {
        for (index, thread) in model.threads().iter() {
            let (Some(used), Some(size)) = (thread.stack_used, thread.stack_size) else {
                continue;
            };
            if u64::from(used) * 100 >= u64::from(size) * FULL_PERCENT {
                let key = (Lint::StackNearlyFull, Subject::Code(Context::Thread(index)));
                self.ledger.state(model, key, used.into(), |report| {
                    let spare = size.saturating_sub(used);
                    report.now(
                        Site::default(),
                        format!("only {spare} bytes had never been used"),
                    );
                    format!(
                        "{} has used {used} of its {size} bytes of stack",
                        thread.name
                    )
                });
            }
        }
    }

    fn report_loss(&mut self, model: &Model) {
        let health = model.health();
        if self.largest_gap.is_none() {
            return;
        }
        let key = (Lint::TraceLoss, Subject::Trace);
        let finding = self.ledger.state(model, key, health.lost, |report| {
            let nowhere = Site::default();
            if let Some(Gap {
                count,
                since,
                until,
            }) = self.largest_gap
            {
                report.fact(
                    Some(since),
                    nowhere,
                    format!("the largest gap began: {}", counted(count, "event")),
                );
                report.fact(Some(until), nowhere, "the trace went on");
            }
            let mut message = format!("{} lost", counted(health.lost, "event"));
            if let Some((&source, &events)) = self.noise.iter().max_by_key(|&(_, events)| events) {
                let share = 100 * events / self.noise.values().sum::<u64>();
                let source = name_of(model, source);
                message +=
                    &format!(" to a full ring; {source} raised {share}% of the events just before");
            } else {
                message += " between the target and the capture";
            }
            let ring = u64::from(model.boot().ring_bytes);
            if self.largest_overflow > 0 && ring > 0 {
                let needed = model.ring_bytes_needed(self.largest_overflow);
                message += &format!(
                    "; a ring of {needed} bytes, not {ring}, would have held the largest gap"
                );
            }
            message
        });
        finding.count = health.gaps;
    }
}

impl Observer for System {
    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        match *notice {
            Notice::Restated => self.check_stacks(model),
            Notice::Lost {
                count,
                since,
                overflowed,
            } => {
                if self.largest_gap.is_none_or(|gap| count > gap.count) {
                    let until = model.now();
                    self.largest_gap = Some(Gap {
                        count,
                        since,
                        until,
                    });
                }
                let recent = std::mem::replace(&mut self.recent, [Context::Unknown; RECENT_EVENTS]);
                if overflowed {
                    self.largest_overflow = self.largest_overflow.max(count);
                    for context in recent.into_iter().filter(|&c| c != Context::Unknown) {
                        *self.noise.entry(context).or_default() += 1;
                    }
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn event(&mut self, model: &Model, step: &Step) {
        let source = match step.event {
            Event::IsrEnter { .. } => model.context(),
            Event::Fault { .. } => return self.report_fault(model),
            _ => step.context,
        };
        self.recent[model.event_count() as usize % RECENT_EVENTS] = source;
    }
}

impl Detector for System {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        self.check_stacks(model);
        self.report_loss(model);
    }
}
