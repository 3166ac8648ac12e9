//! A live view of an emb kernel.
//!
//! ```text
//! source -> pump -> recording
//!             `---> state -> app and views -> terminal
//!                     `----> plain output
//! ```
//!
//! The pump has a thread of its own, so drawing never delays the trace. [`State`] and [`App`] take
//! their inputs as values and draw to a buffer, so tests drive them with no terminal and no clock.
#![forbid(unsafe_code)]

mod app;
mod demo;
mod keys;
mod options;
mod plain;
mod pump;
mod run;
mod save;
mod source;
mod state;
mod terminal;
mod trigger;
mod view;

pub use app::{App, Effect};
pub use run::main;
pub use save::Clip;
pub use state::{Origin, State};
pub use terminal::show;
pub use view::Look;
