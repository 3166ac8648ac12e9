//! The kernel's tests, on the sim port and on QEMU.

mod budgets;
mod explorer;
mod masking;
mod qemu;
mod refused;
mod sim;
mod storm;
mod support;
