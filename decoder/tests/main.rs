//! The decoder and `embtrace`, tested through their public interfaces.

mod budgets;
mod capture_file;
mod captures;
mod command_line;
mod exports;
mod fixtures;
mod lints;
mod numbers;
mod overruns;
mod partitions;
mod script;
mod seeded;
mod simulated;
mod support;
mod time;
mod why;
mod witness;
