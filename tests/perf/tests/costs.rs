//! Holds the costs on the target to their recorded figures.

use emb_perf::Figures;
use emb_perf::targets::TARGETS;

#[test]
fn no_figure_has_grown_by_three_percent_or_past_a_target_that_it_met() {
    let recorded = std::fs::read(emb_perf::recorded_figures()).unwrap();
    let recorded: Figures = serde_json::from_slice(&recorded).unwrap();
    let measured = emb_perf::figures().unwrap();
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
