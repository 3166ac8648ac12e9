//! The command-line options of a live link.

use std::ffi::OsString;

use emb_decoder::elf::Elf;
use emb_trace_format::Classes;

use crate::{FlashProgress, LinkError, Live, ProbeArgs, Source, Startup};

/// Every way to reach a live trace. A probe is the default.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Link")]
pub struct LinkArgs {
    /// Read the trace from an RTT server: OpenOCD, pyOCD or J-Link
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "serial")]
    pub tcp: Option<String>,
    /// Read defmt logs from that server too
    #[arg(long, value_name = "HOST:PORT", requires = "tcp")]
    pub tcp_log: Option<String>,
    /// Ask J-Link for this RTT channel [default: 1, if the server is seen to be J-Link]
    #[arg(long, value_name = "N", requires = "tcp")]
    pub rtt_channel: Option<u8>,
    /// Read the trace from a serial port
    #[arg(long, value_name = "PORT")]
    pub serial: Option<String>,
    /// The serial port's rate
    #[arg(long, value_name = "N", default_value_t = 115_200)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub baud: u32,
    /// Run the ELF on this QEMU machine, such as mps2-an385, and watch it
    #[arg(long, value_name = "MACHINE", conflicts_with_all = ["tcp", "serial", "flash", "reset"])]
    pub qemu: Option<String>,
    /// More options for QEMU
    #[arg(last = true, value_name = "QEMU_OPTIONS", requires = "qemu")]
    pub qemu_options: Vec<OsString>,
    /// Write the ELF to flash, then reset and watch
    #[arg(long, conflicts_with_all = ["tcp", "serial"])]
    pub flash: bool,
    /// Reset the target, to watch it from its start
    #[arg(long, conflicts_with_all = ["tcp", "serial"])]
    pub reset: bool,
    /// Record only these while attached: thread, interrupt, notify, work, sync, timer, user; or all
    #[arg(long, value_name = "LIST", value_parser = parse_classes, conflicts_with_all = ["tcp", "serial"])]
    pub classes: Option<Classes>,
    /// Which probe and chip.
    #[command(flatten)]
    pub probe: ProbeArgs,
}

impl LinkArgs {
    /// Whether a link that needs no ELF was asked for.
    pub(crate) fn is_passive(&self) -> bool {
        self.tcp.is_some() || self.serial.is_some()
    }

    /// The source that these options describe.
    pub fn source(&self, elf: Option<&Elf>) -> Result<Source, LinkError> {
        if let Some(address) = self.tcp.clone() {
            return Ok(Source::Tcp {
                address,
                log_address: self.tcp_log.clone(),
                channel: self.rtt_channel,
            });
        }
        if let Some(port) = self.serial.clone() {
            return Ok(Source::Serial {
                port,
                baud: self.baud,
            });
        }
        if let Some(machine) = self.qemu.clone() {
            let advice = "Run `embtop FIRMWARE.elf --qemu MACHINE`.";
            let missing = || LinkError::new("QEMU needs the firmware's ELF file", advice);
            return Ok(Source::Qemu {
                machine,
                elf: elf.cloned().ok_or_else(missing)?,
                options: self.qemu_options.clone(),
            });
        }
        let elf = elf.cloned().ok_or_else(|| {
            LinkError::new(
                "a probe needs the firmware's ELF file",
                "Run `embtop FIRMWARE.elf --chip NAME`.",
            )
        })?;
        let startup = match (self.flash, self.reset) {
            (true, _) => Startup::Flash,
            (false, true) => Startup::Reset,
            (false, false) => Startup::Attach,
        };
        Ok(Source::Probe {
            probe: self.probe.clone(),
            elf,
            startup,
        })
    }

    /// Starts the link that these options describe.
    pub fn start(
        &self,
        elf: Option<&Elf>,
        progress: &mut dyn FnMut(FlashProgress),
    ) -> Result<Live, LinkError> {
        let live = Live::start(self.source(elf)?, progress)?;
        if let Some(classes) = self.classes {
            live.set_classes(classes);
        }
        Ok(live)
    }
}

fn parse_classes(list: &str) -> Result<Classes, String> {
    let known = Classes::NAMED
        .into_iter()
        .chain([("all", Classes::ALL), ("none", Classes::NONE)]);
    list.split(',').try_fold(Classes::NONE, |classes, typed| {
        let found = known
            .clone()
            .find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
        found.map(|(_, class)| classes | class).ok_or_else(|| {
            let names: Vec<_> = known.clone().map(|(name, _)| name).collect();
            format!(
                "{typed:?} is not an event class; choose from {}",
                names.join(", ")
            )
        })
    })
}
