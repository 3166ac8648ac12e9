//! The decoder and `embtrace`, tested through their public interfaces.

mod capture_file;
mod captures;
mod command_line;
mod numbers;
mod script;
mod seeded;
mod support;
mod time;
mod witness;
