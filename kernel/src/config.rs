//! The build-time configuration. Set it in the `[env]` table of `.cargo/config.toml`.

include!(concat!(env!("OUT_DIR"), "/config.rs"));
