//! The pieces of Rust that a description holds. Each has one spelling, and is safe to paste into code.

use std::fmt;

use serde::Deserialize;

/// The most elements that one range stands for.
const LONGEST_RANGE: usize = 4096;

pub fn is_identifier(text: &str) -> bool {
    let mut letters = text.chars();
    text.starts_with(|first: char| !first.is_ascii_digit())
        && letters.all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// A path as the crate's root would write it, such as `sensor::run`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct RustPath(pub Vec<String>);

impl RustPath {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let text = text.strip_prefix("crate::").unwrap_or(text);
        let segments: Vec<_> = text.split("::").map(str::to_owned).collect();
        let is_name = |segment: &String| {
            is_identifier(segment) && !["crate", "self", "super"].contains(&segment.as_str())
        };
        segments.iter().all(is_name).then_some(Self(segments))
    }

    pub fn last(&self) -> &str {
        self.0.last().expect("a path has a segment")
    }

    pub fn is_within(&self, module: &Self) -> bool {
        self.0.starts_with(&module.0)
    }
}

impl TryFrom<String> for RustPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!("{text:?} is not a Rust path in ASCII; write one such as \"sensor::run\"")
        })
    }
}

impl fmt::Display for RustPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.join("::"))
    }
}

/// A static, or a field or an element of one, such as `sensor::PORTS[0].rx_work`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Place {
    pub root: RustPath,
    /// The fields and indices after the static's name.
    pub projection: String,
}

impl Place {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (root, mut rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        let mut projection = String::new();
        while !rest.is_empty() {
            if let Some(inside) = rest.strip_prefix('[') {
                let (index, after) = inside.split_once(']')?;
                projection += &format!("[{}]", index.trim().parse::<usize>().ok()?);
                rest = after;
            } else {
                let field = rest.strip_prefix('.')?.split(['.', '[']).next()?;
                (is_identifier(field) || field.parse::<u8>().is_ok()).then_some(())?;
                projection += &format!(".{field}");
                rest = &rest[1 + field.len()..];
            }
        }
        let root = RustPath::parse(root)?;
        Some(Self { root, projection })
    }
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!(
                "{text:?} is not a static, or a field or an element of one; \
                 write it as \"sensor::READY\", \"sensor::UART.rx_work\" or \"sensor::STACKS[0]\""
            )
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.root, self.projection)
    }
}

/// A [`Place`], or one for each index of a range, as in `sensor::PORTS[0..4].rx_work`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Places(pub Vec<Place>);

impl TryFrom<String> for Places {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let with_range = text.split_once("..").and_then(|(before, after)| {
            let ((head, start), (end, tail)) = (before.rsplit_once('[')?, after.split_once(']')?);
            let indices = start.trim().parse::<usize>().ok()?..end.trim().parse().ok()?;
            Some((head, indices, tail))
        });
        let Some((head, indices, tail)) = with_range else {
            return Ok(Self(vec![text.try_into()?]));
        };
        if !(1..=LONGEST_RANGE).contains(&indices.len()) {
            return Err(format!(
                "the range in {text:?} must have from 1 to {LONGEST_RANGE} elements"
            ));
        }
        let places = indices.map(|index| format!("{head}[{index}]{tail}").try_into());
        places.collect::<Result<_, _>>().map(Self)
    }
}
