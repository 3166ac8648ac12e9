//! Every thread's bits at one moment.
#![allow(missing_docs, reason = "docs/embtrace.md describes the fields")]

use std::fmt;

use serde::Serialize;

use crate::model::{Known, Model, Moment, Observer, Setter, ThreadIx, ThreadState, bit_numbers};
use crate::table::HEADING;
use crate::units::{Ns, Time};

/// Keeps the state that held after every event up to one time.
#[derive(Clone, Debug)]
pub struct StateAt {
    time: u64,
    boot: Option<u64>,
    found: Option<Vec<ThreadBits>>,
}

/// It displays as a paragraph of `embtrace who --at`, with styles for `anstream`.
#[derive(Clone, Debug, Serialize)]
pub struct ThreadBits {
    pub thread: String,
    #[serde(flatten)]
    pub moment: Moment,
    pub state: Known<&'static str>,
    pub waits_for: Option<&'static str>,
    pub awaited: Option<u32>,
    pub wait_site: Option<String>,
    pub bits: Known<u32>,
    pub known: u32,
    pub pending: Vec<PendingBit>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PendingBit {
    pub bit: u32,
    pub name: Option<String>,
    pub age_ns: Known<u64>,
    pub last_setter: Known<LastSetter>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LastSetter {
    pub context: Known<String>,
    pub partition: Known<String>,
    #[serde(skip)]
    has_partitions: bool,
    pub site: Known<String>,
    pub via: Option<String>,
    pub time_ns: Known<u64>,
}

impl StateAt {
    /// Looks for `time` in one boot, or else in the first that covers it.
    pub fn new(time: u64, boot: Option<u64>) -> Self {
        Self {
            time,
            boot,
            found: None,
        }
    }

    /// The state, unless the trace up to `model` does not cover that time.
    pub fn finish(mut self, model: &Model) -> Option<Vec<ThreadBits>> {
        if model.now() == self.time && model.health().boots > 0 {
            self.keep(model);
        }
        self.found
    }

    #[cold]
    fn keep(&mut self, model: &Model) {
        let moment = Moment {
            time_ns: self.time,
            ..model.moment()
        };
        if self.found.is_none() && self.boot.is_none_or(|boot| boot == moment.boot) {
            let threads = model.threads().iter();
            let bits = threads.map(|(index, _)| ThreadBits::new(model, index, moment));
            self.found = Some(bits.collect());
        }
    }
}

impl Observer for StateAt {
    #[inline(always)]
    fn advance(&mut self, model: &Model, ns: u64) {
        if (model.now() - ns..model.now()).contains(&self.time) {
            self.keep(model);
        }
    }
}

impl ThreadBits {
    fn new(model: &Model, index: ThreadIx, moment: Moment) -> Self {
        let thread = &model[index];
        let pending = |bit| PendingBit {
            bit,
            name: model.bit_name(index, bit),
            age_ns: (thread.bits.raised(bit))
                .filter(|&raised| model.since(raised).is_some())
                .map(|raised| moment.time_ns.saturating_sub(raised)),
            last_setter: (thread.bits.setter(bit)).map(|setter| LastSetter::new(model, setter)),
        };
        Self {
            thread: thread.name.clone(),
            moment,
            state: match thread.state {
                ThreadState::Unknown => None,
                ThreadState::Unstarted => Some("unstarted"),
                ThreadState::Ready { .. } if model.running_thread() == Some(index) => {
                    Some("running")
                }
                ThreadState::Ready { .. } => Some("ready"),
                ThreadState::Blocked(_) => Some("blocked"),
                ThreadState::Terminated => Some("terminated"),
            },
            waits_for: thread.wait().map(|wait| wait.reason.name()),
            awaited: thread
                .wait()
                .map(|wait| wait.mask)
                .filter(|&mask| mask != 0),
            wait_site: thread.wait().and_then(|wait| model.site_label(wait.site)),
            bits: thread.bits.word(),
            known: thread.bits.known,
            pending: bit_numbers(thread.bits.pending).map(pending).collect(),
        }
    }
}

impl LastSetter {
    pub(super) fn new(model: &Model, setter: &Setter) -> Self {
        Self {
            context: model.name(setter.context).map(String::from),
            partition: model.partition_name(setter.context).map(String::from),
            has_partitions: model.has_partitions(),
            site: model.site_label(setter.site),
            via: setter.via.map(|object| model[object].name.clone()),
            time_ns: setter.time,
        }
    }
}

impl fmt::Display for LastSetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.context.as_deref().unwrap_or("?"))?;
        if self.has_partitions && self.context != self.partition {
            write!(f, " in {}", self.partition.as_deref().unwrap_or("?"))?;
        }
        if let Some(via) = &self.via {
            write!(f, " via {via}")?;
        }
        if let Some(site) = &self.site {
            write!(f, " ({site})")?;
        }
        (self.time_ns).map_or(Ok(()), |time| write!(f, " at {} s", Time(time)))
    }
}

impl fmt::Display for ThreadBits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state.unwrap_or("state unknown");
        write!(f, "{HEADING}{}{HEADING:#}: {state}", self.thread)?;
        match (self.awaited, self.waits_for) {
            (Some(mask), _) => write!(f, " for bits {mask:#x}")?,
            (None, Some(reason)) => write!(f, " ({reason})")?,
            (None, None) => {}
        }
        if let Some(site) = &self.wait_site {
            write!(f, " at {site}")?;
        }
        match self.bits {
            Some(0) => writeln!(f, ", no bits pending")?,
            Some(bits) => writeln!(f, ", bits {bits:#x} pending")?,
            None => writeln!(f, ", bits {:#x} unknown", !self.known)?,
        }
        for pending in &self.pending {
            write!(f, "  bit {}", pending.bit)?;
            if let Some(name) = &pending.name {
                write!(f, " {name}")?;
            }
            if let Some(age) = pending.age_ns {
                write!(f, " for {}", Ns(age))?;
            }
            match &pending.last_setter {
                Some(setter) => writeln!(f, ", last set by {setter}")?,
                None => writeln!(f, ", setter unknown")?,
            }
        }
        Ok(())
    }
}
