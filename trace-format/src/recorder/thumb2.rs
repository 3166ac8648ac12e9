//! The fast path in Thumb-2 assembly, where one instruction loads all the state and one stores it.
//!
//! It also handles a time prefix and a muted class, which are common. All else goes to the slow path.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::cell::Cell;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::AtomicU32;

use super::head::{HIGH_HALF, Head, cost};
use super::{CLASS_OF, IMPLIES_SWITCH, Recorder, Source};
use crate::stretch::{CHECKSUM_FACTOR, CHECKSUM_SHIFT};
use crate::wire::{self, FIELD_BITS};
use crate::{Event, ObjectId};

/// Values that are cheaper to load with the rest than to build.
#[repr(C)]
pub(super) struct Operands<'r> {
    factor: u32,
    cost_of_two_words: u32,
    pub(super) counter: Cell<&'r AtomicU32>,
    /// The fields of a long record. As arguments they would give every caller a stack frame.
    parked: Cell<[u32; 4]>,
}

impl Operands<'_> {
    pub(super) const fn new() -> Self {
        static STOPPED: AtomicU32 = AtomicU32::new(0);
        Self {
            factor: CHECKSUM_FACTOR,
            cost_of_two_words: cost(2),
            counter: Cell::new(&STOPPED),
            parked: Cell::new([0; 4]),
        }
    }
}

/// How a short record bears on who is running. A const generic cannot be an enumeration.
mod role {
    /// It is raised by the active exception, or else by the running thread.
    pub(super) const RAISED: u8 = 0;
    pub(super) const SWITCH: u8 = 1;
    pub(super) const ENTER: u8 = 2;
    pub(super) const EXIT: u8 = 3;
}

impl Recorder<'_> {
    /// Records an event of at most four stored words. With no `now`, it reads the counter.
    #[inline(always)]
    pub(super) fn record_few<S: Source>(
        &self,
        source: S,
        now: Option<u32>,
        event: &Event,
        kind: u32,
        fields: [u32; 4],
    ) {
        let [a, b, c, d] = fields;
        let is_long = match event.first_kind() {
            ..wire::FIRST_TWO_WORD_KIND => a >> FIELD_BITS != 0,
            wire::FIRST_TWO_WORD_KIND..wire::TIME => d != 0 || a | b | c >= 1 << FIELD_BITS,
            _ => true,
        };
        if is_long {
            core::hint::cold_path();
            self.head.operands.parked.set(fields);
            return self.record_parked(source, now.unwrap_or_else(|| source.counter()), kind);
        }
        let now = now.or_else(|| {
            source
                .counter_register()
                .is_none()
                .then(|| source.counter())
        });
        let (first, unused) = (wire::header(kind, 0, a), MaybeUninit::uninit());
        match *event {
            Event::Switch { .. } => self.call::<S, 1, { role::SWITCH }>(now, first, unused),
            Event::IsrEnter { .. } => {
                self.call::<S, 1, { role::ENTER }>(now, first, MaybeUninit::new(a))
            }
            Event::IsrExit { .. } => {
                let exception = if a < ObjectId::FIRST_OBJECT { a } else { 0 };
                self.call::<S, 1, { role::EXIT }>(now, first, MaybeUninit::new(exception));
            }
            _ if event.first_kind() < wire::FIRST_TWO_WORD_KIND => {
                self.call::<S, 1, { role::RAISED }>(now, first, unused)
            }
            _ => self.call::<S, 2, { role::RAISED }>(
                now,
                first,
                MaybeUninit::new(b | c << FIELD_BITS),
            ),
        }
    }

    /// `first` lacks its delta. For an entry or an exit, `second` is the exception that runs next.
    #[inline(always)]
    fn call<S: Source, const WORDS: usize, const ROLE: u8>(
        &self,
        now: Option<u32>,
        first: u32,
        second: MaybeUninit<u32>,
    ) {
        match now {
            Some(now) => write::<S, WORDS, ROLE, false>(first, second, self, MaybeUninit::new(now)),
            None => write::<S, WORDS, ROLE, true>(first, second, self, MaybeUninit::uninit()),
        }
    }

    #[inline(never)]
    fn record_parked<S: Source>(&self, source: S, now: u32, kind: u32) {
        self.record_fields(source, now, kind, &self.head.operands.parked.get());
    }
}

extern "C" fn slowly<S: Source>(first: u32, second: u32, recorder: &Recorder<'_>, now: u32) {
    const { assert!(size_of::<S>() == 0, "on Thumb-2 a source has no fields") };
    // SAFETY: it has no bytes and is `Copy`, and the caller of `record_few` holds one.
    let source = unsafe { core::mem::zeroed::<S>() };
    recorder.record_unusual(source, now, first, second);
}

// SAFETY: it keeps the C calling convention, and stores into the ring only what `Head`'s budget allows.
#[unsafe(naked)]
extern "C" fn write<S: Source, const WORDS: usize, const ROLE: u8, const READS_COUNTER: bool>(
    first: u32,
    second: MaybeUninit<u32>,
    recorder: &Recorder<'_>,
    now: MaybeUninit<u32>,
) {
    naked_asm!(
        ".arch armv7-m",
        ".cfi_sections .debug_frame",
        ".cfi_startproc",
        "push {{r3-r11, lr}}",
        ".cfi_def_cfa_offset 40",
        ".irp register, 4, 5, 6, 7, 8, 9, 10, 11",
        ".cfi_offset \\register, 4 * \\register - 52",
        ".endr",
        ".cfi_offset lr, -4",
        // last, sum, budget, next, base, published, gate, factor, cost of two words, counter
        "ldm r2, {{r4-r12, lr}}",
        ".if {reads_counter}",
        "ldr r3, [lr]",
        ".endif",
        "subs r4, r3, r4",
        // lr sums up all that is unusual: another exception, a muted class, a long delta, no budget.
        ".if {raised}",
        "mrs lr, ipsr",
        "eor lr, r10",
        ".else",
        "lsr lr, r10, #{high_half}",
        ".endif",
        ".if {words} == 1",
        "adds r6, #{cost_of_one_word}",
        ".else",
        "adds r6, r12",
        ".endif",
        "adcs lr, lr, r4, lsr #{delta_bits}",
        "bne 3f",
        "2:",
        "add r0, r0, r4, lsl #{delta_shift}",
        "eor r5, r5, r5, lsr #{shift}",
        "mla r5, r5, r11, r0",
        ".if {words} == 1",
        "stm r7!, {{r0}}",
        ".else",
        "stm r7!, {{r0, r1}}",
        "eor r5, r5, r5, lsr #{shift}",
        "mla r5, r5, r11, r1",
        ".endif",
        ".if {sets_exception}",
        "strh r1, [r2, #{gate}]",
        ".endif",
        "stm r2, {{r3, r5, r6, r7}}",
        "sub r7, r8",
        ".if {in_order} == 0",
        "dmb",
        ".endif",
        "str r7, [r9]",
        "pop {{r3-r11, pc}}",
        // Is the delta all that is unusual?
        "3:",
        "cmp lr, r4, lsr #{delta_bits}",
        "bne 5f",
        "4:",
        "adds r6, #1 << {high_half}",
        "bcs 7f",
        "lsl lr, lr, #{delta_shift}",
        "add lr, #{time}",
        "str lr, [r7], #4",
        "eor r5, r5, r5, lsr #{shift}",
        "mla r5, r5, r11, lr",
        "ubfx r4, r4, #0, #{delta_bits}",
        "b 2b",
        // Is a class muted, and does nobody want that changed?
        "5:",
        "lsrs lr, r10, #{high_half}",
        "beq 7f",
        "ldrd r6, lr, [r2, #{requests}]",
        "cmp r6, lr",
        "bne 7f",
        "and r6, r0, #{kind_mask}",
        "ldr lr, ={class_of}",
        "ldrb r6, [lr, r6]",
        "tst r6, r10, lsr #{high_half}",
        "bne 6f",
        // This event's class is on.
        ".if {raised}",
        "mrs lr, ipsr",
        "uxth r10, r10",
        "cmp lr, r10",
        "bne 7f",
        ".endif",
        "ldr r6, [r2, #{budget}]",
        ".if {words} == 1",
        "adds r6, #{cost_of_one_word}",
        ".else",
        "adds r6, r12",
        ".endif",
        "bcs 7f",
        "lsrs lr, r4, #{delta_bits}",
        "beq 2b",
        "b 4b",
        // It is off, but a switch that it implies must still be recorded.
        "6:",
        ".if {sets_exception}",
        "cmp r0, #{first_object} << {high_half}",
        ".else",
        "cmp r6, #{implies_switch}",
        ".endif",
        "bcc 8f",
        "bfc r0, #0, #{delta_shift}",
        "adds r0, #{switch}",
        "bl {write_switch}",
        "b 8f",
        "7:",
        "bl {slowly}",
        "8:",
        "pop {{r3-r11, pc}}",
        ".ltorg",
        ".cfi_endproc",
        words = const WORDS,
        reads_counter = const READS_COUNTER as u8,
        raised = const (ROLE == role::RAISED || ROLE == role::EXIT) as u8,
        sets_exception = const (ROLE == role::ENTER || ROLE == role::EXIT) as u8,
        in_order = const S::STORES_IN_ORDER as u8,
        high_half = const HIGH_HALF,
        cost_of_one_word = const cost(1),
        delta_bits = const wire::DELTA_BITS,
        delta_shift = const wire::DELTA_SHIFT,
        kind_mask = const wire::KIND_MASK,
        time = const wire::TIME,
        shift = const CHECKSUM_SHIFT,
        first_object = const ObjectId::FIRST_OBJECT,
        implies_switch = const IMPLIES_SWITCH,
        gate = const offset_of!(Head<'_>, gate),
        budget = const offset_of!(Head<'_>, budget),
        requests = const offset_of!(Recorder<'_>, mute_request),
        switch = const wire::SWITCH,
        write_switch = sym write::<S, 1, { role::SWITCH }, false>,
        class_of = sym CLASS_OF,
        slowly = sym slowly::<S>,
    )
}
