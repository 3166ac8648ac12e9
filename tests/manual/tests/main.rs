//! The manual, followed as a new user would.
//!
//! These tests run the three tools as last built, and `cargo test --workspace` builds them.

mod commands;
mod install;
mod packages;
mod page;
mod sensor_hub;
mod shell;
mod template;
mod text;

fn is_long() -> bool {
    std::env::var_os("EMB_LONG").is_some()
}
