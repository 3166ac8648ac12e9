// The partitions and regions of system.toml that only hold what the trials use.

/// A partition's first thread, which does as it is told.
macro_rules! actor {
    ($orders:ident, $priority:literal) => {
        use emb::prelude::*;

        pub static MAIN: Thread = Thread::new(Priority::new($priority));
        pub static STACK: Stack<2048> = Stack::new();

        pub fn obey(cx: &Context) {
            crate::harness::obey(cx, &crate::harness::$orders);
        }
    };
}

mod rogue {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    actor!(TO_ROGUE, 3);
    pub static HELPER: Thread = Thread::new(Priority::new(4));
    pub static HELPER_STACK: Stack<2048> = Stack::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(5));
    pub static QUEUE_STACK: Stack<2048> = Stack::new();

    pub static ITEMS: [Work; 2] = [const { Work::new(|_| count_run()) }; _];
    pub static BLOCKER: Work = Work::new(|cx| UNITS.take(cx, Forever).unwrap());
    pub static FORGETFUL: Work = Work::new(crate::dependents::keep_the_lock);
    pub static DELAYED: DelayedWork = DelayedWork::new(|_| count_run());
    pub static TIMER: Timer = Timer::new(|_| count_run());
    pub static EAGER_TIMER: Timer = Timer::in_interrupt(count_run);
    pub static UNITS: Semaphore = Semaphore::new(1);
    pub static INBOX: MessageQueue<u32, 1> = MessageQueue::new();
    pub static OWN_LOCK: Mutex<u32> = Mutex::new(7);
    pub static HEAP: emb::Heap<64> = emb::Heap::new();
    pub static UNDECLARED: Semaphore = Semaphore::new(0);

    pub static SEVEN: AtomicU32 = AtomicU32::new(7);
    pub static RUNS: AtomicU32 = AtomicU32::new(0);

    pub struct Driver;

    impl Driver {
        fn inherent() -> &'static AtomicU32 {
            static IN_METHOD: AtomicU32 = AtomicU32::new(1);
            &IN_METHOD
        }
    }

    impl core::ops::Deref for Driver {
        type Target = AtomicU32;

        fn deref(&self) -> &AtomicU32 {
            static IN_TRAIT: AtomicU32 = AtomicU32::new(0);
            &IN_TRAIT
        }
    }

    pub fn nested_statics() -> [&'static AtomicU32; 4] {
        static IN_FUNCTION: AtomicU32 = AtomicU32::new(0);
        let in_closure = || {
            static IN_CLOSURE: AtomicU32 = AtomicU32::new(0);
            &IN_CLOSURE
        };
        [&IN_FUNCTION, in_closure(), Driver::inherent(), &Driver]
    }

    fn count_run() {
        assert!(!emb_isolation_firmware::is_privileged());
        RUNS.fetch_add(1, Relaxed);
    }
}

mod peer {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    actor!(TO_PEER, 4);
    pub static HELPER: Thread = Thread::new(Priority::new(2));
    pub static HELPER_STACK: Stack<2048> = Stack::new();
    pub static QUEUE: WorkQueue = WorkQueue::new(Priority::new(6));
    pub static QUEUE_STACK: Stack<1024> = Stack::new();

    pub static ITEM: Work = Work::new(|_| WORD.store(0, Relaxed));
    pub static UNITS: Semaphore = Semaphore::new(0);
    pub static SECRET: Semaphore = Semaphore::new(1);
    pub static WORD: AtomicU32 = AtomicU32::new(crate::harness::UNTOUCHED);
}

mod vital {
    actor!(TO_VITAL, 2);
}

mod watched {
    actor!(TO_WATCHED, 2);
}

mod greedy {
    use emb::{Budget, Deadline, Overrun, Recipient};

    actor!(TO_GREEDY, 6);
    pub static SPARE_STACKS: [Stack<1024>; 2] = [const { Stack::new() }; _];
    pub static HELD: Thread = limited(11, 150, 1, Overrun::Suspend);
    pub static FAULTY: Thread = limited(7, 2000, 100, Overrun::Fault);
    pub static SPINNER: Thread = Thread::new(Priority::new(5));
    pub static CRITICAL: Thread = Thread::new(Priority::new(7)).critical();
    pub static TIMED: Thread = Thread::new(Priority::new(5)).with_deadline(
        Deadline::after(Duration::from_millis(2))
            .every(Duration::from_millis(5))
            .notifying(Recipient::Supervisor),
    );

    pub const fn limited(priority: u8, micros: u64, period_millis: u64, overrun: Overrun) -> Thread {
        let period = Duration::from_millis(period_millis);
        let budget = Budget::new(Duration::from_micros(micros), period, overrun);
        Thread::new(Priority::new(priority)).with_budget(budget)
    }
}

mod common {
    use emb::prelude::*;

    pub static LOCK: Mutex<u32> = Mutex::new(0);
    pub static OTHER: Mutex<()> = Mutex::new(());
    pub static CAPPED: Mutex<()> = Mutex::new(());
}

mod bulletin {
    pub static NEWS: core::sync::atomic::AtomicU32 = core::sync::atomic::AtomicU32::new(11);
}

mod samples {
    use core::sync::atomic::AtomicU32;

    pub static FIRST: AtomicU32 = AtomicU32::new(22);
    pub static REST: [AtomicU32; 20] = [const { AtomicU32::new(0) }; _];
}

mod history {
    pub static MARK: core::sync::atomic::AtomicU32 = core::sync::atomic::AtomicU32::new(33);
}

/// In kernel memory.
mod outside {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use emb::prelude::*;

    emb::bits! { pub X = 0, pub RUNG = 1 }

    pub static PRIVATE: Semaphore = Semaphore::new(1);
    pub static SEEN: Semaphore = Semaphore::new(1);
    pub static OPEN: Semaphore = Semaphore::new(0);
    pub static BYTES: emb::Pipe<16> = emb::Pipe::new();
    pub static KERNEL_QUEUE: WorkQueue = WorkQueue::new(Priority::new(7));
    pub static KERNEL_QUEUE_STACK: Stack<1024> = Stack::new();
    pub static KERNEL_ITEM: Work = Work::new(|_| _ = KERNEL_RUNS.fetch_add(1, Relaxed));
    pub static KERNEL_RUNS: AtomicU32 = AtomicU32::new(0);
    pub static WORD: AtomicU32 = AtomicU32::new(crate::harness::UNTOUCHED);
}
