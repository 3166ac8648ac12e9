//! Measures instructions, bytes and sizes. All of them repeat exactly, so tests can hold them.
#![forbid(unsafe_code)]

pub mod run;
pub mod size;
pub mod targets;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use emb_board::Firmware;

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

/// Every figure of the default configuration.
pub fn figures() -> Result<Figures> {
    let mut figures = costs(|firmware| firmware)?;
    figures.extend(size::figures()?);
    Ok(figures)
}
