//! From `docs/links.md`. It is a crate of its own, since a crate has one RTT control block.
#![no_std]

pub fn join() -> rtt_target::UpChannel {
    let channels = rtt_target::rtt_init! { up: { 0: { size: 256, name: "Terminal" } 1: {} } };
    emb::rtt::join!().unwrap();
    channels.up.0
}
