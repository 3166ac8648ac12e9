//! A partition's faults and denials, in the words that every tool uses.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use std::fmt;

use emb_trace_format::{FaultKind, Rights};
use serde::Serialize;

use crate::model::{Denial, Incident, Known, Model, PartitionFault};
use crate::symbols::{Symbols, printable};
use crate::units::Ns;

/// It displays as `memory access in sensor::MAIN, touching control::GAINS, in sensor::poll (src/sensor.rs:9)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FaultReport {
    pub kind: &'static str,
    pub thread: Option<String>,
    pub item: Option<String>,
    pub pc: Option<u32>,
    pub function: Option<String>,
    pub address: Option<u32>,
    pub touched: Option<String>,
    pub consumed_ns: Option<u64>,
    pub site: Option<String>,
    pub time_ns: Known<u64>,
}

impl FaultReport {
    /// What the numbers of a fault tell. Who faulted, where it says and when are left empty.
    pub fn of(symbols: &dyn Symbols, kind: FaultKind, pc: u32, address: u32, ns: u64) -> Self {
        let [pc, address] = [pc, address].map(|word| Some(word).filter(|&word| word != 0));
        let text = |text: String| printable(&text).into_owned();
        Self {
            kind: kind.name(),
            thread: None,
            item: None,
            pc,
            function: pc.and_then(|pc| Some(text(symbols.instruction(pc)?.to_string()))),
            address,
            touched: address.and_then(|address| symbols.variable(address).map(text)),
            consumed_ns: (kind == FaultKind::Overrun).then_some(ns),
            site: None,
            time_ns: None,
        }
    }

    /// The report of a fault in a trace.
    pub fn new(model: &Model, fault: &PartitionFault) -> Self {
        let symbols = model.symbols_of(fault.site.build_id);
        Self {
            thread: fault.thread.map(|thread| model[thread].name.clone()),
            item: fault.item.map(|item| model[item].name.clone()),
            site: model.site_label(fault.site),
            time_ns: fault.time,
            ..Self::of(symbols, fault.kind, fault.pc, fault.address, fault.consumed)
        }
    }
}

impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.replace('_', " "))?;
        if let Some(who) = self.item.as_ref().or(self.thread.as_ref()) {
            write!(f, " in {who}")?;
        }
        if let Some(consumed) = self.consumed_ns {
            write!(f, ", after running for {}", Ns(consumed))?;
        }
        match (&self.touched, self.address) {
            (Some(name), _) => write!(f, ", touching {name}")?,
            (None, Some(address)) => write!(f, ", touching {address:#010x}")?,
            (None, None) => {}
        }
        match (&self.site, &self.function, self.pc) {
            (Some(site), ..) => write!(f, ", at {site}"),
            (_, Some(function), _) => write!(f, ", in {function}"),
            (_, _, Some(pc)) => write!(f, ", at {pc:#010x}"),
            _ => Ok(()),
        }
    }
}

/// It displays as `missing right on control::COMMANDS (needs send)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DenialReport {
    pub reason: &'static str,
    pub handle: Option<String>,
    pub right: Option<String>,
    pub site: Option<String>,
}

impl DenialReport {
    /// The report of a denial in a trace.
    pub fn new(model: &Model, denial: &Denial) -> Self {
        let symbols = model.symbols_of(denial.site.build_id);
        Self {
            reason: denial.reason.name(),
            handle: (denial.handle != 0).then(|| symbols.variable_label(denial.handle)),
            right: (denial.right != Rights::NONE).then(|| denial.right.to_string()),
            site: model.site_label(denial.site),
        }
    }
}

impl fmt::Display for DenialReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason.replace('_', " "))?;
        (self.handle.iter()).try_for_each(|handle| write!(f, " on {handle}"))?;
        (self.right.iter()).try_for_each(|right| write!(f, " (needs {right})"))
    }
}

/// A sentence about a partition that has stopped or started. Other incidents can be too many to tell.
pub fn announce(model: &Model, incident: &Incident) -> Option<String> {
    let (partition, what, site) = match *incident {
        Incident::Faulted(partition, fault) => {
            let (name, fault) = (&model[partition].name, FaultReport::new(model, &fault));
            return Some(format!("partition {name} faulted: {fault}"));
        }
        Incident::Stopped(partition, site) => (partition, "stopped", site),
        Incident::Restarted(partition, site) => (partition, "restarted", site),
        _ => return None,
    };
    let site = model.site_label(site).map(|site| format!(" at {site}"));
    let (name, site) = (&model[partition].name, site.unwrap_or_default());
    Some(format!("partition {name} was {what}{site}"))
}
