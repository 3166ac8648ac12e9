//! What the kernel needs from the machine. Both ports give the same functions; the target picks one.
#![allow(unsafe_code)]

#[cfg(target_os = "none")]
pub(crate) mod cortex_m;
#[cfg(emb_isolated)]
pub(crate) use cortex_m::containment::*;
#[cfg(all(target_os = "none", feature = "trace"))]
pub(crate) use cortex_m::vectors::*;
#[cfg(target_os = "none")]
pub(crate) use cortex_m::{cpu::*, image::*, mask::*, switch::*};

#[cfg(not(target_os = "none"))]
pub mod sim;
#[cfg(not(target_os = "none"))]
pub(crate) use sim::{cpu::*, image::*};
