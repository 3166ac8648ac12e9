//! The `overload` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(overload, ADC; 4096);
