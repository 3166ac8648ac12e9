//! Pools, arenas and the heap.

use emb::Arena;

use crate::fixture::*;

cases![
    a_pool_lends_each_block_once,
    a_block_moves_without_a_copy,
    a_freed_block_goes_straight_to_the_waiter,
    an_arena_aligns_fills_and_resets,
    #[cfg(target_has_atomic = "32")]
    the_heap_merges_what_is_freed,
];

fn a_pool_lends_each_block_once(_: &Context) {
    for _ in 0..3 {
        let (mut first, mut second) = (POOL.try_allocate().unwrap(), POOL.try_allocate().unwrap());
        (*first, *second) = (1, 2);
        assert_eq!(
            (*first, POOL.available(), POOL.try_allocate().err()),
            (1, 0, Some(Error::Timeout))
        );
        drop(first);
        assert_eq!((*POOL.try_allocate().unwrap(), *second), (1, 2));
    }
    assert_eq!(POOL.available(), 2);
}

fn a_block_moves_without_a_copy(cx: &Context) {
    spawn(&A, 2, |cx| {
        let block = BLOCKS.receive(cx, Forever).unwrap();
        assert_eq!(*block, core::ptr::from_ref(&*block).addr() as u32);
        BLOCKS.try_send(block).unwrap();
    });
    let mut block = POOL.allocate(cx, Forever).unwrap();
    *block = core::ptr::from_ref(&*block).addr() as u32;
    BLOCKS.send(cx, block, Forever).unwrap();
    assert_eq!(POOL.available(), 1);
    interrupt(|| drop(BLOCKS.try_receive().unwrap()));
    assert_eq!(POOL.available(), 2);
}

fn a_freed_block_goes_straight_to_the_waiter(cx: &Context) {
    let (mut first, _second) = (POOL.try_allocate().unwrap(), POOL.try_allocate().unwrap());
    *first = 6;
    spawn(&A, 2, |cx| {
        assert_eq!(*POOL.allocate(cx, Forever).unwrap(), 6);
        sign(cx);
    });
    let lock = cx.lock_scheduler().unwrap();
    drop(first);
    assert!(POOL.try_allocate().is_err());
    drop(lock);
    noted("a");
}

pub static ARENA: Arena<24> = Arena::new();

fn an_arena_aligns_fills_and_resets(_: &Context) {
    for _ in 0..2 {
        let (byte, mut long) = (ARENA.allocate(1u8).unwrap(), ARENA.allocate(2u64).unwrap());
        *long = u64::MAX;
        assert!(core::ptr::from_ref(&*long).is_aligned());
        assert_eq!((*byte, ARENA.available()), (1, 8));
        assert_eq!(ARENA.allocate([0u8; 9]).err(), Some(Error::OutOfMemory));
        assert_eq!(
            (*ARENA.allocate([3u8; 8]).unwrap(), *long),
            ([3; 8], u64::MAX)
        );
        drop(byte);
        assert_eq!(ARENA.reset(), Err(Error::Busy));
        drop(long);
        assert_eq!((ARENA.reset(), ARENA.available()), (Ok(()), 24));
    }
}

#[cfg(target_has_atomic = "32")]
pub static HEAP: emb::Heap<2048> = emb::Heap::new();

/// The smallest machine has no RAM left for it.
#[cfg(target_has_atomic = "32")]
#[allow(unsafe_code)]
fn the_heap_merges_what_is_freed(_: &Context) {
    use core::alloc::{GlobalAlloc, Layout};
    let (heap, small, large) = (
        &HEAP,
        Layout::new::<[u64; 40]>(),
        Layout::new::<[u64; 200]>(),
    );
    // SAFETY: no layout is empty, and each block is used within its size and freed once.
    unsafe {
        let blocks = [(); 4].map(|()| heap.alloc(small));
        (0..4).for_each(|index| blocks[index].write_bytes(index as u8, small.size()));
        assert_eq!(
            (HEAP.available(), heap.alloc(large).is_null()),
            (2048 - 4 * 320, true)
        );
        for index in [1, 3, 0, 2] {
            assert_eq!(blocks[index].cast::<[u8; 320]>().read(), [index as u8; 320]);
            heap.dealloc(blocks[index], small);
        }
        assert!(!heap.alloc(large).is_null());
    }
}
