//! Time used in a sliding window, which moves a slot at a time.

use core::cell::Cell;

pub(super) const SLOTS: usize = 10;

pub(crate) struct Tally {
    slots: [Cell<u32>; SLOTS],
    pub(crate) total: Cell<u64>,
}

impl Tally {
    const fn new() -> Self {
        Self {
            slots: [const { Cell::new(0) }; _],
            total: Cell::new(0),
        }
    }

    #[inline(always)]
    fn add(&self, slot: usize, spent: u64) {
        let slot = &self.slots[slot % SLOTS];
        let added = spent.min((u32::MAX - slot.get()).into());
        slot.update(|before| before + added as u32);
        self.total.update(|total| total + added);
    }

    fn clear(&self, slot: usize) {
        let dropped = self.slots[slot % SLOTS].take();
        self.total.update(|total| total - u64::from(dropped));
    }
}

/// The present slot and the nine before it. The alarm ends each charge at its slot's end.
pub(crate) struct Window {
    pub(crate) length: Cell<u64>,
    slot_length: Cell<u32>,
    slot: Cell<usize>,
    pub(super) slot_end: Cell<u64>,
    pub(crate) used: Tally,
    /// The part of that which critical threads used while the others were throttled.
    pub(super) critical: Tally,
}

impl Window {
    pub(super) const fn new() -> Self {
        Self {
            length: Cell::new(0),
            slot_length: Cell::new(0),
            slot: Cell::new(0),
            slot_end: Cell::new(0),
            used: Tally::new(),
            critical: Tally::new(),
        }
    }

    pub(super) fn open(&self, slot_length: u32, now: u64) {
        self.slot_length.set(slot_length);
        self.length.set(u64::from(slot_length) * SLOTS as u64);
        self.slot_end.set(now + u64::from(slot_length));
    }

    #[inline(always)]
    pub(super) fn charge(&self, spent: u64, is_critical: bool) {
        self.used.add(self.slot.get(), spent);
        if is_critical {
            self.critical.add(self.slot.get(), spent);
        }
    }

    #[inline(always)]
    pub(super) fn slide(&self, now: u64) {
        if now >= self.slot_end.get() {
            self.drop_slots(now);
        }
    }

    #[cold]
    fn drop_slots(&self, now: u64) {
        let slot_length = u64::from(self.slot_length.get());
        for _ in 0..SLOTS {
            self.slot.update(|slot| (slot + 1) % SLOTS);
            self.used.clear(self.slot.get());
            self.critical.clear(self.slot.get());
            self.slot_end.update(|end| end + slot_length);
            if now < self.slot_end.get() {
                return;
            }
        }
        self.slot_end.set(now + slot_length);
    }
}
