//! The simulated link: the trace ring, and the host's end of it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MOST_WORDS: usize = 16 << 10;
const IDEAL_RING_BYTES: usize = 4096;

static WORDS: [AtomicU32; MOST_WORDS] = [const { AtomicU32::new(0) }; _];
static WRITE: AtomicU32 = AtomicU32::new(0);
static READ: AtomicU32 = AtomicU32::new(0);

struct Link {
    ring_bytes: usize,
    /// It empties the ring whenever the kernel releases its lock.
    ideal: bool,
    received: VecDeque<u8>,
}

thread_local! {
    static LINK: RefCell<Link> = const { RefCell::new(Link { ring_bytes: 0, ideal: false, received: VecDeque::new() }) };
}

pub(super) fn connect(ring_bytes: Option<usize>) {
    let words = ring_bytes.unwrap_or(IDEAL_RING_BYTES) / 4;
    WRITE.store(0, Relaxed);
    READ.store(0, Relaxed);
    LINK.set(Link {
        ring_bytes: words * 4,
        ideal: ring_bytes.is_none(),
        received: VecDeque::new(),
    });
    #[cfg(feature = "trace")]
    crate::trace::attach(
        (WORDS.get(..words))
            .and_then(|words| emb_trace_format::recorder::Ring::new(words, &WRITE, &READ))
            .expect("the ring has 288 bytes to 64 KiB"),
    );
}

pub(super) fn poll() {
    if WRITE.load(Relaxed) != READ.load(Relaxed) {
        LINK.with_borrow_mut(|link| link.receive(if link.ideal { usize::MAX } else { 0 }));
    }
}

pub(super) fn read(limit: usize) -> Vec<u8> {
    LINK.with_borrow_mut(|link| {
        link.receive(limit);
        let length = limit.min(link.received.len());
        link.received.drain(..length).collect()
    })
}

impl Link {
    fn receive(&mut self, mut limit: usize) {
        let (write, mut read) = (WRITE.load(Relaxed) as usize, READ.load(Relaxed) as usize);
        while read != write && limit > 0 && self.ring_bytes > 0 {
            let word = WORDS[read / 4].load(Relaxed).to_le_bytes();
            let bytes = &word[read % 4..][..limit.min(4 - read % 4)];
            self.received.extend(bytes);
            limit -= bytes.len();
            read = (read + bytes.len()) % self.ring_bytes;
        }
        READ.store(read as u32, Relaxed);
    }
}
