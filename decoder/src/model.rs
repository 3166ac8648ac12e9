//! The state of a traced kernel, as far as its trace shows: every value is right or unknown.
//!
//! A [`crate::session::Session`] drives the model, and analyses follow it as [`Observer`]s.
//! Every time is in nanoseconds, and a point in time counts from that boot.

mod bits;
mod budgets;
mod caveats;
mod entities;
mod events;
mod observer;
mod partitions;
mod protection;
mod queue;
mod restate;
mod status;
mod table;
mod threads;
mod work;

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use emb_trace_format::{Classes, FaultKind, ObjectId, SiteId, ThreadRole};

pub use caveats::class_names;
pub use entities::*;
pub(crate) use events::{Cursor, Pause};
pub use observer::*;
pub use protection::*;
pub use queue::{Maxima, Queue, Running, Submission};
pub use status::{Boot, Clock, ClockFault, Health, Moment};
pub use table::{
    Interner, IrqIx, ItemIx, Ix, ObjectIx, PartitionIx, Per, ShareIx, Table, ThreadIx,
};

use crate::symbols::{Function, NoSymbols, SourceLine, SymbolTable, Symbols, printable};

/// The classes that it takes to follow a timer.
const TIMERS: Classes = Classes::TIMER.with(Classes::WORK);

/// See the [module](self).
#[derive(Clone)]
pub struct Model {
    threads: Table<ThreadIx, Thread>,
    items: Table<ItemIx, Item>,
    objects: Table<ObjectIx, Object>,
    irqs: Table<IrqIx, Irq>,
    partitions: Table<PartitionIx, Partition>,
    shares: Table<ShareIx, Share>,

    pub(crate) boot: Boot,
    pub(crate) health: Health,
    /// Events raised in this boot so far, seen or not.
    pub(crate) count: u64,
    pub(crate) ticks: u64,
    now: u64,
    /// No time or event is missing since then.
    pub(crate) unbroken_since: u64,
    pub(crate) halted: bool,
    pub(crate) too_many_objects: bool,

    context: Context,
    thread: Option<ThreadIx>,
    /// The traced exceptions in progress, outermost first, with the time each began.
    exceptions: Vec<(IrqIx, Known<u64>)>,
    /// The timer whose callback is in progress, and who called it.
    callback: Option<(ItemIx, Context)>,
    scheduler_locked: Known<bool>,
    fault: Option<Fault>,
    restrained: Vec<ThreadIx>,

    /// Nothing has been missed since boot, so whatever is named for the first time is untouched.
    since_boot: bool,
    /// Every thread, binding and armed timer has been named since the last gap.
    complete: bool,
    /// How many events had been seen at the last gap.
    events_at_gap: u64,
    round: restate::Round,
    /// The last operation on an object, which a binding's signal may follow.
    last_use: Option<(ObjectIx, Site)>,
    /// The last timer to expire, and the event count then.
    last_expiry: Option<(ItemIx, u64)>,

    given: Arc<dyn Symbols>,
    learned: BTreeMap<u32, Arc<SymbolTable>>,
}

/// How the kernel stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Why.
    pub kind: FaultKind,
    /// The faulting instruction, or zero.
    pub address: u32,
    /// The line that found it.
    pub site: Site,
    /// Who was running.
    pub context: Context,
    /// When.
    pub time: u64,
}

/// Where an item is, its timer aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On no queue.
    Idle,
    /// Waiting in this queue.
    Pending(ThreadIx),
    /// Its handler is in progress on this queue.
    Running(ThreadIx),
}

macro_rules! entity_access {
    ($($table:ident[$index:ty]: $entity:ty, $intern:ident, $new:ident;)+) => {$(
        impl Index<$index> for Model {
            type Output = $entity;

            #[inline(always)]
            fn index(&self, index: $index) -> &$entity {
                &self.$table[index]
            }
        }

        impl Model {
            #[doc = concat!("The ", stringify!($table), " that the trace has named.")]
            #[inline(always)]
            pub fn $table(&self) -> &Table<$index, $entity> {
                &self.$table
            }

            #[inline(always)]
            fn $intern(&mut self, id: ObjectId) -> $index {
                #[cold]
                fn add(model: &mut Model, id: ObjectId) -> $index {
                    let entity = model.$new(id);
                    model.$table.add(id, entity).unwrap_or_else(|| {
                        model.too_many_objects = true;
                        Ix::at(0)
                    })
                }
                self.$table.find(id).unwrap_or_else(|| add(self, id))
            }
        }
    )+};
}

entity_access! {
    threads[ThreadIx]: Thread, thread_ix, new_thread;
    items[ItemIx]: Item, item_ix, new_item;
    objects[ObjectIx]: Object, object_ix, new_object;
    irqs[IrqIx]: Irq, irq_ix, new_irq;
    partitions[PartitionIx]: Partition, partition_ix, new_partition;
    shares[ShareIx]: Share, share_ix, new_share;
}

impl Model {
    pub(crate) fn new(symbols: Arc<dyn Symbols>) -> Self {
        Self {
            threads: Table::default(),
            items: Table::default(),
            objects: Table::default(),
            irqs: Table::default(),
            partitions: Table::default(),
            shares: Table::default(),
            boot: Boot::default(),
            health: Health::default(),
            count: 0,
            ticks: 0,
            now: 0,
            unbroken_since: 0,
            halted: false,
            too_many_objects: false,
            context: Context::Unknown,
            thread: None,
            exceptions: Vec::new(),
            callback: None,
            scheduler_locked: None,
            fault: None,
            restrained: Vec::new(),
            since_boot: false,
            complete: false,
            events_at_gap: 0,
            round: restate::Round::default(),
            last_use: None,
            last_expiry: None,
            given: symbols,
            learned: BTreeMap::new(),
        }
    }

    /// The latest time that the trace covers.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// [`Self::now`], with its boot.
    #[inline(always)]
    pub fn moment(&self) -> Moment {
        Moment {
            boot: self.health.boots,
            time_ns: self.now,
        }
    }

    /// The time from `then` to now, unless a gap, a halt or a stopped clock lies between.
    #[inline(always)]
    pub fn since(&self, then: u64) -> Known<u64> {
        (then >= self.unbroken_since).then(|| self.now.saturating_sub(then))
    }

    /// The events raised in this boot so far, whether or not they arrived.
    #[inline(always)]
    pub fn event_count(&self) -> u64 {
        self.count
    }

    /// The current boot. It is all zeros until [`Health::boots`] is above zero.
    #[inline(always)]
    pub fn boot(&self) -> &Boot {
        &self.boot
    }

    /// How much of the trace is sound.
    #[inline(always)]
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// A size of ring that would have held `dropped` more events.
    pub fn ring_bytes_needed(&self, dropped: u64) -> u64 {
        let bytes = dropped as f64 * self.health.bytes as f64 / self.health.events as f64;
        let needed = (bytes + f64::from(self.boot.ring_bytes)).min(f64::from(u32::MAX));
        (needed as u64).next_power_of_two()
    }

    /// Whether all of `classes` are being recorded. What an unrecorded class changes is unknown.
    #[inline(always)]
    pub fn records(&self, classes: Classes) -> bool {
        self.boot.classes.contains(classes)
    }

    /// Whether every thread, queue, binding and armed timer has been named since the last gap.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Who is running, untraced interrupts aside.
    #[inline(always)]
    pub fn context(&self) -> Context {
        self.context
    }

    /// The thread that is running, or that the exceptions in progress return to.
    #[inline(always)]
    pub fn running_thread(&self) -> Option<ThreadIx> {
        self.thread
    }

    /// The innermost traced exception in progress.
    #[inline(always)]
    pub fn running_interrupt(&self) -> Option<IrqIx> {
        self.exceptions.last().map(|&(irq, _)| irq)
    }

    /// Whether the running thread holds the scheduler lock.
    #[inline(always)]
    pub fn scheduler_locked(&self) -> Known<bool> {
        self.scheduler_locked
    }

    /// How this boot ended, if it has.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// The work queues of the running firmware.
    pub fn queues(&self) -> impl Iterator<Item = (ThreadIx, &Thread)> {
        self.threads.iter().filter(|(_, thread)| thread.is_queue())
    }

    /// Where `item` is. This searches its queue.
    pub fn place(&self, item: ItemIx) -> Known<Place> {
        if let Some(index) = self[item].queue {
            let queue = &self[index].queue;
            if queue.running_item() == Some(item) {
                return Some(Place::Running(index));
            } else if queue.pending().any(|pending| pending.item == item) {
                return Some(Place::Pending(index));
            }
        }
        let listed = |queue: &Queue| queue.unlisted().0 == Some(0) && queue.running.is_some();
        let all_listed = self.queues().all(|(_, thread)| listed(&thread.queue));
        (self.complete && self.records(Classes::WORK) && all_listed).then_some(Place::Idle)
    }

    /// Whether `context` is as exact as it can be: not a thread that may be in an unseen handler.
    #[inline(always)]
    pub fn is_exact(&self, context: Context) -> bool {
        match context {
            Context::Unknown => false,
            Context::Thread(thread) => match self[thread].role {
                None | Some(ThreadRole::Queue) => self[thread].queue.running.is_some(),
                Some(_) => true,
            },
            _ => true,
        }
    }

    /// The name of `context`.
    #[inline(always)]
    pub fn name(&self, context: Context) -> Known<&str> {
        Some(match context {
            Context::Unknown => return None,
            Context::Main => "main",
            Context::Kernel => "kernel",
            Context::Thread(thread) => &self[thread].name,
            Context::Item(item) | Context::Timer(item) => &self[item].name,
            Context::Interrupt(irq) => &self[irq].name,
        })
    }

    /// The names of one build. They are empty for a build that no ELF or capture describes.
    pub fn symbols_of(&self, build_id: u32) -> &dyn Symbols {
        match (self.given.build_id(), self.learned.get(&build_id)) {
            (Some(given), _) if given == build_id => &*self.given,
            (_, Some(learned)) => &**learned,
            (None, None) => &*self.given,
            (Some(_), None) => &NoSymbols,
        }
    }

    /// The names of the running firmware.
    pub fn symbols(&self) -> &dyn Symbols {
        self.symbols_of(self.boot.build_id)
    }

    /// A call site of the running firmware.
    #[inline(always)]
    pub fn site(&self, id: SiteId) -> Site {
        Site {
            build_id: self.boot.build_id,
            id,
        }
    }

    /// The source line of `site`.
    pub fn source(&self, site: Site) -> Option<SourceLine> {
        (site.id != SiteId::NONE).then(|| self.symbols_of(site.build_id).site(site.id.0))?
    }

    /// What to show for `site`: its line, or else its number. The kernel's own acts have neither.
    pub fn site_label(&self, site: Site) -> Option<String> {
        (site.id != SiteId::NONE).then(|| match self.source(site) {
            Some(source) => printable(&source.to_string()).into_owned(),
            None => format!("site#{:#x}", site.id.0),
        })
    }

    /// The handler of `item`.
    pub fn handler(&self, item: ItemIx) -> Option<Function> {
        self.symbols_of(self[item].build_id)
            .handler(self[item].id.0)
    }

    /// The name that the firmware gave to bit number `bit` of `thread`.
    pub fn bit_name(&self, thread: ThreadIx, bit: u32) -> Option<String> {
        let Thread { id, build_id, .. } = self[thread];
        let name = self.symbols_of(build_id).bit(id.0, bit.try_into().ok()?)?;
        Some(printable(&name).into_owned())
    }

    /// When and where the owner of `mutex` locked it, if the trace shows that.
    pub fn locking(&self, mutex: ObjectIx) -> Known<Locking> {
        let mutex = &self[mutex];
        mutex.owner.flatten()?;
        mutex
            .locking
            .filter(|locking| self.since(locking.time).is_some())
    }

    /// What to show for an id of the running firmware, of whatever kind.
    pub fn label(&self, id: ObjectId) -> String {
        printable(&self.symbols().label(id.0)).into_owned()
    }

    pub(crate) fn learn(&mut self, names: SymbolTable) {
        if let Some(build_id) = names.build_id {
            Arc::make_mut(self.learned.entry(build_id).or_default()).merge(names);
        }
    }

    fn new_thread(&self, id: ObjectId) -> Thread {
        let mut thread = Thread {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            ..Thread::default()
        };
        thread.protection.begin_boot(self.since_boot);
        if self.since_boot {
            thread.power_up(self.boot.classes);
        }
        thread
    }

    fn new_item(&self, id: ObjectId) -> Item {
        Item {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            queue: None,
            timer: self.absent_if_complete(TIMERS),
        }
    }

    fn new_object(&self, id: ObjectId) -> Object {
        Object {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            binding: self.absent_if_complete(Classes::NOTIFY),
            ..Object::default()
        }
    }

    fn new_irq(&self, id: ObjectId) -> Irq {
        Irq {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            untraced: false,
            entered: false,
        }
    }

    fn absent_if_complete<T>(&self, class: Classes) -> Known<Option<T>> {
        (self.complete && self.records(class)).then_some(None)
    }
}
