//! The kernel's threads as GDB threads.

use anyhow::Result;
use emb_decoder::elf::Elf;
use emb_decoder::snapshot::SavedContext;
use emb_decoder::symbols::Symbols;
use emb_link::gdb::Register;
use emb_trace_format::Lifecycle;

use crate::debuggee::Debuggee;
use crate::identity;
use crate::inspection::Inspection;

/// The thread id of the core while it runs no kernel thread: before the kernel starts, or in a handler.
/// A kernel thread has its object id.
const CORE_ID: u32 = 1;

pub struct GdbThread {
    pub id: u32,
    pub name: String,
    pub detail: String,
    pub registers: Whereabouts,
}

/// Where a thread's registers are.
#[derive(Clone)]
pub enum Whereabouts {
    Core,
    Saved(Box<SavedContext>),
    Unknown,
}

/// The threads of a halted target. The first is the one that the core is running.
pub fn list(elf: &Elf, debuggee: &mut dyn Debuggee) -> Vec<GdbThread> {
    kernel_threads(elf, debuggee).unwrap_or_else(|cause| {
        // Every message gives the cause first, and the advice after a semicolon.
        let cause = cause.to_string();
        vec![core(
            "core".into(),
            cause.split(';').next().unwrap_or_default(),
        )]
    })
}

fn core(name: String, detail: &str) -> GdbThread {
    GdbThread {
        id: CORE_ID,
        name,
        detail: detail.into(),
        registers: Whereabouts::Core,
    }
}

fn kernel_threads(elf: &Elf, debuggee: &mut dyn Debuggee) -> Result<Vec<GdbThread>> {
    identity::check_reach(elf, debuggee)?;
    anyhow::ensure!(
        identity::has_same_descriptor(elf, debuggee)?,
        "the target holds another build"
    );
    let mut look = Inspection::unverified(elf, debuggee)?;
    anyhow::ensure!(!look.is_left_over(), "the kernel has not started");
    let exception = look.exception().filter(|&number| number != 0);
    let mut threads = Vec::new();
    let mut started = look.snapshot.threads.clone();
    started.retain(|thread| thread.lifecycle == Lifecycle::Started);
    started.sort_by_key(|thread| (thread.id != look.snapshot.current, thread.id));
    for thread in &started {
        let in_core = thread.id == look.snapshot.current && exception.is_none();
        let mut detail = format!("priority {}, ", thread.priority);
        if thread.partition.is_some() {
            detail += &format!("in {}, ", look.partition_name(thread.partition));
        }
        detail += &match (thread.wait, look.state(thread)) {
            (Some(wait), "blocked") => format!("waits {}", look.describe_wait(thread.id, &wait)),
            (_, "running" | "ready") if thread.id == look.snapshot.current && !in_core => {
                "interrupted".into()
            }
            (_, state) => state.into(),
        };
        let registers = match look.context(thread) {
            _ if in_core => Whereabouts::Core,
            Ok(context) => Whereabouts::Saved(Box::new(context)),
            Err(_) => Whereabouts::Unknown,
        };
        threads.push(GdbThread {
            id: thread.id.0,
            name: look.name(thread.id),
            detail,
            registers,
        });
    }
    if !matches!(
        threads.first(),
        Some(GdbThread {
            registers: Whereabouts::Core,
            ..
        })
    ) {
        threads.insert(
            0,
            match exception {
                Some(number) => core(elf.label(number), "handler"),
                None => core("core".into(), "ending a thread"),
            },
        );
    }
    Ok(threads)
}

impl Whereabouts {
    /// The digits of one register, or `None` if the core's own value applies.
    pub fn digits(&self, register: &Register) -> Option<String> {
        let name = register.name.as_str();
        let numbered = |prefix| name.strip_prefix(prefix)?.parse::<usize>().ok();
        let words = |words: &[u32]| {
            hex::encode(
                words
                    .iter()
                    .flat_map(|w| w.to_le_bytes())
                    .collect::<Vec<_>>(),
            )
        };
        let unavailable = || "xx".repeat(register.size);
        let is_core = numbered("r").is_some() || ["sp", "lr", "pc", "xpsr", "psp"].contains(&name);
        let floating = match (numbered("s"), numbered("d")) {
            (Some(single), _) => Some(single..single.saturating_add(1)),
            (_, Some(double @ ..16)) => Some(2 * double..2 * double + 2),
            _ => (name == "fpscr").then_some(32..33),
        };
        let context = match self {
            Self::Core => return None,
            _ if !is_core && floating.is_none() => return None,
            // GDB gives up its whole thread list over one unavailable pc, so show a thread at 0.
            Self::Unknown if is_core => return Some("00".repeat(register.size)),
            Self::Unknown => return Some(unavailable()),
            Self::Saved(context) => context,
        };
        let digits = match floating {
            Some(range) => context
                .floating_point
                .and_then(|all| all.get(range).map(words)),
            None => (context.registers.named())
                .find(|(saved, _)| *saved == if name == "psp" { "sp" } else { name })
                .map(|(_, value)| words(&[value])),
        };
        Some(
            digits
                .filter(|digits| digits.len() == 2 * register.size)
                .unwrap_or_else(unavailable),
        )
    }
}

/// The document that `qXfer:threads:read` asks for.
pub fn describe(threads: &[GdbThread]) -> String {
    let quote = |text: &str| {
        [
            ("&", "&amp;"),
            ("<", "&lt;"),
            (">", "&gt;"),
            ("\"", "&quot;"),
        ]
        .iter()
        .fold(text.to_owned(), |text, (plain, entity)| {
            text.replace(plain, entity)
        })
    };
    let elements = threads.iter().map(
        |GdbThread {
             id, name, detail, ..
         }| {
            format!(
                "<thread id=\"{id:x}\" name=\"{}\">{}</thread>",
                quote(name),
                quote(detail)
            )
        },
    );
    format!(
        "<?xml version=\"1.0\"?><threads>{}</threads>",
        elements.collect::<String>()
    )
}
