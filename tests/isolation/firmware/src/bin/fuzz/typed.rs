//! Calls through the API, in any order and with arbitrary values. They build up the states that
//! raw calls then meet, and they make the linker keep every entry of the table.

use core::hint::black_box;
use core::mem::forget;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;

use emb::partition::{self, Rights};
use emb::prelude::*;
use emb::time::Timeout;
use emb::{LockError, WaitMode};

use crate::cast::Cast;
use crate::tally::{TYPED_CALLS, any, below, one_in, random};
use crate::{outside, raw};

fn duration() -> Duration {
    below(400).micros()
}

fn timeout() -> Timeout {
    match below(16) {
        0 => Forever,
        1..5 => NoWait,
        5..8 => (Instant::now() + duration()).into(),
        _ => duration().into(),
    }
}

fn bits() -> Bits {
    Bits::at(below(3))
}

fn mode() -> WaitMode {
    any(&[
        WaitMode::Any,
        WaitMode::All,
        WaitMode::AnyClear,
        WaitMode::AllClear,
    ])
}

/// Makes one of the calls, each as often as the others.
macro_rules! one_of {
    ($($call:expr),+ $(,)?) => {{
        let mut choice = below([$(stringify!($call)),+].len() as u32) + 1;
        $(
            choice = choice.wrapping_sub(1);
            if choice == 0 {
                _ = black_box($call);
            }
        )+
    }};
}

pub fn call(own: &'static Cast, cx: &Context) {
    TYPED_CALLS.fetch_add(1, Relaxed);
    let cast = if one_in(4) { own.other } else { own };
    match below(16) {
        0..3 => threads(own, cast, cx),
        3..6 => work(own, cast, cx),
        6..9 => waits(cast, cx),
        9..12 => messages(cast, cx),
        12..15 => holding(own, cx),
        _ => rarities(own, cast, cx),
    }
}

fn threads(own: &'static Cast, cast: &'static Cast, cx: &Context) {
    let (thread, mine) = (any(cast.threads), any(own.threads));
    let stack = &own.stacks[below(6) as usize];
    let padding = [random(); 3];
    one_of![
        mine.start(stack, any(&[own.run, own.visit])),
        mine.spawn(stack, move |cx| own
            .make_calls(cx, black_box(padding)[0] % 32)),
        thread.notify(bits()),
        thread.suspend(cx),
        thread.resume(),
        thread.resume(),
        thread.join(cx, timeout()),
        thread.detach(),
        thread.cancel(),
        thread.set_priority(Priority::new(below(8) as u8)),
        (mine.priority(), mine.effective_priority(), mine.lifecycle()),
        (mine.is_suspended(), mine.sets_received(), mine.stack_used()),
        cx.wait(bits() | bits(), mode(), timeout()),
        (cx.pending(), cx.clear(bits()), cx.check_canceled()),
        (cx.set_local(0, 1), cx.local(1)),
        cx.yield_now(),
        cx.sleep(duration()),
    ]
}

fn work(own: &'static Cast, cast: &'static Cast, cx: &Context) {
    let (queue, item, timer) = (any(cast.queues), any(cast.items), any(cast.timers));
    one_of![
        own.queues[1].start(&own.stacks[5]),
        queue.submit(item),
        SYSTEM_QUEUE.submit(item),
        outside::QUEUE.submit(&outside::ITEM),
        any(&[queue, &outside::QUEUE]).flush(cx, timeout()),
        (cast.items[0].cancel(), cast.items[0].state()),
        any(&[item, &outside::ITEM]).cancel_sync(cx, timeout()),
        cast.delayed.schedule(queue, duration()),
        cast.delayed.reschedule(queue, duration()),
        cast.delayed.cancel_sync(cx, timeout()),
        timer.start(duration()),
        timer.start_periodic(duration(), duration() * 8),
        timer.stop_sync(cx, timeout()),
        (
            cast.timers[0].stop(),
            cast.timers[0].is_armed(),
            cast.timers[0].overruns()
        ),
        (cast.queues[0].length(), cast.queues[0].statistics()),
    ]
}

fn waits(cast: &'static Cast, cx: &Context) {
    let (units, flags) = (any(cast.units), below(7) + 1);
    one_of![
        units.give(),
        units.take(cx, timeout()),
        (units.try_take(), units.count()),
        units.bind(any(cast.threads), bits()),
        units.unbind(),
        cast.flags.set(flags),
        (cast.flags.clear(flags), cast.flags.get()),
        cast.flags.wait(cx, flags, mode(), timeout()),
        cast.flags.try_wait(flags, mode()),
        cast.flags.bind(any(cast.threads), bits()),
        cast.trio.wait(cx, timeout()),
        cast.sleepers.sleep(cx, timeout()),
        cast.sleepers.wake_one(),
        cast.sleepers.wake_all(),
        cast.changed.signal(),
        cast.changed.broadcast(),
    ]
}

fn messages(cast: &'static Cast, cx: &Context) {
    let (queue, pipe) = (any(cast.messages), any(cast.bytes));
    let buffer = &mut [0; 20][..below(20) as usize];
    one_of![
        queue.send(cx, random(), timeout()),
        queue.send_to_front(cx, random(), timeout()),
        queue.try_send(random()),
        queue.receive(cx, timeout()),
        (queue.try_receive(), queue.length()),
        queue.bind(any(cast.threads), bits()),
        pipe.write(cx, buffer, timeout()),
        pipe.try_write(buffer),
        pipe.read(cx, buffer, timeout()),
        pipe.try_read(buffer),
        pipe.bind(any(cast.threads), bits()),
    ]
}

/// Takes something, makes other calls meanwhile, and now and then never gives it back.
fn holding(own: &'static Cast, cx: &Context) {
    fn hold<T>(own: &'static Cast, held: T) {
        (0..below(4)).for_each(|_| raw::call(own));
        if one_in(16) {
            forget(held);
        }
    }
    let (lock, second) = (any(own.locks), any(own.locks));
    let changed = any(&[own.changed, own.other.changed]);
    one_of![
        hold(own, (lock.lock(cx, timeout()), lock.owner())),
        hold(
            own,
            (
                lock.lock(cx, timeout()),
                cx.sleep(duration()),
                second.lock(cx, timeout())
            )
        ),
        if let Ok(mut guard) | Err(LockError::OwnerDied(mut guard)) = lock.lock(cx, timeout()) {
            _ = changed.wait(&mut guard, timeout());
        },
        hold(
            own,
            (own.nested.lock(cx, timeout()), own.nested.lock(cx, NoWait))
        ),
        hold(own, own.pool.allocate(cx, timeout())),
        hold(own, own.pool.try_allocate()),
        hold(own, (own.arena.reset(), own.arena.allocate(random()))),
        hold(own, cx.lock_scheduler()),
    ]
}

fn rarities(own: &'static Cast, cast: &'static Cast, cx: &Context) {
    let wake_once = core::future::poll_fn(|task| {
        task.waker().wake_by_ref();
        if one_in(2) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    });
    one_of![
        cx.block_on(wake_once, timeout()),
        renew(own.other),
        renew(own.other),
        renew(own.other),
        partition::restrict(any(cast.units), Rights::from_bits(random() | random())),
        partition::unmask_interrupt(emb_firmware::Interrupt::UART0),
        defmt::info!("{}", emb::time::stamp()),
        critical_section::with(|_| emb::time::stamp()),
        emb::temporal::set_supervisor(cx.thread()),
        (emb::span!("span"), emb::value!("value", 1)),
        (outside::WATCH.check_in(), outside::WATCH.pause()),
        (
            any(cast.threads).usage(),
            outside::SHARE.usage(),
            emb::temporal::processor_usage()
        ),
        (cx.end_period(), cx.end_job(Instant::now())),
        destroy(cast, cx),
    ]
}

fn renew(other: &'static Cast) {
    other
        .threads
        .iter()
        .for_each(|&it| _ = partition::renew(it));
    _ = [
        partition::renew(other.queues[0]),
        partition::renew(other.items[0]),
        partition::renew(other.delayed),
        partition::renew(other.timers[0]),
        partition::renew(other.units[0]),
        partition::renew(other.changed),
        partition::renew(other.flags),
        partition::renew(other.trio),
        partition::renew(other.sleepers),
        partition::renew(other.messages[0]),
        partition::renew(other.bytes[0]),
    ];
}

fn destroy(cast: &'static Cast, cx: &Context) {
    one_of![
        any(cast.queues).destroy(cx),
        any(cast.units).destroy(cx),
        any(cast.locks).destroy(cx),
        cast.changed.destroy(cx),
        cast.flags.destroy(cx),
        cast.trio.destroy(cx),
        cast.messages[0].destroy(cx),
        cast.pool.destroy(cx),
        cast.queues[0].freeze_trace_above(duration()),
    ]
}
