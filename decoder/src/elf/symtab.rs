//! The ELF's symbol table: which static or function holds an address, and a short name for it.

use std::collections::HashMap;
use std::sync::OnceLock;

use emb_trace_format::descriptor::BIT_SYMBOL_PREFIX;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::symbols::printable;

/// A static or a function.
#[derive(Debug)]
pub(super) struct Symbol {
    pub address: u64,
    pub size: u64,
    /// As the linker knows it.
    pub raw: String,
}

impl Symbol {
    pub fn path(&self) -> String {
        demangle(&self.raw)
    }
}

/// A name that `emb::bits!` gave to a bit.
#[derive(Debug)]
pub(super) struct BitName {
    pub index: u8,
    pub module: String,
    pub name: String,
}

#[derive(Debug, Default)]
pub(super) struct Symtab {
    statics: Vec<Symbol>,
    functions: Vec<Symbol>,
    /// Symbols whose names are not mangled, sized or not.
    plain: HashMap<String, u64>,
    pub bits: Vec<BitName>,
    /// defmt's interned strings, by index.
    pub interned: HashMap<u64, String>,
    /// The name of each static, in the order of `statics`.
    static_names: OnceLock<Vec<String>>,
}

impl Symtab {
    pub fn new(file: &object::File<'_>) -> Self {
        let mut table = Self::default();
        for symbol in file.symbols().filter(|symbol| !symbol.is_undefined()) {
            let Ok(raw) = symbol.name() else { continue };
            // Mapping symbols and local labels name nothing.
            if raw.is_empty() || raw.starts_with(['$', '.']) {
                continue;
            }
            if raw.starts_with('{') {
                table.interned.insert(symbol.address(), raw.to_owned());
                continue;
            }
            if let Some(bit) = raw.strip_prefix(BIT_SYMBOL_PREFIX) {
                table.bits.extend(parse_bit(bit));
                continue;
            }
            let (address, size) = (symbol.address(), symbol.size());
            if !is_mangled(raw) {
                table.plain.insert(raw.to_owned(), address);
            }
            let raw = raw.to_owned();
            match symbol.kind() {
                SymbolKind::Data if size > 0 => table.statics.push(Symbol { address, size, raw }),
                SymbolKind::Text => table.functions.push(Symbol {
                    address: address & !1,
                    size,
                    raw,
                }),
                _ => {}
            }
        }
        for symbols in [&mut table.statics, &mut table.functions] {
            symbols.sort_by_key(|symbol| (symbol.address, symbol.size));
        }
        table
    }

    pub fn is_empty(&self) -> bool {
        self.statics.is_empty() && self.functions.is_empty()
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.plain.get(name).copied()
    }

    /// Every static with its name, in address order.
    pub fn statics(&self) -> impl Iterator<Item = (&Symbol, &str)> {
        let names = self.static_names().iter().map(String::as_str);
        self.statics.iter().zip(names)
    }

    /// The static that holds `address`, and its name.
    pub fn static_at(&self, address: u64) -> Option<(&Symbol, &str)> {
        let after = self.statics.partition_point(|s| s.address <= address);
        let index = after.checked_sub(1)?;
        let symbol = &self.statics[index];
        (address - symbol.address < symbol.size).then(|| (symbol, &*self.static_names()[index]))
    }

    /// The function that holds `address`, under each of its names.
    pub fn functions_at(&self, address: u64) -> &[Symbol] {
        let end = self.functions.partition_point(|s| s.address <= address);
        let Some(last) = self.functions[..end].last() else {
            return &[];
        };
        // Assembly routines often declare no size; they reach to the next function.
        let open_ended = last.size == 0 && (end < self.functions.len() || address == last.address);
        if address - last.address >= last.size && !open_ended {
            return &[];
        }
        let start = self.functions.partition_point(|s| s.address < last.address);
        &self.functions[start..end]
    }

    /// Gives each static its short name, or a longer one where two would otherwise look alike.
    fn static_names(&self) -> &[String] {
        self.static_names.get_or_init(|| {
            let paths: Vec<String> = self.statics.iter().map(Symbol::path).collect();
            let short: Vec<String> = paths.iter().map(|path| shorten(path)).collect();
            let (same_short, same_path) = (count(&short), count(&paths));
            (self.statics.iter().zip(paths.iter().zip(&short)))
                .map(|(symbol, (path, short))| {
                    if same_short[short.as_str()] == 1 {
                        short.clone()
                    } else if same_path[path.as_str()] == 1 {
                        path.clone()
                    } else {
                        format!("{short}@{:#x}", symbol.address)
                    }
                })
                .collect()
        })
    }
}

fn count(names: &[String]) -> HashMap<&str, usize> {
    let mut counts = HashMap::new();
    for name in names {
        *counts.entry(name.as_str()).or_default() += 1;
    }
    counts
}

fn parse_bit(text: &str) -> Option<BitName> {
    let (index, path) = text.split_once(':')?;
    let (module, name) = path.rsplit_once(':')?;
    Some(BitName {
        index: index.parse().ok()?,
        module: module.to_owned(),
        name: printable(name).into_owned(),
    })
}

pub(super) fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_ZN") || raw.starts_with("_R")
}

/// The path as the source spells it, without the hash or the renaming that cortex-m-rt does.
pub(super) fn demangle(raw: &str) -> String {
    let path = format!("{:#}", rustc_demangle::demangle(raw));
    // Link-time optimisation numbers the symbols that it had to rename.
    let path = match path.rsplit_once('.') {
        Some((stem, number)) if number.bytes().all(|b| b.is_ascii_digit()) => stem,
        _ => &path,
    };
    printable(&path.replace("__cortex_m_rt_", "")).into_owned()
}

/// Keeps an item's name and the module or type that holds it.
pub(super) fn shorten(path: &str) -> String {
    if path.contains('<') {
        return path.to_owned();
    }
    let segments: Vec<&str> = path.split("::").collect();
    let anonymous = |segment: &&&str| segment.starts_with('{') || **segment == "_";
    let keep = 2 + segments.iter().rev().take_while(anonymous).count();
    match segments[..] {
        // Users know the kernel's statics by the names that its root exports.
        [super::KERNEL_CRATE, .., name] if name.starts_with(char::is_uppercase) => {
            format!("{}::{name}", super::KERNEL_CRATE)
        }
        _ => segments[segments.len().saturating_sub(keep)..].join("::"),
    }
}

/// Picks the name of a bit for a thread declared in `thread_path`.
///
/// Each module may name the same index for its own threads, so the nearest module wins.
/// Equally near names are all given.
pub(super) fn bit_name(bits: &[BitName], thread_path: &str, index: u8) -> Option<String> {
    let nearness = |bit: &BitName| {
        let shared = (bit.module.split("::").zip(thread_path.split("::")))
            .take_while(|(a, b)| a == b)
            .count();
        (shared, shared == bit.module.split("::").count())
    };
    // A module that names any bit speaks for its threads: a farther one does not fill its gaps.
    let nearest = bits.iter().map(nearness).max()?;
    // Another crate's names may be shared ones, but not if several modules offer theirs.
    if nearest.0 == 0 && bits.iter().any(|bit| bit.module != bits[0].module) {
        return None;
    }
    let mut names: Vec<&str> = (bits.iter())
        .filter(|bit| bit.index == index && nearness(bit) == nearest)
        .map(|bit| bit.name.as_str())
        .collect();
    names.sort_unstable();
    names.dedup();
    (!names.is_empty()).then(|| names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_keep_the_enclosing_module() {
        assert_eq!(shorten("app::drivers::uart::DRIVER"), "uart::DRIVER");
        assert_eq!(shorten("UART0"), "UART0");
        assert_eq!(shorten("emb::work::SYSTEM_QUEUE"), "emb::SYSTEM_QUEUE");
        assert_eq!(shorten("a::b::f::{{closure}}"), "b::f::{{closure}}");
        assert_eq!(shorten("<a::B as c::D>::run"), "<a::B as c::D>::run");
    }

    #[test]
    fn a_bit_takes_the_name_from_the_module_nearest_its_thread() {
        let bits: Vec<_> = [
            "0:app::uart:RX",
            "0:app::adc:DONE",
            "1:app::adc:LATE",
            "0:other:OWN",
        ]
        .into_iter()
        .filter_map(parse_bit)
        .collect();
        let name = |thread, index| bit_name(&bits, thread, index);
        assert_eq!(name("app::uart::APP", 0).as_deref(), Some("RX"));
        assert_eq!(name("app::uart::APP", 1), None);
        assert_eq!(name("app::MAIN", 0).as_deref(), Some("DONE/RX"));
        assert_eq!(name("other::MAIN", 0).as_deref(), Some("OWN"));
        assert_eq!(name("stranger::MAIN", 0), None);
        assert_eq!(name("app::MAIN", 1).as_deref(), Some("LATE"));
    }
}
