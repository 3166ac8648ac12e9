//! What a link says about itself.

use std::fmt;

/// How a link is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// The chip or the address, for a title.
    pub target: String,
    /// Whether data is arriving, and if not, the likely cause.
    pub condition: Condition,
    /// Trace bytes received.
    pub bytes: u64,
    /// How near the link is to losing data, from 0 to 1: the ring's fullest in the last second or
    /// two, or a serial line's use. A TCP link cannot tell.
    pub fullness: Option<f32>,
    /// Whether halts are seen. If not, time at a breakpoint looks like latency.
    pub sees_halts: bool,
}

/// Whether data is arriving, and if not, the likely cause. It displays as a cause and a next step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// The link is being set up.
    #[default]
    Connecting,
    /// Data has arrived lately.
    Flowing,
    /// All is well, but the firmware is raising no events.
    Quiet,
    /// The connection is lost, for this reason, and is being tried again.
    Reconnecting(String),
    /// The link's thread has ended; the text says why, if it could tell.
    Ended(Option<String>),
    /// A passive link is open, and has carried nothing.
    Silent,
    /// A passive link carries something other than a trace.
    NotATrace,
    /// There is no RTT control block yet.
    NoBlock,
    /// The control block has no trace channel.
    NoChannel,
    /// What is in RAM was left by the last run, and the firmware has yet to start again.
    StaleBlock,
    /// The block was there, and cannot be seen now.
    Hidden,
    /// The core has its data cache on, and the trace does not show in RAM.
    DataCache,
    /// The core is halted.
    Halted,
    /// The core has locked up.
    LockedUp,
    /// The kernel's scheduler has not been started.
    NotStarted,
    /// Every event class is switched off.
    SwitchedOff,
    /// Something else is emptying the ring.
    Contended,
    /// The target no longer runs the ELF's build; the text says what differs.
    OtherBuild(String),
}

impl Condition {
    /// Whether there is nothing for the user to put right.
    pub fn is_healthy(&self) -> bool {
        matches!(self, Self::Connecting | Self::Flowing | Self::Quiet)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Connecting => "Connecting.",
            Self::Flowing => "Receiving.",
            Self::Quiet => "The firmware is raising no events.",
            Self::Reconnecting(cause) => return write!(formatter, "Reconnecting: {cause}."),
            Self::Ended(None) => "The link has ended. Start again to reconnect.",
            Self::Ended(Some(cause)) => cause,
            Self::Silent => "Connected, but nothing arrives. The firmware may be idle or halted; else check that it is the emb-trace channel that is sent.",
            Self::NotATrace => "Bytes arrive, but they are not a trace. Check the RTT channel's number, or the baud rate.",
            Self::NoBlock => "Waiting for the firmware to set up RTT. It may be in a bootloader, or may not call emb::rtt::init!().",
            Self::NoChannel => "The RTT block has no emb-trace channel. Add it to the application's block with emb::rtt::join!().",
            Self::StaleBlock => "The RTT block in RAM is from the last run. The firmware has not started again; it may be in a bootloader.",
            Self::Hidden => "The RTT block cannot be read: the chip is asleep with its bus off, or restarting. Enable debug in sleep, or idle without WFI.",
            Self::DataCache => "Nothing arrives, and the data cache is on. Place RTT in uncached RAM with emb::rtt::init!(section: ...).",
            Self::Halted => "The core is halted. Resume it in the debugger, or pass --reset.",
            Self::LockedUp => "The core has locked up after a fault. `embdbg crash` shows what led to it.",
            Self::NotStarted => "The kernel has not been started. The firmware is still setting up, or stuck doing so.",
            Self::SwitchedOff => "Every event class is switched off. Pass --classes all.",
            Self::Contended => "Something else is emptying the trace ring. Stop the other reader, or the firmware's UART drain.",
            Self::OtherBuild(difference) => difference,
        })
    }
}
