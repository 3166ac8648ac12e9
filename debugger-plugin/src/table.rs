//! Tables, and what goes in their cells.

use std::fmt;

pub use emb_decoder::table::TextTable as Table;
use emb_decoder::units::Ns;

/// A value, or a dash where there is none.
pub fn or_dash(value: Option<impl fmt::Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// `in 3 ms`, or `2 ms overdue`.
pub fn due(nanos: i64) -> String {
    match u64::try_from(nanos) {
        Ok(left) => format!("in {}", Ns(left)),
        Err(_) => format!("{} overdue", Ns(nanos.unsigned_abs())),
    }
}
