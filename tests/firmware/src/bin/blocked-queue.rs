//! The `blocked-queue` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(blocked_queue);
