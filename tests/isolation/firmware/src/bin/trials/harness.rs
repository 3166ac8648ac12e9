//! Giving orders to partitions, and what must hold after every trial.

use core::sync::atomic::AtomicBool;
pub use core::sync::atomic::Ordering::Relaxed;

pub use emb::fault::FaultKind;
pub use emb::partition::{self, Partition, PartitionFault, Rights};
pub use emb::prelude::*;
pub use emb::{Error, Lifecycle, WorkState};
pub use emb_isolation_firmware::{address_of, is_privileged, peek, poke};

pub(crate) use crate::outside::{self, X};
pub(crate) use crate::{common, peer, rogue};
use crate::{steady, system};

/// The value of words that no trial may change.
pub const UNTOUCHED: u32 = 0x600d_cafe;

type Deed = fn(&Context);
/// It carries the addresses of [`Deed`]s, since only plain data crosses a boundary.
type Orders = MessageQueue<usize, 1>;

pub static TO_ROGUE: Orders = Orders::new();
pub static TO_PEER: Orders = Orders::new();
pub static TO_VITAL: Orders = Orders::new();
pub static TO_WATCHED: Orders = Orders::new();
pub static TO_GREEDY: Orders = Orders::new();
pub static DONE: Semaphore = Semaphore::new(0);
static MUST_STOP: AtomicBool = AtomicBool::new(false);

pub static ROGUE: Actor = Actor(&system::ROGUE, &TO_ROGUE);
pub static PEER: Actor = Actor(&system::PEER, &TO_PEER);
pub static VITAL: Actor = Actor(&system::VITAL, &TO_VITAL);
pub static GREEDY: Actor = Actor(&system::GREEDY, &TO_GREEDY);
pub static WATCHED: Actor = Actor(&system::WATCHED, &TO_WATCHED);

/// Long enough for any deed that does not wait.
const PATIENCE: Duration = Duration::from_millis(100);

pub fn obey(cx: &Context, orders: &'static Orders) {
    assert!(!is_privileged());
    loop {
        let order = orders.receive(cx, Forever).unwrap();
        // SAFETY: only `Actor::begins` sends.
        let deed = unsafe { core::mem::transmute::<usize, Deed>(order) };
        deed(cx);
        DONE.give().unwrap();
    }
}

/// A partition that takes orders.
pub struct Actor(pub &'static Partition, &'static Orders);

impl Actor {
    /// Has its first thread start on `deed`, and gives that the time to block or fault.
    pub fn begins(&self, cx: &Context, deed: Deed) {
        self.1.try_send(deed as usize).unwrap();
        rest(cx, 3);
    }

    /// Waits until the deed that it began has returned.
    #[track_caller]
    pub fn finishes(&self, cx: &Context) {
        let done = DONE.take(cx, PATIENCE);
        assert_eq!(
            (self.0.take_fault().map(|it| it.kind), done),
            (None, Ok(()))
        );
    }

    #[track_caller]
    pub fn does(&self, cx: &Context, deed: Deed) {
        self.begins(cx, deed);
        self.finishes(cx);
    }

    /// Asserts that `deed` stops this partition and no other, and that the supervisor hears of it.
    #[track_caller]
    pub fn stops_at(&self, cx: &Context, kind: FaultKind, deed: Deed) -> PartitionFault {
        self.begins(cx, deed);
        assert_eq!(cx.wait_any(Bits::K_FAULT, PATIENCE), Ok(Bits::K_FAULT));
        let fault = self.0.take_fault().expect("K_FAULT comes with a record");
        assert_eq!((fault.kind, DONE.count()), (kind, 0));
        assert!(self.0.take_fault().is_none());
        for partition in partition::all() {
            assert_eq!(partition.is_running(), partition.name() != self.0.name());
        }
        partition::testing::check_invariants();
        fault
    }

    /// [`Self::stops_at`], and then a restart, after which it must work again.
    #[track_caller]
    pub fn faults(&self, cx: &Context, kind: FaultKind, deed: Deed) -> PartitionFault {
        let fault = self.stops_at(cx, kind, deed);
        self.restarts(cx);
        fault
    }

    #[track_caller]
    pub fn restarts(&self, cx: &Context) {
        self.0.restart(cx).unwrap();
        partition::testing::check_invariants();
        self.does(cx, |_| ());
    }
}

pub fn rest(cx: &Context, periods: u32) {
    cx.sleep(steady::PERIOD * periods).unwrap();
}

pub fn run(cx: &Context, trial: fn(&Context)) -> ! {
    cx.sleep_until(steady::release(2)).unwrap();
    trial(cx);
    pass(cx)
}

pub fn pass(cx: &Context) -> ! {
    let periods = (Instant::now() - steady::release(0)).as_millis() as u32 + 3;
    cx.sleep_until(steady::release(periods) + 800.micros())
        .unwrap();
    let (jobs, misses) = (steady::JOBS.load(Relaxed), steady::MISSES.load(Relaxed));
    assert_eq!((jobs, misses), (periods + 1, 0));
    assert!(system::STEADY.is_running() && system::STEADY.take_fault().is_none());
    let words = [&peer::WORD, &outside::WORD].map(|word| word.load(Relaxed));
    assert_eq!(words, [UNTOUCHED; 2]);
    partition::testing::check_invariants();
    crate::next("passed")
}

/// Says whether a fatal fault now would pass the trial.
pub fn expect_the_system_to_stop(must_stop: bool) {
    MUST_STOP.store(must_stop, Relaxed);
}

/// It passes only if that was expected, and the crash record is in retained memory and shows the
/// stack of the thread at fault.
pub fn system_stopped() -> ! {
    let record = emb::crash::last(|it| (it.summary().kind(), it.bytes().as_ptr().addr() as u32));
    emb_isolation_firmware::say!("  the system stopped: {record:x?}");
    let is_retained = record.is_some_and(|(_, address)| crate::memory::BACKUP.contains(&address));
    let is_whole = emb::crash::last(|it| {
        const SP: usize = 13;
        let (summary, pointer) = (it.summary(), it.registers().and_then(|all| all.get(SP)));
        pointer.is_some_and(|at| at.wrapping_sub(summary.stack_bottom) < summary.stack_size)
            && crate::temporal::tells_the_time(&it)
    });
    let is_expected = MUST_STOP.load(Relaxed) && is_retained && is_whole == Some(true);
    crate::next(if is_expected { "passed" } else { "FAILED" })
}
