//! Finding a chip by name.

use probe_rs::Target;
use probe_rs::config::{Registry, RegistryError};

use crate::{LinkError, ProbeArgs};

const SUGGESTIONS: usize = 4;
const GENERIC: &str = "A plain core name such as Cortex-M4 is enough for everything but flashing.";

pub(super) fn find(arguments: &ProbeArgs) -> Result<Target, LinkError> {
    let Some(name) = arguments
        .chip
        .as_deref()
        .map(str::trim)
        .filter(|name| !name.is_empty())
    else {
        return Err(LinkError::new(
            "no chip is named",
            format!("Pass --chip NAME or set PROBE_RS_CHIP. {GENERIC}"),
        ));
    };
    let mut registry = Registry::from_builtin_families();
    if let Some(path) = &arguments.chip_description_path {
        let unusable = |error: &dyn std::error::Error| {
            let what = format!("cannot use the chip description {}", path.display());
            LinkError::because(what, error, "Give a YAML file from probe-rs's target-gen.")
        };
        let text = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
        registry
            .add_target_family_from_yaml(&text)
            .map_err(|error| unusable(&error))?;
    }
    let chip = registry.get_target_by_name(name).map_err(|error| {
        let cause = match error {
            RegistryError::ChipNotUnique(..) => format!("more than one chip is called {name:?}"),
            _ => format!("no chip is called {name:?}"),
        };
        let advice = match nearest(&registry, name).as_slice() {
            [] => format!("`probe-rs chip list` shows the names. {GENERIC}"),
            names => format!("Did you mean {}?", names.join(", ")),
        };
        LinkError::new(cause, advice)
    })?;
    if !chip.default_core().core_type.is_cortex_m() {
        let cause = format!("{} does not have a Cortex-M core", chip.name);
        return Err(LinkError::new(
            cause,
            "emb runs on Cortex-M only. Check --chip.",
        ));
    }
    Ok(chip)
}

/// The closest names. A part number with its package suffix, or the start of one, comes close too.
fn nearest<'a>(registry: &'a Registry, typed: &str) -> Vec<&'a str> {
    let plain = |name: &str| -> String {
        name.to_ascii_lowercase()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .take(40)
            .collect()
    };
    let typed = plain(typed);
    let mut ranked: Vec<_> = registry
        .families()
        .iter()
        .flat_map(|family| &family.variants)
        .map(|chip| {
            let name = plain(&chip.name);
            let common = name.len().min(typed.len());
            let start = strsim::osa_distance(&name[..common], &typed[..common]);
            (
                start,
                strsim::osa_distance(&name, &typed),
                common,
                chip.name.as_str(),
            )
        })
        .filter(|&(start, _, common, _)| common >= 3 && start <= common / 4)
        .collect();
    ranked.sort_unstable();
    let best = ranked.first().map(|entry| entry.0);
    let equals = ranked.into_iter().take_while(|entry| Some(entry.0) == best);
    equals.take(SUGGESTIONS).map(|entry| entry.3).collect()
}
