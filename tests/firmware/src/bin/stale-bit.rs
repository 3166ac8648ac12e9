//! The `stale-bit` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(stale_bit, DMA);
