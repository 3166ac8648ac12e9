//! Notification bits: any context sets them, and only their thread waits for them.
#![allow(
    clippy::unnecessary_cast,
    clippy::useless_conversion,
    reason = "the width of the word is configured"
)]

use core::cell::Cell;

use emb_kernel_macros::gate;
use emb_trace_format::{BitMask, Event, SetOutcome, WaitMode, WaitReason};

use crate::config::BitWord;
use crate::lock::{Locked, locked, masked};
use crate::object::Object;
use crate::time::{Instant, Timeout};
use crate::trace::{self, Site, Traced};
use crate::wait::{self, Wait};
use crate::{Bits, Context, Result, Thread, fault};

#[repr(C)]
pub(crate) struct Notifications {
    pub(crate) pending: Cell<BitWord>,
    /// Zero unless the thread is blocked for bits. All ones once it has terminated, so that a set
    /// notices without a test of its own.
    pub(crate) awaited: Cell<BitWord>,
    /// None once the thread has terminated.
    pub(crate) mode: Cell<Option<WaitMode>>,
    pub(crate) sets: Cell<u32>,
    #[cfg(feature = "trace")]
    pub(crate) setters: trace::Setters,
}

impl Notifications {
    pub(crate) const fn new() -> Self {
        Self {
            pending: Cell::new(0),
            awaited: Cell::new(0),
            mode: Cell::new(Some(WaitMode::AnyClear)),
            sets: Cell::new(0),
            #[cfg(feature = "trace")]
            setters: trace::Setters::new(),
        }
    }

    pub(crate) fn stop_waiting(&self) {
        self.awaited.set(0);
    }

    pub(crate) fn close(&self) {
        self.pending.set(0);
        self.awaited.set(BitWord::MAX);
        self.mode.set(None);
    }

    pub(crate) fn reopen(&self) {
        self.awaited.set(0);
        self.mode.set(Some(WaitMode::AnyClear));
    }

    /// What a wait for `mask` gets from `pending`, which is stored less what the wait clears.
    #[inline(always)]
    fn consume(&self, pending: u32, mask: u32, mode: WaitMode) -> u32 {
        let got = mode.satisfied(pending, mask);
        self.pending.set(if mode.clears() {
            pending & !got
        } else {
            pending
        } as BitWord);
        got
    }
}

impl Thread {
    /// Sets `bits`, and wakes the thread if they satisfy its wait. Any context may call this.
    /// Bits for a thread that has terminated are dropped.
    ///
    /// # Errors
    /// One of the kernel's bits is misuse: [`Error::Invalid`](crate::Error::Invalid).
    #[gate(self = NOTIFY)]
    #[inline]
    #[track_caller]
    pub fn notify(&'static self, bits: Bits) -> Result {
        if !Bits::APPLICATION.contains(bits) {
            return Err(fault::bad_argument(Site::caller()));
        }
        cfg_select! {
            emb_isolated => self.set_bits(bits.mask(), Site::caller()),
            _ => self.set_checked_bits(bits.mask()),
        }
        Ok(())
    }

    /// Apart from the check, which is inlined and so costs nothing for constant bits.
    #[cfg(not(emb_isolated))]
    #[track_caller]
    fn set_checked_bits(&'static self, bits: u32) {
        self.set_bits(bits, Site::caller());
    }

    #[inline(always)]
    pub(crate) fn set_bits(&'static self, bits: u32, site: Site) {
        locked(|lock| self.set_traced(lock, bits, site));
    }

    #[inline(always)]
    pub(crate) fn set_traced(&'static self, lock: Locked<'_>, bits: u32, site: Site) {
        let outcome = self.deliver(lock, bits, None, site);
        trace::record(lock, || Event::NotifySet {
            target: self.id(lock),
            bits: BitMask(bits),
            site: site.id(lock),
            outcome,
        });
    }

    /// Sets `bits`, directly or `via` a bound object. The caller traces it.
    #[inline(always)]
    pub(crate) fn deliver(
        &'static self,
        lock: Locked<'_>,
        bits: u32,
        via: Option<&'static Object>,
        site: Site,
    ) -> SetOutcome {
        let own = &self.state(lock).notifications;
        own.sets.update(|sets| sets.wrapping_add(1));
        let (pending, awaited) = (
            u32::from(own.pending.get()) | bits,
            u32::from(own.awaited.get()),
        );
        let got = match own.mode.get() {
            _ if pending & awaited == 0 => own.consume(pending, 0, WaitMode::Any),
            Some(WaitMode::AnyClear) => own.consume(pending, awaited, WaitMode::AnyClear),
            mode => {
                core::hint::cold_path();
                let Some(mode) = mode else {
                    return SetOutcome::Dropped;
                };
                own.consume(pending, awaited, mode)
            }
        };
        trace::remember_setter(lock, self, bits & u32::from(own.pending.get()), via, site);
        if got == 0 {
            return SetOutcome::Pending;
        }
        own.stop_waiting();
        self.unblock(lock, got as usize);
        SetOutcome::Woke
    }

    /// How many sets the thread has received, direct or through bindings. The count wraps.
    #[gate(self = INSPECT)]
    pub fn sets_received(&'static self) -> u32 {
        masked(|lock| self.state(lock).notifications.sets.get())
    }
}

struct BitWait {
    mask: u32,
    mode: WaitMode,
}

impl BitWait {
    #[inline(always)]
    fn trace(&self, lock: Locked<'_>, got: u32, site: Site) {
        trace::record(lock, || Event::NotifyWait {
            got: BitMask(got),
            mask: BitMask(self.mask),
            site: site.id(lock),
            mode: self.mode,
        });
    }
}

impl Wait for BitWait {
    type Output = Bits;

    #[inline(always)]
    fn attempt(
        &mut self,
        lock: Locked<'_>,
        thread: &'static Thread,
        site: Site,
    ) -> Option<Result<Bits>> {
        let own = &thread.state(lock).notifications;
        let pending = own.pending.get().into();
        if self.mode.satisfied(pending, self.mask) == 0 {
            return None;
        }
        let got = own.consume(pending, self.mask, self.mode);
        self.trace(lock, got, site);
        Some(Ok(Bits::from_mask(got)))
    }

    fn miss(&mut self, lock: Locked<'_>, site: Site) {
        self.trace(lock, 0, site);
    }

    #[inline(always)]
    fn block(&mut self, lock: Locked<'_>, thread: &'static Thread, site: Site) {
        let own = &thread.state(lock).notifications;
        own.awaited.set(self.mask as BitWord);
        own.mode.set(Some(self.mode));
        let next = thread.block(lock, WaitReason::Notify);
        trace::record_with_switch(lock, next, |next| Event::NotifyBlock {
            next,
            mask: BitMask(self.mask),
            site: site.id(lock),
            mode: self.mode,
        });
    }

    #[inline(always)]
    fn handed(&mut self, got: usize) -> Bits {
        Bits::from_mask(got as u32)
    }
}

impl Context {
    /// Waits for any bit of `mask`, then clears and returns those of `mask` that are set.
    #[inline(always)]
    #[track_caller]
    pub fn wait_any(&self, mask: Bits, timeout: impl Into<Timeout>) -> Result<Bits> {
        self.wait(mask, WaitMode::AnyClear, timeout)
    }

    /// Waits for every bit of `mask`, then clears and returns them.
    #[inline(always)]
    #[track_caller]
    pub fn wait_all(&self, mask: Bits, timeout: impl Into<Timeout>) -> Result<Bits> {
        self.wait(mask, WaitMode::AllClear, timeout)
    }

    /// Waits for the bits of `mask` as `mode` says, and returns those of them that were set.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout), which leaves the bits alone. An empty mask is misuse,
    /// and so is a timeout other than `NoWait` under the scheduler lock.
    #[gate]
    #[inline(always)]
    #[track_caller]
    pub fn wait(&self, mask: Bits, mode: WaitMode, timeout: impl Into<Timeout>) -> Result<Bits> {
        let (mask, site) = (mask.mask(), Site::caller());
        if mask == 0 || mask > BitWord::MAX.into() {
            return Err(fault::bad_argument(site));
        }
        wait::wait(self, BitWait { mask, mode }, timeout.into(), site)
    }

    /// [`Self::wait`] with an absolute deadline.
    #[track_caller]
    pub fn wait_until(&self, mask: Bits, mode: WaitMode, deadline: Instant) -> Result<Bits> {
        self.wait(mask, mode, deadline)
    }

    /// The thread's bits that are set now.
    #[gate]
    pub fn pending(&self) -> Bits {
        Bits::from_mask(masked(|lock| self.thread().state(lock).notifications.pending.get()).into())
    }

    /// Clears `bits` of the thread's own.
    #[gate]
    #[track_caller]
    pub fn clear(&self, bits: Bits) {
        let site = Site::caller();
        locked(|lock| {
            self.thread()
                .state(lock)
                .notifications
                .pending
                .update(|pending| pending & !bits.mask() as BitWord);
            trace::record(lock, || Event::NotifyClear {
                bits: BitMask(bits.mask()),
                site: site.id(lock),
            });
        });
    }
}
