//! The kernel's tests, on the sim port and on QEMU.

mod explorer;
mod qemu;
mod sim;
mod support;
