//! What a link produces, a capture stores and the model consumes.

use std::time::Duration;

use emb_trace_format::{Classes, ObjectId, State};

use crate::symbols::Log;

/// One thing that a link saw. Order matters: each input follows the trace bytes sent before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// The next bytes of the trace channel, cut anywhere.
    Trace(Vec<u8>),
    /// The next bytes of the log channel, cut anywhere. Decoding them takes the ELF.
    LogBytes(Vec<u8>),
    /// One log message, already decoded.
    Log(Log),
    /// The kernel's state, read from memory. Send it any time before the trace bytes that follow it.
    Snapshot(Restatement),
    /// The link is up, for the first time or again. The bytes that follow continue no earlier ones.
    Attached(Attachment),
    /// The bytes since [`Self::Attached`] were in the ring already: history, not the present.
    EndOfBacklog,
    /// The link saw the target reset. Only needed where the stream may not show it: RAM was lost.
    Reset,
    /// The core is halted, and every trace byte from before the halt has been sent.
    Halted,
    /// The core runs again.
    Resumed,
    /// The host's clock, from any fixed start, just after the ring was emptied. About ten a second
    /// are enough to check the rate of the target's clock.
    HostTime(Duration),
}

/// What a link can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    /// It sends [`Input::Halted`]. Otherwise a stop at a breakpoint looks like slow firmware.
    pub sees_halts: bool,
    /// It will send [`Input::EndOfBacklog`].
    pub marks_backlog: bool,
}

/// A whole round of [`State`] records, all true at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restatement {
    /// As in the sync record.
    pub build_id: u32,
    /// As in the sync record.
    pub boot: u16,
    /// Ticks of the trace clock in a second.
    pub hz: u32,
    /// The classes being recorded.
    pub classes: Classes,
    /// Events raised since boot at that moment.
    pub count: u64,
    /// Ticks since boot, which the ages in `records` count back from.
    pub time: u64,
    /// The running thread.
    pub thread: ObjectId,
    /// The innermost traced exception, or zero.
    pub exception: u32,
    /// The recorder's running checksum, if a stretch is open in the ring. It verifies that stretch
    /// so far, which a halted core will not seal.
    pub open_checksum: Option<u32>,
    /// From [`State::Begin`] to [`State::End`]. Leave out the end if some object was unreadable.
    pub records: Vec<State>,
}
