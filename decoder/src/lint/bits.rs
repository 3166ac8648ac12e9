//! `stale-bit`, `spinning-wait`, `unconsumed-bit` and `shared-bit`.

use emb_trace_format::{CancelFound, SetOutcome, SiteId, WaitReason, WakeResult};

use super::finding::{Ledger, Report, name_of};
use super::{Detector, Lint, Subject};
use crate::model::{
    BitsSet, BitsTaken, Context, ItemIx, Model, Observer, Per, Setter, Site, Submitted, ThreadIx,
    Wait, Woke, bit_numbers,
};
use crate::names;
use crate::units::Ns;

/// A wait that returns this often on one set is spinning.
const SPINS: u32 = 100;
/// A bit that stays pending for this long, while its thread waits for others, has no consumer.
const UNCONSUMED_NS: u64 = 1_000_000_000;

/// The kernel's own bits, above these, may be set late or by anyone.
const APPLICATION_BITS: u32 = 0x00ff_ffff;

#[derive(Clone, Default)]
pub(super) struct BitUse {
    ledger: Ledger,
    threads: Per<ThreadIx, Word>,
}

#[derive(Clone, Default)]
struct Word {
    /// The bits that any wait or clear has asked for.
    asked: u32,
    /// When the thread last began a wait, and where.
    last_wait: Option<(u64, Site)>,
    /// The bits of a wait that timed out, until a wait asks for them again.
    abandoned: u32,
    timeout: (u64, Site),
    /// Pending bits whose setter the thread has since stopped or started again.
    outdated: u32,
    restart: Option<Restart>,
    /// Waits in a row that returned at once on bits which nothing has set or cleared meanwhile.
    spins: u32,
    spin_start: u64,
    /// Each bit's first setter.
    owners: Vec<Option<Setter>>,
    /// The bits that have been reported as shared.
    shared: u32,
}

#[derive(Clone, Copy)]
struct Restart {
    item: ItemIx,
    verb: &'static str,
    time: u64,
    site: Site,
}

fn tell_set(report: &mut Report<'_>, model: &Model, setter: &Setter, bit: &str) {
    let who = name_of(model, setter.context);
    let text = match setter.via {
        Some(object) => format!("{who} set {bit} through {}", model[object].name),
        None => format!("{who} set {bit}"),
    };
    report.fact(setter.time, setter.site, text);
}

impl BitUse {
    /// The running thread begins a new request of `item`, so those of `among` that it set are old.
    #[inline(always)]
    fn restarted(
        &mut self,
        model: &Model,
        item: ItemIx,
        among: u32,
        verb: &'static str,
        site: Site,
    ) {
        let Context::Thread(thread) = model.context() else {
            return;
        };
        let bits = &model[thread].bits;
        for bit in bit_numbers(bits.pending & among) {
            if let Some(setter) = bits.setter(bit).filter(|setter| setter.via.is_none())
                && let Context::Item(source) | Context::Timer(source) = setter.context
                && source == item
            {
                let (word, time) = (self.threads.at(thread), model.now());
                word.outdated |= 1 << bit;
                word.restart = Some(Restart {
                    item,
                    verb,
                    time,
                    site,
                });
            }
        }
    }

    #[cold]
    fn check_stale(&mut self, model: &Model, taken: &BitsTaken) {
        let (thread, word) = (&model[taken.thread], &*self.threads.at(taken.thread));
        for bit in bit_numbers(taken.bits & (word.outdated | word.abandoned) & APPLICATION_BITS) {
            let Some(setter) = thread.bits.setter(bit).filter(|set| set.via.is_none()) else {
                continue;
            };
            let restart = word.restart.filter(|_| word.outdated >> bit & 1 != 0);
            let (timed_out, first_site) = word.timeout;
            // An event loop that times out and then finds a bit has simply got a new event.
            if restart.is_none() && (first_site == taken.site || first_site.id == SiteId::NONE) {
                continue;
            }
            let Some(age) = setter.time.and_then(|time| model.since(time)) else {
                continue;
            };
            let key = (Lint::StaleBit, Subject::Bit(taken.thread, bit));
            self.ledger.count(model, key, 0, |report| {
                let (name, label) = (&thread.name, names::bit(model, taken.thread, bit));
                if word.abandoned >> bit & 1 != 0 {
                    let text = format!("{name} gave up waiting for {label}");
                    report.fact(Some(timed_out), first_site, text);
                }
                tell_set(report, model, setter, &label);
                if let Some(Restart { item, verb, time, site }) = restart {
                    report.fact(Some(time), site, format!("{name} {verb} {}", model[item].name));
                }
                report.now(taken.site, format!("its next wait returned {label} at once"));
                let (who, age) = (name_of(model, setter.context), Ns(age));
                format!("a wait of {name} was satisfied by {label}, which {who} had set {age} before for an earlier request")
            });
        }
    }

    #[cold]
    fn report_spin(&mut self, model: &Model, taken: &BitsTaken) {
        let (bit, since) = (
            taken.bits.trailing_zeros(),
            self.threads.at(taken.thread).spin_start,
        );
        let key = (Lint::SpinningWait, Subject::Bit(taken.thread, bit));
        self.ledger.count(model, key, 0, |report| {
            let (thread, label) = (&model[taken.thread], names::bit(model, taken.thread, bit));
            if let Some(setter) = thread.bits.setter(bit) {
                tell_set(report, model, setter, &label);
            }
            report.fact(
                Some(since),
                taken.site,
                "a wait returned it and left it set",
            );
            report.now(taken.site, format!("so did the {SPINS}th wait in a row"));
            format!(
                "{} spins on {label}, which its wait does not clear",
                thread.name
            )
        });
    }

    #[inline(never)]
    fn check_shared(&mut self, model: &Model, thread: ThreadIx, bit: u32, setter: &Setter) {
        if setter.via.is_none() && setter.context == Context::Thread(thread) {
            return;
        }
        if !model.is_exact(setter.context) {
            return;
        }
        let owners = &mut self.threads.at(thread).owners;
        owners.resize(owners.len().max(bit as usize + 1), None);
        let owner = owners[bit as usize].get_or_insert(*setter);
        let bound_here = |object| {
            let binding = crate::model::Binding { thread, bit };
            model.objects()[object].binding == Some(Some(binding))
        };
        let unrelated = match (owner.via, setter.via) {
            (Some(first), _) if !bound_here(first) => {
                *owner = *setter;
                false
            }
            (None, None) => {
                // One line of generic or inlined code can have several ids.
                let same_line = || model.site_label(owner.site) == model.site_label(setter.site);
                owner.context != setter.context && owner.site != setter.site && !same_line()
            }
            (first, second) => first != second,
        };
        if unrelated {
            let (key, owner) = ((Lint::SharedBit, Subject::Bit(thread, bit)), *owner);
            self.ledger.state(model, key, 0, |report| {
                let label = names::bit(model, thread, bit);
                let [first, second] = [&owner, setter].map(|setter| {
                    tell_set(report, model, setter, &label);
                    (setter.via).map_or(name_of(model, setter.context), |via| &model[via].name)
                });
                format!(
                    "{label} of {} is set by both {first} and {second}",
                    model[thread].name
                )
            });
            // Once is enough, and this path is slow.
            self.threads.at(thread).shared |= 1 << bit;
        }
    }

    #[inline(always)]
    fn ask(&mut self, model: &Model, thread: ThreadIx, mask: u32) -> &mut Word {
        for bit in bit_numbers(mask & !self.threads.at(thread).asked) {
            let key = (Lint::UnconsumedBit, Subject::Bit(thread, bit));
            self.ledger.withdraw(model, key);
        }
        let word = self.threads.at(thread);
        word.asked |= mask;
        word.abandoned &= !mask;
        word.outdated &= !mask;
        word
    }
}

impl Observer for BitUse {
    fn exited(&mut self, _: &Model, thread: ThreadIx) {
        let word = self.threads.at(thread);
        (word.abandoned, word.outdated, word.spins, word.last_wait) = (0, 0, 0, None);
    }

    fn cut(&mut self, model: &Model) {
        for (_, word) in self.threads.iter_mut() {
            (word.abandoned, word.outdated, word.spins, word.last_wait) = (0, 0, 0, None);
            // A time from another boot would mislead.
            for owner in word.owners.iter_mut().flatten() {
                owner.time = owner.time.filter(|_| model.event_count() > 0);
            }
        }
    }

    #[inline(always)]
    fn bits_set(&mut self, model: &Model, set: &BitsSet) {
        let word = self.threads.at(set.thread);
        word.outdated &= !set.bits;
        word.spins = 0;
        if set.outcome == SetOutcome::Dropped {
            return;
        }
        for bit in bit_numbers(set.bits & !word.shared & APPLICATION_BITS) {
            let same = |owner: &Setter| {
                let new = &set.setter;
                owner.via == new.via
                    && (new.via.is_some() || owner.context == new.context || owner.site == new.site)
            };
            let owner = self.threads.at(set.thread).owners.get(bit as usize);
            if !owner.and_then(Option::as_ref).is_some_and(same) {
                self.check_shared(model, set.thread, bit, &set.setter);
            }
        }
    }

    #[inline(always)]
    fn bits_taken(&mut self, model: &Model, taken: &BitsTaken) {
        if taken.blocked {
            return;
        }
        let word = self.threads.at(taken.thread);
        if taken.mode.is_some() && taken.bits & (word.outdated | word.abandoned) != 0 {
            self.check_stale(model, taken);
        }
        let word = self.ask(model, taken.thread, taken.mask);
        if taken.mode.is_some() {
            word.last_wait = Some((model.now(), taken.site));
        }
        if taken.cleared() || taken.bits == 0 {
            word.spins = 0;
            return;
        }
        word.spins = word.spins.saturating_add(1);
        match word.spins {
            1 => word.spin_start = model.now(),
            SPINS => self.report_spin(model, taken),
            _ => {}
        }
    }

    #[inline(always)]
    fn blocked(&mut self, model: &Model, thread: ThreadIx, wait: &Wait) {
        match wait.reason {
            WaitReason::Work => {}
            WaitReason::Notify => {
                let word = self.ask(model, thread, wait.mask);
                (word.spins, word.last_wait) = (0, Some((model.now(), wait.site)));
            }
            _ => self.threads.at(thread).spins = 0,
        }
    }

    #[inline(always)]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        if let (WakeResult::Timeout, Some(wait @ Wait { mask: 1.., .. })) = (woke.result, woke.wait)
        {
            let word = self.threads.at(woke.thread);
            word.abandoned = wait.mask & !model[woke.thread].bits.pending;
            word.timeout = (model.now(), wait.site);
        }
    }

    #[inline(always)]
    fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        if let Context::Thread(thread) = submitted.context {
            let abandoned = self.threads.at(thread).abandoned;
            self.restarted(
                model,
                submitted.item,
                abandoned,
                "submitted",
                submitted.site,
            );
        }
    }

    fn cancelled(&mut self, model: &Model, item: ItemIx, _: CancelFound, site: Site) {
        self.restarted(model, item, u32::MAX, "cancelled", site);
    }

    fn scheduled(&mut self, model: &Model, item: ItemIx, _: bool, site: Site) {
        self.restarted(model, item, u32::MAX, "armed", site);
    }
}

impl Detector for BitUse {
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn sweep(&mut self, model: &Model) {
        for (index, word) in self.threads.iter() {
            let (thread, Some((waited, site))) = (&model[index], word.last_wait) else {
                continue;
            };
            for bit in bit_numbers(thread.bits.pending & !word.asked & APPLICATION_BITS) {
                let Some(raised) = thread.bits.raised(bit) else {
                    continue;
                };
                let waits_now = thread.wait().is_some_and(|wait| wait.mask != 0);
                let age = model.since(raised).unwrap_or(0);
                if age < UNCONSUMED_NS || waited < raised && !waits_now {
                    continue;
                }
                let key = (Lint::UnconsumedBit, Subject::Bit(index, bit));
                self.ledger.state(model, key, age.ilog2().into(), |report| {
                    let (name, label) = (&thread.name, names::bit(model, index, bit));
                    if let Some(setter) = thread.bits.setter(bit) {
                        tell_set(report, model, setter, &label);
                    }
                    report.fact(Some(waited), site, format!("{name} waited for other bits"));
                    format!("{label} of {name} has been pending for {} or more, and no wait or clear asks for it", Ns(age))
                });
            }
        }
    }
}
