//! Handles, rights and pointers at the boundary.

use core::mem::transmute;
use core::slice;

use crate::harness::*;
use crate::outside::{BYTES, OPEN, PRIVATE, SEEN};
use crate::{SUPERVISOR, bulletin, system};

trials![
    wrong_handle,
    wrong_type,
    missing_right,
    a_denial_with_no_error_to_return_is_a_fault,
    notify_without_right,
    binding_needs_both_rights,
    notify_kernel_bit_cross_partition,
    bad_pointer,
    a_foreign_stack_or_thread,
    no_such_call,
    rights_only_shrink,
    stale_handles,
    priority_is_capped,
    the_scheduler_lock_is_a_grant,
    supervision_is_privileged,
    ceilings_follow_from_the_users,
];

const DENIED: emb::Result = Err(Error::Denied);
const INVALID: emb::Result = Err(Error::Invalid);
const STALE: emb::Result = Err(Error::Stale);

/// A reference that is only ever passed to the kernel.
fn forged<T>(address: u32) -> &'static T {
    // SAFETY: a partition's call hands the address to the kernel, and does not follow it.
    unsafe { &*core::hint::black_box(address as *const T) }
}

fn wrong_handle(cx: &Context) {
    ROGUE.does(cx, |_| {
        let inside = forged(address_of(&rogue::UNITS) + 8);
        for handle in [
            &peer::SECRET,
            &PRIVATE,
            &rogue::UNDECLARED,
            inside,
            forged(8),
        ] {
            assert_eq!((handle.give(), handle.try_take()), (DENIED, DENIED));
        }
    });
    assert_eq!((peer::SECRET.count(), PRIVATE.count()), (1, 1));
}

fn wrong_type(cx: &Context) {
    ROGUE.does(cx, |_| {
        let units = address_of(&rogue::UNITS);
        assert_eq!(forged::<Thread>(units).notify(X), INVALID);
        assert_eq!(rogue::QUEUE.submit(forged(units)), INVALID);
        assert_eq!(forged::<emb::EventFlags>(units).set(1), INVALID);
        assert_eq!(
            forged::<Semaphore>(address_of(&rogue::MAIN)).give(),
            INVALID
        );
        assert_eq!(
            forged::<Semaphore>(address_of(&rogue::OWN_LOCK)).give(),
            INVALID
        );
        assert_eq!(rogue::UNITS.count(), 1);
    });
}

fn missing_right(cx: &Context) {
    ROGUE.does(cx, |cx| {
        let refused = [
            SEEN.give(),
            SEEN.try_take(),
            SEEN.take(cx, Forever),
            SEEN.bind(&rogue::MAIN, X),
            SEEN.destroy(cx),
            OPEN.destroy(cx),
            peer::UNITS.try_take(),
            peer::MAIN.suspend(cx),
            peer::MAIN.cancel(),
            peer::MAIN.set_priority(Priority::new(1)),
            peer::QUEUE.submit(&peer::ITEM),
        ];
        assert_eq!(refused, [DENIED; _]);
        assert_eq!((SEEN.count(), peer::UNITS.give()), (1, Ok(())));
    });
    PEER.does(cx, |_| assert_eq!(peer::UNITS.count(), 1));
}

fn a_denial_with_no_error_to_return_is_a_fault(cx: &Context) {
    let fault = ROGUE.faults(cx, FaultKind::DeniedCall, |_| _ = PRIVATE.count());
    assert_eq!(fault.location, Some((file!(), line!() - 1)));
    ROGUE.faults(cx, FaultKind::DeniedCall, |_| _ = peer::ITEM.cancel());
}

fn notify_without_right(cx: &Context) {
    ROGUE.does(cx, |_| {
        assert_eq!(peer::HELPER.notify(X), DENIED);
        assert_eq!(crate::steady::MAIN.notify(X), DENIED);
        assert_eq!(peer::MAIN.notify(X), Ok(()));
    });
    assert_eq!(peer::HELPER.sets_received(), 0);
    PEER.does(cx, |cx| assert_eq!(cx.pending(), X));
}

fn binding_needs_both_rights(cx: &Context) {
    ROGUE.does(cx, |_| {
        assert_eq!(peer::UNITS.bind(&rogue::MAIN, X), DENIED);
        assert_eq!(OPEN.bind(&peer::HELPER, X), DENIED);
        assert_eq!(OPEN.bind(&peer::MAIN, X), Ok(()));
        OPEN.give().unwrap();
    });
    PEER.does(cx, |cx| assert_eq!(cx.pending(), X));
}

fn notify_kernel_bit_cross_partition(cx: &Context) {
    /// It is misuse, which a checked build makes the partition's fault.
    fn refused(cx: &Context, deed: fn(&Context)) {
        if emb::config::CHECKED {
            ROGUE.faults(cx, FaultKind::ApiArgument, deed);
        } else {
            ROGUE.does(cx, deed);
        }
    }
    refused(cx, |_| {
        assert_eq!(SUPERVISOR.notify(Bits::K_FAULT), INVALID)
    });
    refused(cx, |_| {
        assert_eq!(SUPERVISOR.notify(X | Bits::K_BUDGET), INVALID)
    });
    refused(cx, |_| assert_eq!(peer::MAIN.notify(Bits::K_WORK), INVALID));
    refused(cx, |_| {
        assert_eq!(peer::MAIN.notify(Bits::K_WAKER), INVALID)
    });
    refused(cx, |_| {
        assert_eq!(OPEN.bind(&SUPERVISOR, Bits::K_FAULT), INVALID)
    });
    // A waker's data is its thread.
    ROGUE.faults(cx, FaultKind::DeniedCall, |cx| {
        let forge = core::future::poll_fn(|task| {
            let thread = core::ptr::from_ref(&peer::MAIN).cast();
            // SAFETY: it is a thread, as in any of the kernel's wakers.
            unsafe { core::task::Waker::new(thread, task.waker().vtable()) }.wake();
            core::task::Poll::Ready(())
        });
        _ = cx.block_on(forge, Forever);
    });
    assert_eq!(cx.pending(), Bits::NONE);
    PEER.does(cx, |cx| assert_eq!(cx.pending(), Bits::NONE));
}

fn bad_pointer(cx: &Context) {
    fn bytes(address: u32, length: usize) -> &'static mut [u8] {
        let (start, length) = core::hint::black_box((address as *mut u8, length));
        // SAFETY: as in `forged`.
        unsafe { slice::from_raw_parts_mut(start, length) }
    }
    BYTES.try_write(b"data").unwrap();
    ROGUE.does(cx, |_| {
        let (own, news) = (address_of(&rogue::SEVEN), address_of(&bulletin::NEWS));
        let foreign = [
            (address_of(&peer::WORD), 4),
            (address_of(&outside::WORD), 4),
            (own, 1 << 20),
            (own, isize::MAX as usize),
            (news + 28, 8),
            (0xffff_fffc, 4),
            (0xe000_ed94, 4),
        ];
        for (address, length) in foreign {
            assert_eq!(BYTES.try_write(bytes(address, length)), Err(Error::Invalid));
            assert_eq!(BYTES.try_read(bytes(address, length)), Err(Error::Invalid));
        }
        for read_only in [news, b"constant".as_ptr() as u32] {
            assert_eq!(BYTES.try_read(bytes(read_only, 4)), Err(Error::Invalid));
            assert_eq!(BYTES.try_write(bytes(read_only, 4)), Ok(4));
        }
    });
    let mut all = [0; 16];
    assert_eq!(BYTES.try_read(&mut all), Ok(12));
    assert_eq!(&all[..12], b"data\x0b\0\0\0cons");
}

fn a_foreign_stack_or_thread(cx: &Context) {
    ROGUE.does(cx, |_| {
        let never = |_: &Context| unreachable!();
        // SAFETY: as in `forged`.
        let stretched: &Stack<{ 1 << 20 }> = unsafe { transmute(&rogue::HELPER_STACK) };
        let refused = [
            rogue::HELPER.start(&peer::HELPER_STACK, never),
            rogue::HELPER.start(&outside::KERNEL_QUEUE_STACK, never),
            rogue::HELPER.start(stretched, never),
            peer::HELPER.start(&rogue::HELPER_STACK, never),
            outside::KERNEL_QUEUE.start(&rogue::HELPER_STACK),
        ];
        assert!(
            refused.iter().all(|&it| it == DENIED || it == INVALID),
            "{refused:?}"
        );
    });
    for thread in [&rogue::HELPER, &peer::HELPER] {
        assert_eq!(thread.lifecycle(), Lifecycle::Unstarted);
    }
}

fn no_such_call(cx: &Context) {
    static POINTER: fn() = || outside::WORD.store(0, Relaxed);
    ROGUE.does(cx, |_| {
        let core::ops::Range { start, end } = emb_isolation_firmware::call_table();
        for entry in [0, address_of(&POINTER), start - 4, start + 2, end] {
            let mut words = [entry, 0, 0, 0, 0, 0, 0, 0];
            partition::testing::trap(&mut words);
            assert_eq!(words[0], Error::Invalid as u32 + 1);
        }
    });
}

fn rights_only_shrink(cx: &Context) {
    fn only_gives(_: &Context) {
        assert_eq!((OPEN.give(), OPEN.try_take()), (Ok(()), DENIED));
    }
    ROGUE.does(cx, |_| partition::restrict(&OPEN, Rights::SEND).unwrap());
    ROGUE.does(cx, only_gives);
    ROGUE.does(cx, |_| _ = partition::restrict(&OPEN, Rights::ALL));
    ROGUE.does(cx, |_| _ = partition::renew(&OPEN));
    _ = system::ROGUE.restrict(&OPEN, Rights::ALL);
    ROGUE.does(cx, only_gives);
    PEER.does(cx, |_| OPEN.try_take().unwrap());

    // A restart gives what the description does, and no more.
    ROGUE.restarts(cx);
    ROGUE.does(cx, |cx| {
        assert_eq!((OPEN.try_take(), OPEN.destroy(cx)), (Ok(()), DENIED))
    });

    // What the supervisor takes away stays so.
    system::ROGUE.restrict(&OPEN, Rights::SEND).unwrap();
    ROGUE.does(cx, only_gives);
    ROGUE.restarts(cx);
    ROGUE.does(cx, only_gives);
}

fn stale_handles(cx: &Context) {
    PEER.does(cx, |_| rogue::UNITS.give().unwrap());
    ROGUE.restarts(cx);
    PEER.does(cx, |_| {
        assert_eq!((rogue::UNITS.give(), rogue::MAIN.notify(X)), (STALE, STALE));
        partition::renew(&rogue::UNITS).unwrap();
        assert_eq!((rogue::UNITS.count(), rogue::MAIN.notify(X)), (1, STALE));
        assert_eq!(partition::renew(&PRIVATE), DENIED);
    });
    ROGUE.restarts(cx);
    PEER.does(cx, |_| assert_eq!(rogue::UNITS.give(), STALE));
    // A partition starts with handles that are current.
    PEER.restarts(cx);
    PEER.does(cx, |_| rogue::MAIN.notify(X).unwrap());
}

fn priority_is_capped(cx: &Context) {
    ROGUE.does(cx, |_| {
        assert_eq!(rogue::MAIN.set_priority(Priority::new(7)), DENIED);
        assert_eq!(rogue::MAIN.set_priority(Priority::new(6)), Ok(()));
    });
    // With none declared, the limit is that of its most urgent thread.
    VITAL.does(cx, |cx| {
        assert_eq!(cx.thread().set_priority(Priority::new(3)), DENIED)
    });
}

fn the_scheduler_lock_is_a_grant(cx: &Context) {
    ROGUE.does(cx, |cx| assert_eq!(cx.lock_scheduler().map(drop), DENIED));
    PEER.does(cx, |cx| drop(cx.lock_scheduler().unwrap()));
}

fn supervision_is_privileged(cx: &Context) {
    let generation = system::PEER.generation();
    ROGUE.begins(cx, |cx| assert_eq!(system::PEER.restart(cx), DENIED));
    assert!(system::PEER.is_running() && system::PEER.generation() == generation);
    assert_eq!(
        system::ROGUE.take_fault().map(|it| it.kind),
        Some(FaultKind::MemoryAccess)
    );
}

fn ceilings_follow_from_the_users(cx: &Context) {
    ROGUE.does(cx, |cx| {
        let guard = common::CAPPED.lock(cx, Forever).unwrap();
        // That of the peer's queue.
        assert_eq!(rogue::MAIN.effective_priority(), Priority::new(6));
        drop(guard);
        let _guard = common::LOCK.lock(cx, Forever).unwrap();
        assert_eq!(rogue::MAIN.effective_priority(), Priority::new(3));
    });
}
