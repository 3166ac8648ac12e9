//! The real binary against firmware on QEMU, through the unmodified probe-rs, OpenOCD and a UART.

mod attach;
mod faults;
mod flash;
mod passive;
mod rig;
mod scenarios;
mod setup;
mod time;
