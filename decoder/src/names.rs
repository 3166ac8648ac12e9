//! What things are called in answers, and how a typed name is matched.

use emb_trace_format::{LabelId, WaitReason};

use crate::model::{Model, ObjectIx, ThreadIx};
use crate::symbols::printable;

/// Whether `typed` is `name` or the end of its path, in either case: `rx_work` is `uart::DRIVER.rx_work`.
pub fn is_named(name: &str, typed: &str) -> bool {
    let split = (name.len().checked_sub(typed.len())).and_then(|at| name.split_at_checked(at));
    split.is_some_and(|(path, end)| {
        end.eq_ignore_ascii_case(typed) && (path.is_empty() || path.ends_with([':', '.']))
    })
}

/// The name of a bit, or else its number.
pub(crate) fn bit(model: &Model, thread: ThreadIx, bit: u32) -> String {
    (model.bit_name(thread, bit)).unwrap_or_else(|| format!("bit{bit}"))
}

/// A span, as in `the span "filter"`, and its line.
pub(crate) fn span(model: &Model, build_id: u32, label: LabelId) -> (String, Option<String>) {
    let symbols = model.symbols_of(build_id);
    let text = (symbols.label_text(label.0)).unwrap_or_else(|| format!("label#{:#x}", label.0));
    let line = symbols
        .label_site(label.0)
        .map(|line| printable(&line.to_string()).into_owned());
    (format!("the span \"{}\"", printable(&text)), line)
}

/// What a blocked thread is doing, as in `waiting for FRAMES`.
pub(crate) fn wait(model: &Model, reason: WaitReason, object: Option<ObjectIx>) -> String {
    let object = object.map_or("an object", |object| &model[object].name);
    match reason {
        WaitReason::Sleep => "sleeping".into(),
        WaitReason::Notify => "waiting for its bits".into(),
        WaitReason::None | WaitReason::Work => "waiting".into(),
        WaitReason::Take | WaitReason::Signal => format!("waiting for {object}"),
        WaitReason::Room => format!("waiting for room in {object}"),
        WaitReason::Lock => format!("waiting to lock {object}"),
        WaitReason::Join => format!("waiting for {object} to end"),
        WaitReason::Flush => format!("waiting to flush {object}"),
        WaitReason::Cancel => format!("waiting for a cancelled handler on {object}"),
    }
}
