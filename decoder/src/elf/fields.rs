//! Names a kernel object that lies inside a static: `.rx_work`, `[3]`, `.ports[1].timer`.

use super::KERNEL_CRATE;
use super::dwarf::Entry;
use crate::snapshot::MAX_NODES;

/// Types do not nest deeper than this, unless the debug information is damaged.
const MAX_DEPTH: u32 = 32;
/// Bounds the search through the variants of enums and unions.
const MAX_STEPS: u32 = 10_000;

/// The way from a static to the outermost kernel object that starts `offset` bytes into it.
pub(super) fn path(variable: &Entry<'_>, offset: u64) -> Option<String> {
    let mut steps = MAX_STEPS;
    descend(&variable.follow(gimli::DW_AT_type)?, offset, 0, &mut steps)
}

fn descend(kind: &Entry<'_>, offset: u64, depth: u32, steps: &mut u32) -> Option<String> {
    *steps = steps.checked_sub(1)?;
    if depth > MAX_DEPTH {
        return None;
    }
    match kind.tag() {
        gimli::DW_TAG_array_type => {
            let element = kind.follow(gimli::DW_AT_type)?;
            let stride = size(&element, depth).filter(|&stride| stride > 0)?;
            let rest = descend(&element, offset % stride, depth + 1, steps)?;
            Some(format!("[{}]{rest}", offset / stride))
        }
        gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
            let owner = kind.crate_name();
            if offset == 0 && owner == Some(KERNEL_CRATE) {
                return Some(String::new());
            }
            // The fields of `UnsafeCell`, `MaybeUninit` and `Option` say nothing to the reader.
            members(kind, offset, owner != Some("core"), depth, steps)
        }
        gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => {
            descend(&kind.follow(gimli::DW_AT_type)?, offset, depth + 1, steps)
        }
        _ => None,
    }
}

fn members(
    parent: &Entry<'_>,
    offset: u64,
    named: bool,
    depth: u32,
    steps: &mut u32,
) -> Option<String> {
    parent
        .children()
        .iter()
        .find_map(|child| match child.tag() {
            gimli::DW_TAG_variant_part | gimli::DW_TAG_variant if depth < MAX_DEPTH => {
                members(child, offset, false, depth + 1, steps)
            }
            gimli::DW_TAG_member => {
                let start = child.number(gimli::DW_AT_data_member_location).unwrap_or(0);
                let inside = offset.checked_sub(start)?;
                let kind = child.follow(gimli::DW_AT_type)?;
                if inside >= size(&kind, depth)? {
                    return None;
                }
                let rest = descend(&kind, inside, depth + 1, steps)?;
                if !named {
                    return Some(rest);
                }
                let name = child.name()?;
                // The compiler calls a tuple's fields `__0`, `__1` and so on.
                let position = name.strip_prefix("__").filter(|n| n.parse::<u32>().is_ok());
                Some(format!(".{}{rest}", position.unwrap_or(&name)))
            }
            _ => None,
        })
}

/// Each kernel object in a static: its offset, then the names of its type and of the kernel's types
/// that it starts with. Enums and unions are left out, since they may hold something else.
pub(super) fn kernel_objects(variable: &Entry<'_>) -> Vec<(u64, Vec<String>)> {
    let mut steps = MAX_STEPS;
    (variable.follow(gimli::DW_AT_type)).map_or(Vec::new(), |kind| gather(&kind, 0, &mut steps))
}

fn gather(kind: &Entry<'_>, depth: u32, steps: &mut u32) -> Vec<(u64, Vec<String>)> {
    *steps = steps.saturating_sub(1);
    if depth > MAX_DEPTH || *steps == 0 {
        return Vec::new();
    }
    let mut found = Vec::new();
    match kind.tag() {
        gimli::DW_TAG_structure_type if kind.crate_name() == Some(KERNEL_CRATE) => {
            let nested = std::iter::successors(Some(kind.clone()), |kind| {
                fields(kind).find_map(|(start, field)| (start == 0).then_some(field))
            });
            found.push((
                0,
                nested
                    .take(MAX_DEPTH as usize)
                    .filter_map(|kind| kind.name())
                    .collect(),
            ));
        }
        gimli::DW_TAG_structure_type => {
            for (start, field) in fields(kind) {
                let inner = gather(&field, depth + 1, steps).into_iter();
                found.extend(inner.map(|(offset, types)| (start.saturating_add(offset), types)));
            }
        }
        gimli::DW_TAG_array_type => {
            let Some(element) = kind.follow(gimli::DW_AT_type) else {
                return found;
            };
            let inner = gather(&element, depth + 1, steps);
            if let (Some(total), Some(stride @ 1..), false) =
                (size(kind, depth), size(&element, depth), inner.is_empty())
            {
                let starts = (0..total).step_by(stride as usize);
                let all = starts.flat_map(|start| {
                    inner
                        .iter()
                        .map(move |(offset, types)| (start.saturating_add(*offset), types.clone()))
                });
                found.extend(all.take(MAX_NODES));
            }
        }
        _ => {}
    }
    found
}

/// The offset and type of each field that takes up room.
fn fields<'a>(parent: &Entry<'a>) -> impl Iterator<Item = (u64, Entry<'a>)> + use<'a> {
    let members = parent
        .children()
        .into_iter()
        .filter(|child| child.tag() == gimli::DW_TAG_member);
    members.filter_map(|member| {
        let kind = member
            .follow(gimli::DW_AT_type)
            .filter(|kind| size(kind, 0) != Some(0))?;
        Some((member.number(gimli::DW_AT_data_member_location)?, kind))
    })
}

fn size(kind: &Entry<'_>, depth: u32) -> Option<u64> {
    if let Some(size) = kind.number(gimli::DW_AT_byte_size) {
        return Some(size);
    }
    if depth > MAX_DEPTH || kind.tag() == gimli::DW_TAG_pointer_type {
        return None;
    }
    let inner = size(&kind.follow(gimli::DW_AT_type)?, depth + 1)?;
    (kind.children().iter())
        .filter_map(|dimension| dimension.number(gimli::DW_AT_count))
        .try_fold(inner, u64::checked_mul)
}
