//! The `undrained` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(undrained, ADC);
