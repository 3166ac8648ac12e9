//! Choosing and opening a probe.

use std::fmt;

use emb_decoder::symbols::printable;
use probe_rs::probe::list::{Accessibility, Lister};
use probe_rs::probe::{DebugProbeSelector, Probe};

use crate::{LinkError, ProbeArgs};

const PERMISSIONS: &str =
    "Install the udev rules from https://probe.rs/docs/getting-started/probe-setup and replug it.";

/// A probe that is plugged in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeInfo {
    /// Its product name.
    pub name: String,
    /// The value for `--probe`.
    pub selector: String,
    /// Whether this user may open it.
    pub permitted: bool,
}

impl fmt::Display for ProbeInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{}  {}",
            printable(&self.selector),
            printable(&self.name)
        )?;
        formatter.write_str(if self.permitted {
            ""
        } else {
            "  (no permission to open it)"
        })
    }
}

/// Every probe on USB.
pub fn list_probes() -> Vec<ProbeInfo> {
    matching(None)
}

fn matching(selector: Option<&DebugProbeSelector>) -> Vec<ProbeInfo> {
    let probes = Lister::new().list_with_access(selector).into_iter();
    probes
        .map(|probe| ProbeInfo {
            selector: DebugProbeSelector::from(&probe.info).to_string(),
            name: probe.info.identifier,
            permitted: probe.accessibility == Accessibility::Accessible,
        })
        .collect()
}

pub(super) fn choose(arguments: &ProbeArgs) -> Result<ProbeInfo, LinkError> {
    let wanted = arguments
        .probe
        .as_deref()
        .filter(|selector| !selector.is_empty());
    only(matching(wanted.map(parse).transpose()?.as_ref()), wanted)
}

fn parse(selector: &str) -> Result<DebugProbeSelector, LinkError> {
    selector.parse().map_err(|_| {
        LinkError::new(
            format!("{selector:?} does not select a probe"),
            "Write VID:PID or VID:PID:SERIAL, as `embtop --list-probes` shows them.",
        )
    })
}

fn only(mut probes: Vec<ProbeInfo>, wanted: Option<&str>) -> Result<ProbeInfo, LinkError> {
    if probes.len() > 1 {
        let choices: Vec<_> = probes
            .iter()
            .map(|probe| format!("--probe {probe}"))
            .collect();
        let advice = format!("Choose one: {}", choices.join("; "));
        return Err(LinkError::new(
            format!("{} probes are connected", probes.len()),
            advice,
        ));
    }
    match (probes.pop(), wanted) {
        (Some(probe), _) if probe.permitted => Ok(probe),
        (Some(probe), _) => Err(LinkError::new(
            format!(
                "this user may not open the probe {}",
                printable(&probe.name)
            ),
            PERMISSIONS,
        )),
        (None, Some(wanted)) => Err(LinkError::new(
            format!("no probe matches {wanted}"),
            "`embtop --list-probes` shows those that are connected.",
        )),
        (None, None) => Err(LinkError::new(
            "no debug probe is connected",
            "Plug one in with a data cable, or try `embtop --demo`, which needs none.",
        )),
    }
}

/// Opens a probe, with its clock at `speed` kHz or else at its own default.
pub(super) fn open(
    arguments: &ProbeArgs,
    info: &ProbeInfo,
    speed: Option<u32>,
) -> Result<Probe, LinkError> {
    let is_socket = info.selector.contains(":unix:") || info.selector.contains(":tcp:");
    let mut probe = Lister::new().open(parse(&info.selector)?).map_err(|error| {
        let advice = match is_socket {
            true => "Check that its server, such as `cargo board`, is still running.",
            false => "A probe serves one program at a time: close any debugger or logger that has it.",
        };
        LinkError::because(format!("cannot open the probe {}", printable(&info.selector)), &error, advice)
    })?;
    if let Some(protocol) = arguments.protocol {
        probe.select_protocol(protocol).map_err(|error| {
            LinkError::because(
                format!("the probe cannot use {protocol}"),
                &error,
                "Drop --protocol.",
            )
        })?;
    }
    if let Some(speed) = speed {
        probe.set_speed(speed).map_err(|error| {
            let what = format!("the probe cannot run at {speed} kHz");
            LinkError::because(what, &error, "Try another --speed.")
        })?;
    }
    Ok(probe)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(selector: &str, permitted: bool) -> ProbeInfo {
        ProbeInfo {
            name: "ST-Link".into(),
            selector: selector.into(),
            permitted,
        }
    }

    #[test]
    fn only_one_usable_probe_is_chosen_unasked() {
        let (first, second) = (probe("0483:374b:A", true), probe("0483:374b:B", true));
        assert_eq!(only(vec![first.clone()], None), Ok(first.clone()));

        let several = only(vec![first, second], None).unwrap_err().advice;
        assert!(several.contains("--probe 0483:374b:A") && several.contains("--probe 0483:374b:B"));
        assert_eq!(
            only(vec![], None).unwrap_err().cause,
            "no debug probe is connected"
        );
        assert!(
            only(vec![probe("0483:374b", false)], None)
                .unwrap_err()
                .advice
                .contains("udev")
        );
    }
}
