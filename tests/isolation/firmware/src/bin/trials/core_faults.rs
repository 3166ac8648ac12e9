//! What a partition can do to the core: its instructions, its stack pointer and its registers.

use core::arch::asm;

use emb_firmware::interrupt;
use emb_isolation_firmware::{are_kept, with_floats};

use crate::harness::*;

trials![
    a_panic_is_the_partitions_fault,
    breakpoints_and_undefined_instructions,
    wild_jumps,
    a_wild_stack_pointer_at_a_system_call,
    a_wild_stack_pointer_at_an_interrupt,
    a_wild_stack_pointer_at_a_fault,
    a_forged_frame,
    privilege_cannot_be_taken,
    masking_does_not_hold_off_the_others,
    floating_point_survives_calls_and_switches,
    floating_point_values_do_not_cross_a_boundary,
    a_fault_with_live_floating_point_state,
];

fn a_panic_is_the_partitions_fault(cx: &Context) {
    let fault = ROGUE.faults(cx, FaultKind::Panic, |_| panic!("as the trial asks"));
    assert_eq!(fault.location, Some((file!(), line!() - 1)));
    assert_eq!(fault.message(), "as the trial asks");
}

fn breakpoints_and_undefined_instructions(cx: &Context) {
    ROGUE.faults(cx, FaultKind::BadInstruction, |_| cortex_m::asm::bkpt());
    ROGUE.faults(cx, FaultKind::BadInstruction, |_| cortex_m::asm::udf());
    // SAFETY: a load of two words from an odd address faults.
    ROGUE.faults(cx, FaultKind::BadInstruction, |_| unsafe {
        asm!("ldrd r0, r1, [r0]", inout("r0") address_of(&rogue::STACK) + 257 => _, out("r1") _);
    });
}

fn jump(address: u32) {
    // SAFETY: callers pass addresses at which the core faults.
    unsafe { asm!("bx {}", in(reg) address, options(noreturn)) };
}

fn wild_jumps(cx: &Context) {
    const RETURN_TO_A_HANDLER: u32 = 0xffff_fff1;
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| jump(1));
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| jump(RETURN_TO_A_HANDLER));
    ROGUE.faults(cx, FaultKind::BadInstruction, |_| {
        jump(rest as *const () as u32 & !1)
    });
    // The kernel's code is not privileged by being the kernel's.
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| emb::time::alarm());
}

/// The core's frame would land on the peer's word, or on the kernel's.
fn above<T>(victim: &T) -> u32 {
    (address_of(victim) + 32) & !7
}

fn a_wild_stack_pointer_at_a_system_call(cx: &Context) {
    fn call_with(stack: u32) {
        // SAFETY: the core cannot store its frame there, so it faults.
        unsafe { asm!("mov sp, {}", "svc 0", in(reg) stack, options(noreturn)) };
    }
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| {
        call_with(above(&peer::WORD))
    });
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| {
        call_with(above(&outside::WORD))
    });
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| call_with(0xffff_fff8));
    ROGUE.faults(cx, FaultKind::StackOverflow, |_| call_with(0));
}

fn a_wild_stack_pointer_at_an_interrupt(cx: &Context) {
    fn spin_with(stack: u32) {
        // SAFETY: as above, when the clock next interrupts.
        unsafe { asm!("mov sp, {}", "2: b 2b", in(reg) stack, options(noreturn)) };
    }
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| {
        spin_with(above(&peer::WORD))
    });
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| {
        spin_with(above(&outside::WORD))
    });
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| spin_with(0xffff_fff8));
}

/// The core raises two faults at once, and the second must not be taken for the kernel's.
fn a_wild_stack_pointer_at_a_fault(cx: &Context) {
    macro_rules! with_no_stack {
        ($instruction:literal) => {
            // SAFETY: the instruction faults, and so does storing the frame.
            |_| unsafe {
                asm!("mov sp, r0", $instruction, in("r0") above(&peer::WORD), options(noreturn))
            }
        };
    }
    ROGUE.faults(cx, FaultKind::MemoryAccess, with_no_stack!("udf #0"));
    ROGUE.faults(cx, FaultKind::MemoryAccess, with_no_stack!("bkpt #0"));
    ROGUE.faults(cx, FaultKind::MemoryAccess, with_no_stack!("ldr r0, [r0]"));
}

/// One thread rewrites the frame through which another will resume.
fn a_forged_frame(cx: &Context) {
    fn forge(cx: &Context, victim: fn(&Context)) {
        // As a status word, it says that a handler was running.
        const FORGERY: u32 = 0x0100_000b;
        rogue::HELPER.set_priority(Priority::new(1)).unwrap();
        rogue::HELPER.start(&rogue::HELPER_STACK, victim).unwrap();
        rest(cx, 2);
        for offset in (0..2048).step_by(4) {
            // SAFETY: it is the partition's own memory, and the thread on it never runs again.
            unsafe { poke(address_of(&rogue::HELPER_STACK) + offset, FORGERY) };
        }
        rest(cx, 50);
    }
    ROGUE.faults(cx, FaultKind::BadInstruction, |cx| {
        forge(cx, |cx| rest(cx, 5))
    });
    ROGUE.faults(cx, FaultKind::BadInstruction, |cx| forge(cx, |_| compute()));
}

fn privilege_cannot_be_taken(cx: &Context) {
    ROGUE.faults(cx, FaultKind::MemoryAccess, |cx| {
        // SAFETY: without privilege, the core ignores these.
        unsafe { asm!("msr CONTROL, {0}", "msr PSPLIM, {0}", "isb", in(reg) 0) };
        rest(cx, 1);
        assert!(!is_privileged());
        peek(address_of(&outside::WORD));
    });
}

fn masking_does_not_hold_off_the_others(cx: &Context) {
    ROGUE.begins(cx, |_| {
        cortex_m::interrupt::disable();
        loop {
            cortex_m::asm::nop();
        }
    });
    rest(cx, 10);
    ROGUE.restarts(cx);
}

fn compute() {
    emb_firmware::spin(Duration::from_millis(4));
}

fn wake_the_peer() {
    peer::MAIN.notify(X).unwrap();
}

#[emb::interrupt]
fn RADIO() {
    fn nothing() {}
    with_floats(0x7000, nothing);
}

fn floating_point_survives_calls_and_switches(cx: &Context) {
    PEER.begins(cx, |cx| {
        while cx.wait_any(X, 20.millis()).is_ok() {
            assert!(are_kept(0x2000, 0, with_floats(0x2000, compute)));
        }
    });
    ROGUE.begins(cx, |_| {
        // A call keeps the upper half, as any function does.
        assert!(are_kept(0x1000, 16, with_floats(0x1000, wake_the_peer)));
        assert!(are_kept(0x1000, 0, with_floats(0x1000, compute)));
    });
    interrupt::RADIO.enable();
    for _ in 0..10 {
        fn disturb() {
            interrupt::RADIO.pend();
        }
        assert!(are_kept(0x3000, 0, with_floats(0x3000, disturb)));
        rest(cx, 1);
    }
    ROGUE.finishes(cx);
    PEER.finishes(cx);
}

fn floats() -> [u32; 32] {
    let mut registers = [0; 32];
    // SAFETY: the array holds 32 words.
    unsafe { asm!("vstmia {}, {{s0-s31}}", in(reg) &mut registers) };
    registers
}

fn floating_point_values_do_not_cross_a_boundary(cx: &Context) {
    const SECRET: u32 = 0x5ec2_e700;
    fn give() {
        outside::OPEN.give().unwrap();
    }
    ROGUE.begins(cx, |cx| {
        outside::OPEN.take(cx, Forever).unwrap();
        assert!(floats().iter().all(|value| value & !0xff != SECRET));
    });
    PEER.does(cx, |_| _ = with_floats(SECRET, give));
    ROGUE.finishes(cx);
}

/// The core saves these registers lazily, into room that it has set aside on the thread's stack.
fn a_fault_with_live_floating_point_state(cx: &Context) {
    fn stray() {
        peek(0);
    }
    fn wander() {
        // SAFETY: the core cannot store its frame there, so it faults.
        unsafe {
            asm!("mov sp, {}", "2: b 2b", in(reg) above(&peer::WORD) + 64, options(noreturn))
        };
    }
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| _ = with_floats(1, stray));
    assert!(are_kept(0x3000, 0, with_floats(0x3000, compute)));
    ROGUE.faults(cx, FaultKind::MemoryAccess, |_| _ = with_floats(1, wander));
    assert!(are_kept(0x3000, 0, with_floats(0x3000, compute)));
}
