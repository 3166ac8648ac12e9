//! Interrupts that are granted to a partition. The kernel's handler masks the line and sets a
//! thread's bits, so none of the partition's code runs in a handler, and a stuck line fires once.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use emb_kernel_macros::gate;
use emb_trace_format::{DenialReason, Rights};

use super::capability;
use super::gate::Caller;
use super::tables::Line;
use crate::trace::{self, Site};
use crate::{Result, port};

/// The body of a granted interrupt's handler.
#[track_caller]
pub fn deliver(line: &'static Line) {
    NVIC::mask(line);
    // It fails only if the partition has stopped.
    trace::interrupt(|| _ = line.thread.notify(line.bits));
}

pub(super) fn withdraw(line: &Line) {
    NVIC::mask(line);
    NVIC::unpend(line);
}

/// Lets an interrupt that the calling partition is granted come once more. It starts masked, and
/// each delivery masks it again, so call this at the start and after serving the device.
///
/// # Errors
/// [`Error::Denied`](crate::Error::Denied) if it is not the caller's.
#[track_caller]
pub fn unmask_interrupt(interrupt: impl InterruptNumber) -> Result {
    unmask(Caller::NONE, interrupt.number().into(), Site::caller())
}

#[gate]
fn unmask(caller: Caller, number: usize, site: Site) -> Result {
    let lines = caller.0.map_or(&[][..], |it| it.description.interrupts);
    let Some(line) = lines.iter().find(|line| usize::from(line.number) == number) else {
        return Err(capability::deny(
            caller.0,
            number,
            DenialReason::NotGranted,
            Rights::NONE,
            site,
        ));
    };
    port::unmask_line(line);
    Ok(())
}
