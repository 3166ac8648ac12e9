//! What a partition can do to those that deal with it: privileged threads, and its clients.

use core::mem::forget;

use emb::watchdog::{self, Watch};
use emb::{Condvar, LockError};

use crate::harness::*;
use crate::rogue::{DELAYED, EAGER_TIMER, HELPER, HELPER_STACK, QUEUE, TIMER, UNITS};
use crate::system;

trials![
    a_wait_that_is_on_its_way_at_a_stop_ends_stale,
    a_destroy_that_is_on_its_way_spares_the_next_generation,
    a_partition_cannot_make_a_privileged_call_misuse,
    a_queue_that_kept_a_lock_is_not_destroyed,
    a_deadlock_with_the_kernel_is_the_partitions_fault,
    a_restart_opens_a_whole_watchdog_window,
    a_privileged_thread_that_is_late_stops_the_system,
    its_timers_share_one_limit,
    privileged_code_refuses_its_heap,
    leaving_the_secure_state_is_a_fault,
];

/// Has the peer make `call` when told to, and does `upset` at each moment of that call in turn.
fn sweep(cx: &Context, call: fn(&Context), upset: impl Fn(&Context)) {
    for micros in 10..70 {
        PEER.begins(cx, call);
        // Just after the steady partition's job, which would shift the moment.
        let period = (Instant::now() - crate::steady::release(0)).as_millis() as u32;
        let start = crate::steady::release(period + 1) + 600.micros();
        cx.sleep_until(start).unwrap();
        peer::MAIN.notify(X).unwrap();
        cx.sleep(micros.micros()).unwrap();
        upset(cx);
        PEER.finishes(cx);
        system::ROGUE.restart(cx).unwrap();
    }
}

fn a_wait_that_is_on_its_way_at_a_stop_ends_stale(cx: &Context) {
    fn wait(cx: &Context) {
        partition::renew(&rogue::MAIN).unwrap();
        cx.wait_any(X, Forever).unwrap();
        assert_eq!(rogue::MAIN.join(cx, 1.secs()), Err(Error::Stale));
    }
    sweep(cx, wait, |cx| system::ROGUE.stop(cx));
    sweep(cx, wait, |cx| system::ROGUE.restart(cx).unwrap());
}

fn a_destroy_that_is_on_its_way_spares_the_next_generation(cx: &Context) {
    fn destroy(cx: &Context) {
        partition::renew(&QUEUE).unwrap();
        cx.wait_any(X, Forever).unwrap();
        _ = QUEUE.destroy(cx);
    }
    sweep(cx, destroy, |cx| {
        system::ROGUE.restart(cx).unwrap();
        rest(cx, 1);
        QUEUE.submit(&rogue::ITEMS[0]).unwrap();
    });
}

/// In a checked build, each of these would be the kernel's fault if the kernel had brought it about.
fn a_partition_cannot_make_a_privileged_call_misuse(cx: &Context) {
    ROGUE.begins(cx, |cx| {
        HELPER.start(&HELPER_STACK, |cx| rest(cx, 1000)).unwrap();
        HELPER.detach().unwrap();
        UNITS.try_take().unwrap();
        QUEUE.submit(&rogue::BLOCKER).unwrap();
        let _first = common::LOCK.lock(cx, Forever);
        cx.wait_any(X, Forever).unwrap();
        drop(common::OTHER.lock(cx, Forever));
    });
    assert_eq!(HELPER.join(cx, NoWait), Err(Error::Invalid));
    assert_eq!(QUEUE.destroy(cx), Err(Error::Busy));
    assert_eq!(UNITS.destroy(cx), Err(Error::Busy));
    let other = common::OTHER.lock(cx, NoWait).unwrap();
    rogue::MAIN.notify(X).unwrap();
    rest(cx, 1);
    let refused = common::LOCK.lock(cx, Forever).map(drop);
    assert_eq!(refused.unwrap_err().error(), Error::Deadlock);
    drop(other);
    ROGUE.finishes(cx);
}

fn a_queue_that_kept_a_lock_is_not_destroyed(cx: &Context) {
    ROGUE.begins(cx, |_| QUEUE.submit(&rogue::FORGETFUL).unwrap());
    // A checked build has faulted the partition already.
    let expected = [Error::Busy, Error::Stale][usize::from(emb::config::CHECKED)];
    assert_eq!(QUEUE.destroy(cx), Err(expected));
}

pub fn keep_the_lock(cx: &Context) {
    forget(common::LOCK.lock(cx, Forever));
}

fn a_deadlock_with_the_kernel_is_the_partitions_fault(cx: &Context) {
    static CHANGED: Condvar = Condvar::new();
    let other = common::OTHER.lock(cx, NoWait).unwrap();
    let mut guard = common::LOCK.lock(cx, NoWait).unwrap();
    ROGUE.begins(cx, |cx| {
        let _first = common::LOCK.lock(cx, Forever);
        drop(common::OTHER.lock(cx, Forever));
    });
    assert_eq!(CHANGED.wait(&mut guard, 2.millis()), Err(Error::OwnerDied));
    let kind = system::ROGUE.take_fault().map(|it| it.kind);
    assert_eq!(kind, Some(FaultKind::Deadlock));
    drop((guard, other));
    let again = common::LOCK.lock(cx, NoWait);
    assert!(!matches!(again, Err(LockError::Failed(_))));
}

fn a_restart_opens_a_whole_watchdog_window(cx: &Context) {
    static ALIVE: Watch = Watch::new(&rogue::MAIN, Duration::from_millis(30));
    static WATCHES: [&Watch; 1] = [&ALIVE];
    watchdog::start(&WATCHES, 2.millis(), || ()).unwrap();
    rest(cx, 20);
    // The first restart comes inside a window, and the second after a miss.
    for _ in 0..2 {
        system::ROGUE.restart(cx).unwrap();
        rest(cx, 25);
        assert!(system::ROGUE.is_running());
        rest(cx, 10);
        let kind = system::ROGUE.take_fault().map(|it| it.kind);
        assert_eq!(kind, Some(FaultKind::Watchdog));
    }
}

fn a_privileged_thread_that_is_late_stops_the_system(cx: &Context) {
    static ALIVE: Watch = Watch::new(&crate::SUPERVISOR, Duration::from_millis(5));
    static WATCHES: [&Watch; 1] = [&ALIVE];
    watchdog::start(&WATCHES, 2.millis(), || ()).unwrap();
    expect_the_system_to_stop(true);
    rest(cx, 10);
    expect_the_system_to_stop(false);
    panic!("the system went on");
}

fn its_timers_share_one_limit(cx: &Context) {
    ROGUE.does(cx, |_| {
        let (later, shortest) = (1.secs(), emb::config::SHORTEST_PERIOD_US.micros());
        TIMER.start_periodic(later, shortest).unwrap();
        TIMER.start_periodic(later, shortest).unwrap();
        let second = EAGER_TIMER.start_periodic(later, shortest * 2);
        assert_eq!(second, Err(Error::Invalid));
        DELAYED.schedule(&QUEUE, later).unwrap();
        TIMER.start_periodic(later, shortest * 2).unwrap();
        EAGER_TIMER.start_periodic(later, shortest * 2).unwrap();
    });
}

/// The allocator would follow links that the partition can write.
fn privileged_code_refuses_its_heap(_: &Context) {
    expect_the_system_to_stop(true);
    rogue::HEAP.available();
    expect_the_system_to_stop(false);
    panic!("the heap was used");
}

/// Non-secure threads are privileged from reset, but no memory is theirs.
fn leaving_the_secure_state_is_a_fault(cx: &Context) {
    ROGUE.begins(cx, |_| {
        // SAFETY: the core cannot fetch from there in that state, so it faults.
        unsafe { core::arch::asm!(".inst.n 0x4704 // bxns r0", in("r0") 0x100, options(noreturn)) }
    });
    assert!(system::ROGUE.take_fault().is_some());
    ROGUE.restarts(cx);
}
