//! The arithmetic of a sporadic server.
//!
//! The capacity is always split between what is left and a few refills. A refill stands for a slice
//! that was used without a break, and is due one period after that slice began. Time that was used
//! in pieces, around interrupts or in merged slices, counts as one slice which ends where the last
//! piece did. That only moves use later, so no window of one period holds more than the capacity.

use core::cell::Cell;

use crate::config::BUDGET_REFILLS;

pub(crate) struct Refill {
    /// Never, in a place that is not in use.
    pub(crate) at: Cell<u64>,
    amount: Cell<u32>,
}

pub(crate) struct Server {
    pub(crate) capacity: Cell<u32>,
    pub(crate) period: Cell<u64>,
    pub(crate) left: Cell<u32>,
    /// What was used with nothing left. Refills pay it off first.
    debt: Cell<u64>,
    /// Earliest first.
    pub(crate) refills: [Refill; BUDGET_REFILLS],
    length: Cell<u8>,
    /// The last refill's slice has not ended.
    open: Cell<bool>,
}

impl Server {
    pub(super) const fn new() -> Self {
        Self {
            capacity: Cell::new(0),
            period: Cell::new(0),
            left: Cell::new(0),
            debt: Cell::new(0),
            refills: [const {
                Refill {
                    at: Cell::new(u64::MAX),
                    amount: Cell::new(0),
                }
            }; _],
            length: Cell::new(0),
            open: Cell::new(false),
        }
    }

    pub(super) fn fill(&self, capacity: u32, period: u64) {
        self.capacity.set(capacity);
        self.left.set(capacity);
        self.period.set(period);
    }

    #[inline(always)]
    pub(super) fn next_refill(&self) -> u64 {
        self.refills[0].at.get()
    }

    /// What has been used, and has not come back.
    pub(super) fn consumed(&self) -> u64 {
        u64::from(self.capacity.get() - self.left.get()) + self.debt.get()
    }

    pub(super) fn forgive(&self) {
        self.debt.set(0);
    }

    /// The next charge begins a new slice.
    #[inline(always)]
    pub(super) fn end_slice(&self) {
        self.open.set(false);
    }

    /// Takes `spent`, which was used up to `now`.
    #[inline(always)]
    pub(super) fn charge(&self, now: u64, spent: u32) {
        self.collect(now);
        if spent < self.left.get() {
            self.left.update(|left| left - spent);
            return self.schedule(now - u64::from(spent), spent);
        }
        self.overdraw(now, spent);
    }

    #[cold]
    fn overdraw(&self, now: u64, spent: u32) {
        let left = self.left.take();
        self.debt.update(|debt| debt + u64::from(spent - left));
        self.schedule(now - u64::from(spent), left);
        self.collect(now);
    }

    /// Takes in the refills that are due.
    #[inline(always)]
    pub(super) fn collect(&self, now: u64) {
        if self.next_refill() <= now {
            core::hint::cold_path();
            self.collect_due(now);
        }
    }

    #[inline(never)]
    fn collect_due(&self, now: u64) {
        while self.next_refill() <= now {
            self.left.update(|left| left + self.refills[0].amount.get());
            for [earlier, later] in self.refills.array_windows() {
                earlier.at.set(later.at.replace(u64::MAX));
                earlier.amount.set(later.amount.take());
            }
            self.length.update(|length| length - 1);
        }
        // Paying counts as using, or each period could be overdrawn anew.
        let paid = self.debt.get().min(self.left.get().into()) as u32;
        if paid != 0 {
            self.debt.update(|debt| debt - u64::from(paid));
            self.left.update(|left| left - paid);
            self.end_slice();
            self.schedule(now, paid);
        }
    }

    /// Makes `amount`, whose use began at `start`, come back.
    #[inline(always)]
    fn schedule(&self, start: u64, amount: u32) {
        if amount == 0 {
            return;
        }
        let (length, at) = (usize::from(self.length.get()), start + self.period.get());
        let merges = self.open.replace(true) || length == BUDGET_REFILLS;
        if merges && let Some(last) = self.refills.get(length.wrapping_sub(1)) {
            last.at
                .set(last.at.get().max(at - u64::from(last.amount.get())));
            last.amount.update(|before| before + amount);
        } else if let Some(free) = self.refills.get(length) {
            free.at.set(at);
            free.amount.set(amount);
            self.length.update(|length| length + 1);
        }
    }

    #[cfg(any(not(target_os = "none"), emb_isolated))]
    pub(super) fn assert_invariants(&self) {
        let owed: u32 = self.refills.iter().map(|it| it.amount.get()).sum();
        assert!(
            self.left.get() + owed == self.capacity.get(),
            "a budget has gained or lost time"
        );
        assert!(
            self.debt.get() == 0 || self.left.get() == 0,
            "a budget in debt has time left"
        );
        assert!(
            self.refills.is_sorted_by_key(|it| it.at.get()),
            "a budget's refills are out of order"
        );
    }
}
