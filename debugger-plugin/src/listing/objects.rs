//! `objects`: what threads can wait on.

use std::collections::HashSet;
use std::fmt;

use emb_decoder::snapshot::Object;
use emb_trace_format::ObjectType;
use serde::Serialize;

use crate::inspection::Inspection;
use crate::table::{Table, or_dash};

#[derive(Serialize)]
pub struct Objects {
    objects: Vec<ObjectRow>,
}

#[derive(Serialize)]
struct ObjectRow {
    name: String,
    address: u64,
    kind: &'static str,
    level: Option<u32>,
    capacity: Option<u32>,
    destroyed: bool,
    owner: Option<String>,
    waiters: Vec<String>,
    binding: Option<Binding>,
}

#[derive(Serialize)]
struct Binding {
    thread: String,
    bit: u32,
    bit_name: Option<String>,
}

pub fn list(look: &mut Inspection<'_>) -> Objects {
    let layout = look.elf.layout();
    let mut objects = look.snapshot.objects.clone();
    // The kernel lists an object only once it is bound or waited on. The ELF knows the rest.
    let listed: HashSet<_> = objects.iter().map(|object| object.id).collect();
    for declared in look
        .elf
        .kernel_objects()
        .iter()
        .filter(|object| object.is_waitable())
    {
        let id = layout.id(declared.address);
        if !listed.contains(&id) {
            objects.extend(look.snapshot.read_object(&mut look.memory, layout, id));
        }
    }
    let is_thread = |o: &Object| matches!(o.level.of, ObjectType::Thread | ObjectType::WorkQueue);
    objects.retain(|object| !is_thread(object) || !object.waiters.is_empty());
    let mut objects: Vec<_> = objects.iter().map(|object| row(look, object)).collect();
    objects.sort_by(|a, b| a.name.cmp(&b.name));
    Objects { objects }
}

fn row(look: &Inspection<'_>, object: &Object) -> ObjectRow {
    use ObjectType::{Barrier, EventFlags, MessageQueue, Mutex, Pipe, Pool, Semaphore};
    let is_counted = matches!(
        object.level.of,
        Semaphore | MessageQueue | Pipe | Pool | Barrier
    );
    let has_level = is_counted || matches!(object.level.of, Mutex | EventFlags);
    ObjectRow {
        name: look.name(object.id),
        address: look.address(object.id),
        kind: object.level.of.name(),
        level: has_level.then_some(object.level.value),
        capacity: object.capacity.filter(|_| is_counted),
        destroyed: object.destroyed,
        owner: object
            .owner
            .filter(|_| object.level.of == Mutex)
            .map(|id| look.name(id)),
        waiters: object.waiters.iter().map(|&id| look.name(id)).collect(),
        binding: object.binding.map(|(thread, bit)| Binding {
            thread: look.name(thread),
            bit,
            bit_name: look.bit_name(thread, bit),
        }),
    }
}

impl ObjectRow {
    fn level_text(&self) -> String {
        /// A limit this high is the kernel's way of having none.
        const UNLIMITED: u32 = u16::MAX as u32;
        match (self.level, self.capacity) {
            (Some(0), _) if self.kind == ObjectType::Mutex.name() => "free".into(),
            (Some(1), _) if self.kind == ObjectType::Mutex.name() => "locked".into(),
            (Some(depth), _) if self.kind == ObjectType::Mutex.name() => {
                format!("locked {depth} deep")
            }
            (Some(flags), _) if self.kind == ObjectType::EventFlags.name() => format!("{flags:#x}"),
            (Some(level), Some(capacity @ 1..UNLIMITED)) => format!("{level}/{capacity}"),
            (level, _) => or_dash(level),
        }
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.objects.is_empty() {
            return writeln!(f, "there are no objects");
        }
        let mut table = Table::with_headings(&["object", "kind", "level", ""]);
        for object in &self.objects {
            let details = [
                object.destroyed.then(|| "destroyed".into()),
                object
                    .owner
                    .as_ref()
                    .map(|owner| format!("owned by {owner}")),
                (!object.waiters.is_empty())
                    .then(|| format!("awaited by {}", object.waiters.join(", "))),
                object.binding.as_ref().map(
                    |Binding {
                         thread,
                         bit,
                         bit_name,
                     }| {
                        let name = bit_name.as_ref().map(|name| format!(" ({name})"));
                        format!("bound to bit {bit}{} of {thread}", name.unwrap_or_default())
                    },
                ),
            ];
            table.row([
                object.name.clone(),
                object.kind.replace('_', " "),
                object.level_text(),
                details.into_iter().flatten().collect::<Vec<_>>().join("; "),
            ]);
        }
        table.fmt(f)
    }
}
