//! What the cases need from a machine.
#![allow(unsafe_code)]

use emb::time::Duration;

/// A machine's part of the suite. A firmware exports one as `CONFORMANCE_PORT`.
pub struct Port {
    /// Raises interrupt 0, 1 or 2, whose handlers call [`on_interrupt`](crate::on_interrupt).
    /// Each preempts those before it, and 2 is above the ceiling if there is one.
    pub raise: fn(usize),
    /// Spends processor time.
    pub burn: fn(Duration),
    /// Calls a function with interrupts masked.
    pub masked: fn(&mut dyn FnMut()),
    /// Fills the floating-point registers, if there are any, with values from a seed, calls a
    /// function that may be preempted, and asserts that those it must preserve are unchanged.
    pub with_float_registers: fn(u32, fn()),
    /// Microseconds from boot to a moment at which the counter, or 32-bit time, wraps.
    pub wrap_micros: u64,
    /// What the alarm was last set to, with the clock's arming latency added back, if it has one.
    pub unhurried_alarm_micros: fn() -> Option<u32>,
    /// Raises an interrupt as urgent as 2 inside a kernel call, and tells whether it ran there.
    pub preempts_the_kernel: fn() -> bool,
    /// The case has returned.
    pub finish: fn(),
}

#[cfg(target_os = "none")]
// SAFETY: the firmware defines it with this type.
unsafe extern "Rust" {
    #[link_name = "CONFORMANCE_PORT"]
    pub(crate) safe static PORT: Port;
}
#[cfg(not(target_os = "none"))]
pub(crate) use crate::sim::PORT;

pub fn burn(duration: Duration) {
    (PORT.burn)(duration);
}

pub fn masked<R>(section: impl FnOnce() -> R) -> R {
    let (mut section, mut result) = (Some(section), None);
    (PORT.masked)(&mut || result = section.take().map(|section| section()));
    result.expect("the port calls the section")
}

pub fn with_float_registers(seed: u32, during: fn()) {
    (PORT.with_float_registers)(seed, during);
}
