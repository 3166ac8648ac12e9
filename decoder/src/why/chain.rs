//! What led to what: interrupt, submit, handler, object, bit, thread.
//!
//! Each link names the one that caused it. Links are only appended, and when there are too many,
//! those that nothing can reach any more are dropped.

use emb_trace_format::{SetOutcome, WakeResult};
use serde::Serialize;

use crate::model::{
    BitsSet, Context, IrqIx, ItemIx, Known, Model, ObjectIx, Per, Site, Started, Submitted,
    ThreadIx, Woke, bit_numbers,
};
use crate::units::Ns;

/// How many links are added between two collections.
const FRESH_LINKS: usize = 8192;
/// Threads that wake each other make an endless chain. This many links of it are kept.
const DEPTH: u8 = 12;
/// How many links of what a late handler went on to cause are followed.
const CONSEQUENCES: u8 = 6;

/// One step of a causal chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hop {
    /// What happened.
    pub kind: HopKind,
    /// To what.
    pub name: String,
    /// When.
    pub time_ns: u64,
    /// Who did it, or how late a timer was.
    pub detail: Option<String>,
    /// The line that did it.
    pub site: Option<String>,
}

/// What happened at a [`Hop`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HopKind {
    /// An interrupt handler began.
    Interrupt,
    /// A timer or delayed item expired.
    Timer,
    /// An item was submitted.
    Submit,
    /// Its handler began.
    Handler,
    /// A semaphore or other object was made ready.
    Object,
    /// Bits were set.
    Bit,
    /// A wait ended in some other way.
    Wake,
    /// The woken thread ran.
    Thread,
}

impl HopKind {
    /// The word that the tools print.
    pub fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "interrupt",
            Self::Timer => "timer",
            Self::Submit => "submit",
            Self::Handler => "handler",
            Self::Object => "object",
            Self::Bit => "bit",
            Self::Wake => "wake",
            Self::Thread => "thread",
        }
    }
}

/// A link's position plus one, or zero for none.
type LinkId = u32;

#[derive(Clone, Copy)]
struct Link {
    time: u64,
    cause: LinkId,
    what: What,
}

#[derive(Clone, Copy)]
enum What {
    Entered(IrqIx),
    Expired(ItemIx, Known<u32>),
    Submitted(ItemIx, Context, Site),
    Started(ItemIx),
    Woke(Wake),
    Ran(ThreadIx),
}

#[derive(Clone, Copy)]
struct Wake {
    thread: ThreadIx,
    object: Option<ObjectIx>,
    bits: u32,
    result: WakeResult,
    by: Context,
    site: Site,
}

/// The end of a chain, which grows until it has reached a thread.
#[derive(Clone, Copy)]
pub(super) struct Trail {
    last: LinkId,
    room: u8,
}

#[derive(Clone, Default)]
pub(super) struct Chains {
    links: Vec<Link>,
    /// How many links the last collection left.
    kept: usize,
    /// Links up to this one are from before a cut, and cause nothing new.
    stale: LinkId,
    irqs: Per<IrqIx, LinkId>,
    /// Why each thread runs, or is about to.
    threads: Per<ThreadIx, LinkId>,
    /// Each item's last accepted submit.
    submits: Per<ItemIx, LinkId>,
    expiry: LinkId,
    /// The bits of the set that is about to wake a thread.
    waking_bits: u32,
}

impl Chains {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.links.len() >= self.kept + FRESH_LINKS
    }

    pub fn cut(&mut self) {
        self.stale = self.links.len() as LinkId;
    }

    #[inline(always)]
    fn add(&mut self, model: &Model, cause: LinkId, what: What) -> LinkId {
        let cause = if cause > self.stale { cause } else { 0 };
        let time = model.now();
        self.links.push(Link { time, cause, what });
        self.links.len() as LinkId
    }

    /// Why `context` is running.
    #[inline(always)]
    fn behind(&mut self, model: &Model, context: Context) -> LinkId {
        match (context, model.running_thread()) {
            (Context::Interrupt(irq), _) if !model[irq].untraced => *self.irqs.at(irq),
            (Context::Timer(_), _) => self.expiry,
            (Context::Thread(_) | Context::Item(_), Some(thread)) => *self.threads.at(thread),
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn entered(&mut self, model: &Model, irq: IrqIx) {
        *self.irqs.at(irq) = self.add(model, 0, What::Entered(irq));
    }

    #[inline]
    pub fn expired(&mut self, model: &Model, item: ItemIx, late: Known<u64>) {
        let interrupt = model.running_interrupt().map(|irq| *self.irqs.at(irq));
        let late = late.and_then(|late| late.try_into().ok());
        self.expiry = self.add(model, interrupt.unwrap_or(0), What::Expired(item, late));
    }

    #[inline(always)]
    pub fn submitted(&mut self, model: &Model, submitted: &Submitted) {
        let cause = match submitted.by_timer {
            true => self.expiry,
            false => self.behind(model, submitted.context),
        };
        let what = What::Submitted(submitted.item, submitted.context, submitted.site);
        *self.submits.at(submitted.item) = self.add(model, cause, what);
    }

    #[inline(always)]
    pub fn started(&mut self, model: &Model, started: &Started) {
        let submit = std::mem::take(self.submits.at(started.item));
        *self.threads.at(started.queue) = self.add(model, submit, What::Started(started.item));
    }

    #[inline(always)]
    pub fn set(&mut self, set: &BitsSet) {
        self.waking_bits = if set.outcome == SetOutcome::Woke {
            set.bits
        } else {
            0
        };
    }

    #[inline(always)]
    pub fn woke(&mut self, model: &Model, woke: &Woke) {
        let bits = std::mem::take(&mut self.waking_bits);
        let wake = Wake {
            thread: woke.thread,
            object: woke.object,
            bits: woke.wait.map_or(bits, |wait| bits & wait.mask),
            result: woke.result,
            by: woke.context,
            site: woke.site,
        };
        let cause = self.behind(model, woke.context);
        *self.threads.at(woke.thread) = self.add(model, cause, What::Woke(wake));
    }

    #[inline(always)]
    pub fn ran(&mut self, model: &Model, thread: ThreadIx) {
        let wake = *self.threads.at(thread);
        *self.threads.at(thread) = self.add(model, wake, What::Ran(thread));
    }

    /// What `thread` does next no longer follows from its last wake.
    #[inline(always)]
    pub fn moved_on(&mut self, thread: ThreadIx) {
        *self.threads.at(thread) = 0;
    }

    /// The chain behind what `thread` has just begun.
    pub fn trail(&self, thread: ThreadIx) -> Trail {
        Trail {
            last: self.threads.get(thread).copied().unwrap_or(0),
            room: CONSEQUENCES,
        }
    }

    /// The chain behind the submit of an item that is still pending.
    pub fn trail_of_submit(&self, item: ItemIx) -> Trail {
        let last = self.submits.get(item).copied().unwrap_or(0);
        Trail {
            last,
            room: CONSEQUENCES,
        }
    }

    fn link(&self, id: LinkId) -> Option<&Link> {
        self.links.get((id as usize).checked_sub(1)?)
    }

    /// Extends `trail` by what it caused first, and what that caused.
    fn follow(&self, mut trail: Trail, first_effect: impl Fn(LinkId) -> Option<LinkId>) -> Trail {
        while trail.room > 0
            && (self.link(trail.last)).is_some_and(|link| !matches!(link.what, What::Ran(_)))
            && let Some(next) = first_effect(trail.last)
        {
            (trail.last, trail.room) = (next, trail.room - 1);
        }
        trail
    }

    /// Drops the links that lead neither to `trails` nor to anything that is still to happen.
    pub fn collect(&mut self, trails: Vec<&mut Trail>) {
        let mut first_effects = vec![0; self.links.len() + 1];
        for (index, link) in self.links.iter().enumerate().rev() {
            first_effects[link.cause as usize] = index as LinkId + 1;
        }
        let first_effect = |id: LinkId| Some(first_effects[id as usize]).filter(|&next| next != 0);
        let mut roots: Vec<&mut LinkId> = Vec::new();
        for trail in trails {
            *trail = self.follow(*trail, first_effect);
            roots.push(&mut trail.last);
        }
        roots.extend(self.irqs.iter_mut().map(|(_, link)| link));
        roots.extend(self.threads.iter_mut().map(|(_, link)| link));
        roots.extend(self.submits.iter_mut().map(|(_, link)| link));
        roots.push(&mut self.expiry);

        // How many more links are wanted from each one back, and then each one's new id.
        let mut wanted = vec![0; self.links.len() + 1];
        for root in &roots {
            wanted[**root as usize] = u32::from(DEPTH);
        }
        for (index, link) in self.links.iter().enumerate().rev() {
            let inherited = wanted[index + 1].saturating_sub(1);
            wanted[link.cause as usize] = wanted[link.cause as usize].max(inherited);
        }
        let (mut new_ids, mut kept, mut stale) = (wanted, 0, 0);
        new_ids[0] = 0;
        for index in 0..self.links.len() {
            if new_ids[index + 1] != 0 {
                let link = self.links[index];
                let cause = new_ids[link.cause as usize];
                self.links[kept] = Link { cause, ..link };
                kept += 1;
                new_ids[index + 1] = kept as LinkId;
                stale += LinkId::from(index < self.stale as usize);
            }
        }
        for root in roots {
            *root = new_ids[*root as usize];
        }
        self.links.truncate(kept);
        (self.kept, self.stale) = (kept, stale);
    }

    /// The chain that ends in `trail`, from its origin.
    pub fn hops(&self, model: &Model, trail: Trail) -> Vec<Hop> {
        let trail = self.follow(trail, |id| {
            let later = self.links[id as usize..].iter();
            let distance = later.map(|link| link.cause).position(|cause| cause == id)?;
            Some(id + distance as LinkId + 1)
        });
        let consequences = usize::from(CONSEQUENCES - trail.room);
        let mut links: Vec<&Link> = Vec::new();
        let mut next = self.link(trail.last);
        while let Some(link) = next.filter(|_| links.len() < DEPTH.into()) {
            let again = |seen: &&Link| {
                seen.what
                    .runs()
                    .is_some_and(|c| link.what.runs() == Some(c))
            };
            if (links.iter().skip(consequences)).any(again) {
                break;
            }
            links.push(link);
            next = self.link(link.cause);
        }
        let mut hops = Vec::new();
        for link in links.into_iter().rev() {
            link.describe(model, &mut hops);
        }
        hops
    }
}

impl What {
    fn runs(self) -> Option<Context> {
        match self {
            Self::Started(item) => Some(Context::Item(item)),
            Self::Ran(thread) => Some(Context::Thread(thread)),
            _ => None,
        }
    }
}

impl Link {
    fn describe(&self, model: &Model, hops: &mut Vec<Hop>) {
        let mut hop = |kind, name: &str, detail, site| {
            hops.push(Hop {
                kind,
                name: name.into(),
                time_ns: self.time,
                detail,
                site: model.site_label(site),
            });
        };
        let by = |context| model.name(context).map(|name| format!("by {name}"));
        let nowhere = Site::default();
        match self.what {
            What::Entered(irq) => hop(HopKind::Interrupt, &model[irq].name, None, nowhere),
            What::Expired(item, late) => {
                let late = late.map(|late| format!("{} after its deadline", Ns(late.into())));
                hop(HopKind::Timer, &model[item].name, late, nowhere);
            }
            What::Submitted(item, context, site) => {
                hop(HopKind::Submit, &model[item].name, by(context), site);
            }
            What::Started(item) => {
                let handler = model.handler(item).map(|handler| handler.to_string());
                hop(HopKind::Handler, &model[item].name, handler, nowhere);
            }
            What::Ran(thread) => hop(HopKind::Thread, &model[thread].name, None, nowhere),
            What::Woke(wake) if wake.result != WakeResult::Satisfied => {
                let result = Some(wake.result.name().into());
                hop(HopKind::Wake, &model[wake.thread].name, result, wake.site);
            }
            What::Woke(wake) => {
                let mut origin = Some((by(wake.by), wake.site));
                let mut step = |kind, name: &str| {
                    let (detail, site) = origin.take().unwrap_or_default();
                    hop(kind, name, detail, site);
                };
                if let Some(object) = wake.object {
                    step(HopKind::Object, &model[object].name);
                }
                if wake.bits != 0 {
                    let label = |bit| crate::names::bit(model, wake.thread, bit);
                    let names: Vec<String> = bit_numbers(wake.bits).map(label).collect();
                    step(HopKind::Bit, &names.join(" | "));
                } else if wake.object.is_none() {
                    step(HopKind::Wake, &model[wake.thread].name);
                }
            }
        }
    }
}
