//! A work queue's contents, of which any part may be unknown.

use std::collections::VecDeque;

use super::{Context, ItemIx, Known, Site};

/// A work queue.
///
/// The FIFO is a listed front, an unlisted middle and a listed back. After a gap all of it is
/// unlisted; submits list its back, and a restatement its front.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// The handler that has started and not returned.
    pub running: Known<Option<Running>>,
    /// The kernel's own figures for this boot, as of their last restatement.
    pub maxima: Known<Maxima>,
    listed: VecDeque<Submission>,
    unlisted: Known<u32>,
    front: usize,
}

/// An accepted submit that has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submission {
    /// What was submitted.
    pub item: ItemIx,
    /// When.
    pub time: Known<u64>,
    /// By whom.
    pub context: Context,
    /// Where.
    pub site: Site,
}

impl Submission {
    pub(super) fn restated(item: ItemIx, time: Known<u64>) -> Self {
        Self {
            item,
            time,
            context: Context::Unknown,
            site: Site::default(),
        }
    }
}

/// A handler in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Running {
    /// Whose handler it is.
    pub item: ItemIx,
    /// When it started.
    pub since: Known<u64>,
    /// The submit that will append it again.
    pub resubmitted: Option<Submission>,
}

/// What the kernel has measured itself, whatever the link dropped. A halt counts as time here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Maxima {
    /// The most items that were pending at once.
    pub length: u32,
    /// The worst submit-to-start latency.
    pub latency: u64,
    /// The longest that a handler took.
    pub duration: u64,
    /// Whose handler that was.
    pub longest: Option<ItemIx>,
}

/// The queue was known to hold something else than the trace now says.
pub(super) struct Contradiction;

impl Queue {
    /// How many items are pending. The running one is not.
    #[inline(always)]
    pub fn length(&self) -> Known<u32> {
        (self.unlisted).map(|unlisted| unlisted.saturating_add(self.listed.len() as u32))
    }

    /// The pending items that are known, in FIFO order.
    pub fn pending(&self) -> impl DoubleEndedIterator<Item = &Submission> + ExactSizeIterator {
        self.listed.iter()
    }

    /// How many more are pending than [`Self::pending`] lists, and how many listed ones come before them.
    #[inline(always)]
    pub fn unlisted(&self) -> (Known<u32>, usize) {
        (self.unlisted, self.front)
    }

    /// The item whose handler is known to be in progress.
    #[inline(always)]
    pub fn running_item(&self) -> Option<ItemIx> {
        self.running.flatten().map(|running| running.item)
    }

    pub(super) fn forget(&mut self) {
        self.running = None;
        self.forget_pending();
    }

    fn forget_pending(&mut self) {
        self.listed.clear();
        (self.unlisted, self.front) = (None, 0);
    }

    /// Nothing is pending or running.
    #[inline(always)]
    pub(super) fn idle(&mut self) -> Result<(), Contradiction> {
        let held = self.length().unwrap_or(self.listed.len() as u32);
        self.listed.clear();
        (self.running, self.unlisted, self.front) = (Some(None), Some(0), 0);
        if held == 0 {
            Ok(())
        } else {
            Err(Contradiction)
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, submission: Submission) {
        // No item is pending twice, so only a false trace can grow past the number of items.
        if self.listed.len() > usize::from(u16::MAX) {
            self.forget_pending();
        }
        self.listed.push_back(submission);
    }

    /// `item` has left the head of the queue. Returns its submit, if that was listed.
    #[inline(always)]
    pub(super) fn pop(&mut self, item: ItemIx) -> Result<Option<Submission>, Contradiction> {
        if self.listed.front().is_some_and(|head| head.item == item) {
            match self.front {
                0 => self.unlisted = Some(0),
                _ => self.front -= 1,
            }
            return Ok(self.listed.pop_front());
        }
        if self.front > 0 || self.unlisted == Some(0) {
            self.forget_pending();
            return Err(Contradiction);
        }
        self.unlisted = self.unlisted.map(|unlisted| unlisted - 1);
        Ok(None)
    }

    /// Takes `item` out, and tells whether it was listed.
    pub(super) fn remove(&mut self, item: ItemIx) -> bool {
        let position = self.listed.iter().rposition(|entry| entry.item == item);
        if let Some(position) = position {
            self.listed.remove(position);
            self.front -= usize::from(position < self.front);
        }
        position.is_some()
    }

    /// An unlisted item has left some queue.
    pub(super) fn doubt_unlisted(&mut self) {
        self.unlisted = self.unlisted.filter(|&unlisted| unlisted == 0);
    }

    pub(super) fn restate_length(&mut self, length: u32) -> Result<(), Contradiction> {
        let unlisted = length.checked_sub(self.listed.len() as u32);
        if unlisted.is_some() && self.length().is_none_or(|known| known == length) {
            self.unlisted = unlisted;
            return Ok(());
        }
        self.forget_pending();
        self.unlisted = Some(length);
        Err(Contradiction)
    }

    /// `submission` is at `position`, and all before it have just been restated.
    pub(super) fn restate_item(
        &mut self,
        position: usize,
        submission: Submission,
    ) -> Result<(), Contradiction> {
        if position == self.front
            && let Some(unlisted @ 1..) = self.unlisted
        {
            self.listed.insert(position, submission);
            (self.unlisted, self.front) = (Some(unlisted - 1), position + 1);
            return Ok(());
        }
        match self.listed.get_mut(position) {
            Some(known) if known.item == submission.item => {
                known.time = known.time.or(submission.time);
                Ok(())
            }
            _ => {
                self.forget_pending();
                Err(Contradiction)
            }
        }
    }
}
