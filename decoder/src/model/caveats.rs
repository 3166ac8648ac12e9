//! What a reader must know before trusting the figures.

use emb_trace_format::Classes;

use super::Model;
use crate::units::{Ns, counted};

/// With a coarser clock than this, a typical kernel call takes no time at all.
const COARSE_NS: u64 = 10_000;

impl Model {
    /// One sentence for each way in which the trace so far is less than whole. A sound trace has none.
    pub fn caveats(&self) -> Vec<String> {
        let health = &self.health;
        let mut caveats = Vec::new();
        if health.lost > 0 {
            let cause = match health.overflows {
                0 => "bytes were damaged or never read",
                _ => "the link could not keep up; enlarge the trace ring or record fewer classes",
            };
            let (events, gaps) = (counted(health.lost, "event"), counted(health.gaps, "gap"));
            caveats.push(format!("{events} lost in {gaps}: {cause}"));
        }
        if health.damaged_bytes > 0 {
            let bytes = counted(health.damaged_bytes, "damaged byte");
            caveats.push(format!("{bytes} left out"));
        }
        if health.damaged_logs > 0 {
            let logs = counted(health.damaged_logs, "damaged log message");
            caveats.push(format!("{logs} left out"));
        }
        if health.unknown_events > 0 {
            let events = counted(health.unknown_events, "event");
            caveats.push(format!(
                "{events} of unknown kinds skipped; use the tools of the firmware's emb release"
            ));
        }
        if health.not_recorded != Classes::NONE {
            let names = class_names(health.not_recorded).join(", ");
            caveats.push(format!(
                "not recorded for some or all of the trace: {names}"
            ));
        }
        if let (1.., Some(given)) = (health.foreign_boots, self.given.build_id()) {
            let (boots, other) = (counted(health.foreign_boots, "boot"), health.foreign_build);
            caveats.push(format!(
                "the ELF is build {given:08x}, so it names nothing in {boots} of build {other:08x}"
            ));
        }
        caveats.extend(health.clock_fault.map(|fault| fault.to_string()));
        if self.boot.clock.resolution_ns() > COARSE_NS {
            let tick = Ns(self.boot.clock.resolution_ns());
            caveats.push(format!(
                "the trace clock ticks every {tick}, so shorter times read as zero or one tick"
            ));
        }
        if health.contradictions > 0 {
            let places = counted(health.contradictions, "place");
            caveats.push(format!(
                "the trace contradicts itself in {places}; check the firmware for memory corruption"
            ));
        }
        caveats
    }
}

/// The names of `classes`, as users type them.
pub fn class_names(classes: Classes) -> Vec<&'static str> {
    (Classes::NAMED.into_iter())
        .filter_map(|(name, class)| classes.contains(class).then_some(name))
        .collect()
}
