//! The link against mock memory, mock servers, and QEMU behind the virtual probe.

mod causes;
mod mock;
mod options;
mod reader;
mod streams;
