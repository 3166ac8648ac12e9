//! Events as users see them: a name and named fields, whichever record carried them.
//!
//! The fields of one name are always the same, in the same order.

mod buffer;
mod lines;
mod texts;

use std::sync::LazyLock;

use emb_trace_format::{Event, LabelId, ObjectId, Rights, SetOutcome, SiteId, Value, WakeResult};

use crate::model::{Context, Known, Model, Notice, Step, Work, class_names};
pub use buffer::Buffer;
pub use lines::{Format, Lines, line};
pub use texts::Texts;

/// The names that [`notice`] gives.
const NOTICES: [&str; 9] = [
    "boot",
    "before_attach",
    "lost",
    "damage",
    "classes",
    "halted",
    "resumed",
    "clock_fault",
    "log",
];

/// The value of a field. [`Texts`] turns ids into text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    /// A thread, item, object or interrupt.
    Name(ObjectId),
    /// A source line.
    Site(SiteId),
    /// The name of a span or value.
    Label(LabelId),
    /// Notification bits, and whose they are.
    Bits(u32, ObjectId),
    /// A code address.
    Address(u32),
    /// An address that a partition passed or touched, by the name of what lies there.
    Variable(u32),
    /// A time. The field's name ends in `_ns`.
    Nanos(u64),
    /// A count.
    Number(u64),
    /// A value of the application's.
    Signed(i32),
    /// Yes or no.
    Flag(bool),
    /// One of a few words, which needs no escaping.
    Word(&'static str),
    /// Any text.
    Text(&'a str),
    /// There is no such thing.
    Absent,
    /// The trace does not say.
    Unknown,
}

/// Every name that an event or a notice can have.
pub fn names() -> Vec<&'static str> {
    let events = Event::KINDS.iter().map(|kind| kind.2);
    let shorthand =
        |name: &&str| ["work_start_prompt", "work_end_idle", "wake_stale"].contains(name);
    (events.filter(|name| !shorthand(name)).chain(NOTICES)).collect()
}

/// The name of `event`.
#[inline(always)]
pub fn name(event: &Event) -> &'static str {
    match event {
        Event::WorkStartPrompt { .. } => "work_start",
        Event::WorkEndIdle { .. } => "work_end",
        Event::WakeStale { .. } => "wake",
        other => other.name(),
    }
}

/// `context` as a field.
#[inline(always)]
pub fn context(model: &Model, context: Context) -> Field<'static> {
    Field::Name(match context {
        Context::Unknown => return Field::Unknown,
        Context::Main => ObjectId::NONE,
        Context::Kernel => return Field::Word("kernel"),
        Context::Thread(thread) => model[thread].id,
        Context::Item(item) | Context::Timer(item) => model[item].id,
        Context::Interrupt(irq) => model[irq].id,
    })
}

/// Shows each field of `step` to `each`. It is inlined for each field of each event, so keep it small.
#[inline(always)]
pub fn fields(model: &Model, step: &Step, mut each: impl FnMut(&'static str, Field<'static>)) {
    let woke = |outcome| Field::Flag(outcome == SetOutcome::Woke);
    match step.event {
        Event::WorkStart { item, .. } | Event::WorkStartPrompt { item } => {
            each("queue", queue(model, step.work));
            each("item", Field::Name(item));
            each("latency_ns", nanos(step.work.and_then(|work| work.ns)));
        }
        Event::WorkEnd { .. } | Event::WorkEndIdle { .. } => {
            let item = step.work.and_then(|work| work.item);
            let (requeued, next) = match step.event {
                Event::WorkEndIdle { next } => (false, Field::Name(next)),
                event => (
                    matches!(event, Event::WorkEnd { requeued: true, .. }),
                    Field::Absent,
                ),
            };
            each("queue", queue(model, step.work));
            each(
                "item",
                item.map_or(Field::Unknown, |item| Field::Name(model[item].id)),
            );
            each("duration_ns", nanos(step.work.and_then(|work| work.ns)));
            each("requeued", Field::Flag(requeued));
            each("next", next);
        }
        Event::NotifySet {
            target,
            bits,
            site,
            outcome,
        } => {
            each("target", Field::Name(target));
            each("bits", Field::Bits(bits.0, target));
            each("woke", woke(outcome));
            each("dropped", Field::Flag(outcome == SetOutcome::Dropped));
            each("site", site_field(site));
        }
        Event::BindSignal {
            object,
            thread,
            bit,
            outcome,
        } => {
            each("object", Field::Name(object));
            each("thread", Field::Name(thread));
            each("bit", Field::Number(bit.into()));
            each("woke", woke(outcome));
        }
        Event::Fault {
            kind,
            address,
            site,
        } => {
            each("kind", Field::Word(kind.name()));
            each("address", Field::Address(address));
            each("site", site_field(site));
        }
        Event::BudgetOverrun { .. }
        | Event::BudgetReplenish { .. }
        | Event::DeadlineMiss { .. }
        | Event::ShareThrottle { .. }
        | Event::ShareRelease { .. }
        | Event::ThreadThrottle { .. }
        | Event::CriticalOverrun { .. }
        | Event::PartitionThread { .. }
        | Event::PartitionFault { .. }
        | Event::PartitionStop { .. }
        | Event::PartitionRestart { .. }
        | Event::ObjectReset { .. }
        | Event::Denial { .. }
        | Event::WakeStale { .. } => {
            for (key, field) in protection_fields(model, step) {
                each(key, field);
            }
        }
        event => {
            let mut of = None;
            event.visit(
                #[inline(always)]
                |key, value| {
                    if let Value::Level(level) = value {
                        of = Some(level.of);
                    }
                    each(public_key(key), stored_field(model, step, value));
                },
            );
            if let Some(of) = of {
                each("type", Field::Word(of.name()));
            }
        }
    }
}

/// These events are rare, so they share one copy of the code that writes a field.
#[cold]
#[inline(never)]
fn protection_fields(model: &Model, step: &Step) -> Vec<(&'static str, Field<'static>)> {
    let mut fields = Vec::new();
    let mut add = |key, value| {
        let key = match key {
            "consumed" => "consumed_ns",
            "capacity" => "capacity_ns",
            "refill_in" => "refill_in_ns",
            "left" => "left_ns",
            "used" => "used_ns",
            "allowed" => "allowed_ns",
            other => public_key(other),
        };
        let field = match (key, value) {
            ("pc", Value::Number(pc)) => Field::Address(pc),
            ("handle" | "address", Value::Number(0)) => Field::Absent,
            ("handle" | "address", Value::Number(address)) => Field::Variable(address),
            ("consumed_ns", Value::Nanos(ns)) if ns.0 == 0 => Field::Absent,
            (_, Value::Rights(rights)) => rights_field(rights),
            _ => stored_field(model, step, value),
        };
        fields.push((key, field));
    };
    step.event.visit(&mut add as &mut dyn FnMut(_, _));
    match step.event {
        Event::ObjectReset { level, .. } => fields.push(("type", Field::Word(level.of.name()))),
        Event::WakeStale { .. } => fields.push(("result", Field::Word(WakeResult::Stale.name()))),
        _ => {}
    }
    fields
}

fn rights_field(rights: Rights) -> Field<'static> {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let sets = (0..=Rights::ALL.bits()).map(Rights::from_bits);
        sets.map(|rights| rights.to_string()).collect()
    });
    match rights {
        Rights::NONE => Field::Absent,
        _ => Field::Word(&NAMES[rights.bits() as usize]),
    }
}

// Unoptimised, a copy for each field of each event would overflow the stack.
#[cfg_attr(not(debug_assertions), inline(always))]
fn public_key(key: &'static str) -> &'static str {
    match key {
        "late" => "late_ns",
        "due_in" => "due_in_ns",
        "period" => "period_ns",
        other => other,
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn stored_field(model: &Model, step: &Step, value: Value) -> Field<'static> {
    match value {
        Value::Object(id) => id.some().map_or(Field::Absent, Field::Name),
        Value::Site(id) => site_field(id),
        Value::Label(id) => Field::Label(id),
        Value::Bits(bits) => Field::Bits(bits.0, thread_of(model, step.context)),
        Value::Level(level) => Field::Number(level.value.into()),
        Value::Ticks(ticks) => Field::Nanos(model.boot().clock.ns(ticks.0)),
        Value::Nanos(ns) => Field::Nanos(ns.0),
        Value::Number(number) => Field::Number(number.into()),
        Value::Signed(number) => Field::Signed(number),
        Value::Flag(flag) => Field::Flag(flag),
        Value::Choice(word) => Field::Word(word),
        Value::Rights(rights) => Field::Number(rights.bits().into()),
    }
}

fn thread_of(model: &Model, context: Context) -> ObjectId {
    let thread = match context {
        Context::Thread(thread) => Some(thread),
        Context::Item(item) => model[item].queue,
        _ => None,
    };
    thread.map_or(ObjectId::NONE, |thread| model[thread].id)
}

#[inline(always)]
fn queue(model: &Model, work: Option<Work>) -> Field<'static> {
    work.map_or(Field::Unknown, |work| Field::Name(model[work.queue].id))
}

#[inline(always)]
fn nanos(ns: Known<u64>) -> Field<'static> {
    ns.map_or(Field::Unknown, Field::Nanos)
}

#[inline(always)]
fn site_field(id: SiteId) -> Field<'static> {
    match id {
        SiteId::NONE => Field::Absent,
        id => Field::Site(id),
    }
}

/// The name and time of `notice`, unless it is not listed.
pub fn notice(model: &Model, notice: &Notice<'_>) -> Option<(&'static str, Known<u64>)> {
    let name = match notice {
        Notice::Restated => return None,
        Notice::Log { time, .. } => return Some(("log", *time)),
        Notice::Boot => "boot",
        Notice::BeforeAttach(_) => "before_attach",
        Notice::Lost { .. } => "lost",
        Notice::Damage { .. } => "damage",
        Notice::Classes(_) => "classes",
        Notice::Halted => "halted",
        Notice::Resumed => "resumed",
        Notice::Clock(_) => "clock_fault",
    };
    Some((name, (model.health().boots > 0).then(|| model.now())))
}

/// Shows each field of `notice` to `each`.
pub fn notice_fields(
    model: &Model,
    notice: &Notice<'_>,
    mut each: impl FnMut(&'static str, Field<'_>),
) {
    let boot = model.boot();
    match *notice {
        Notice::Boot => {
            each("boot", Field::Number(model.health().boots));
            each("build_id", Field::Text(&format!("{:08x}", boot.build_id)));
            each("clock_hz", Field::Number(boot.clock.hz().into()));
            each("simulated", Field::Flag(boot.simulated));
            each(
                "recorded",
                Field::Text(&class_names(boot.classes).join(",")),
            );
        }
        Notice::BeforeAttach(count) => each("count", Field::Number(count)),
        Notice::Lost {
            count,
            since,
            overflowed,
        } => {
            each("count", Field::Number(count));
            each("gap_ns", Field::Nanos(model.now().saturating_sub(since)));
            each("overflowed", Field::Flag(overflowed));
        }
        Notice::Damage { bytes } => each("bytes", Field::Number(bytes)),
        Notice::Classes(classes) => each("recorded", Field::Text(&class_names(classes).join(","))),
        Notice::Clock(fault) => each("message", Field::Text(&fault.to_string())),
        Notice::Log { log, .. } => {
            let level = log.level.map(|level| level.to_string());
            let site = log.source.as_ref().map(|source| source.to_string());
            each("level", level.as_deref().map_or(Field::Absent, Field::Text));
            each("message", Field::Text(&log.text));
            each("site", site.as_deref().map_or(Field::Unknown, Field::Text));
        }
        Notice::Restated | Notice::Halted | Notice::Resumed => {}
    }
}
