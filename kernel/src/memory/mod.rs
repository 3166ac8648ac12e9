//! Bounded allocators. The kernel itself uses none of them.

mod arena;
#[cfg(feature = "heap")]
mod heap;
mod pool;

pub use arena::{Arena, ArenaBox};
#[cfg(feature = "heap")]
pub use heap::Heap;
#[cfg(emb_isolated)]
pub(crate) use pool::SlotLink;
pub use pool::{Block, Pool};
