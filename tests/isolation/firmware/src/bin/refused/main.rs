//! A description with mistakes that only the compiler can see. It must not build.
#![no_std]
#![no_main]

use emb::prelude::*;

emb::system!();
emb::fault_handlers!();

static SUPERVISOR: Thread = Thread::new(Priority::new(9));
static NOT_A_MUTEX: Semaphore = Semaphore::new(1);

fn run(_: &Context) {}

mod first {
    use emb::prelude::*;

    pub static MAIN: Thread = Thread::new(Priority::new(1));
    pub static STACK: Stack<256> = Stack::new();
    pub static OWN_LOCK: Mutex<u32> = Mutex::new(0);
}

mod second {
    use emb::prelude::*;

    pub static MAIN: Thread = Thread::new(Priority::new(1));
    pub static STACK: Stack<256> = Stack::new();
}

mod common {
    pub static THREAD: emb::Thread = emb::Thread::new(emb::Priority::new(1));
}
