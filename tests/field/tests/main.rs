//! The kernel in the field: when it fails, and among other people's code.

mod boards;
mod faults;
mod futures;
mod guest;
mod rig;
mod watchdog;
