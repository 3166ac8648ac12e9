//! Debug probes, through probe-rs.

mod chips;
mod flash;
mod link;
mod select;

use std::path::PathBuf;

use probe_rs::probe::WireProtocol;

pub use flash::{FlashProgress, Startup};
pub use link::ProbeLink;
pub use select::{ProbeInfo, list_probes};

use crate::LinkError;

/// Each option names it, or it would also head the options that follow these in a command.
const HEADING: &str = "Probe";

/// The options that choose a probe and a chip. They and their variables are named as in probe-rs.
///
/// As the environment can supply any of them, none should be declared to conflict with another
/// source of data.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ProbeArgs {
    /// The chip, by its probe-rs name, such as nRF52840_xxAA
    #[arg(long, env = "PROBE_RS_CHIP", value_name = "NAME")]
    #[arg(help_heading = HEADING)]
    pub chip: Option<String>,
    /// The probe, as VID:PID or VID:PID:SERIAL [default: the only one connected]
    #[arg(long, env = "PROBE_RS_PROBE", value_name = "SELECTOR")]
    #[arg(help_heading = HEADING)]
    pub probe: Option<String>,
    /// The debug clock in kHz [default: 4000, or the most that works]
    #[arg(long, env = "PROBE_RS_SPEED", value_name = "KHZ")]
    #[arg(help_heading = HEADING)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=200_000))]
    pub speed: Option<u32>,
    /// swd or jtag
    #[arg(long, env = "PROBE_RS_PROTOCOL")]
    #[arg(help_heading = HEADING)]
    pub protocol: Option<WireProtocol>,
    /// Hold the reset line while attaching, which restarts the firmware
    #[arg(long, env = "PROBE_RS_CONNECT_UNDER_RESET")]
    #[arg(help_heading = HEADING)]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    pub connect_under_reset: bool,
    /// A probe-rs target description, for a chip that is not built in
    #[arg(long, env = "PROBE_RS_CHIP_DESCRIPTION_PATH", value_name = "YAML")]
    #[arg(help_heading = HEADING)]
    pub chip_description_path: Option<PathBuf>,
}

impl ProbeArgs {
    /// The options for one chip behind one probe.
    pub fn new(chip: &str, probe: &str) -> Self {
        Self {
            chip: Some(chip.to_owned()),
            probe: Some(probe.to_owned()),
            ..Self::default()
        }
    }

    /// The probe that these options select.
    pub(crate) fn choose_probe(&self) -> Result<ProbeInfo, LinkError> {
        select::choose(self)
    }

    /// Attaches without halting or resetting the target, unless `connect_under_reset` is set.
    pub fn attach(&self) -> Result<ProbeLink, LinkError> {
        flash::start(self, Startup::Attach, None, &mut |_| {})
    }
}
