//! Time used in a sliding window, which moves a slot at a time.

use core::cell::Cell;

pub(super) const SLOTS: usize = 10;

pub(crate) struct Tally {
    /// The present slot has no place here: it is what the total has besides.
    earlier: [Cell<u32>; SLOTS - 1],
    pub(crate) total: Cell<u32>,
}

impl Tally {
    const fn new() -> Self {
        Self {
            earlier: [const { Cell::new(0) }; _],
            total: Cell::new(0),
        }
    }

    #[inline(always)]
    fn add(&self, spent: u32) {
        self.total.update(|total| total.saturating_add(spent));
    }

    /// Ends the present slot, and drops the oldest.
    fn shift(&self) {
        let present = self.total.get() - self.earlier.iter().map(Cell::get).sum::<u32>();
        let oldest = (self.earlier.iter()).fold(present, |later, slot| slot.replace(later));
        self.total.update(|total| total - oldest);
    }

    fn clear(&self) {
        self.earlier.iter().for_each(|slot| slot.set(0));
        self.total.set(0);
    }
}

/// The present slot and the nine before it. The alarm ends each charge at its slot's end.
pub(crate) struct Window {
    pub(crate) length: Cell<u64>,
    slot_length: Cell<u32>,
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
    pub(super) fn charge(&self, spent: u32, is_critical: bool) {
        self.used.add(spent);
        if is_critical {
            self.critical.add(spent);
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
        if now >= self.slot_end.get() + self.length.get() - slot_length {
            self.used.clear();
            self.critical.clear();
            self.slot_end.set(now + slot_length);
        }
        while now >= self.slot_end.get() {
            self.used.shift();
            self.critical.shift();
            self.slot_end.update(|end| end + slot_length);
        }
    }
}
