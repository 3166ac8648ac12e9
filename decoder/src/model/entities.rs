//! What the model knows about each thread, item, object and interrupt.

use emb_trace_format::{Level, ObjectId, SiteId, ThreadRole, WaitMode, WaitReason};

use super::{IrqIx, ItemIx, ObjectIx, Protection, Queue, ThreadIx};

/// A value that is right, or `None` for unknown. `Known<Option<T>>` tells unknown from absent.
pub type Known<T> = Option<T>;

/// Who is running, or who did something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Context {
    /// The trace does not say.
    #[default]
    Unknown,
    /// `main`, before the kernel started.
    Main,
    /// A thread. For a queue's thread: between handlers, or in one that the trace does not show.
    Thread(ThreadIx),
    /// The handler of a work item, on its queue's thread.
    Item(ItemIx),
    /// An exception handler.
    Interrupt(IrqIx),
    /// A timer's callback, in the timer interrupt.
    Timer(ItemIx),
    /// The kernel itself, in a switch or in containing a fault.
    Kernel,
}

impl Context {
    /// A number that is different for each context, and below 2^19.
    #[inline(always)]
    pub fn key(self) -> u32 {
        use super::Ix;
        let (kind, index) = match self {
            Self::Unknown => (0, 0),
            Self::Main => (1, 0),
            Self::Thread(thread) => (2, thread.index()),
            Self::Item(item) => (3, item.index()),
            Self::Interrupt(irq) => (4, irq.index()),
            Self::Timer(timer) => (5, timer.index()),
            Self::Kernel => (6, 0),
        };
        kind << 16 | index as u32
    }

    /// The word that the tools print for its kind.
    pub fn kind(self) -> Known<&'static str> {
        match self {
            Self::Unknown => None,
            Self::Main | Self::Thread(_) => Some("thread"),
            Self::Item(_) => Some("work"),
            Self::Interrupt(_) => Some("interrupt"),
            Self::Timer(_) => Some("timer"),
            Self::Kernel => Some("kernel"),
        }
    }
}

/// A call site in one build of the firmware. [`super::Model::source`] gives its line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    /// The build that the id belongs to.
    pub build_id: u32,
    /// [`SiteId::NONE`] where the kernel acted by itself, or the trace does not say.
    pub id: SiteId,
}

/// A thread, and the work queue that it may run.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Its id in the trace.
    pub id: ObjectId,
    /// The build that the id belongs to.
    pub build_id: u32,
    /// Its name, or else its number.
    pub name: String,
    /// What it is for.
    pub role: Known<ThreadRole>,
    /// What it is doing. The running thread is ready.
    pub state: ThreadState,
    /// Whether it is suspended, which a wait outlasts.
    pub suspended: Known<bool>,
    /// Its own priority. A higher number is more urgent.
    pub base_priority: Known<u32>,
    /// The priority that it runs at, inheritance included.
    pub priority: Known<u32>,
    /// In bytes.
    pub stack_size: Known<u32>,
    /// The most bytes that it had been seen to use when it was last restated.
    pub stack_used: Known<u32>,
    /// Its notification bits.
    pub bits: Bits,
    /// Meaningless unless [`Self::is_queue`].
    pub queue: Queue,
    /// Its partition, budget and share.
    pub protection: Protection,
}

impl Thread {
    /// Whether it is known to run a work queue.
    #[inline(always)]
    pub fn is_queue(&self) -> bool {
        self.role == Some(ThreadRole::Queue)
    }

    /// Whether it is known to be the idle thread.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.role == Some(ThreadRole::Idle)
    }

    /// Its wait, if it is known to be blocked.
    #[inline(always)]
    pub fn wait(&self) -> Option<&Wait> {
        match &self.state {
            ThreadState::Blocked(wait) => Some(wait),
            _ => None,
        }
    }
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadState {
    /// The trace does not say.
    #[default]
    Unknown,
    /// It has not been started.
    Unstarted,
    /// It runs, or could.
    Ready {
        /// When it was woken, if the trace shows that and it has not run since.
        woken: Option<u64>,
    },
    /// It waits.
    Blocked(Wait),
    /// Its entry function has returned.
    Terminated,
}

/// What a blocked thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The kind of wait.
    pub reason: WaitReason,
    /// The object, if it waits on one.
    pub object: Option<ObjectIx>,
    /// The bits that it awaits; zero unless the reason is [`WaitReason::Notify`].
    pub mask: u32,
    /// How it awaits them.
    pub mode: WaitMode,
    /// When it blocked.
    pub since: Known<u64>,
    /// Where it blocked.
    pub site: Site,
}

/// A thread's notification word.
#[derive(Clone, Debug, Default)]
pub struct Bits {
    /// The bits that are known to be pending.
    pub pending: u32,
    /// The bits whose value is known.
    pub known: u32,
    pub(super) with_setter: u32,
    pub(super) history: Vec<BitHistory>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BitHistory {
    pub setter: Setter,
    pub raised: Known<u64>,
}

impl Bits {
    /// The whole word, if all of it is known.
    pub fn word(&self) -> Known<u32> {
        (self.known == u32::MAX).then_some(self.pending)
    }

    /// Who last set bit number `bit`, whether or not it is still pending.
    #[inline(always)]
    pub fn setter(&self, bit: u32) -> Known<&Setter> {
        self.history_of(bit).map(|history| &history.setter)
    }

    /// When bit number `bit` last went from clear to set.
    #[inline(always)]
    pub fn raised(&self, bit: u32) -> Known<u64> {
        self.history_of(bit)?.raised
    }

    #[inline(always)]
    fn history_of(&self, bit: u32) -> Option<&BitHistory> {
        (self.history.get(bit as usize)).filter(|_| self.with_setter >> bit & 1 != 0)
    }

    #[inline(always)]
    pub(super) fn remember(&mut self, bit: u32) -> &mut BitHistory {
        if bit as usize >= self.history.len() {
            self.history.resize(bit as usize + 1, BitHistory::default());
        }
        self.with_setter |= 1 << bit;
        &mut self.history[bit as usize]
    }

    /// The bits of `mask` are now those of `value`.
    #[inline(always)]
    pub(super) fn learn(&mut self, mask: u32, value: u32) {
        self.known |= mask;
        self.pending = self.pending & !mask | value & mask;
    }
}

/// The numbers of the bits that are set in `mask`, lowest first.
#[inline(always)]
pub fn bit_numbers(mut mask: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        bit
    })
}

/// Who set a bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Setter {
    /// Who set it, or who made the bound object ready.
    pub context: Context,
    /// The bound object.
    pub via: Option<ObjectIx>,
    /// The line of the set, or of the give or send.
    pub site: Site,
    /// When.
    pub time: Known<u64>,
}

/// A work item, delayed item or timer. [`super::Model::place`] tells where it is.
#[derive(Clone, Debug, Default)]
pub struct Item {
    /// Its id in the trace.
    pub id: ObjectId,
    /// The build that the id belongs to.
    pub build_id: u32,
    /// Its name, or else its number.
    pub name: String,
    /// The queue that last accepted or ran it, as far as the trace shows.
    pub queue: Option<ThreadIx>,
    /// Its timer, if that is armed.
    pub timer: Known<Option<Armed>>,
}

/// An armed timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Armed {
    /// When it expires.
    pub due: u64,
    /// Zero unless it repeats.
    pub period: u64,
    /// Absent for a timer that runs in interrupt context.
    pub queue: Option<ThreadIx>,
}

/// Something that threads wait on.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// Its id in the trace.
    pub id: ObjectId,
    /// The build that the id belongs to.
    pub build_id: u32,
    /// Its name, or else its number.
    pub name: String,
    /// What kind it is.
    pub kind: Known<emb_trace_format::ObjectType>,
    /// How full it is; see [`Level`].
    pub level: Known<u32>,
    /// The thread that has locked it, if it is a mutex.
    pub owner: Known<Option<ThreadIx>>,
    /// The last lock that the trace showed. See [`super::Model::locking`].
    pub(super) locking: Option<Locking>,
    /// The bit that it sets when it becomes ready.
    pub binding: Known<Option<Binding>>,
}

/// How a mutex came to its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locking {
    /// When.
    pub time: u64,
    /// The line of the lock.
    pub site: Site,
}

impl Object {
    #[inline(always)]
    pub(super) fn learn(&mut self, level: Level) {
        (self.kind, self.level) = (Some(level.of), Some(level.value));
    }
}

/// The bit that an object sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// Whose bit it is.
    pub thread: ThreadIx,
    /// Its number.
    pub bit: u32,
}

/// An interrupt or other exception.
#[derive(Clone, Debug, Default)]
pub struct Irq {
    /// Its exception number: 16 is IRQ 0.
    pub id: ObjectId,
    /// The build that named it.
    pub build_id: u32,
    /// Its handler's name, or else the architecture's.
    pub name: String,
    /// It is enabled or has run, but its entry and exit are not traced, so its time is counted as
    /// that of whatever it interrupts.
    pub untraced: bool,
    /// Its entry has been seen, so it traces itself even where the vector table does not.
    pub(super) entered: bool,
}

impl Irq {
    /// Whether it is PendSV, in which the kernel restates itself for the trace. It delays no interrupt.
    pub fn is_kernel_service(&self) -> bool {
        self.id == ObjectId(14)
    }
}
