//! embtop as its users run it.

mod board;
mod command;
mod keys;
mod support;
mod terminal;
mod views;
