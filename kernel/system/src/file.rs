//! The syntax of `system.toml`. Whatever a later check may refuse keeps its place in the file.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use emb_trace_format::Rights;
use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected, Visitor};
use toml::Spanned;

use crate::path::{Place, Places, RustPath};

pub type Name = Spanned<String>;

/// A table's entries, in the file's order.
#[derive(Deserialize)]
#[serde(from = "BTreeMap<Spanned<K>, V>")]
#[serde(bound = "K: Deserialize<'de> + Ord, V: Deserialize<'de>")]
pub struct Table<K, V>(pub Vec<(Spanned<K>, V)>);

impl<K, V> From<BTreeMap<Spanned<K>, V>> for Table<K, V> {
    fn from(map: BTreeMap<Spanned<K>, V>) -> Self {
        let mut entries = Vec::from_iter(map);
        entries.sort_by_key(|(key, _)| key.span().start);
        Self(entries)
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub kernel: Kernel,
    pub memory: Spanned<Table<String, Memory>>,
    #[serde(default)]
    pub region: Table<String, Region>,
    #[serde(default)]
    pub device: Table<String, Device>,
    pub partition: Spanned<Table<String, Partition>>,
    /// The users of each mutex, by its [`Place`].
    #[serde(default)]
    pub ceilings: Table<String, Vec<Spanned<Place>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub supervisor: Spanned<Place>,
    pub mpu_regions: Option<Spanned<u8>>,
    #[serde(default)]
    pub objects: Vec<Spanned<Places>>,
    #[serde(default)]
    pub grants: Vec<Spanned<Places>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub origin: Spanned<Bytes>,
    pub size: Spanned<Bytes>,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Attribute {
    Flash,
    Ram,
    Dma,
    Retained,
}

impl Attribute {
    pub fn name(self) -> &'static str {
        ["flash", "ram", "dma", "retained"][self as usize]
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Region {
    #[serde(default)]
    pub modules: Vec<Spanned<RustPath>>,
    #[serde(default)]
    pub crates: Vec<Spanned<RustPath>>,
    #[serde(default)]
    pub attributes: Vec<Attribute>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub origin: Spanned<Bytes>,
    pub size: Spanned<Bytes>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    pub modules: Vec<Spanned<RustPath>>,
    pub crates: Vec<Spanned<RustPath>>,
    pub threads: Vec<Thread>,
    pub queues: Vec<Queue>,
    pub objects: Vec<Spanned<Places>>,
    /// By [`Places`].
    pub grants: Table<String, Vec<Right>>,
    pub windows: Table<String, Access>,
    pub interrupts: Vec<Interrupt>,
    pub system_queue: Option<Spanned<Place>>,
    pub highest_priority: Option<u8>,
    pub locks_scheduler: bool,
    pub kernel_stack: Option<Spanned<Bytes>>,
    pub on_fault: Policy,
    pub quiesce: Option<RustPath>,
    pub share: Option<Share>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Share {
    pub percent: Spanned<u8>,
    pub window_ms: Option<NonZeroU32>,
    pub critical_us: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Thread {
    pub thread: Spanned<Place>,
    pub stack: Spanned<Place>,
    pub entry: RustPath,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub queue: Spanned<Place>,
    pub stack: Spanned<Place>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Interrupt {
    pub line: Spanned<RustPath>,
    pub thread: Spanned<Place>,
    pub bits: RustPath,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// Its variants have the names of the kernel's.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    #[default]
    Restart,
    Halt,
    Escalate,
    Notify,
}

/// The name of one right.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Right(pub String);

impl TryFrom<String> for Right {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let names = Rights::NAMED.map(|(name, _)| name);
        match names.contains(&name.as_str()) {
            true => Ok(Self(name)),
            false => Err(format!("unknown right {name:?}; use {}", names.join(", "))),
        }
    }
}

/// An address or a size: a number, or text with a binary unit, as in a linker script.
#[derive(Clone, Copy)]
pub struct Bytes(pub u32);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(BytesVisitor)
    }
}

struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = Bytes;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            "a number of 32 bits such as 0x2000_0000, or a size such as \"64K\" or \"2M\"",
        )
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Bytes, E> {
        let bytes = number.try_into().map(Bytes);
        bytes.map_err(|_| E::invalid_value(Unexpected::Signed(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Bytes, E> {
        parse_bytes(&text.trim().to_lowercase().replace('_', ""))
            .map(Bytes)
            .ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

fn parse_bytes(text: &str) -> Option<u32> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u32::from_str_radix(digits, 16).ok();
    }
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[digits.len()..] {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        _ => return None,
    };
    digits.trim_end().parse::<u32>().ok()?.checked_mul(unit)
}
