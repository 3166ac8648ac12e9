//! The software watchdog: it feeds the hardware one only while every watched thread checks in.
//!
//! A thread that misses its window is a [`FaultKind::Watchdog`], whose crash record names the thread
//! and holds its stack. The hardware watchdog is left for what stops the kernel itself.
//!
//! ```
//! use emb::prelude::*;
//! use emb::watchdog::{self, Watch};
//!
//! static SENSOR: Thread = Thread::new(Priority::new(3));
//! static STACK: Stack<1024> = Stack::new();
//! static SENSOR_ALIVE: Watch = Watch::new(&SENSOR, Duration::from_millis(50));
//! static WATCHES: [&Watch; 1] = [&SENSOR_ALIVE];
//!
//! fn sensor(cx: &Context) {
//!     while cx.sleep(10.millis()).is_ok() {
//!         SENSOR_ALIVE.check_in();
//!     }
//! }
//!
//! let mut sim = emb::sim::Sim::new();
//! SENSOR.start(&STACK, sensor).unwrap();
//! watchdog::start(&WATCHES, 20.millis(), || { /* feed the hardware */ }).unwrap();
//! sim.run_for(1.secs()).unwrap();
//! ```

use core::cell::Cell;
use core::ptr;

use emb_kernel_macros::gate;

use crate::fault::{self, FaultKind};
use crate::kernel::kernel;
use crate::lock::{Locked, Shared, masked};
use crate::time::{Duration, Instant, Timeout, clock};
use crate::trace::Site;
use crate::{Error, Result, Thread, Timer};

/// A thread's promise to check in at least once in every window.
pub struct Watch {
    thread: &'static Thread,
    window: Duration,
    /// None while it is not watched.
    due: Shared<Cell<Option<Instant>>>,
}

#[derive(Clone, Copy)]
struct Service {
    watches: &'static [&'static Watch],
    feed: fn(),
}

static SERVICE: Shared<Cell<Option<Service>>> = Shared::new(Cell::new(None));
static WATCHDOG: Timer = Timer::in_interrupt(check);

/// Opens the first window of each of `watches`. From then on, every `period`, the clock's interrupt
/// checks them and calls `feed`. The watchdog cannot be stopped.
///
/// # Errors
/// [`Error::Exists`] if it has been started. A period of zero is misuse.
#[track_caller]
pub fn start(watches: &'static [&'static Watch], period: Duration, feed: fn()) -> Result {
    if period == Duration::ZERO || period > Duration::MAX {
        return Err(fault::bad_argument(Site::caller()));
    }
    #[cfg(emb_isolated)]
    if watches
        .iter()
        .any(|&watch| crate::partition::is_exposed(watch))
    {
        return Err(fault::bad_argument(Site::caller()));
    }
    masked(|lock| match SERVICE.get(lock).get() {
        Some(_) => Err(Error::Exists),
        None => {
            SERVICE.get(lock).set(Some(Service { watches, feed }));
            Ok(())
        }
    })?;
    for watch in watches {
        masked(|lock| watch.open_window(lock));
    }
    WATCHDOG.start_periodic(Timeout::NoWait, period)
}

/// Opens a window, as [`start`] did, for each watch on a thread in `memory`, which is restarting.
#[cfg(emb_isolated)]
pub(crate) fn restart(lock: Locked<'_>, memory: crate::partition::tables::Span) {
    for watch in SERVICE.get(lock).get().map_or(&[][..], |it| it.watches) {
        if memory.holds(ptr::from_ref(watch.thread).addr(), 1) {
            watch.open_window(lock);
        }
    }
}

fn check() {
    if let Some(service) = masked(|lock| SERVICE.get(lock).get()) {
        for watch in service.watches {
            watch.fault_if_late(Site::NONE);
        }
        (service.feed)();
    }
}

impl Watch {
    /// A watch on `thread`.
    ///
    /// # Panics
    /// If `window` is above [`Duration::MAX`]. In a static, that fails the build.
    pub const fn new(thread: &'static Thread, window: Duration) -> Self {
        assert!(
            window.ticks() <= Duration::MAX.ticks(),
            "this window is too long; see EMB_TIME_BITS"
        );
        Self {
            thread,
            window,
            due: Shared::new(Cell::new(None)),
        }
    }

    /// Opens the next window. Coming late is a fault, even if the watchdog has yet to notice.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn check_in(&'static self) {
        self.fault_if_late(Site::caller());
        masked(|lock| {
            if SERVICE.get(lock).get().is_some() {
                self.open_window(lock);
            }
        });
    }

    /// Stops watching until the next check-in, as before a wait that may rightly last for ever.
    #[gate(self = SEND)]
    #[track_caller]
    pub fn pause(&'static self) {
        self.fault_if_late(Site::caller());
        masked(|lock| self.due.get(lock).set(None));
    }

    fn open_window(&'static self, lock: Locked<'_>) {
        let due = Timeout::After(self.window).deadline(clock::now(lock));
        self.due.get(lock).set(due);
    }

    fn fault_if_late(&'static self, site: Site) {
        masked(|lock| {
            if (self.due.get(lock).get()).is_some_and(|due| clock::now(lock) > due) {
                #[cfg(emb_isolated)]
                if crate::partition::is_exposed(self.thread) {
                    self.due.get(lock).set(None);
                    return crate::partition::blame_owner(self.thread, FaultKind::Watchdog, site);
                }
                let is_running = ptr::eq(kernel(lock).current.get(), self.thread);
                let switched_out = (!is_running).then_some(self.thread);
                fault::blame(FaultKind::Watchdog, switched_out, site);
            }
        });
    }
}
