//! Small applications, one healthy and eight with a classic fault.
//!
//! Each is written once. On the host, [`ALL`] boots it on the sim port; on a board, `main` calls its
//! `start` and routes its interrupt to it. [`board`] is all that differs between the two.
#![cfg_attr(target_os = "none", no_std)]
#![deny(unsafe_code)]

#[macro_use]
pub mod board;

pub mod blocked_queue;
pub mod crash;
pub mod inversion;
pub mod overload;
// A board's kernel has budgets only if its build asks for them.
#[cfg(not(target_os = "none"))]
pub mod runaway;
#[cfg(not(target_os = "none"))]
mod simulated;
pub mod slow_handler;
pub mod stale_bit;
pub mod uart;
pub mod undrained;

#[cfg(not(target_os = "none"))]
pub use simulated::{ALL, Scenario, find};
