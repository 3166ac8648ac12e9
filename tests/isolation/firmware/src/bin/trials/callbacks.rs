//! A partition's handlers and callbacks, each of which asserts that it has no privilege.

use crate::harness::*;
use crate::outside::{KERNEL_ITEM, KERNEL_QUEUE, KERNEL_QUEUE_STACK, KERNEL_RUNS};
use crate::rogue::{DELAYED, EAGER_TIMER, ITEMS, QUEUE, RUNS, TIMER};

trials![
    a_critical_section_excludes_only_its_own_partition,
    handlers_and_callbacks_are_unprivileged,
    a_timer_never_calls_back_in_the_interrupt,
    an_item_never_leaves_its_partition,
    a_scribbled_work_item_harms_nothing,
    a_fault_in_a_handler,
];

fn handlers_and_callbacks_are_unprivileged(cx: &Context) {
    ROGUE.does(cx, |cx| {
        QUEUE.submit(&ITEMS[0]).unwrap();
        SYSTEM_QUEUE.submit(&ITEMS[1]).unwrap();
        DELAYED.schedule(&QUEUE, 1.millis()).unwrap();
        TIMER.start(1.millis()).unwrap();
        (rogue::HELPER.spawn(&rogue::HELPER_STACK, |_| assert!(!is_privileged()))).unwrap();
        rest(cx, 3);
    });
    assert_eq!(RUNS.load(Relaxed), 4);
    // Nor when privileged code asks.
    QUEUE.submit(&ITEMS[0]).unwrap();
    TIMER.start(1.millis()).unwrap();
    ROGUE.does(cx, |_| ());
    assert_eq!(RUNS.load(Relaxed), 6);
}

fn a_timer_never_calls_back_in_the_interrupt(cx: &Context) {
    ROGUE.does(cx, |_| EAGER_TIMER.start(1.millis()).unwrap());
    EAGER_TIMER.start(1.millis()).unwrap();
    ROGUE.does(cx, |_| ());
    assert_eq!(RUNS.load(Relaxed), 2);
}

fn an_item_never_leaves_its_partition(cx: &Context) {
    KERNEL_QUEUE.start(&KERNEL_QUEUE_STACK).unwrap();
    ROGUE.does(cx, |_| {
        let refused = [
            KERNEL_QUEUE.submit(&ITEMS[0]),
            DELAYED.schedule(&KERNEL_QUEUE, Duration::ZERO),
            QUEUE.submit(&KERNEL_ITEM),
        ];
        assert_eq!(refused, [Err(Error::Denied); _]);
        KERNEL_QUEUE.submit(&KERNEL_ITEM).unwrap();
    });
    assert_eq!(KERNEL_QUEUE.submit(&ITEMS[0]), Err(Error::Denied));
    assert_eq!((RUNS.load(Relaxed), KERNEL_RUNS.load(Relaxed)), (0, 1));
}

fn scribble<T>(object: &T) {
    for offset in (0..size_of::<T>() as u32).step_by(4) {
        // SAFETY: it is the partition's own memory, and only the kernel is asked about it again.
        unsafe { poke(address_of(object) + offset, address_of(&outside::WORD)) };
    }
}

fn a_scribbled_work_item_harms_nothing(cx: &Context) {
    ROGUE.does(cx, |cx| {
        rogue::UNITS.try_take().unwrap();
        for item in [&rogue::BLOCKER, &ITEMS[0], &ITEMS[1]] {
            QUEUE.submit(item).unwrap();
        }
        DELAYED.schedule(&QUEUE, 1.millis()).unwrap();
        TIMER.start(1.millis()).unwrap();
        scribble(&ITEMS);
        scribble(&DELAYED);
        scribble(&TIMER);
        scribble(&QUEUE);
        scribble(&rogue::UNITS);
        scribble(&rogue::MAIN);
        assert_eq!(QUEUE.length(), 2);
        rogue::UNITS.give().unwrap();
        rest(cx, 3);
        QUEUE.submit(&ITEMS[0]).unwrap();
    });
    assert_eq!(RUNS.load(Relaxed), 5);
}

fn a_fault_in_a_handler(cx: &Context) {
    let fault = ROGUE.faults(cx, FaultKind::Panic, |cx| {
        rogue::UNITS.destroy(cx).unwrap();
        QUEUE.submit(&rogue::BLOCKER).unwrap();
    });
    assert!(!core::ptr::eq(fault.thread, &rogue::MAIN));
    ROGUE.does(cx, |_| QUEUE.submit(&rogue::BLOCKER).unwrap());
    assert_eq!(rogue::BLOCKER.state(), WorkState::Idle);
}

fn a_critical_section_excludes_only_its_own_partition(cx: &Context) {
    ROGUE.does(cx, |cx| {
        let enter = |_: &Context| critical_section::with(|_| rogue::SEVEN.store(8, Relaxed));
        emb::trace::critical(|_| {
            rogue::HELPER.start(&rogue::HELPER_STACK, enter).unwrap();
            // The steady partition's periods pass meanwhile.
            critical_section::with(|_| emb_firmware::spin(5.millis()));
            assert_eq!(rogue::SEVEN.load(Relaxed), 7);
            assert_eq!(cx.thread().effective_priority(), rogue::HELPER.priority());
        });
        assert_eq!(rogue::SEVEN.load(Relaxed), 8);
    });
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| {
        critical_section::with(|_| _ = peek(0))
    });
    ROGUE.does(cx, |_| critical_section::with(|_| ()));
}
