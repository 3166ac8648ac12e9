//! The `uart` scenario.
#![no_std]
#![no_main]

emb_firmware::scenario!(uart, UART0);
