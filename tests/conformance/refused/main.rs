//! Misuse that must not compile. Each marked line must give that error, and no other line any.
#![allow(unused)]

use std::cell::Cell;
use std::rc::Rc;

use emb::prelude::*;
use emb::{Block, Condvar, MutexGuard, Pool, RecursiveMutex};

static THREAD: Thread = Thread::new(Priority::new(1));
static STACK: Stack<1024> = Stack::new();
static UNITS: Semaphore = Semaphore::new(0);
static TOTAL: Mutex<u32> = Mutex::new(0);
static NESTED: RecursiveMutex<u32> = RecursiveMutex::new(0);
static POOL: Pool<u32, 1> = Pool::new(0);
static BLOCKS: MessageQueue<Block<u32>, 1> = MessageQueue::new();

mod blocking_in_an_interrupt {
    use super::*;

    #[emb::interrupt]
    fn UART0() {
        UNITS.take(Forever); //~ E0061
    }

    #[emb::interrupt]
    fn UART1() {
        UNITS.take(&Context::new(&THREAD), Forever); //~ E0624
    }

    static SMUGGLED: std::sync::OnceLock<&Context> = std::sync::OnceLock::new(); //~ E0277
    static SLEEPS: Timer = Timer::in_interrupt(|cx: &Context| _ = cx.sleep(1.millis())); //~ E0593
}

mod mixing_time_types {
    use super::*;

    fn instant_as_duration(cx: &Context) {
        cx.sleep(Instant::now()); //~ E0308
    }

    fn duration_as_instant(cx: &Context) {
        UNITS.take_until(cx, 1.millis()); //~ E0308
    }

    fn two_instants() {
        Instant::now() + Instant::now(); //~ E0308
    }

    fn bare_number(cx: &Context) {
        UNITS.take(cx, 100u32); //~ E0277
    }
}

mod moving_a_guard {
    use super::*;

    static GUARDS: MessageQueue<MutexGuard<'static, u32>, 1> = MessageQueue::new(); //~ E0277

    fn to_a_new_thread(cx: &'static Context) {
        let guard = TOTAL.lock(cx, Forever).unwrap();
        THREAD.spawn(&STACK, move |_| drop(guard)); //~ E0277
    }

    fn past_its_thread(cx: &Context) {
        let guard: MutexGuard<'static, u32> = TOTAL.lock(cx, Forever).unwrap(); //~ lifetime
    }
}

mod sharing_data_that_is_not_send {
    use super::*;

    static IN_A_MUTEX: Mutex<Option<Rc<u32>>> = Mutex::new(None); //~ E0277
    static IN_A_QUEUE: MessageQueue<*mut u8, 1> = MessageQueue::new(); //~ E0277

    fn with_a_handler(state: &'static Cell<u32>) {
        Work::with(state, |_, _| ()); //~ E0277
    }

    fn with_a_thread(count: Rc<u32>) {
        THREAD.spawn(&STACK, move |_| drop(count)); //~ E0277
    }
}

mod aliasing {
    use super::*;

    fn through_a_recursive_guard(cx: &Context) {
        *NESTED.lock(cx, Forever).unwrap() = 1; //~ E0594
    }

    fn a_block_after_sending_it() {
        let mut block = POOL.try_allocate().unwrap();
        BLOCKS.try_send(block);
        *block = 1; //~ E0382
    }

    fn across_a_wait(cx: &Context, changed: &'static Condvar) {
        let mut guard = TOTAL.lock(cx, Forever).unwrap();
        let total = &*guard;
        changed.wait(&mut guard, Forever); //~ E0502
        println!("{total}");
    }
}

fn main() {}
