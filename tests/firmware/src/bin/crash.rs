//! The `crash` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(crash, UART0);
