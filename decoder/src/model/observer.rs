//! How an analysis follows the model.
//!
//! The model calls each method from the place where it has just worked the fact out, so a method
//! that an observer leaves alone costs nothing. Mark the others `#[inline]`.

use emb_trace_format::{
    CancelFound, Classes, Event, Level, SetOutcome, SubmitResult, WaitMode, WakeResult,
};

use super::{
    ClockFault, Context, Incident, IrqIx, ItemIx, Known, Model, ObjectIx, Setter, Site, Submission,
    ThreadIx, Wait,
};
use crate::symbols::Log;

macro_rules! observer {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*);)+) => {
        /// Follows a trace. Each method sees the model as the fact left it, at [`Model::now`].
        ///
        /// Pairs, options and `&mut` of observers are observers, and so is `()`.
        #[allow(unused_variables)]
        pub trait Observer {
            $($(#[$doc])* #[inline(always)] fn $method(&mut self, model: &Model, $($argument: $type),*) {})+
        }

        impl<A: Observer, B: Observer> Observer for (A, B) {
            $(#[inline(always)] fn $method(&mut self, model: &Model, $($argument: $type),*) {
                self.0.$method(model, $($argument),*);
                self.1.$method(model, $($argument),*);
            })+
        }

        impl<A: Observer> Observer for Option<A> {
            $(#[inline(always)] fn $method(&mut self, model: &Model, $($argument: $type),*) {
                if let Some(observer) = self {
                    observer.$method(model, $($argument),*);
                }
            })+
        }

        impl<A: Observer + ?Sized> Observer for &mut A {
            $(#[inline(always)] fn $method(&mut self, model: &Model, $($argument: $type),*) {
                (**self).$method(model, $($argument),*);
            })+
        }
    };
}

impl Observer for () {}

observer! {
    /// The last `ns`, which may be zero, passed in [`Model::context`] with the state as it is.
    /// Time in a gap or a halt is never passed on.
    fn advance(ns: u64);
    /// Time or events are missing here: drop whatever was being measured. A notice tells why.
    fn cut();
    /// The session is about to return to its caller: finish any work that has been put off.
    fn caught_up();
    /// Something that is not an event of the firmware's.
    fn notice(notice: &Notice<'_>);
    /// Each verified event, after the facts that follow from it.
    fn event(step: &Step);
    /// An event that no checksum covers, to be listed but never counted. `model` is a scratch copy:
    /// keep no index from it.
    fn unverified(step: &Step);
    /// Another thread runs, once any exceptions have returned.
    fn switched(switch: &Switched);
    /// The running thread blocked. The switch follows.
    fn blocked(thread: ThreadIx, wait: &Wait);
    /// A wait ended, by a wake, a set or a submit.
    fn woke(woke: &Woke);
    /// A traced handler began.
    fn interrupt_entered(irq: IrqIx);
    /// It returned, `duration` after it began, nested handlers included.
    fn interrupt_left(irq: IrqIx, duration: Known<u64>);
    /// Bits were set, directly or through a binding. They are still pending in the model.
    fn bits_set(set: &BitsSet);
    /// A wait was satisfied, or bits were cleared. The model still has their setters.
    fn bits_taken(taken: &BitsTaken);
    /// An object was bound; `ready` tells that it was ready already.
    fn bound(object: ObjectIx, ready: bool, site: Site);
    /// An object was used without blocking.
    fn object_used(used: &ObjectUsed);
    /// An item was submitted, whatever came of it.
    fn submitted(submitted: &Submitted);
    /// A handler began.
    fn started(started: &Started);
    /// A handler returned.
    fn ended(ended: &Ended);
    /// The kernel restated a queue, with its maxima.
    fn queue_restated(queue: ThreadIx);
    /// An item or timer was cancelled.
    fn cancelled(item: ItemIx, found: CancelFound, site: Site);
    /// A timer or delayed item was armed; if `replaced`, it was armed before.
    fn scheduled(item: ItemIx, replaced: bool, site: Site);
    /// It expired, `late` after its deadline.
    fn expired(item: ItemIx, late: Known<u64>);
    /// A thread terminated. If its partition stopped, that may be in a wait or a handler.
    fn exited(thread: ThreadIx);
    /// The kernel contained a partition or a thread, or restarted a partition.
    fn incident(incident: &Incident);
    /// A thread's overrun or throttling changed. `since` is now, or the last gap if that hid it.
    fn restrained(thread: ThreadIx, since: u64);
}

/// Something about the trace itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice<'a> {
    /// A boot begins, or the first is joined. Time starts again.
    Boot,
    /// This many events were dropped before anyone read the ring. They are not loss.
    BeforeAttach(u64),
    /// Events are missing between `since` and now.
    Lost {
        /// Exactly how many.
        count: u64,
        /// The last time that the trace covered.
        since: u64,
        /// The ring was full: the link is too slow. Otherwise bytes were damaged or never read.
        overflowed: bool,
    },
    /// Bytes that fail their checksum, or repeat earlier ones, were left out.
    Damage {
        /// How many.
        bytes: u64,
    },
    /// From here on these classes are recorded.
    Classes(Classes),
    /// A whole round of restatement has arrived.
    Restated,
    /// The core was halted.
    Halted,
    /// It runs again.
    Resumed,
    /// The target's clock cannot be trusted.
    Clock(ClockFault),
    /// A log message, in time order with the events.
    Log {
        /// When it was logged.
        time: Known<u64>,
        /// The message.
        log: &'a Log,
    },
}

/// One event of the trace.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// As it was recorded. [`super::Table::find`] turns its ids into indices.
    pub event: Event,
    /// Who raised it.
    pub context: Context,
    /// That was a handler whose entry and exit are not traced.
    pub untraced: bool,
    /// For the start or end of a handler, what the record leaves implied.
    pub work: Option<Work>,
}

/// The start or end of a handler.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// On which queue.
    pub queue: ThreadIx,
    /// Of which item.
    pub item: Known<ItemIx>,
    /// The latency of a start, or the duration at an end.
    pub ns: Known<u64>,
}

/// See [`Observer::switched`].
#[derive(Clone, Copy, Debug)]
pub struct Switched {
    /// The thread that ran before.
    pub from: Option<ThreadIx>,
    /// The thread that runs now.
    pub to: ThreadIx,
    /// Its wake-to-run time, if it was woken and the trace covers that.
    pub waited: Option<u64>,
}

/// See [`Observer::woke`].
#[derive(Clone, Copy, Debug)]
pub struct Woke {
    /// Who is ready now.
    pub thread: ThreadIx,
    /// What it had been waiting for.
    pub wait: Known<Wait>,
    /// How the wait ended.
    pub result: WakeResult,
    /// The object that ended it, directly or through a binding.
    pub object: Option<ObjectIx>,
    /// Who ended it.
    pub context: Context,
    /// Where.
    pub site: Site,
}

/// See [`Observer::bits_set`].
#[derive(Clone, Copy, Debug)]
pub struct BitsSet {
    /// Whose bits.
    pub thread: ThreadIx,
    /// Which.
    pub bits: u32,
    /// Those of them that were known to be pending already.
    pub coalesced: u32,
    /// By whom.
    pub setter: Setter,
    /// What became of them.
    pub outcome: SetOutcome,
}

/// See [`Observer::bits_taken`].
#[derive(Clone, Copy, Debug)]
pub struct BitsTaken {
    /// Whose bits.
    pub thread: ThreadIx,
    /// What the wait got; zero if it gave up. For a clear, those known to have been pending.
    pub bits: u32,
    /// What the wait or clear asked for.
    pub mask: u32,
    /// The wait's mode, or none for a clear.
    pub mode: Option<WaitMode>,
    /// The wait had blocked. Otherwise the bits were there before it.
    pub blocked: bool,
    /// The line of the wait or clear.
    pub site: Site,
}

impl BitsTaken {
    /// Whether the bits are gone now.
    #[inline(always)]
    pub fn cleared(&self) -> bool {
        self.mode.is_none_or(WaitMode::clears)
    }
}

/// See [`Observer::object_used`].
#[derive(Clone, Copy, Debug)]
pub struct ObjectUsed {
    /// Which.
    pub object: ObjectIx,
    /// How.
    pub operation: Operation,
    /// How full that left it.
    pub level: Level,
    /// By whom.
    pub context: Context,
    /// Where.
    pub site: Site,
}

/// What was done to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A give, send, write, free or unlock.
    Put,
    /// A take, receive, read, allocation or lock.
    Get,
    /// Either, which gave up.
    Miss,
}

/// See [`Observer::submitted`].
#[derive(Clone, Copy, Debug)]
pub struct Submitted {
    /// To which queue.
    pub queue: ThreadIx,
    /// Which item.
    pub item: ItemIx,
    /// What came of it.
    pub result: SubmitResult,
    /// By whom. For an expiry, that is the timer interrupt.
    pub context: Context,
    /// Where.
    pub site: Site,
    /// The item's own timer submitted it.
    pub by_timer: bool,
}

/// See [`Observer::started`].
#[derive(Clone, Copy, Debug)]
pub struct Started {
    /// On which queue.
    pub queue: ThreadIx,
    /// Which item.
    pub item: ItemIx,
    /// The time since the accepted submit. Unknown if that spans a cut.
    pub latency: Known<u64>,
    /// That submit.
    pub submission: Known<Submission>,
}

/// See [`Observer::ended`].
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// On which queue.
    pub queue: ThreadIx,
    /// Which item.
    pub item: Known<ItemIx>,
    /// The time since its start, preemption and blocking included. Unknown if that spans a cut.
    pub duration: Known<u64>,
    /// It was appended again.
    pub requeued: bool,
}
