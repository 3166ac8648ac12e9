//! The kernel's conformance suite. Each case is written once, and runs from a reset on every port.
//!
//! A port provides a [`Port`], calls [`begin`] for each of the [`cases`], and hears of the end
//! through [`Port::finish`] or as a kernel fault, which it passes to [`judge`].
#![no_std]
#![deny(unsafe_code)]

#[cfg(not(target_os = "none"))]
extern crate std;

// A partition's description must be able to name each of its objects.
#[doc(hidden)]
pub mod cases;
#[cfg(not(target_os = "none"))]
pub mod explorer;
#[doc(hidden)]
pub mod fixture;
mod port;
#[doc(hidden)]
pub mod runner;
#[cfg(not(target_os = "none"))]
pub mod sim;

pub use cases::{Case, cases};
pub use fixture::on_interrupt;
pub use port::Port;
pub use runner::{Verdict, begin, judge};
