//! The `inversion` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(inversion);
