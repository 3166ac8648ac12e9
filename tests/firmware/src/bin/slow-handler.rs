//! The `slow-handler` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(slow_handler, ADC);
