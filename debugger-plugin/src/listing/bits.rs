//! `bits`: each thread's notification bits.

use std::fmt;

use emb_decoder::snapshot::Thread;
use emb_decoder::symbols::Symbols;
use emb_trace_format::Lifecycle;
use emb_trace_format::descriptor::Entry;
use serde::Serialize;

use crate::inspection::Inspection;
use crate::table::Table;

#[derive(Serialize)]
pub struct Bits {
    threads: Vec<ThreadBits>,
    /// False where this build does not keep who set a bit.
    setters_recorded: bool,
}

#[derive(Serialize)]
struct ThreadBits {
    thread: String,
    pending: u32,
    awaited: u32,
    mode: Option<&'static str>,
    sets: Option<u64>,
    bits: Vec<Bit>,
    #[serde(skip)]
    wait: Option<String>,
}

#[derive(Serialize)]
struct Bit {
    bit: u32,
    name: Option<String>,
    pending: bool,
    awaited: bool,
    bound: Vec<String>,
    setter: Option<Setter>,
}

#[derive(Serialize)]
struct Setter {
    context: String,
    partition: Option<String>,
    via: Option<String>,
    site: Option<String>,
}

pub fn list(look: &mut Inspection<'_>) -> Bits {
    let threads = look.snapshot.threads.clone();
    let started = threads.iter().filter(|t| t.lifecycle == Lifecycle::Started);
    Bits {
        threads: (started.map(|thread| thread_bits(look, thread)))
            .filter(|thread| !thread.bits.is_empty())
            .collect(),
        setters_recorded: look.elf.layout().place(Entry::ThreadSetters).size() > 0,
    }
}

fn thread_bits(look: &mut Inspection<'_>, thread: &Thread) -> ThreadBits {
    let awaited = thread.wait.and_then(|wait| wait.bits);
    let mask = awaited.map_or(0, |(mask, _)| mask);
    let name = look.name(thread.id);
    let bit = |bit: u32| Bit {
        bit,
        name: look.bit_name(thread.id, bit),
        pending: thread.pending >> bit & 1 != 0,
        awaited: mask >> bit & 1 != 0,
        bound: (look.snapshot.objects.iter())
            .filter(|object| !object.destroyed && object.binding == Some((thread.id, bit)))
            .map(|object| look.name(object.id))
            .collect(),
        setter: thread
            .setters
            .iter()
            .find(|setter| setter.bit == bit)
            .map(|setter| {
                let (context, partition) = look.setter(setter.context);
                Setter {
                    context,
                    partition,
                    via: setter.via.map(|id| look.name(id)),
                    site: look.elf.site(setter.site.0).map(|site| site.to_string()),
                }
            }),
    };
    ThreadBits {
        thread: name,
        pending: thread.pending,
        awaited: mask,
        mode: awaited.map(|(_, mode)| mode.name()),
        sets: thread.sets,
        bits: ((0..u32::BITS).map(bit))
            .filter(|bit| bit.pending || bit.awaited || !bit.bound.is_empty())
            .collect(),
        wait: awaited
            .and(thread.wait)
            .map(|wait| look.describe_wait(thread.id, &wait)),
    }
}

impl Bit {
    fn cells(&self, setters_recorded: bool) -> [String; 4] {
        let states = [(self.pending, "pending"), (self.awaited, "awaited")];
        let states: Vec<_> = states
            .iter()
            .filter(|(is, _)| *is)
            .map(|(_, word)| *word)
            .collect();
        let mut details = Vec::new();
        match &self.setter {
            Some(Setter {
                context,
                partition,
                via,
                site,
            }) => {
                let partition = partition.as_ref().map(|name| format!(" in {name}"));
                let context = format!("{context}{}", partition.unwrap_or_default());
                let via = via
                    .as_ref()
                    .map(|via| format!(" via {via}"))
                    .unwrap_or_default();
                let site = site
                    .as_ref()
                    .map(|site| format!(" at {site}"))
                    .unwrap_or_default();
                details.push(format!("set by {context}{via}{site}"));
            }
            None if self.pending && setters_recorded => details.push("setter unknown".into()),
            None if self.pending => details.push("setter not recorded in this build".into()),
            None => {}
        }
        if !self.bound.is_empty() {
            details.push(format!("bound to {}", self.bound.join(", ")));
        }
        [
            format!("  bit {}", self.bit),
            self.name.clone().unwrap_or_default(),
            if states.is_empty() {
                "clear".into()
            } else {
                states.join(", ")
            },
            details.join("; "),
        ]
    }
}

impl fmt::Display for Bits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::default();
        for thread in &self.threads {
            let wait = thread.wait.as_ref().map(|wait| format!(", waits {wait}"));
            let (name, pending) = (&thread.thread, thread.pending);
            table.line(format!(
                "{name}: pending {pending:#x}{}",
                wait.unwrap_or_default()
            ));
            for bit in &thread.bits {
                table.row(bit.cells(self.setters_recorded));
            }
        }
        if self.threads.is_empty() {
            table.line("no bit is pending, awaited or bound".into());
        }
        table.fmt(f)
    }
}
