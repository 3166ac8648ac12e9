//! Objects that carry data between contexts.
//!
//! A blocked thread leaves the address of its message or buffer as its request. Whoever makes
//! progress possible does the copy for it, so no later caller can get in between.

mod message_queue;
mod pipe;

pub use message_queue::{MessageQueue, SendError, SendResult};
pub use pipe::Pipe;
