//! Times and counts as people read and type them.

use std::fmt;

const SECOND: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 9] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("min", 60 * SECOND),
    ("h", 3600 * SECOND),
];

/// A length of time in nanoseconds. It displays with three digits, as `1.25 ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ns(pub u64);

impl fmt::Display for Ns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The limits are where rounding carries into the next digit.
        let (value, unit) = match self.0 {
            ns @ ..1_000 => return f.pad(&format!("{ns} ns")),
            ns @ ..999_500 => (ns as f64 / 1e3, "us"),
            ns @ ..999_500_000 => (ns as f64 / 1e6, "ms"),
            ns => (ns as f64 / 1e9, "s"),
        };
        let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// A time since boot in nanoseconds. It displays as seconds with every digit, as `1.000250000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{:09}", self.0 / SECOND, self.0 % SECOND))
    }
}

/// Reads a time such as `500us` or `1.5 s`, in nanoseconds. Only zero may go without a unit.
pub fn parse_ns(text: &str) -> Result<u64, String> {
    let refusal = || {
        format!(
            "{text:?} is not a time; write a number and one of ns, us, ms, s, min, h, as in 500us or 1.5s"
        )
    };
    let trimmed = text.trim();
    let unit = trimmed.trim_start_matches(|c: char| c.is_ascii_digit() || "._".contains(c));
    let number = trimmed[..trimmed.len() - unit.len()].replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits: u128 = (format!("{whole}{fraction}").parse()).map_err(|_| refusal())?;
    let scale = match UNITS.iter().find(|u| u.0.eq_ignore_ascii_case(unit.trim())) {
        Some(&(_, scale)) => scale,
        None if digits == 0 && unit.is_empty() => 0,
        None => return Err(refusal()),
    };
    (digits.checked_mul(scale.into()))
        .zip(10u128.checked_pow(fraction.len() as u32))
        .and_then(|(scaled, divisor)| u64::try_from(scaled / divisor).ok())
        .ok_or_else(|| format!("{text:?} is too long a time; the limit is 584 years"))
}

/// A count. It displays with commas between its thousands.
pub(crate) struct Grouped(pub u64);

impl fmt::Display for Grouped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            count @ ..1000 => count.fmt(f),
            count => indicatif::HumanCount(count).fmt(f),
        }
    }
}

/// `count` with commas between its thousands.
pub fn grouped(count: u64) -> String {
    Grouped(count).to_string()
}

/// `count` and a noun that takes an s in the plural, as `1,024 events`.
pub fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", grouped(count))
}
