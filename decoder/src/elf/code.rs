//! Source lines and inlined calls for a code address.

use std::ops::Range;

use super::dwarf::{Dwarf, Entry, FIRST_REAL_ADDRESS, Unit};
use super::symtab::demangle;
use crate::symbols::{Function, SourceLine, printable};

/// Calls are not inlined deeper than this, unless the debug information is damaged.
const MAX_INLINING: usize = 200;

/// A run of instructions from one source line.
pub(super) struct Row {
    addresses: Range<u64>,
    file: u64,
    line: u64,
}

impl Dwarf {
    /// Where the function that holds `address` is defined.
    pub fn definition(&self, address: u64) -> Option<SourceLine> {
        origins(self.subprogram(address)?)
            .find_map(|entry| entry.line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line))
    }

    /// The calls in progress at `address`, innermost first, each with the line that it has reached.
    pub fn calls(&self, address: u64) -> Vec<Function> {
        let Some(outermost) = self.subprogram(address) else {
            return Vec::new();
        };
        let mut source = self.line_at(outermost.unit, address);
        let inner = |scope: &Entry<'_>| scope.ranges().iter().any(|r| r.contains(&address));
        let scopes: Vec<_> = std::iter::successors(Some(outermost), |scope| {
            scope.children().into_iter().find(inner)
        })
        .take(MAX_INLINING)
        .filter(|scope| scope.tag() != gimli::DW_TAG_lexical_block)
        .collect();
        (scopes.into_iter().rev())
            .map(|scope| {
                let caller = scope.line(gimli::DW_AT_call_file, gimli::DW_AT_call_line);
                Function {
                    name: name(scope),
                    source: std::mem::replace(&mut source, caller),
                }
            })
            .collect()
    }

    fn subprogram(&self, address: u64) -> Option<Entry<'_>> {
        self.units_near(address).find_map(|unit| {
            let functions = &self.index(unit).functions;
            let (_, offset) = functions.iter().find(|(r, _)| r.contains(&address))?;
            self.entry(unit, *offset)
        })
    }

    fn line_at(&self, unit: &Unit, address: u64) -> Option<SourceLine> {
        let rows = unit.rows.get_or_init(|| rows(unit));
        let after = rows.partition_point(|row| row.addresses.start <= address);
        let row = rows[..after].last()?;
        (row.addresses.contains(&address)).then(|| self.source_line(unit, row.file, row.line))?
    }
}

/// An entry, then the declarations from which it inherits attributes.
fn origins(entry: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    std::iter::successors(Some(entry), |entry| {
        (entry.follow(gimli::DW_AT_abstract_origin))
            .or_else(|| entry.follow(gimli::DW_AT_specification))
    })
    .take(4)
}

fn name(scope: Entry<'_>) -> String {
    (origins(scope.clone()).find_map(|entry| entry.text(gimli::DW_AT_linkage_name)))
        .map(|raw| demangle(&raw))
        .or_else(|| origins(scope).find_map(|entry| Some(printable(&entry.name()?).into_owned())))
        .unwrap_or_else(|| "??".into())
}

fn rows(unit: &Unit) -> Vec<Row> {
    let mut found = Vec::new();
    let Some(program) = unit.raw.line_program.clone() else {
        return found;
    };
    let mut rows = program.rows();
    let mut sequence_start = None;
    let mut open: Option<Row> = None;
    while let Ok(Some((_, row))) = rows.next_row() {
        let discarded = *sequence_start.get_or_insert(row.address()) < FIRST_REAL_ADDRESS;
        if let Some(mut previous) = open.take() {
            previous.addresses.end = row.address();
            if !previous.addresses.is_empty() {
                found.push(previous);
            }
        }
        if row.end_sequence() {
            sequence_start = None;
        } else if !discarded {
            open = Some(Row {
                addresses: row.address()..row.address(),
                file: row.file_index(),
                line: row.line().map_or(0, u64::from),
            });
        }
    }
    found.sort_by_key(|row| row.addresses.start);
    found
}
