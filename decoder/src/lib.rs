//! Turns what an emb target emits into answers.
#![forbid(unsafe_code)]

pub mod capture;
pub mod check;
pub mod crash;
pub mod diff;
pub mod elf;
pub mod export;
pub mod figure;
pub mod histogram;
pub mod incident;
pub mod input;
pub mod lint;
pub mod listing;
pub mod memory;
pub mod model;
pub mod names;
pub mod output_file;
pub mod session;
pub mod snapshot;
pub mod stats;
pub mod stream;
pub mod symbols;
pub mod table;
pub mod units;
pub mod who;
pub mod why;
