//! The last fault, which a reset in the same piece of trace would otherwise hide.

use emb_decoder::incident::announce;
use emb_decoder::model::{Incident, Model, Observer, Step};
use emb_trace_format::Event;

/// The boot that it ended, and a sentence about it.
#[derive(Clone, Default)]
pub struct LastFault(pub Option<(u64, String)>);

impl LastFault {
    #[cold]
    fn note(&mut self, model: &Model) {
        self.0 = model.fault().map(|fault| {
            let mut text = format!("The kernel stopped: {}", fault.kind.name());
            text.extend(model.name(fault.context).map(|name| format!(" in {name}")));
            text.extend(
                model
                    .site_label(fault.site)
                    .map(|site| format!(" at {site}")),
            );
            (model.health().boots, text + ".")
        });
    }
}

impl Observer for LastFault {
    #[inline]
    fn event(&mut self, model: &Model, step: &Step) {
        if let Event::Fault { .. } = step.event {
            self.note(model);
        }
    }
}

/// How many times partitions have faulted in the trace, and a sentence about the last.
#[derive(Clone, Default)]
pub struct PartitionFaults(pub u64, pub String);

impl Observer for PartitionFaults {
    fn incident(&mut self, model: &Model, incident: &Incident) {
        if let Incident::Faulted(..) = incident {
            *self = Self(self.0 + 1, announce(model, incident).unwrap_or_default());
        }
    }
}
