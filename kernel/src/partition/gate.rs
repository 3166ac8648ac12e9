//! How a system call crosses the boundary: as eight words, in registers.
//!
//! The first is the address of the call's entry in the section `.emb_calls`, the second its call
//! site, and the rest its arguments. The answer comes back in the same words. The kernel trusts none
//! of them, and reads a caller's memory only through an [`Argument`] that has checked it.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::{mem, ptr};

use emb_trace_format::{DenialReason, Rights};

pub(crate) use super::arguments::{Caller, Handle, View};
use super::needs::Need;
use super::{Partition, capability, system};
use crate::fault::{self, FaultKind};
use crate::lock::masked;
use crate::time::{Duration, Instant};
use crate::trace::Site;
use crate::{
    Bits, Canceled, Context, Error, Lifecycle, Priority, QueueStatistics, Result, Thread, Work,
    WorkState, port,
};

pub(crate) type Registers = [Cell<u32>; 8];

/// The words of one call, with a cursor that the compiler folds away.
pub(crate) struct Words<'w> {
    registers: &'w Registers,
    next: Cell<usize>,
}

impl<'w> Words<'w> {
    #[inline(always)]
    fn from(registers: &'w Registers, first: usize) -> Self {
        let next = Cell::new(first);
        Self { registers, next }
    }

    #[inline(always)]
    fn advance(&self) -> &Cell<u32> {
        &self.registers[self.next.replace(self.next.get() + 1)]
    }

    #[inline(always)]
    pub(super) fn push(&self, word: usize) {
        self.advance().set(word as u32);
    }

    #[inline(always)]
    pub(super) fn pop(&self) -> usize {
        self.advance().get() as usize
    }

    #[inline(always)]
    pub(super) fn push_wide(&self, value: u64) {
        self.push(value as usize);
        self.push((value >> 32) as usize);
    }

    #[inline(always)]
    pub(super) fn pop_wide(&self) -> u64 {
        self.pop() as u64 | (self.pop() as u64) << 32
    }
}

/// The caller's side: makes the call `entry` with the arguments that `fill` pushes.
#[inline(always)]
pub(crate) fn call<A: Answer>(entry: usize, site: Site, fill: impl FnOnce(&Words<'_>)) -> A {
    let registers = Registers::default();
    let words = Words::from(&registers, 0);
    words.push(entry);
    words.push(site.location().map_or(0, |at| ptr::from_ref(at).addr()));
    fill(&words);
    port::trap(&registers);
    // SAFETY: the entry's function has pushed an `A`.
    unsafe { A::pop(&Words::from(&registers, 0)) }
}

/// A call that has reached the kernel.
pub(crate) struct Request<'r> {
    pub(super) words: Words<'r>,
    pub(super) cx: &'r Context,
    pub(super) partition: &'static Partition,
    pub(crate) site: Site,
}

/// The kernel's side of a call. It runs privileged in the calling thread, on that thread's kernel stack.
pub(crate) type Served = extern "C" fn(&Registers, &'static Thread, &'static Partition);

/// Serves a call whose first word is no entry.
pub(crate) extern "C" fn no_such_call(
    registers: &Registers,
    thread: &'static Thread,
    partition: &'static Partition,
) {
    Request::serve(registers, &Context::new(thread), partition, |request| {
        Err::<Result, _>(request.deny(registers[0].get() as usize, DenialReason::BadCall))
    });
}

/// The `T` at `address`, if that is among the image's constants.
///
/// # Safety
///
/// The bytes there may be anything, so the caller does not rely on them.
#[inline(always)]
pub(super) unsafe fn constant<T>(address: usize) -> Option<&'static T> {
    (address.is_multiple_of(align_of::<T>()) && system().code.holds(address, size_of::<T>()))
        // SAFETY: it is aligned, readable and never written.
        .then(|| unsafe { &*ptr::with_exposed_provenance(address) })
}

impl<'r> Request<'r> {
    /// Answers a call with what `body` makes of its arguments.
    #[inline(always)]
    pub(crate) fn serve<A: Answer>(
        registers: &'r Registers,
        cx: &'r Context,
        partition: &'static Partition,
        body: impl FnOnce(&Self) -> Result<A>,
    ) {
        let words = Words::from(registers, 1);
        // SAFETY: the kernel only takes its address, and `PartitionFault` checks what it holds.
        let site = unsafe { constant(words.pop()) }.map_or(Site::NONE, Site::at);
        let request = Self {
            words,
            cx,
            partition,
            site,
        };
        A::or_refused(site, || body(&request)).push(&Words::from(registers, 0));
    }

    #[inline(always)]
    pub(super) fn deny(&self, word: usize, reason: DenialReason) -> Error {
        capability::deny(Some(self.partition), word, reason, Rights::NONE, self.site)
    }
}

/// A parameter of a system call.
pub(crate) trait Argument<'r>: Sized {
    /// Pushes it, on the caller's side.
    fn put(self, words: &Words<'_>);

    /// Makes of any words at all a value that is safe for the kernel to use, or refuses them.
    fn take(request: &Request<'r>, need: Need) -> Result<Self>;

    /// What the kernel uses when privileged code has passed this.
    #[inline(always)]
    fn trusted(self, _need: Need, _site: Site) -> Result<Self> {
        Ok(self)
    }
}

/// What a system call returns. It is pushed field by field, so that no padding leaves the kernel.
pub(crate) trait Answer: Sized {
    const HAS_ERRORS: bool = false;

    fn push(self, words: &Words<'_>);

    /// # Safety
    ///
    /// [`Self::push`] wrote the words.
    unsafe fn pop(words: &Words<'_>) -> Self;

    /// The answer of `body`, or of a call whose arguments were refused.
    #[inline(always)]
    fn or_refused(site: Site, body: impl FnOnce() -> Result<Self>) -> Self {
        body()
            .unwrap_or_else(|_| fault::raise(FaultKind::DeniedCall, site))
            .with_handles()
    }

    /// The same with handles in place of twins.
    #[inline(always)]
    fn with_handles(self) -> Self {
        self
    }
}

impl<T: Answer> Answer for Result<T> {
    const HAS_ERRORS: bool = true;

    #[inline(always)]
    fn push(self, words: &Words<'_>) {
        words.push(self.as_ref().err().map_or(0, |&error| error as usize + 1));
        if let Ok(value) = self {
            value.push(words);
        }
    }

    #[inline(always)]
    unsafe fn pop(words: &Words<'_>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match words.pop().checked_sub(1) {
                None => Ok(T::pop(words)),
                Some(code) => Err(mem::transmute::<u8, Error>(code as u8)),
            }
        }
    }

    #[inline(always)]
    fn or_refused(_: Site, body: impl FnOnce() -> Result<Self>) -> Self {
        body()?.map(T::with_handles)
    }
}

macro_rules! answers {
    ($($($answer:ty),+: |$value:pat_param, $words:pat_param| $push:expr, $pop:expr;)+) => {$(
        answers!(@each [$($answer),+] $value, $words, $push, $pop);
    )+};
    (@each [$($answer:ty),+] $value:pat_param, $words:pat_param, $push:expr, $pop:expr) => {$(
        impl Answer for $answer {
            #[inline(always)]
            fn push(self, $words: &Words<'_>) {
                let $value = self;
                $push
            }

            #[inline(always)]
            #[allow(unused_unsafe, clippy::unused_unit)]
            unsafe fn pop($words: &Words<'_>) -> Self {
                // SAFETY: the caller's promise.
                unsafe { $pop }
            }
        }
    )+};
}

answers! {
    (): |(), _| {}, ();
    u32, usize, *mut u32: |it, words| words.push(it as _), words.pop() as _;
    bool: |it, words| words.push(it.into()), words.pop() != 0;
    u64: |it, words| words.push_wide(it), words.pop_wide();
    Instant: |it, words| words.push_wide(it.0), Instant(words.pop_wide());
    Duration: |it, words| words.push_wide(it.ticks()), Self::from_ticks(words.pop_wide());
    Bits: |it, words| words.push(it.mask() as _), Bits::from_mask(words.pop() as _);
    Priority: |it, words| words.push(it.level().into()), Priority::new(words.pop() as _);
    Lifecycle, WorkState, Canceled: |it, words| words.push(it as _), mem::transmute::<u8, Self>(words.pop() as _);
}

macro_rules! tuples {
    ($(($($index:tt $part:ident),+))+) => {$(
        impl<$($part: Answer),+> Answer for ($($part,)+) {
            #[inline(always)]
            fn push(self, words: &Words<'_>) {
                $(self.$index.push(words);)+
            }

            #[inline(always)]
            unsafe fn pop(words: &Words<'_>) -> Self {
                // SAFETY: the caller's promise.
                unsafe { ($($part::pop(words),)+) }
            }

            fn with_handles(self) -> Self {
                ($(self.$index.with_handles(),)+)
            }
        }
    )+};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D, 4 E));

macro_rules! handles {
    ($($object:ty: $state:ident),+) => {$(
        impl Answer for Option<&'static $object> {
            fn push(self, words: &Words<'_>) {
                words.push(self.map_or(0, |it| ptr::from_ref(it).expose_provenance()));
            }

            unsafe fn pop(words: &Words<'_>) -> Self {
                // SAFETY: it is null, or a static of this type.
                unsafe { ptr::with_exposed_provenance::<$object>(words.pop()).as_ref() }
            }

            fn with_handles(self) -> Self {
                // SAFETY: a twin's handle is a static of the twin's type.
                self.map(|it| masked(|lock| unsafe { it.$state(lock).home.handle_of(it) }))
            }
        }
    )+};
}

handles!(Thread: state, Work: item);

impl Answer for QueueStatistics {
    fn push(self, words: &Words<'_>) {
        self.max_length.push(words);
        self.max_latency_ns.push(words);
        self.max_duration_ns.push(words);
        self.longest_item.push(words);
    }

    unsafe fn pop(words: &Words<'_>) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                max_length: Answer::pop(words),
                max_latency_ns: Answer::pop(words),
                max_duration_ns: Answer::pop(words),
                longest_item: Answer::pop(words),
            }
        }
    }

    fn with_handles(self) -> Self {
        let longest_item = self.longest_item.with_handles();
        Self {
            longest_item,
            ..self
        }
    }
}
