//! The fast path in Thumb-2 assembly, where one instruction loads all the state and one stores it.
//!
//! It also handles a time prefix and a muted class, which are common. All else goes to the slow path.
#![allow(unsafe_code)]

use core::arch::{asm, naked_asm};
use core::cell::Cell;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::head::{HIGH_HALF, Head, ZERO, cost};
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
        Self {
            factor: CHECKSUM_FACTOR,
            cost_of_two_words: cost(2),
            counter: Cell::new(&ZERO),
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
            wire::FIRST_TWO_WORD_KIND..wire::TIME => {
                d != 0 || in_scratch(in_scratch(a | b) | c) >= 1 << FIELD_BITS
            }
            _ => true,
        };
        if is_long {
            core::hint::cold_path();
            self.head.operands.parked.set(fields);
            return self.record_parked(source, now.unwrap_or_else(|| source.counter()), kind);
        }
        let (first, unused) = (wire::header(kind, a), MaybeUninit::uninit());
        match *event {
            Event::Switch { .. } => self.call::<S, 1, { role::SWITCH }>(source, now, first, unused),
            Event::IsrEnter { .. } => {
                self.call::<S, 1, { role::ENTER }>(source, now, first, MaybeUninit::new(a))
            }
            Event::IsrExit { .. } => {
                let exception = if a < ObjectId::FIRST_OBJECT { a } else { 0 };
                self.call::<S, 1, { role::EXIT }>(source, now, first, MaybeUninit::new(exception));
            }
            _ if event.first_kind() < wire::FIRST_TWO_WORD_KIND => {
                self.call::<S, 1, { role::RAISED }>(source, now, first, unused)
            }
            _ => self.call::<S, 2, { role::RAISED }>(
                source,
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
        source: S,
        now: Option<u32>,
        first: u32,
        second: MaybeUninit<u32>,
    ) {
        macro_rules! call {
            ($reads_counter:literal, $now:expr) => {
                // SAFETY: these are the registers that `write` takes, and all that it or the slow path changes.
                unsafe {
                    asm!("bl {}", sym write::<S, WORDS, ROLE, $reads_counter>, in("r4") self,
                        inout("r0") first => _, inout("r1") second => _, inout("r2") $now => _, out("r3") _, out("r12") _, out("lr") _,
                        out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _, out("d6") _, out("d7") _)
                }
            };
        }
        match now.or_else(|| {
            source
                .counter_register()
                .is_none()
                .then(|| source.counter())
        }) {
            Some(now) => call!(false, now),
            None => call!(true, MaybeUninit::<u32>::uninit()),
        }
    }

    /// Records [`Event::IsrExit`] to `thread`, without the tests that tell a thread from an exception.
    #[inline(always)]
    pub fn record_exit_to<S: Source>(&self, source: S, thread: ObjectId) {
        if thread.0 >= 1 << FIELD_BITS {
            core::hint::cold_path();
            return self.record_now(source, Event::IsrExit { resumed: thread });
        }
        let first = wire::header(wire::ISR_EXIT, thread.0);
        self.call::<S, 1, { role::EXIT }>(source, None, first, MaybeUninit::new(0));
    }

    #[inline(never)]
    fn record_parked<S: Source>(&self, source: S, now: u32, kind: u32) {
        let fields = self.head.operands.parked.get();
        self.record_fields(
            source,
            now,
            kind,
            &fields[..3 + usize::from(fields[3] != 0)],
        );
    }
}

/// Keeps `value` in r12. The compiler would rather save one more register for it.
#[inline(always)]
fn in_scratch(mut value: u32) -> u32 {
    // SAFETY: no instruction runs.
    unsafe { asm!("", inout("r12") value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

/// The source of the call that is under way, which the assembly has no register for.
#[inline(always)]
fn source<S: Source>() -> S {
    const { assert!(size_of::<S>() == 0, "on Thumb-2 a source has no fields") };
    // SAFETY: it has no bytes and is `Copy`, and the caller of `Recorder::call` holds one.
    unsafe { core::mem::zeroed() }
}

extern "C" fn slowly<S: Source>(first: u32, second: u32, now: u32, recorder: &Recorder<'_>) {
    recorder.record_unusual(source::<S>(), now, first, second);
}

/// Tells whether the budget now has room for any short record.
extern "C" fn renew<S: Source>(_: u32, _: u32, now: u32, recorder: &Recorder<'_>) -> bool {
    const BYTES: u32 = 16;
    if recorder.mute_request.load(Relaxed) != recorder.adopted_request.get() {
        return false;
    }
    let room = recorder
        .make_room(source::<S>(), now, BYTES, true)
        .unwrap_or(0);
    recorder.head.open(0, room) >= BYTES
}

/// Takes the first word in r0, the second in r1, the counter in r2 unless it reads that itself, and
/// the recorder in r4. That is kept, which spares callers from building its address again.
/// A linker's veneer may change r12 on the way.
// SAFETY: it stores into the ring only what `Head`'s budget allows, and only `Recorder::call` calls it.
#[unsafe(naked)]
unsafe extern "C" fn write<
    S: Source,
    const WORDS: usize,
    const ROLE: u8,
    const READS_COUNTER: bool,
>() {
    naked_asm!(
        ".arch armv7-m",
        ".cfi_sections .debug_frame",
        ".cfi_startproc",
        "push {{r5-r11, lr}}",
        ".cfi_def_cfa_offset 32",
        ".irp register, 5, 6, 7, 8, 9, 10, 11",
        ".cfi_offset \\register, 4 * \\register - 52",
        ".endr",
        ".cfi_offset lr, -4",
        // last, sum, budget, next, base, published, gate, factor, cost of two words, counter
        "ldm r4, {{r3, r5-r12, lr}}",
        ".if {reads_counter}",
        "ldr r2, [lr]",
        ".endif",
        "1:",
        "subs r3, r2, r3",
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
        "adcs lr, lr, r3, lsr #{delta_bits}",
        "bne 3f",
        "2:",
        "add r0, r0, r3, lsl #{delta_shift}",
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
        "strh r1, [r4, #{gate}]",
        ".endif",
        "stm r4, {{r2, r5, r6, r7}}",
        "sub r7, r8",
        ".if {in_order} == 0",
        "dmb",
        ".endif",
        "str r7, [r9]",
        "pop {{r5-r11, pc}}",
        // Is the delta all that is unusual?
        "3:",
        "cmp lr, r3, lsr #{delta_bits}",
        "bne 5f",
        "4:",
        "ldrd r10, r12, [r4, #{watched}]",
        "ldr r10, [r10]",
        "cmp r10, r12",
        "bne 7f",
        "adds r6, #1 << {high_half}",
        "bcs 7f",
        "lsl lr, lr, #{delta_shift}",
        "add lr, #{time}",
        "str lr, [r7], #4",
        "eor r5, r5, r5, lsr #{shift}",
        "mla r5, r5, r11, lr",
        "ubfx r3, r3, #0, #{delta_bits}",
        "b 2b",
        // Or the budget, whose top bit is clear only once it has overflowed?
        "5:",
        "cmp lr, #1",
        "it eq",
        "lsrseq lr, r6, #31",
        "beq 10f",
        // Does nobody want the classes changed, and is this one muted?
        "ldrd r6, lr, [r4, #{requests}]",
        "cmp r6, lr",
        "bne 7f",
        "lsrs lr, r10, #{high_half}",
        "beq 9f",
        "and r6, r0, #{kind_mask}",
        "ldr lr, ={class_of}",
        "ldrb r6, [lr, r6]",
        "tst r6, r10, lsr #{high_half}",
        "bne 6f",
        // This event's class is on.
        "9:",
        ".if {raised}",
        "mrs lr, ipsr",
        "uxth r10, r10",
        "cmp lr, r10",
        "bne 7f",
        ".endif",
        "ldr r6, [r4, #{budget}]",
        ".if {words} == 1",
        "adds r6, #{cost_of_one_word}",
        ".else",
        "adds r6, r12",
        ".endif",
        "bcs 10f",
        "lsrs lr, r3, #{delta_bits}",
        "beq 2b",
        "b 4b",
        // The budget is spent. With a new one, start again.
        "10:",
        "push {{r0-r3}}",
        ".cfi_adjust_cfa_offset 16",
        "mov r3, r4",
        "bl {renew}",
        "cmp r0, #0",
        "pop {{r0-r3}}",
        ".cfi_adjust_cfa_offset -16",
        "beq 7f",
        "ldm r4, {{r3, r5-r12}}",
        "b 1b",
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
        "mov r3, r4",
        "bl {slowly}",
        "8:",
        "pop {{r5-r11, pc}}",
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
        watched = const offset_of!(Head<'_>, watched),
        requests = const offset_of!(Recorder<'_>, mute_request),
        switch = const wire::SWITCH,
        write_switch = sym write::<S, 1, { role::SWITCH }, false>,
        class_of = sym CLASS_OF,
        renew = sym renew::<S>,
        slowly = sym slowly::<S>,
    )
}
