//! Measures instructions, bytes and sizes. All of them repeat exactly, so tests can hold them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use emb_board::{Firmware, Machine};

use crate::{run, size};

/// Figures by the name of their row.
pub type Figures = BTreeMap<String, f64>;

/// Where `cargo perf --record` keeps the figures that the tests hold the code to.
pub fn recorded_figures() -> PathBuf {
    emb_board::repository().join("tests/perf/figures.json")
}

/// The instruction and byte rows for the benchmark as `configure` builds it, traced and untraced.
pub fn costs(configure: impl Fn(Firmware) -> Firmware) -> Result<Figures> {
    let mut figures = Figures::new();
    let firmware = configure(Firmware::new("bench"));
    for row in run::rows(&firmware.clone().untraced())? {
        figures.insert(row.name, row.mean);
    }
    for row in run::traced_rows(&firmware)? {
        if row.name.starts_with("event") {
            figures.insert(format!("{}_worst", row.name), row.worst.into());
            figures.insert(row.name.clone(), row.mean);
        } else {
            figures.insert(format!("{}_traced", row.name), row.mean);
        }
        if row.bytes > 0.0 {
            figures.insert(format!("{}_bytes", row.name), row.bytes);
        }
    }
    Ok(figures)
}

/// The rows of the isolated profile, on Cortex-M33.
fn system_calls() -> Result<Figures> {
    let traced = Firmware::new("bench-calls")
        .workspace("tests/isolation/firmware")
        .machine(Machine::Mps2An505);
    let mut figures = Figures::new();
    for (suffix, firmware) in [("", traced.clone().untraced()), ("_traced", traced)] {
        let rows = run::rows(&firmware)?.into_iter();
        figures.extend(rows.map(|row| (row.name + suffix, row.mean)));
    }
    Ok(figures)
}

/// Every figure of the default configuration.
pub fn figures() -> Result<Figures> {
    let mut figures = costs(|firmware| firmware)?;
    figures.extend(size::figures()?);
    figures.extend(system_calls()?);
    Ok(figures)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::targets::TARGETS;

    #[test]
    fn no_figure_has_grown_by_three_percent_or_past_a_target_that_it_met() {
        let recorded = std::fs::read(recorded_figures()).unwrap();
        let recorded: Figures = serde_json::from_slice(&recorded).unwrap();
        let measured = figures().unwrap();
        assert!(
            measured.keys().eq(recorded.keys()),
            "the rows have changed; run `cargo perf --record`"
        );
        let limit = |row: &str| {
            let met = TARGETS
                .iter()
                .find(|target| target.0 == row && recorded[row] <= target.1);
            (recorded[row] * 1.03).min(met.map_or(f64::MAX, |target| target.1))
        };
        let grown: Vec<_> = (measured.iter())
            .filter(|(row, figure)| **figure > limit(row))
            .map(|(row, figure)| format!("{row}: {figure}, from {}", recorded[row]))
            .collect();
        assert!(grown.is_empty(), "{grown:#?}");
    }
}
