//! `partitions`: each partition's state, counts, threads and last fault.

use std::fmt;

use emb_decoder::incident::FaultReport;
use emb_decoder::snapshot::{Partition, PartitionFault};
use emb_trace_format::{Lifecycle, SiteId};
use serde::Serialize;

use crate::inspection::Inspection;
use crate::table::Table;

#[derive(Serialize)]
pub struct Partitions {
    partitions: Vec<PartitionRow>,
}

#[derive(Serialize)]
struct PartitionRow {
    name: String,
    address: u64,
    state: &'static str,
    faults: u32,
    restarts: u32,
    denials: u32,
    threads: Vec<String>,
    last_fault: Option<FaultReport>,
}

pub fn list(look: &Inspection<'_>) -> Partitions {
    let rows = look.snapshot.partitions.iter().map(|it| row(look, it));
    let mut partitions: Vec<_> = rows.collect();
    partitions.sort_by(|a, b| a.name.cmp(&b.name));
    Partitions { partitions }
}

fn row(look: &Inspection<'_>, partition: &Partition) -> PartitionRow {
    let threads = (look.snapshot.threads.iter())
        .filter(|it| it.partition == Some(partition.id) && it.lifecycle == Lifecycle::Started);
    PartitionRow {
        name: look.name(partition.id),
        address: look.address(partition.id),
        state: partition.run.name(),
        faults: partition.faults,
        restarts: partition.generation,
        denials: partition.denials,
        threads: threads.map(|thread| look.name(thread.id)).collect(),
        last_fault: partition.last_fault.map(|it| fault(look, it)),
    }
}

fn fault(look: &Inspection<'_>, fault: PartitionFault) -> FaultReport {
    FaultReport {
        thread: fault.thread.map(|id| look.name(id)),
        site: (fault.site != SiteId::NONE).then(|| look.site(fault.site)),
        ..FaultReport::of(
            look.elf,
            fault.kind,
            fault.pc,
            fault.address,
            fault.consumed,
        )
    }
}

impl fmt::Display for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.partitions.is_empty() {
            return writeln!(f, "there are no partitions; they need EMB_PROFILE=isolated");
        }
        let headings = [
            "partition",
            "state",
            "faults",
            "restarts",
            "denials",
            "threads",
        ];
        let mut table = Table::with_headings(&headings);
        for partition in &self.partitions {
            table.row([
                partition.name.clone(),
                partition.state.into(),
                partition.faults.to_string(),
                partition.restarts.to_string(),
                partition.denials.to_string(),
                partition.threads.join(", "),
            ]);
            if let Some(fault) = &partition.last_fault {
                table.line(format!("  last fault: {fault}"));
            }
        }
        table.fmt(f)
    }
}
