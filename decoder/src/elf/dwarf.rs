//! Finds the compilation unit for an address, and indexes a unit only once it is asked about.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, Reader as _, UnitOffset};
use object::{Object, ObjectSection};

use crate::symbols::SourceLine;

pub(super) type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// The linker leaves the debug information of discarded code at address 0 or 1. Where flash starts
/// at 0 it would shadow real code, which never starts there because the vector table does.
pub(super) const FIRST_REAL_ADDRESS: u64 = 2;

pub(super) fn section(bytes: &Arc<[u8]>, file: &object::File<'_>, name: &str) -> Reader {
    let whole = Reader::new(bytes.clone(), gimli::LittleEndian);
    let range = (file.section_by_name(name))
        .and_then(|section| section.compressed_file_range().ok())
        .filter(|range| range.format == object::CompressionFormat::None)
        .and_then(|range| Some(range.offset..range.offset.checked_add(range.compressed_size)?))
        .filter(|range| range.end <= bytes.len() as u64)
        .unwrap_or(0..0);
    whole.range(range.start as usize..range.end as usize)
}

pub(super) struct Dwarf {
    pub sections: gimli::Dwarf<Reader>,
    units: Vec<LazyUnit>,
    /// From `.debug_aranges`, sorted: which unit describes which addresses.
    ranges: Vec<(Range<u64>, usize)>,
}

struct LazyUnit {
    header: gimli::UnitHeader<Reader>,
    has_ranges: bool,
    parsed: OnceLock<Option<Unit>>,
}

pub(super) struct Unit {
    pub raw: gimli::Unit<Reader>,
    index: OnceLock<Index>,
    pub rows: OnceLock<Vec<super::code::Row>>,
}

#[derive(Default)]
pub(super) struct Index {
    pub statics: HashMap<u64, UnitOffset>,
    /// defmt's log statements, by linkage name.
    log_statements: HashMap<String, UnitOffset>,
    pub functions: Vec<(Range<u64>, UnitOffset)>,
    /// Where each of the unit's top-level entries starts, with its name if it is a crate.
    crates: Vec<(UnitOffset, Option<String>)>,
}

/// An entry together with the unit that gives its attributes meaning.
#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub dwarf: &'a Dwarf,
    pub unit: &'a Unit,
    pub raw: gimli::DebuggingInformationEntry<'a, 'a, Reader>,
}

impl Dwarf {
    pub fn new(bytes: &Arc<[u8]>, file: &object::File<'_>) -> Self {
        let Ok(sections) = gimli::Dwarf::load(|id| {
            Ok::<_, std::convert::Infallible>(section(bytes, file, id.name()))
        });
        let mut dwarf = Self {
            sections,
            units: Vec::new(),
            ranges: Vec::new(),
        };
        let mut headers = dwarf.sections.units();
        while let Ok(Some(header)) = headers.next() {
            dwarf.units.push(LazyUnit {
                header,
                has_ranges: false,
                parsed: OnceLock::new(),
            });
        }
        let mut sets = dwarf.sections.debug_aranges.headers();
        while let Ok(Some(set)) = sets.next() {
            let Some(unit) = dwarf.unit_holding(set.debug_info_offset()) else {
                continue;
            };
            dwarf.units[unit].has_ranges = true;
            let mut entries = set.entries();
            while let Ok(Some(entry)) = entries.next() {
                // defmt numbers its one-byte log statements from address 0.
                if entry.address() >= FIRST_REAL_ADDRESS || entry.length() == 1 {
                    let end = entry.address().saturating_add(entry.length());
                    dwarf.ranges.push((entry.address()..end, unit));
                }
            }
        }
        dwarf.ranges.sort_by_key(|(range, _)| range.start);
        dwarf
    }

    fn unit_holding(&self, offset: gimli::DebugInfoOffset) -> Option<usize> {
        let after = (self.units).partition_point(|unit| unit.header.offset() <= offset.into());
        after.checked_sub(1)
    }

    fn unit(&self, index: usize) -> Option<&Unit> {
        let lazy = &self.units[index];
        let parse = || {
            Some(Unit {
                raw: self.sections.unit(lazy.header.clone()).ok()?,
                index: OnceLock::new(),
                rows: OnceLock::new(),
            })
        };
        lazy.parsed.get_or_init(parse).as_ref()
    }

    /// The units that may describe `address`, the likeliest first.
    pub fn units_near(&self, address: u64) -> impl Iterator<Item = &Unit> {
        let claiming = (self.ranges.iter())
            .take_while(move |(range, _)| range.start <= address)
            .filter(move |(range, _)| range.contains(&address))
            .map(|&(_, unit)| unit);
        let silent = (0..self.units.len()).filter(|&unit| !self.units[unit].has_ranges);
        claiming.chain(silent).filter_map(|unit| self.unit(unit))
    }

    /// The entry of the static that starts at `address`.
    pub fn static_at(&self, address: u64) -> Option<Entry<'_>> {
        self.units_near(address).find_map(|unit| {
            let offset = *self.index(unit).statics.get(&address)?;
            self.entry(unit, offset)
        })
    }

    /// Where the log statement with this index and symbol stands.
    pub fn log_statement(&self, index: u64, symbol: &str) -> Option<SourceLine> {
        self.units_near(index).find_map(|unit| {
            let entry = self.entry(unit, *self.index(unit).log_statements.get(symbol)?)?;
            entry.line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line)
        })
    }

    pub fn entry<'a>(&'a self, unit: &'a Unit, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry {
            dwarf: self,
            unit,
            raw: unit.raw.entry(offset).ok()?,
        })
    }

    pub fn index<'a>(&self, unit: &'a Unit) -> &'a Index {
        unit.index.get_or_init(|| {
            let mut index = Index::default();
            // A damaged unit still yields what precedes the damage.
            let _ = self.fill_index(unit, &mut index);
            index
        })
    }

    fn fill_index(&self, unit: &Unit, index: &mut Index) -> gimli::Result<()> {
        let mut entries = unit.raw.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            let attributes = abbreviation.attributes();
            entries.skip_attributes(attributes)?;
            let has = |name| attributes.iter().any(|a| a.name() == name);
            let entry = || self.entry(unit, offset);
            match abbreviation.tag() {
                gimli::DW_TAG_namespace if depth == 1 => {
                    index.crates.push((offset, entry().and_then(|e| e.name())));
                    continue;
                }
                // Locals have no linkage name, and are by far the most variables.
                gimli::DW_TAG_variable
                    if has(gimli::DW_AT_linkage_name)
                        || has(gimli::DW_AT_external)
                        || depth == 1 =>
                {
                    let Some(entry) = entry() else { continue };
                    let linkage_name = entry.text(gimli::DW_AT_linkage_name);
                    if let Some(name) = linkage_name.filter(|name| name.starts_with('{')) {
                        index.log_statements.insert(name, offset);
                    } else if let Some(address) = entry.static_address() {
                        index.statics.insert(address, offset);
                    }
                }
                gimli::DW_TAG_subprogram
                    if has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges) =>
                {
                    let ranges = entry().map(|e| e.ranges()).unwrap_or_default();
                    (index.functions).extend(ranges.into_iter().map(|range| (range, offset)));
                }
                _ => {}
            }
            if depth == 1 && index.crates.last().is_some_and(|(_, name)| name.is_some()) {
                index.crates.push((offset, None));
            }
        }
        Ok(())
    }

    pub fn source_line(&self, unit: &Unit, file: u64, line: u64) -> Option<SourceLine> {
        let text = |value| self.text(unit, value);
        let header = unit.raw.line_program.as_ref()?.header();
        let file = header.file(file)?;
        let base = unit
            .raw
            .comp_dir
            .as_ref()
            .and_then(lossy)
            .unwrap_or_default();
        let directory = file.directory(header).and_then(text).unwrap_or_default();
        let path = [&base, &directory, &text(file.path_name())?]
            .into_iter()
            .collect::<std::path::PathBuf>();
        // Cargo names a workspace member's files from the root, as call sites then do too.
        let in_workspace = (unit.raw.name.as_ref().and_then(lossy))
            .is_some_and(|name| !SourceLine::is_absolute(&name) && !base.starts_with("/rustc/"));
        let path = match path.strip_prefix(&base) {
            Ok(relative) if in_workspace => relative,
            _ => &path,
        };
        let line = u32::try_from(line).ok().filter(|&line| line > 0)?;
        Some(SourceLine::new(&path.to_string_lossy(), line))
    }

    fn text(&self, unit: &Unit, value: AttributeValue<Reader>) -> Option<String> {
        lossy(&self.sections.attr_string(&unit.raw, value).ok()?)
    }
}

fn lossy(reader: &Reader) -> Option<String> {
    Some(reader.to_string_lossy().ok()?.into_owned())
}

impl<'a> Entry<'a> {
    pub fn tag(&self) -> gimli::DwTag {
        self.raw.tag()
    }

    fn attribute(&self, name: gimli::DwAt) -> Option<AttributeValue<Reader>> {
        self.raw.attr_value(name).ok()?
    }

    pub fn number(&self, name: gimli::DwAt) -> Option<u64> {
        match self.attribute(name)? {
            AttributeValue::FileIndex(index) => Some(index),
            value => value.udata_value(),
        }
    }

    pub fn text(&self, name: gimli::DwAt) -> Option<String> {
        self.dwarf.text(self.unit, self.attribute(name)?)
    }

    pub fn name(&self) -> Option<String> {
        self.text(gimli::DW_AT_name)
    }

    /// Follows a reference, which after link-time optimisation often leads to another unit.
    pub fn follow(&self, name: gimli::DwAt) -> Option<Entry<'a>> {
        match self.attribute(name)? {
            AttributeValue::UnitRef(offset) => self.dwarf.entry(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let unit = self.dwarf.unit(self.dwarf.unit_holding(offset)?)?;
                (self.dwarf).entry(unit, offset.to_unit_offset(&unit.raw.header)?)
            }
            _ => None,
        }
    }

    pub fn children(&self) -> Vec<Entry<'a>> {
        let mut found = Vec::new();
        let Ok(mut cursor) = self.unit.raw.entries_at_offset(self.raw.offset()) else {
            return found;
        };
        if !self.raw.has_children() || cursor.next_entry().and(cursor.next_entry()).is_err() {
            return found;
        }
        while let Some(child) = cursor.current() {
            found.extend(self.dwarf.entry(self.unit, child.offset()));
            if !matches!(cursor.next_sibling(), Ok(Some(_))) {
                break;
            }
        }
        found
    }

    /// The crate in whose namespace the entry is declared.
    pub fn crate_name(&self) -> Option<&'a str> {
        let crates = &self.dwarf.index(self.unit).crates;
        let after = crates.partition_point(|(start, _)| *start <= self.raw.offset());
        crates[..after].last()?.1.as_deref()
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        if let Ok(mut ranges) = self.dwarf.sections.die_ranges(&self.unit.raw, &self.raw) {
            while let Ok(Some(range)) = ranges.next() {
                if range.begin >= FIRST_REAL_ADDRESS {
                    found.push(range.begin..range.end);
                }
            }
        }
        found
    }

    pub fn line(&self, file: gimli::DwAt, line: gimli::DwAt) -> Option<SourceLine> {
        (self.dwarf).source_line(self.unit, self.number(file)?, self.number(line)?)
    }

    /// LLVM merges small statics into one block, and then locates each as the block plus an offset.
    fn static_address(&self) -> Option<u64> {
        let expression = self.attribute(gimli::DW_AT_location)?.exprloc_value()?;
        let mut operations = expression.operations(self.unit.raw.encoding());
        let mut address = match operations.next().ok()?? {
            gimli::Operation::Address { address } => address,
            gimli::Operation::AddressIndex { index } => {
                self.dwarf.sections.address(&self.unit.raw, index).ok()?
            }
            _ => return None,
        };
        while let Some(operation) = operations.next().ok()? {
            let gimli::Operation::PlusConstant { value } = operation else {
                return None;
            };
            address = address.checked_add(value)?;
        }
        Some(address)
    }
}
