//! `embdbg` and the debuggers that call it, against firmware on QEMU.

mod bootloader;
mod crashes;
mod damage;
mod debuggers;
mod elf;
mod formats;
mod listings;
mod partitions;
mod rig;
mod server;
mod stepping;
