//! A preemptive real-time kernel for Cortex-M that traces itself.
//!
//! ```
//! use emb::prelude::*;
//!
//! static APP: Thread = Thread::new(Priority::new(3));
//! static APP_STACK: Stack<1024> = Stack::new();
//! static FRAMES: Semaphore = Semaphore::new(0);
//! static RX_WORK: Work = Work::new(|_| FRAMES.give().unwrap());
//! emb::bits! { FRAME_READY = 0 }
//!
//! fn app(cx: &Context) {
//!     FRAMES.bind(&APP, FRAME_READY).unwrap();
//!     SYSTEM_QUEUE.submit(&RX_WORK).unwrap();
//!     assert_eq!(cx.wait_any(FRAME_READY, 100.millis()), Ok(FRAME_READY));
//!     assert_eq!(FRAMES.try_take(), Ok(()));
//! }
//!
//! let mut sim = emb::sim::Sim::new(); // On a board, end `main` with `emb::run()` instead.
//! APP.start(&APP_STACK, app).unwrap();
//! sim.run_for(1.secs()).unwrap();
//! assert_eq!(APP.lifecycle(), emb::Lifecycle::Terminated);
//! ```
//!
//! # Principles
//!
//! - Objects are statics, built by `const fn` and used through `&'static self`. Nothing is freed,
//!   so no link can dangle.
//! - Only a thread can block, because only a thread has a [`Context`].
//! - One lock guards the kernel and the recorder. State is in cells that its token opens.
//! - Every blocking call goes through the one protocol in `wait`.
//!
//! # Where `unsafe` is
//!
//! The scheduler, waits, notifications, work, timers and budgets have none. It is denied but in these:
//!
//! | For | Modules |
//! |---|---|
//! | The core | `port`, `fault::{core_state, handlers}` |
//! | What the lock guards | `lock`, `sync::mutex` |
//! | Memory that is lent, or moved as bytes | `stack`, `spawn`, `buffer`, `ipc`, `memory` |
//! | Functions without their types | `callback`, `future` |
//! | Memory that a host reads, or a reset keeps | `rtt`, `descriptor`, `crash::memory`, `trace::tracer` |
//! | What a partition passes or can write | `partition`, in the files that say so at the top |
//! | Declarations alone | `time::{clock, embassy}` |
#![cfg_attr(target_os = "none", no_std)]
#![deny(unsafe_code)]

mod bits;
mod buffer;
mod callback;
pub mod config;
mod context;
mod control;
#[cfg(target_os = "none")]
pub mod crash;
mod descriptor;
mod error;
pub mod fault;
mod future;
#[cfg(any(not(target_os = "none"), emb_isolated))]
mod invariants;
mod ipc;
mod kernel;
mod list;
mod lock;
mod memory;
mod notify;
mod object;
#[cfg(emb_isolated)]
pub mod partition;
mod port;
mod priority;
mod ready;
#[cfg(target_os = "none")]
pub mod rtt;
mod scheduler;
mod semaphore;
mod slice;
mod spawn;
mod stack;
mod sync;
pub mod temporal;
mod thread;
pub mod time;
mod timer;
pub mod trace;
mod wait;
pub mod watchdog;
mod work;

pub use bits::Bits;
pub use context::Context;
pub use emb_kernel_macros::interrupt;
pub use emb_trace_format::descriptor::WorkState;
pub use emb_trace_format::{Lifecycle, WaitMode};
pub use error::{Error, Result};
pub use ipc::{MessageQueue, Pipe, SendError, SendResult};
pub use kernel::freeze_system;
#[cfg(feature = "heap")]
pub use memory::Heap;
pub use memory::{Arena, ArenaBox, Block, Pool};
#[cfg(target_os = "none")]
pub use port::cortex_m::{run, run_with_idle, run_without_sleep};
#[cfg(not(target_os = "none"))]
pub use port::sim;
pub use scheduler::SchedulerLock;
pub use semaphore::Semaphore;
pub use stack::Stack;
pub use sync::{
    Barrier, Condvar, EventFlags, LockError, LockResult, Mutex, MutexGuard, RecursiveGuard,
    RecursiveMutex, SleepQueue,
};
pub use temporal::{Budget, Deadline, Overrun, Recipient, Share};
pub use thread::{Priority, Thread};
pub use timer::Timer;
#[cfg(emb_system_queue)]
pub use work::SYSTEM_QUEUE;
pub use work::{Canceled, DelayedWork, QueueStatistics, Work, WorkQueue};

/// The names that most firmware needs.
pub mod prelude {
    #[cfg(emb_system_queue)]
    pub use crate::SYSTEM_QUEUE;
    pub use crate::time::Timeout::{Forever, NoWait};
    pub use crate::time::{Duration, Instant, TimeUnits as _};
    pub use crate::{
        Bits, Context, DelayedWork, MessageQueue, Mutex, Pipe, Priority, Semaphore, Stack, Thread,
        Timer, Work, WorkQueue,
    };
}
