//! The scenarios by name, on the sim port.

use emb::sim::{Options, Sim};

/// The default size of a board's trace ring.
const RING_BYTES: usize = 4096;

/// One scenario.
pub struct Scenario {
    /// The name that users type.
    pub name: &'static str,
    /// What happens, in one line.
    pub summary: &'static str,
    /// The lint that finds its fault, unless it is healthy.
    pub lint: Option<&'static str>,
    /// The speed of the link, if it is to be slower than the trace.
    pub link_bytes_per_second: Option<usize>,
    name_statics: fn(&Sim),
    start: fn() -> emb::Result,
}

macro_rules! scenarios {
    ($($name:literal $module:ident $lint:expr, $link:expr, $summary:literal;)+) => {
        /// Every scenario. The first is the default.
        pub const ALL: &[Scenario] = &[$(Scenario {
            name: $name,
            summary: $summary,
            lint: $lint,
            link_bytes_per_second: $link,
            name_statics: crate::$module::name_statics,
            start: crate::$module::start,
        }),+];
    };
}

scenarios! {
    "uart" uart None, None,
        "A healthy UART driver, with two queues and delayed work";
    "stale-bit" stale_bit Some("stale-bit"), None,
        "A timeout bit, set just after a wake, satisfies the next wait";
    "blocked-queue" blocked_queue Some("stuck-queue"), None,
        "A handler waits for what only a later item on its queue gives";
    "slow-handler" slow_handler Some("slow-handler"), None,
        "One rare, long handler delays all behind it";
    "undrained" undrained Some("undrained-binding"), None,
        "A thread takes one unit of a bound semaphore per wake, and stalls";
    "inversion" inversion Some("priority-inversion"), None,
        "A semaphore used as a lock lets a middle thread starve a high one";
    "overload" overload Some("trace-loss"), Some(100_000),
        "Bursts of more events than the link carries";
    "runaway" runaway Some("budget-overrun"), None,
        "A parser runs away, and its CPU budget keeps a control loop on time";
    "crash" crash Some("fault"), None,
        "A handler panics while items are pending";
}

/// The scenario of this name.
pub fn find(name: &str) -> Option<&'static Scenario> {
    ALL.iter().find(|scenario| scenario.name == name)
}

impl Scenario {
    /// A fresh simulation with the scenario started, at time zero. See [`Sim::new`].
    pub fn boot(&self) -> Sim {
        let sim = Sim::with(Options {
            ring_bytes: self.link_bytes_per_second.map(|_| RING_BYTES),
            ..Options::default()
        });
        (self.name_statics)(&sim);
        (self.start)().expect("a fresh simulation has nothing started");
        sim
    }
}
