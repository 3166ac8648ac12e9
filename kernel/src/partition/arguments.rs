//! Every type that a system call takes, and the check that makes it safe whatever a partition passes.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::{self, MaybeUninit};
use core::{ptr, slice};

use emb_trace_format::{DenialReason, FaultKind, Label, Rights, WaitMode};

use super::gate::{self, Argument, Request, Words};
use super::kinds::{Kind, Kinds};
use super::needs::Need;
use super::tables::MemoryType;
use super::{Partition, capability, system, twin};
use crate::buffer::{Buffer, Header};
use crate::list::Link;
use crate::lock::{Shared, masked};
use crate::memory::SlotLink;
use crate::object::Object;
use crate::stack::{LEAST_BYTES, Region, Unclaimed};
use crate::time::{Duration, Instant, Timeout};
use crate::trace::Site;
use crate::watchdog::Watch;
use crate::{
    Barrier, Bits, Condvar, Context, DelayedWork, EventFlags, Priority, Result, Semaphore,
    SleepQueue, Thread, Timer, Work, WorkQueue, context,
};

/// Defines how a type is put, and then how it is taken.
macro_rules! arguments {
    ($($argument:ty: |$value:pat_param, $words:pat_param| $put:expr, |$request:pat_param| $take:expr;)+) => {$(
        impl<'r> Argument<'r> for $argument {
            #[inline(always)]
            fn put(self, $words: &Words<'_>) {
                let $value = self;
                $put
            }

            #[inline(always)]
            fn take($request: &Request<'r>, _: Need) -> Result<Self> {
                $take
            }
        }
    )+};
}

type Entry = fn(&Context);

/// The calling partition, which the kernel fills in. None for privileged code.
#[derive(Clone, Copy)]
pub(crate) struct Caller(pub(super) Option<&'static Partition>);

impl Caller {
    pub(super) const NONE: Self = Self(None);
}

/// The address of an object, for a call that looks it up itself.
#[derive(Clone, Copy)]
pub(crate) struct Handle(pub(super) usize);

impl Handle {
    pub(super) fn of<T>(object: &'static T) -> Self {
        Self(ptr::from_ref(object).addr())
    }
}

/// Times are cut to 62 bits, which leaves two for a timeout's kind, and room to add them.
const TIME_BITS: u32 = 62;
/// Stands for every duration above [`Duration::MAX`].
const TOO_LONG: u64 = (1 << TIME_BITS) - 1;

#[inline(always)]
fn pack(duration: Duration) -> u64 {
    if duration > Duration::MAX {
        TOO_LONG
    } else {
        duration.ticks().min(TOO_LONG - 1)
    }
}

#[inline(always)]
fn unpack(word: u64) -> Duration {
    Duration::from_ticks(if word & TOO_LONG == TOO_LONG {
        u64::MAX
    } else {
        word & TOO_LONG
    })
}

arguments! {
    &'r Context: |_, _| {}, |request| Ok(request.cx);
    context::Caller: |_, _| {}, |request| Ok(Self(request.cx.thread()));
    Caller: |_, _| {}, |request| Ok(Self(Some(request.partition)));
    usize: |it, words| words.push(it), |request| Ok(request.words.pop());
    u32: |it, words| words.push(it as _), |request| Ok(request.words.pop() as _);
    i32: |it, words| words.push(it as _), |request| Ok(request.words.pop() as _);
    bool: |it, words| words.push(it.into()), |request| Ok(request.words.pop() != 0);
    Handle: |it, words| words.push(it.0), |request| Ok(Self(request.words.pop()));
    Bits: |it, words| words.push(it.mask() as _), |request| Ok(Self::from_mask(request.words.pop() as _));
    Rights: |it, words| words.push(it.bits() as _), |request| Ok(Self::from_bits(request.words.pop() as _));
    WaitMode: |it, words| words.push(it as _), |request| request.decode(|it| Self::from_code(it as _));
    FaultKind: |it, words| words.push(it as _), |request| request.decode(|it| Self::from_code(it as _));
    Instant: |it, words| words.push_wide(it.0), |request| Ok(Self(request.words.pop_wide()));
    Duration: |it, words| words.push_wide(pack(it)), |request| Ok(unpack(request.words.pop_wide()));

    Timeout: |it, words| words.push_wide(match it {
        Self::Forever => 0,
        Self::NoWait => 1 << TIME_BITS,
        Self::After(duration) => 2 << TIME_BITS | pack(duration),
        Self::Until(at) => 3 << TIME_BITS | at.0.min(TOO_LONG),
    }), |request| {
        let word = request.words.pop_wide();
        Ok(match word >> TIME_BITS {
            0 => Self::Forever,
            1 => Self::NoWait,
            2 => Self::After(unpack(word)),
            _ => Self::Until(Instant(word & TOO_LONG)),
        })
    };

    Priority: |it, words| words.push(it.level().into()), |request| {
        let level = request.words.pop();
        let highest = masked(|lock| request.partition.state(lock).highest_priority.get());
        if level > highest.level().into() {
            return Err(request.deny(level, DenialReason::NotGranted));
        }
        Ok(Self::new(level as u8))
    };

    Layout: |it, words| [it.size(), it.align()].into_iter().for_each(|word| words.push(word)), |request| {
        let size = request.words.pop();
        request.decode(|align| Self::from_size_align(size, align).ok())
    };

    Entry: |it, words| words.push(it as usize), |request| {
        let address = request.words.pop();
        if !system().code.holds(address, 1) {
            return Err(request.deny(address, DenialReason::BadPointer));
        }
        // SAFETY: it is not null, and only ever runs unprivileged, where it can do what its caller can.
        Ok(unsafe { mem::transmute::<usize, Self>(address) })
    };

    &'static Label: |it, words| words.push(ptr::from_ref(it).addr()), |request| {
        let address = request.words.pop();
        // SAFETY: the kernel only takes its address.
        let label = unsafe { gate::constant::<Label<[u8; 0]>>(address) };
        label.map(|it| it as Self).ok_or_else(|| request.deny(address, DenialReason::BadPointer))
    };

    &'static SlotLink: |it, words| words.push(ptr::from_ref(it).addr()), |request| {
        let link = request.own_memory(request.words.pop(), size_of::<SlotLink>(), align_of::<SlotLink>())?;
        // SAFETY: it is a cell of a plain number, in memory that the caller could write itself.
        Ok(unsafe { &*link.cast() })
    };
}

macro_rules! buffers {
    ($($byte:ty),+) => {arguments! {$(
        &'r [$byte]: |it, words| push_buffer(it, words), |request| {
            // SAFETY: the caller can read it. The kernel only copies it, so a change meanwhile spoils nothing else.
            request.buffer(false).map(|(start, bytes)| unsafe { slice::from_raw_parts(start.cast(), bytes) })
        };
        &'r mut [$byte]: |it, words| push_buffer(ptr::from_mut(it), words), |request| {
            // SAFETY: the caller can write it, and the kernel only copies to it.
            request.buffer(true).map(|(start, bytes)| unsafe { slice::from_raw_parts_mut(start.cast(), bytes) })
        };
    )+}};
}

buffers!(u8, MaybeUninit<u8>);

#[inline(always)]
fn push_buffer<Byte>(buffer: *const [Byte], words: &Words<'_>) {
    words.push(buffer.expose_provenance());
    words.push(buffer.len());
}

impl Request<'_> {
    #[inline(always)]
    fn decode<T>(&self, decode: impl FnOnce(usize) -> Option<T>) -> Result<T> {
        let word = self.words.pop();
        decode(word).ok_or_else(|| self.deny(word, DenialReason::BadArgument))
    }

    fn own_memory(&self, address: usize, bytes: usize, align: usize) -> Result<*mut u8> {
        if !address.is_multiple_of(align)
            || !self.partition.description.memory.holds(address, bytes)
        {
            return Err(self.deny(address, DenialReason::BadPointer));
        }
        Ok(ptr::with_exposed_provenance_mut(address))
    }

    #[inline(always)]
    fn buffer(&self, is_written: bool) -> Result<(*mut u8, usize)> {
        match (self.words.pop(), self.words.pop()) {
            (_, 0) => Ok((ptr::dangling_mut(), 0)),
            (address, bytes) if self.partition.can_reach(address, bytes, is_written) => {
                Ok((ptr::with_exposed_provenance_mut(address), bytes))
            }
            (address, _) => Err(self.deny(address, DenialReason::BadPointer)),
        }
    }
}

impl Partition {
    /// A device's registers never count: a bus error there would be the kernel's.
    fn can_reach(&self, address: usize, bytes: usize, is_written: bool) -> bool {
        self.description.memory.holds(address, bytes)
            || !is_written && system().code.holds(address, bytes)
            || self.description.windows.iter().any(|window| {
                window.memory != MemoryType::Device
                    && (window.writable || !is_written)
                    && window.span.holds(address, bytes)
            })
    }
}

impl<'r> Argument<'r> for Unclaimed {
    fn put(self, words: &Words<'_>) {
        words.push(self.region.bottom.expose_provenance());
        words.push(self.region.bytes);
    }

    fn take(request: &Request<'r>, _: Need) -> Result<Self> {
        /// A partition's stacks are claimed without their link.
        static UNUSED: Shared<Link<Thread>> = Shared::new(Cell::new(None));
        let (address, bytes) = (request.words.pop(), request.words.pop());
        if bytes < LEAST_BYTES || !bytes.is_multiple_of(8) {
            return Err(request.deny(address, DenialReason::BadPointer));
        }
        let bottom = request.own_memory(address, bytes, 8)?.cast();
        Ok(Self {
            region: Region { bottom, bytes },
            owner: &UNUSED,
        })
    }

    /// A privileged thread must not run on memory that a partition can write.
    fn trusted(self, _: Need, site: Site) -> Result<Self> {
        let address = self.region.bottom.addr();
        if twin::is_exposed_address(address) {
            return Err(capability::deny(
                None,
                address,
                DenialReason::BadPointer,
                Rights::NONE,
                site,
            ));
        }
        Ok(self)
    }
}

/// The twin of `object`, which privileged code has passed, or `object` if it needs none.
///
/// # Safety
///
/// A `T` is no larger than the kernel's part of the object that it starts.
#[inline(always)]
unsafe fn trusted_twin<T>(object: &'static T, need: Need, site: Site) -> Result<&'static T> {
    if twin::is_in_kernel_ram(object) {
        return Ok(object);
    }
    let declared = capability::look_up_trusted(ptr::from_ref(object).addr(), need, site)?;
    // SAFETY: the twin is a copy of the object at that address.
    Ok(declared.map_or(object, |it| unsafe { it.twin() }))
}

macro_rules! objects {
    ($($object:ty: $kinds:expr,)+) => {$(
        impl<'r> Argument<'r> for &'static $object {
            #[inline(always)]
            fn put(self, words: &Words<'_>) {
                words.push(ptr::from_ref(self).addr());
            }

            #[inline(always)]
            fn take(request: &Request<'r>, need: Need) -> Result<Self> {
                let need = need.among(const { $kinds });
                let declared = request.partition.look_up(request.words.pop(), need, request.site)?;
                // SAFETY: each of those kinds starts with this type.
                Ok(unsafe { declared.twin() })
            }

            #[inline(always)]
            fn trusted(self, need: Need, site: Site) -> Result<Self> {
                // SAFETY: all of this type is the kernel's.
                unsafe { trusted_twin(self, need, site) }
            }
        }
    )+};
}

const BUFFERS: Kinds = Kinds::of(&[Kind::MessageQueue, Kind::Pipe, Kind::Pool, Kind::Arena]);

objects! {
    Thread: Kinds::THREADS,
    WorkQueue: Kinds::of(&[Kind::WorkQueue]),
    Work: Kinds::ITEMS,
    Timer: Kinds::TIMERS,
    DelayedWork: Kinds::of(&[Kind::DelayedWork]),
    Watch: Kinds::of(&[Kind::Watch]),
    Object: Kinds::WAITABLE,
    Header: BUFFERS,
    Semaphore: Kinds::of(&[Kind::Semaphore]),
    Condvar: Kinds::of(&[Kind::Condvar]),
    EventFlags: Kinds::of(&[Kind::EventFlags]),
    Barrier: Kinds::of(&[Kind::Barrier]),
    SleepQueue: Kinds::of(&[Kind::SleepQueue]),
}

/// A [`Buffer`] of any type. Its sizes come from the description, never from a partition.
#[derive(Clone, Copy)]
pub(crate) struct View {
    header: &'static Header,
    start: *mut u8,
    slots: usize,
    unit: usize,
}

impl View {
    #[inline(always)]
    pub(crate) fn of(buffer: impl Buffer) -> Self {
        Self {
            header: buffer.header(),
            start: buffer.start(),
            slots: buffer.slots(),
            unit: buffer.unit(),
        }
    }
}

impl Buffer for View {
    fn header(self) -> &'static Header {
        self.header
    }

    fn start(self) -> *mut u8 {
        self.start
    }

    fn slots(self) -> usize {
        self.slots
    }

    fn unit(self) -> usize {
        self.unit
    }
}

impl<'r> Argument<'r> for View {
    #[inline(always)]
    fn put(self, words: &Words<'_>) {
        self.header.put(words);
    }

    #[inline(always)]
    fn take(request: &Request<'r>, need: Need) -> Result<Self> {
        let declared =
            (request.partition).look_up(request.words.pop(), need.among(BUFFERS), request.site)?;
        Ok(Self {
            // SAFETY: each of those kinds starts with a header.
            header: unsafe { declared.twin() },
            start: declared
                .handle
                .wrapping_add(declared.shape.offset)
                .cast_mut(),
            slots: declared.shape.slots,
            unit: declared.shape.unit,
        })
    }

    #[inline(always)]
    fn trusted(self, need: Need, site: Site) -> Result<Self> {
        let header = self.header.trusted(need, site)?;
        Ok(Self { header, ..self })
    }
}
